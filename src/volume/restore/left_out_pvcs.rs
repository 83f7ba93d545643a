//! PVCs that an earlier restore left incomplete, and that this one does not include.
//!
//! A workload that started on one would run without its data, and the restore that finishes the PVC would then erase
//! what it had written.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::filler::Filler;
use super::pvc_marks::STAYS_INCOMPLETE;
use crate::archive::ItemKey;
use crate::cluster::{ListOptions, ListPlanner, PARALLEL_LISTS, ResourceType};
use crate::run::Outcome;
use crate::volume::record::VolumeKey;
use crate::volume::report::report_volume;
use crate::volume::workload::{AWAITS_DATA, PvcExt};

impl Filler {
    /// Those in `namespaces`, and perhaps in others. Call it once the restore has been through its own PVCs.
    pub async fn left_out_pvcs(&self, namespaces: BTreeSet<String>) -> BTreeSet<ItemKey> {
        if namespaces.is_empty() {
            return BTreeSet::new();
        }
        let (pvcs, planner) = (
            [ResourceType::of::<PersistentVolumeClaim>(true)],
            ListPlanner::new(namespaces, None).skipping_empty_types(),
        );
        let lists = planner.plan(&self.run.workloads, &pvcs).await.into_iter();
        let lists: Vec<_> = lists.map(|(_, namespace)| self.incomplete_in(namespace)).collect();
        let found = stream::iter(lists).buffer_unordered(PARALLEL_LISTS).concat().await;
        let state = self.state();
        found.iter().filter(|pvc| !state.awaiting.contains(pvc)).map(VolumeKey::item).collect()
    }

    async fn incomplete_in(&self, namespace: &str) -> Vec<VolumeKey> {
        let pvcs = self.run.workloads.api::<PersistentVolumeClaim>(namespace);
        let found = pvcs.list_where(ListOptions::default(), |pvc| pvc.awaits_data().is_some()).await;
        let found = found.unwrap_or_else(|error| {
            let message = format!("cannot tell whether an earlier restore left a PVC incomplete: {error:#}");
            // Whoever restores a few types may well have no right to the others.
            match error.code {
                403 => self.run.report.info(message),
                _ => self.run.report.warn(message),
            }
            Vec::new()
        });
        found.iter().map(VolumeKey::of).collect()
    }

    /// Says what becomes of such a PVC, now that a workload names it.
    pub async fn report_left_out(&self, pvc: &ItemKey) {
        let pvc = VolumeKey::pvc(&pvc.namespace, &pvc.name);
        if !self.goes_without_data() {
            let accept = format!("to accept it as it is, remove its annotation {AWAITS_DATA}");
            let message = format!("an earlier restore left it incomplete; include it in the restore, or, {accept}");
            return report_volume(&self.run, &pvc, Outcome::Warning, message);
        }
        report_volume(&self.run, &pvc, Outcome::Warning, STAYS_INCOMPLETE);
        if !self.spec.dry_run {
            self.note_filled(&pvc, false).await;
        }
    }
}
