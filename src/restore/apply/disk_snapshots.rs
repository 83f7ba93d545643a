//! A PVC whose data is a plugin's disk snapshot gets a new disk, and a new PersistentVolume that is reserved for it.
//!
//! Nothing can delete a disk that was made in vain, so the PVC and the volume are both tried out first.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::cluster_storage::ClaimRef;
use super::create::Draft;
use super::desired_object::Desired;
use super::restorer::Restorer;
use super::target_cluster::{Address, DRY_RUN, WRITE};
use crate::archive::ItemKey;
use crate::json::{remove, set, text};
use crate::kinds::PVS;
use crate::volume::DiskSnapshot;

impl Restorer {
    pub(super) async fn draft_from_disk(&self, pvc: &Desired, draft: &mut Draft, from: &DiskSnapshot) -> Result<()> {
        let restored = async {
            self.plugins.disks.check(from).await?;
            let (key, exists) = self.volume_for(&pvc.key, from).await?;
            let volume = self.draft_disk_volume(pvc, &key).await?;
            remove(&mut draft.body, "spec", &["dataSource", "dataSourceRef"]);
            set(&mut draft.body, "spec", "volumeName", key.name.as_str());
            if exists || self.dry_run {
                return Ok(());
            }
            let at = || Address { api_version: "v1", key: &key };
            self.target.create(pvc.address(), &draft.body, DRY_RUN).await?;
            self.target.create(at(), &volume, DRY_RUN).await?;
            let (id, volume) = self.plugins.disks.restore(from, volume, self.plugins.disk_limit).await?;
            self.run.report.info(format!("{}: disk {id} was made from snapshot {}", pvc.key, from.snapshot_id));
            match self.target.create(at(), &volume, WRITE).await {
                // Only the response was lost.
                Err(_) if self.live_pv(&key.name).await.is_ok_and(|found| found.is_some()) => Ok(()),
                created => created.map(drop).with_context(|| format!("the new disk {id} is left unused")),
            }
        };
        restored.await.with_context(|| format!("cannot restore disk snapshot {}", from.snapshot_id))
    }

    /// The volume's name follows from the PVC and the snapshot, so a rerun finds one that was made and never bound.
    async fn volume_for(&self, pvc: &ItemKey, from: &DiskSnapshot) -> Result<(ItemKey, bool)> {
        let mut count = 0_u32;
        loop {
            let key = ItemKey::new(PVS, "", volume_name(pvc, &from.snapshot_id, count));
            match self.live_pv(&key.name).await? {
                None => return Ok((key, false)),
                Some(live) if is_reserved(&live, pvc) => return Ok((key, true)),
                Some(_) => count += 1,
            }
        }
    }

    async fn draft_disk_volume(&self, pvc: &Desired, key: &ItemKey) -> Result<Value> {
        let original = text(&pvc.object, "spec/volumeName");
        let entry = self.entry(ItemKey::new(PVS, "", original)).await?;
        let entry = entry.with_context(|| format!("its PersistentVolume {original} is not in the backup"))?;
        let transformed = self.transformer.transform(&entry, self.target.kind(PVS).as_deref())?;
        let mut volume = self.plugins.recall(transformed).object;
        set(&mut volume, "metadata", "name", key.name.as_str());
        set(&mut volume, "metadata/annotations", "ark.heptio.com/original-pv-name", original);
        set(&mut volume, "spec", "claimRef", json!({"namespace": pvc.key.namespace, "name": pvc.key.name}));
        Ok(volume)
    }
}

fn volume_name(pvc: &ItemKey, snapshot: &str, count: u32) -> String {
    let digest = Sha256::digest(format!("{}/{}/{snapshot}/{count}", pvc.namespace, pvc.name));
    format!("ark-{}", hex::encode(&digest[..8]))
}

fn is_reserved(pv: &PersistentVolume, pvc: &ItemKey) -> bool {
    ClaimRef::of(pv) == ClaimRef { namespace: &pvc.namespace, name: &pvc.name, uid: "" }
        && pv.metadata.deletion_timestamp.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_has_the_same_name_in_every_release() {
        assert_eq!(volume_name(&ItemKey::new("", "shop", "data"), "snap-1", 0), "ark-5e47907a88396ac6");
    }
}
