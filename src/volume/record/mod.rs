//! What the storage location records about a backup's volumes.

pub(crate) mod damage;
mod journal;
mod velero;
mod volume_list;

use anyhow::Result;

pub(super) use self::journal::Journal;
pub(crate) use self::volume_list::DiskSnapshot;
pub(super) use self::volume_list::{CsiSnapshot, Files, SnapshotGroup, VolumeData, VolumeKey, VolumeRecord};
use crate::archive::Reader;
use crate::store::StoredBackup;

/// The volumes of a backup, whichever program wrote it.
pub(super) async fn read(backup: &StoredBackup, archive: Option<&Reader>) -> Result<Vec<VolumeRecord>> {
    if backup.foreign() { velero::read(backup, archive).await } else { volume_list::read(backup).await }
}
