//! `ark restore`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;

use super::context::Context;
use super::files::{self, Details, Logs, Transfer};
use super::objects::{Objects, Select};
use super::output::note;
use super::remove::Purge;
use super::runs::{self, Cancel, Launch};
use super::spec::RestoreFlags;
use super::view::{self, Describe, Get, Listed, Sheet};
use super::{backup, doubt, flags, inspect, progress};
use crate::api::{AccessMode, BackupStorageLocation, DeleteBackupRequestSpec, Phase, Restore, RestoreSpec};
use crate::store::{File, Store};
use crate::upkeep;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Restore a backup
    ///
    /// What exists already is left as it is, unless --existing-resource-policy says otherwise.
    #[command(after_help = "Examples:\n  ark restore create --from-backup shop --dry-run\n  \
        ark restore create --from-backup shop --namespace-mappings shop:shop-copy --wait\n  \
        ark restore create --from-schedule nightly --only secrets/shop/db --wait")]
    Create(Box<Create>),
    /// List restores, newest first
    #[command(alias = "list", after_help = "Example:\n  ark restore get")]
    Get(Get),
    /// Show restores in detail
    #[command(after_help = "Example:\n  ark restore describe shop-20260101030000 --details")]
    Describe {
        #[command(flatten)]
        describe: Describe,
        #[command(flatten)]
        details: Details,
    },
    /// Print a restore's log
    #[command(after_help = "Example:\n  ark restore logs -f shop-20260101030000")]
    Logs(Logs),
    /// Stop running restores. What they have created stays
    #[command(after_help = "Example:\n  ark restore cancel shop-20260101030000")]
    Cancel(Cancel),
    /// Delete restores with their logs and results. What they have created stays
    #[command(after_help = "Example:\n  ark restore delete shop-20260101030000 --confirm")]
    Delete(Purge),
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(cx).await,
            Self::Get(get) => {
                let mut restores = select(cx, &get.select).await?;
                if get.select.names.is_empty() {
                    restores.sort_by_key(|restore| std::cmp::Reverse(runs::started(restore)));
                }
                get.print(&restores, &cx.place())
            }
            Self::Describe { describe, details } => {
                let restores = select(cx, &describe.select).await?;
                if !describe.printed(&restores, &cx.place())? {
                    for restore in &restores {
                        sheet(restore).print();
                        details.print(cx, restore).await?;
                    }
                }
                Ok(())
            }
            Self::Logs(logs) => logs.run::<Restore>(cx).await,
            Self::Cancel(cancel) => cancel.run::<Restore>(cx).await,
            Self::Delete(purge) => delete(cx, &purge).await,
        }
    }
}

async fn select(cx: &Context, select: &Select) -> Result<Vec<Restore>> {
    if cx.direct() {
        return select.pick(cx.store().await?.list_restores().await?, &cx.place());
    }
    Objects::new(cx).await?.select(select).await
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["from_backup", "from_schedule"]))]
pub(super) struct Create {
    /// The name of the restore [default: the source's name and the time]
    #[arg(value_parser = flags::name)]
    name: Option<String>,
    /// The backup to restore
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    from_backup: Option<String>,
    /// Restore this schedule's latest Completed backup
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    from_schedule: Option<String>,
    /// With --from-schedule, let a PartiallyFailed backup count too
    #[arg(long, conflicts_with = "from_backup")]
    allow_partially_failed: bool,
    /// With --store, a file of resource modifiers, or of storage class or image mappings. May be repeated
    #[arg(long, value_name = "FILE")]
    resource_modifier_file: Vec<PathBuf>,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    spec: RestoreFlags,
}

impl Create {
    async fn run(mut self, cx: &Context) -> Result<()> {
        ensure!(
            cx.direct() || self.resource_modifier_file.is_empty(),
            "a Job cannot read --resource-modifier-file; use --resource-modifier-configmap, or --store"
        );
        let mut spec = self.spec.spec();
        spec.backup_name = self.from_backup.unwrap_or_default();
        spec.schedule_name = self.from_schedule.unwrap_or_default();
        let source = format!("{}{}", spec.backup_name, spec.schedule_name);
        if self.allow_partially_failed {
            spec.backup_name = latest_usable(cx, &std::mem::take(&mut spec.schedule_name)).await?;
        }
        // The plan is all that a dry run is for.
        self.launch.wait |= spec.dry_run && !self.launch.manual;
        let name = self.name.clone().unwrap_or_else(|| default_name(&source, spec.dry_run, Timestamp::now()));
        let Some(mut restore) = self.launch.prepare(cx, Restore::new(&name, spec))? else { return Ok(()) };
        if !cx.direct() {
            cx.refuse_keys()?;
        }
        // The default name counts seconds, and a script can start two restores in one.
        if self.name.is_none() && is_taken(cx, &name).await {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            restore.metadata.name = Some(default_name(&source, restore.spec.dry_run, Timestamp::now()));
        }
        if cx.direct() {
            return direct(cx, restore, self.resource_modifier_file).await;
        }
        doubt::source(cx, &restore.spec).await?;
        let Some(restore) = self.launch.submit(cx, &restore).await? else { return Ok(()) };
        if has_plan(&restore) {
            print_plan(cx, &restore).await.context("the dry run ended, but its plan cannot be read")?;
        }
        runs::conclude(cx, &restore)
    }
}

fn default_name(source: &str, dry_run: bool, now: Timestamp) -> String {
    let suffix = format!("{}-{}", if dry_run { "-dry-run" } else { "" }, now.strftime("%Y%m%d%H%M%S"));
    let stem: String = source.chars().take(253 - suffix.len()).collect();
    format!("{}{suffix}", stem.trim_end_matches('.'))
}

async fn latest_usable(cx: &Context, schedule: &str) -> Result<String> {
    let backups = cx.backups(&Select::default()).await?;
    let mut own = backup::of_schedule(&backups, schedule);
    own.retain(|backup| matches!(backup.phase(), Phase::Completed | Phase::PartiallyFailed));
    let latest = own.iter().rfind(|backup| backup::loss(backup).is_none()).or(own.last());
    let latest = latest.with_context(|| format!("schedule {schedule:?} has no backup to restore in {}", cx.place()))?;
    note!("Restoring backup {:?}, which is {}.", latest.name_any(), runs::phase_of(*latest));
    Ok(latest.name_any())
}

/// Whether a restore has this name. If that cannot be told, the restore itself will say why.
async fn is_taken(cx: &Context, name: &str) -> bool {
    let found = async {
        anyhow::Ok(match cx.direct() {
            true => cx.store().await?.locate_restore_file(name, File::Log).await?.is_some(),
            false => Objects::<Restore>::new(cx).await?.find(name).await?.is_some(),
        })
    };
    found.await.unwrap_or(false)
}

async fn direct(cx: &Context, restore: Restore, changes: Vec<PathBuf>) -> Result<()> {
    if !restore.spec.backup_name.is_empty() {
        cx.stored_backup(&restore.spec.backup_name).await?;
    }
    doubt::namespace_flag(cx, &[&restore.spec.included_namespaces[..], &restore.spec.included_items].concat());
    let restore = in_process(cx, restore, cx.store().await?, changes).await?;
    if restore.phase() == Phase::FailedValidation {
        doubt::schedule(cx, &restore.spec.schedule_name).await?;
    }
    runs::conclude(cx, &restore)
}

/// Runs a restore here, and prints its plan if it is a dry run.
async fn in_process(cx: &Context, restore: Restore, store: Store, changes: Vec<PathBuf>) -> Result<Restore> {
    let pipeline = crate::restore::Pipeline::new(cx.cluster().await?.client(), cx.settings()?);
    let scratch = tempfile::tempdir().context("cannot create a temporary folder; set TMPDIR to a writable one")?;
    let results = scratch.path().join("results.gz");
    let pipeline = pipeline.with_change_files(changes).with_results_file(results.clone());
    let start = async |restore, updates, cancel| pipeline.with_cancel(cancel).direct(restore, store, updates).await;
    let restore = runs::direct(restore, start).await?;
    if has_plan(&restore) {
        inspect::print_dry_run(files::records(std::fs::File::open(results).context("cannot read the plan")?))?;
    }
    Ok(restore)
}

/// A read-only location could not take the Job's results, so there the plan is worked out again in this process.
async fn print_plan(cx: &Context, restore: &Restore) -> Result<()> {
    let Some(location) = read_only_location(cx, restore).await? else {
        let results = Transfer::default().open(cx, "RestoreResults", &restore.name_any()).await?;
        return inspect::print_dry_run(files::records(results));
    };
    let store = Store::connect(&cx.cluster().await?, &location, &cx.store_options()?).await?;
    let mut again =
        Restore::new(&restore.name_any(), RestoreSpec { schedule_name: String::new(), ..restore.spec.clone() });
    again.metadata.namespace = restore.namespace();
    let again = in_process(cx, again, store, Vec::new()).await?;
    if has_plan(&again) { Ok(()) } else { runs::conclude(cx, &again) }
}

async fn read_only_location(cx: &Context, restore: &Restore) -> Result<Option<BackupStorageLocation>> {
    let name = restore.status.as_ref().map_or("", |status| &status.storage_location);
    let location = Objects::<BackupStorageLocation>::new(cx).await?.find(name).await?;
    Ok(location.filter(|location| location.spec.access_mode == AccessMode::ReadOnly))
}

fn has_plan(restore: &Restore) -> bool {
    restore.spec.dry_run && matches!(restore.phase(), Phase::Completed | Phase::PartiallyFailed)
}

async fn delete(cx: &Context, purge: &Purge) -> Result<()> {
    purge.check(cx)?;
    let doomed = select(cx, &purge.delete.targets.select).await?;
    let one = async |restore: &Restore| {
        let restore_name = restore.name_any();
        if cx.direct() {
            return upkeep::delete::direct_restore(&cx.store().await?, &restore_name).await;
        }
        purge.request(cx, restore, DeleteBackupRequestSpec { restore_name, ..Default::default() }).await
    };
    purge.delete.each(&doomed, "The restored objects stay.", one).await
}

impl Listed for Restore {
    const COLUMNS: &'static [&'static str] = &["BACKUP", "STATUS", "ITEMS", "ERRORS", "WARNINGS", "STARTED", "DRY RUN"];

    fn cells(&self) -> Vec<String> {
        let status = runs::status_of(self);
        vec![
            self.spec.backup_name.clone(),
            runs::phase_of(self),
            progress::items_done(&status).to_string(),
            status.errors.to_string(),
            status.warnings.to_string(),
            view::timestamp(status.start_timestamp.as_ref()),
            self.spec.dry_run.to_string(),
        ]
    }
}

fn sheet(restore: &Restore) -> Sheet {
    let (spec, status) = (&restore.spec, restore.status.clone().unwrap_or_default());
    let mut sheet = Sheet::of(restore);
    runs::describe_status(&mut sheet, restore);
    sheet.each("Outcomes", status.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")));
    sheet.gap().field("Backup", &spec.backup_name).field("Schedule", &spec.schedule_name);
    sheet.field("Location", &status.storage_location).option("Dry run", spec.dry_run.then_some(true));
    sheet.filter("Namespaces", &spec.included_namespaces, &spec.excluded_namespaces);
    sheet.filter("Resources", &spec.included_resources, &spec.excluded_resources);
    sheet.option("Cluster resources", spec.include_cluster_resources).list("Only", &spec.included_items);
    sheet.each("Selector", spec.label_selector.iter().chain(&spec.or_label_selectors).map(flags::spell));
    sheet.each("Namespace mapping", spec.namespace_mapping.iter().map(|(from, to)| format!("{from} -> {to}")));
    sheet.field("Existing objects", spec.existing_resource_policy).option("Keep node ports", spec.preserve_node_ports);
    if let Some(types) = &spec.restore_status {
        sheet.filter("Status of", &types.included_resources, &types.excluded_resources);
    }
    sheet.option("Modifiers", spec.resource_modifier.as_ref().map(|map| &map.name));
    sheet.option("Volume data", spec.restore_pvs).list("Overwrite claims", &spec.overwrite_claims);
    sheet.option("Salvage", spec.salvage.then_some(true));
    sheet.each("Hook sets", spec.hooks.resources.iter().map(|set| &set.scope.name));
    backup::describe_job(&mut sheet, &spec.job);
    sheet
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_name_is_legal_for_any_source() {
        let now = "2026-01-02T03:04:05Z".parse().unwrap();
        assert_eq!(default_name("shop", false, now), "shop-20260102030405");
        for source in ["a".repeat(253), "a.".repeat(126) + "a", "b".to_owned() + &"a.".repeat(125) + "a"] {
            for dry_run in [false, true] {
                assert!(flags::name(&default_name(&source, dry_run, now)).is_ok());
            }
        }
    }
}
