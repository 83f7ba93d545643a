//! A folder as a bucket: a PVC that is mounted into the Job, or a path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;

use super::config::{Config, Kind};
use super::open_args::{Access, bucket_name, check_bucket_name, prefix};
use crate::api::BackupStorageLocationSpec;
use crate::store::bucket::{Bucket, Folder};

const PATH: &str = "path";
/// A folder has no least size for a part, so little needs to wait in memory.
const PART_BYTES: usize = 1 << 20;

pub(super) fn checks(spec: &BackupStorageLocationSpec) -> Vec<Result<()>> {
    let mut checks = Config::of(spec).check(&[(PATH, Kind::Text)]);
    checks.push(match (Config::of(spec).get(PATH), bucket_name(spec)) {
        (Some(path), _) if !Path::new(path).is_absolute() => Err(anyhow!("config.path must be an absolute path")),
        (Some(_), _) => Ok(()),
        (None, "") => Err(anyhow!("objectStorage.bucket must name a PersistentVolumeClaim, or config.path a folder")),
        (None, pvc) => check_bucket_name(pvc),
    });
    let storage = &spec.object_storage;
    if spec.credential.is_some() || !storage.ca_cert.is_empty() || storage.ca_cert_ref.is_some() {
        checks.push(Err(anyhow!("provider filesystem takes no credential and no CA certificate")));
    }
    checks
}

pub(super) fn open(access: &Access<'_>) -> Result<Bucket> {
    let given =
        access.config().get(PATH).map_or_else(|| access.stores_dir.join(bucket_name(access.spec)), PathBuf::from);
    let unusable = || format!("cannot use the folder {}", given.display());
    let base = resolve(&given).with_context(unusable)?;
    let root: PathBuf = base.join(prefix(access.spec)?.as_ref()).components().collect();
    let within = object_store::path::Path::from_absolute_path(&root).with_context(unusable)?;
    let objects = Arc::new(PrefixStore::new(LocalFileSystem::new().with_fsync(true), within));
    let bucket = Bucket::new(objects, root.display().to_string());
    Ok(Bucket { part_bytes: PART_BYTES, folder: Some(Folder { base, root }), ..bucket })
}

/// The canonical form of a path whose last parts may not exist yet.
fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == std::io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}
