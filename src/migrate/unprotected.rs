//! Tells the operator which PVCs a migrated schedule saves no data of.

use anyhow::{Context, Result};

use super::plan::Plan;
use super::step::Step;
use super::survey::Kind;
use crate::cluster::Cluster;
use crate::volume::unprotected;

/// How many PVCs a note names.
const NAMED_PVCS: usize = 50;

/// Adds a note for each schedule that, doing what it did in Velero, leaves PVCs without their data.
pub(crate) async fn note_unprotected_pvcs(cluster: &Cluster, plan: &mut Plan) -> Result<()> {
    let schedules: Vec<_> = plan.schedules().map(|(step, schedule)| (step.to_string(), schedule)).collect();
    for (step, schedule) in schedules {
        let spec = schedule.spec.template;
        let is_policy =
            |it: &&Step| it.kind == Kind::ConfigMap && spec.resource_policy.iter().any(|named| named.name == it.name);
        let policy = plan.steps.iter().find(is_policy).and_then(Step::parse);
        let pvcs = unprotected::pvcs(cluster, &spec, policy.as_ref()).await;
        let mut pvcs = pvcs.with_context(|| format!("cannot tell which PVCs {step} protects"))?;
        let more = pvcs.split_off(pvcs.len().min(NAMED_PVCS)).len();
        pvcs.extend((more > 0).then(|| format!("and {more} more")));
        plan.notes.extend((!pvcs.is_empty()).then(|| {
            format!(
                "{step} takes no file copy or CSI snapshot of these PVCs in its namespaces, as in Velero: {}. To save \
                 every PVC, remove defaultVolumesToFsBackup, snapshotVolumes and snapshotMoveData from its template.",
                pvcs.join(", ")
            )
        }));
    }
    Ok(())
}
