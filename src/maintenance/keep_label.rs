//! Carries the `keep` label between a Backup and its bucket, so that it outlives the cluster.
//!
//! The commit record never changes, so a later decision is a marker beside the backup's files. Several clusters may
//! mirror one backup, and each must tell its own user's change from another's. So a Backup notes what the bucket last
//! said: whichever side now differs from that note is the one that changed.

use anyhow::{Context, Result};
use kube::ResourceExt;

use super::installation::{Installation, location_name};
use crate::api::{Backup, Leasable, Phase, labels};
use crate::store::{Listing, Store, StoredBackup};

/// Annotation: what the bucket last said. Without it, that is what the commit record says.
const LAST_STORED: &str = "ark.heptio.com/keep-stored";

/// The Backup that a stored one stands for now.
pub(super) fn as_stored(stored: &StoredBackup, listing: &Listing) -> Backup {
    let mut backup = stored.backup.clone();
    if let Some(keep) = listing.keep.get(&backup.name_any()) {
        set(&mut backup, *keep);
        note(&mut backup, *keep);
    }
    backup
}

/// Brings each of the location's Backups into agreement with it. Each failure is returned, and none stops the rest.
pub(super) async fn reconcile(
    installation: Installation<'_>,
    store: &Store,
    objects: &[Backup],
    listing: &Listing,
) -> Vec<anyhow::Error> {
    let mut failures = Vec::new();
    for object in objects.iter().filter(|object| matches!(object.phase(), Phase::Completed | Phase::PartiallyFailed)) {
        let name = object.name_any();
        let Ok(at) = listing.backups.binary_search_by_key(&name, |stored| stored.backup.name_any()) else { continue };
        let stored = &listing.backups[at];
        if location_name(object) == Some(store.name()) && stored.attempt() == Some(object.attempt()) {
            let agreed = agree(installation, store, object, stored, listing.keep.get(&name).copied()).await;
            failures.extend(agreed.with_context(|| format!("cannot sync the keep label of backup {name}")).err());
        }
    }
    failures
}

async fn agree(
    installation: Installation<'_>,
    store: &Store,
    object: &Backup,
    stored: &StoredBackup,
    marker: Option<bool>,
) -> Result<()> {
    let (name, committed, wanted) = (object.name_any(), is_kept(&stored.backup), is_kept(object));
    let in_bucket = marker.unwrap_or(committed);
    let noted = object.annotations().get(LAST_STORED).map_or(committed, |noted| noted == "true");
    let changed_here = wanted != noted;
    if changed_here && wanted != in_bucket {
        if store.read_only() {
            return Ok(());
        }
        store.set_keep(&name, object.attempt(), wanted).await?;
    } else if in_bucket == noted {
        return Ok(());
    }
    let agreed = if changed_here { wanted } else { in_bucket };
    let change = |now: &mut Backup| {
        // A label that was changed a moment ago is left for the next sync.
        if !changed_here && is_kept(now) == wanted {
            set(now, agreed);
        }
        note(now, agreed);
    };
    installation.api().update(&name, change).await?;
    Ok(())
}

fn is_kept(backup: &Backup) -> bool {
    labels::is_set(backup.labels(), labels::KEEP) || labels::is_set(backup.annotations(), labels::KEEP)
}

fn set(backup: &mut Backup, keep: bool) {
    if keep {
        backup.labels_mut().insert(labels::KEEP.to_owned(), "true".to_owned());
    } else {
        backup.labels_mut().remove(labels::KEEP);
        backup.annotations_mut().remove(labels::KEEP);
    }
}

fn note(backup: &mut Backup, keep: bool) {
    backup.annotations_mut().insert(LAST_STORED.to_owned(), keep.to_string());
}
