//! Restores into a volume that is mounted in this process. Every call blocks.

pub(super) mod as_workload;
pub(super) mod chosen;
mod existing_files;
mod top_folder;
mod write;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::StatVfsMountFlags;

use self::write::Writer;
use super::checks::{Restore, UnitSizes};
use super::readable;
use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::losses::Cause;
use crate::volume::repository::options::ExistingFiles;

/// Makes the checks, and changes nothing.
pub(crate) fn prepare(restore: &Restore, folder: &Path) -> Result<()> {
    let (root, has_files) = open(restore, folder)?;
    let units = unit_sizes(&root)?;
    if has_files && restore.options.existing_files == ExistingFiles::Replace {
        restore
            .check_replaceable(&units, existing_files::space_when_empty(&root).context("cannot measure the volume")?)?;
    }
    Ok(())
}

/// Fails if the volume cannot be written to.
fn unit_sizes(root: &Folder) -> Result<UnitSizes> {
    let file_system = rustix::fs::fstatvfs(&root.0).context("cannot examine the volume")?;
    ensure!(!file_system.f_flag.contains(StatVfsMountFlags::RDONLY), "the volume is mounted read-only");
    Ok(UnitSizes { block: file_system.f_frsize.max(1), folder: root.0.metadata()?.blocks().min(8) * 512 })
}

pub(crate) fn write(restore: &Restore, folder: &Path) -> Result<()> {
    let Restore { snapshot, options, progress } = restore;
    // Time may have passed since the first look.
    let (root, has_files) = open(restore, folder)?;
    if has_files {
        existing_files::clear(&root, progress).context("cannot empty the volume")?;
    }
    let top = &snapshot.root().meta;
    let prepared = top_folder::prepare(&root, top);
    Writer { snapshot: &**snapshot, root: &root, sparse: options.sparse, progress }.write()?;
    match top_folder::restore(&root, top).and_then(|losses| prepared.map(|()| losses)) {
        Ok(losses) => progress.lose(".".as_ref(), losses, Cause::Refused),
        Err(error) => progress.fail(".".as_ref(), error),
    }
    // Network file systems report a full disk only now.
    rustix::fs::syncfs(&root.0).context("cannot flush the volume; it may be full")?;
    readable::check(restore, |account, paths| as_workload::first_denied(&root, account, paths))
}

/// Also says whether the volume holds files, and fails if those may not be deleted.
fn open(restore: &Restore, folder: &Path) -> Result<(Folder, bool)> {
    let root = Folder::root(folder).with_context(|| format!("cannot open {folder:?}"))?;
    let has_files = restore.check_existing(&existing_files::first_entries(&root).context("cannot list the volume")?)?;
    Ok((root, has_files))
}
