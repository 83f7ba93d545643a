//! Turns a location's provider, config and credentials into a bucket.
//!
//! Config keys are Velero's. One that Ark does not act on is refused by name. Left without credentials, the cloud
//! clients would ask the machine's metadata service for its identity; here that happens only on request.
//!
//! To add a provider, give it a file with its config keys and an `open` function, and a variant of [`Provider`].

mod azure;
mod config;
mod filesystem;
mod gcs;
mod open_args;
pub(super) mod plugin;
mod rest;
mod s3;
mod sign_in;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};

pub(super) use self::config::Variables;
use self::config::{AMBIENT, CREDENTIALS_FILE, Config};
pub(super) use self::open_args::Access;
use self::open_args::{bucket_name, check_bucket_name, prefix};
pub(super) use self::s3::customer_key_secret;
use super::bucket::Bucket;
use crate::api::{BackupStorageLocationSpec, Duration};

/// A slip of the finger must not lock files for a century. Renewals hold them for as long as they are needed.
const MAX_LOCK_PERIOD: Duration = Duration::from_secs(87_600 * 3600);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);

/// The built-in providers, by their names in a location's spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Provider {
    #[strum(serialize = "aws")]
    S3,
    #[strum(serialize = "gcp")]
    Gcs,
    Azure,
    Filesystem,
}

impl Provider {
    pub(super) fn of(spec: &BackupStorageLocationSpec) -> Result<Self> {
        spec.provider.trim().to_ascii_lowercase().trim_start_matches("velero.io/").parse().ok().with_context(|| {
            format!(
                "provider {:?} is not supported; use aws (for any S3 store), gcp, azure or filesystem, \
                 or a plugin's full name, such as velero.io/alibabacloud",
                spec.provider
            )
        })
    }

    /// In direct mode, fills in what the provider's own tools would take from the environment.
    pub(super) fn complete_from(self, environment: &Variables, config: &mut BTreeMap<String, String>) {
        let defaults: &[(&str, &[&str])] = match self {
            Self::S3 => &[("s3Url", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])],
            Self::Azure => &[("storageAccountURI", &["AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"])],
            Self::Gcs | Self::Filesystem => &[],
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
            Self::Filesystem => Ok(None),
        }
    }
}

/// The plugin that a location names. A built-in provider wins.
pub(super) fn plugin_name(spec: &BackupStorageLocationSpec) -> Option<String> {
    crate::plugin::store_name(&spec.provider).filter(|_| Provider::of(spec).is_err())
}

/// Whether a location that names no Secret has no other source of credentials either.
pub(super) fn needs_default_secret(spec: &BackupStorageLocationSpec) -> bool {
    let config = Config::of(spec);
    Provider::of(spec).is_ok_and(|provider| provider != Provider::Filesystem)
        && config.get(CREDENTIALS_FILE).is_none()
        && !config.is_on(AMBIENT)
}

pub(super) fn validate(spec: &BackupStorageLocationSpec) -> Vec<String> {
    let config = Config::of(spec);
    let mut checks = match Provider::of(spec) {
        _ if plugin_name(spec).is_some() => plugin::checks(spec),
        Ok(Provider::S3) => [cloud_checks(spec, s3::KEYS), s3::checks(spec)].into_iter().flatten().collect(),
        Ok(Provider::Gcs) => cloud_checks(spec, gcs::KEYS),
        Ok(Provider::Azure) => cloud_checks(spec, azure::KEYS),
        Ok(Provider::Filesystem) => filesystem::checks(spec),
        Err(error) => vec![Err(error)],
    };
    checks.extend([prefix(spec).map(drop), check_versioning(spec)]);
    if spec.credential.is_some() && config.get(CREDENTIALS_FILE).is_some() {
        checks.push(Err(anyhow::anyhow!("both credential and config.{CREDENTIALS_FILE} are set; keep one")));
    }
    checks.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect()
}

fn check_versioning(spec: &BackupStorageLocationSpec) -> Result<()> {
    let is_cloud = Provider::of(spec).is_ok_and(|provider| provider != Provider::Filesystem);
    ensure!(
        is_cloud || (spec.object_lock.is_none() && spec.as_of.is_none()),
        "objectLock and asOf need a versioned bucket on S3, Google or Azure, not a folder or a plugin's store"
    );
    if let Some(lock) = &spec.object_lock {
        ensure!(lock.mode.is_some(), "objectLock.mode (--lock-mode) is required: governance or compliance");
        ensure!(
            (Duration::from_secs(1)..=MAX_LOCK_PERIOD).contains(&lock.period()),
            "objectLock.period (--lock-period) must be from 1s to 87600h, which is ten years"
        );
    }
    let is_past = spec.as_of.as_ref().is_none_or(|time| time.0 <= Timestamp::now() + CLOCK_SKEW);
    ensure!(is_past, "asOf (--as-of) is in the future; check its time zone");
    Ok(())
}

fn cloud_checks(spec: &BackupStorageLocationSpec, keys: &[config::Key]) -> Vec<Result<()>> {
    let mut checks = Config::of(spec).check(&[config::CLOUD_KEYS, keys].concat());
    checks.push(check_bucket_name(bucket_name(spec)));
    checks
}

pub(super) async fn open(access: &Access<'_>) -> Result<Bucket> {
    let bucket = match Provider::of(access.spec)? {
        Provider::S3 => s3::open(access).await,
        Provider::Gcs => gcs::open(access),
        Provider::Azure => azure::open(access).await,
        Provider::Filesystem => filesystem::open(access),
    }?;
    match &access.spec.as_of {
        Some(time) => bucket.into_past(time.0).await,
        None => Ok(bucket),
    }
}
