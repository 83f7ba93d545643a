//! A volume: a sparse file on a loop device, which holds ext4 unless it is a raw block volume.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::Cmd;

pub struct Disk {
    image: PathBuf,
    pub device: String,
    /// Where the file system stays mounted, for tests to read and write.
    pub folder: Option<PathBuf>,
    /// The kernel frees the device when this is closed, even if the tests are killed.
    _open: File,
}

impl Disk {
    /// Empty unless `image` exists.
    pub fn attach(image: PathBuf, bytes: u64, is_block: bool) -> Self {
        let is_new = !image.exists();
        File::options().create(true).append(true).open(&image).unwrap().set_len(bytes).unwrap();
        if is_new && !is_block {
            Cmd::new("mkfs.ext4", "-q -E lazy_itable_init,lazy_journal_init").arg(&image).ok();
        }
        let device = Cmd::new("losetup", "--find --show").arg(&image).ok().stdout.trim().to_owned();
        let open = File::open(&device).unwrap();
        Cmd::new("losetup", "--detach").arg(&device).ok();
        let folder = (!is_block).then(|| image.with_extension("files"));
        if let Some(folder) = &folder {
            fs::create_dir(folder).unwrap();
            Cmd::new("mount", "-o noinit_itable").arg(&device).arg(folder).ok();
            if is_new {
                fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
            }
        }
        Self { image, device, folder, _open: open }
    }

    /// As of one moment.
    pub fn copy_to(&self, target: &Path) {
        Self::copy_together(&[(self, target.to_owned())]);
    }

    /// Copies each disk to its target, all as of one moment.
    pub fn copy_together(disks: &[(&Self, PathBuf)]) {
        for (disk, _) in disks {
            match &disk.folder {
                Some(folder) => Cmd::new("fsfreeze", "-f").arg(folder).ok(),
                None => Cmd::new("blockdev", "--flushbufs").arg(&disk.device).ok(),
            };
        }
        for (disk, target) in disks {
            Cmd::new("cp", "--sparse=always").args([&disk.image, target]).ok();
        }
        for folder in disks.iter().filter_map(|(disk, _)| disk.folder.as_ref()) {
            Cmd::new("fsfreeze", "-u").arg(folder).ok();
        }
    }

    /// In the mount namespace of the process `node`.
    pub fn publish(&self, node: &str, target: &str) {
        let script = match self.folder {
            Some(_) => r#"mountpoint -q "$1" || { mkdir -p "$1" && mount -t ext4 "$0" "$1"; }"#,
            None => r#"[ -b "$1" ] || { touch "$1" && mount --bind "$0" "$1"; }"#,
        };
        on_node(node, script).args([&self.device, target]).ok();
    }

    pub fn delete(self) {
        if let Some(folder) = &self.folder {
            Cmd::new("umount", "--lazy").arg(folder).ok();
        }
        fs::remove_file(&self.image).unwrap();
    }
}

pub fn unpublish(node: &str, target: &str) {
    on_node(node, r#"umount --lazy "$0"; rm -d "$0""#).arg(target).run();
}

fn on_node(node: &str, script: &str) -> Cmd {
    Cmd::new("nsenter", "--mount --target").args([node, "sh", "-c", script])
}
