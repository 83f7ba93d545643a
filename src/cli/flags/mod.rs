//! The flags that several commands take. The global ones are with the [`Context`](super::context::Context).

mod backup_and_restore;
mod item_patterns;
mod location;
mod metadata;
mod protection;
mod restore_test;
mod values;

pub(crate) use self::backup_and_restore::{BackupFlags, RestoreFlags};
pub(crate) use self::item_patterns::{Patterns, names_of};
pub(crate) use self::location::{certificates, edit_config, secret_key};
pub(crate) use self::metadata::Metadata;
pub(crate) use self::protection::Protection;
pub(crate) use self::restore_test::{ScheduledTestFlags, TestFlags};
pub(crate) use self::values::{Pairs, format_selector, name, quantity, refused, selector};
