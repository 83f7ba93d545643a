//! Google Cloud Storage, through its XML API.

mod versions;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use google_cloud_auth::credentials::{AccessTokenCredentials, external_account};
use google_cloud_gax::retry_policy::{AlwaysRetry, RetryPolicyExt};
use http::{HeaderName, HeaderValue};
use object_store::gcp::{GcpCredential, GcpSigningCredential, GoogleCloudStorage, GoogleCloudStorageBuilder};
use object_store::{CredentialProvider, StaticCredentialProvider};
use serde_json::Value;

use self::versions::GoogleVersions;
use super::config::{Key, Kind};
use super::open_args::{Access, bucket_name};
use super::rest::{Credentials, Rest};
use super::sign_in;
use super::transport::{self, Connector};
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
    let mut connector = Connector::new(access)?;
    connector.write_header = write_header;
    let timeout = connector.timeout();
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket_name(access.spec))
        .with_client_options(transport::client_options(server.as_deref()))
        .with_retry(transport::retry())
        .with_http_connector(connector.clone());
    let bucket = |store: GoogleCloudStorage| {
        let host = server.as_deref().unwrap_or("https://storage.googleapis.com");
        let url = format!("{host}/storage/v1/b/{}", bucket_name(access.spec));
        let versions = GoogleVersions(Rest::new(&connector, Credentials::Google(store.credentials().clone()), url)?);
        access.bucket(store, versions, "gs", server.as_deref())
    };
    if let Some(server) = &server {
        builder = builder.with_base_url(server);
    }
    if let Some(email) = config.get("serviceAccount") {
        // With no private key, URLs are signed by the IAM service.
        let signer = GcpSigningCredential { email: email.to_owned(), private_key: None };
        builder = builder.with_signing_credentials(Arc::new(StaticCredentialProvider::new(signer)));
    }
    let Some(file) = access.credentials_file()? else {
        access.require_ambient("GOOGLE_APPLICATION_CREDENTIALS")?;
        return bucket(builder.build()?);
    };
    // The file is checked here, because the libraries' errors would quote it.
    let key: Value = serde_json::from_str(&file).map_err(|error| {
        anyhow!(
            "the credentials file is not the JSON of a Google key (line {}, column {})",
            error.line(),
            error.column()
        )
    })?;
    if key["type"] != "external_account" {
        return bucket(with_key_file(builder, &key, &file)?);
    }
    let builder = builder.with_credentials(Arc::new(ExternalAccount::new(key, access.direct, timeout)?));
    let mut bucket = bucket(builder.build()?)?;
    // Otherwise the library would ask the metadata service whom to sign as.
    bucket.signer = bucket.signer.filter(|_| config.get("serviceAccount").is_some());
    Ok(bucket)
}

fn require(key: &Value, fields: &[&str]) -> Result<()> {
    fields.iter().try_for_each(|field| {
        ensure!(key[field].is_string(), "the credentials file has no {field}");
        Ok(())
    })
}

fn with_key_file(builder: GoogleCloudStorageBuilder, key: &Value, file: &str) -> Result<GoogleCloudStorage> {
    let unusable = || anyhow!("the key in the credentials file cannot be read; download the file again");
    match key["type"].as_str() {
        Some("service_account") | None => {
            require(key, &["client_email", "private_key", "private_key_id"])?;
            builder.with_service_account_key(file).build().map_err(|_| unusable())
        }
        Some("authorized_user") => {
            require(key, &["client_id", "client_secret", "refresh_token"])?;
            // The library takes this kind only by path, and has read it once it is built.
            let mut copy = tempfile::NamedTempFile::new()?;
            copy.write_all(file.as_bytes())?;
            builder.with_application_credentials(copy.path().to_string_lossy()).build().map_err(|_| unusable())
        }
        Some(kind) => bail!(
            "Google credentials of type {kind:?} are not supported; use a service account's key, an external_account or useAmbientIdentity"
        ),
    }
}

/// Workload identity federation. Google's library renews the token, through a client of its own.
#[derive(Debug)]
struct ExternalAccount {
    tokens: AccessTokenCredentials,
    timeout: Duration,
}

impl ExternalAccount {
    fn new(key: Value, direct: bool, timeout: Duration) -> Result<Self> {
        require(&key, &["audience", "subject_token_type", "token_url"])?;
        ensure!(
            direct || key["credential_source"]["executable"].is_null(),
            "a location's credentials may not run an executable; use a credential_source with a file or a URL"
        );
        let builder = external_account::Builder::new(key).with_retry_policy(AlwaysRetry.with_attempt_limit(4));
        let tokens = builder.build_access_token_credentials().ok().context(
            "the external_account in the credentials file cannot be read; make it again with \
             `gcloud iam workload-identity-pools create-cred-config`",
        )?;
        Ok(Self { tokens, timeout })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for ExternalAccount {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        // The library's client would wait for ever.
        let cause = match tokio::time::timeout(self.timeout, self.tokens.access_token()).await {
            Ok(Ok(token)) => return Ok(Arc::new(GcpCredential { bearer: token.token })),
            Ok(Err(error)) => {
                let error = anyhow!(error);
                let response =
                    format!("{error:#}").split_once("body=<").map(|(_, body)| transport::summarise(body, &[]));
                response.unwrap_or_else(|| error.root_cause().to_string())
            }
            Err(_) => "the token service did not respond".to_owned(),
        };
        let advice = "check its credential_source, and what its workload identity pool admits";
        Err(sign_in::failure(format!("cannot sign in as the external_account: {cause}; {advice}"), &[]))
    }
}
