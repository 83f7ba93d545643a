//! Launches `ark-run`, as a Job or as a child process, and follows it.
//!
//! A reconciler describes the work as a [`Task`], and calls [`ensure`] until the task has recorded its result.

mod launch;
mod launcher;
mod process;
mod render;
mod slots;
mod state;
mod subcommand;
mod supervise;
mod task;
mod template;

pub(super) use self::launch::{TaskState, ensure};
pub(super) use self::launcher::Launcher;
pub(super) use self::process::Processes;
pub(super) use self::render::Templates;
pub(crate) use self::render::samples;
pub(super) use self::slots::WaitList;
pub(super) use self::state::JobState;
pub(super) use self::subcommand::{Pool, Subcommand};
pub(super) use self::supervise::{cached_state, clean_up, current_state, is_gone, stop, stop_all_of};
pub(super) use self::task::Task;
