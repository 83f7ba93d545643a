//! The VolumeSnapshot and VolumeSnapshotContent that a restored PVC is provisioned from.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Resource, ResourceExt};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::content::{COMPONENT, Content, remove_with_snapshot};
use super::group;
use super::resources::{
    PROVISIONER, SELECTED_NODE, VolumeSnapshot, VolumeSnapshotContent, VolumeSnapshotSource, VolumeSnapshotSpec,
    data_source,
};
use crate::api::labels;
use crate::cluster::{Cluster, Involved};
use crate::json;
use crate::run::Run;
use crate::volume::record::CsiSnapshot;
use crate::volume::report::together;
use crate::volume::workload::{PvcExt, parse_bytes};
use crate::wait::{Wait, poll};

/// Annotation on a content: the PVC that is to be provisioned from it.
const PVC: &str = "ark.heptio.com/pvc-name";
/// How long a PVC that a restored pod mounts may take to be scheduled.
const SCHEDULING_GRACE: Duration = Duration::from_secs(120);
/// How long cleaning up after a run waits for a provisioner that is at work.
const PROVISIONING_GRACE: Duration = Duration::from_secs(60);

pub(crate) struct DataSource<'a> {
    run: &'a Run,
    pvc: &'a PersistentVolumeClaim,
    namespace: String,
}

impl<'a> DataSource<'a> {
    /// Makes a PVC that is about to be created draw on the snapshot. Its request must cover the snapshot's size.
    pub fn attach(pvc: &mut Value, restore_uid: &str, snapshot: &CsiSnapshot) {
        let digest = Sha256::digest(format!("{restore_uid}/{}/{}", json::namespace(pvc), json::name(pvc)));
        let source = data_source(&format!("ark-{}", hex::encode(&digest[..16])));
        json::remove(pvc, "spec", &["dataSourceRef"]);
        json::set(pvc, "spec", "dataSource", serde_json::to_value(source).unwrap_or_default());
        let requested = parse_bytes(json::text(pvc, "spec/resources/requests/storage"));
        if requested.is_none_or(|size| size < snapshot.restore_size) {
            json::set(pvc, "spec/resources/requests", "storage", snapshot.restore_size.to_string());
        }
        if let Some(node) = snapshot.only_node() {
            json::set(pvc, "metadata/annotations", SELECTED_NODE, node);
        }
    }

    /// Whether a PVC still waits for a VolumeSnapshot that this or an earlier restore named.
    pub fn is_awaited_by(pvc: &PersistentVolumeClaim) -> bool {
        source_name(pvc).starts_with("ark-") && pvc.volume_name().is_empty()
    }

    pub fn of(run: &'a Run, pvc: &'a PersistentVolumeClaim) -> Self {
        Self { run, pvc, namespace: pvc.namespace().unwrap_or_default() }
    }

    pub async fn create(&self, snapshot: &CsiSnapshot) -> Result<()> {
        let name = source_name(self.pvc);
        let mut content = Content::new(&self.run.ark, &self.namespace, name, snapshot).await?;
        content.manifest.labels_mut().insert(labels::RUN_UID.to_owned(), self.run.uid.clone());
        content.manifest.annotations_mut().insert(PVC.to_owned(), self.pvc.name_any());
        let is_free = content.api.get(name).await?.is_none_or(|live| self.is_own(&live));
        ensure!(is_free, "its data source {name} is not one that Ark made for it; delete the PVC and restore again");
        content.ensure().await?;
        if let Some(whole) = &snapshot.group {
            Box::pin(group::introduce(&self.run.ark, &content.api.require(name).await?, whole)).await?;
        }
        let source = VolumeSnapshotSource { volume_snapshot_content_name: Some(name.to_owned()), ..Default::default() };
        let mut object = VolumeSnapshot::new(name, VolumeSnapshotSpec { source, ..Default::default() });
        object.metadata.labels = Some(labels::map([(labels::COMPONENT, COMPONENT)]));
        object.owner_references_mut().extend(self.pvc.owner_ref(&()));
        self.run.ark.api(&self.namespace).get_or_create(&object).await?;
        content.until_ready().await
    }

    /// Waits for the PVC to be provisioned. Returns `false` if that waits for a first pod, which is not coming.
    pub async fn until_bound(&self, is_mounted: bool, limit: Duration) -> Result<bool> {
        let (cluster, name, involved) = (&self.run.workloads, self.pvc.name_any(), [Involved::new(self.pvc)]);
        let grace = Instant::now() + if is_mounted { SCHEDULING_GRACE } else { Duration::from_secs(3) };
        let awaited = "the PVC to be provisioned from its snapshot (--item-operation-timeout)";
        // Only here does a driver without ListSnapshots say that one is gone, and its provisioner would try for ever.
        let refusals = || cluster.count_events(&involved[0], "code = NotFound");
        let refused_before = refusals().await;
        let bound = poll(awaited, limit, &self.run.cancel, || async {
            let live: PersistentVolumeClaim = cluster.api(&self.namespace).require(&name).await?;
            if live.is_bound() {
                return Ok(Wait::Done(true));
            }
            if refused_before.is_some() && refusals().await > refused_before {
                bail!("its driver cannot find the snapshot");
            }
            let is_unasked = !live.annotations().contains_key(PROVISIONER) && Instant::now() > grace;
            Ok(if is_unasked { Wait::Done(false) } else { Wait::Not("it is pending".to_owned()) })
        });
        cluster.quoting_events(bound.await, &involved).await
    }

    /// The snapshot itself stays.
    pub async fn remove(&self) -> Result<()> {
        match self.run.ark.api_all::<VolumeSnapshotContent>().get(source_name(self.pvc)).await? {
            Some(content) if self.is_own(&content) => remove_with_snapshot(&self.run.ark, &content).await,
            _ => Ok(()),
        }
    }

    /// Whoever creates a PVC can have it name any content.
    fn is_own(&self, content: &VolumeSnapshotContent) -> bool {
        content.spec.volume_snapshot_ref.namespace.as_ref() == Some(&self.namespace)
            && labels::get(content.labels(), labels::COMPONENT) == Some(COMPONENT)
    }
}

/// Removes the objects that earlier restores left to a pending PVC, once that is bound or gone. It waits a while for
/// those of the run `just_ended`.
pub(crate) async fn remove_used_sources(cluster: &Cluster, just_ended: &str) -> Result<()> {
    let (mut outcomes, since) = (Vec::new(), Instant::now());
    let selector = format!("{}={COMPONENT},{}", labels::COMPONENT, labels::RUN_UID);
    for content in cluster.api_all::<VolumeSnapshotContent>().list_if_served(&selector).await? {
        let pvcs = cluster.api(content.spec.volume_snapshot_ref.namespace.as_deref().unwrap_or_default());
        let waits = labels::get(content.labels(), labels::RUN_UID) == Some(just_ended);
        let is_used = poll("a PVC", Duration::MAX, &CancellationToken::new(), || async {
            let pvc: Option<PersistentVolumeClaim> =
                pvcs.get(labels::get(content.annotations(), PVC).unwrap_or_default()).await?;
            Ok(match pvc.filter(|pvc| !pvc.is_bound() && source_name(pvc) == content.name_any()) {
                None => Wait::Done(true),
                Some(pvc)
                    if waits && pvc.annotations().contains_key(PROVISIONER) && since.elapsed() < PROVISIONING_GRACE =>
                {
                    Wait::Not(String::new())
                }
                Some(_) => Wait::Done(false),
            })
        })
        .await;
        outcomes.push(match is_used {
            Ok(true) => remove_with_snapshot(cluster, &content).await,
            other => other.map(drop),
        });
    }
    together(outcomes)
}

fn source_name(pvc: &PersistentVolumeClaim) -> &str {
    pvc.spec.as_ref().and_then(|spec| spec.data_source.as_ref()).map_or("", |source| &source.name)
}
