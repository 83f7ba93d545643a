//! Random access to a stored file, decrypting on the way. Plain text never reaches a disk.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};

use super::Keys;

/// age authenticates this much plain text at a time, so this is the reach of one damaged byte.
pub(super) const CHUNK: u64 = 64 << 10;

type ReadAt = dyn Fn(u64, &mut [u8]) -> io::Result<usize> + Send + Sync;

pub(super) trait Stream: Read + Seek + Send {}
impl<T: Read + Seek + Send> Stream for T {}

pub(crate) struct Source {
    start: Cursor,
    keys: Option<Keys>,
    /// Kept between reads, since opening an encrypted stream costs a key exchange.
    idle: Mutex<Option<Box<dyn Stream>>>,
}

impl Source {
    /// Reads `size` stored bytes through `read_at`, and decrypts them if `keys` are given.
    pub(crate) fn new(
        size: u64,
        keys: Option<Keys>,
        read_at: impl Fn(u64, &mut [u8]) -> io::Result<usize> + Send + Sync + 'static,
    ) -> Self {
        Self { start: Cursor { read_at: Arc::new(read_at), size, position: 0 }, keys, idle: Mutex::default() }
    }

    pub(crate) fn from_file(file: File, keys: Option<Keys>) -> Result<Self> {
        Ok(Self::new(file.metadata()?.len(), keys, move |offset, buffer| file.read_at(buffer, offset)))
    }

    /// The whole content, in order.
    pub(crate) fn reader(&self) -> Result<Box<dyn Read + Send>> {
        Ok(self.open()?)
    }

    pub(super) fn stored_size(&self) -> u64 {
        self.start.size
    }

    pub(super) fn open(&self) -> Result<Box<dyn Stream>> {
        let stored = self.start.clone();
        Ok(match &self.keys {
            Some(keys) => Box::new(keys.decrypt(stored)?),
            None => Box::new(stored),
        })
    }

    pub(super) fn read_exact(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(offset, size, &mut bytes)?;
        ensure!(bytes.len() as u64 == size, "the file is cut short");
        Ok(bytes)
    }

    /// Up to `size` bytes, ending early at damage.
    pub(super) fn read_intact(&self, offset: u64, size: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.read_into(offset, size, &mut bytes).ok();
        bytes
    }

    fn read_into(&self, offset: u64, size: u64, bytes: &mut Vec<u8>) -> Result<()> {
        ensure!(offset < self.stored_size(), "the file is cut short");
        let mut idle = crate::threads::lock(&self.idle);
        let mut stream = idle.take().map_or_else(|| self.open(), Ok)?;
        // Asked for the very start of a chunk, age first checks the last one, which a truncated file lacks.
        if offset.is_multiple_of(CHUNK) {
            stream.seek(SeekFrom::Start(offset + 1))?;
        }
        stream.seek(SeekFrom::Start(offset))?;
        bytes.reserve_exact(size.min(self.stored_size() - offset) as usize);
        stream.by_ref().take(size).read_to_end(bytes)?;
        // A stream that failed is not put back: its state is unknown.
        *idle = Some(stream);
        Ok(())
    }
}

#[derive(Clone)]
struct Cursor {
    read_at: Arc<ReadAt>,
    size: u64,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size || buffer.is_empty() {
            return Ok(0);
        }
        let count = (self.read_at)(self.position, buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.size.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
