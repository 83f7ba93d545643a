//! The names that both ends of a relay use.

pub(super) const FILE: &str = "file";
pub(super) const LIST: &str = "list";
/// The header with the size of the whole file.
pub(super) const SIZE: &str = "ark-size";
