//! `ark backup-location`: where backups are kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::ResourceExt;
use serde_json::json;

use super::context::Context;
use super::flags::{self, Pairs};
use super::objects::{Objects, Select, title};
use super::output::{self, clean, note, out};
use super::remove::Delete;
use super::spec::Metadata;
use super::view::{self, Get, Listed, Manifest};
use crate::api::{
    AccessMode, ArchiveFormat, BackupStorageLocation, BackupStorageLocationSpec, BackupStorageLocationStatus, Duration,
    LocationPhase, SecretKey, labels,
};
use crate::store;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add a bucket or folder for backups
    ///
    /// With `--recipient`, all that is written there is encrypted to those age public keys. A new bucket needs that or
    /// `--no-encryption`.
    #[command(after_help = "Example:\n  ark backup-location create offsite --provider aws --bucket backups \\\n    \
        --config region=eu-west-1 --credential offsite-keys=cloud --recipient age1...")]
    Create(Box<Create>),
    /// List backup locations
    #[command(alias = "list", after_help = "Example:\n  ark backup-location get")]
    Get {
        #[command(flatten)]
        get: Get,
        /// Only the location that is marked as the default
        #[arg(long)]
        default: bool,
    },
    /// Change a backup location
    ///
    /// `--recipient` replaces the keys that new backups are encrypted to, and `--no-encryption` removes them.
    #[command(after_help = "Example:\n  ark backup-location set default --access-mode ReadOnly")]
    Set(Box<Set>),
    /// Remove backup locations. What they store is not touched
    #[command(after_help = "Example:\n  ark backup-location delete offsite --confirm")]
    Delete(Delete),
    /// Check locations now, and mirror their backups as Backup objects
    #[command(after_help = "Example:\n  ark backup-location sync default")]
    Sync(Sync),
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(cx).await,
            Self::Get { get, default } => {
                let locations = Objects::<BackupStorageLocation>::new(cx).await?;
                let mut chosen = locations.select(&get.select).await?;
                chosen.retain(|location| location.spec.default || !default);
                get.print(&chosen, &locations.place())
            }
            Self::Set(set) => set.run(cx).await,
            Self::Delete(delete) => delete.objects::<BackupStorageLocation>(cx, "The stored backups stay.").await,
            Self::Sync(sync) => sync.run(cx).await,
        }
    }
}

impl Listed for BackupStorageLocation {
    const COLUMNS: &'static [&'static str] =
        &["PROVIDER", "BUCKET/PREFIX", "PHASE", "LAST VALIDATED", "ACCESS MODE", "DEFAULT", "ENCRYPTED"];

    fn cells(&self) -> Vec<String> {
        let (spec, status) = (&self.spec, self.status.clone().unwrap_or_default());
        let root = spec.config.get("path").unwrap_or(&spec.object_storage.bucket);
        let place = format!("{root}/{}", spec.object_storage.prefix.trim_matches('/'));
        vec![
            spec.provider.clone(),
            place.trim_end_matches('/').to_owned(),
            status.phase.to_string(),
            view::relative(status.last_validation_time.as_ref()),
            spec.access_mode.to_string(),
            spec.default.to_string(),
            spec.encryption.as_ref().is_some_and(|keys| !keys.recipients.is_empty()).to_string(),
        ]
    }

    fn trouble(&self) -> Option<String> {
        self.status.as_ref().map(|status| status.message.clone())
    }
}

/// What both `create` and `set` take.
#[derive(clap::Args)]
struct Options {
    /// The provider's settings, as `region=eu-west-1,s3Url=https://...`. An empty value removes one
    #[arg(long, value_name = "PAIRS")]
    config: Vec<Pairs>,
    /// The Secret and key that hold the credentials file [default: cloud-credentials=cloud]
    #[arg(long, value_name = "SECRET=KEY", value_parser = secret_key)]
    credential: Option<SecretKey>,
    /// Make this the default location, in place of any other
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    default: Option<bool>,
    /// `ReadWrite`, or `ReadOnly` to only sync and restore
    #[arg(long, value_name = "MODE")]
    access_mode: Option<AccessMode>,
    /// A PEM file of certificate authorities that the store's certificate is checked against
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// How often stored backups are mirrored as Backup objects; `0s` is never [default: the server's]
    #[arg(long, value_name = "DURATION")]
    backup_sync_period: Option<Duration>,
    /// How often the location is checked; `0s` is never [default: the server's]
    #[arg(long, value_name = "DURATION")]
    validation_frequency: Option<Duration>,
    /// The layout of new backups: `ark`, or `velero` for backups that Velero can restore [default: ark]
    #[arg(long, value_name = "FORMAT")]
    archive_format: Option<ArchiveFormat>,
    /// The Secret and key that hold the age private keys, for restoring and verifying in the cluster
    #[arg(long, value_name = "SECRET=KEY", value_parser = secret_key)]
    identity_secret: Option<SecretKey>,
    /// Wait for the location to be checked, and exit with an error unless it is Available
    #[arg(short, long, conflicts_with = "output")]
    wait: bool,
    /// Print the object instead of storing it
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Manifest>,
}

impl Options {
    fn apply(&self, cx: &Context, spec: &mut BackupStorageLocationSpec) -> Result<()> {
        ensure!(
            cx.identity_files().is_empty(),
            "--identity names a file on this machine, which a location cannot use; put it in a Secret and pass --identity-secret"
        );
        edit_config(&mut spec.config, &self.config);
        spec.credential = self.credential.clone().or(spec.credential.take());
        spec.default = self.default.unwrap_or(spec.default);
        spec.access_mode = self.access_mode.unwrap_or(spec.access_mode);
        spec.archive_format = self.archive_format.unwrap_or(spec.archive_format);
        spec.backup_sync_period = self.backup_sync_period.or(spec.backup_sync_period);
        spec.validation_frequency = self.validation_frequency.or(spec.validation_frequency);
        if let Some(path) = &self.cacert {
            spec.object_storage.ca_cert = certificates(path)?;
        }
        cx.choose_encryption(spec);
        if let Some(identity) = &self.identity_secret {
            spec.encryption.get_or_insert_default().identity = Some(identity.clone());
        }
        let errors = store::validate(spec);
        ensure!(errors.is_empty(), "the location is not valid:\n  {}", errors.join("\n  "));
        Ok(())
    }

    /// What follows the write: there is one default at most, and the user may want the verdict.
    async fn settle(&self, cx: &Context, locations: &Objects<BackupStorageLocation>, name: &str) -> Result<()> {
        if self.default == Some(true) {
            for other in locations.list().await?.iter().filter(|other| other.spec.default && other.name_any() != name) {
                locations.patch(&other.name_any(), json!({"spec": {"default": false}})).await?;
                note!("{} is no longer the default.", title(other));
            }
        }
        if !self.wait {
            note!("See whether it works with {}.", cx.advice("backup-location get"));
            return Ok(());
        }
        sync(locations, name, Duration::from_secs(600)).await
    }
}

/// For a new location whose spec says nothing of encryption: only backups that it holds already can say.
pub(super) async fn require_backups(spec: &BackupStorageLocationSpec, credentials: Option<String>) -> Result<()> {
    let shown = futures::future::OptionFuture::from(credentials.map(|file| store::shows_backups(spec, file)));
    ensure!(shown.await == Some(true), store::CHOOSE_ENCRYPTION);
    Ok(())
}

/// Sets the given keys, and removes those given as empty. `checksumAlgorithm` is kept, since empty is a choice there.
pub(super) fn edit_config(config: &mut BTreeMap<String, String>, edits: &[Pairs]) {
    for (key, value) in Pairs::merge(edits.to_vec()) {
        if value.is_empty() && key != "checksumAlgorithm" {
            config.remove(&key);
        } else {
            config.insert(key, value);
        }
    }
}

pub(super) fn secret_key(text: &str) -> Result<SecretKey, String> {
    match text.split_once('=') {
        Some((name, key)) if !key.is_empty() => Ok(SecretKey { name: flags::name(name)?, key: key.to_owned() }),
        _ => Err("expected the name of a Secret and one of its keys, such as cloud-credentials=cloud".to_owned()),
    }
}

pub(super) fn certificates(path: &Path) -> Result<String> {
    let text = crate::text::read(path).context("--cacert needs a PEM file")?;
    ensure!(!text.contains("PRIVATE KEY"), "--cacert {path:?} holds a private key, which a location would publish");
    ensure!(text.contains("-----BEGIN CERTIFICATE-----"), "--cacert {path:?} holds no PEM certificate");
    Ok(BASE64_STANDARD.encode(text))
}

#[derive(clap::Args)]
pub(super) struct Create {
    /// The name of the location
    #[arg(value_parser = flags::name)]
    name: String,
    /// `aws` (any S3 store), `gcp`, `azure` or `filesystem`
    #[arg(long)]
    provider: String,
    /// The bucket, the Azure container or, for `filesystem`, a PersistentVolumeClaim in Ark's namespace
    #[arg(long)]
    bucket: Option<String>,
    /// A folder in the bucket
    #[arg(long)]
    prefix: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    metadata: Metadata,
}

impl Create {
    async fn run(self, cx: &Context) -> Result<()> {
        let mut location = BackupStorageLocation::new(&self.name, BackupStorageLocationSpec::default());
        location.spec.provider = self.provider;
        location.spec.object_storage.bucket = self.bucket.unwrap_or_default();
        location.spec.object_storage.prefix = self.prefix.unwrap_or_default();
        self.options.apply(cx, &mut location.spec)?;
        self.metadata.apply(&mut location.metadata, cx.namespace());
        if store::lacks_encryption_choice(&location.spec) {
            let read = async { store::credentials_file(&cx.cluster().await?, cx.namespace(), &location.spec).await };
            let credentials = if self.options.output.is_none() { read.await.ok().flatten() } else { None };
            require_backups(&location.spec, credentials).await?;
        }
        if let Some(format) = self.options.output {
            return output::print(format.into(), &location);
        }
        let locations = Objects::new(cx).await?;
        out!("Created {}.", title(&locations.create(&location).await?));
        self.options.settle(cx, &locations, &self.name).await
    }
}

#[derive(clap::Args)]
pub(super) struct Set {
    /// The location to change
    name: String,
    /// Another bucket. No stored backup is moved, and those in the old one are no longer listed
    #[arg(long)]
    bucket: Option<String>,
    /// Another folder in the bucket, with the same effect
    #[arg(long)]
    prefix: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Set {
    async fn run(self, cx: &Context) -> Result<()> {
        let locations = Objects::<BackupStorageLocation>::new(cx).await?;
        let old = locations.get(&self.name).await?;
        let mut new = old.clone();
        let place = &old.spec.object_storage;
        new.spec.object_storage.bucket = self.bucket.unwrap_or_else(|| place.bucket.clone());
        new.spec.object_storage.prefix = self.prefix.unwrap_or_else(|| place.prefix.clone());
        self.options.apply(cx, &mut new.spec)?;
        if let Some(format) = self.options.output {
            return output::print(format.into(), &new);
        }
        locations.update(&old, &new).await?;
        self.options.settle(cx, &locations, &self.name).await
    }
}

#[derive(clap::Args)]
pub(super) struct Sync {
    #[command(flatten)]
    select: Select,
    /// How long to wait for each location
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Duration,
}

impl Sync {
    async fn run(self, cx: &Context) -> Result<()> {
        let locations = Objects::<BackupStorageLocation>::new(cx).await?;
        let names: Vec<String> = locations.select(&self.select).await?.iter().map(ResourceExt::name_any).collect();
        ensure!(!names.is_empty(), "there is no backup-location to sync in {}", locations.place());
        let results = futures::future::join_all(names.iter().map(|name| sync(&locations, name, self.timeout))).await;
        let failures: Vec<String> = results.iter().filter_map(|r| Some(format!("{:#}", r.as_ref().err()?))).collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }
}

/// Has the server check and sync a location now, and gives what it found.
pub(super) async fn recheck(
    locations: &Objects<BackupStorageLocation>,
    name: &str,
    limit: Duration,
) -> Result<BackupStorageLocationStatus> {
    let token = locations.request(name, labels::SYNC).await?;
    let awaited = format!("backup-location {name:?} to be synced");
    let synced = locations.until(name, limit.get(), &awaited, |location| {
        let Some(location) = location else { return Some(None) };
        // If somebody asks again meanwhile, the answer to that later request serves both.
        let asked = location.annotations().get(labels::SYNC).unwrap_or(&token).clone();
        location.status.filter(|status| [&token, &asked].contains(&&status.last_sync_request)).map(Some)
    });
    synced.await?.with_context(|| format!("backup-location {name:?} was deleted"))
}

async fn sync(locations: &Objects<BackupStorageLocation>, name: &str, limit: Duration) -> Result<()> {
    let status = recheck(locations, name, limit).await?;
    if status.phase != LocationPhase::Available {
        bail!("backup-location {name:?} is {}: {}", status.phase, clean(&status.message));
    }
    out!("Synced backup-location {name:?}: it is {}.", output::phase(status.phase.as_str()));
    if !status.message.is_empty() {
        note!("warning: {}", clean(&status.message));
    }
    Ok(())
}
