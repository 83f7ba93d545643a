//! Turns a location's provider, config and credentials into a bucket.
//!
//! Config keys are Velero's. One that Ark does not act on is refused by name. Left without credentials, the cloud
//! clients would ask the machine's metadata service for its identity; here that happens only on request.

mod azure;
mod config;
mod folder;
mod gcs;
pub(super) mod plugin;
mod s3;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use object_store::ObjectStore;
use object_store::multipart::MultipartStore;
use object_store::prefix::PrefixStore;
use object_store::signer::Signer;

pub(super) use self::config::Variables;
use self::config::{AMBIENT, CREDENTIALS_FILE, Config};
pub(super) use self::s3::customer_key_secret;
use super::bucket::{self, Bucket, PART_BYTES};
use crate::api::BackupStorageLocationSpec;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provider {
    S3,
    Gcs,
    Azure,
    Folder,
}

/// A valid location with all that it refers to.
pub(super) struct Access<'a> {
    pub spec: &'a BackupStorageLocationSpec,
    /// The text of the credentials file.
    pub credentials: Option<String>,
    /// PEM certificates to trust beside the system's.
    pub authorities: Option<String>,
    /// S3's SSE-C key, if a Secret holds it.
    pub customer_key: Option<Vec<u8>>,
    pub environment: &'a Variables,
    pub stores_dir: &'a Path,
}

impl Provider {
    pub(super) fn of(spec: &BackupStorageLocationSpec) -> Result<Self> {
        Ok(match spec.provider.trim().to_ascii_lowercase().trim_start_matches("velero.io/") {
            "aws" => Self::S3,
            "gcp" => Self::Gcs,
            "azure" => Self::Azure,
            "filesystem" => Self::Folder,
            _ => bail!(
                "provider {:?} is not supported; use aws (for any S3 store), gcp, azure or filesystem, \
                 or a plugin's full name, such as velero.io/alibabacloud",
                spec.provider
            ),
        })
    }

    /// In direct mode, fills in what the provider's own tools would take from the environment.
    pub(super) fn complete_from(self, environment: &Variables, config: &mut BTreeMap<String, String>) {
        let defaults: &[(&str, &[&str])] = match self {
            Self::S3 => &[("s3Url", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])],
            Self::Azure => &[("storageAccountURI", &["AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"])],
            Self::Gcs | Self::Folder => &[],
        };
        for (key, variables) in defaults {
            if let Some(value) = environment.first(variables) {
                config.entry((*key).to_owned()).or_insert_with(|| value.to_owned());
            }
        }
    }

    /// In direct mode, the credentials file that the provider's own tools would read.
    pub(super) fn credentials_in_home(
        self,
        environment: &Variables,
        spec: &BackupStorageLocationSpec,
    ) -> Result<Option<String>> {
        match self {
            _ if !needs_default_secret(spec) => Ok(None),
            Self::S3 => s3::files_in_home(environment, Config::of(spec)),
            Self::Gcs => environment
                .file("GOOGLE_APPLICATION_CREDENTIALS", Some(".config/gcloud/application_default_credentials.json")),
            Self::Azure => environment.file("AZURE_CREDENTIALS_FILE", None),
            Self::Folder => Ok(None),
        }
    }
}

/// Whether a location that names no Secret has no other source of credentials either.
pub(super) fn needs_default_secret(spec: &BackupStorageLocationSpec) -> bool {
    let config = Config::of(spec);
    Provider::of(spec).is_ok_and(|provider| provider != Provider::Folder)
        && config.get(CREDENTIALS_FILE).is_none()
        && !config.is_on(AMBIENT)
}

pub(super) fn validate(spec: &BackupStorageLocationSpec) -> Vec<String> {
    let config = Config::of(spec);
    let mut checks = match Provider::of(spec) {
        _ if plugin::name(spec).is_some() => plugin::checks(spec),
        Ok(Provider::S3) => [cloud_checks(spec, s3::KEYS), s3::checks(spec)].into_iter().flatten().collect(),
        Ok(Provider::Gcs) => cloud_checks(spec, gcs::KEYS),
        Ok(Provider::Azure) => cloud_checks(spec, azure::KEYS),
        Ok(Provider::Folder) => folder::checks(spec),
        Err(error) => vec![Err(error)],
    };
    checks.push(prefix(spec).map(drop));
    if spec.credential.is_some() && config.get(CREDENTIALS_FILE).is_some() {
        checks.push(Err(anyhow::anyhow!("both credential and config.{CREDENTIALS_FILE} are set; keep one")));
    }
    checks.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect()
}

fn cloud_checks(spec: &BackupStorageLocationSpec, keys: &[config::Key]) -> Vec<Result<()>> {
    let mut checks = Config::of(spec).check(&[config::CLOUD_KEYS, keys].concat());
    checks.push(check_bucket_name(bucket_name(spec)));
    checks
}

fn check_bucket_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "objectStorage.bucket is required");
    ensure!(!name.contains('/'), "objectStorage.bucket {name:?} contains a slash; put folders in objectStorage.prefix");
    ensure!(super::layout::check_name(name).is_ok(), "objectStorage.bucket {name:?} is not the name of a bucket");
    Ok(())
}

pub(super) async fn open(access: &Access<'_>) -> Result<Bucket> {
    match Provider::of(access.spec)? {
        Provider::S3 => s3::open(access).await,
        Provider::Gcs => gcs::open(access),
        Provider::Azure => azure::open(access).await,
        Provider::Folder => folder::open(access),
    }
}

impl Access<'_> {
    fn config(&self) -> Config<'_> {
        Config::of(self.spec)
    }

    fn credentials_file(&self) -> Result<Option<String>> {
        match self.config().get(CREDENTIALS_FILE) {
            Some(path) => text::read(path).map(Some),
            None => Ok(self.credentials.clone()),
        }
    }

    /// Fails unless the location asks for the identity of the machine that it runs on.
    fn require_ambient(&self, variables: &str) -> Result<()> {
        ensure!(
            self.config().is_on(AMBIENT),
            "there are no credentials; put a credentials file in the Secret cloud-credentials under the key cloud, or in \
             direct mode set {variables}; to use the machine's own cloud identity, set the config key {AMBIENT}=true"
        );
        Ok(())
    }

    fn bucket<T>(&self, store: T, scheme: &str, endpoint: Option<&str>) -> Result<Bucket>
    where
        T: ObjectStore + MultipartStore + Signer,
    {
        let prefix = prefix(self.spec)?;
        let url = format!("{scheme}://{}/{prefix}", bucket_name(self.spec));
        let at = endpoint.map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
        let store = Arc::new(PrefixStore::new(store, prefix));
        Ok(Bucket {
            objects: store.clone(),
            multipart: Some(store.clone()),
            signer: Some(store),
            folder: None,
            tags: Default::default(),
            part_bytes: PART_BYTES,
            address: format!("{}{at}", url.trim_end_matches('/')),
        })
    }
}

fn bucket_name(spec: &BackupStorageLocationSpec) -> &str {
    spec.object_storage.bucket.trim().trim_matches('/')
}

fn prefix(spec: &BackupStorageLocationSpec) -> Result<object_store::path::Path> {
    let given = &spec.object_storage.prefix;
    let parts: Vec<_> = given.trim().split('/').filter(|part| !part.is_empty()).collect();
    bucket::path(&parts.join("/"))
        .map_err(|_| anyhow::anyhow!("objectStorage.prefix {given:?} cannot hold \".\", \"..\" or control characters"))
}
