//! Amazon S3, and the stores that speak its protocol.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, Checksum, resolve_bucket_region};
use object_store::prefix::PrefixStore;

use super::config::{Config, Key, Kind, Variables, is_word};
use super::transport::{self, Connector};
use super::{Access, bucket_name, prefix};
use crate::api::{BackupStorageLocationSpec, SecretKey};
use crate::store::bucket::Bucket;

const CUSTOMER_KEY_FILE: &str = "customerKeyEncryptionFile";
const CUSTOMER_KEY_SECRET: &str = "customerKeyEncryptionSecret";
const SSE: &str = "serverSideEncryption";
const DEFAULT_PROFILE: &str = "default";

pub(super) const KEYS: &[Key] = &[
    ("region", Kind::Word),
    ("s3Url", Kind::Url),
    ("s3ForcePathStyle", Kind::Flag),
    ("publicUrl", Kind::Url),
    ("profile", Kind::Text),
    // Profiles in the style of ~/.aws/config are always read, so only turning that off is refused.
    ("enableSharedConfig", Kind::OneOf(&["true"])),
    ("signatureVersion", Kind::OneOf(&["4", "v4"])),
    ("checksumAlgorithm", Kind::OneOf(&["SHA256", "CRC64NVME"])),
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

/// As for the AWS CLI, keys in the environment win over the shared files unless a profile is asked for.
pub(super) fn files_in_home(environment: &Variables, config: Config<'_>) -> Result<Option<String>> {
    let in_environment = environment.first(&["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]).is_some();
    if in_environment && config.get("profile").is_none() {
        return Ok(None);
    }
    let settings = environment.file("AWS_CONFIG_FILE", Some(".aws/config"))?;
    let credentials = environment.file("AWS_SHARED_CREDENTIALS_FILE", Some(".aws/credentials"))?;
    // Of two settings the later wins, and for AWS that is the one in the credentials file.
    Ok(settings.into_iter().chain(credentials).reduce(|first, second| format!("{first}\n{second}")))
}

pub(super) async fn open(access: &Access<'_>) -> Result<Bucket> {
    let (config, name) = (access.config(), bucket_name(access.spec));
    let profile = access.credentials_file()?.map(|file| profile(access, &file)).transpose()?;
    let mut connector = Connector::default();
    let builder = authenticate(access, profile.as_ref(), &mut connector.secrets)?;
    let customer_key = customer_key(access)?;
    connector.secrets.extend(customer_key.clone());

    let server = config.url("s3Url");
    let options = transport::client_options(access, server)?;
    let in_environment = access.environment.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
    let region = match config.get("region").or(in_environment).or(profile.as_ref().and_then(|set| set.get("region"))) {
        Some(region) => region.to_owned(),
        None if server.is_some() => "us-east-1".to_owned(),
        None => resolve_bucket_region(name, &options).await.ok().with_context(|| {
            format!("AWS did not say which region bucket {name} is in; check its name, and set config.region or config.s3Url")
        })?,
    };
    ensure!(is_word(&region), "{region:?} is not the name of a region");

    let mut builder = encrypt(builder, config, customer_key.as_deref())?
        .with_bucket_name(name)
        .with_region(region)
        .with_client_options(options)
        .with_retry(transport::retry())
        .with_http_connector(connector)
        // Several compatible stores lack it, and Ark deletes few files at a time.
        .with_disable_bulk_delete(true);
    if let Some(algorithm) = config.get("checksumAlgorithm") {
        let is_sha256 = algorithm.eq_ignore_ascii_case("SHA256");
        builder = builder.with_checksum_algorithm(if is_sha256 { Checksum::SHA256 } else { Checksum::CRC64NVME });
    }

    let build = |server| {
        let (endpoint, by_host) = address(server, name, config.flag("s3ForcePathStyle"))?;
        let builder = builder.clone().with_virtual_hosted_style_request(by_host);
        anyhow::Ok(endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint).build()?)
    };
    let mut bucket = access.bucket(build(server)?, "s3", server)?;
    if customer_key.is_some() {
        // A signed URL would be of no use without the key.
        bucket.signer = None;
    } else if let Some(public) = config.url("publicUrl") {
        bucket.signer = Some(Arc::new(PrefixStore::new(build(Some(public))?, prefix(access.spec)?)));
    }
    for (key, value) in url::form_urlencoded::parse(config.get("tagging").unwrap_or_default().as_bytes()) {
        bucket.tags.push(&key, &value);
    }
    Ok(bucket)
}

/// The endpoint, and whether the bucket is part of its host name. Left to itself, that is so where DNS can offer it.
pub(super) fn address(server: Option<&str>, bucket: &str, path_style: Option<bool>) -> Result<(Option<String>, bool)> {
    // A wildcard certificate covers one label only.
    let fits_host = !bucket.contains(['.', '_']);
    let Some(server) = server else { return Ok((None, fits_host && path_style != Some(true))) };
    let mut url = url::Url::parse(server)?;
    let Some(domain) = url.domain().map(str::to_owned) else { return Ok((Some(server.to_owned()), false)) };
    let is_local =
        url.port().is_some() || !domain.contains('.') || domain.ends_with(".svc") || domain.ends_with(".local");
    if path_style.unwrap_or(is_local || !fits_host) {
        return Ok((Some(server.to_owned()), false));
    }
    url.set_host(Some(&format!("{bucket}.{domain}")))?;
    Ok((Some(url.as_str().trim_end_matches('/').to_owned()), true))
}

fn profile(access: &Access<'_>, file: &str) -> Result<Variables> {
    let wanted = access.config().get("profile").or(access.environment.get("AWS_PROFILE")).unwrap_or(DEFAULT_PROFILE);
    let mut profiles = Variables::parse(file)?;
    let held: Vec<_> = profiles.keys().filter(|name| !name.is_empty()).cloned().collect();
    let alike = held.iter().find(|name| name.eq_ignore_ascii_case(wanted));
    let found = profiles.remove(wanted).or_else(|| profiles.remove(alike?));
    // A file of bare settings is its own default profile.
    found.or_else(|| profiles.remove("").filter(|_| wanted == DEFAULT_PROFILE)).with_context(|| match held.as_slice() {
        [] => {
            format!("the credentials file has no profile [{wanted}] with aws_access_key_id and aws_secret_access_key")
        }
        held => {
            format!("the credentials file has no profile [{wanted}]; set config.profile to one of: {}", held.join(", "))
        }
    })
}

/// Profiles and the environment spell their settings alike, but for the prefix of a few.
fn authenticate(
    access: &Access<'_>,
    profile: Option<&Variables>,
    secrets: &mut Vec<String>,
) -> Result<AmazonS3Builder> {
    let settings = profile.unwrap_or(access.environment);
    let source = if profile.is_some() { "the credentials file" } else { "the environment" };
    let builder = AmazonS3Builder::new();
    let role = settings.get(if profile.is_some() { "role_arn" } else { "AWS_ROLE_ARN" });
    let token_file =
        settings.get(if profile.is_some() { "web_identity_token_file" } else { "AWS_WEB_IDENTITY_TOKEN_FILE" });
    let keys = (settings.get("aws_access_key_id"), settings.get("aws_secret_access_key"));
    match (keys, role.zip(token_file)) {
        (_, None) if profile.is_some() && role.is_some() => {
            bail!("role_arn without web_identity_token_file is not supported; give the keys of the role itself")
        }
        ((Some(id), Some(secret)), _) => {
            let token = settings.get("aws_session_token");
            secrets.extend([id, secret].into_iter().chain(token).map(str::to_owned));
            // The signer puts these in headers, and panics on what a header cannot hold.
            let printable = secrets.iter().all(|text| text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' '));
            ensure!(printable, "a key in {source} holds a character that is not plain ASCII; copy it again");
            let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
            Ok(token.into_iter().fold(builder, AmazonS3Builder::with_token))
        }
        ((Some(_), None), _) => bail!("{source} has aws_access_key_id but no aws_secret_access_key"),
        ((None, Some(_)), _) => bail!("{source} has aws_secret_access_key but no aws_access_key_id"),
        (_, Some((role, token_file))) => {
            let builder = builder.with_config(AmazonS3ConfigKey::RoleArn, role);
            let builder = builder.with_config(AmazonS3ConfigKey::WebIdentityTokenFile, token_file);
            Ok(from_environment(builder, access, &[(AmazonS3ConfigKey::StsEndpoint, "AWS_ENDPOINT_URL_STS")]))
        }
        _ if profile.is_some() => match ["credential_process", "sso_session", "sso_start_url"]
            .iter()
            .find(|name| settings.get(name).is_some())
        {
            Some(name) => {
                bail!("{name} is not supported; put keys in the environment with `aws configure export-credentials`")
            }
            None => bail!("the credentials file has no aws_access_key_id and aws_secret_access_key in its profile"),
        },
        _ => {
            access.require_ambient("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
            let container = [
                (AmazonS3ConfigKey::ContainerCredentialsRelativeUri, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
                (AmazonS3ConfigKey::ContainerCredentialsFullUri, "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
                (AmazonS3ConfigKey::ContainerAuthorizationTokenFile, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
            ];
            Ok(from_environment(builder, access, &container))
        }
    }
}

fn from_environment(
    builder: AmazonS3Builder,
    access: &Access<'_>,
    settings: &[(AmazonS3ConfigKey, &str)],
) -> AmazonS3Builder {
    let present = settings.iter().filter_map(|(key, variable)| Some((*key, access.environment.get(variable)?)));
    present.fold(builder, |builder, (key, value)| builder.with_config(key, value))
}

/// The SSE-C key, in base64.
fn customer_key(access: &Access<'_>) -> Result<Option<String>> {
    let key = match (access.config().get(CUSTOMER_KEY_FILE), &access.customer_key) {
        (Some(path), _) => std::fs::read(path).with_context(|| format!("cannot read {path}"))?,
        (None, Some(key)) => key.clone(),
        (None, None) if access.config().get(CUSTOMER_KEY_SECRET).is_none() => return Ok(None),
        (None, None) => bail!("{CUSTOMER_KEY_SECRET} needs a cluster; in direct mode use {CUSTOMER_KEY_FILE}"),
    };
    let key = if key.len() == 32 { &key[..] } else { key.trim_ascii_end() };
    ensure!(key.len() == 32, "the customer key must be 32 bytes long, not {}", key.len());
    Ok(Some(BASE64_STANDARD.encode(key)))
}

fn encrypt(builder: AmazonS3Builder, config: Config<'_>, customer_key: Option<&str>) -> Result<AmazonS3Builder> {
    let kind = config.get(SSE).map(str::to_ascii_lowercase);
    Ok(match (customer_key, kind.as_deref(), config.get("kmsKeyId")) {
        (Some(key), ..) => builder.with_ssec_encryption(key),
        (_, Some("aws:kms:dsse"), Some(key)) => builder.with_dsse_kms_encryption(key),
        (_, _, Some(key)) => builder.with_sse_kms_encryption(key),
        (_, Some(kind), None) => builder.with_config("aws_server_side_encryption".parse()?, kind.replace("aes", "AES")),
        (None, None, None) => builder,
    })
}
