//! Locations whose provider is a plugin. Their config is the plugin's to check.

use std::sync::Arc;

use anyhow::{Result, ensure};
use object_store::prefix::PrefixStore;

use super::config::AMBIENT;
use super::open_args::{bucket_name, prefix};
use crate::api::BackupStorageLocationSpec;
use crate::plugin::{self, Config, Credentials, Host};
use crate::store::bucket::Bucket;

pub(super) fn checks(spec: &BackupStorageLocationSpec) -> Vec<Result<()>> {
    let check = || {
        ensure!(!bucket_name(spec).is_empty(), "objectStorage.bucket is required");
        Ok(())
    };
    vec![check()]
}

/// Takes out the one key that is Ark's and not the plugin's, and says whether it asks for the machine's identity.
pub(in crate::store) fn take_ambient(config: &mut Config) -> bool {
    config.remove(AMBIENT).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

pub(in crate::store) async fn open(
    (host, name): (&Host, &str),
    spec: &BackupStorageLocationSpec,
    mut config: Config,
    credentials: Option<Credentials>,
    authorities: Option<String>,
) -> Result<Bucket> {
    let (bucket, prefix) = (bucket_name(spec), prefix(spec)?);
    let address = format!("{bucket}/{prefix}").trim_end_matches('/').to_owned();
    config.extend([("bucket".to_owned(), bucket.to_owned()), ("prefix".to_owned(), prefix.to_string())]);
    config.extend(authorities.map(|pem| ("caCert".to_owned(), pem)));
    let objects = plugin::Bucket::open(host, name, config, credentials).await?;
    Ok(Bucket::new(Arc::new(PrefixStore::new(objects, prefix)), format!("bucket {address}")))
}
