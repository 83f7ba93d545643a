//! Fills claims before their workloads exist. Holders decide where the volumes land, so each stands in for one
//! future pod and mounts all of its new claims, and none leaves until all have been placed.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use super::Filler;
use super::claims::subject_of;
use super::writing::Planned;
use crate::json::{self, list, set};
use crate::kinds::PODS;
use crate::threads::blocking;
use crate::volume::holder::{self, Holder};
use crate::volume::mount::Pod;
use crate::volume::record::Subject;
use crate::volume::stream::{Helper, Host};
use crate::volume::user::User;
use crate::volume::{foreign, placement};

/// Claims that no pod mounts may outnumber the pods that the cluster has room for.
const LONE_CLAIMS_IN_FLIGHT: usize = 8;

type Unfilled = BTreeMap<Subject, Planned>;

struct Assignment {
    holder: Holder,
    claims: Vec<Planned>,
    user: User,
}

impl Filler {
    pub(super) async fn fill_through_holders(&self, claims: Vec<Planned>, pods: Vec<Value>) {
        let mut unfilled: Unfilled = claims.into_iter().map(|planned| (subject_of(&planned.claim), planned)).collect();
        let mut held = BTreeMap::new();
        let mut assignments: Vec<_> =
            pods.iter().filter_map(|pod| self.assign(pod, &mut unfilled, &mut held)).collect();
        match self.archived_users(&unfilled).await {
            Ok(pods) => assignments.extend(pods.iter().filter_map(|pod| self.assign(pod, &mut unfilled, &mut held))),
            Err(error) => self.run.report.warn(format!("volumes are placed without regard to their pods: {error:#}")),
        }
        self.fill_together(assignments).await;

        let alone = |waiting: Planned| {
            let holder = Holder::new(&self.run, json::namespace(&waiting.claim), &[&waiting.claim], &Value::Null);
            self.fill_together(vec![Assignment { holder, claims: vec![waiting], user: User::default() }])
        };
        let lone: Vec<_> = unfilled.into_values().map(alone).collect();
        stream::iter(lone).buffer_unordered(LONE_CLAIMS_IN_FLIGHT).count().await;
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
        let user = Pod::new(pod).volume_of(json::name(&claims[0].claim)).map(|volume| volume.user.clone());
        Some(Assignment { holder, claims, user: user.unwrap_or_default() })
    }

    async fn fill_together(&self, assignments: Vec<Assignment>) {
        let fills: Vec<_> = assignments.iter().map(|assignment| self.fill_held(assignment)).collect();
        let _helpers = join_all(fills).await;
        let releases: Vec<_> = assignments.iter().map(|assignment| assignment.holder.release(&self.run)).collect();
        join_all(releases).await;
    }

    /// Gives the helper, which keeps its pod in place.
    async fn fill_held(&self, Assignment { holder, claims, user }: &Assignment) -> Option<Helper> {
        let limit = Holder::limit(&self.run);
        let pod = match claims.first() {
            Some(first) if self.copier.streams_all().await => {
                let purpose = self.purpose(user.clone(), &first.data.0).await;
                Host::Holder(holder, limit).start(&self.run, &purpose).await.map(|(pod, helper)| (pod, Some(helper)))
            }
            _ => holder.start(&self.run, limit).await.map(|pod| (Pod::new(&pod), None)),
        };
        let fills: Vec<_> = claims.iter().map(|waiting| self.fill_claim(waiting, &pod)).collect();
        join_all(fills).await;
        pod.ok().and_then(|(_, helper)| helper)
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
