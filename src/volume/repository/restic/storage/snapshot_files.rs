//! Lists, checks and deletes snapshots, which needs no password.

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::backend::delete;
use crate::archive::sha256;
use crate::store::{Damage, explain};

/// A snapshot file has a few hundred bytes, and the extended attributes of one folder.
const MAX_BYTES: u64 = 16 << 20;

pub(crate) fn check_snapshot_id(id: &str) -> Result<()> {
    ensure!(id.len() >= 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()), "{id:?} is not a snapshot ID");
    Ok(())
}

/// The IDs of a repository's snapshots.
pub(crate) async fn snapshot_ids(store: &dyn ObjectStore, repository: &str) -> Result<Vec<String>> {
    let folder = Path::parse(format!("{repository}/snapshots"))?;
    let ids = store.list(Some(&folder)).map_ok(|file| file.location.filename().unwrap_or_default().to_owned());
    ids.try_collect().await.map_err(|error| explain("list", folder.as_ref(), error))
}

/// What is wrong with a snapshot's file, whose hash is the snapshot's ID.
pub(crate) async fn snapshot_fault(
    store: &dyn ObjectStore,
    repository: &str,
    id: &str,
) -> Result<Option<&'static str>> {
    check_snapshot_id(id)?;
    let path = Path::parse(format!("{repository}/snapshots/{id}"))?;
    // The first fault may be the connection's.
    for _ in 0..2 {
        let matches = async {
            let file = store.get(&path).await?;
            Ok(file.meta.size <= MAX_BYTES && sha256(&file.bytes().await?) == id)
        };
        match matches.await.map_err(|error| explain("read", path.as_ref(), error)) {
            Ok(true) => return Ok(None),
            Ok(false) => {}
            Err(error) if error.is::<Damage>() => return Ok(Some("is missing")),
            Err(error) => return Err(error),
        }
    }
    Ok(Some("was replaced or is corrupt"))
}

/// Forgets a snapshot. Its data goes with a later prune.
pub(crate) async fn forget(store: &dyn ObjectStore, repository: &str, snapshot: &str) -> Result<()> {
    check_snapshot_id(snapshot)?;
    // Velero recorded only the first eight digits.
    let mut ids =
        if snapshot.len() == 64 { vec![snapshot.to_owned()] } else { snapshot_ids(store, repository).await? };
    ids.retain(|id| id.starts_with(snapshot));
    match ids.as_slice() {
        [] => Ok(()),
        [id] => {
            let path = Path::parse(format!("{repository}/snapshots/{id}"))?;
            delete(store, &path).await.map_err(|error| explain("delete", path.as_ref(), error))
        }
        _ => bail!("several snapshots in {repository} start with {snapshot}"),
    }
}
