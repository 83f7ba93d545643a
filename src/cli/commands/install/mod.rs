//! `ark install`.

mod server_flags;
mod velero_flags;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

use self::server_flags::{ServerFlags, check_server_args};
use crate::api::{
    AccessMode, BackupStorageLocation, BackupStorageLocationSpec, Duration, SecretKey, VolumeSnapshotLocationSpec,
};
use crate::cli::context::Context;
use crate::cli::flags::{self, Pairs};
use crate::cli::objects::{locations, signing_key};
use crate::cli::output::{self, Format, note, out};
use crate::install::{self, Plan};
use crate::platform::openshift::Scc;

const CREDENTIALS: (&str, &str) = ("cloud-credentials", "cloud");
const IDENTITY: (&str, &str) = ("ark-identity", "identity");

/// Install Ark in the cluster, or upgrade it
///
/// Run again, it changes what its flags name and keeps the rest. `--recipient` encrypts the default location; a new
/// bucket needs that or `--no-encryption`. `--identity` stores the private keys in a Secret, which restores in the cluster need.
/// `--lock-mode`, `--lock-period` and `--as-of` go to the default location too.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ark install --image registry.example.com/ark:0.1.0 --provider aws --bucket backups \\\n    \
    --secret-file ./credentials --backup-location-config region=eu-west-1 \\\n    \
    --recipient age1... --identity ark.key --wait"
)]
pub(crate) struct Install {
    #[command(flatten)]
    storage: Storage,
    /// Annotations for the accounts that reach the bucket, such as a workload identity's role
    #[arg(long, value_name = "PAIRS")]
    sa_annotations: Vec<Pairs>,
    /// Install only the CustomResourceDefinitions
    #[arg(long, conflicts_with_all = ["Storage", "sa_annotations"])]
    crds_only: bool,
    /// Print the objects, with the Secrets' contents, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// The format of `--dry-run`, which this implies
    #[arg(short, long, value_name = "FORMAT", value_parser = ["yaml", "json"], conflicts_with = "wait")]
    output: Option<String>,
    /// Wait until the server is ready and the location is Available
    #[arg(long)]
    wait: bool,
    /// How long to wait for each
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Duration,
    /// File backup is always available, and needs no agent
    #[arg(long, hide = true, alias = "use-restic", value_parser = ["true"])]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    use_node_agent: Option<String>,
    /// CSI snapshots are always available
    #[arg(long, hide = true, value_delimiter = ',', value_parser = ["EnableCSI"])]
    features: Vec<String>,
    #[command(flatten, next_help_heading = "Server options")]
    server: ServerFlags,
}

#[derive(clap::Args)]
struct Storage {
    /// The default location's provider: `aws` (any S3 store), `gcp`, `azure` or `filesystem`
    #[arg(long)]
    provider: Option<String>,
    /// Its bucket, Azure container or, for `filesystem`, a PersistentVolumeClaim in Ark's namespace
    #[arg(long, requires = "provider")]
    bucket: Option<String>,
    /// A folder in the bucket
    #[arg(long, requires = "provider")]
    prefix: Option<String>,
    /// The provider's settings, as `region=eu-west-1,s3Url=https://...`
    #[arg(long, value_name = "PAIRS", requires = "provider")]
    backup_location_config: Vec<Pairs>,
    /// `ReadWrite`, or `ReadOnly` to only sync and restore
    #[arg(long, value_name = "MODE", requires = "provider")]
    access_mode: Option<AccessMode>,
    /// A PEM file of certificate authorities that the store's certificate is checked against
    #[arg(long, value_name = "FILE", requires = "provider")]
    cacert: Option<PathBuf>,
    /// The provider's credentials file, to store in the Secret `cloud-credentials`
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Use the identity that the cloud gives to pods, in place of a credentials file
    #[arg(long, conflicts_with = "secret_file")]
    no_secret: bool,
    /// Create no storage location
    #[arg(long, conflicts_with_all = ["bucket", "prefix", "backup_location_config", "access_mode", "cacert"])]
    no_default_backup_location: bool,
    /// Create a VolumeSnapshotLocation. CSI snapshots need none [default: if it has settings]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    use_volume_snapshots: Option<bool>,
    /// The settings of that location
    #[arg(long, value_name = "PAIRS", requires = "provider")]
    snapshot_location_config: Vec<Pairs>,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let content = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!content.trim_ascii().is_empty(), "{} is empty", path.display());
    Ok(content)
}

impl Storage {
    fn add_to(&self, plan: &mut Plan, cx: &Context) -> Result<()> {
        if let Some(path) = &self.secret_file {
            plan.secrets.push((CREDENTIALS.0, CREDENTIALS.1, read(path)?));
        }
        let config = Pairs::merge(self.snapshot_location_config.clone());
        ensure!(
            config.is_empty() || self.use_volume_snapshots != Some(false),
            "--snapshot-location-config contradicts --use-volume-snapshots=false"
        );
        if self.use_volume_snapshots.unwrap_or(!config.is_empty()) {
            let provider = self.provider.clone().context("--use-volume-snapshots needs --provider")?;
            plan.snapshot_location = Some(VolumeSnapshotLocationSpec { provider, config, ..Default::default() });
        }
        let Some(provider) = self.provider.as_ref().filter(|_| !self.no_default_backup_location) else {
            cx.refuse_trusted_keys()?;
            let has_keys = !cx.recipients().is_empty() || !cx.identity_files().is_empty() || cx.no_encryption();
            ensure!(
                !has_keys,
                "--recipient, --no-encryption and --identity are for the default location; pass --provider and --bucket too"
            );
            ensure!(
                !cx.protection().is_given(),
                "--lock-mode, --lock-period and --as-of are for the default location; pass --provider and --bucket too"
            );
            return Ok(());
        };
        let mut spec = self.location(provider)?;
        cx.choose_encryption(&mut spec);
        cx.protection().apply(&mut spec);
        spec.trusted_keys = cx.trusted_keys().unwrap_or_default();
        if !cx.identity_files().is_empty() {
            let keys = cx.identity_files().iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
            plan.secrets.push((IDENTITY.0, IDENTITY.1, keys.join(&b'\n')));
            let secret = SecretKey { name: IDENTITY.0.to_owned(), key: IDENTITY.1.to_owned() };
            spec.encryption.get_or_insert_default().identity = Some(secret);
        }
        let errors = crate::store::validate(&spec);
        ensure!(errors.is_empty(), "the location is not valid:\n  {}", errors.join("\n  "));
        plan.location = Some(spec);
        Ok(())
    }

    fn location(&self, provider: &str) -> Result<BackupStorageLocationSpec> {
        let mut spec = BackupStorageLocationSpec { provider: provider.to_owned(), default: true, ..Default::default() };
        spec.object_storage.bucket = self.bucket.clone().unwrap_or_default();
        spec.object_storage.prefix = self.prefix.clone().unwrap_or_default();
        spec.config = Pairs::merge(self.backup_location_config.clone());
        spec.access_mode = self.access_mode.unwrap_or_default();
        if let Some(path) = &self.cacert {
            spec.object_storage.ca_cert = flags::certificates(path)?;
        }
        match (provider.eq_ignore_ascii_case("filesystem"), &self.secret_file, self.no_secret) {
            (false, None, false) => {
                bail!("pass --secret-file with the credentials, or --no-secret to use the pods' identity")
            }
            (false, None, true) => {
                spec.config.entry("useAmbientIdentity".to_owned()).or_insert("true".to_owned());
            }
            _ => {}
        }
        Ok(spec)
    }
}

impl Install {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        cx.ensure_installable()?;
        let mut plan = self.plan(cx)?;
        self.require_encryption_choice(cx, &plan).await?;
        let objects = |plan: &Plan| -> Result<_> {
            check_server_args(&plan.server_args)?;
            Ok([install::crds(), if self.crds_only { Vec::new() } else { plan.objects()? }].concat())
        };
        if self.output.as_deref() == Some("json") {
            return output::print_list(Format::Json, &objects(&plan)?);
        }
        if self.dry_run || self.output.is_some() {
            out!("{}", install::to_yaml(&objects(&plan)?)?.trim_end());
            return Ok(());
        }
        let cluster = cx.cluster().await?;
        if !self.crds_only {
            let has_choice = plan.location.is_some() || self.storage.no_default_backup_location;
            ensure!(
                has_choice || install::is_installed(&cluster, &plan.namespace).await?,
                "say where backups go with --provider and --bucket, or pass --no-default-backup-location"
            );
            plan.is_openshift = Scc::is_served(&cluster).await?;
            plan.lacks_admission_policies = !install::serves_admission_policies(&cluster).await?;
            install::carry_over(&cluster, &mut plan).await?;
            if plan.image.is_none() {
                let image = crate::Settings::default().image;
                note!("warning: with no --image the server is {image}, which only a node that has it loaded can run");
            }
        }
        install::apply(&cluster, &objects(&plan)?, |object, outcome| out!("{object} {outcome}")).await?;
        // A manifest leaves out a default, so it cannot undo ReadOnly.
        if self.storage.access_mode == Some(AccessMode::ReadWrite) && !self.crds_only {
            let locations = cluster.api::<BackupStorageLocation>(&plan.namespace);
            locations.update("default", |location| location.spec.access_mode = AccessMode::ReadWrite).await?;
        }
        // Nor can it remove a field.
        if cx.protection().is_given() {
            let locations = cluster.api::<BackupStorageLocation>(&plan.namespace);
            locations.update("default", |location| cx.protection().apply(&mut location.spec)).await?;
        }
        if let Some(spec) = plan.location.as_ref().filter(|_| !self.crds_only) {
            signing_key::endorse_for(cx, spec).await;
        }
        match (self.crds_only, self.wait) {
            (true, _) => {}
            (false, false) => {
                out!("Ark is starting in namespace {}. Check it with {}.", plan.namespace, cx.advice("doctor"))
            }
            (false, true) => {
                install::await_server(&cluster, &plan.namespace, self.timeout.get()).await?;
                if plan.location.is_some() {
                    install::await_location(&cluster, &plan.namespace, self.timeout.get()).await?;
                }
                out!("Ark is ready in namespace {}.", plan.namespace);
            }
        }
        Ok(())
    }

    /// A location that exists keeps its choice.
    async fn require_encryption_choice(&self, cx: &Context, plan: &Plan) -> Result<()> {
        let Some(spec) = plan.location.as_ref().filter(|spec| crate::store::lacks_encryption_choice(spec)) else {
            return Ok(());
        };
        let only_prints = self.dry_run || self.output.is_some();
        if !only_prints && install::has_default_location(&cx.cluster().await?, &plan.namespace).await? {
            return Ok(());
        }
        let file = self.storage.secret_file.as_deref().filter(|_| !only_prints);
        locations::require_backups(spec, file.map(crate::text::read).transpose()?).await
    }

    fn plan(&self, cx: &Context) -> Result<Plan> {
        let ServerFlags { image, given, switched_off } = &self.server;
        ensure!(
            !self.crds_only || (image.is_none() && given.is_empty()),
            "--crds-only installs no server to take those flags"
        );
        if self.use_node_agent.is_some() || !self.features.is_empty() {
            note!("File backup and CSI snapshots are always available, and need no agent or feature flag.");
        }
        let mut plan = Plan {
            namespace: cx.namespace().to_owned(),
            image: image.clone(),
            server_args: given.clone(),
            dropped_args: switched_off.clone(),
            account_annotations: Pairs::merge(self.sa_annotations.clone()),
            ..Plan::default()
        };
        self.storage.add_to(&mut plan, cx)?;
        Ok(plan)
    }
}
