//! Whether a backup may be written unencrypted. Nobody gets that by accident: they ask for it, or the location's backups
//! show that somebody has.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::TryStreamExt;

use super::provider::{self, Access, Provider, Variables};
use super::{File, Store, StoredBackup, layout};
use crate::api::{ArchiveFormat, BackupStorageLocationSpec};

/// How long the command line looks for a new location's backups.
const LIST_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) const CHOOSE: &str = "a new bucket needs a choice about encryption, since backups hold Secrets. Make a key \
    with `ark key generate -o ark.key`, and pass the public key that it prints with `--recipient KEY` \
    (spec.encryption.recipients). To write backups unencrypted, pass `--no-encryption` (spec.encryption.disabled: true)";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Newest {
    /// When the newest archive of each kind was written, in seconds. A plugin's listing has no times.
    plain: Option<i64>,
    encrypted: Option<i64>,
}

/// Why an unencrypted backup is refused.
#[derive(PartialEq)]
enum MissingChoice {
    NewBucket,
    HoldsEncrypted,
}

impl Store {
    /// Fails if a backup would be unencrypted, and nobody has chosen that.
    pub(crate) async fn require_encryption_choice(&self) -> Result<()> {
        match self.missing_choice().await? {
            None => Ok(()),
            Some(MissingChoice::NewBucket) => bail!(CHOOSE),
            Some(MissingChoice::HoldsEncrypted) => bail!(
                "{} holds encrypted backups, and this one would not be; pass `--recipient KEY` \
                 (spec.encryption.recipients), or `--no-encryption` (spec.encryption.disabled: true)",
                self.bucket
            ),
        }
    }

    /// Whether it is a writable bucket for which nothing has been chosen, and that has never held a backup.
    pub(crate) async fn is_new_and_undecided(&self) -> Result<bool> {
        Ok(self.missing_choice().await? == Some(MissingChoice::NewBucket))
    }

    async fn missing_choice(&self) -> Result<Option<MissingChoice>> {
        if !self.leaves_encryption_open() {
            return Ok(None);
        }
        Ok(match newest_archives(&self.bucket).await? {
            // A location may have been changed on purpose, but a command line just forgets.
            Newest { encrypted: encrypted @ Some(_), plain } if self.direct || encrypted >= plain => {
                Some(MissingChoice::HoldsEncrypted)
            }
            Newest { plain: Some(_), .. } => None,
            _ if self.bucket.folder.is_some() => None,
            // A location whose unencrypted backups have all expired is not a new one.
            _ if !self.direct && self.bucket.size(layout::DELETED_UNENCRYPTED).await?.is_some() => None,
            _ => Some(MissingChoice::NewBucket),
        })
    }

    /// Keeps the choice that a backup shows, which is about to be deleted.
    pub(super) async fn remember_encryption_of(&self, backup: &StoredBackup) -> Result<()> {
        if backup.is_encrypted() {
            return self.forget_no_encryption().await;
        }
        if !backup.foreign() && !self.encrypted() {
            // A store that is full must still let the backup go.
            self.bucket.put(layout::DELETED_UNENCRYPTED, Default::default()).await.ok();
        }
        Ok(())
    }

    /// An encrypted backup overrules the choice of those that were deleted, even once a lifecycle rule has removed it.
    pub(super) async fn forget_no_encryption(&self) -> Result<()> {
        if self.bucket.size(layout::DELETED_UNENCRYPTED).await?.is_some() {
            self.bucket.delete(layout::DELETED_UNENCRYPTED).await?;
        }
        Ok(())
    }

    /// Velero reads only plain archives, so its format is a choice too.
    fn leaves_encryption_open(&self) -> bool {
        !(self.encrypted() || self.no_encryption || self.read_only || self.format == ArchiveFormat::Velero)
    }
}

async fn newest_archives(bucket: &super::Bucket) -> Result<Newest> {
    let (mut files, mut newest) = (bucket.list(layout::BACKUPS)?, Newest::default());
    let [plain, encrypted] = [false, true].map(|encrypted| File::Archive.name(encrypted));
    while let Some(file) = files.try_next().await? {
        let time_if = |name: &str| (file.location.filename() == Some(name)).then(|| file.last_modified.timestamp());
        newest =
            Newest { plain: newest.plain.max(time_if(&plain)), encrypted: newest.encrypted.max(time_if(&encrypted)) };
    }
    Ok(newest)
}

/// Whether a new location's spec says nothing of encryption, though it may have to.
pub(crate) fn lacks_encryption_choice(spec: &BackupStorageLocationSpec) -> bool {
    spec.encryption.as_ref().is_none_or(|it| it.recipients.is_empty() && !it.disabled)
        && !spec.is_read_only()
        && spec.archive_format != ArchiveFormat::Velero
        && !Provider::of(spec).is_ok_and(|provider| provider == Provider::Filesystem)
}

/// Whether this machine can see Ark's backups in a location, with this credentials file.
pub(crate) async fn shows_backups(spec: &BackupStorageLocationSpec, credentials: String) -> bool {
    let look = async {
        let (environment, authorities) = (&Variables::of_process(), super::connect::inline_ca(spec)?);
        let access = Access {
            spec,
            credentials: Some(credentials),
            direct: false,
            authorities,
            customer_key: None,
            environment,
            stores_dir: "".as_ref(),
        };
        newest_archives(&provider::open(&access).await?).await
    };
    matches!(tokio::time::timeout(LIST_TIMEOUT, look).await, Ok(Ok(newest)) if newest != Newest::default())
}
