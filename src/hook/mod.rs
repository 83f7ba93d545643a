//! Commands that run in pods: around the saving of their volumes, and after their restore.
//!
//! Hooks come from the run's spec or from a pod's annotations, which replace the spec's hooks of the same phase.
//! Any hook that fails makes the run PartiallyFailed; `onError` decides only whether the next one runs.
//!
//! Hooks are read from users' pods as they are saved or restored, which are raw JSON. The live pods and controllers
//! that hooks wait on are typed.

mod annotations;
mod backup;
mod command;
mod controller_pods;
mod pending_post_hooks;
mod pod_selector;
mod restore;
mod restore_steps;

pub(crate) use annotations::Annotations;
pub(crate) use backup::{BackupHooks, PodHooks, validate_backup};
pub(crate) use controller_pods::{Workload, pod_of};
pub(crate) use pending_post_hooks::{run_expired_post_hooks, run_pending_post_hooks};
pub(crate) use restore::RestoreHooks;
pub(crate) use restore_steps::validate_restore;
