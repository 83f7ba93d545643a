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

mod locations;
mod plan;
mod schedules;
mod server;
mod survey;
pub(crate) mod switch;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};

pub(crate) use self::plan::{Action, Plan, Step};
use self::survey::Kind;
pub(crate) use self::survey::Survey;
use crate::api::{self, BackupSpec};
use crate::cluster::{Cluster, WriteOptions};
use crate::volume::unprotected;

const VELERO: &str = "velero.io";
/// Annotation on what a migration created: the `namespace/name` of its original.
const MIGRATED_FROM: &str = "ark.heptio.com/migrated-from";

/// How many unprotected claims a note names.
const NAMED_CLAIMS: usize = 50;

/// Adds a note for each schedule that, doing what it did in Velero, leaves claims without their data.
pub(crate) async fn note_unprotected_claims(cluster: &Cluster, plan: &mut Plan) -> Result<()> {
    for step in plan.steps.iter().filter(|step| step.kind == Kind::Schedule && step.action != Action::LeaveOut) {
        let spec: BackupSpec = serde_json::from_value(step.object["spec"]["template"].clone()).unwrap_or_default();
        let is_policy =
            |it: &&Step| it.kind == Kind::ConfigMap && spec.resource_policy.iter().any(|named| named.name == it.name);
        let claims = unprotected::claims(cluster, &spec, plan.steps.iter().find(is_policy).map(|it| &it.object)).await;
        let mut claims = claims.with_context(|| format!("cannot tell which claims {step} protects"))?;
        let more = claims.split_off(claims.len().min(NAMED_CLAIMS)).len();
        claims.extend((more > 0).then(|| format!("and {more} more")));
        plan.notes.extend((!claims.is_empty()).then(|| {
            format!(
                "{step} takes no file copy or CSI snapshot of these claims in its namespaces, as in Velero: {}. To \
                 save every claim, remove defaultVolumesToFsBackup, snapshotVolumes and snapshotMoveData from its template.",
                claims.join(", ")
            )
        }));
    }
    Ok(())
}

/// Creates the plan's objects, once the API server has agreed to all of them.
pub(crate) async fn apply(cluster: &Cluster, plan: &Plan, mut created: impl FnMut(&Step)) -> Result<()> {
    for dry_run in [true, false] {
        let options = WriteOptions { dry_run, field_manager: "ark", strict: true };
        for step in plan.steps.iter().filter(|step| step.action == Action::Create) {
            match cluster.create(&step.kind.resource(api::GROUP), &plan.to, &step.object, options).await {
                Err(error) if !(error.is_already_exists() && error.after_retry) => {
                    let next = if dry_run { "nothing was changed" } else { "run this again to create the rest" };
                    return Err(error).with_context(|| format!("cannot create {step}, so {next}"));
                }
                _ if dry_run => {}
                _ => created(step),
            }
        }
    }
    Ok(())
}
