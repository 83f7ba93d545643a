//! Whether a backup may be written unencrypted. Nobody gets that by accident: they ask for it, or the location's backups
//! show that somebody has. Those are all the memory that the choice needs.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;

use super::provider::{self, Access, Provider, Variables};
use super::{File, Store, layout};
use crate::api::{AccessMode, ArchiveFormat, BackupStorageLocationSpec};

/// How long the command line looks for a new location's backups.
const LOOK_LIMIT: Duration = Duration::from_secs(15);

pub(crate) const CHOOSE: &str = "a new bucket needs a choice about encryption, since backups hold Secrets. Make a key \
    with `ark key generate -o ark.key`, and pass the public key that it prints with `--recipient KEY` \
    (spec.encryption.recipients). To write backups unencrypted, pass `--no-encryption` (spec.encryption.disabled: true)";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Held {
    /// When the newest archive of each kind was written, in seconds. A plugin's listing has no times.
    plain: Option<i64>,
    encrypted: Option<i64>,
}

impl Store {
    /// Fails if a backup would be unencrypted, and nobody has chosen that.
    pub(crate) async fn require_encryption_choice(&self) -> Result<()> {
        if !self.leaves_encryption_open() {
            return Ok(());
        }
        match held(&self.bucket).await? {
            // A location may have been changed on purpose, but a command line just forgets.
            Held { encrypted: encrypted @ Some(_), plain } if self.direct || encrypted >= plain => bail!(
                "{} holds encrypted backups, and this one would not be; pass `--recipient KEY` \
                 (spec.encryption.recipients), or `--no-encryption` (spec.encryption.disabled: true)",
                self.bucket
            ),
            Held { plain: Some(_), .. } => Ok(()),
            _ if self.bucket.folder.is_some() => Ok(()),
            _ => {
                // A location whose backups have all expired is not a new one.
                let has_been_used = !self.direct && !self.bucket.files(layout::DELETED).await?.is_empty();
                ensure!(has_been_used, CHOOSE);
                Ok(())
            }
        }
    }

    /// Whether it is a writable bucket for which nothing has been chosen, and that has never held a backup.
    pub(crate) async fn is_new_and_undecided(&self) -> Result<bool> {
        Ok(self.leaves_encryption_open()
            && self.bucket.folder.is_none()
            && held(&self.bucket).await? == Held::default()
            && self.bucket.files(layout::DELETED).await?.is_empty())
    }

    /// Velero reads only plain archives, so its format is a choice too.
    fn leaves_encryption_open(&self) -> bool {
        !(self.encrypted() || self.no_encryption || self.read_only || self.format == ArchiveFormat::Velero)
    }
}

async fn held(bucket: &super::Bucket) -> Result<Held> {
    let (mut files, mut held) = (bucket.list(layout::BACKUPS)?, Held::default());
    let [plain, encrypted] = [false, true].map(|encrypted| File::Archive.name(encrypted));
    while let Some(file) = files.try_next().await? {
        let time_if = |name: &str| (file.location.filename() == Some(name)).then(|| file.last_modified.timestamp());
        held = Held { plain: held.plain.max(time_if(&plain)), encrypted: held.encrypted.max(time_if(&encrypted)) };
    }
    Ok(held)
}

/// Whether a new location's spec says nothing of encryption, though it may have to.
pub(crate) fn lacks_encryption_choice(spec: &BackupStorageLocationSpec) -> bool {
    spec.encryption.as_ref().is_none_or(|it| it.recipients.is_empty() && !it.disabled)
        && spec.access_mode != AccessMode::ReadOnly
        && spec.archive_format != ArchiveFormat::Velero
        && !Provider::of(spec).is_ok_and(|provider| provider == Provider::Folder)
}

/// Whether this machine can see Ark's backups in a location, with this credentials file.
pub(crate) async fn shows_backups(spec: &BackupStorageLocationSpec, credentials: String) -> bool {
    let look = async {
        let (environment, authorities) = (&Variables::of_process(), super::connect::inline_ca(spec)?);
        let access = Access {
            spec,
            credentials: Some(credentials),
            authorities,
            customer_key: None,
            environment,
            stores_dir: "".as_ref(),
        };
        held(&provider::open(&access).await?).await
    };
    matches!(tokio::time::timeout(LOOK_LIMIT, look).await, Ok(Ok(held)) if held != Held::default())
}
