//! Takes, restores and verifies a snapshot in an open repository. Every call blocks.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustic_core::OpenStatus;
use rustic_core::repofile::{Metadata, SnapshotFile};
use tokio_util::sync::CancellationToken;

use super::backend::Backend;
use super::contents::Contents;
use super::files::{Folder, Tally, restic_mode};
use super::metadata::{self, Target};
use super::pack::Packer;
use super::read::{self, Reader};
use super::write::{self, Writer};
use super::{Load, Save, Snapshot, explain};

type Open = rustic_core::Repository<OpenStatus>;

/// The same for every mover, so that restic groups a volume's snapshots whichever node they came from.
const HOST: &str = "ark";
/// Restic has no node for the top folder, yet databases insist on its owner and mode. A tag carries them.
const ROOT_TAG: &str = "root=";
/// The size of its files, which spares a restore reading every tree twice.
const BYTES_TAG: &str = "bytes=";
/// Measuring a volume is a third of the work if little has changed. Until then the last snapshot's size will do.
const MEASURE_AFTER: Duration = Duration::from_secs(5);
const LOST_AND_FOUND: &str = "lost+found";
/// A thread spends much of its time waiting for the store. One that saves holds a pack meanwhile, and one that loads
/// only a blob.
const SAVING_THREADS: usize = 4;
const LOADING_THREADS: usize = 8;

pub(super) fn take(
    repository: Open,
    backend: Backend,
    save: &Save,
    tally: &Tally,
    stop: &CancellationToken,
) -> Result<Snapshot> {
    let root = Folder::root(&save.folder).with_context(|| format!("cannot open {:?}", save.folder))?;
    let mut snapshot = label(save, &root)?;
    let parent = latest_like(&repository, &snapshot);
    let (seed, version) = (repository.config().poly().map_err(explain)?, repository.config().version);
    ensure!(version == 2, "the volume repository has format {version}, and Ark writes only format 2");
    let contents = Contents::load(repository, backend)?;
    let packer = Packer::new(&contents);
    let reader = Reader { contents: &contents, packer: &packer, seed, tally, stop };
    let (estimate, (reading, ended)) = (parent.as_ref().and_then(size_of), mpsc::channel::<()>());
    tally.total.store(estimate.unwrap_or_default(), Ordering::Relaxed);
    snapshot.parent = parent.as_ref().map(|parent| parent.id);
    snapshot.tree = std::thread::scope(|scope| {
        let (root, _reading) = (&root, reading);
        scope.spawn(move || {
            if estimate.is_none() || ended.recv_timeout(MEASURE_AFTER) == Err(RecvTimeoutError::Timeout) {
                read::measure(root, tally, || ended.try_recv() == Err(TryRecvError::Empty));
            }
        });
        on_threads(SAVING_THREADS, || reader.read(root, parent.map(|parent| parent.tree)))
    })?;
    tally.total.store(tally.bytes().0, Ordering::Relaxed);
    snapshot.tags.add(format!("{BYTES_TAG}{}", tally.bytes().0));
    let (id, uploaded) = packer.finish(&snapshot)?;
    Ok(Snapshot { id: id.to_hex().as_str().to_owned(), uploaded })
}

fn label(save: &Save, root: &Folder) -> Result<SnapshotFile> {
    let program_version = format!("ark {}", crate::VERSION);
    let mut snapshot = SnapshotFile { hostname: HOST.to_owned(), program_version, ..SnapshotFile::default() };
    snapshot.paths.add(save.identity.clone());
    let top = root.0.metadata()?;
    snapshot.tags.add(format!("{ROOT_TAG}{}:{}:{:o}", top.uid(), top.gid(), top.mode() & 0o7777));
    save.tags.iter().for_each(|(key, value)| snapshot.tags.add(format!("{key}={value}")));
    Ok(snapshot)
}

/// Without a parent every file is read, which costs only time.
fn latest_like(repository: &Open, new: &SnapshotFile) -> Option<SnapshotFile> {
    let alike = repository.get_matching_snapshots(|old| old.hostname == new.hostname && old.paths == new.paths);
    let alike = alike.map_err(|error| tracing::warn!("cannot find the last snapshot: {}", explain(error))).ok()?;
    alike.into_iter().max_by_key(|old| old.time.timestamp())
}

pub(super) fn restore(
    repository: Open,
    backend: Backend,
    load: &Load,
    tally: &Tally,
    stop: &CancellationToken,
) -> Result<()> {
    let root = Folder::root(&load.folder).with_context(|| format!("cannot open {:?}", load.folder))?;
    let snapshot = find(&repository, &load.snapshot)?;
    let contents = Contents::load(repository, backend)?;
    // Adding up the size reads every tree, which finds damage before anything in the volume is written over.
    let is_empty = root.names()?.iter().all(|name| name == LOST_AND_FOUND);
    let size = size_of(&snapshot).filter(|_| is_empty).map_or_else(|| contents.size(snapshot.tree), Ok);
    tally.total.store(size.context("the snapshot is damaged")?, Ordering::Relaxed);
    on_threads(LOADING_THREADS, || {
        if load.replace {
            // Nothing is deleted for a snapshot that could not take its place.
            contents.verify(snapshot.tree).context("the snapshot is damaged, so the volume was left as it is")?;
            for name in root.names()?.iter().filter(|name| *name != LOST_AND_FOUND) {
                write::remove(&root.entry(name)).with_context(|| format!("cannot remove the old {name:?}"))?;
            }
        }
        Writer { contents: &contents, root: &root, sparse: load.sparse, tally, stop }.write(snapshot.tree)
    })?;
    if let Err(error) = restore_root(&root, &snapshot) {
        tally.fail(".".as_ref(), error);
    }
    // Network file systems report a full disk only now.
    rustix::fs::syncfs(&root.0).context("cannot flush the volume; it may be full")
}

fn size_of(snapshot: &SnapshotFile) -> Option<u64> {
    snapshot.tags.iter().find_map(|tag| tag.strip_prefix(BYTES_TAG)?.parse().ok())
}

/// Touches the top folder only where it differs: on many network shares nobody may change it.
fn restore_root(root: &Folder, snapshot: &SnapshotFile) -> std::io::Result<()> {
    let recorded = snapshot.tags.iter().find_map(|tag| {
        let mut parts = tag.strip_prefix(ROOT_TAG)?.split(':');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, u32::from_str_radix(parts.next()?, 8).ok()?))
    });
    let now = root.0.metadata()?;
    let Some((uid, gid, mode)) = recorded.filter(|top| *top != (now.uid(), now.gid(), now.mode() & 0o7777)) else {
        return Ok(());
    };
    let meta = Metadata { uid: Some(uid), gid: Some(gid), mode: Some(restic_mode(mode)), ..Metadata::default() };
    metadata::apply(Target::Open(&root.0), &meta)
}

/// Gives each snapshot's outcome, in the same order.
pub(super) fn verify(repository: Open, backend: Backend, snapshots: &[String]) -> Result<Vec<Result<()>>> {
    let found: Vec<_> = snapshots.iter().map(|id| find(&repository, id)).collect();
    let contents = Contents::load(repository, backend)?;
    on_threads(LOADING_THREADS, || Ok(found.into_iter().map(|snapshot| contents.verify(snapshot?.tree)).collect()))
}

fn find(repository: &Open, id: &str) -> Result<SnapshotFile> {
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        bail!("{id:?} is not a snapshot ID");
    }
    let found = repository.get_snapshot_from_str(id, |_| true).map_err(explain);
    found.with_context(|| format!("cannot read snapshot {id}"))
}

fn on_threads<T: Send>(count: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    rayon::ThreadPoolBuilder::new().num_threads(count).build().context("cannot start threads")?.install(work)
}
