//! What every subcommand of `ark-run` shares: settings, the life of a Backup or Restore, and its report.
//!
//! A pipeline fetches a [`PendingRun`], and rejects or starts it. The [`ActiveRun`] renews its [`Lease`] and watches
//! for a cancel while the work is done with a [`Run`], and ends with `conclude` and `finish`.

mod active;
mod advice;
mod context;
mod lease;
mod locations;
mod logging;
mod pending;
mod progress;
mod report;
mod settings;
mod tenant;

pub(crate) use active::ActiveRun;
pub(crate) use advice::advise;
pub(crate) use context::{Env, Run, Tenancy};
pub(crate) use lease::{Lease, LeaseState, StatusWriter};
pub(crate) use locations::Locations;
pub(crate) use pending::PendingRun;
pub(crate) use progress::Progress;
pub(crate) use report::{Change, Outcome, Record, Report};
pub(crate) use settings::RunKind;
pub use settings::Settings;
pub(crate) use tenant::{bind as bind_tenant, for_post_hooks};
