//! Tells the operator which PVCs a migrated schedule saves no data of.

use anyhow::{Context, Result};

use super::plan::Plan;
use super::step::Step;
use super::survey::Kind;
use crate::cluster::Cluster;
use crate::volume::unprotected::{self, Unprotected};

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
        let pvcs = pvcs.with_context(|| format!("cannot tell which PVCs {step} protects"))?;
        plan.notes.extend(notes(&step, pvcs));
    }
    Ok(())
}

fn notes(step: &str, Unprotected { unsaved, snapshot_only }: Unprotected) -> impl Iterator<Item = String> {
    let unsaved = named(unsaved).map(|pvcs| {
        format!(
            "{step} takes no file copy or CSI snapshot of these PVCs in its namespaces, as in Velero: {pvcs}. To save \
             every PVC, remove defaultVolumesToFsBackup, snapshotVolumes and snapshotMoveData from its template."
        )
    });
    let snapshot_only = named(snapshot_only).map(|pvcs| {
        format!(
            "{step} keeps the snapshots of these PVCs only in their storage system, as in Velero: {pvcs}. To have \
             their data in the location too, set snapshotMoveData to true in its template."
        )
    });
    unsaved.into_iter().chain(snapshot_only)
}

fn named(mut pvcs: Vec<String>) -> Option<String> {
    let more = pvcs.split_off(pvcs.len().min(NAMED_PVCS)).len();
    pvcs.extend((more > 0).then(|| format!("and {more} more")));
    (!pvcs.is_empty()).then(|| pvcs.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pvcs_that_get_only_a_snapshot_have_their_own_note() {
        let snapshot_only = Vec::from_iter((0..NAMED_PVCS + 2).map(|n| format!("shop/{n}")));
        let notes = Vec::from_iter(notes("Schedule daily", Unprotected { snapshot_only, unsaved: Vec::new() }));
        assert!(matches!(&notes[..], [only] if only.contains("shop/49, and 2 more. To have their data")), "{notes:?}");
    }
}
