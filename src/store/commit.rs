//! The commit: of all attempts at one name, at most one may write the record, and it must know that it did.
//!
//! A conditional write decides the race. Its response can be lost, so after any but a yes the record is read back.
//! Where the store has no conditional writes, attempts lock the name. Each writes an intent and then lists the others',
//! so of two that overlap at least one sees its rival and steps back. That needs only listings that show finished
//! writes.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::attempt::ConditionalWrites;
use super::commit_record::{self, Record};
use super::error::NoResponse;
use super::{Attempt, File, StoredBackup, layout};
use crate::api::{ArchiveFormat, Backup};

/// How long the write of the record may take, retries included.
const WRITE_LIMIT: Duration = Duration::from_secs(60);
/// An intent this much older than ours, by the store's clock, is a dead attempt's.
const INTENT_LIFETIME: Duration = Duration::from_secs(90);
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
/// Time for a clean-up that raced the commit to show itself.
const CLEANUP_DELAY: Duration = Duration::from_secs(3);

impl Attempt {
    /// Makes the backup exist. `backup` carries its final status.
    pub(crate) async fn commit(&self, backup: &Backup) -> Result<()> {
        let record = Record {
            name: self.name.clone(),
            attempt: self.id.clone(),
            recipients: self.store.keys.recipients(),
            files: self.state().files.clone(),
            backup: commit_record::portable(backup, self.store.encrypted()),
            proof: Default::default(),
        };
        ensure!(record.file(File::Archive).is_some(), "the backup has no archive to commit");
        if self.store.format == ArchiveFormat::Velero {
            let backup = StoredBackup::native(self.store.clone(), record.clone());
            Box::pin(self.store.copy_for_velero(&backup, true)).await.context("cannot write the copy for Velero")?;
        }
        let needs_lock = self.state().conditional != ConditionalWrites::Honoured;
        if needs_lock {
            self.lock_name().await?;
        }
        let (may_commit, rival) = tokio::join!(self.may_commit(&record), self.store.record_bytes(&self.name));
        ensure!(
            may_commit?,
            "the backup was not committed: its deadline ({:.0}) has passed, or it was given up for dead",
            self.deadline
        );
        ensure!(rival?.is_none(), self.store.name_taken(&self.name));
        self.write_record(&record).await?;
        self.withdraw_if_swept(&record).await?;
        self.store.bucket.try_delete(&self.key(layout::MARKER)).await;
        if needs_lock {
            self.store.bucket.try_delete(&self.key(layout::INTENT)).await;
        }
        Ok(())
    }

    async fn may_commit(&self, record: &Record) -> Result<bool> {
        let AttemptFiles { marked, lacking } = self.list_files(record).await?;
        let allowed = marked && Timestamp::now() < self.deadline;
        if let (true, Some(file)) = (allowed, lacking) {
            bail!("{file} is missing from {} or has the wrong size, although it was uploaded", self.store.bucket);
        }
        Ok(allowed)
    }

    async fn write_record(&self, record: &Record) -> Result<()> {
        let (bucket, key) = (&self.store.bucket, layout::record(&self.name));
        let content = record.encode(self.store.signing.signer())?;
        let conditional = self.state().conditional;
        self.state().may_yet_commit = true;
        let write = async {
            match conditional {
                ConditionalWrites::Refused => bucket.put(&key, content.clone().into()).await.map(|()| true),
                _ => bucket.create(&key, content.clone().into()).await,
            }
        };
        let written = timeout(WRITE_LIMIT, write).await;
        if matches!(written, Ok(Ok(true))) {
            self.state().may_yet_commit = false;
            return Ok(());
        }
        let stored =
            bucket.get(&key, commit_record::MAX_BYTES).await.context("cannot tell whether the backup was committed")?;
        // A write that was given up on may still be under way.
        let is_given_up = !matches!(&written, Ok(Err(refusal)) if !refusal.is::<NoResponse>());
        self.state().may_yet_commit = stored.is_none() && is_given_up;
        match (stored, written) {
            (Some(stored), _) if stored == content => Ok(()),
            (Some(_), _) | (None, Ok(Ok(_))) => bail!(self.store.name_taken(&self.name)),
            (None, Ok(Err(error))) => Err(error),
            (None, Err(_)) => bail!("{bucket} did not take the commit record within {WRITE_LIMIT:?}"),
        }
    }

    /// Whoever gave this attempt up may have looked for the record just before it arrived, and be removing the files.
    async fn withdraw_if_swept(&self, record: &Record) -> Result<()> {
        // The backup is committed, so a failure to look again is no reason to report otherwise.
        if self.may_commit(record).await.unwrap_or_default() {
            return Ok(());
        }
        sleep(CLEANUP_DELAY).await;
        let Ok(AttemptFiles { lacking: Some(file), .. }) = self.list_files(record).await else { return Ok(()) };
        self.store.bucket.delete(&layout::record(&self.name)).await?;
        bail!("the backup was withdrawn: {file} was removed while it was being committed")
    }

    async fn list_files(&self, record: &Record) -> Result<AttemptFiles> {
        let listed = self.store.bucket.files(&layout::attempt(&self.name, &self.id)).await?;
        let size = |name: &str| listed.iter().find(|file| file.location.filename() == Some(name)).map(|file| file.size);
        let lacking = record.files.values().find(|file| size(&file.name) != Some(file.size));
        Ok(AttemptFiles { marked: size(layout::MARKER).is_some(), lacking: lacking.map(|file| file.name.clone()) })
    }

    async fn lock_name(&self) -> Result<()> {
        let (bucket, intent, started) = (&self.store.bucket, self.key(layout::INTENT), Instant::now());
        while started.elapsed() < LOCK_TIMEOUT {
            bucket.put(&intent, self.id.clone().into()).await?;
            let mut intents = bucket.files(&layout::backup(&self.name)).await?;
            intents.retain(|file| file.location.filename() == Some(layout::INTENT));
            let ours = intents.iter().find(|file| file.location.as_ref() == intent);
            let ours =
                ours.ok_or_else(|| anyhow!("{bucket} has neither conditional writes nor consistent listings"))?;
            let alive = intents.iter().filter(|file| file.last_modified > ours.last_modified - INTENT_LIFETIME);
            if alive.count() == 1 {
                return Ok(());
            }
            bucket.delete(&intent).await?;
            ensure!(bucket.size(&layout::record(&self.name)).await?.is_none(), self.store.name_taken(&self.name));
            sleep(Duration::from_millis(rand::random_range(50..1000))).await;
        }
        bail!("waited {LOCK_TIMEOUT:?} for another attempt to finish committing a backup named {}", self.name)
    }
}

/// What a listing shows of an attempt's folder.
struct AttemptFiles {
    marked: bool,
    /// A file that is not there as it was uploaded.
    lacking: Option<String>,
}
