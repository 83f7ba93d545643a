//! Which of a cluster's PVCs a backup would hold no data for.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::Value;

use super::policy::Policies;
use super::precedence::{Method, Rules, Snapshotter};
use crate::api::BackupSpec;
use crate::cluster::{Cluster, ListOptions};
use crate::filter::NameFilter;
use crate::volume::snapshot::csi::Classes;
use crate::volume::workload::{PodSummary, PvcExt, VolumeSource};

/// Bound PVCs in a backup's namespaces, as `namespace/name`.
#[derive(Default)]
pub(crate) struct Unprotected {
    /// They would get neither a file copy nor a CSI snapshot.
    pub unsaved: Vec<String>,
    /// Their snapshots would stay in the storage system, and be lost with it.
    pub snapshot_only: Vec<String>,
}

/// `policies` is the ConfigMap that the spec names.
pub(crate) async fn pvcs(cluster: &Cluster, spec: &BackupSpec, policies: Option<&Value>) -> Result<Unprotected> {
    let policies = policies.map(crate::json::typed).transpose()?;
    let rules = Rules::new(spec, policies.as_ref().map(Policies::from_config_map).transpose()?.unwrap_or_default());
    let namespaces = NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces);
    let is_covered =
        |pvc: &PersistentVolumeClaim| pvc.is_bound() && namespaces.allows(&pvc.namespace().unwrap_or_default());
    let pvcs = cluster.api_all().list_where(ListOptions::default(), is_covered).await?;
    let (mut classes, mut unprotected) = (Classes::default(), Unprotected::default());
    for in_namespace in pvcs.chunk_by(|one, next| one.metadata.namespace == next.metadata.namespace) {
        let pods = cluster.api::<Pod>(&in_namespace[0].namespace().unwrap_or_default()).list("").await?;
        let volumes: Vec<_> = pods.iter().flat_map(|pod| PodSummary::new(pod).volumes).collect();
        for pvc in in_namespace {
            let pv = cluster.api_all::<PersistentVolume>().get(pvc.volume_name()).await?;
            let source = pv.as_ref().map(VolumeSource::of_pv);
            let uses: Vec<_> = volumes.iter().filter(|volume| volume.pvc == pvc.metadata.name).collect();
            let class = classes.for_pvc(cluster, pvc, source.as_ref()).await.ok().flatten();
            let method =
                rules.for_pvc(pvc, source.as_ref(), &uses, class.map_or(Snapshotter::None, |_| Snapshotter::Csi));
            match method {
                Method::Skip(_) | Method::Unsaved(_) | Method::Impossible(_) => unprotected.unsaved.push(pvc.path()),
                Method::Snapshot(_) => unprotected.snapshot_only.push(pvc.path()),
                Method::Copy(_) | Method::MovedSnapshot(_) | Method::SnapshotAndCopy(_) => {}
            }
        }
    }
    Ok(unprotected)
}
