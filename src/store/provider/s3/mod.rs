//! Amazon S3, and the stores that speak its protocol.

mod credentials;
pub(super) mod endpoint;
mod profiles;
mod versions;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use md5::{Digest, Md5};
use object_store::ClientOptions;
use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::prefix::PrefixStore;

use self::credentials::Source;
pub(super) use self::profiles::files_in_home;
use self::versions::S3Versions;
use super::config::{Config, Key, Kind, is_word};
use super::open_args::{Access, bucket_name, prefix};
use super::rest::{Credentials, Rest};
use super::transport::{self, Connector};
use crate::api::{BackupStorageLocationSpec, SecretKey};
use crate::store::bucket::Bucket;
use crate::store::known_hash::S3Crypto;

const CUSTOMER_KEY_FILE: &str = "customerKeyEncryptionFile";
const CUSTOMER_KEY_SECRET: &str = "customerKeyEncryptionSecret";
const SSE: &str = "serverSideEncryption";
const CHECKSUM: &str = "checksumAlgorithm";

pub(super) const KEYS: &[Key] = &[
    ("region", Kind::Word),
    ("s3Url", Kind::Url),
    ("s3ForcePathStyle", Kind::Flag),
    ("publicUrl", Kind::Url),
    ("profile", Kind::Text),
    // Profiles in the style of ~/.aws/config are always read, so only turning that off is refused.
    ("enableSharedConfig", Kind::OneOf(&["true"])),
    ("signatureVersion", Kind::OneOf(&["4", "v4"])),
    (CHECKSUM, Kind::OneOf(&["SHA256", "CRC64NVME"])),
    ("tagging", Kind::Text),
    (SSE, Kind::OneOf(&["AES256", "aws:kms", "aws:kms:dsse"])),
    ("kmsKeyId", Kind::Text),
    (CUSTOMER_KEY_FILE, Kind::Text),
    (CUSTOMER_KEY_SECRET, Kind::Text),
];

pub(super) fn checks(spec: &BackupStorageLocationSpec) -> Vec<Result<()>> {
    let config = Config::of(spec);
    let mut checks = vec![customer_key_secret(spec).map(drop)];
    let ways =
        [config.get(SSE).or(config.get("kmsKeyId")), config.get(CUSTOMER_KEY_FILE), config.get(CUSTOMER_KEY_SECRET)];
    if ways.iter().flatten().count() > 1 {
        checks.push(Err(anyhow!(
            "config takes only one of {SSE} or kmsKeyId, {CUSTOMER_KEY_FILE} and {CUSTOMER_KEY_SECRET}"
        )));
    }
    if config.get("kmsKeyId").is_some() && config.get(SSE).is_some_and(|kind| kind.eq_ignore_ascii_case("AES256")) {
        checks.push(Err(anyhow!("config.kmsKeyId needs {SSE} aws:kms, not AES256")));
    }
    checks
}

pub(in crate::store) fn customer_key_secret(spec: &BackupStorageLocationSpec) -> Result<Option<SecretKey>> {
    let Some(given) = Config::of(spec).get(CUSTOMER_KEY_SECRET) else { return Ok(None) };
    let (name, key) =
        given.split_once('/').with_context(|| format!("config.{CUSTOMER_KEY_SECRET} must be secret/key"))?;
    Ok(Some(SecretKey { name: name.to_owned(), key: key.to_owned() }))
}

pub(super) async fn open(access: &Access<'_>) -> Result<Bucket> {
    let (config, name) = (access.config(), bucket_name(access.spec));
    let (source, customer_key) = (Source::choose(access)?, customer_key(access)?);
    let mut connector = Connector::new(access)?;
    connector.secrets = source.secrets(access);
    connector.secrets.extend(customer_key.iter().map(|key| BASE64_STANDARD.encode(key)));

    let server = config.url("s3Url");
    let own_region = access.environment.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]).or(source.region());
    if let Some(region) = own_region.filter(|_| config.get("region").is_none()) {
        ensure!(is_word(region), "{region:?} is not the name of a region");
    }
    let region = match config.get("region") {
        Some(region) => region.to_owned(),
        None => endpoint::find_region(&connector, server, name, own_region).await?,
    };
    let credentials = source.provider(&connector, config.get("region").or(own_region).unwrap_or(&region))?;

    let address = |server: Option<&str>| {
        let server = server.map_or_else(|| endpoint::of_region(&region), str::to_owned);
        endpoint::address(&server, name, config.flag("s3ForcePathStyle"))
    };
    let (url, by_host) = address(server)?;
    let keys = Credentials::S3 { provider: credentials.clone(), region: region.clone() };
    let versions = S3Versions(Rest::new(&connector, keys, if by_host { url } else { format!("{url}/{name}") })?);

    let options = transport::client_options(server);
    let mut builder = encrypt(AmazonS3Builder::new(), config, customer_key.as_deref())?
        .with_bucket_name(name)
        .with_region(&region)
        .with_credentials(credentials)
        .with_crypto_provider(Arc::new(S3Crypto))
        .with_retry(transport::retry())
        .with_http_connector(connector)
        // Several compatible stores lack it, and Ark deletes few files at a time.
        .with_disable_bulk_delete(true);
    if let Some(algorithm) = config.get(CHECKSUM) {
        let is_sha256 = algorithm.eq_ignore_ascii_case("SHA256");
        builder = builder.with_checksum_algorithm(if is_sha256 { Checksum::SHA256 } else { Checksum::CRC64NVME });
    }

    let build = |server: Option<&str>, options: &ClientOptions| {
        let (endpoint, by_host) = address(server)?;
        let builder = builder.clone().with_endpoint(endpoint).with_virtual_hosted_style_request(by_host);
        anyhow::Ok(builder.with_client_options(options.clone()).build()?)
    };
    let (mut bucket, prefix) = (access.bucket(build(server, &options)?, versions, "s3", server)?, prefix(access.spec)?);
    if let Some(key) = &customer_key {
        // A signed URL would be of no use without the key.
        bucket.signer = None;
        if config.get(CHECKSUM).is_some() {
            // Completing an upload that has checksums takes the key too, and the library leaves it out.
            let options = options.with_default_headers(customer_key_headers(key)?);
            bucket.multipart = Some(Arc::new(PrefixStore::new(build(server, &options)?, prefix)));
        }
    } else if let Some(public) = config.url("publicUrl") {
        bucket.signer = Some(Arc::new(PrefixStore::new(build(Some(public), &options)?, prefix)));
    }
    for (key, value) in url::form_urlencoded::parse(config.get("tagging").unwrap_or_default().as_bytes()) {
        bucket.tags.push(&key, &value);
    }
    Ok(bucket)
}

/// The SSE-C key.
fn customer_key(access: &Access<'_>) -> Result<Option<Vec<u8>>> {
    let key = match (access.config().get(CUSTOMER_KEY_FILE), &access.customer_key) {
        (Some(path), _) => std::fs::read(path).with_context(|| format!("cannot read {path}"))?,
        (None, Some(key)) => key.clone(),
        (None, None) if access.config().get(CUSTOMER_KEY_SECRET).is_none() => return Ok(None),
        (None, None) => bail!("{CUSTOMER_KEY_SECRET} needs a cluster; in direct mode use {CUSTOMER_KEY_FILE}"),
    };
    let key = if key.len() == 32 { &key[..] } else { key.trim_ascii_end() };
    ensure!(key.len() == 32, "the customer key must be 32 bytes long, not {}", key.len());
    Ok(Some(key.to_vec()))
}

fn customer_key_headers(key: &[u8]) -> Result<HeaderMap> {
    let (key, digest) = (BASE64_STANDARD.encode(key), BASE64_STANDARD.encode(Md5::digest(key)));
    let header = |(name, value): (&str, &str)| {
        let mut value = HeaderValue::from_str(value)?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(format!("x-amz-server-side-encryption-customer-{name}"))?, value))
    };
    [("algorithm", "AES256"), ("key", &key), ("key-md5", &digest)].into_iter().map(header).collect()
}

fn encrypt(builder: AmazonS3Builder, config: Config<'_>, customer_key: Option<&[u8]>) -> Result<AmazonS3Builder> {
    let kind = config.get(SSE).map(str::to_ascii_lowercase);
    Ok(match (customer_key, kind.as_deref(), config.get("kmsKeyId")) {
        (Some(key), ..) => builder.with_ssec_encryption(BASE64_STANDARD.encode(key)),
        (_, Some("aws:kms:dsse"), Some(key)) => builder.with_dsse_kms_encryption(key),
        (_, _, Some(key)) => builder.with_sse_kms_encryption(key),
        (_, Some(kind), None) => builder.with_config("aws_server_side_encryption".parse()?, kind.replace("aes", "AES")),
        (None, None, None) => builder,
    })
}
