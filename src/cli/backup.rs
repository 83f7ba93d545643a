//! `ark backup`.

use anyhow::{Context as _, Result, bail, ensure};
use jiff::Timestamp;
use kube::ResourceExt;

use super::context::Context;
use super::files::{Details, Download, Logs};
use super::objects::{Objects, Select, missing, title};
use super::output::{self, clean, note, out};
use super::remove::Purge;
use super::runs::{self, Cancel, Launch};
use super::spec::BackupFlags;
use super::view::{self, Describe, Get, Listed, Sheet};
use super::{doubt, export, flags, inspect, progress};
use crate::api::{
    Backup, BackupSpec, BackupStorageLocation, Consistency, DeleteBackupRequestSpec, Duration, JobOptions, Phase,
    Schedule, VolumeSnapshotLocation, condition, labels,
};
use crate::upkeep;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Take a backup
    #[command(after_help = "Examples:\n  ark backup create shop --include-namespaces shop --wait\n  \
        ark backup create shop --include-namespaces shop --store ./backups\n  \
        ark backup create --from-schedule nightly")]
    Create(Box<Create>),
    /// List backups, newest first
    #[command(alias = "list", after_help = "Example:\n  ark backup get -l ark.heptio.com/schedule-name=nightly")]
    Get(Get),
    /// Show backups in detail
    #[command(after_help = "Example:\n  ark backup describe shop --details")]
    Describe {
        #[command(flatten)]
        describe: Describe,
        #[command(flatten)]
        details: Details,
    },
    /// Print a backup's log
    #[command(after_help = "Example:\n  ark backup logs -f shop")]
    Logs(Logs),
    Ls(inspect::Ls),
    Cat(inspect::Cat),
    Diff(inspect::Diff),
    /// Save a backup's archive to a file
    #[command(after_help = "Example:\n  ark backup download shop -o - | zstd -d | tar t")]
    Download(Download),
    /// Read a stored backup in full, and check it against its commit record
    #[command(after_help = "Example:\n  ark backup verify shop")]
    Verify(Verify),
    /// Stop running backups. Post hooks that are owed still run
    #[command(after_help = "Example:\n  ark backup cancel shop")]
    Cancel(Cancel),
    /// Delete backups with their stored files, snapshots and restores
    #[command(after_help = "Example:\n  ark backup delete shop --confirm")]
    Delete(Remove),
    /// Write copies of backups that Velero can restore. They hold objects, and no volume data
    #[command(after_help = "Examples:\n  ark backup export shop\n  ark backup export --all --to s3://velero/prod")]
    Export(export::Export),
    /// Let Ark expire and delete backups that Velero or an early Ark wrote
    #[command(after_help = "Example:\n  ark backup adopt --all")]
    Adopt(export::Adopt),
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(cx).await,
            Self::Get(get) => {
                let mut backups = cx.backups(&get.select).await?;
                if get.select.names.is_empty() {
                    backups.sort_by_key(|backup| std::cmp::Reverse(runs::started(backup)));
                }
                // Only a server expires backups.
                get.print_without(if cx.direct() { &["EXPIRES"] } else { &[] }, &backups, &cx.place())
            }
            Self::Describe { describe, details } => {
                let backups = cx.backups(&describe.select).await?;
                if !describe.printed(&backups, &cx.place())? {
                    for backup in &backups {
                        sheet(backup, !cx.direct()).print();
                        details.print(cx, backup).await?;
                    }
                }
                Ok(())
            }
            Self::Logs(logs) => logs.run::<Backup>(cx).await,
            Self::Ls(ls) => ls.run(cx).await,
            Self::Cat(cat) => cat.run(cx).await,
            Self::Diff(diff) => diff.run(cx).await,
            Self::Download(download) => download.run(cx).await,
            Self::Verify(verify) => verify.run(cx).await,
            Self::Cancel(cancel) => cancel.run::<Backup>(cx).await,
            Self::Delete(Remove { purge, foreign }) => delete(cx, &purge, foreign).await,
            Self::Export(export) => export.run(cx).await,
            Self::Adopt(adopt) => adopt.run(cx).await,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Create {
    /// The name of the backup
    #[arg(value_parser = flags::name, required_unless_present = "from_schedule")]
    name: Option<String>,
    /// Take the backup that this schedule would take. It expires by its TTL, and displaces none of the schedule's
    #[arg(long, value_name = "NAME")]
    from_schedule: Option<String>,
    /// Never expire this backup
    #[arg(long, conflicts_with = "ttl")]
    keep_forever: bool,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    spec: BackupFlags,
}

impl Create {
    async fn run(self, cx: &Context) -> Result<()> {
        let mut backup = Backup::new("", self.spec.spec());
        if let Some(name) = &self.from_schedule {
            refuse_own_spec(&backup.spec)?;
            let schedule = Objects::<Schedule>::new(cx).await?.get(name).await?;
            backup = crate::controller::schedule::backup_from(&schedule, Timestamp::now());
        }
        backup.metadata.name = self.name.or(backup.metadata.name);
        if self.keep_forever {
            backup.labels_mut().insert(labels::KEEP.to_owned(), "true".to_owned());
        }
        let Some(backup) = self.launch.prepare(cx, backup)? else { return Ok(()) };
        let ended = if cx.direct() {
            doubt::namespace_flag(cx, &backup.spec.included_namespaces);
            Some(direct(cx, backup).await?)
        } else {
            cx.refuse_keys()?;
            check_locations(cx, &backup.spec).await?;
            doubt::namespaces(cx, &backup.spec).await;
            self.launch.submit(cx, &backup).await?
        };
        ended.map_or(Ok(()), |backup| runs::conclude(cx, &backup))
    }
}

/// Velero lets a schedule's template override the other flags in silence.
fn refuse_own_spec(spec: &BackupSpec) -> Result<()> {
    let fields: Vec<String> =
        serde_json::to_value(spec)?.as_object().into_iter().flatten().map(|(k, _)| k.clone()).collect();
    ensure!(
        fields.is_empty(),
        "--from-schedule takes the whole spec from the schedule; drop the flags that set {}",
        fields.join(", ")
    );
    Ok(())
}

async fn direct(cx: &Context, backup: Backup) -> Result<Backup> {
    let located = !backup.spec.storage_location.is_empty() || !backup.spec.volume_snapshot_locations.is_empty();
    ensure!(!located, "--storage-location and --volume-snapshot-locations do not go with --store");
    let pipeline = crate::backup::Pipeline::new(cx.cluster().await?.client(), cx.settings()?);
    let store = cx.store().await?;
    let start = async |backup, updates, cancel| pipeline.with_cancel(cancel).direct(backup, store, updates).await;
    let backup = runs::direct(backup, start).await?;
    if backup.phase() == Phase::PartiallyFailed {
        doubt::namespaces(cx, &backup.spec).await;
    }
    Ok(backup)
}

/// Catches a mistyped location while its name is still free to be used again.
pub(super) async fn check_locations(cx: &Context, spec: &BackupSpec) -> Result<()> {
    // The location named `default` may stand for the Config object, which only the server resolves.
    if !matches!(spec.storage_location.as_str(), "" | "default") {
        Objects::<BackupStorageLocation>::new(cx).await?.get(&spec.storage_location).await?;
    }
    for name in spec.volume_snapshot_locations.iter().filter(|name| *name != "default") {
        Objects::<VolumeSnapshotLocation>::new(cx).await?.get(name).await?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub(super) struct Remove {
    #[command(flatten)]
    purge: Purge,
    /// Also delete backups that Velero or an early Ark wrote
    #[arg(long)]
    foreign: bool,
}

async fn delete(cx: &Context, purge: &Purge, foreign: bool) -> Result<()> {
    purge.check(cx)?;
    let doomed = doomed(cx, &purge.delete.targets.select).await?;
    let one = async |backup: &Backup| {
        let backup_name = backup.name_any();
        if cx.direct() {
            let (store, env) = (cx.store().await?, cx.env().await.ok());
            return match foreign {
                true => upkeep::delete::direct_foreign(&store, env.as_ref(), &backup_name).await,
                false => upkeep::delete::direct(&store, env.as_ref(), &backup_name).await,
            };
        }
        if foreign && export::is_protected(backup) {
            export::adopt(cx, backup).await?;
        }
        purge.request(cx, backup, DeleteBackupRequestSpec { backup_name, ..Default::default() }).await
    };
    purge.delete.each(&doomed, "The stored files and snapshots go too.", one).await
}

/// A stored backup that is damaged or half deleted is not listed, and must still be deletable by its name.
async fn doomed(cx: &Context, select: &Select) -> Result<Vec<Backup>> {
    if select.names.is_empty() {
        return cx.backups(select).await;
    }
    let listed = cx.backups(&Select::default()).await?;
    let find = |name: &String| {
        listed.iter().find(|backup| backup.name_any() == *name).cloned().unwrap_or_else(|| {
            note!("warning: {}", missing::<Backup>(name, &cx.place(), listed.iter().map(Backup::name_any)));
            Backup::new(name, BackupSpec::default())
        })
    };
    Ok(select.names.iter().map(find).collect())
}

#[derive(clap::Args)]
pub(super) struct Verify {
    /// The backup
    name: String,
    /// How long to wait for the result
    #[arg(long, value_name = "DURATION", default_value = "4h")]
    timeout: Duration,
}

impl Verify {
    async fn run(self, cx: &Context) -> Result<()> {
        let summary = if cx.direct() {
            let (store, _) = cx.stored_backup(&self.name).await?;
            let env = cx.env().await.ok();
            let verdict =
                tokio::time::timeout(self.timeout.get(), upkeep::verify::direct(&store, env.as_ref(), &self.name))
                    .await;
            verdict.ok().with_context(|| format!("gave up verifying after {}; raise --timeout", self.timeout))??
        } else {
            self.in_cluster(cx).await?
        };
        out!("Verified backup {:?}: {}", self.name, clean(&summary));
        Ok(())
    }

    async fn in_cluster(&self, cx: &Context) -> Result<String> {
        let backups = Objects::<Backup>::new(cx).await?;
        let backup = backups.get(&self.name).await?;
        let title = title(&backup);
        cx.refuse_keys()?;
        ensure_stored(&backup)?;
        let token = backups.request(&self.name, labels::VERIFY).await?;
        let awaited = format!("{title} to be verified");
        let answered = backups.until(&self.name, self.timeout.get(), &awaited, |backup| {
            let Some(backup) = backup else { return Some(None) };
            // If somebody asks again meanwhile, the answer to that later request serves both.
            let asked = backup.annotations().get(labels::VERIFY).unwrap_or(&token).clone();
            let status = backup.status?;
            [&token, &asked].contains(&&status.verification?.request).then_some(Some(status.run.conditions))
        });
        let conditions = answered.await?.with_context(|| format!("{title} was deleted"))?;
        match conditions.into_iter().find(|c| c.type_ == condition::VERIFIED) {
            Some(verdict) if verdict.status == "True" => Ok(verdict.message),
            verdict => bail!("{title} failed verification: {}", clean(&verdict.map(|c| c.message).unwrap_or_default())),
        }
    }
}

pub(super) fn ensure_stored(backup: &Backup) -> Result<()> {
    let phase = backup.phase();
    ensure!(
        matches!(phase, Phase::Completed | Phase::PartiallyFailed),
        "{} is {phase}, so it has no archive",
        title(backup)
    );
    Ok(())
}

/// A schedule's backups, oldest first. Those that Velero and early Ark releases took count too.
pub(super) fn of_schedule<'a>(backups: &'a [Backup], schedule: &str) -> Vec<&'a Backup> {
    let wanted = labels::value(schedule);
    let mut own: Vec<_> = backups.iter().filter(|backup| schedule_of(backup) == Some(&wanted)).collect();
    own.sort_by_key(|backup| runs::started(*backup));
    own
}

/// The schedule that took a backup, as a label value.
pub(super) fn schedule_of(backup: &Backup) -> Option<&String> {
    let keys = [labels::SCHEDULE_NAME, &labels::velero_spelling(labels::SCHEDULE_NAME), "ark-schedule"];
    keys.iter().find_map(|key| backup.labels().get(*key))
}

/// What has happened to a backup that is Missing or damaged.
pub(super) fn loss(backup: &Backup) -> Option<String> {
    let status = runs::status_of(backup);
    match backup.phase() {
        Phase::Missing => Some(
            status
                .conditions
                .into_iter()
                .find(|c| c.type_ == condition::COMPLETED)
                .map(|c| c.message)
                .unwrap_or_default(),
        ),
        Phase::Completed | Phase::PartiallyFailed => status.damage().map(str::to_owned),
        _ => None,
    }
}

fn expiry(backup: &Backup) -> String {
    let kept = |key| labels::is_set(backup.labels(), key) || labels::is_set(backup.annotations(), key);
    if kept(labels::KEEP) || backup.phase() == Phase::Missing || export::is_protected(backup) {
        "never".to_owned()
    } else if backup.annotations().contains_key(labels::RETAINED) {
        "by schedule".to_owned()
    } else {
        view::relative(backup.status.as_ref().and_then(|status| status.expiration.as_ref()))
    }
}

impl Listed for Backup {
    const COLUMNS: &'static [&'static str] =
        &["STATUS", "ITEMS", "ERRORS", "WARNINGS", "STARTED", "EXPIRES", "LOCATION", "CLAIMS WITH DATA"];

    fn cells(&self) -> Vec<String> {
        let status = runs::status_of(self);
        vec![
            runs::phase_of(self),
            progress::items_done(&status).to_string(),
            status.errors.to_string(),
            status.warnings.to_string(),
            view::timestamp(status.start_timestamp.as_ref()),
            expiry(self),
            self.spec.storage_location.clone(),
            self.status.as_ref().and_then(runs::claims_with_data).unwrap_or_default(),
        ]
    }

    fn trouble(&self) -> Option<String> {
        loss(self)
    }
}

fn sheet(backup: &Backup, can_expire: bool) -> Sheet {
    let status = backup.status.clone().unwrap_or_default();
    let mut sheet = Sheet::of(backup);
    runs::describe_status(&mut sheet, backup);
    sheet.option("Archive size", (status.archive_bytes > 0).then(|| output::bytes(status.archive_bytes)));
    sheet.field("Resource version", &status.resource_version).option("Expires", can_expire.then(|| expiry(backup)));
    let verified = status.run.conditions.iter().find(|c| c.type_ == condition::VERIFIED);
    sheet.option("Verified", verified.map(|c| format!("{}: {}", c.status, c.message)));
    runs::describe_volumes(&mut sheet, &status);
    let has_ttl = can_expire && !backup.annotations().contains_key(labels::RETAINED);
    describe_spec(sheet.gap(), &BackupSpec { ttl: backup.spec.ttl.filter(|_| has_ttl), ..backup.spec.clone() });
    sheet
}

pub(super) fn describe_spec(sheet: &mut Sheet, spec: &BackupSpec) {
    sheet.filter("Namespaces", &spec.included_namespaces, &spec.excluded_namespaces);
    let scoped = [
        ("Cluster types", &spec.included_cluster_scoped_resources, &spec.excluded_cluster_scoped_resources),
        ("Namespaced types", &spec.included_namespace_scoped_resources, &spec.excluded_namespace_scoped_resources),
    ];
    if scoped.iter().all(|(_, included, excluded)| included.is_empty() && excluded.is_empty()) {
        sheet.filter("Resources", &spec.included_resources, &spec.excluded_resources);
    }
    for (name, included, excluded) in scoped {
        sheet.list(name, included).list(&format!("{name} left out"), excluded);
    }
    sheet.option("Cluster resources", spec.include_cluster_resources);
    sheet.each("Selector", spec.label_selector.iter().chain(&spec.or_label_selectors).map(flags::spell));
    sheet.map("Ordered resources", &spec.ordered_resources);
    sheet.option("Consistency", Some(spec.consistency).filter(|mode| *mode != Consistency::PerResource));
    sheet.field("Location", &spec.storage_location).option("TTL", spec.ttl);
    sheet.list("Snapshot locations", &spec.volume_snapshot_locations).option("Snapshot volumes", spec.snapshot_volumes);
    sheet.option("Move snapshot data", spec.snapshot_move_data);
    sheet.option("Copy all volumes", spec.default_volumes_to_fs_backup.or(spec.default_volumes_to_restic));
    sheet.option("Volume policies", spec.resource_policy.as_ref().map(|map| &map.name));
    let hooks = spec.hooks.resources.iter();
    let spell = |set: &crate::api::BackupHookSet| {
        format!("{}: {} pre, {} post", set.scope.name, set.pre.len() + set.hooks.len(), set.post.len())
    };
    sheet.each("Hook sets", hooks.map(spell));
    describe_job(sheet, &spec.job);
}

pub(super) fn describe_job(sheet: &mut Sheet, job: &JobOptions) {
    let limits = job.resources.iter().flat_map(|resources| resources.limits.iter().flatten());
    sheet.each("Job limits", limits.map(|(name, amount)| format!("{name}={}", amount.0)));
    sheet.option("Job timeout", job.timeout).map("Job nodes", &job.node_selector);
}
