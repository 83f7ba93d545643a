//! Reads a volume for `rustic_core`.
//!
//! Its own reader follows paths by name and only logs the files it cannot read. This one walks by descriptor and
//! puts each failure in the tally. A file that vanishes in mid-copy is no failure: volumes are live.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustic_core::{Progress, ProgressBars, ProgressType, ReadSource, ReadSourceEntry, RusticProgress, RusticResult};
use rustix::io::Errno;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::files::{Folder, SELINUX_LABEL, Tally, restic_mode};

#[derive(Clone)]
pub(super) struct Source {
    pub(super) root: Arc<Folder>,
    pub(super) tally: Arc<Tally>,
    pub(super) stop: CancellationToken,
}

impl Source {
    fn fail(&self, path: &Path, error: &io::Error) {
        if error.kind() != io::ErrorKind::NotFound {
            self.tally.fail(path, error);
        }
    }

    fn walk(&self, opens_files: bool) -> Walk {
        let mut walk = Walk { source: self.clone(), opens_files, stack: Vec::new() };
        if let Err(error) = walk.enter(self.root.clone(), PathBuf::new()) {
            self.tally.fail(Path::new("."), error);
        }
        walk
    }
}

impl ReadSource for Source {
    type Open = OpenFile;
    type Iter = Walk;

    fn size(&self) -> RusticResult<Option<u64>> {
        // The copy itself reports what cannot be read.
        let quiet = Self { tally: Arc::new(Tally::quiet()), ..self.clone() };
        Ok(Some(quiet.walk(false).flatten().map(|entry| entry.node.meta.size).sum()))
    }

    fn entries(&self) -> Walk {
        self.walk(true)
    }
}

/// Depth first, each folder before its entries.
pub(super) struct Walk {
    source: Source,
    opens_files: bool,
    stack: Vec<(Arc<Folder>, PathBuf, std::vec::IntoIter<OsString>)>,
}

impl Walk {
    fn enter(&mut self, folder: Arc<Folder>, path: PathBuf) -> io::Result<()> {
        let names = folder.names()?.into_iter();
        self.stack.push((folder, path, names));
        Ok(())
    }

    fn visit(
        &mut self,
        folder: Arc<Folder>,
        name: &OsStr,
        path: &Path,
    ) -> io::Result<Option<ReadSourceEntry<OpenFile>>> {
        let (entry, mut file) = (folder.entry(name), None);
        let mut stat = fs::symlink_metadata(&entry)?;
        if self.opens_files && stat.is_file() {
            // Size and content must be those of one file, even if another has just been renamed over it.
            stat = file.insert(folder.file(name)?).metadata()?;
        }
        let Some(node) = describe(&entry, name, &stat)? else { return Ok(None) };
        if node.is_dir() {
            self.enter(Arc::new(folder.child(name)?), path.to_owned())?;
        }
        let open = file.map(|file| OpenFile {
            source: self.source.clone(),
            path: path.to_owned(),
            file: io::BufReader::with_capacity(stat.len().clamp(1, 256 << 10) as usize, file).take(stat.len()),
        });
        Ok(Some(ReadSourceEntry { path: path.to_owned(), node, open }))
    }
}

impl Iterator for Walk {
    type Item = RusticResult<ReadSourceEntry<OpenFile>>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.source.stop.is_cancelled() {
            let (folder, parent, names) = self.stack.last_mut()?;
            let Some(name) = names.next() else {
                self.stack.pop();
                continue;
            };
            let (folder, path) = (folder.clone(), parent.join(&name));
            match self.visit(folder, &name, &path) {
                Ok(Some(entry)) => return Some(Ok(entry)),
                Ok(None) => {}
                Err(error) => self.source.fail(&path, &error),
            }
        }
        None
    }
}

/// `None` for a socket, which means nothing without the process behind it.
fn describe(path: &Path, name: &OsStr, stat: &fs::Metadata) -> io::Result<Option<Node>> {
    let kind = match stat.file_type() {
        kind if kind.is_file() => NodeType::File,
        kind if kind.is_dir() => NodeType::Dir,
        kind if kind.is_symlink() => NodeType::from_link(&fs::read_link(path)?),
        kind if kind.is_block_device() => NodeType::Dev { device: stat.rdev() },
        kind if kind.is_char_device() => NodeType::Chardev { device: stat.rdev() },
        kind if kind.is_fifo() => NodeType::Fifo,
        _ => return Ok(None),
    };
    let time = |seconds, nanos: i64| Timestamp::new(seconds, nanos as i32).ok();
    let modified = time(stat.mtime(), stat.mtime_nsec());
    // Device numbers change between mounts and access times with every read; either would defeat deduplication.
    let linked = !stat.is_dir() && stat.nlink() > 1;
    let meta = Metadata {
        mode: Some(restic_mode(stat.mode())),
        mtime: modified,
        atime: modified,
        ctime: time(stat.ctime(), stat.ctime_nsec()),
        uid: Some(stat.uid()),
        gid: Some(stat.gid()),
        inode: if linked { stat.ino() } else { 0 },
        device_id: if linked { stat.dev() } else { 0 },
        size: if stat.is_file() { stat.len() } else { 0 },
        links: if stat.is_dir() { 0 } else { stat.nlink() },
        // The attribute type is not exported, so it is built from its JSON form.
        extended_attributes: serde_json::from_value(attributes(path)?.into())?,
        ..Metadata::default()
    };
    Ok(Some(Node::new_node(name, kind, meta)))
}

fn attributes(path: &Path) -> io::Result<Vec<serde_json::Value>> {
    let mut names: Vec<_> = match xattr::list(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => return Ok(Vec::new()),
        names => names?.filter(|name| name != SELINUX_LABEL).collect(),
    };
    names.sort_unstable();
    let mut attributes = Vec::new();
    for name in names {
        if let Some(value) = xattr::get(path, &name)? {
            attributes.push(json!({"name": name.to_string_lossy(), "value": BASE64_STANDARD.encode(value)}));
        }
    }
    Ok(attributes)
}

/// Stops at the size that its node records, or a log that grows faster than the upload would never end.
pub(super) struct OpenFile {
    source: Source,
    path: PathBuf,
    file: io::Take<io::BufReader<File>>,
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.source.stop.is_cancelled() {
            return Err(io::Error::other("the copy was stopped"));
        }
        self.file.read(buffer).inspect_err(|error| {
            if error.kind() != io::ErrorKind::Interrupted {
                self.source.fail(&self.path, error);
            }
        })
    }
}

/// Feeds the byte counts of `rustic_core` into a tally.
#[derive(Debug, Clone)]
pub(super) struct Meter(pub(super) Arc<Tally>);

impl ProgressBars for Meter {
    fn progress(&self, kind: ProgressType, _: &str) -> Progress {
        if matches!(kind, ProgressType::Bytes) { Progress::new(self.clone()) } else { Progress::hidden() }
    }
}

impl RusticProgress for Meter {
    fn is_hidden(&self) -> bool {
        false
    }

    fn set_length(&self, bytes: u64) {
        self.0.total.store(bytes, Ordering::Relaxed);
    }

    fn set_title(&self, _: &str) {}

    fn inc(&self, bytes: u64) {
        self.0.done.fetch_add(bytes, Ordering::Relaxed);
    }

    fn finish(&self) {}
}
