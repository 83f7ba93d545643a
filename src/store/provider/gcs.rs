//! Google Cloud Storage, through its XML API.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderName, HeaderValue};
use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpSigningCredential, GoogleCloudStorage, GoogleCloudStorageBuilder};
use serde_json::Value;

use super::config::{Key, Kind};
use super::transport::{self, Connector};
use super::{Access, bucket_name};
use crate::store::bucket::Bucket;

pub(super) const KEYS: &[Key] = &[
    ("kmsKeyName", Kind::Text),
    ("serviceAccount", Kind::Text),
    ("storeEndpoint", Kind::Url),
    ("universeDomain", Kind::Word),
];

pub(super) fn open(access: &Access<'_>) -> Result<Bucket> {
    let config = access.config();
    // Velero's endpoint is that of the JSON API, which lies under the XML one.
    let server = config.url("storeEndpoint").map(|url| url.trim_end_matches("/storage/v1").to_owned());
    let server = server.or_else(|| config.get("universeDomain").map(|domain| format!("https://storage.{domain}")));
    let kms_key =
        config.get("kmsKeyName").map(HeaderValue::from_str).transpose().context("config.kmsKeyName is not valid")?;
    let write_header = kms_key.map(|key| (HeaderName::from_static("x-goog-encryption-kms-key-name"), key));
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket_name(access.spec))
        .with_client_options(transport::client_options(access, server.as_deref())?)
        .with_retry(transport::retry())
        .with_http_connector(Connector { write_header, ..Connector::default() });
    if let Some(server) = &server {
        builder = builder.with_base_url(server);
    }
    if let Some(email) = config.get("serviceAccount") {
        // With no private key, URLs are signed by the IAM service.
        let signer = GcpSigningCredential { email: email.to_owned(), private_key: None };
        builder = builder.with_signing_credentials(Arc::new(StaticCredentialProvider::new(signer)));
    }
    let store = match access.credentials_file()? {
        Some(file) => with_key_file(builder, &file)?,
        None => access.require_ambient("GOOGLE_APPLICATION_CREDENTIALS").and_then(|()| Ok(builder.build()?))?,
    };
    access.bucket(store, "gs", server.as_deref())
}

/// Checks the file itself, because the library's errors would quote it.
fn with_key_file(builder: GoogleCloudStorageBuilder, file: &str) -> Result<GoogleCloudStorage> {
    let key: Value = serde_json::from_str(file).map_err(|error| {
        anyhow!(
            "the credentials file is not the JSON of a Google key (line {}, column {})",
            error.line(),
            error.column()
        )
    })?;
    let require = |fields: &[&str]| {
        fields.iter().try_for_each(|field| {
            ensure!(key[field].is_string(), "the credentials file has no {field}");
            Ok(())
        })
    };
    let unusable = || anyhow!("the key in the credentials file cannot be read; download the file again");
    match key["type"].as_str() {
        Some("service_account") | None => {
            require(&["client_email", "private_key", "private_key_id"])?;
            builder.with_service_account_key(file).build().map_err(|_| unusable())
        }
        Some("authorized_user") => {
            require(&["client_id", "client_secret", "refresh_token"])?;
            // The library takes this kind only by path, and has read it once it is built.
            let mut copy = tempfile::NamedTempFile::new()?;
            copy.write_all(file.as_bytes())?;
            builder.with_application_credentials(copy.path().to_string_lossy()).build().map_err(|_| unusable())
        }
        Some(kind) => bail!(
            "Google credentials of type {kind:?} are not supported; use a service account's key, or useAmbientIdentity"
        ),
    }
}
