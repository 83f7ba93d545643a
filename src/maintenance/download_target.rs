//! The files that can be downloaded.

use anyhow::{Context, Result};

use crate::api::DownloadTarget;
use crate::store::{File, Store, StoredBackup, StoredFile};

pub(crate) const BACKUP_CONTENTS: &str = "BackupContents";
pub(crate) const BACKUP_INDEX: &str = "BackupIndex";
/// No single file: the Job relays all of a location's backups and repositories.
pub(crate) const LOCATION: &str = "BackupStorageLocation";
/// No single file, and no name: the Job answers questions about all of a tenant's backups.
pub(crate) const TENANT_BACKUPS: &str = "TenantBackups";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Backup,
    Restore,
}

const KINDS: [(&str, Owner, File); 6] = [
    (BACKUP_CONTENTS, Owner::Backup, File::Archive),
    (BACKUP_INDEX, Owner::Backup, File::Index),
    ("BackupLog", Owner::Backup, File::Log),
    ("BackupResults", Owner::Backup, File::Results),
    ("RestoreLog", Owner::Restore, File::Log),
    ("RestoreResults", Owner::Restore, File::Results),
];

#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    kind: &'a str,
    pub name: &'a str,
    pub owner: Owner,
    pub(super) file: File,
}

impl<'a> Target<'a> {
    pub(crate) fn parse(target: &'a DownloadTarget) -> Result<Self> {
        let known = KINDS.into_iter().find(|(kind, ..)| *kind == target.kind);
        let (kind, owner, file) = known.with_context(|| {
            format!(
                "target kind {:?} is not supported; use one of {}, {LOCATION}",
                target.kind,
                KINDS.map(|(kind, ..)| kind).join(", ")
            )
        })?;
        Ok(Self { kind, name: &target.name, owner, file })
    }

    pub(crate) async fn find_in(self, store: &Store) -> Result<Option<StoredFile>> {
        match self.owner {
            Owner::Backup => store.find_backup(self.name).await?.map(|stored| self.of(&stored)).transpose(),
            Owner::Restore => store.locate_restore_file(self.name, self.file).await,
        }
    }

    pub(super) fn of(self, stored: &StoredBackup) -> Result<StoredFile> {
        let origin = if stored.foreign() { ", which another program wrote," } else { "" };
        stored.locate(self.file).with_context(|| format!("backup {}{origin} has no {}", self.name, self.kind))
    }

    pub(crate) fn absent(self, place: &str) -> String {
        let hint = match self.owner {
            Owner::Backup => "",
            Owner::Restore => {
                "; a dry run may store none, and a read-only location leaves them in ConfigMaps beside the Restore"
            }
        };
        format!("there is no {} of {} in {place}{hint}", self.kind, self.name)
    }
}
