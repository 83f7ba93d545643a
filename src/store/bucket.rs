//! The few things that Ark does to a bucket, by key, with errors that say what to do next.

use std::fmt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{
    Error, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions, PutPayload, TagSet,
};

use super::error::{Damage, NoCredentials, NoResponse, Refusal};
use super::versions::Versions;
use crate::api::{ObjectLock, ObjectLockStatus};

/// The least that S3 accepts for a part. Two are in memory at a time.
const PART_BYTES: usize = 5 << 20;

pub(super) struct Bucket {
    /// Rooted at the location's prefix, as are the two below.
    pub objects: Arc<dyn ObjectStore>,
    pub multipart: Option<Arc<dyn MultipartStore>>,
    pub signer: Option<Arc<dyn Signer>>,
    /// Set if the bucket is a folder.
    pub folder: Option<Folder>,
    /// Set if it is of a kind that can keep versions.
    pub versions: Option<Versions>,
    pub lock: Option<ObjectLock>,
    /// What the location's status says of its locks, if that is about the present spec.
    pub last_renewal: Option<ObjectLockStatus>,
    /// Set if `objects` shows the bucket as it was then.
    pub as_of: Option<Timestamp>,
    pub tags: TagSet,
    pub part_bytes: usize,
    /// Where it is, for messages.
    pub address: String,
}

pub(super) struct Folder {
    /// What stands for the bucket. While it is missing, the store is not empty but absent.
    pub base: PathBuf,
    /// `base` and the prefix.
    pub root: PathBuf,
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

impl Bucket {
    /// One that can do no more than hold objects.
    pub(super) fn new(objects: Arc<dyn ObjectStore>, address: String) -> Self {
        Self {
            objects,
            multipart: None,
            signer: None,
            folder: None,
            versions: None,
            lock: None,
            last_renewal: None,
            as_of: None,
            tags: TagSet::default(),
            part_bytes: PART_BYTES,
            address,
        }
    }

    pub(super) fn versions(&self) -> Result<&Versions> {
        self.versions.as_ref().with_context(|| format!("{self} keeps no versions"))
    }

    /// Makes a folder that is not there yet, for its owner alone: backups hold Secrets.
    pub(super) fn create_folder(&self) -> Result<()> {
        let Some(Folder { base, .. }) = &self.folder else { return Ok(()) };
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(base);
        created.with_context(|| format!("cannot create the folder {}", base.display()))
    }

    pub(super) fn require_folder(&self) -> Result<()> {
        let Some(Folder { base, .. }) = &self.folder else { return Ok(()) };
        ensure!(base.is_dir(), "there is no folder {}; check the path, and that its volume is mounted", base.display());
        Ok(())
    }

    /// Starts reading a file. `None` means that the bucket is there and the file is not.
    pub(super) async fn open(&self, key: &str) -> Result<Option<GetResult>> {
        match self.objects.get(&path(key)?).await {
            Ok(found) => Ok(Some(found)),
            Err(error) if is_missing_file(&error) => self.require_folder().map(|()| None),
            Err(error) => Err(self.explain("read", key, error)),
        }
    }

    /// A whole file of at most `limit` bytes.
    pub(super) async fn get(&self, key: &str, limit: u64) -> Result<Option<Bytes>> {
        let Some(found) = self.open(key).await? else { return Ok(None) };
        ensure!(found.meta.size <= limit, "{key} in {self} is past the limit of {limit} bytes");
        found.bytes().await.map(Some).map_err(|error| self.explain("read", key, error))
    }

    pub(super) async fn size(&self, key: &str) -> Result<Option<u64>> {
        match self.objects.head(&path(key)?).await {
            Ok(meta) => Ok(Some(meta.size)),
            Err(error) if is_missing_file(&error) => Ok(None),
            Err(error) => Err(self.explain("read", key, error)),
        }
    }

    pub(super) async fn put(&self, key: &str, content: PutPayload) -> Result<()> {
        let options = PutOptions { tags: self.tags.clone(), ..PutOptions::default() };
        let written = self.objects.put_opts(&path(key)?, content, options).await;
        written.map(drop).map_err(|error| self.explain("write", key, error))
    }

    /// Writes a file unless it exists, and says whether it did. After a lost response, the retry finds the file.
    pub(super) async fn create(&self, key: &str, content: PutPayload) -> Result<bool> {
        let options = PutOptions { mode: PutMode::Create, tags: self.tags.clone(), ..PutOptions::default() };
        match self.objects.put_opts(&path(key)?, content, options).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(self.explain("write", key, error)),
        }
    }

    /// A file that is already gone is no error.
    pub(super) async fn delete(&self, key: &str) -> Result<()> {
        match self.objects.delete(&path(key)?).await {
            Err(error) if !is_missing_file(&error) => Err(self.explain("delete", key, error)),
            _ => Ok(()),
        }
    }

    /// Deletes a file that does no harm if it stays.
    pub(super) async fn try_delete(&self, key: &str) {
        if let Err(error) = self.delete(key).await {
            tracing::warn!("{error:#}");
        }
    }

    /// Removes a directory whose files were deleted, with the hidden ones that killed writers left in it.
    pub(super) async fn remove_directory(&self, key: &str) {
        if let Some(folder) = &self.folder {
            tokio::fs::remove_dir_all(folder.root.join(key)).await.ok();
        }
    }

    pub(super) async fn remove_directory_if_empty(&self, key: &str) {
        if let Some(folder) = &self.folder {
            tokio::fs::remove_dir(folder.root.join(key)).await.ok();
        }
    }

    /// Every file under a folder, at any depth.
    pub(super) fn list<'a>(&'a self, folder: &'a str) -> Result<BoxStream<'a, Result<ObjectMeta>>> {
        self.require_folder()?;
        Ok(self.objects.list(Some(&path(folder)?)).map_err(move |error| self.explain("list", folder, error)).boxed())
    }

    pub(super) async fn files(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        self.list(folder)?.try_collect().await
    }

    /// The names of the folders directly under one.
    pub(super) async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.require_folder()?;
        let listed = self.objects.list_with_delimiter(Some(&path(folder)?)).await;
        let listed = listed.map_err(|error| self.explain("list", folder, error))?;
        Ok(listed.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    /// `None` if this store cannot sign.
    pub(super) async fn sign(&self, key: &str, lifetime: Duration) -> Result<Option<String>> {
        let Some(signer) = &self.signer else { return Ok(None) };
        let url = signer.signed_url(http::Method::GET, &path(key)?, lifetime).await;
        Ok(Some(url.map_err(|error| self.explain("sign a URL for", key, error))?.into()))
    }

    pub(super) fn explain(&self, action: &str, key: &str, error: Error) -> anyhow::Error {
        describe(action, &if key.is_empty() { self.to_string() } else { format!("{key} in {self}") }, &error)
    }
}

/// The error of a request that was made through [`super::Store::objects`]. A file that is not there is [`Damage`].
pub(crate) fn explain(action: &str, key: &str, error: Error) -> anyhow::Error {
    if is_missing_file(&error) { anyhow!(Damage(format!("{key} is missing"))) } else { describe(action, key, &error) }
}

/// Keeps only the innermost cause: each layer of the library's errors repeats the ones below it.
fn describe(action: &str, what: &str, error: &Error) -> anyhow::Error {
    let cause = root_cause(error);
    let cause = cause.trim_start_matches("Server returned non-2xx status code: ").trim_end_matches([':', '.', ' ']);
    let advice = advice(error, cause).map(|advice| format!("; {advice}")).unwrap_or_default();
    let message = format!("cannot {action} {what}: {cause}{advice}");
    if got_no_response(error, cause) { anyhow!(NoResponse(message)) } else { anyhow!(message) }
}

fn got_no_response(error: &Error, cause: &str) -> bool {
    let is_gateways = matches!(cause.get(..3), Some("502" | "504"));
    let was_sent = |error: &HttpError| error.kind() != HttpErrorKind::Connect;
    let broke_off = causes(error).filter_map(|cause| cause.downcast_ref::<HttpError>()).any(was_sent);
    is_gateways || (broke_off && !causes(error).any(|cause| cause.is::<Refusal>()))
}

/// Keys are taken as they are. `Path::from` would escape them, and listings would not match.
pub(super) fn path(key: &str) -> Result<Path> {
    Ok(Path::parse(key)?)
}

fn causes(error: &Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |error| error.source())
}

fn root_cause(error: &Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

fn is_missing_bucket(cause: &str) -> bool {
    cause.contains("NoSuchBucket") || cause.contains("ContainerNotFound")
}

fn is_missing_file(error: &Error) -> bool {
    let cause = root_cause(error);
    matches!(error, Error::NotFound { .. }) && !is_missing_bucket(&cause) || cause.starts_with("Not a directory")
}

/// Ends the error of a `filesystem` location whose files are closed to Ark.
pub(crate) const FOLDER_ADVICE: &str = "check the owner and mode of the location's folder";

fn advice(error: &Error, cause: &str) -> Option<&'static str> {
    if causes(error).any(|cause| cause.is::<NoCredentials>()) {
        return None;
    }
    let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    Some(if is_missing_bucket(cause) {
        "create the bucket, or correct its name"
    } else if says(&["Expired"]) {
        "the credentials have expired; renew them"
    } else if says(&["Quota", "quota", "StorageFull", "Insufficient Storage", "No space left"]) {
        "the store is full; free some space or raise its quota"
    } else if says(&["WORM", "ObjectLocked", "Immutab", "retention"]) {
        "an object lock holds it; try again when the lock has run out"
    } else if says(&["not valid for name"]) {
        "use an address that the certificate lists in its subjectAltName, or issue one that lists this address"
    } else if says(&["certificate expired"]) {
        "renew the store's certificate"
    } else if says(&["CaUsedAsEndEntity"]) {
        "the store's certificate is self-signed; give it in objectStorage.caCert"
    } else if says(&["certificate"]) {
        "if a private authority signed the store's certificate, give it in objectStorage.caCert"
    } else if says(&["Permission denied (os error"]) {
        FOLDER_ADVICE
    } else if says(&["region"]) {
        "set the bucket's region in the location's config"
    } else if matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. })
        || says(&["401 ", "403 ", "InvalidAuthenticationInfo"])
    {
        "check the credentials and what they are allowed to do"
    } else if says(&["Connection refused", "lookup address", "timed out", "deadline has elapsed", "unreachable"]) {
        "check the store's address, and that it can be reached from here"
    } else {
        return None;
    })
}
