//! `ark backup-location`: where backups are kept.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;

use crate::api::{
    AccessMode, ArchiveFormat, BackupStorageLocation, BackupStorageLocationSpec, Duration, LocationPhase, SecretKey,
};
use crate::cli::commands::shared::{Delete, Get, TableRow};
use crate::cli::context::Context;
use crate::cli::flags::{self, Metadata, Pairs, certificates, edit_config, secret_key};
use crate::cli::objects::{Objects, Select, locations, signing_key, title};
use crate::cli::output::{self, ObjectFormat, clean, note, out};
use crate::store;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a bucket or folder for backups
    ///
    /// With `--recipient`, all that is written there is encrypted to those age public keys. A new bucket needs that or
    /// `--no-encryption`. `--lock-mode` locks its files, and `--as-of` reads the bucket as it was.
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
    /// `--lock-mode`, `--lock-period` and `--as-of` change the location too.
    /// `--trusted-key` replaces the keys whose backups are restored beside the cluster's own.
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
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(cx).await,
            Self::Get { get, default } => {
                let locations = Objects::<BackupStorageLocation>::new(cx).await?;
                let mut chosen = locations.select(&get.select).await?;
                chosen.retain(|location| location.spec.default || !default);
                // The status has the key as of the last sync, for whoever may not read its Secret.
                if let Ok(keyring) = signing_key::home(cx).await?.load().await {
                    let signing = keyring.map(|keyring| keyring.status());
                    chosen.iter_mut().flat_map(|it| &mut it.status).for_each(|it| it.signing.clone_from(&signing));
                }
                get.print(&chosen, &locations.scope())
            }
            Self::Set(set) => set.run(cx).await,
            Self::Delete(delete) => delete.objects::<BackupStorageLocation>(cx, "The stored backups stay.").await,
            Self::Sync(sync) => sync.run(cx).await,
        }
    }
}

impl TableRow for BackupStorageLocation {
    const COLUMNS: &'static [&'static str] = &[
        "PROVIDER",
        "BUCKET/PREFIX",
        "PHASE",
        "LAST VALIDATED",
        "ACCESS MODE",
        "DEFAULT",
        "ENCRYPTED",
        "LOCK",
        "SIGNING KEY",
        "TRUSTED KEYS",
    ];

    fn cells(&self) -> Vec<String> {
        let (spec, status) = (&self.spec, self.status.clone().unwrap_or_default());
        let root = spec.config.get("path").unwrap_or(&spec.object_storage.bucket);
        let storage = format!("{root}/{}", spec.object_storage.prefix.trim_matches('/'));
        let signing = status.signing.unwrap_or_default();
        vec![
            spec.provider.clone(),
            storage.trim_end_matches('/').to_owned(),
            status.phase.to_string(),
            output::relative_cell(status.last_validation_time.as_ref()),
            locations::access(spec),
            spec.default.to_string(),
            spec.encryption.as_ref().is_some_and(|keys| !keys.recipients.is_empty()).to_string(),
            spec.object_lock
                .as_ref()
                .map(|it| format!("{} {}", it.mode.unwrap_or_default(), it.period()))
                .unwrap_or_default(),
            signing.key,
            [&spec.trusted_keys[..], &signing.retired_keys].concat().join(","),
        ]
    }

    fn problem(&self) -> Option<String> {
        let status = self.status.as_ref()?;
        let unendorsed = signing_key::lacks_endorsement(&self.spec, status.signing.as_ref());
        let problems = [status.message.as_str(), if unendorsed { signing_key::NOT_ENDORSED } else { "" }];
        Some(problems.into_iter().filter(|problem| !problem.is_empty()).collect::<Vec<_>>().join("; "))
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
    output: Option<ObjectFormat>,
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
        cx.protection().apply(spec);
        if let Some(keys) = cx.trusted_keys() {
            spec.trusted_keys = keys;
        }
        if let Some(identity) = &self.identity_secret {
            spec.encryption.get_or_insert_default().identity = Some(identity.clone());
        }
        let errors = store::validate(spec);
        ensure!(errors.is_empty(), "the location is not valid:\n  {}", errors.join("\n  "));
        Ok(())
    }

    /// What follows the write: there is one default at most, and the user may want to know whether it works.
    async fn after_write(
        &self,
        cx: &Context,
        locations: &Objects<BackupStorageLocation>,
        location: &BackupStorageLocation,
    ) -> Result<()> {
        let name = location.name_any();
        signing_key::endorse_for(cx, &location.spec).await;
        if self.default == Some(true) {
            for other in locations.list().await?.iter().filter(|other| other.spec.default && other.name_any() != name) {
                locations.patch(other, |other| other.spec.default = false).await?;
                note!("{} is no longer the default.", title(other));
            }
        }
        if !self.wait {
            note!("See whether it works with {}.", cx.advice("backup-location get"));
            return Ok(());
        }
        sync(locations, location, Duration::from_secs(600)).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Create {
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
            locations::require_backups(&location.spec, credentials).await?;
        }
        if let Some(format) = self.options.output {
            return output::print(format.into(), &location);
        }
        let locations = Objects::new(cx).await?;
        let location = locations.create(&location).await?;
        out!("Created {}.", title(&location));
        self.options.after_write(cx, &locations, &location).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Set {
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
        let storage = &old.spec.object_storage;
        new.spec.object_storage.bucket = self.bucket.unwrap_or_else(|| storage.bucket.clone());
        new.spec.object_storage.prefix = self.prefix.unwrap_or_else(|| storage.prefix.clone());
        self.options.apply(cx, &mut new.spec)?;
        if let Some(format) = self.options.output {
            return output::print(format.into(), &new);
        }
        let location = locations.update(&old, new).await?;
        self.options.after_write(cx, &locations, &location).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Sync {
    #[command(flatten)]
    select: Select,
    /// How long to wait for each location
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Duration,
}

impl Sync {
    async fn run(self, cx: &Context) -> Result<()> {
        let locations = Objects::<BackupStorageLocation>::new(cx).await?;
        let selected = locations.select(&self.select).await?;
        ensure!(!selected.is_empty(), "there is no backup-location to sync in {}", locations.scope());
        let results = futures::future::join_all(selected.iter().map(|one| sync(&locations, one, self.timeout))).await;
        let failures: Vec<String> = results.iter().filter_map(|r| Some(format!("{:#}", r.as_ref().err()?))).collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }
}

async fn sync(
    locations: &Objects<BackupStorageLocation>,
    location: &BackupStorageLocation,
    limit: Duration,
) -> Result<()> {
    let (name, status) = (location.name_any(), locations::recheck(locations, location, limit).await?);
    if status.phase != LocationPhase::Available {
        bail!("backup-location {name:?} is {}: {}", status.phase, clean(&status.message));
    }
    out!("Synced backup-location {name:?}: it is {}.", output::phase(status.phase.as_str()));
    if !status.message.is_empty() {
        note!("warning: {}", clean(&status.message));
    }
    Ok(())
}
