//! Snapshots of one file that is never on a disk: it arrives and leaves as a stream of pieces.
//!
//! An empty piece ends a stream. A channel that closes without one has broken off.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

use super::entry::Entry;
use super::progress::Progress;
use super::snapshot::{Snapshot, WHOLE_FILE};
use crate::store::Damage;
use crate::threads::{lock, on_threads};

/// A snapshot gives its bytes out of order, so this many at a time are put in order in memory.
const WINDOW_BYTES: u64 = 16 << 20;
const THREADS: usize = 4;

/// A file to save.
pub(crate) struct NewFile {
    pub name: String,
    /// The path that the snapshot records.
    pub identity: String,
    pub tags: BTreeMap<String, String>,
    pub content: Pieces,
}

/// Reading blocks.
pub(crate) struct Pieces {
    /// `None` once the stream has ended.
    rest: Option<mpsc::Receiver<Bytes>>,
    current: Bytes,
}

impl Pieces {
    pub fn new(pieces: mpsc::Receiver<Bytes>) -> Self {
        Self { rest: Some(pieces), current: Bytes::new() }
    }
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(rest) = self.rest.as_mut().filter(|_| self.current.is_empty()) {
            self.current = rest.blocking_recv().ok_or_else(|| io::Error::other("the stream broke off"))?;
            self.rest.take_if(|_| self.current.is_empty());
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// A stored file, all of which has just been read and found whole.
pub(crate) struct CheckedFile {
    snapshot: Arc<dyn Snapshot>,
    entry: Entry,
    progress: Arc<Progress>,
}

impl CheckedFile {
    pub async fn open(snapshot: Arc<dyn Snapshot>, name: &str, progress: Arc<Progress>) -> Result<Self> {
        let name = name.to_owned();
        on_threads(THREADS, move || {
            let check = || {
                let mut entries = snapshot.list(snapshot.root())?;
                let entry = entries.find(|entry| entry.as_ref().map_or(true, |entry| entry.name == *name));
                let entry = entry.with_context(|| format!("its snapshot has no file {name:?}"))??;
                let size = snapshot.read(&entry, WHOLE_FILE, &|_, _| Ok(()))?;
                ensure!(size == entry.size, Damage(format!("it has {size} of its {} bytes", entry.size)));
                Ok(entry)
            };
            let checked = check();
            progress.note_damage(snapshot.record_damage());
            let entry = checked?;
            progress.set_total(entry.size);
            Ok(Self { snapshot, entry, progress })
        })
        .await
    }

    /// It is no error if the receiver leaves early.
    pub async fn send(self, pieces: mpsc::Sender<Bytes>) -> Result<()> {
        let Self { snapshot, entry, progress } = self;
        on_threads(THREADS, move || {
            for start in (0..entry.size).step_by(WINDOW_BYTES as usize) {
                let length = WINDOW_BYTES.min(entry.size - start);
                let window = Mutex::new(vec![0; length as usize]);
                snapshot.read(&entry, start..start + length, &|offset, bytes| {
                    let (at, window) = (offset.saturating_sub(start) as usize, &mut *lock(&window));
                    window.get_mut(at..at + bytes.len()).context("a piece is out of place")?.copy_from_slice(bytes);
                    Ok(())
                })?;
                if pieces.blocking_send(std::mem::take(&mut *lock(&window)).into()).is_err() {
                    return Ok(());
                }
                progress.add_bytes(length);
            }
            pieces.blocking_send(Bytes::new()).ok();
            Ok(())
        })
        .await
    }
}
