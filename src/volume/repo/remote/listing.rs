//! Lists a volume with `find` and `stat`. The listing is kept on disk, and read folder by folder.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustic_core::repofile::Metadata;
use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;

use super::Remote;
use super::probe::Probe;
use super::script::{ERROR_BYTES, Script};
use crate::api::clip;
use crate::volume::repo::folder::MAX_ENTRIES;
use crate::volume::repo::metadata::restic_mode;
use crate::volume::repo::renames::identity_of;
use crate::volume::repo::tally::Tally;

/// A name may hold a line break, but never two slashes. Only `%y` and `%z` show the fraction of a second.
pub(super) const STAT: &str = "stat -c '%f %u %g %s %i %d %h %t %T %Y %y %Z %z %n//'";
const END: &[u8] = b"//\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stat {
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) size: u64,
    inode: u64,
    device: u64,
    links: u64,
    /// What a device file stands for.
    pub(super) target_device: u64,
    pub(super) mtime: Option<Timestamp>,
    pub(super) ctime: Option<Timestamp>,
}

impl Stat {
    pub(super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    pub(super) fn identity(&self) -> u64 {
        identity_of(self.device, self.inode)
    }

    /// As `metadata::of_stat` gives it.
    pub(super) fn meta(&self) -> Metadata {
        let is_folder = self.kind() == FileType::Directory;
        Metadata {
            mode: Some(restic_mode(self.mode)),
            mtime: self.mtime,
            atime: self.mtime,
            ctime: self.ctime,
            uid: Some(self.uid),
            gid: Some(self.gid),
            inode: self.inode,
            device_id: if !is_folder && self.links > 1 { self.device } else { 0 },
            size: if self.kind() == FileType::RegularFile { self.size } else { 0 },
            links: if is_folder { 0 } else { self.links },
            ..Metadata::default()
        }
    }
}

/// Reads the next entry that [`STAT`] has printed into `record`. Gives its path in the volume.
pub(super) fn read_record<'a>(from: &mut impl BufRead, record: &'a mut Vec<u8>) -> Result<Option<(&'a Path, Stat)>> {
    record.clear();
    while !record.ends_with(END) && from.read_until(b'\n', record)? > 0 {}
    if record.is_empty() {
        return Ok(None);
    }
    let malformed = || format!("`stat` in the helper pod printed {:?}", clip(&String::from_utf8_lossy(record), 300));
    parse(record).map(Some).with_context(malformed)
}

fn parse(record: &[u8]) -> Option<(&Path, Stat)> {
    let mut words = record.strip_suffix(END)?.splitn(18, |byte| *byte == b' ');
    let mut word = || str::from_utf8(words.next()?).ok();
    let mut number = |radix| u64::from_str_radix(word()?, radix).ok();
    let (mode, uid, gid) = (number(16)? as u32, number(10)? as u32, number(10)? as u32);
    let (size, inode, device, links) = (number(10)?, number(10)?, number(10)?, number(10)?);
    let target_device = rustix::fs::makedev(number(16)? as u32, number(16)? as u32) as _;
    let mut time = || {
        let (seconds, _date, clock, _zone) = (word()?.parse().ok()?, word()?, word()?, word()?);
        let nanos = clock.split_once('.').map_or(Some(0), |(_, nanos)| nanos.parse().ok())?;
        Some(Timestamp::new(seconds, nanos).ok())
    };
    let (mtime, ctime) = (time()?, time()?);
    Some((in_volume(words.next()?), Stat { mode, uid, gid, size, inode, device, links, target_device, mtime, ctime }))
}

/// Whether a command's error says that an entry has vanished.
pub(super) fn means_gone(error: &str) -> bool {
    error.ends_with("No such file or directory") || error.ends_with("Not a directory")
}

/// Without the `./` that commands print.
pub(super) fn in_volume(printed: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if printed == b"." { b"" } else { printed.strip_prefix(b"./").unwrap_or(printed) }))
}

pub(super) struct Listing {
    records: File,
    errors: String,
    /// The size of the files.
    pub(super) bytes: u64,
    pub(super) root: Stat,
    /// The latest change time of a folder. Each was read after the folder's entries.
    pub(super) folders_changed: Option<Timestamp>,
}

/// A folder's entries, in the byte order that restic keeps trees in.
pub(super) type Entries = Vec<(OsString, Stat)>;

impl Listing {
    pub(super) fn take(remote: &Remote, probe: &Probe, stop: &CancellationToken) -> Result<Self> {
        // `find` says nothing of a command that was killed. `-depth` puts a folder after its entries, and rules out
        // `-prune`.
        let unless_killed = r#"; [ $? -le 1 ] || { echo "find: .: a command was killed" >&2; exit 1; }"#;
        let mut script = Script::new("export describe=");
        script.joined(format!(r#"{STAT} "$@"{unless_killed}"#)).text(" walk=");
        script
            .joined(format!(r#"find "$@" -depth -exec sh -c 'eval "$describe"' sh {{}} +{unless_killed}"#))
            .text("\n");
        script.append(&probe.find_top_entries()).text(r#" -exec sh -c 'eval "$walk"' sh {} +"#).text("\n");
        script.text(&format!("status=$?; {STAT} . && exit $status"));
        let ((listing, code), errors) = remote.run(&[script], stop, |session| {
            let mut records = BufWriter::new(tempfile::tempfile().context("cannot create a temporary file")?);
            let (mut record, mut bytes, mut root, mut folders_changed) = (Vec::new(), 0_u64, None, None);
            while let Some((path, stat)) = read_record(session, &mut record)? {
                root = path.as_os_str().is_empty().then_some(stat);
                match stat.kind() {
                    FileType::RegularFile => bytes = bytes.saturating_add(stat.size),
                    FileType::Directory => folders_changed = folders_changed.max(stat.ctime),
                    _ => {}
                }
                records.write_all(&record).context("cannot write a temporary file")?;
            }
            let records = records.into_inner().context("cannot write a temporary file")?;
            let listing = root.map(|root| Self { records, errors: String::new(), bytes, root, folders_changed });
            Ok((listing, session.end_step()?))
        })?;
        let failure = || format!("cannot list the volume: status {code}: {:?}", clip(errors.trim(), 600));
        // One says that some entry could not be read, and the errors name it.
        ensure!(code == 0 || (code == 1 && !errors.is_empty()), failure());
        let listing = listing.with_context(failure)?;
        ensure!(!errors.lines().any(|line| line.starts_with("find: .: ")), failure());
        Ok(Self { errors, ..listing })
    }

    /// Names what could not be listed. Says whether anything vanished meanwhile.
    pub(super) fn report(&self, tally: &Tally) -> bool {
        let mut vanished = false;
        for line in self.errors.lines() {
            let (place, cause) = line.rsplit_once(": ").unwrap_or(("", line));
            let path = place.find("./").map_or(place, |start| &place[start + 2..]).trim_end_matches('\'');
            match cause {
                cause if means_gone(cause) => vanished = true,
                "Permission denied" if path == "lost+found" => {}
                _ => tally.fail(path.as_ref(), clip(&cause.escape_debug().to_string(), 200)),
            }
        }
        if self.errors.len() + 1 >= ERROR_BYTES {
            tally.fail(".".as_ref(), "more of it could not be listed than can be named");
        }
        vanished
    }

    pub(super) fn each_entry(&self, mut visit: impl FnMut(&Path, Stat) -> Result<()>) -> Result<()> {
        let (mut records, mut record) = (BufReader::new(&self.records), Vec::new());
        records.rewind()?;
        while let Some((path, stat)) = read_record(&mut records, &mut record)? {
            visit(path, stat)?;
        }
        Ok(())
    }

    /// Visits each folder after those below it, and the top one last.
    pub(super) fn each_folder(&self, mut visit: impl FnMut(&Path, Entries) -> Result<()>) -> Result<()> {
        let mut open = HashMap::<PathBuf, Entries>::new();
        self.each_entry(|path, stat| {
            if stat.kind() == FileType::Directory {
                let mut entries = open.remove(path).unwrap_or_default();
                entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
                // A name that is renamed over during the listing may be listed twice.
                entries.dedup_by(|one, other| one.0 == other.0);
                visit(path, entries)?;
            }
            let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
            let entries = open.entry(folder.to_owned()).or_default();
            ensure!(
                entries.len() < MAX_ENTRIES,
                "{folder:?} has over {MAX_ENTRIES} entries; spread them over several folders"
            );
            entries.push((name.to_owned(), stat));
            Ok(())
        })
    }
}
