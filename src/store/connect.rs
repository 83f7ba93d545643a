//! Opens a location: from its object and Secrets in a cluster, or from a URL and the environment in direct mode.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use percent_encoding::percent_decode_str;

use super::provider::{self, Access, Provider, Variables};
use super::relay::{self, Route};
use super::signing::{KeyHome, Setup, check_trusted_key};
use super::{Options, Store};
use crate::api::{ArchiveFormat, BackupStorageLocation, BackupStorageLocationSpec, SecretKey};
use crate::archive::Keys;
use crate::cluster::Cluster;
use crate::plugin::{Config, Credentials};
use crate::text;

const DEFAULT_SECRET: &str = "cloud-credentials";
const DEFAULT_KEY: &str = "cloud";
const NO_ENCRYPTION_FOR_VELERO: &str =
    "archiveFormat velero cannot be combined with encryption, because Velero reads only plain archives; keep one";

/// Everything that is wrong with a location's spec.
pub(crate) fn validate(spec: &BackupStorageLocationSpec) -> Vec<String> {
    let mut errors = provider::validate(spec);
    let storage = &spec.object_storage;
    if spec.archive_format == ArchiveFormat::Velero && spec.encryption.as_ref().is_some_and(|it| !it.disabled) {
        errors.push(NO_ENCRYPTION_FOR_VELERO.to_owned());
    }
    if !storage.ca_cert.is_empty() && storage.ca_cert_ref.is_some() {
        errors.push("objectStorage has both caCert and caCertRef; keep one".to_owned());
    }
    errors.extend(inline_ca(spec).err().map(|error| error.to_string()));
    for (key, number) in spec.trusted_keys.iter().zip(1..) {
        errors
            .extend(check_trusted_key(key).err().map(|error| format!("trusted key {number} cannot be used: {error}")));
    }
    let identity = spec.encryption.as_ref().and_then(|encryption| encryption.identity.as_ref());
    let secrets = [
        ("credential", spec.credential.as_ref()),
        ("objectStorage.caCertRef", storage.ca_cert_ref.as_ref()),
        ("encryption.identity", identity),
    ];
    for (field, secret) in secrets {
        if secret.is_some_and(|secret| secret.name.is_empty() || secret.key.is_empty()) {
            errors.push(format!("{field} needs both the name of a Secret and a key in it"));
        }
    }
    if let Some(encryption) = &spec.encryption {
        if encryption.disabled && !encryption.recipients.is_empty() {
            errors.push("encryption has both recipients and disabled; keep one".to_owned());
        }
        if encryption.recipients.is_empty() && !encryption.disabled && !spec.is_read_only() {
            errors.push("encryption.recipients is empty; add the public key that `ark key generate` prints".to_owned());
        }
        errors.extend(
            add_recipients(&mut Keys::default(), &encryption.recipients).err().map(|error| format!("{error:#}")),
        );
    }
    errors
}

impl Store {
    /// Reads the location's Secrets. Beyond its region, nothing is asked of the store until it is used.
    pub(crate) async fn connect(
        cluster: &Cluster,
        location: &BackupStorageLocation,
        options: &Options,
    ) -> Result<Self> {
        Self::connect_through(cluster, location, options, None).await
    }

    /// The same. With a `relay` the location is read through a download Job, and its credentials are not needed.
    pub(crate) async fn connect_through(
        cluster: &Cluster,
        location: &BackupStorageLocation,
        options: &Options,
        relay: Option<Arc<dyn Route>>,
    ) -> Result<Self> {
        let (name, spec) = (location.name_any(), &location.spec);
        let plugins = Arc::new(options.plugins.in_namespace(&location.namespace().unwrap_or_default()));
        let plugin = provider::plugin_name(spec);
        let own_bucket = async {
            let secrets = Secrets { cluster, namespace: location.namespace().unwrap_or_default() };
            let access = Access {
                spec,
                credentials: if plugin.is_some() { None } else { secrets.credentials(spec).await? },
                direct: false,
                authorities: match &spec.object_storage.ca_cert_ref {
                    Some(secret) => Some(text::decode(&secrets.value(secret).await?)?),
                    None => inline_ca(spec)?,
                },
                customer_key: match provider::customer_key_secret(spec)? {
                    Some(secret) => Some(secrets.value(&secret).await?),
                    None => None,
                },
                environment: &Variables::of_process(),
                stores_dir: &options.stores_dir,
            };
            let mut bucket = match &plugin {
                None => provider::open(&access).await?,
                Some(name) => {
                    let (secret, mut config) = (spec.credential.as_ref(), spec.config.clone());
                    let keys = plugin_credentials(cluster, &secrets.namespace, secret, &mut config).await?;
                    provider::plugin::open((&plugins, name), spec, config, keys, access.authorities).await?
                }
            };
            let renewal = location.status.as_ref().and_then(|status| status.object_lock.clone());
            bucket.last_renewal = renewal.filter(|it| Some(it.observed_generation) == location.metadata.generation);
            bucket.require_folder().map(|()| bucket)
        };
        let open = async {
            require_valid(spec)?;
            let bucket = match relay {
                Some(route) => relay::bucket(route, &name)?,
                None => Box::pin(own_bucket).await?,
            };
            let mut keys = load_keys(options)?;
            spec.encryption.iter().try_for_each(|encryption| add_recipients(&mut keys, &encryption.recipients))?;
            add_identity(&mut keys, cluster, location).await;
            anyhow::Ok((Arc::new(bucket), keys))
        };
        let (bucket, keys) = open.await.with_context(|| format!("cannot open location {name}"))?;
        let (read_only, format) = (spec.is_read_only(), spec.archive_format);
        let no_encryption = spec.encryption.as_ref().is_some_and(|encryption| encryption.disabled);
        let key_home = KeyHome::Cluster(cluster.clone(), location.namespace().unwrap_or_default());
        Ok(Self {
            name: name.into(),
            signing: Arc::new(Setup::of_location(key_home, spec)),
            read_only,
            no_encryption,
            format,
            plugins,
            through_plugin: plugin.is_some(),
            direct: false,
            bucket,
            keys,
        })
    }

    /// Opens a folder, or `s3://`, `gs://` or `az://` with a location's config as the query.
    pub(crate) async fn from_url(url: &str, options: &Options) -> Result<Self> {
        Self::from_url_in(url, options, &Variables::of_process()).await
    }

    pub(super) async fn from_url_in(url: &str, options: &Options, environment: &Variables) -> Result<Self> {
        let open = async {
            let mut spec = parse_url(url)?;
            (spec.object_lock, spec.as_of) = (options.object_lock.clone(), options.as_of.map(Time));
            let provider = Provider::of(&spec)?;
            provider.complete_from(environment, &mut spec.config);
            spec.trusted_keys.clone_from(&options.trusted_keys);
            require_valid(&spec)?;
            let access = Access {
                spec: &spec,
                credentials: provider.credentials_in_home(environment, &spec)?,
                direct: true,
                authorities: environment
                    .get("AWS_CA_BUNDLE")
                    .filter(|_| provider == Provider::S3)
                    .map(text::read)
                    .transpose()?,
                customer_key: None,
                environment,
                stores_dir: Path::new(""),
            };
            let signing = Setup::direct(options.config_dir.clone(), &spec);
            anyhow::Ok((provider::open(&access).await?, spec.archive_format, signing))
        };
        let (bucket, format, signing) = open.await.context("cannot open the store")?;
        // Somebody who passes only their private key does not expect a backup that anyone can read.
        let keys = if options.no_encryption { load_keys(options)? } else { load_keys(options)?.or_to_self() };
        ensure!(format == ArchiveFormat::Ark || !keys.encrypts(), NO_ENCRYPTION_FOR_VELERO);
        let name = if bucket.folder.is_some() { url } else { url.split('?').next().unwrap_or(url) };
        Ok(Self {
            name: name.into(),
            signing: Arc::new(signing),
            read_only: options.as_of.is_some(),
            format,
            plugins: Arc::new(options.plugins.clone()),
            through_plugin: false,
            direct: true,
            no_encryption: options.no_encryption,
            bucket: Arc::new(bucket),
            keys,
        })
    }
}

pub(crate) fn load_keys(options: &Options) -> Result<Keys> {
    let mut keys = Keys::default();
    add_recipients(&mut keys, &options.recipients)?;
    for path in &options.identity_files {
        let misplaced = path.to_string_lossy().to_ascii_uppercase().contains("AGE-SECRET-KEY-");
        ensure!(!misplaced, "an identity is the path of a key file, not the key itself");
        keys.add_identities(&text::read(path)?)
            .with_context(|| format!("cannot use the key file {}", path.display()))?;
    }
    Ok(keys)
}

/// Adds a location's private keys. If they cannot be read, that is an error only once something is to be decrypted.
pub(crate) async fn add_identity(keys: &mut Keys, cluster: &Cluster, location: &BackupStorageLocation) {
    let Some(secret) = location.spec.encryption.as_ref().and_then(|encryption| encryption.identity.as_ref()) else {
        return;
    };
    let file = Secrets { cluster, namespace: location.namespace().unwrap_or_default() }.value(secret).await;
    let unusable = || format!("key {} of Secret {}", secret.key, secret.name);
    let added =
        file.and_then(|file| text::decode(&file).and_then(|file| keys.add_identities(&file)).with_context(unusable));
    if let Err(error) = added {
        keys.note_missing_identity(format!("{error:#}"));
    }
}

/// The credentials file of a location with a built-in provider, if it has one.
pub(crate) async fn credentials_file(
    cluster: &Cluster,
    namespace: &str,
    spec: &BackupStorageLocationSpec,
) -> Result<Option<String>> {
    Secrets { cluster, namespace: namespace.to_owned() }.credentials(spec).await
}

/// The credentials file of a storage or snapshot location whose provider is a plugin. Ark does not read it.
pub(crate) async fn plugin_credentials(
    cluster: &Cluster,
    namespace: &str,
    secret: Option<&SecretKey>,
    config: &mut Config,
) -> Result<Option<Credentials>> {
    let (secrets, ambient) =
        (Secrets { cluster, namespace: namespace.to_owned() }, provider::plugin::take_ambient(config));
    let file = match secret {
        Some(secret) => Some(secrets.value(secret).await?),
        None if ambient || config.contains_key("credentialsFile") => None,
        None => secrets.data(DEFAULT_SECRET).await?.and_then(|mut data| data.remove(DEFAULT_KEY)),
    };
    Ok(file.map(|file| Credentials { file, named: secret.is_some() }))
}

fn add_recipients(keys: &mut Keys, recipients: &[String]) -> Result<()> {
    let mut numbered = recipients.iter().zip(1..);
    numbered.try_for_each(|(text, number)| {
        keys.add_recipient(text).with_context(|| format!("recipient {number} cannot be used"))
    })
}

fn require_valid(spec: &BackupStorageLocationSpec) -> Result<()> {
    let errors = validate(spec);
    ensure!(errors.is_empty(), errors.join("; "));
    Ok(())
}

pub(super) fn inline_ca(spec: &BackupStorageLocationSpec) -> Result<Option<String>> {
    let given = spec.object_storage.ca_cert.trim();
    if given.is_empty() || given.contains("-----BEGIN") {
        return Ok(Some(given.to_owned()).filter(|pem| !pem.is_empty()));
    }
    let decoded = BASE64_STANDARD.decode(given.split_whitespace().collect::<String>()).ok();
    let pem = decoded.and_then(|bytes| text::decode(&bytes).ok()).filter(|pem| pem.contains("-----BEGIN"));
    pem.map(Some).context("objectStorage.caCert is not a PEM bundle in base64")
}

/// The location that a `--store` value stands for. Errors never quote it, in case it holds a key.
fn parse_url(text: &str) -> Result<BackupStorageLocationSpec> {
    let folder = |path: PathBuf| {
        ensure!(!path.as_os_str().is_empty(), "the store is empty; give a folder, or a URL such as s3://bucket/prefix");
        let path = std::path::absolute(path)?.to_str().context("the folder's path is not UTF-8")?.to_owned();
        let config = [("path".to_owned(), path)].into();
        Ok(BackupStorageLocationSpec { provider: "filesystem".to_owned(), config, ..Default::default() })
    };
    if !text.contains("://") {
        return folder(text.into());
    }
    let url = url::Url::parse(text.trim()).context("the URL is malformed")?;
    let provider = match url.scheme() {
        "file" => {
            return folder(url.to_file_path().ok().context("a file URL takes an absolute path: file:///backups")?);
        }
        "s3" => "aws",
        "gs" => "gcp",
        "az" | "azure" => "azure",
        scheme => bail!("{scheme}:// is not a kind of store; use a folder, s3://, gs:// or az://"),
    };
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.port().is_none(),
        "the URL takes only a bucket and a prefix; give keys in the environment, and an S3 server as ?s3Url=https://host"
    );
    let mut spec = BackupStorageLocationSpec { provider: provider.to_owned(), ..Default::default() };
    spec.object_storage.bucket = url.host_str().unwrap_or_default().to_owned();
    spec.object_storage.prefix = percent_decode_str(url.path()).decode_utf8()?.into_owned();
    spec.config = url.query_pairs().into_owned().collect();
    if let Some(format) = spec.config.remove("archiveFormat") {
        spec.archive_format = format.parse().ok().context("archiveFormat must be ark or velero")?;
    }
    Ok(spec)
}

struct Secrets<'a> {
    cluster: &'a Cluster,
    namespace: String,
}

impl Secrets<'_> {
    async fn credentials(&self, spec: &BackupStorageLocationSpec) -> Result<Option<String>> {
        let file = match &spec.credential {
            Some(secret) => self.value(secret).await?,
            None if !provider::needs_default_secret(spec) => return Ok(None),
            None => {
                let mut data = self.data(DEFAULT_SECRET).await?.unwrap_or_default();
                // Ark 0.9 kept each Azure setting under a key of its own.
                let lines = |data: BTreeMap<String, Vec<u8>>| {
                    let settings = data.into_iter().filter(|(key, _)| key.starts_with("AZURE_"));
                    // A client certificate has several lines.
                    let line =
                        |value: Vec<u8>| String::from_utf8_lossy(&value).trim().lines().collect::<Vec<_>>().join("\\n");
                    settings.flat_map(|(key, value)| format!("{key}={}\n", line(value)).into_bytes()).collect()
                };
                data.remove(DEFAULT_KEY).unwrap_or_else(|| lines(data))
            }
        };
        let file = text::decode(&file).context("cannot read the credentials file")?;
        Ok(Some(file).filter(|file| spec.credential.is_some() || !file.trim().is_empty()))
    }

    async fn value(&self, secret: &SecretKey) -> Result<Vec<u8>> {
        let SecretKey { name, key } = secret;
        let data = self.data(name).await?;
        let mut data = data.with_context(|| format!("there is no Secret {name} in namespace {}", self.namespace))?;
        let held = data.keys().cloned().collect::<Vec<_>>().join(", ");
        data.remove(key).with_context(|| format!("Secret {name} has no key {key}; its keys are: {held}"))
    }

    async fn data(&self, name: &str) -> Result<Option<BTreeMap<String, Vec<u8>>>> {
        super::layout::check_name(name)?;
        let secret = self.cluster.api::<Secret>(&self.namespace).get(name).await?;
        Ok(secret.map(|secret| secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()))
    }
}
