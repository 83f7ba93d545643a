//! Fills claims before their workloads exist. Holders decide where the volumes land, so each stands in for one
//! future pod and mounts all of its new claims, and none leaves until all have been placed.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::Filler;
use super::claims::{AWAITS_DATA, FILL_FAILED, Waiting, subject_of};
use crate::json::{self, list, set};
use crate::threads::blocking;
use crate::volume::holder::{self, Holder};
use crate::volume::mount::{self, Pod};
use crate::volume::objects::{Kind, Objects};
use crate::volume::record::{Files, Subject};
use crate::volume::{PODS, foreign, placement};

/// Claims that no pod mounts may outnumber the pods that the cluster has room for.
const LONE_CLAIMS_IN_FLIGHT: usize = 8;

type Unfilled = BTreeMap<Subject, Waiting<Files>>;

struct Assignment {
    holder: Holder,
    claims: Vec<Waiting<Files>>,
}

impl Filler {
    pub(super) async fn fill_through_holders(&self, claims: Vec<Waiting<Files>>, pods: Vec<Value>) {
        let mut unfilled = Unfilled::new();
        for waiting in claims {
            if json::annotation(&waiting.claim, AWAITS_DATA).is_some() {
                self.state().incomplete.insert(subject_of(&waiting.claim));
            }
            match self.ensure_replaceable(&waiting).await {
                Ok(()) => drop(unfilled.insert(subject_of(&waiting.claim), waiting)),
                Err(error) => self.fail(&subject_of(&waiting.claim), format_args!("{error:#}")),
            }
        }
        let mut held = BTreeMap::new();
        let mut assignments: Vec<_> =
            pods.iter().filter_map(|pod| self.assign(pod, &mut unfilled, &mut held)).collect();
        match self.archived_users(&unfilled).await {
            Ok(pods) => assignments.extend(pods.iter().filter_map(|pod| self.assign(pod, &mut unfilled, &mut held))),
            Err(error) => self.run.report.warn(format!("volumes are placed without regard to their pods: {error:#}")),
        }
        self.fill_together(assignments).await;

        let alone = |waiting: Waiting<Files>| {
            let holder = Holder::new(&self.run, json::namespace(&waiting.claim), &[&waiting.claim], &Value::Null);
            self.fill_together(vec![Assignment { holder, claims: vec![waiting] }])
        };
        let lone: Vec<_> = unfilled.into_values().map(alone).collect();
        stream::iter(lone).buffer_unordered(LONE_CLAIMS_IN_FLIGHT).count().await;
    }

    /// A claim that existed is emptied first, so it must be idle, and the snapshot must be able to take its place.
    async fn ensure_replaceable(&self, waiting: &Waiting<Files>) -> Result<()> {
        if !waiting.existed {
            return Ok(());
        }
        let (namespace, name) = (json::namespace(&waiting.claim), json::name(&waiting.claim));
        let missing = waiting.data.missing_files;
        if waiting.replace && missing > 0 {
            anyhow::bail!(
                "the backup lacks {missing} of its files, which overwriting would lose; restore into another namespace"
            );
        }
        let users = mount::users(&self.run.cluster, namespace, name).await?;
        let in_the_way = |pod: &Pod| !waiting.replace || !pod.finished();
        let Some(pod) = users.iter().map(Pod::new).find(in_the_way) else { return Ok(()) };
        if !waiting.replace {
            // It may hold new data by now, so no later restore may pick it up unasked.
            self.mark(&subject_of(&waiting.claim), Some(FILL_FAILED)).await?;
        }
        anyhow::bail!(
            "pod {} uses it; stop the workload, then restore with --overwrite-claims {namespace}/{name}",
            pod.name
        )
    }

    /// Where the restore creates no pod for a claim, the pod that last used it still shows where it belongs.
    async fn archived_users(&self, unfilled: &Unfilled) -> Result<Vec<Value>> {
        let targets: BTreeMap<_, _> = unfilled
            .iter()
            .map(|(target, waiting)| {
                (Subject::claim(&waiting.source.namespace, &waiting.source.name), target.namespace().to_owned())
            })
            .collect();
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let archived = foreign::objects(&self.archive, PODS);
        blocking(move || {
            let mut users = Vec::new();
            for pod in archived {
                let mut pod = pod?;
                if let Some(namespace) = claims_of(&pod).iter().find_map(|claim| targets.get(claim)) {
                    set(&mut pod, "metadata", "namespace", namespace.as_str());
                    // They may name what this restore has left out.
                    json::remove(&mut pod, "spec", &["priorityClassName", "runtimeClassName"]);
                    users.push(pod);
                }
            }
            Ok(users)
        })
        .await
    }

    /// Gives `pod` a holder, if any of its claims has none yet. `held` maps claims to their first holder.
    fn assign(&self, pod: &Value, unfilled: &mut Unfilled, held: &mut BTreeMap<Subject, String>) -> Option<Assignment> {
        let named = claims_of(pod);
        let claims: Vec<_> = named.iter().filter_map(|claim| unfilled.remove(claim)).collect();
        if claims.is_empty() {
            return None;
        }
        let state = self.state();
        let own = |claim: &Subject| claims.iter().map(|waiting| &waiting.claim).find(|own| subject_of(own) == *claim);
        let mounted: Vec<_> = named.iter().filter_map(|claim| own(claim).or(state.created.get(claim))).collect();
        let mut holder = Holder::new(&self.run, json::namespace(pod), &mounted, pod);
        holder.reserve_room_for(pod);
        let on_one_node = |claim: &&&Value| {
            !list(claim, "spec/accessModes").iter().any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany")
        };
        if let Some(first) = mounted.iter().filter(on_one_node).find_map(|claim| held.get(&subject_of(claim))) {
            placement::join(&mut holder.manifest, holder::NAME, first);
        }
        for claim in mounted {
            held.entry(subject_of(claim)).or_insert_with(|| holder.name().to_owned());
        }
        Some(Assignment { holder, claims })
    }

    async fn fill_together(&self, assignments: Vec<Assignment>) {
        let fills: Vec<_> = assignments.iter().map(|assignment| self.fill_held(assignment)).collect();
        join_all(fills).await;
        let releases: Vec<_> = assignments.iter().map(|assignment| assignment.holder.release(&self.run)).collect();
        join_all(releases).await;
    }

    async fn fill_held(&self, Assignment { holder, claims }: &Assignment) {
        let pod = holder.start(&self.run, Holder::limit(&self.run)).await.map(|pod| Pod::new(&pod));
        let fills: Vec<_> = claims.iter().map(|waiting| self.fill_claim(waiting, &pod)).collect();
        join_all(fills).await;
    }

    async fn fill_claim(&self, waiting: &Waiting<Files>, holder: &Result<Pod>) {
        let (subject, name) = (subject_of(&waiting.claim), json::name(&waiting.claim));
        let filled = match holder {
            Ok(pod) => {
                // From here on the old data cannot be trusted, however the run ends.
                if waiting.replace {
                    if let Err(error) = self.mark(&subject, Some(FILL_FAILED)).await {
                        return self.fail(&subject, format_args!("{error:#}"));
                    }
                    self.state().incomplete.insert(subject.clone());
                }
                self.copy(&subject, pod, pod.volume_of(name), &waiting.data, waiting.existed).await
            }
            Err(error) => {
                self.fail(&subject, format_args!("{error:#}"));
                false
            }
        };
        if filled {
            self.state().incomplete.remove(&subject);
            return self.note_filled(&subject, true).await;
        }
        if waiting.replace || self.run.cancel.is_cancelled() {
            return;
        }
        // Its workload is held back, so the next restore may pick it up, unless a pod was there all along.
        if !mount::users(&self.run.cluster, subject.namespace(), name).await.is_ok_and(|users| users.is_empty()) {
            self.note_filled(&subject, false).await;
        }
    }

    /// Notes on a claim whether it has its data. Either way, no later restore fills it unasked.
    pub(super) async fn note_filled(&self, claim: &Subject, filled: bool) {
        if let Err(error) = self.mark(claim, (!filled).then_some(FILL_FAILED)).await {
            self.run.report.error(format!(
                "{claim}: remove its annotation {AWAITS_DATA}, or a later restore fills it again: {error:#}"
            ));
        }
    }

    async fn mark(&self, claim: &Subject, awaits: Option<&str>) -> Result<()> {
        let claims = Objects::new(&self.run.cluster, Kind::Claim, claim.namespace());
        claims.patch(&claim.key().name, json!({"metadata": {"annotations": {AWAITS_DATA: awaits}}})).await
    }
}

fn claims_of(pod: &Value) -> Vec<Subject> {
    let names =
        list(pod, "spec/volumes").iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    let mut claims: Vec<_> = names.map(|name| Subject::claim(json::namespace(pod), name)).collect();
    claims.sort();
    claims.dedup();
    claims
}
