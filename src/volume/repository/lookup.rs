//! Finds an entry of a snapshot by the path that a user gave. Every call blocks.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::entry::{Entry, Kind};
use super::snapshot::Snapshot;

/// The names on the way from the volume's top. A leading slash means that top too.
pub(crate) fn path_names(path: &Path) -> Result<Vec<&OsStr>> {
    let mut names = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name),
            Component::RootDir | Component::CurDir => {}
            _ => bail!("{path:?} contains \"..\"; give the path from the top of the volume"),
        }
    }
    Ok(names)
}

/// Reads only the folders on the way. It follows no link, since only the workload knows where one leads.
pub(crate) fn find(snapshot: &dyn Snapshot, path: &Path) -> Result<Entry> {
    let (mut entry, mut way) = (snapshot.root().clone(), PathBuf::from("/"));
    for name in path_names(path)? {
        match &entry.kind {
            Kind::Folder => {}
            Kind::Symlink(target) => bail!("{way:?} is a link to {target:?}; give the path without it"),
            _ => bail!("{way:?} is not a folder"),
        }
        let found = snapshot.find(&entry, name).with_context(|| format!("cannot read the folder {way:?}"))?;
        entry = found.with_context(|| {
            format!("the volume's copy has no {name:?} in {way:?}; paths start at the volume's top, not at its mount")
        })?;
        way.push(name);
    }
    Ok(entry)
}
