//! Tar entries, written repeatably and read without trust.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use tar::{EntryType, Header};

use super::limits::{self, Head};
use super::{Entry, path};

pub(super) const BLOCK: u64 = 512;
/// What may precede an entry's content. The tar crate reads long names and PAX records whole, whatever their size.
const MAX_HEADER_BYTES: u64 = 64 << 10;

/// A run of entries with no end marker, so that runs can be joined.
pub(super) struct Run(tar::Builder<Vec<u8>>);

impl Run {
    pub(super) fn new() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }

    pub(super) fn append(&mut self, path: &str, content: &[u8]) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Regular);
        header.set_size(content.len() as u64);
        // Secrets are among the files.
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        self.0.append_data(&mut header, path, content)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.0.get_ref()
    }
}

/// Hands each object of a tar stream to `visit`. Links, devices, paths that lead
/// outside and oversized entries are refused from their headers.
pub(super) fn walk(input: impl Read, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Limited { input, allowance: &allowance });
    let mut totals = limits::Totals::default();
    for file in archive.entries()? {
        let mut file = file.map_err(unreadable)?;
        let name = String::from_utf8_lossy(&file.path_bytes()).into_owned();
        allowance.set(limits::MAX_OBJECT_BYTES);
        let entry = read(&mut file, &name).with_context(|| format!("entry {name:?}"))?;
        totals.add(entry.is_some().into(), BLOCK + file.size())?;
        entry.map(&mut visit).transpose()?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

/// The tar crate quotes the bytes that it cannot parse, and those may be a Secret's.
fn unreadable(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::Other => anyhow::anyhow!("a tar header is malformed or cut short"),
        _ => error.into(),
    }
}

fn read(file: &mut tar::Entry<'_, impl Read>, name: &str) -> Result<Option<Entry>> {
    let parts = path::parts(name)?;
    let size = file.size();
    match file.header().entry_type() {
        EntryType::Regular => limits::check_size(size)?,
        EntryType::Directory if size == 0 => return Ok(None),
        EntryType::Symlink | EntryType::Link => bail!("it is a link, which no backup holds"),
        _ => bail!("it is not a regular file"),
    }
    let key = path::key(&parts)?;
    let mut json = Vec::with_capacity(size as usize);
    file.read_to_end(&mut json)?;
    ensure!(json.len() as u64 == size, "it is cut short");
    let Some(mut key) = key else { return Ok(None) };
    if key.name.contains(path::HASH_MARK) {
        let name = Head::parse(&json)?.metadata.name;
        ensure!(path::file_stem(&name) == key.name, "the content disagrees with its path: it names {name:?}");
        key.name = name;
    }
    Ok(Some(Entry { key, json: json.into() }))
}

/// A reader that fails once its allowance is spent.
struct Limited<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        let spent = || io::Error::new(io::ErrorKind::InvalidData, "a tar header is past the limit of 64 KiB");
        self.allowance.set(left.ok_or_else(spent)?);
        Ok(count)
    }
}
