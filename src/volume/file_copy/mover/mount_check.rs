//! Proves that the folder which a mover was given is the volume.
//!
//! The kubelet makes an empty folder and mounts the volume over it, and a sandboxed runtime may give its pod another
//! folder altogether. Either way the node has a folder that can be read, is empty, and would pass for the data.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::api::VolumeCopy;

/// A folder as it was when it was proven to be the volume.
#[derive(PartialEq)]
pub(super) struct Mounted {
    path: PathBuf,
    id: String,
    mount: u64,
    /// If it is a mount point: the folder that is mounted there, by its path in its own file system.
    source: Option<String>,
}

impl Mounted {
    /// `path` is where this process sees the copy's `hostPath`.
    pub fn prove(path: &Path, copy: &VolumeCopy) -> Result<Self> {
        let VolumeCopy { host_path, node, folder_id, .. } = copy;
        let advice = "check that --kubelet-dir is the kubelet's root";
        let found = Self::look(path).with_context(|| format!("cannot open {host_path} on node {node} ({advice})"))?;
        // A container has the folder mounted in any case, so it is the mount's source that tells.
        let is_bare = |tail: &str| found.source.as_ref().is_none_or(|source| source.ends_with(tail));
        ensure!(
            !mount_point_tail(host_path).is_some_and(is_bare),
            "the volume is not mounted at {host_path} on node {node}, so that folder is not its data; {advice}, and \
             see the pod's Events"
        );
        ensure!(
            folder_id.is_empty() || *folder_id == found.id,
            "the pod sees another folder than {host_path} on node {node}; a sandboxed runtime keeps an emptyDir to \
             itself, so put the data on a PVC or exclude the volume; otherwise {advice}"
        );
        Ok(found)
    }

    pub fn confirm(&self) -> Result<()> {
        ensure!(
            Self::look(&self.path).is_ok_and(|now| now == *self),
            "the volume was unmounted or removed during the copy"
        );
        Ok(())
    }

    fn look(path: &Path) -> Result<Self> {
        let (mount, outer) = (mount_id(path)?, mount_id(&path.join(".."))?);
        let mut source = None;
        if mount != outer {
            let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
            let line = mounts.lines().find(|line| line.starts_with(&format!("{mount} ")));
            source = Some(line.and_then(|line| line.split(' ').nth(3)).context("its mount is gone")?.to_owned());
        }
        ensure!(!source.as_ref().is_some_and(|source| source.ends_with("//deleted")), "it has been removed");
        Ok(Self { path: path.to_owned(), id: folder_id(path)?, mount, source })
    }
}

/// What `stat -c %d:%i` prints.
pub(crate) fn folder_id(path: &Path) -> Result<String> {
    let stat = fs::metadata(path)?;
    Ok(format!("{}:{}", stat.dev(), stat.ino()))
}

fn mount_id(path: &Path) -> Result<u64> {
    let folder = File::open(path)?;
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", folder.as_raw_fd()))?;
    Ok(facts
        .lines()
        .find_map(|line| line.strip_prefix("mnt_id:"))
        .context("the kernel names no mount")?
        .trim()
        .parse()?)
}

/// The end of a path at which the kubelet mounts something. An `emptyDir` and a `hostPath` are plain folders.
fn mount_point_tail(host_path: &str) -> Option<&str> {
    let tail = &host_path[host_path.rfind("/volumes/kubernetes.io~")?..];
    Some(tail).filter(|tail| !tail.starts_with("/volumes/kubernetes.io~empty-dir/"))
}
