//! Streams one file into a bucket, hashing it on the way. One part is in flight while the next fills.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{MultipartId, MultipartUpload, ObjectStoreExt, PutMultipartOptions, PutPayload, PutPayloadMut};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::task::AbortOnDropHandle;

use super::bucket::{self, Bucket};
use super::commit_record::FileRecord;
use super::layout::UPLOAD_SUFFIX;
use crate::archive::Keys;
use crate::threads::lock;

const BLOCK_BYTES: usize = 256 << 10;

pub(super) struct Upload {
    bucket: Arc<Bucket>,
    path: Path,
    buffer: PutPayloadMut,
    hasher: Sha256,
    size: u64,
    /// Set once the file has outgrown one part.
    parts: Option<Parts>,
}

enum Parts {
    /// Driven by ID, so that another process can abort the upload if this one is killed.
    Cloud(CloudParts),
    Folder(Box<dyn MultipartUpload>),
}

struct CloudParts {
    store: Arc<dyn MultipartStore>,
    id: MultipartId,
    sent: Vec<PartId>,
    sending: Option<AbortOnDropHandle<object_store::Result<PartId>>>,
}

impl Upload {
    pub(super) fn new(bucket: &Arc<Bucket>, key: &str) -> Result<Self> {
        let (bucket, path) = (bucket.clone(), bucket::path(key)?);
        Ok(Self { bucket, path, buffer: empty_buffer(), hasher: Sha256::new(), size: 0, parts: None })
    }

    pub(super) async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        while !bytes.is_empty() {
            // Some stores want all parts but the last to be of one size.
            let (now, later) = bytes.split_at(bytes.len().min(self.bucket.part_bytes - self.buffer.content_length()));
            self.buffer.extend_from_slice(now);
            bytes = later;
            if self.buffer.content_length() == self.bucket.part_bytes {
                self.send_part().await?;
            }
        }
        Ok(())
    }

    pub(super) async fn finish(&mut self) -> Result<FileRecord> {
        if self.parts.is_none() {
            let content = self.take_buffer();
            self.bucket.put(self.path.as_ref(), content).await?;
        } else {
            self.complete().await?;
        }
        let name = self.path.filename().unwrap_or_default().to_owned();
        Ok(FileRecord { name, size: self.size, sha256: hex::encode(self.hasher.finalize_reset()) })
    }

    /// Drops the parts sent so far. If that fails the note stays, for a sweep to try again.
    pub(super) async fn abort(&mut self) {
        match self.parts.take() {
            Some(Parts::Cloud(CloudParts { store, id, sending, .. })) => {
                drop(sending);
                if store.abort_multipart(&self.path, &id).await.is_ok() {
                    self.bucket.try_delete(&self.note()).await;
                }
            }
            Some(Parts::Folder(mut upload)) => drop(upload.abort().await),
            None => {}
        }
    }

    async fn send_part(&mut self) -> Result<()> {
        if self.parts.is_none() {
            self.start().await?;
        }
        let part = self.take_buffer();
        let sent = match &mut self.parts {
            Some(Parts::Cloud(parts)) => parts.send(&self.path, part).await,
            Some(Parts::Folder(upload)) => upload.put_part(part).await,
            None => Ok(()),
        };
        sent.map_err(|error| self.failed(error))
    }

    async fn start(&mut self) -> Result<()> {
        let Some(store) = self.bucket.multipart.clone() else {
            let upload = self.bucket.objects.put_multipart(&self.path).await;
            self.parts = Some(Parts::Folder(upload.map_err(|error| self.failed(error))?));
            return Ok(());
        };
        let options = PutMultipartOptions { tags: self.bucket.tags.clone(), ..PutMultipartOptions::default() };
        let id = store.create_multipart_opts(&self.path, options).await.map_err(|error| self.failed(error))?;
        self.parts = Some(Parts::Cloud(CloudParts { store, id: id.clone(), sent: Vec::new(), sending: None }));
        let note = self.note();
        self.bucket.put(&note, id.into()).await
    }

    async fn complete(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.send_part().await?;
        }
        let completed = match &mut self.parts {
            Some(Parts::Cloud(parts)) => parts.complete(&self.path).await,
            Some(Parts::Folder(upload)) => upload.complete().await.map(drop),
            None => Ok(()),
        };
        // When the response to a completion is lost, the retry finds no such upload although the file is whole.
        if let Err(error) = completed
            && self.bucket.size(self.path.as_ref()).await.ok().flatten() != Some(self.size)
        {
            return Err(self.failed(error));
        }
        self.parts = None;
        let note = self.note();
        self.bucket.try_delete(&note).await;
        Ok(())
    }

    fn take_buffer(&mut self) -> PutPayload {
        std::mem::replace(&mut self.buffer, empty_buffer()).freeze()
    }

    fn note(&self) -> String {
        format!("{}{UPLOAD_SUFFIX}", self.path)
    }

    fn failed(&self, error: object_store::Error) -> anyhow::Error {
        self.bucket.explain("write", self.path.as_ref(), error)
    }
}

impl CloudParts {
    async fn send(&mut self, path: &Path, part: PutPayload) -> object_store::Result<()> {
        self.await_part().await?;
        let (store, path, id, number) = (self.store.clone(), path.clone(), self.id.clone(), self.sent.len());
        let task = tokio::spawn(async move { store.put_part(&path, &id, number, part).await });
        self.sending = Some(AbortOnDropHandle::new(task));
        Ok(())
    }

    async fn complete(&mut self, path: &Path) -> object_store::Result<()> {
        self.await_part().await?;
        self.store.complete_multipart(path, &self.id, self.sent.clone()).await.map(drop)
    }

    async fn await_part(&mut self) -> object_store::Result<()> {
        if let Some(sending) = self.sending.take() {
            self.sent.push(sending.await??);
        }
        Ok(())
    }
}

fn empty_buffer() -> PutPayloadMut {
    PutPayloadMut::new().with_block_size(BLOCK_BYTES)
}

/// Aborts the upload that a dead process noted at `note`. Its parts take up space although no listing shows them.
pub(super) async fn abort_noted(bucket: &Bucket, note: &str) -> Result<()> {
    let (Some(store), Some(key)) = (&bucket.multipart, note.strip_suffix(UPLOAD_SUFFIX)) else { return Ok(()) };
    let Some(id) = bucket.get(note, 4096).await? else { return Ok(()) };
    let id = String::from_utf8(id.into()).map_err(|_| anyhow!("{note} in {bucket} is not an upload ID"))?;
    match store.abort_multipart(&bucket::path(key)?, &id).await {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(bucket.explain("abort the upload of", key, error)),
    }
}

pub(super) async fn open(path: &std::path::Path) -> Result<tokio::fs::File> {
    tokio::fs::File::open(path).await.with_context(|| format!("cannot read {}", path.display()))
}

/// Uploads `content`, encrypted if `keys` have recipients.
pub(super) async fn send(mut upload: Upload, keys: &Keys, mut content: impl AsyncRead + Unpin) -> Result<FileRecord> {
    let sent = async {
        let outbox = Outbox::default();
        let mut sealed = keys.encrypt(outbox.clone())?;
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = content.read(&mut buffer).await? {
            sealed.write_all(&buffer[..count])?;
            upload.write(&outbox.take()).await?;
        }
        sealed.finish()?;
        upload.write(&outbox.take()).await?;
        upload.finish().await
    };
    let sent = sent.await;
    upload.abort().await;
    sent
}

/// Collects what a blocking writer emits until the uploader takes it. age gives no access to the writer that it wraps.
#[derive(Clone, Default)]
pub(super) struct Outbox(Arc<Mutex<Vec<u8>>>);

impl Outbox {
    pub(super) fn take(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Write for Outbox {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
