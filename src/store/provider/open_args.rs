//! What every provider is given to open a bucket with.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use object_store::ObjectStore;
use object_store::multipart::MultipartStore;
use object_store::prefix::PrefixStore;
use object_store::signer::Signer;

use super::config::{AMBIENT, CREDENTIALS_FILE, Config, Variables};
use crate::api::BackupStorageLocationSpec;
use crate::store::bucket::{self, Bucket};
use crate::store::layout;
use crate::store::versions::{VersionApi, Versions};
use crate::text;

/// A valid location with all that it refers to.
pub(in crate::store) struct Access<'a> {
    pub spec: &'a BackupStorageLocationSpec,
    /// The text of the credentials file.
    pub credentials: Option<String>,
    /// Whether the user's own machine supplied that file and the config. Only then may the file name a command to run.
    pub direct: bool,
    /// PEM certificates to trust beside the system's.
    pub authorities: Option<String>,
    /// S3's SSE-C key, if a Secret holds it.
    pub customer_key: Option<Vec<u8>>,
    pub environment: &'a Variables,
    pub stores_dir: &'a Path,
}

impl Access<'_> {
    pub(super) fn config(&self) -> Config<'_> {
        Config::of(self.spec)
    }

    pub(super) fn credentials_file(&self) -> Result<Option<String>> {
        match self.config().get(CREDENTIALS_FILE) {
            Some(path) => text::read(path).map(Some),
            None => Ok(self.credentials.clone()),
        }
    }

    /// Fails unless the location asks for the identity of the machine that it runs on.
    pub(super) fn require_ambient(&self, variables: &str) -> Result<()> {
        ensure!(
            self.config().is_on(AMBIENT),
            "there are no credentials; put a credentials file in the Secret cloud-credentials under the key cloud, or in \
             direct mode set {variables}; to use the machine's own cloud identity, set the config key {AMBIENT}=true"
        );
        Ok(())
    }

    pub(super) fn bucket<T>(
        &self,
        store: T,
        versions: impl VersionApi + 'static,
        scheme: &str,
        endpoint: Option<&str>,
    ) -> Result<Bucket>
    where
        T: ObjectStore + MultipartStore + Signer,
    {
        let prefix = prefix(self.spec)?;
        let url = format!("{scheme}://{}/{prefix}", bucket_name(self.spec));
        let at = endpoint.map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
        let versions = Some(Versions::new(versions, &prefix));
        let store = Arc::new(PrefixStore::new(store, prefix));
        let bucket = Bucket::new(store.clone(), format!("{}{at}", url.trim_end_matches('/')));
        let lock = self.spec.object_lock.clone();
        Ok(Bucket { multipart: Some(store.clone()), signer: Some(store), versions, lock, ..bucket })
    }
}

pub(super) fn bucket_name(spec: &BackupStorageLocationSpec) -> &str {
    spec.object_storage.bucket.trim().trim_matches('/')
}

pub(super) fn prefix(spec: &BackupStorageLocationSpec) -> Result<object_store::path::Path> {
    let given = &spec.object_storage.prefix;
    let parts: Vec<_> = given.trim().split('/').filter(|part| !part.is_empty()).collect();
    bucket::path(&parts.join("/"))
        .map_err(|_| anyhow::anyhow!("objectStorage.prefix {given:?} cannot hold \".\", \"..\" or control characters"))
}

pub(super) fn check_bucket_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "objectStorage.bucket is required");
    ensure!(!name.contains('/'), "objectStorage.bucket {name:?} contains a slash; put folders in objectStorage.prefix");
    ensure!(layout::check_name(name).is_ok(), "objectStorage.bucket {name:?} is not the name of a bucket");
    Ok(())
}
