//! The temporary PVC through which a snapshot's files are read.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::create::{NewSnapshot, in_progress};
use super::resources::{PROVISIONER, SELECTED_NODE, data_source};
use crate::cluster::Cluster;
use crate::volume::record::CsiSnapshot;
use crate::volume::report::together;
use crate::volume::workload::PvcExt;
use crate::wait::{Wait, poll};

/// How long a removal waits for a disk that is being made.
const PROVISIONING_LIMIT: Duration = Duration::from_secs(120);

/// It must end in `remove`.
pub(crate) struct ClonePvc {
    cluster: Cluster,
    pub pvc: PersistentVolumeClaim,
}

impl ClonePvc {
    /// A PVC like the original, with the snapshot's content. Nothing is created yet.
    pub fn new(cluster: &Cluster, original: &PersistentVolumeClaim, new: &NewSnapshot, snapshot: &CsiSnapshot) -> Self {
        let size = Quantity(original.requested_bytes().unwrap_or_default().max(snapshot.restore_size).to_string());
        let requests = Some([("storage".to_owned(), size)].into());
        let PersistentVolumeClaimSpec { access_modes, storage_class_name, volume_mode, .. } =
            original.spec.clone().unwrap_or_default();
        let mut pvc = PersistentVolumeClaim { metadata: new.metadata.clone(), ..PersistentVolumeClaim::default() };
        pvc.metadata.namespace = original.namespace();
        pvc.spec = Some(PersistentVolumeClaimSpec {
            access_modes,
            storage_class_name,
            volume_mode,
            resources: Some(VolumeResourceRequirements { requests, limits: None }),
            data_source: Some(data_source(&pvc.name_any())),
            ..Default::default()
        });
        Self { cluster: cluster.clone(), pvc }
    }

    /// Has its volume made where `node` can reach it.
    pub fn select_node(&mut self, node: &str) {
        self.pvc.annotations_mut().insert(SELECTED_NODE.to_owned(), node.to_owned());
    }

    /// Creates it, and then does `work` with it.
    pub async fn with<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.cluster.api(&self.pvc.namespace().unwrap_or_default()).get_or_create(&self.pvc).await?;
        // At once, for a run that is killed during the copy. `remove` sees to it again.
        let early = async {
            self.have_disk_deleted(Duration::MAX).await.ok();
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = early => never,
        }
    }

    /// A class with `Retain` would keep the disk for ever.
    async fn have_disk_deleted(&self, limit: Duration) -> Result<()> {
        let pvcs = self.cluster.api::<PersistentVolumeClaim>(&self.pvc.namespace().unwrap_or_default());
        let awaited = format!("the disk of PVC {}, which its storage class would retain", self.pvc.path());
        let live = poll(&awaited, limit, &CancellationToken::new(), || async {
            Ok(match pvcs.get(&self.pvc.name_any()).await? {
                Some(live) if live.volume_name().is_empty() => Wait::Not("it is pending".to_owned()),
                live => Wait::Done(live.unwrap_or_default()),
            })
        })
        .await?;
        let delete_with_pvc = |pv: &mut PersistentVolume| {
            if is_clones_disk(&live, pv) {
                pv.spec.get_or_insert_default().persistent_volume_reclaim_policy = Some("Delete".to_owned());
            }
        };
        Ok(self.cluster.api_all().update_if_exists(live.volume_name(), delete_with_pvc).await?)
    }

    /// Deletes it and its disk.
    pub async fn remove(&self) -> Result<()> {
        let pvcs = self.cluster.api::<PersistentVolumeClaim>(&self.pvc.namespace().unwrap_or_default());
        let Some(live) = pvcs.get(&self.pvc.name_any()).await? else { return Ok(()) };
        let marked = match live.volume_name().is_empty() && !self.would_be_retained(&live).await? {
            true => Ok(()),
            false => self.have_disk_deleted(PROVISIONING_LIMIT).await,
        };
        pvcs.delete(&live.name_any()).await?;
        marked
    }

    /// A provisioner that has begun makes its PersistentVolume even if the PVC is gone by then.
    async fn would_be_retained(&self, pending: &PersistentVolumeClaim) -> Result<bool> {
        let class = self.cluster.api_all::<StorageClass>().get(pending.class_name()).await?;
        let retains = class.is_some_and(|class| class.reclaim_policy.as_deref() == Some("Retain"));
        Ok(retains && pending.annotations().contains_key(PROVISIONER))
    }
}

/// Whoever may write PVCs there can label one as a clone, so the disk must have been made for it from its snapshot.
fn is_clones_disk(pvc: &PersistentVolumeClaim, pv: &PersistentVolume) -> bool {
    let source = pvc.spec.as_ref().and_then(|spec| spec.data_source.as_ref());
    pvc.has_volume(pv)
        && source == Some(&data_source(&pvc.name_any()))
        && pv.creation_timestamp() >= pvc.creation_timestamp()
}

/// Removes the clones that a run was still reading when it ended.
pub(crate) async fn remove_clones(cluster: &Cluster, run_uid: &str) -> Result<()> {
    let mut outcomes = Vec::new();
    for pvc in cluster.api_all().list(&in_progress(run_uid)).await? {
        outcomes.push(ClonePvc { cluster: cluster.clone(), pvc }.remove().await);
    }
    together(outcomes)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn only_a_disk_that_was_made_for_the_clone_loses_its_retain_policy() {
        let is_disk = |source: Value, made: &str| {
            let metadata = json!({"namespace": "shop", "name": "c", "creationTimestamp": "2026-01-02T00:00:00Z"});
            let pvc = from_value(json!({"metadata": metadata, "spec": {"dataSource": source}})).unwrap();
            let spec = json!({"claimRef": {"namespace": "shop", "name": "c"}});
            is_clones_disk(&pvc, &from_value(json!({"metadata": {"creationTimestamp": made}, "spec": spec})).unwrap())
        };
        assert!(is_disk(json!(data_source("c")), "2026-01-02T00:00:00Z"));
        assert!(!is_disk(json!(data_source("c")), "2026-01-01T00:00:00Z"));
        assert!(!is_disk(Value::Null, "2026-01-02T00:00:00Z"));
    }
}
