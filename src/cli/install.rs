//! `ark install` and `ark uninstall`.

mod velero;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, FromArgMatches};
use serde_json::json;

use super::context::Context;
use super::flags::Pairs;
use super::output::{self, Format, note, out};
use crate::api::{AccessMode, BackupStorageLocationSpec, Duration, SecretKey, VolumeSnapshotLocationSpec};
use crate::controller::Options;
use crate::install::{self, Plan, Removal};

const CREDENTIALS: (&str, &str) = ("cloud-credentials", "cloud");
const IDENTITY: (&str, &str) = ("ark-identity", "identity");

/// Install Ark in the cluster, or upgrade it
///
/// Run again, it changes what its flags name and keeps the rest. `--recipient` encrypts the default location; a new
/// bucket needs that or `--no-encryption`. `--identity` stores the private keys in a Secret, which restores in the cluster need.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ark install --image registry.example.com/ark:0.1.0 --provider aws --bucket backups \\\n    \
    --secret-file ./credentials --backup-location-config region=eu-west-1 \\\n    \
    --recipient age1... --identity ark.key --wait"
)]
pub(super) struct Install {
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

/// The flags of `ark server` that were typed, as text, so that defaults stay the server's own.
struct ServerFlags {
    image: Option<String>,
    given: Vec<String>,
    switched_off: Vec<String>,
}

impl Args for ServerFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        // A switch is kept across upgrades, so it needs `=false` to be undone.
        switches().fold(velero::add_flags(Options::augment_args(command)), |command, id| {
            command.mut_arg(id, |arg| {
                let arg = arg.action(ArgAction::Set).value_name("BOOL").value_parser(clap::value_parser!(bool));
                arg.num_args(0..=1).require_equals(true).default_value("false").default_missing_value("true")
            })
        })
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

fn server_args() -> Vec<clap::Arg> {
    Options::augment_args(clap::Command::new("server")).get_arguments().cloned().collect()
}

fn switches() -> impl Iterator<Item = clap::Id> {
    server_args()
        .into_iter()
        .filter(|arg| matches!(arg.get_action(), ArgAction::SetTrue))
        .map(|arg| arg.get_id().clone())
}

impl FromArgMatches for ServerFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self { image: None, given: Vec::new(), switched_off: Vec::new() };
        for arg in server_args() {
            let id = arg.get_id().as_str();
            let Some(long) = arg.get_long().filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))
            else {
                continue;
            };
            let values: Vec<_> =
                matches.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()).collect();
            match (values.join(","), matches!(arg.get_action(), ArgAction::SetTrue)) {
                (image, _) if long == "image" => flags.image = Some(image),
                (on, true) if on == "true" => flags.given.push(format!("--{long}")),
                (_, true) => flags.switched_off.push(format!("--{long}")),
                (value, false) => flags.given.push(format!("--{long}={value}")),
            }
        }
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// Refuses what the server would refuse at its start.
fn check_server_args(args: &[String]) -> Result<()> {
    let command = Options::augment_args(clap::Command::new("server").no_binary_name(true).ignore_errors(true));
    let options = command.try_get_matches_from(args).and_then(|matches| Options::from_arg_matches(&matches));
    options.map_or(Ok(()), |options| options.settings.check())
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
            let has_keys = !cx.recipients().is_empty() || !cx.identity_files().is_empty() || cx.no_encryption();
            ensure!(
                !has_keys,
                "--recipient, --no-encryption and --identity are for the default location; pass --provider and --bucket too"
            );
            return Ok(());
        };
        let mut spec = self.location(provider)?;
        cx.choose_encryption(&mut spec);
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
            spec.object_storage.ca_cert = super::location::certificates(path)?;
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
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        check_target(cx)?;
        let mut plan = self.plan(cx)?;
        self.require_encryption_choice(cx, &plan).await?;
        let objects = |plan: &Plan| -> Result<_> {
            check_server_args(&plan.server_args)?;
            Ok([install::crds(), if self.crds_only { Vec::new() } else { plan.objects()? }].concat())
        };
        if self.output.as_deref() == Some("json") {
            return output::print(Format::Json, &json!({"apiVersion": "v1", "kind": "List", "items": objects(&plan)?}));
        }
        if self.dry_run || self.output.is_some() {
            out!("{}", install::to_yaml(&objects(&plan)?)?.trim_end());
            return Ok(());
        }
        let cluster = cx.cluster().await?;
        if !self.crds_only {
            let settled = plan.location.is_some() || self.storage.no_default_backup_location;
            ensure!(
                settled || install::is_installed(&cluster, &plan.namespace).await?,
                "say where backups go with --provider and --bucket, or pass --no-default-backup-location"
            );
            install::carry_over(&cluster, &mut plan).await?;
            if plan.image.is_none() {
                let image = crate::Settings::default().image;
                note!("warning: with no --image the server is {image}, which only a node that has it loaded can run");
            }
        }
        install::apply(&cluster, &objects(&plan)?, |object, outcome| out!("{object} {outcome}")).await?;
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
        super::location::require_backups(spec, file.map(crate::text::read).transpose()?).await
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

fn check_target(cx: &Context) -> Result<()> {
    ensure!(!cx.direct(), "--store is for working with nothing installed; leave it out");
    let namespace = cx.namespace();
    ensure!(namespace.len() <= 63 && !namespace.contains('.'), "a namespace has at most 63 characters, and no dot");
    Ok(())
}

/// Remove Ark from the cluster. Stored backups are not touched
///
/// The namespace stays if Ark did not create it or it holds a volume claim, and the CRDs stay if another namespace
/// uses them.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark uninstall --confirm")]
pub(super) struct Uninstall {
    /// Do not ask first
    #[arg(long, visible_alias = "force")]
    confirm: bool,
    /// How long to wait for each deletion
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Duration,
    /// Uninstalling always waits
    #[arg(long = "wait", hide = true)]
    _wait: bool,
}

impl Uninstall {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        check_target(cx)?;
        cx.refuse_keys()?;
        let (cluster, namespace) = (cx.cluster().await?, cx.namespace());
        let removal = Removal::plan(&cluster, namespace).await?;
        ensure!(!removal.is_empty(), "Ark is not installed in namespace {namespace}; check --namespace");
        if !self.confirm {
            let scope =
                if removal.keeps_namespace.is_some() { "Ark's objects in" } else { "everything, Secrets too, in" };
            output::confirm(format!("Delete {scope} namespace {namespace}? Stored backups stay."))?;
        }
        removal.execute(&cluster, self.timeout.get(), |object| out!("{object} deleted")).await?;
        if let Some(why) = &removal.keeps_namespace {
            out!("Namespace {namespace} stays, with its Secrets: {why}.");
        }
        if let Some(why) = &removal.keeps_crds {
            out!("The CRDs stay: {why}.");
        }
        Ok(())
    }
}
