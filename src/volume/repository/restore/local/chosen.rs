//! Puts chosen files back into a volume that is mounted in this process. Every call blocks.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::existing_files::{clear, free_space};
use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restore::checks::Restore;
use crate::volume::repository::restore::chosen::{OTHER_TYPE, STAGING, note_leftover, require_all, usable};

/// Makes the checks. It changes nothing but what a killed restore has left, which would take up the space.
pub(crate) fn prepare(restore: &Restore, folder: &Path) -> Result<()> {
    let root = Folder::root(folder).with_context(|| format!("cannot open {folder:?}"))?;
    remove_staging(&root).with_context(|| format!("cannot remove the folder {STAGING} at the top of the volume"))?;
    let free = free_space(&root).context("cannot measure the volume")?;
    restore.check_replaceable(&super::unit_sizes(&root)?, usable(free))
}

pub(crate) fn write(restore: &Restore, folder: &Path) -> Result<()> {
    let (root, progress) =
        (Folder::root(folder).with_context(|| format!("cannot open {folder:?}"))?, &restore.progress);
    let create = || {
        fs::create_dir(root.entry(STAGING.as_ref()))?;
        let staging = root.child(STAGING.as_ref())?;
        // The check of what the workload can read has to get in. A share may refuse a mode.
        staging.0.set_permissions(Permissions::from_mode(0o755)).ok();
        io::Result::Ok(staging)
    };
    let staging = create().with_context(|| format!("cannot make the folder {STAGING} at the top of the volume"))?;
    // By its descriptor, since the workload could put a link in its place.
    let staged = require_all(super::write(restore, &staging.entry(".".as_ref())), progress);
    let moved = staged.and_then(|()| merge(&staging, &root, Path::new(""), progress).context("cannot move the files"));
    note_leftover(progress, remove_staging(&root).map_err(Into::into));
    moved?;
    rustix::fs::syncfs(&root.0).context("cannot flush the volume")
}

fn remove_staging(root: &Folder) -> io::Result<()> {
    match root.child(STAGING.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        staging => {
            clear(&staging?, &Progress::default()).and_then(|()| fs::remove_dir_all(root.entry(STAGING.as_ref())))
        }
    }
}

/// A folder that the volume has already keeps its other entries, its owner and its mode.
fn merge(staged: &Folder, live: &Folder, folder: &Path, progress: &Progress) -> io::Result<()> {
    let mut names = staged.names()?;
    for name in names.take(usize::MAX) {
        let (from, to, path) = (staged.entry(name), live.entry(name), folder.join(name));
        let put = || match (fs::symlink_metadata(&from)?.is_dir(), fs::symlink_metadata(&to).map(|it| it.is_dir())) {
            (true, Ok(true)) => {
                staged.unlock(name).ok();
                merge(&staged.child(name)?, &live.child(name)?, &path, progress)
            }
            (true, Ok(false)) | (false, Ok(true)) => Err(io::Error::other(OTHER_TYPE)),
            _ => fs::rename(&from, &to),
        };
        put().unwrap_or_else(|error| progress.fail(&path, error));
    }
    Ok(())
}
