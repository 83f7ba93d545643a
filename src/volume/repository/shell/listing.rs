//! Lists a volume with `find` and `stat`. The listing is kept on disk, and read folder by folder.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;

use super::exec::Shell;
use super::probe::Probe;
use super::script::{ERROR_BYTES, Script};
use crate::api::clip;
use crate::volume::repository::local::folder::MAX_ENTRIES;
use crate::volume::repository::progress::Progress;
use crate::volume::repository::stat::Stat;

/// A name may hold a line break, but never two slashes. Only `%y` and `%z` show the fraction of a second.
pub(crate) const STAT: &str = "stat -c '%f %u %g %s %i %d %h %t %T %Y %y %Z %z %n//'";
const END: &[u8] = b"//\n";
/// The words before the name. `%y` and `%z` are three each.
const WORDS: usize = 17;
const FILE_BUFFER_BYTES: usize = 256 << 10;

/// Reads the next entry that [`STAT`] has printed into `record`. Gives its path in the volume.
pub(crate) fn read_record<'a>(from: &mut impl BufRead, record: &'a mut Vec<u8>) -> Result<Option<(&'a Path, Stat)>> {
    record.clear();
    while !record.ends_with(END) && from.read_until(b'\n', record)? > 0 {}
    if record.is_empty() {
        return Ok(None);
    }
    let malformed = || format!("`stat` in the helper pod printed {:?}", clip(&String::from_utf8_lossy(record), 300));
    parse(record).map(Some).with_context(malformed)
}

fn parse(record: &[u8]) -> Option<(&Path, Stat)> {
    let (numbers, name) =
        record.strip_suffix(END)?.split_at_checked(memchr::memchr_iter(b' ', record).nth(WORDS - 1)? + 1)?;
    let mut words = str::from_utf8(numbers).ok()?.split_ascii_whitespace();
    let mut word = || words.next();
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
    Some((
        in_volume(name),
        Stat { mode, uid, gid, size, inode, device, links, target_device, mtime, ctime, born: None },
    ))
}

/// Whether a command's error says that an entry has vanished.
pub(crate) fn means_gone(error: &str) -> bool {
    error.ends_with("No such file or directory") || error.ends_with("Not a directory")
}

/// Without the `./` that commands print.
pub(crate) fn in_volume(printed: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if printed == b"." { b"" } else { printed.strip_prefix(b"./").unwrap_or(printed) }))
}

pub(crate) struct Listing {
    records: File,
    errors: String,
    /// The size of the files.
    pub bytes: u64,
    pub root: Stat,
    /// The latest change time of a folder. Each was read after the folder's entries.
    pub folders_changed: Option<Timestamp>,
    /// Of the folders' inodes and change times. If two listings agree in it, no entry came, went or moved between them.
    pub folders_hash: u64,
}

/// A folder's entries, in the byte order that restic keeps trees in.
pub(crate) type FolderListing = Vec<(OsString, Stat)>;

impl Listing {
    pub fn take(shell: &Shell, probe: &Probe, stop: &CancellationToken) -> Result<Self> {
        // `find` says nothing of a command that was killed. `-depth` puts a folder after its entries, and rules out
        // `-prune`. `xargs` takes a pipe's worth of names at a time, so that `find` goes on while `stat` runs.
        let fail = r#"{ echo "find: .: a command was killed" >&2; exit 1; }"#;
        let mut script = Script::new("set -o pipefail; export walk=");
        script.joined(format!(r#"find "$@" -depth -print0; [ $? -le 1 ] || {fail}"#)).text("\n");
        script.append(&probe.find_top_entries()).text(r#" -exec sh -c 'eval "$walk"' sh {} + | "#);
        // 123 says that `stat` failed for some entry.
        script.text(&format!("{{ xargs -0 -r -s 65536 {STAT} || [ $? = 123 ] || {fail}; }}\n"));
        script.text(&format!("status=$?; {STAT} . && exit $status"));
        let ((listing, code), errors) = shell.run(&[script], stop, |session| {
            let file = tempfile::tempfile().context("cannot create a temporary file")?;
            let (mut records, mut folders) = (BufWriter::with_capacity(FILE_BUFFER_BYTES, file), DefaultHasher::new());
            let (mut record, mut bytes, mut root, mut folders_changed) = (Vec::new(), 0_u64, None, None);
            while let Some((path, stat)) = read_record(session, &mut record)? {
                root = path.as_os_str().is_empty().then_some(stat);
                match stat.kind() {
                    FileType::RegularFile => bytes = bytes.saturating_add(stat.size),
                    FileType::Directory => {
                        folders_changed = folders_changed.max(stat.ctime);
                        (stat.id(), stat.ctime).hash(&mut folders);
                    }
                    _ => {}
                }
                records.write_all(&record).context("cannot write a temporary file")?;
            }
            let records = records.into_inner().context("cannot write a temporary file")?;
            let listing = root.map(|root| Self {
                records,
                errors: String::new(),
                bytes,
                root,
                folders_changed,
                folders_hash: folders.finish(),
            });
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
    pub fn report(&self, progress: &Progress) -> bool {
        let mut vanished = false;
        for line in self.errors.lines() {
            let (subject, cause) = line.rsplit_once(": ").unwrap_or(("", line));
            let path = subject.find("./").map_or(subject, |start| &subject[start + 2..]).trim_end_matches('\'');
            match cause {
                cause if means_gone(cause) => vanished = true,
                "Permission denied" if path == "lost+found" => {}
                _ => progress.fail(path.as_ref(), clip(&cause.escape_debug().to_string(), 200)),
            }
        }
        if self.errors.len() + 1 >= ERROR_BYTES {
            progress.fail(".".as_ref(), "more of it could not be listed than can be named");
        }
        vanished
    }

    fn each_entry(&self, mut visit: impl FnMut(&Path, Stat) -> Result<()>) -> Result<()> {
        let (mut records, mut record) = (BufReader::with_capacity(FILE_BUFFER_BYTES, &self.records), Vec::new());
        records.rewind()?;
        while let Some((path, stat)) = read_record(&mut records, &mut record)? {
            visit(path, stat)?;
        }
        Ok(())
    }

    /// Visits each folder after those below it, and the top one last.
    pub fn each_folder(&self, mut visit: impl FnMut(&Path, &Stat, FolderListing) -> Result<()>) -> Result<()> {
        let mut open = HashMap::<OsString, FolderListing>::new();
        self.each_entry(|path, stat| {
            if stat.kind() == FileType::Directory {
                let mut entries = open.remove(path.as_os_str()).unwrap_or_default();
                entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
                // A name that is renamed over during the listing may be listed twice.
                entries.dedup_by(|one, other| one.0 == other.0);
                visit(path, &stat, entries)?;
            }
            let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
            let entries = open.entry(folder.into()).or_default();
            ensure!(
                entries.len() < MAX_ENTRIES,
                "{folder:?} has over {MAX_ENTRIES} entries; spread them over several folders"
            );
            entries.push((name.to_owned(), stat));
            Ok(())
        })
    }
}
