//! Repositories in memory, and volumes in real folders.

mod changes;
mod damage;
mod device;
mod exact;
mod kopia;
mod moves;
mod parents;
mod shares;
mod single_file;
mod single_paths;
mod streamed;
mod targets;
mod watched;
mod windows;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::future::ready;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path as LocalPath, PathBuf};

use anyhow::{bail, ensure};
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use rustix::fs::XattrFlags;
use tempfile::TempDir;

use super::ExistingFiles::{Refuse, Replace};
use super::restic::repository::Restic;
use super::restic::storage::key;
use super::restic::storage::lock::{Lock, Purpose};
use super::*;

fn storage(store: &Arc<InMemory>) -> Storage {
    Storage::new(store.clone(), "repo", false, &CancellationToken::new())
}

async fn repository(store: &Arc<InMemory>) -> Restic {
    let key = key::open(&storage(store), &[super::WELL_KNOWN_PASSWORD.to_owned()], true).await.unwrap();
    Restic { storage: storage(store), key: Arc::new(key) }
}

fn noise(length: usize) -> Vec<u8> {
    (0..length.div_ceil(8)).flat_map(|_| rand::random::<u64>().to_le_bytes()).take(length).collect()
}

/// Gives the files that were not saved whole too.
async fn try_save(repository: &Restic, folder: &LocalPath) -> Result<(NewSnapshot, Vec<String>)> {
    try_save_from(repository, folder, Mount::Local(folder.to_owned())).await
}

async fn try_save_from(repository: &Restic, folder: &LocalPath, mount: Mount) -> Result<(NewSnapshot, Vec<String>)> {
    let progress = Arc::<Progress>::default();
    let save =
        BackupOptions { mount, identity: folder.display().to_string(), tags: BTreeMap::new(), copies_ahead: false };
    Ok((repository.backup(save, progress.clone(), Box::pin(ready(Ok(())))).await?, progress.report().named))
}

async fn save(repository: &Restic, folder: &LocalPath) -> Result<NewSnapshot> {
    let (snapshot, failed) = try_save(repository, folder).await?;
    ensure!(failed.is_empty(), "{failed:?}");
    Ok(snapshot)
}

/// Gives the files that were not restored.
async fn load(
    repository: &Restic,
    snapshot: &NewSnapshot,
    folder: &LocalPath,
    existing_files: ExistingFiles,
) -> Result<Vec<String>> {
    let progress = Arc::<Progress>::default();
    let load = RestoreOptions {
        snapshot: snapshot.id.clone(),
        mount: Mount::Local(folder.to_owned()),
        existing_files,
        sparse: true,
        workload: Workload::default(),
        only: Vec::new(),
    };
    repository.restore(load, progress.clone(), Box::pin(ready(Ok(())))).await?;
    assert_eq!(progress.report().losses.warning(), "");
    Ok(progress.report().named)
}

async fn restored(repository: &Restic, snapshot: &NewSnapshot) -> TempDir {
    let to = TempDir::new().unwrap();
    assert_eq!(load(repository, snapshot, to.path(), Refuse).await.unwrap(), [""; 0]);
    to
}

/// Largest first.
async fn stored(store: &InMemory, folder: &str) -> Vec<object_store::ObjectMeta> {
    let mut files: Vec<_> = store.list(Some(&Path::from(format!("repo/{folder}")))).try_collect().await.unwrap();
    files.sort_by_key(|file| std::cmp::Reverse(file.size));
    files
}

async fn packs(store: &InMemory) -> Vec<object_store::ObjectMeta> {
    stored(store, "data").await
}

fn xattrs(path: &LocalPath) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut names = vec![0; 4096];
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap();
    let read = |name: &[u8]| {
        let mut value = vec![0; 4096];
        let length = rustix::fs::lgetxattr(path, name, &mut value[..]).unwrap();
        (name.to_vec(), value[..length].to_vec())
    };
    names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(read).collect()
}

/// What a restore must bring back of one entry.
#[derive(Clone, Debug, PartialEq)]
struct Facts {
    mode: u32,
    content: Vec<u8>,
    xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// Every entry below a folder and the folder itself, by path.
fn facts(root: &LocalPath) -> BTreeMap<PathBuf, Facts> {
    let (mut found, mut stack) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = stack.pop() {
        let stat = fs::symlink_metadata(&path).unwrap();
        let content = match stat.file_type() {
            kind if kind.is_file() => fs::read(&path).unwrap(),
            kind if kind.is_symlink() => fs::read_link(&path).unwrap().as_os_str().as_bytes().to_vec(),
            _ => Vec::new(),
        };
        if stat.is_dir() {
            stack.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        found.insert(
            path.strip_prefix(root).unwrap().to_owned(),
            Facts { mode: stat.mode(), content, xattrs: xattrs(&path) },
        );
    }
    found
}

#[track_caller]
fn assert_same_files(one: &LocalPath, other: &LocalPath) {
    let (one, other) = (facts(one), facts(other));
    assert_eq!(Vec::from_iter(one.keys()), Vec::from_iter(other.keys()));
    one.iter().for_each(|(path, facts)| assert!(*facts == other[path], "{path:?} differs"));
}

/// Waits until what was just written is old enough for its time stamps to prove it unchanged.
async fn settle() {
    tokio::time::sleep(stat::WRITE_TIME.unsigned_abs() * 11 / 10).await;
}
