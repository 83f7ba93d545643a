//! The subcommands that several kinds have.

mod cancel;
mod delete;
mod describe;
mod get;
mod launch;
mod logs;
mod progress_bar;

pub(crate) use self::cancel::Cancel;
pub(crate) use self::delete::{Delete, DeleteRuns};
pub(crate) use self::describe::{Describe, Details, describe_backup_spec, describe_job, describe_status};
pub(crate) use self::get::{Get, TableRow};
pub(crate) use self::launch::{Launch, WAIT, finished, report_result, run_in_process};
pub(crate) use self::logs::Logs;
