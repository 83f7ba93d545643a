//! What happens to volume data after its run: verification, deletion, repository maintenance, and cleaning up.

mod cleanup;
mod delete;
pub(crate) mod repository;
mod verify;

pub(crate) use self::cleanup::remove_helpers;
pub(crate) use self::delete::{clear_journal, delete_data, discard};
pub(crate) use self::verify::verify_data;
