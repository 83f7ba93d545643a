//! Holds back what would start without its data.
//!
//! A pod would write to a claim that is empty or half filled, and a StatefulSet would make an empty claim in place of
//! a missing one. Neither is created, nor is whatever controls them, so a later restore can still put the data in.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::Value;

use super::Restorer;
use super::item::Done;
use super::owners::controller;
use super::shape::Wanted;
use crate::archive::ItemKey;
use crate::json::{self, at, list, text};
use crate::kinds::{CLAIMS, PODS, pod_spec};
use crate::restore::plan::{Stage, Step};
use crate::run::Outcome;
use crate::threads::lock;
use crate::volume::AWAITS_DATA;

impl Restorer {
    /// Finds what to hold back. It runs between the filling of claims and the first workload.
    pub(super) async fn find_held(&self, steps: &[Step]) -> Result<()> {
        let mut lacking = self.claims_without_data().await;
        let workloads = steps.iter().filter(|step| pod_spec(&step.resource).is_some());
        let namespaces = workloads.flat_map(|step| step.namespaces.keys()).filter(|namespace| !self.is_new(namespace));
        let namespaces = namespaces.cloned().collect();
        let mut left_out =
            self.run.until_cancelled(async { Ok(self.filler.left_out_claims(namespaces).await) }).await?;
        left_out.retain(|claim| !lacking.contains(claim));
        if !self.filler.goes_without_data() {
            lacking.extend(left_out.iter().cloned());
        }
        self.hold_unfillable_pods(steps).await?;
        for step in steps {
            let stages: &[Stage] = match &*step.resource {
                _ if lacking.is_empty() && left_out.is_empty() => break,
                CLAIMS => &[Stage::Done, Stage::Unlinked],
                workload if pod_spec(workload).is_some() => &[Stage::Due],
                _ => continue,
            };
            let mut entries = self.read(step, stages);
            while let Some((_, entry)) = entries.try_next().await? {
                let Ok(wanted) = self.shaper.shape(&entry, None) else { continue };
                let claim = lacking.iter().find(|claim| **claim == wanted.key || uses(&wanted, claim));
                // A workload that another claim holds back does not start on these.
                if claim.is_none() || !self.filler.goes_without_data() {
                    for claim in Vec::from_iter(left_out.extract_if(.., |claim| uses(&wanted, claim))) {
                        self.filler.report_left_out(&claim).await;
                    }
                }
                if let Some(claim) = claim {
                    self.hold(wanted, &format!("claim {} is missing or lacks its data", claim.name)).await?;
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
            let Ok(pod) = self.shaper.shape(&entry, None) else { continue };
            if let Some(reason) = self.filler.unfillable_volume(&pod.source, &pod.object)
                && self.running_controller(&pod).await?.is_none()
            {
                self.hold(pod, &reason).await?;
            }
        }
        Ok(())
    }

    async fn claims_without_data(&self) -> BTreeSet<ItemKey> {
        let mut lacking = self.filler.incomplete_claims();
        let failed = std::mem::take(&mut lock(&self.notes).failed_claims);
        for claim in failed {
            // One that only could not be updated still has its data, unless an earlier restore left it incomplete.
            let is_whole = |live: &Value| {
                live["metadata"]["deletionTimestamp"].is_null() && json::annotation(live, AWAITS_DATA).is_none()
            };
            if !matches!(self.target.find(&claim).await, Ok(Some(live)) if is_whole(&live)) {
                lacking.insert(claim);
            }
        }
        lacking
    }

    /// Holds an object and its chain of controllers, since an operator would only make the workload again.
    async fn hold(&self, wanted: Wanted, reason: &str) -> Result<()> {
        let Wanted { source: mut key, mut owners, .. } = wanted;
        while lock(&self.notes).held.insert(key.clone(), reason.to_owned()).is_none() {
            let Some(owner) = controller(&owners) else { break };
            let Some(kind) = self.target.kind_of_reference(owner) else { break };
            key = ItemKey::new(&kind.resource, if kind.namespaced { &key.namespace } else { "" }, text(owner, "name"));
            owners = list(&self.archived(key.clone()).await?, "metadata/ownerReferences").to_vec();
        }
        Ok(())
    }

    /// The outcome of an object that must be neither created nor changed.
    pub(super) fn held_back(&self, wanted: &Wanted) -> Option<Done> {
        let reason = lock(&self.notes).held.get(&wanted.source)?.clone();
        let message = format!(
            "it was held back, since {reason}; mend that and restore again, or, if \
             only the data is at fault, go without it with --restore-volumes=false"
        );
        Some(Done::new(Outcome::Failed, message))
    }
}

/// Whether the object's pods name the claim, outright or through a StatefulSet's template.
fn uses(Wanted { key, object, .. }: &Wanted, claim: &ItemKey) -> bool {
    let is_named = |volume: &Value| text(volume, "persistentVolumeClaim/claimName") == claim.name;
    let is_made_from = |template: &Value| {
        let ordinal = claim.name.strip_prefix(&format!("{}-{}-", json::name(template), key.name));
        ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    };
    key.namespace == claim.namespace
        && (pod_spec(&key.resource).is_some_and(|spec| list(at(object, spec), "volumes").iter().any(is_named))
            || list(object, "spec/volumeClaimTemplates").iter().any(is_made_from))
}
