//! Which volume a restored claim gets. Filling it is the work of [`crate::volume::Filler`].
//!
//! Volumes are restored before claims, so a claim is decided by what the cluster then holds.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Restorer;
use super::create::Draft;
use super::refusal::Refusal;
use super::shape::Wanted;
use super::target::{Address, PLAIN};
use crate::archive::ItemKey;
use crate::json::{annotation, list, remove, set, text};
use crate::restore::object::compare::hash;
use crate::restore::object::fixes;
use crate::restore::object::kinds::{CLAIMS, PODS, VOLUMES};
use crate::restore::plan::{Stage, Step};
use crate::run::Outcome;
use crate::threads::lock;

const POLICY: &str = "spec/persistentVolumeReclaimPolicy";
/// How long the end of a restore waits for new claims to be bound. One that no pod uses may never be.
const BINDING: Duration = Duration::from_secs(60);

/// What a claim without saved data does about the volume that it was bound to.
#[derive(Debug, PartialEq, Eq)]
enum Binding {
    /// The volume is free for it.
    Keep,
    /// The volume outlived the claim, and still holds the old one's UID.
    Rebind,
    /// Another claim has the volume, and nobody can write to it, so both can use the same storage.
    Share,
    /// It needs a new volume, for this reason.
    Empty(String),
}

fn binding(claim: &ItemKey, class: Option<&str>, volume: Option<&Value>) -> Binding {
    let Some(volume) = volume.filter(|volume| volume["metadata"]["deletionTimestamp"].is_null()) else {
        return Binding::Empty("is gone".to_owned());
    };
    let holder = &volume["spec"]["claimRef"];
    let (namespace, name) = (text(holder, "namespace"), text(holder, "name"));
    let is_own = namespace == claim.namespace && name == claim.name;
    match () {
        () if class.is_some_and(|class| class != text(volume, "spec/storageClassName")) => {
            Binding::Empty("is of another storage class".to_owned())
        }
        () if name.is_empty() || (is_own && text(holder, "uid").is_empty()) => Binding::Keep,
        () if is_own && text(volume, POLICY) == "Retain" => Binding::Rebind,
        () if is_own => Binding::Empty("is being reclaimed".to_owned()),
        () if volume["spec"]["accessModes"] == json!(["ReadOnlyMany"]) => Binding::Share,
        () => Binding::Empty(format!("belongs to claim {namespace}/{name}")),
    }
}

impl Restorer {
    /// Prepares a volume that is not in the cluster, or says why it is not restored.
    pub(super) fn draft_volume(&self, wanted: &Wanted, draft: &mut Draft) -> Option<&'static str> {
        let claim = &wanted.source_claim;
        let was_released = matches!(text(&wanted.status, "phase"), "Released" | "Failed");
        if !was_released && self.filler.has_data(text(claim, "namespace"), text(claim, "name")) {
            return Some("its data is restored into a new volume");
        }
        if !claim.is_null() && text(&wanted.object, POLICY) == "Delete" {
            return Some("its reclaim policy is Delete, so its disk is presumed gone");
        }
        if was_released {
            // It stays Released, instead of handing its old data to the next claim of that name.
            set(&mut draft.body, "spec/claimRef", "uid", claim["uid"].clone());
        }
        // Noted before it is tried: should it be refused, its claim must wait for it rather than start empty.
        self.note_new(&wanted.key);
        None
    }

    pub(super) async fn draft_claim(&self, wanted: &Wanted, draft: &mut Draft) -> Result<()> {
        let ItemKey { namespace, name, .. } = &wanted.source;
        let volume = ItemKey::new(VOLUMES, "", text(&wanted.object, "spec/volumeName"));
        if let Some(snapshot) = self.filler.disk_snapshot(&wanted.source) {
            return Box::pin(self.draft_from_disk(wanted, draft, snapshot)).await;
        }
        if self.filler.has_data(namespace, name) {
            self.filler.prepare_claim(&wanted.source, &mut draft.body);
            return Ok(());
        }
        let unreadable = self.filler.unreadable(namespace, name);
        let live = if volume.name.is_empty() { None } else { self.target.find(&volume).await? };
        let binding = match &live {
            None if lock(&self.notes).new.contains(&volume) => Binding::Keep,
            live => binding(&wanted.key, wanted.object["spec"]["storageClassName"].as_str(), live.as_ref()),
        };
        match (&binding, unreadable) {
            // An empty claim would pass for a restored one, and be in the way of whatever can read the data.
            (Binding::Empty(_), Some(reason)) => bail!("it was not created, since it would be empty: {reason}"),
            (_, Some(reason)) if self.dry_run => self.run.report.item(&wanted.key, Outcome::Error, reason),
            _ => {}
        }
        match (binding, live) {
            (Binding::Rebind, Some(live)) if !self.dry_run => {
                let claim = json!({"uid": null, "resourceVersion": null});
                let patch = json!({"metadata": {"uid": live["metadata"]["uid"]}, "spec": {"claimRef": claim}});
                self.target.patch(Address { api_version: "v1", key: &volume }, &patch, PLAIN).await?;
                self.run.report.info(format!("{}: bound again to its retained volume {}", wanted.key, volume.name));
            }
            (Binding::Share, Some(live)) => {
                set(&mut draft.body, "spec", "volumeName", self.clone_volume(wanted, live).await?)
            }
            (Binding::Empty(cause), _) if !volume.name.is_empty() => {
                remove(&mut draft.body, "spec", &["volumeName"]);
                let volume = &volume.name;
                draft.warnings.push(format!(
                    "it gets an empty volume: no data of it is restored, and its old volume {volume} {cause}"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Makes a second volume object for the same storage. Its name follows from the claim, so a rerun finds it.
    async fn clone_volume(&self, claim: &Wanted, mut volume: Value) -> Result<String> {
        let original = text(&volume, "metadata/name").to_owned();
        let key = ItemKey::new(VOLUMES, "", format!("ark-clone-{:016x}", hash(&(&original, &claim.key))));
        fixes::apply(VOLUMES, &mut volume, false);
        set(&mut volume, "metadata", "name", key.name.as_str());
        set(&mut volume, "metadata/annotations", "ark.heptio.com/original-pv-name", original);
        set(&mut volume, "spec", "claimRef", json!({"namespace": claim.key.namespace, "name": claim.key.name}));
        // Deleting the copy must not delete the original's disk.
        set(&mut volume, "spec", "persistentVolumeReclaimPolicy", "Retain");
        let options = crate::cluster::WriteOptions { dry_run: self.dry_run, ..PLAIN };
        match self.target.create(Address { api_version: "v1", key: &key }, &volume, options).await {
            Err(error) if Refusal::of(&error) != Refusal::Exists => {
                Err(error.context("cannot clone its read-only volume"))
            }
            _ => Ok(key.name),
        }
    }

    /// Of all that a dry run can foresee, this destroys the most.
    pub(super) fn preview_overwrite(&self, claim: &Wanted) {
        let is_named = self.overwrite_claims.contains(&format!("{}/{}", claim.key.namespace, claim.key.name));
        if is_named && self.filler.has_data(&claim.source.namespace, &claim.source.name) {
            self.warn(claim, "its files would be replaced by those in the backup");
        }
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
            if annotation(&old, "pv.kubernetes.io/provisioned-by").is_some()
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
                "" => ensure!(self.back_off(since, limit).await?, "the claim is not bound yet"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_taken_only_if_it_is_free_or_was_left_by_the_same_claim() {
        let claim = ItemKey::new(CLAIMS, "shop", "data");
        let decide = |namespace, uid, policy, mode| {
            let holder = json!({"namespace": namespace, "name": "data", "uid": uid});
            binding(
                &claim,
                None,
                Some(
                    &json!({"spec": {"claimRef": holder, "persistentVolumeReclaimPolicy": policy, "accessModes": [mode]}}),
                ),
            )
        };
        assert_eq!(decide("shop", "", "Retain", "ReadWriteOnce"), Binding::Keep);
        assert_eq!(decide("shop", "old", "Retain", "ReadWriteOnce"), Binding::Rebind);
        assert_eq!(decide("other", "live", "Retain", "ReadOnlyMany"), Binding::Share);
        assert!(matches!(decide("other", "live", "Retain", "ReadWriteMany"), Binding::Empty(_)));
        assert!(matches!(decide("shop", "old", "Delete", "ReadWriteOnce"), Binding::Empty(_)));
        assert!(matches!(binding(&claim, None, None), Binding::Empty(_)));
    }
}
