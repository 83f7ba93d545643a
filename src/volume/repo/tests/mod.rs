//! Repositories in memory, and volumes in real folders.

mod changes;
mod damage;
mod exact;
mod remote;
mod targets;

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::future::ready;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path as LocalPath;

use object_store::memory::InMemory;
use rustix::fs::XattrFlags;
use tempfile::TempDir;

use super::OldFiles::{Refuse, Replace};
use super::*;

fn storage(store: &Arc<InMemory>) -> Storage {
    Storage::new(store.clone(), "repo", false, &CancellationToken::new())
}

async fn repository(store: &Arc<InMemory>) -> Repository {
    storage(store).create("password").await.unwrap();
    storage(store).open(&["password".to_owned()]).await.unwrap()
}

fn noise(length: usize) -> Vec<u8> {
    (0..length.div_ceil(8)).flat_map(|_| rand::random::<u64>().to_le_bytes()).take(length).collect()
}

/// Gives the files that were not saved whole too.
async fn try_save(repository: &Repository, folder: &LocalPath) -> Result<(Snapshot, Vec<String>)> {
    try_save_from(repository, folder, Mount::Local(folder.to_owned())).await
}

async fn try_save_from(repository: &Repository, folder: &LocalPath, mount: Mount) -> Result<(Snapshot, Vec<String>)> {
    let tally = Arc::<Tally>::default();
    let save = Save { mount, identity: folder.display().to_string(), tags: BTreeMap::new() };
    Ok((repository.save(save, tally.clone(), ready(Ok(()))).await?, tally.troubles().named))
}

async fn save(repository: &Repository, folder: &LocalPath) -> Result<Snapshot> {
    let (snapshot, failed) = try_save(repository, folder).await?;
    ensure!(failed.is_empty(), "{failed:?}");
    Ok(snapshot)
}

/// Gives the files that were not restored.
async fn load(
    repository: &Repository,
    snapshot: &Snapshot,
    folder: &LocalPath,
    old_files: OldFiles,
) -> Result<Vec<String>> {
    let tally = Arc::<Tally>::default();
    let load = Load { snapshot: snapshot.id.clone(), mount: Mount::Local(folder.to_owned()), old_files, sparse: true };
    repository.load(load, tally.clone(), ready(Ok(()))).await?;
    Ok(tally.troubles().named)
}

async fn restored(repository: &Repository, snapshot: &Snapshot) -> TempDir {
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
    tokio::time::sleep(node::WRITE_TIME.unsigned_abs() * 11 / 10).await;
}
