//! Fills PVCs before their workloads exist. Helper pods decide where the volumes land, so each stands in for one
//! future pod and mounts all of its new PVCs, and none leaves until all have been placed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::filler::{Filler, parse};
use super::pvc_files::PlannedPvc;
use crate::json;
use crate::kinds::PODS;
use crate::threads::blocking;
use crate::volume::file_copy::stream::{HelperContainer, Host};
use crate::volume::helper_pod::HelperPod;
use crate::volume::record::VolumeKey;
use crate::volume::workload::{PodExt, PodSummary, PvcExt, User, may_have_data};

/// PVCs that no pod mounts may outnumber the pods that the cluster has room for.
const UNMOUNTED_IN_FLIGHT: usize = 8;

type Unfilled = BTreeMap<VolumeKey, PlannedPvc>;

/// A helper pod and the PVCs that are filled through it.
struct Assignment {
    helper_pod: HelperPod,
    pvcs: Vec<PlannedPvc>,
    /// Who mounts each of them.
    users: Vec<User>,
}

impl Filler {
    pub(super) async fn fill_through_helper_pods(&self, pvcs: Vec<PlannedPvc>, pods: Vec<Pod>) {
        let mut unfilled: Unfilled = pvcs.into_iter().map(|planned| (VolumeKey::of(&planned.pvc), planned)).collect();
        let mut first_helpers = BTreeMap::new();
        let mut assignments: Vec<_> =
            pods.iter().filter_map(|pod| self.assign(pod, &mut unfilled, &mut first_helpers)).collect();
        match self.archived_users(&unfilled).await {
            Ok(pods) => {
                assignments.extend(pods.iter().filter_map(|pod| self.assign(pod, &mut unfilled, &mut first_helpers)));
            }
            Err(error) => self.run.report.warn(format!("volumes are placed without regard to their pods: {error:#}")),
        }
        self.fill_together(assignments).await;

        let alone = |(key, planned): (VolumeKey, PlannedPvc)| {
            let helper_pod = HelperPod::new(&self.run, key.namespace(), &[&planned.pvc], None);
            self.fill_together(vec![Assignment { helper_pod, pvcs: vec![planned], users: vec![User::default()] }])
        };
        let unmounted: Vec<_> = unfilled.into_iter().map(alone).collect();
        stream::iter(unmounted).buffer_unordered(UNMOUNTED_IN_FLIGHT).count().await;
    }

    /// Where the restore creates no pod for a PVC, the pod that last used it still shows where it belongs.
    async fn archived_users(&self, unfilled: &Unfilled) -> Result<Vec<Pod>> {
        let targets: BTreeMap<_, _> = unfilled
            .iter()
            .map(|(key, it)| (VolumeKey::pvc(&it.source.namespace, &it.source.name), key.namespace().to_owned()))
            .collect();
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let entries = self.archive.entries(PODS);
        blocking(move || {
            let mut users = Vec::new();
            for entry in entries {
                let object = json::parse(&entry?.json)?;
                if !may_have_data(&object) {
                    continue;
                }
                let mut pod: Pod = parse(&object)?;
                if let Some(namespace) = pvcs_of(&pod).iter().find_map(|pvc| targets.get(pvc)) {
                    pod.metadata.namespace = Some(namespace.clone());
                    // They may name what this restore has left out.
                    let spec = pod.spec.get_or_insert_default();
                    (spec.priority_class_name, spec.runtime_class_name) = (None, None);
                    users.push(pod);
                }
            }
            Ok(users)
        })
        .await
    }

    /// Gives `pod` a helper pod, if any of its PVCs has none yet. `first_helpers` names the first that mounts each PVC.
    fn assign(
        &self,
        pod: &Pod,
        unfilled: &mut Unfilled,
        first_helpers: &mut BTreeMap<VolumeKey, String>,
    ) -> Option<Assignment> {
        let named = pvcs_of(pod);
        let pvcs: Vec<_> = named.iter().filter_map(|key| unfilled.remove(key)).collect();
        let summary = pvcs.first().map(|_| PodSummary::new(pod))?;
        let user = |it: &PlannedPvc| summary.volume_of(&it.pvc.name_any()).map(|volume| volume.user.clone());
        let users = pvcs.iter().map(|planned| user(planned).unwrap_or_default()).collect();
        let state = self.state();
        let own = |key: &VolumeKey| pvcs.iter().map(|planned| &planned.pvc).find(|own| VolumeKey::of(own) == *key);
        let mounted: Vec<_> = named.iter().filter_map(|key| own(key).or(state.created.get(key))).collect();
        let mut helper_pod = HelperPod::new(&self.run, &pod.namespace().unwrap_or_default(), &mounted, Some(pod));
        helper_pod.reserve_room_for(pod);
        let mut on_one_node = mounted.iter().filter(|pvc| !allows_many_nodes(pvc));
        if let Some(first) = on_one_node.find_map(|pvc| first_helpers.get(&VolumeKey::of(pvc))) {
            helper_pod.share_node_with(first);
        }
        for pvc in mounted {
            first_helpers.entry(VolumeKey::of(pvc)).or_insert_with(|| helper_pod.name());
        }
        Some(Assignment { helper_pod, pvcs, users })
    }

    async fn fill_together(&self, assignments: Vec<Assignment>) {
        let fills: Vec<_> = assignments.iter().map(|assignment| self.fill_assigned(assignment)).collect();
        let _containers = join_all(fills).await;
        let removals: Vec<_> = assignments.iter().map(|assignment| assignment.helper_pod.remove(&self.run)).collect();
        join_all(removals).await;
    }

    /// Gives the container that streamed the files, whose heartbeats keep its pod in place.
    async fn fill_assigned(&self, Assignment { helper_pod, pvcs, users }: &Assignment) -> Option<HelperContainer> {
        let limit = HelperPod::start_limit(&self.run);
        let streams_all = self.copier.must_stream_all().await;
        let is_streamed = |planned: &PlannedPvc| streams_all || planned.pvc.is_block();
        let started = match pvcs.iter().zip(users).find(|(planned, _)| is_streamed(planned)) {
            Some((first, user)) => {
                let purpose = self.purpose(user.clone(), &first.data.0).await;
                let started = Host::HelperPod(helper_pod, limit).start(&self.run, &purpose).await;
                started.map(|(pod, container)| (pod, Some(container)))
            }
            None => helper_pod.start(&self.run, limit).await.map(|pod| (pod, None)),
        };
        let fail_all =
            |error: &_| pvcs.iter().for_each(|it| self.fail(&VolumeKey::of(&it.pvc), format_args!("{error:#}")));
        let (pod, container) = started.inspect_err(fail_all).ok()?;
        let (small, others): (Vec<_>, Vec<_>) =
            pvcs.iter().zip(users).partition(|(planned, _)| !is_streamed(planned) && self.may_share_mover(planned));
        let fills = others.into_iter().map(|(planned, user)| {
            self.fill_pvc(planned, &pod, user, container.as_ref().filter(|_| is_streamed(planned)))
        });
        tokio::join!(Box::pin(self.fill_small_pvcs(&pod, &small)), join_all(fills.collect::<Vec<_>>()));
        container
    }
}

fn pvcs_of(pod: &Pod) -> BTreeSet<VolumeKey> {
    let namespace = pod.namespace().unwrap_or_default();
    pod.pvc_names().map(|name| VolumeKey::pvc(&namespace, name)).collect()
}

fn allows_many_nodes(pvc: &PersistentVolumeClaim) -> bool {
    pvc.has_access_mode("ReadWriteMany") || pvc.has_access_mode("ReadOnlyMany")
}
