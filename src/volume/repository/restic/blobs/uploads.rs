//! Stores packs, and then their index: nothing refers to what is not there yet.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::reader::Reader;
use crate::threads::lock;
use crate::volume::repository::restic::format::cipher::Cipher;
use crate::volume::repository::restic::format::files::{self, Blob, IndexFile, IndexedPack, id_of};
use crate::volume::repository::restic::storage::backend::{Backend, FileType};
use crate::volume::repository::restic::storage::key::Key;

pub(crate) const INDEX_BLOBS: usize = 50_000;
/// What an interrupted copy had indexed, the next one need not upload.
const INDEX_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Pack {
    pub bytes: Vec<u8>,
    pub blobs: Vec<Blob>,
}

pub(super) struct Uploads {
    shared: Arc<Shared>,
    background: Mutex<Option<JoinHandle<Result<()>>>>,
}

struct Shared {
    backend: Backend,
    key: Arc<Key>,
    unindexed: Mutex<Unindexed>,
    uploaded: AtomicU64,
    /// A lost pack holds other threads' blobs too, so no snapshot may follow, whichever error those threads report.
    failure: OnceLock<String>,
}

impl Uploads {
    pub fn new(reader: &Reader) -> Self {
        let (backend, key, (unindexed, uploaded, failure)) =
            (reader.backend.clone(), reader.key.clone(), Default::default());
        Self { shared: Arc::new(Shared { backend, key, unindexed, uploaded, failure }), background: Mutex::default() }
    }

    pub fn put(&self, pack: Pack) -> Result<()> {
        self.shared.put(pack)
    }

    /// Leaves it to a thread of its own, unless that is still busy. Threads that share a folder's small files wait for
    /// each other, so all would stand still while one of them uploads.
    pub fn put_soon(&self, pack: Pack) -> Result<()> {
        let mut background = lock(&self.background);
        if background.as_ref().is_some_and(|upload| !upload.is_finished()) {
            drop(background);
            return self.put(pack);
        }
        join(background.take())?;
        let shared = self.shared.clone();
        *background = Some(
            thread::Builder::new()
                .spawn(move || shared.put(pack))
                .map_err(|error| anyhow!("cannot start a thread: {error}"))?,
        );
        Ok(())
    }

    pub fn fail(&self, error: &anyhow::Error) {
        self.shared.fail(error);
    }

    pub fn check(&self) -> Result<()> {
        self.shared.failure.get().map_or(Ok(()), |failure| bail!("{failure}"))
    }

    /// Waits for the last pack, and indexes what is left. Gives the bytes of all the packs.
    pub fn finish(self) -> Result<u64> {
        join(lock(&self.background).take())?;
        self.check()?;
        let Shared { backend, key, unindexed, uploaded, .. } = &*self.shared;
        let rest = std::mem::take(&mut lock(unindexed).file);
        if !rest.packs.is_empty() {
            put_index(backend, &key.cipher, &rest)?;
        }
        Ok(uploaded.load(Ordering::Relaxed))
    }
}

/// Nothing may be written once the repository's lock is given up.
impl Drop for Uploads {
    fn drop(&mut self) {
        join(lock(&self.background).take()).ok();
    }
}

fn join(upload: Option<JoinHandle<Result<()>>>) -> Result<()> {
    upload.map_or(Ok(()), |upload| upload.join().map_err(|_| anyhow!("an uploading thread panicked"))?)
}

impl Shared {
    fn put(&self, Pack { mut bytes, blobs }: Pack) -> Result<()> {
        let put = || {
            let header = files::encode_header(&self.key.cipher, &blobs)?;
            bytes.reserve_exact(header.len());
            bytes.extend(header);
            self.uploaded.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            let id = self.backend.put_pack(bytes.into())?;
            let due = lock(&self.unindexed).add(IndexedPack { id, blobs, time: None }, Instant::now());
            due.map_or(Ok(()), |index| put_index(&self.backend, &self.key.cipher, &index))
        };
        put().inspect_err(|error| self.fail(error))
    }

    fn fail(&self, error: &anyhow::Error) {
        self.failure.get_or_init(|| format!("{error:#}"));
    }
}

/// Packs that are in the store but in no index yet.
#[derive(Default)]
struct Unindexed {
    file: IndexFile,
    since: Option<Instant>,
}

impl Unindexed {
    /// Gives the packs once they are many, or have waited long.
    fn add(&mut self, pack: IndexedPack, now: Instant) -> Option<IndexFile> {
        self.file.packs.push(pack);
        let is_due = now - *self.since.get_or_insert(now) >= INDEX_EVERY
            || self.file.packs.iter().map(|pack| pack.blobs.len()).sum::<usize>() >= INDEX_BLOBS;
        is_due.then(|| std::mem::take(self).file)
    }
}

pub(crate) fn put_index(backend: &Backend, cipher: &Cipher, content: &IndexFile) -> Result<()> {
    let bytes = files::encode_file(cipher, content)?;
    backend.put(FileType::Index, &id_of(&bytes), bytes)
}

#[cfg(test)]
mod tests {
    use rustic_core::Id;

    use super::*;

    #[test]
    fn a_slow_copy_indexes_its_packs_as_it_goes() {
        let (mut waiting, start) = (Unindexed::default(), Instant::now());
        let pack = || IndexedPack { id: Id::default(), blobs: Vec::new(), time: None };
        let mut add = |after| waiting.add(pack(), start + after);
        let due = [0, 30, 60, 90].map(|seconds| add(Duration::from_secs(seconds)).map(|index| index.packs.len()));
        assert_eq!(due, [None, None, Some(3), None]);
    }
}
