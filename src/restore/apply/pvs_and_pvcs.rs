//! Which volume a restored PVC gets. Filling it is the work of [`crate::volume::Filler`].
//!
//! Volumes are restored before PVCs, so a PVC is decided by what the cluster then holds.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cluster_storage::{
    Binding, ClaimRef, Disk, PROVISIONED_BY, ReclaimPolicy, Storage, binding, class_of, name_of, reclaim_policy,
};
use super::create::Draft;
use super::desired_object::Desired;
use super::restorer::Restorer;
use super::target_cluster::{Address, WRITE};
use super::tenant::is_free_for;
use crate::archive::{Entry, ItemKey};
use crate::cluster::Involved;
use crate::json::{self, annotation, remove, set, text};
use crate::kinds::{NODES, PODS, PVCS, PVS, STORAGE_CLASSES};
use crate::related;
use crate::restore::plan::{Item, Stage, Step};
use crate::run::Outcome;
use crate::threads::{blocking, lock};

/// How long the end of a restore waits for new PVCs to be bound. One that no pod uses may never be.
const BIND_TIMEOUT: Duration = Duration::from_secs(60);

impl Restorer {
    async fn storage(&self) -> &Storage {
        let read = || async {
            let reader = self.reader.clone();
            let classes = blocking(move || {
                let parse = |class: Result<Entry>| Ok(json::typed(&json::parse(&class?.json)?).ok());
                reader.entries(STORAGE_CLASSES).map(parse).filter_map(Result::transpose).collect()
            });
            Storage::read(&self.run, classes.await.unwrap_or_default()).await
        };
        self.storage.get_or_init(read).await
    }

    /// A tenant cannot change a PV, and is not told whose one is. So for it, only those exist that are free for it.
    pub(super) async fn live_pv(&self, name: &str) -> Result<Option<PersistentVolume>> {
        let pv = self.run.for_cluster_scope().api_all::<PersistentVolume>().get(name).await?;
        let tenancy = self.run.tenant.as_ref();
        Ok(pv.filter(|pv| tenancy.is_none_or(|tenancy| is_free_for(&ClaimRef::of(pv), &tenancy.owner.namespace))))
    }

    /// `None` also for one that is malformed.
    async fn archived_pv(&self, name: &str) -> Result<Option<PersistentVolume>> {
        Ok(json::typed(&self.archived(ItemKey::new(PVS, "", name)).await?).ok())
    }

    /// Prepares a volume that is not in the cluster, or says why it is not restored.
    pub(super) async fn draft_volume(
        &self,
        desired: &Desired,
        item: Item,
        draft: &mut Draft,
    ) -> Result<Option<&'static str>> {
        let (claim_ref, storage) = (&desired.source_claim_ref, self.storage().await);
        let pvc = ItemKey::new(PVCS, text(claim_ref, "namespace"), text(claim_ref, "name"));
        let was_released = matches!(text(&desired.status, "phase"), "Released" | "Failed");
        let has_data =
            !was_released && (self.filler.has_data(&pvc.namespace, &pvc.name) || self.filler.comes_with_its_pod(&pvc));
        // One that is malformed is left for the API server to refuse.
        let pv: PersistentVolume = json::typed(&desired.object).unwrap_or_default();
        let is_out_of_reach = storage.is_out_of_reach(&pv);
        let skip = match () {
            () if self.transformer.mapping.moves(&pvc.namespace) => {
                Some("a copy of its PVC never gets the original's disk")
            }
            () if has_data => (!self.is_static(&pvc).await?).then_some("its data is restored into a new volume"),
            () if !claim_ref.is_null() && reclaim_policy(&pv) == Some(ReclaimPolicy::Delete) => {
                Some("its reclaim policy is Delete, so its disk is presumed gone")
            }
            () if item.needed => None,
            () if is_out_of_reach => Some("no restored PVC needs it, and no node here matches its node affinity"),
            () if claim_ref.is_null() && self.is_on_other_machines(&pv).await? => {
                Some("no restored PVC needs it, and its folder was on a node that is not in this cluster")
            }
            () => None,
        };
        if skip.is_some() {
            return Ok(skip);
        }
        if is_out_of_reach {
            draft
                .warnings
                .push("no node here matches its node affinity, so no pod can use it until one does".to_owned());
        }
        if was_released {
            // It stays Released, instead of handing its old data to the next PVC of that name.
            set(&mut draft.body, "spec/claimRef", "uid", claim_ref["uid"].clone());
        }
        // Noted before it is tried: should it be refused, its PVC must wait for it rather than start empty.
        self.note_new(&desired.key);
        Ok(None)
    }

    /// Whether a saved PVC's data goes into the volume that it had.
    async fn is_static(&self, source: &ItemKey) -> Result<bool> {
        let mut pvc = self.archived(source.clone()).await?;
        let name = text(&pvc, "spec/volumeName");
        let (saved, live) = (self.archived_pv(name).await?, self.live_pv(name).await?);
        let Some(pv) = saved.as_ref().or(live.as_ref()) else { return Ok(false) };
        // Whoever gives it another class, or another volume, wants another disk.
        let saved_name = pvc["spec"]["volumeName"].clone();
        self.transformer.changes.map_storage_classes(PVCS, &mut pvc);
        self.transformer.changes.modify(source, &mut pvc)?;
        let (storage, class) = (self.storage().await, text(&pvc, "spec/storageClassName"));
        // Its retained volume is better than a wait for one that nothing will make.
        let is_retained = binding(source, Some(class), live.as_ref()) == Binding::Rebind
            && storage.is_manual(class)
            && !storage.has_other(class, name_of(pv));
        let was_named = annotation(&pvc, "pv.kubernetes.io/bound-by-controller").is_none();
        Ok(self.filler.disk_snapshot(source).is_none()
            && pvc["spec"]["volumeName"] == saved_name
            && (is_retained || storage.is_static(class, was_named, pv)))
    }

    /// A new cluster's nodes often have the old ones' names, and none of their folders. Such a volume would take new
    /// PVCs away from those that work.
    async fn is_on_other_machines(&self, pv: &PersistentVolume) -> Result<bool> {
        let storage = self.storage().await;
        let is_folder = matches!(Disk::of(pv), Some(Disk::Local(..) | Disk::HostPath(..)));
        let knows_nodes = self.reader.resources().iter().any(|(resource, _)| resource == NODES);
        let has_other = storage.has_other(class_of(pv), name_of(pv));
        let Some(nodes) = storage.nodes_of(pv).filter(|_| is_folder && knows_nodes && has_other) else {
            return Ok(false);
        };
        for node in nodes {
            let saved = self.archived(ItemKey::new(NODES, "", node.name.clone().unwrap_or_default())).await?;
            if node.uid.as_deref() == Some(json::uid(&saved)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn draft_pvc(&self, desired: &Desired, draft: &mut Draft) -> Result<()> {
        let ItemKey { namespace, name, .. } = &desired.source;
        if let Some(snapshot) = self.filler.disk_snapshot(&desired.source) {
            let untouched = draft.body.clone();
            self.filler.prepare_pvc(&desired.source, &mut draft.body, false);
            match Box::pin(self.draft_from_disk(desired, draft, snapshot)).await {
                Err(error) if self.filler.fall_back_to_files(&desired.source) => {
                    draft.warnings.push(format!("it gets its file copy instead: {error:#}"));
                    draft.body = untouched;
                }
                drafted => return drafted,
            }
        }
        let (volume, has_data) =
            (ItemKey::new(PVS, "", text(&desired.object, "spec/volumeName")), self.filler.has_data(namespace, name));
        let live = self.live_pv(&volume.name).await?;
        let is_saved_volume = text(&self.archived(desired.source.clone()).await?, "spec/volumeName") == volume.name;
        let is_recreated = lock(&self.notes).new.contains(&volume);
        let binding = match &live {
            _ if desired.is_copy() && is_saved_volume => Binding::New(format!("belongs to PVC {namespace}/{name}")),
            _ if has_data && is_saved_volume && !self.is_static(&desired.source).await? => Binding::New(String::new()),
            None if is_recreated => Binding::Keep,
            None if self.run.tenant.is_some() => Binding::New("is gone, or only an admin can free it".to_owned()),
            live => binding(&desired.key, desired.object["spec"]["storageClassName"].as_str(), live.as_ref()),
        };
        self.filler.prepare_pvc(&desired.source, &mut draft.body, !matches!(binding, Binding::New(_)));
        match (binding, live) {
            (Binding::Rebind, Some(live)) if !self.dry_run => {
                let claim_ref = json!({"uid": null, "resourceVersion": null});
                let patch = json!({"metadata": {"uid": live.metadata.uid}, "spec": {"claimRef": claim_ref}});
                self.target.patch(Address { api_version: "v1", key: &volume }, &patch, WRITE).await?;
                self.run.report.info(format!("{}: bound again to its retained volume {}", desired.key, volume.name));
            }
            // Unlike a disk, a folder that has gone with its node may be made anew, and then mounts as if it were the old.
            (Binding::Keep, _) if is_recreated && !has_data && !self.filler.goes_without_data() => {
                let saved = self.archived_pv(&volume.name).await?;
                if matches!(saved.as_ref().and_then(Disk::of), Some(Disk::HostPath(..))) {
                    let lack = "the backup holds no data for it";
                    draft
                        .warnings
                        .push(format!("{lack}, so it is empty unless its node still has the folder of {volume}"));
                }
            }
            (Binding::New(cause), _) => self.draft_for_new_volume(desired, draft, &volume, &cause).await?,
            _ => {}
        }
        Ok(())
    }

    /// `cause` says why it cannot have its `old` one.
    async fn draft_for_new_volume(
        &self,
        desired: &Desired,
        draft: &mut Draft,
        old: &ItemKey,
        cause: &str,
    ) -> Result<()> {
        let ItemKey { namespace, name, .. } = &desired.source;
        // An empty PVC would pass for a restored one, and be in the way of whatever can read the data.
        if let Some(reason) = self.filler.unreadable(namespace, name) {
            bail!("it was not created, since it would be empty: {reason}");
        }
        if old.name.is_empty() {
            return Ok(());
        }
        remove(&mut draft.body, "spec", &["volumeName"]);
        let (storage, class) = (self.storage().await, desired.object["spec"]["storageClassName"].as_str());
        if desired.is_copy()
            && let Some(original) = self.archived_pv(&old.name).await?
            && let Some(other) = storage.pv_on_same_disk(&original, class.unwrap_or_default())
        {
            bail!(
                "it was not created, since it could be bound to volume {other}, which is its original's disk; reserve or delete that volume"
            );
        }
        // Kubernetes would bind it to any free volume, and pass over the snapshot.
        ensure!(
            !(self.filler.has_csi_snapshot(&desired.source) && class.is_some_and(|class| storage.is_manual(class))),
            "it was not created: only a provisioner can make a volume from its snapshot, and its storage class has none; \
             give it a class with a resource modifier"
        );
        if self.filler.has_data(namespace, name) {
            ensure!(
                class != Some("") || storage.has_other("", &old.name),
                "it was not created: it has no storage class, it cannot have its old volume {}, and no other is Available; \
                 create a PersistentVolume for it, or give it a class with a resource modifier",
                old.name
            );
            return Ok(());
        }
        let lack = if self.filler.goes_without_data() {
            "no data of it is restored"
        } else {
            "the backup holds no data for it"
        };
        draft.warnings.push(format!("it gets an empty volume: {lack}, and its old volume {} {cause}", old.name));
        Ok(())
    }

    pub(super) fn pvc_created(&self, desired: &Desired, live: &Value) {
        self.filler.pvc_restored(&desired.source, live, true);
        self.note_new_volume(desired, live);
    }

    /// Remembers a restored PVC that has, or will have, another volume than the archived one.
    pub(super) fn note_new_volume(&self, desired: &Desired, live: &Value) {
        let old = text(&desired.object, "spec/volumeName");
        if !old.is_empty() && text(live, "spec/volumeName") != old {
            lock(&self.notes).reprovisioned.push((desired.key.clone(), old.to_owned()));
        }
    }

    /// Has the PVCs filled, each where the pods that are about to use it can run.
    pub(super) async fn fill_volumes(&self, steps: &[Step]) -> Result<()> {
        let mut pods = Vec::new();
        let has_pvcs = steps.iter().any(|step| step.resource == PVCS);
        if let Some(step) = steps.iter().find(|step| has_pvcs && step.resource == PODS) {
            let mut entries = self.read(step, &[Stage::Due]);
            while let Some((_, entry)) = entries.try_next().await? {
                let Ok(pod) = self.transformer.transform(&entry, None) else { continue };
                let pvcs = related::named_pvcs(&pod.source, &pod.object);
                if pvcs.iter().any(|pvc| self.filler.has_data(&pvc.namespace, &pvc.name)) {
                    pods.push(pod.object);
                }
            }
        }
        self.filler.fill(pods).await;
        Ok(())
    }

    /// Gives newly provisioned volumes the reclaim policy and labels of the old ones, so that `Retain` is not lost.
    pub(super) async fn reinstate_volumes(&self) -> Result<()> {
        let (pvcs, since) = (std::mem::take(&mut lock(&self.notes).reprovisioned), Instant::now());
        for (pvc, old) in pvcs {
            if let Some(old) = self.archived_pv(&old).await?
                && old.annotations().contains_key(PROVISIONED_BY)
                && let Err(error) = self.reinstate_volume(&pvc, &old, since).await
            {
                let what = format!(
                    "its new volume was not given the reclaim policy {} and the labels of the old one",
                    reclaim_policy(&old).unwrap_or(ReclaimPolicy::Delete)
                );
                self.run.report.item(&pvc, Outcome::Warning, error.context(what));
            }
        }
        Ok(())
    }

    async fn reinstate_volume(&self, pvc: &ItemKey, old: &PersistentVolume, since: Instant) -> Result<()> {
        let mut labels = old.labels().clone();
        // These say where the old disk was, or which restore made it.
        labels.retain(|key, _| {
            !["kubernetes.io/", "velero.io/", "ark.heptio.com/"].iter().any(|owner| key.contains(owner))
        });
        // A PV that its class retains is never turned into one that is deleted.
        let retain = reclaim_policy(old).filter(|policy| *policy == ReclaimPolicy::Retain);
        let limit = BIND_TIMEOUT.min(self.run.settings.resource_timeout.get());
        let pvcs = self.run.workloads.api::<PersistentVolumeClaim>(&pvc.namespace);
        let volume = loop {
            let live = pvcs.get(&pvc.name).await?.unwrap_or_default();
            match live.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).unwrap_or_default() {
                "" if retain.is_none() && labels.is_empty() => return Ok(()),
                "" if self.back_off(since, limit).await? => {}
                "" => {
                    let (namespace, name, uid) =
                        (pvc.namespace.clone(), pvc.name.clone(), live.uid().unwrap_or_default());
                    let about = [Involved { kind: "PersistentVolumeClaim", namespace, name, uid }];
                    return self.run.workloads.quoting_events(Err(anyhow!("the PVC is not bound yet")), &about).await;
                }
                name => break ItemKey::new(PVS, "", name),
            }
        };
        let patch = serde_json::to_value(PersistentVolume {
            metadata: ObjectMeta { labels: Some(labels), ..ObjectMeta::default() },
            spec: retain.map(|policy| PersistentVolumeSpec {
                persistent_volume_reclaim_policy: Some(policy.to_string()),
                ..PersistentVolumeSpec::default()
            }),
            status: None,
        })?;
        self.target.patch(Address { api_version: "v1", key: &volume }, &patch, WRITE).await.map(drop)
    }
}
