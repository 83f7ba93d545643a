//! A claim whose data is a plugin's disk snapshot gets a new disk, and a new PersistentVolume that is reserved for it.
//!
//! Nothing can delete a disk that was made in vain, so the claim and the volume are both tried out first.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Restorer;
use super::create::Draft;
use super::shape::Wanted;
use super::target::{Address, PLAIN, TRIAL};
use crate::archive::ItemKey;
use crate::json::{remove, set, text};
use crate::kinds::VOLUMES;
use crate::volume::DiskSnapshot;

impl Restorer {
    pub(super) async fn draft_from_disk(&self, claim: &Wanted, draft: &mut Draft, from: &DiskSnapshot) -> Result<()> {
        let restored = async {
            self.plugins.disks.check(from).await?;
            let (key, exists) = self.volume_for(&claim.key, from).await?;
            let volume = self.draft_disk_volume(claim, &key).await?;
            remove(&mut draft.body, "spec", &["dataSource", "dataSourceRef"]);
            set(&mut draft.body, "spec", "volumeName", key.name.as_str());
            if exists || self.dry_run {
                return Ok(());
            }
            let at = || Address { api_version: "v1", key: &key };
            self.target.create(claim.address(), &draft.body, TRIAL).await?;
            self.target.create(at(), &volume, TRIAL).await?;
            let (id, volume) = self.plugins.disks.restore(from, volume, self.plugins.disk_limit).await?;
            self.run.report.info(format!("{}: disk {id} was made from snapshot {}", claim.key, from.snapshot_id));
            match self.target.create(at(), &volume, PLAIN).await {
                // Only the reply was lost.
                Err(_) if self.target.find(&key).await.is_ok_and(|found| found.is_some()) => Ok(()),
                created => created.map(drop).with_context(|| format!("the new disk {id} is left unused")),
            }
        };
        restored.await.with_context(|| format!("cannot restore disk snapshot {}", from.snapshot_id))
    }

    /// The volume's name follows from the claim and the snapshot, so a rerun finds one that was made and never bound.
    async fn volume_for(&self, claim: &ItemKey, from: &DiskSnapshot) -> Result<(ItemKey, bool)> {
        let mut count = 0_u32;
        loop {
            let key = ItemKey::new(VOLUMES, "", volume_name(claim, &from.snapshot_id, count));
            match self.target.find(&key).await? {
                None => return Ok((key, false)),
                Some(live) if is_reserved(&live, claim) => return Ok((key, true)),
                Some(_) => count += 1,
            }
        }
    }

    async fn draft_disk_volume(&self, claim: &Wanted, key: &ItemKey) -> Result<Value> {
        let original = text(&claim.object, "spec/volumeName");
        let entry = self.entry(ItemKey::new(VOLUMES, "", original)).await?;
        let entry = entry.with_context(|| format!("its PersistentVolume {original} is not in the backup"))?;
        let shaped = self.shaper.shape(&entry, self.target.kind(VOLUMES).as_deref())?;
        let mut volume = self.plugins.recall(shaped).object;
        set(&mut volume, "metadata", "name", key.name.as_str());
        set(&mut volume, "metadata/annotations", "ark.heptio.com/original-pv-name", original);
        set(&mut volume, "spec", "claimRef", json!({"namespace": claim.key.namespace, "name": claim.key.name}));
        Ok(volume)
    }
}

fn volume_name(claim: &ItemKey, snapshot: &str, count: u32) -> String {
    let digest = Sha256::digest(format!("{}/{}/{snapshot}/{count}", claim.namespace, claim.name));
    format!("ark-{}", hex::encode(&digest[..8]))
}

fn is_reserved(volume: &Value, claim: &ItemKey) -> bool {
    let holder = ["namespace", "name", "uid"].map(|field| text(&volume["spec"]["claimRef"], field));
    holder == [&*claim.namespace, &*claim.name, ""] && volume["metadata"]["deletionTimestamp"].is_null()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_has_the_same_name_in_every_release() {
        assert_eq!(volume_name(&ItemKey::new("", "shop", "data"), "snap-1", 0), "ark-5e47907a88396ac6");
    }
}
