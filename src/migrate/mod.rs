//! Moving in from Velero.
//!
//! ```text
//! Velero's namespace ─┐
//!                     ├─ Survey ── Plan ──► printed, or applied
//! Ark's namespace ────┘
//! ```
//!
//! A [`Plan`] is a pure function of the two surveys. Applying it only creates objects in Ark's namespace: nothing that
//! exists is changed, and no bucket is opened. An object is carried over whole or left out with the reason, so nothing
//! is dropped in silence. Schedules arrive paused, because two programs must not run the same hooks at the same
//! minute; `switch` moves them over and back, and is all that ever writes to Velero's namespace.
//!
//! A plan holds Secrets, but shows only names and reasons.

mod config_maps;
mod convert;
mod locations;
mod plan;
mod planner;
mod schedules;
mod secrets;
mod step;
mod survey;
pub(crate) mod switch;
#[cfg(test)]
mod tests;
mod unprotected;
mod velero_server;

use anyhow::{Context, Result};

pub(crate) use self::plan::Plan;
pub(crate) use self::step::{Action, Step};
pub(crate) use self::survey::Survey;
pub(crate) use self::unprotected::note_unprotected_pvcs;
use crate::api;
use crate::cluster::{Cluster, WriteOptions};

/// Creates the plan's objects, once the API server has agreed to all of them.
pub(crate) async fn apply(cluster: &Cluster, plan: &Plan, mut created: impl FnMut(&Step)) -> Result<()> {
    for dry_run in [true, false] {
        let options = WriteOptions { dry_run, field_manager: "ark", strict: true };
        for step in plan.steps.iter().filter(|step| step.action == Action::Create) {
            let Some(object) = &step.object else { continue };
            match cluster.dynamic_api(step.kind.resource(api::GROUP), &plan.to).create_with(object, options).await {
                Err(error) if !(error.is_already_exists() && error.after_retry) => {
                    let state = if dry_run { "nothing was changed" } else { "run this again to create the rest" };
                    return Err(error).context(state);
                }
                _ if dry_run => {}
                _ => created(step),
            }
        }
    }
    Ok(())
}
