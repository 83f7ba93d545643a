//! Holds back the workloads that would start without its data.
//!
//! A pod would write to a PVC that is empty or half filled, and a StatefulSet would make an empty PVC in place of
//! a missing one. Neither is created, nor is whatever controls them, so a later restore can still put the data in.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::desired_object::Desired;
use super::item_result::ItemResult;
use super::owner_references::controller;
use super::restorer::Restorer;
use crate::archive::ItemKey;
use crate::json::{list, text};
use crate::kinds::{PODS, PVCS};
use crate::related;
use crate::restore::plan::{Stage, Step};
use crate::run::Outcome;
use crate::threads::lock;
use crate::volume::AWAITS_DATA;

impl Restorer {
    /// Finds what to hold back. It runs between the filling of PVCs and the first workload.
    pub(super) async fn find_held(&self, steps: &[Step]) -> Result<()> {
        let mut lacking = self.pvcs_without_data().await;
        let workloads = steps.iter().filter(|step| related::uses_pvcs(&step.resource));
        let namespaces = workloads.flat_map(|step| step.namespaces.keys()).filter(|namespace| !self.is_new(namespace));
        let namespaces = namespaces.cloned().collect();
        let mut left_out = self.run.until_cancelled(async { Ok(self.filler.left_out_pvcs(namespaces).await) }).await?;
        left_out.retain(|pvc| !lacking.contains(pvc));
        if !self.filler.goes_without_data() {
            lacking.extend(left_out.iter().cloned());
        }
        self.hold_unfillable_pods(steps).await?;
        for step in steps {
            let stages: &[Stage] = match &*step.resource {
                _ if lacking.is_empty() && left_out.is_empty() => break,
                PVCS => &[Stage::Done, Stage::Unlinked],
                workload if related::uses_pvcs(workload) => &[Stage::Due],
                _ => continue,
            };
            let mut entries = self.read(step, stages);
            while let Some((_, entry)) = entries.try_next().await? {
                let Ok(desired) = self.transformer.transform(&entry, None) else { continue };
                let mounted = related::named_pvcs(&desired.key, &desired.object);
                let pvc = lacking.iter().find(|pvc| **pvc == desired.key || related::is_among(pvc, &mounted));
                // A workload that another PVC holds back does not start on these.
                if pvc.is_none() || !self.filler.goes_without_data() {
                    for pvc in Vec::from_iter(left_out.extract_if(.., |pvc| related::is_among(pvc, &mounted))) {
                        self.filler.report_left_out(&pvc).await;
                    }
                }
                if let Some(pvc) = pvc {
                    self.hold(desired, &format!("PVC {} is missing or lacks its data", pvc.name)).await?;
                }
            }
        }
        Ok(())
    }

    async fn hold_unfillable_pods(&self, steps: &[Step]) -> Result<()> {
        let Some(pods) = steps.iter().find(|step| step.resource == PODS && self.filler.has_pod_data()) else {
            return Ok(());
        };
        let mut entries = self.read(pods, &[Stage::Due]);
        while let Some((_, entry)) = entries.try_next().await? {
            let Ok(pod) = self.transformer.transform(&entry, None) else { continue };
            if let Some(reason) = self.filler.unfillable_volume(&pod.source, &pod.object)
                && self.running_controller(&pod).await?.is_none()
            {
                self.hold(pod, &reason).await?;
            }
        }
        Ok(())
    }

    async fn pvcs_without_data(&self) -> BTreeSet<ItemKey> {
        let mut lacking = self.filler.incomplete_pvcs();
        let failed = std::mem::take(&mut lock(&self.notes).failed_pvcs);
        for pvc in failed {
            // One that only could not be updated still has its data, unless an earlier restore left it incomplete.
            let is_complete = |live: &PersistentVolumeClaim| {
                live.metadata.deletion_timestamp.is_none() && !live.annotations().contains_key(AWAITS_DATA)
            };
            if !matches!(self.run.workloads.api(&pvc.namespace).get(&pvc.name).await, Ok(Some(live)) if is_complete(&live))
            {
                lacking.insert(pvc);
            }
        }
        lacking
    }

    /// Holds an object and its chain of controllers, since an operator would only make the workload again.
    async fn hold(&self, desired: Desired, reason: &str) -> Result<()> {
        let Desired { source: mut key, mut owners, .. } = desired;
        while lock(&self.notes).held.insert(key.clone(), reason.to_owned()).is_none() {
            let Some(owner) = controller(&owners) else { break };
            let Some(kind) = self.target.kind_of_reference(owner) else { break };
            key = ItemKey::new(&kind.resource, if kind.namespaced { &key.namespace } else { "" }, text(owner, "name"));
            owners = list(&self.archived(key.clone()).await?, "metadata/ownerReferences").to_vec();
        }
        Ok(())
    }

    /// The outcome of an object that must be neither created nor changed.
    pub(super) fn held_back(&self, desired: &Desired) -> Option<ItemResult> {
        let reason = lock(&self.notes).held.get(&desired.source)?.clone();
        let message = format!(
            "it was held back, since {reason}; fix that and restore again, or, if \
             only the data is at fault, go without it with --restore-volumes=false"
        );
        Some(ItemResult::new(Outcome::Failed, message))
    }
}
