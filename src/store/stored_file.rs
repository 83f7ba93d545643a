//! One file in a bucket, and the ways to read it.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use super::commit_record::FileRecord;
use super::{Damage, Store, bucket};
use crate::archive::{Keys, Source, sha256};
use crate::threads::lock;

/// For files that are read into memory. The results of two million objects take a fifth of it.
const MAX_SMALL_BYTES: u64 = 256 << 20;
/// The least that a ranged read fetches: age asks for its header byte by byte.
const READ_AHEAD: u64 = 128 << 10;

#[derive(Clone)]
pub(crate) struct StoredFile {
    pub(super) store: Store,
    pub(super) key: String,
    pub(super) encrypted: bool,
    /// What the commit record says of it.
    pub(super) expected: Option<FileRecord>,
}

impl StoredFile {
    pub(crate) fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }

    /// The hash that the commit record gives, if there is one.
    pub(crate) fn sha256(&self) -> Option<&str> {
        self.expected.as_ref().map(|expected| expected.sha256.as_str())
    }

    pub(crate) async fn size(&self) -> Result<u64> {
        self.store.bucket.size(&self.key).await?.ok_or_else(|| self.missing())
    }

    /// `None` if this store cannot sign.
    pub(crate) async fn signed_url(&self, lifetime: Duration) -> Result<Option<String>> {
        self.store.bucket.sign(&self.key, lifetime).await
    }

    /// The bytes as stored, unchecked.
    pub(crate) async fn stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let found = self.store.bucket.open(&self.key).await?.ok_or_else(|| self.missing())?;
        let (bucket, key) = (self.store.bucket.clone(), self.key.clone());
        Ok(found.into_stream().map_err(move |error| bucket.explain("read", &key, error)).boxed())
    }

    /// Copies the stored bytes to a nameless file under `scratch`, and checks them.
    pub(crate) async fn spool(&self, scratch: &Path) -> Result<std::fs::File> {
        let (file, intact) = self.spool_unchecked(scratch).await?;
        intact.map(|()| file)
    }

    /// The copy, and beside it whether it matches the commit record.
    pub(super) async fn spool_unchecked(&self, scratch: &Path) -> Result<(std::fs::File, Result<()>)> {
        let no_room = || format!("cannot copy {} to {}", self.name(), scratch.display());
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(scratch).with_context(no_room)?);
        let (mut stream, mut hasher, mut size) = (self.stream().await?, Sha256::new(), 0);
        let limit = self.expected.as_ref().map_or(u64::MAX, |expected| expected.size);
        while size <= limit
            && let Some(bytes) = stream.try_next().await?
        {
            hasher.update(&bytes);
            size += bytes.len() as u64;
            file.write_all(&bytes).await.with_context(no_room)?;
        }
        file.flush().await.with_context(no_room)?;
        let mut file = file.into_std().await;
        io::Seek::rewind(&mut file)?;
        Ok((file, self.compare(size, &hex::encode(hasher.finalize()))))
    }

    /// Reads all of it, to learn its size and hash.
    pub(super) async fn hash(&self) -> Result<FileRecord> {
        let (mut stream, mut hasher, mut size) = (self.stream().await?, Sha256::new(), 0);
        while let Some(bytes) = stream.try_next().await? {
            hasher.update(&bytes);
            size += bytes.len() as u64;
        }
        Ok(FileRecord { name: self.name().to_owned(), size, sha256: hex::encode(hasher.finalize()) })
    }

    /// The whole of a small file, checked and decrypted.
    pub(super) async fn read(&self) -> Result<Box<dyn Read + Send>> {
        let bytes = self.store.bucket.get(&self.key, MAX_SMALL_BYTES).await?.ok_or_else(|| self.missing())?;
        self.compare(bytes.len() as u64, &sha256(&bytes))?;
        Ok(match self.keys() {
            Some(keys) => {
                Box::new(keys.decrypt(Cursor::new(bytes)).with_context(|| format!("cannot read {}", self.name()))?)
            }
            None => Box::new(Cursor::new(bytes)),
        })
    }

    /// Reads by ranges, as they are asked for. The source blocks, so it belongs on a blocking thread.
    pub(super) async fn remote(&self) -> Result<Source> {
        let (size, path, runtime) = (self.size().await?, bucket::path(&self.key)?, Handle::current());
        let (bucket, window) = (self.store.bucket.clone(), Mutex::new((0, Bytes::new())));
        Ok(Source::new(size, self.keys(), move |offset, buffer| {
            let (start, held) = &mut *lock(&window);
            if !(*start..*start + held.len() as u64).contains(&offset) {
                let range = offset..size.min(offset + READ_AHEAD.max(buffer.len() as u64));
                let fetched = runtime.block_on(bucket.objects.get_range(&path, range));
                *held = fetched.map_err(|error| io::Error::other(bucket.explain("read", path.as_ref(), error)))?;
                *start = offset;
            }
            (&held[(offset - *start) as usize..]).read(buffer)
        }))
    }

    /// Set if the file is encrypted.
    pub(crate) fn keys(&self) -> Option<Keys> {
        self.encrypted.then(|| self.store.keys.clone())
    }

    pub(super) fn compare(&self, size: u64, sha256: &str) -> Result<()> {
        let Some(expected) = &self.expected else { return Ok(()) };
        let name = self.name();
        let damage = |how: &str| Damage(format!("{name} is damaged: {how}"));
        ensure!(size >= expected.size, damage(&format!("it is cut short, at {size} of {} bytes", expected.size)));
        ensure!(sha256 == expected.sha256, damage("its checksum does not match the commit record"));
        Ok(())
    }

    pub(super) fn missing(&self) -> anyhow::Error {
        anyhow!(Damage(format!("{} is missing from {}", self.key, self.store.bucket)))
    }
}
