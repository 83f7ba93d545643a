//! A file, folder or link in a snapshot, whatever the repository's format.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rustix::fs::FileType;

#[derive(Clone)]
pub(crate) struct Entry {
    /// As the repository has it. Use [`Entry::safe_name`] to write it to a volume.
    pub name: OsString,
    pub kind: Kind,
    pub size: u64,
    pub meta: FileMetadata,
    pub hard_link: Option<HardLink>,
    /// Where the format keeps a file's bytes or a folder's entries. Only the snapshot that listed it looks inside.
    pub content: Arc<dyn Any + Send + Sync>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    File,
    Folder,
    Symlink(PathBuf),
    BlockDevice(u64),
    CharacterDevice(u64),
    Fifo,
    Socket,
}

/// What the names of one hard-linked file have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct HardLink {
    pub device: u64,
    pub inode: u64,
    /// During a backup an inode may pass to another file, which must not come back with the first one's content.
    pub content_hash: u64,
}

/// Extended attributes by name, ACLs among them.
pub(crate) type Attributes = Vec<(OsString, Vec<u8>)>;

/// Each is `None` if the snapshot does not record it.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileMetadata {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// The Unix mode without the type.
    pub permissions: Option<u32>,
    pub modified: Option<Timestamp>,
    pub accessed: Option<Timestamp>,
    pub attributes: Option<Attributes>,
}

impl Entry {
    /// Refuses a name that would lead out of the entry's folder.
    pub fn safe_name(&self) -> Result<&OsStr> {
        ensure!(is_safe_name(&self.name), "the snapshot gives it a name that would leave its folder");
        Ok(&self.name)
    }
}

fn is_safe_name(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

impl Kind {
    pub fn file_type(&self) -> FileType {
        match self {
            Self::File => FileType::RegularFile,
            Self::Folder => FileType::Directory,
            Self::Symlink(_) => FileType::Symlink,
            Self::BlockDevice(_) => FileType::BlockDevice,
            Self::CharacterDevice(_) => FileType::CharacterDevice,
            Self::Fifo => FileType::Fifo,
            Self::Socket => FileType::Socket,
        }
    }
}

impl FileMetadata {
    pub fn attribute_names(&self) -> impl Iterator<Item = &OsStr> {
        self.attributes.iter().flatten().map(|(name, _)| &**name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_leave_their_folder_are_refused() {
        for name in ["", ".", "..", "../x", "/etc/passwd", "a/b"] {
            assert!(!is_safe_name(name.as_ref()), "{name}");
        }
        assert!(is_safe_name("..a".as_ref()));
    }
}
