//! Where repositories are in a storage location.

use anyhow::Result;

use crate::store::Store;

pub(super) const ROOT: &str = "plugins/ark/restic";

/// Ark only reads the repositories of other programs.
pub(crate) fn is_arks(path: &str) -> bool {
    path.starts_with(ROOT)
}

/// Velero keeps them in `kopia/<namespace>`.
pub(crate) fn is_kopias(path: &str) -> bool {
    path.starts_with("kopia/")
}

/// The namespace whose volumes a repository holds.
pub(crate) fn repository_namespace(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The paths of Ark's repositories in a location.
pub(crate) async fn find_repositories(store: &Store) -> Result<Vec<String>> {
    let (parent, stem) = ROOT.rsplit_once('/').unwrap_or_default();
    let mut paths = Vec::new();
    for folder in store.folders(parent).await?.iter().filter(|folder| folder.starts_with(stem)) {
        let folder = format!("{parent}/{folder}");
        paths.extend(store.folders(&folder).await?.iter().map(|namespace| format!("{folder}/{namespace}")));
    }
    Ok(paths)
}
