//! Which volume a restored claim gets. Filling it is the work of [`crate::volume::Filler`].
//!
//! Volumes are restored before claims, so a claim is decided by what the cluster then holds.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Restorer;
use super::create::Draft;
use super::shape::Wanted;
use super::storage::{Binding, POLICY, PROVISIONED_BY, Storage, binding};
use super::target::{Address, PLAIN};
use crate::archive::ItemKey;
use crate::cluster::Involved;
use crate::json::{self, annotation, list, remove, set, text};
use crate::kinds::{CLAIMS, NODES, PODS, STORAGE_CLASSES, VOLUMES};
use crate::restore::plan::{Item, Stage, Step};
use crate::run::Outcome;
use crate::threads::{blocking, lock};

/// How long the end of a restore waits for new claims to be bound. One that no pod uses may never be.
const BINDING: Duration = Duration::from_secs(60);

impl Restorer {
    async fn storage(&self) -> &Storage {
        let read = || async {
            let reader = self.reader.clone();
            let classes =
                blocking(move || reader.entries(STORAGE_CLASSES).map(|class| Ok(json::parse(&class?.json)?)).collect());
            Storage::read(&self.target, classes.await.unwrap_or_default()).await
        };
        self.storage.get_or_init(read).await
    }

    /// Prepares a volume that is not in the cluster, or says why it is not restored.
    pub(super) async fn draft_volume(
        &self,
        wanted: &Wanted,
        item: Item,
        draft: &mut Draft,
    ) -> Result<Option<&'static str>> {
        let (holder, storage) = (&wanted.source_claim, self.storage().await);
        let claim = ItemKey::new(CLAIMS, text(holder, "namespace"), text(holder, "name"));
        let was_released = matches!(text(&wanted.status, "phase"), "Released" | "Failed");
        let has_data = !was_released && self.filler.has_data(&claim.namespace, &claim.name);
        let is_out_of_reach = storage.is_out_of_reach(&wanted.object);
        let skip = match () {
            () if self.shaper.mapping.moves(&claim.namespace) => {
                Some("a copy of its claim never gets the original's disk")
            }
            () if has_data => (!self.is_static(&claim).await?).then_some("its data is restored into a new volume"),
            () if !holder.is_null() && text(&wanted.object, POLICY) == "Delete" => {
                Some("its reclaim policy is Delete, so its disk is presumed gone")
            }
            () if item.needed => None,
            () if is_out_of_reach => Some("no restored claim needs it, and no node here matches its node affinity"),
            () if holder.is_null() && self.is_on_other_machines(&wanted.object).await? => {
                Some("no restored claim needs it, and its folder was on a node that is not in this cluster")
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
            // It stays Released, instead of handing its old data to the next claim of that name.
            set(&mut draft.body, "spec/claimRef", "uid", holder["uid"].clone());
        }
        // Noted before it is tried: should it be refused, its claim must wait for it rather than start empty.
        self.note_new(&wanted.key);
        Ok(None)
    }

    /// Whether a saved claim's data goes into the volume that it had.
    async fn is_static(&self, source: &ItemKey) -> Result<bool> {
        let mut claim = self.archived(source.clone()).await?;
        let mut volume = self.archived(ItemKey::new(VOLUMES, "", text(&claim, "spec/volumeName"))).await?;
        let name = text(&claim, "spec/volumeName");
        let live = if name.is_empty() { None } else { self.target.find(&ItemKey::new(VOLUMES, "", name)).await? };
        if volume.is_null() {
            volume = live.clone().unwrap_or_default();
        }
        // Whoever gives it another class, or another volume, wants another disk.
        let saved_name = claim["spec"]["volumeName"].clone();
        self.shaper.changes.map_storage_classes(CLAIMS, &mut claim);
        self.shaper.changes.modify(source, &mut claim)?;
        let (storage, class) = (self.storage().await, text(&claim, "spec/storageClassName"));
        // Its retained volume is better than a wait for one that nothing will make.
        let is_retained = binding(source, Some(class), live.as_ref()) == Binding::Rebind
            && storage.is_manual(class)
            && !storage.has_other(class, json::name(&volume));
        Ok(self.filler.disk_snapshot(source).is_none()
            && claim["spec"]["volumeName"] == saved_name
            && (is_retained || storage.is_static(&claim, &volume)))
    }

    /// A new cluster's nodes often have the old ones' names, and none of their folders. Such a volume would take new
    /// claims away from those that work.
    async fn is_on_other_machines(&self, volume: &Value) -> Result<bool> {
        let storage = self.storage().await;
        let is_folder = volume["spec"]["local"].is_object() || volume["spec"]["hostPath"].is_object();
        let knows_nodes = self.reader.resources().iter().any(|(resource, _)| resource == NODES);
        let has_other = storage.has_other(text(volume, "spec/storageClassName"), json::name(volume));
        let Some(nodes) = storage.nodes_of(volume).filter(|_| is_folder && knows_nodes && has_other) else {
            return Ok(false);
        };
        for node in nodes {
            if json::uid(&self.archived(ItemKey::new(NODES, "", json::name(node))).await?) == json::uid(node) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn draft_claim(&self, wanted: &Wanted, draft: &mut Draft) -> Result<()> {
        let ItemKey { namespace, name, .. } = &wanted.source;
        if let Some(snapshot) = self.filler.disk_snapshot(&wanted.source) {
            self.filler.prepare_claim(&wanted.source, &mut draft.body, false);
            return Box::pin(self.draft_from_disk(wanted, draft, snapshot)).await;
        }
        let (volume, has_data) =
            (ItemKey::new(VOLUMES, "", text(&wanted.object, "spec/volumeName")), self.filler.has_data(namespace, name));
        let live = if volume.name.is_empty() { None } else { self.target.find(&volume).await? };
        let is_saved_volume = text(&self.archived(wanted.source.clone()).await?, "spec/volumeName") == volume.name;
        let binding = match &live {
            _ if wanted.is_copy() && is_saved_volume => Binding::New(format!("belongs to claim {namespace}/{name}")),
            _ if has_data && is_saved_volume && !self.is_static(&wanted.source).await? => Binding::New(String::new()),
            None if lock(&self.notes).new.contains(&volume) => Binding::Keep,
            live => binding(&wanted.key, wanted.object["spec"]["storageClassName"].as_str(), live.as_ref()),
        };
        self.filler.prepare_claim(&wanted.source, &mut draft.body, !matches!(binding, Binding::New(_)));
        match (binding, live) {
            (Binding::Rebind, Some(live)) if !self.dry_run => {
                let claim = json!({"uid": null, "resourceVersion": null});
                let patch = json!({"metadata": {"uid": live["metadata"]["uid"]}, "spec": {"claimRef": claim}});
                self.target.patch(Address { api_version: "v1", key: &volume }, &patch, PLAIN).await?;
                self.run.report.info(format!("{}: bound again to its retained volume {}", wanted.key, volume.name));
            }
            (Binding::New(cause), _) => self.draft_for_new_volume(wanted, draft, &volume, &cause).await?,
            _ => {}
        }
        Ok(())
    }

    /// `cause` says why it cannot have its `old` one.
    async fn draft_for_new_volume(&self, wanted: &Wanted, draft: &mut Draft, old: &ItemKey, cause: &str) -> Result<()> {
        let ItemKey { namespace, name, .. } = &wanted.source;
        // An empty claim would pass for a restored one, and be in the way of whatever can read the data.
        if let Some(reason) = self.filler.unreadable(namespace, name) {
            bail!("it was not created, since it would be empty: {reason}");
        }
        if old.name.is_empty() {
            return Ok(());
        }
        remove(&mut draft.body, "spec", &["volumeName"]);
        let (storage, class) = (self.storage().await, wanted.object["spec"]["storageClassName"].as_str());
        if wanted.is_copy()
            && let Some(twin) = storage.twin_of(&self.archived(old.clone()).await?, class.unwrap_or_default())
        {
            bail!(
                "it was not created, since it could be bound to volume {twin}, which is its original's disk; reserve or delete that volume"
            );
        }
        // Kubernetes would bind it to any free volume, and pass over the snapshot.
        ensure!(
            !(self.filler.has_csi_snapshot(&wanted.source) && class.is_some_and(|class| storage.is_manual(class))),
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

    pub(super) fn claim_created(&self, wanted: &Wanted, live: &Value) {
        self.filler.claim_restored(&wanted.source, live, true);
        self.note_new_volume(wanted, live);
    }

    /// Remembers a restored claim that has, or will have, another volume than the archived one.
    pub(super) fn note_new_volume(&self, wanted: &Wanted, live: &Value) {
        let old = text(&wanted.object, "spec/volumeName");
        if !old.is_empty() && text(live, "spec/volumeName") != old {
            lock(&self.notes).reprovisioned.push((wanted.key.clone(), old.to_owned()));
        }
    }

    /// Has the claims filled, each where the pods that are about to use it can run.
    pub(super) async fn fill_volumes(&self, steps: &[Step]) -> Result<()> {
        let mut pods = Vec::new();
        let has_claims = steps.iter().any(|step| step.resource == CLAIMS);
        if let Some(step) = steps.iter().find(|step| has_claims && step.resource == PODS) {
            let mut entries = self.read(step, &[Stage::Due]);
            while let Some((_, entry)) = entries.try_next().await? {
                let Ok(pod) = self.shaper.shape(&entry, None) else { continue };
                let mut claims = list(&pod.object, "spec/volumes")
                    .iter()
                    .map(|volume| text(volume, "persistentVolumeClaim/claimName"));
                if claims.any(|claim| self.filler.has_data(&pod.source.namespace, claim)) {
                    pods.push(pod.object);
                }
            }
        }
        self.filler.fill(pods).await;
        Ok(())
    }

    /// Gives newly provisioned volumes the reclaim policy and labels of the old ones, so that `Retain` is not lost.
    pub(super) async fn reinstate_volumes(&self) -> Result<()> {
        let (claims, since) = (std::mem::take(&mut lock(&self.notes).reprovisioned), Instant::now());
        for (claim, old) in claims {
            let old = self.archived(ItemKey::new(VOLUMES, "", old)).await?;
            if annotation(&old, PROVISIONED_BY).is_some()
                && let Err(error) = self.reinstate_volume(&claim, &old, since).await
            {
                let what = format!(
                    "its new volume was not given the reclaim policy {} and the labels of the old one",
                    text(&old, POLICY)
                );
                self.run.report.item(&claim, Outcome::Warning, error.context(what));
            }
        }
        Ok(())
    }

    async fn reinstate_volume(&self, claim: &ItemKey, old: &Value, since: Instant) -> Result<()> {
        let mut labels = old["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        // These say where the old disk was, or which restore made it.
        labels.retain(|key, _| {
            !["kubernetes.io/", "velero.io/", "ark.heptio.com/"].iter().any(|owner| key.contains(owner))
        });
        let matters = text(old, POLICY) == "Retain" || !labels.is_empty();
        let limit = BINDING.min(self.run.settings.resource_timeout.get());
        let volume = loop {
            let live = self.target.find(claim).await?.unwrap_or_default();
            match text(&live, "spec/volumeName") {
                "" if !matters => return Ok(()),
                "" if self.back_off(since, limit).await? => {}
                "" => {
                    let unbound = Err(anyhow!("the claim is not bound yet"));
                    return self
                        .run
                        .cluster
                        .quoting_events(unbound, &[Involved::of("PersistentVolumeClaim", &live)])
                        .await;
                }
                name => break ItemKey::new(VOLUMES, "", name),
            }
        };
        let mut patch = json!({"metadata": {"labels": labels}});
        // A volume that its class retains is never turned into one that is deleted.
        if text(old, POLICY) == "Retain" {
            set(&mut patch, "spec", "persistentVolumeReclaimPolicy", "Retain");
        }
        self.target.patch(Address { api_version: "v1", key: &volume }, &patch, PLAIN).await.map(drop)
    }
}
