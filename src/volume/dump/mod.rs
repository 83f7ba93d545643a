//! Dumps: the output of a command in a pod, kept as a snapshot of one file, and fed to another command by a restore.
//!
//! A dump is recorded like a file copy, under a key of its own, so verifying, deleting and pruning treat both alike.
//! `backup/dumps.rs` and `restore/dumps.rs` decide which pods take part.

mod annotations;
mod database;
mod target;
mod transfer;

pub(crate) use self::annotations::AWAITS_DUMP;
pub(super) use self::annotations::{Command, Dump, LOAD_COMMAND, load_command, stray_annotation};
pub(super) use self::database::Database;
pub(super) use self::target::{Found, Target, lasting_volumes};
pub(super) use self::transfer::{InPod, load, save};
