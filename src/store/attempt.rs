//! One try at writing a backup. It has a folder to itself, so nothing it does before the commit can hurt another.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;

use super::commit_record::FileRecord;
use super::upload::{Upload, open, send};
use super::{File, Store, layout};
use crate::threads::lock;

#[derive(Clone)]
pub(crate) struct Attempt {
    pub(super) store: Store,
    pub(super) name: String,
    pub(super) id: String,
    pub(super) deadline: Timestamp,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    pub files: BTreeMap<String, FileRecord>,
    /// The record was sent and no response says whether it arrived. It still might, so its files have to stay.
    pub may_yet_commit: bool,
    pub conditional: ConditionalWrites,
}

/// What a store does with "write this only if it does not exist".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ConditionalWrites {
    Honoured,
    /// The commit then takes a lock, which is safe on any store.
    #[default]
    Ignored,
    Refused,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Marker {
    pub deadline: Timestamp,
}

impl Store {
    /// Fails on whatever would stop a new backup's commit and is known now. It only reads.
    pub(crate) async fn require_room_for(&self, name: &str) -> Result<()> {
        self.require_writable()?;
        // The first backup creates its folder.
        if self.bucket.require_folder().is_err() {
            return Ok(());
        }
        layout::check_name(name)?;
        let (record, foreign, choice, is_being_deleted, locks) = tokio::join!(
            self.record_bytes(name),
            self.find_foreign(name),
            self.require_encryption_choice(),
            self.is_being_deleted(name),
            self.require_locks(),
        );
        // The record's error goes first, since only the response to a GET shows that the bucket is missing.
        let found = if record?.is_some() { self.find_backup(name).await } else { foreign };
        if found?.is_some() {
            bail!(self.name_taken(name));
        }
        choice?;
        ensure!(
            !is_being_deleted?,
            "a backup named {name} is still being deleted from {}; choose another name, or delete it again to finish",
            self.bucket
        );
        locks
    }

    /// Starts an attempt that may commit until `deadline`.
    pub(crate) async fn begin_backup(&self, name: &str, attempt: &str, deadline: Timestamp) -> Result<Attempt> {
        layout::check_name(name).and(layout::check_name(attempt))?;
        self.require_room_for(name).await?;
        self.bucket.create_folder()?;
        let forget = async {
            // Keys that may only add files must still be able to back up.
            if self.encrypted()
                && let Err(error) = self.forget_no_encryption().await
            {
                tracing::warn!("{error:#}");
            }
        };
        let (store, name, id) = (self.clone(), name.to_owned(), attempt.to_owned());
        let attempt = Attempt { store, name, id, deadline, state: Arc::default() };
        tokio::join!(attempt.write_marker(), forget).0?;
        Ok(attempt)
    }

    /// Removes what an attempt wrote, unless it has committed.
    pub(crate) async fn abandon_attempt(&self, name: &str, attempt: &str) -> Result<()> {
        self.require_writable()?;
        layout::check_name(name).and(layout::check_name(attempt))?;
        // The attempt may only seem dead. Without its marker it can no longer commit.
        self.bucket.delete(&layout::in_attempt(name, attempt, layout::MARKER)).await?;
        self.remove_attempt_unless_committed(name, attempt).await
    }

    pub(super) fn name_taken(&self, name: &str) -> String {
        format!(
            "a backup named {name} already exists in {}; choose another name, or delete that one first",
            self.bucket
        )
    }
}

impl Attempt {
    async fn write_marker(&self) -> Result<()> {
        let (bucket, key, marker) = (&self.store.bucket, self.key(layout::MARKER), self.marker()?);
        if bucket.create(&key, marker.clone().into()).await.is_err() {
            bucket.put(&key, marker.into()).await?;
            self.state().conditional = ConditionalWrites::Refused;
        }
        Ok(())
    }

    /// Writes the marker again, and so learns whether the store can be trusted to refuse a second commit record. It has
    /// to follow the first write at once, or it could bring back the marker of an attempt that was given up for dead.
    pub(crate) async fn probe_conditional_writes(&self) {
        if self.state().conditional != ConditionalWrites::Refused
            && let Ok(marker) = self.marker()
            && let Ok(false) = self.store.bucket.create(&self.key(layout::MARKER), marker.into()).await
        {
            self.state().conditional = ConditionalWrites::Honoured;
        }
    }

    fn marker(&self) -> Result<Bytes> {
        Ok(serde_json::to_vec(&Marker { deadline: self.deadline })?.into())
    }

    pub(crate) async fn put_file(&self, file: File, path: &Path) -> Result<()> {
        self.put(file, open(path).await?).await
    }

    pub(crate) async fn put_bytes(&self, file: File, bytes: Bytes) -> Result<()> {
        self.put(file, &bytes[..]).await
    }

    /// Whether a commit that failed may yet take effect. Its files and snapshots must then stay, for a sweep to decide.
    pub(crate) fn may_yet_commit(&self) -> bool {
        self.state().may_yet_commit
    }

    async fn put(&self, file: File, content: impl AsyncRead + Unpin) -> Result<()> {
        let stored = send(self.upload(file)?, &self.store.keys, content).await?;
        self.note(file, stored);
        Ok(())
    }

    pub(super) fn key(&self, file: &str) -> String {
        layout::in_attempt(&self.name, &self.id, file)
    }

    pub(super) fn upload(&self, file: File) -> Result<Upload> {
        Upload::new(&self.store.bucket, &self.key(&file.name(self.store.encrypted())))
    }

    pub(super) fn note(&self, file: File, stored: FileRecord) {
        self.state().files.insert(file.role().to_owned(), stored);
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
