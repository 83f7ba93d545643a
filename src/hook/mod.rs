//! Commands that run in pods: around the saving of their volumes, and after their restore.
//!
//! Hooks come from the run's spec or from a pod's annotations, which replace the spec's hooks of the same phase.
//! Any hook that fails makes the run PartiallyFailed; `onError` decides only whether the next one runs.

mod annotations;
mod backup;
mod command;
mod owed;
mod restore;
mod scope;
mod steps;
mod workload;

pub(crate) use backup::{BackupHooks, PodHooks, validate_backup};
pub(crate) use owed::{settle_abandoned, settle_run};
pub(crate) use restore::RestoreHooks;
pub(crate) use steps::validate_restore;
