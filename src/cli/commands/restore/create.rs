//! `ark restore create`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{BackupStorageLocation, Phase, Restore, RestoreSpec};
use crate::cli::commands::shared::{Launch, report_result, run_in_process};
use crate::cli::context::Context;
use crate::cli::download::{self, DownloadFlags};
use crate::cli::flags::{self, RestoreFlags};
use crate::cli::objects::{Objects, Select, backups, runs};
use crate::cli::output::changes::print_dry_run;
use crate::cli::output::note;
use crate::cli::typos;
use crate::cluster::WriteOptions;
use crate::store::{File, Store};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["from_backup", "from_schedule"]))]
pub(crate) struct Create {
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
    pub(crate) async fn run(mut self, cx: &Context) -> Result<()> {
        ensure!(
            cx.direct() || self.resource_modifier_file.is_empty(),
            "a Job cannot read --resource-modifier-file; use --resource-modifier-configmap, or --store"
        );
        let mut spec = self.spec.spec();
        ensure!(
            spec.files.is_empty() || self.resource_modifier_file.is_empty(),
            "--files restores no objects, so it does not go with --resource-modifier-file"
        );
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
        typos::restore_source(cx, &restore.spec).await?;
        ensure_files_are_kept(cx, &restore).await?;
        let Some(restore) = self.launch.submit(cx, &restore).await? else { return Ok(()) };
        if has_plan(&restore) {
            print_plan(cx, &restore).await.context("the dry run ended, but its plan cannot be read")?;
        }
        report_result(cx, &restore)
    }
}

/// An older CRD would drop `files`, and the Restore would then be of everything.
async fn ensure_files_are_kept(cx: &Context, restore: &Restore) -> Result<()> {
    if restore.spec.files.is_empty() {
        return Ok(());
    }
    let (restores, options) =
        (cx.cluster().await?.api(cx.namespace()), WriteOptions { dry_run: true, ..Default::default() });
    // Any refusal comes again, with its advice, when it is created.
    let is_dropped = restores.create_with(restore, options).await.is_ok_and(|kept| kept.spec.files.is_empty());
    ensure!(!is_dropped, "the installed Ark is too old for --files; upgrade it with `ark install`, or use --store");
    Ok(())
}

fn default_name(source: &str, dry_run: bool, now: Timestamp) -> String {
    let suffix = format!("{}-{}", if dry_run { "-dry-run" } else { "" }, now.strftime("%Y%m%d%H%M%S"));
    let stem: String = source.chars().take(253 - suffix.len()).collect();
    format!("{}{suffix}", stem.trim_end_matches('.'))
}

async fn latest_usable(cx: &Context, schedule: &str) -> Result<String> {
    let backups = backups::select(cx, &Select::default()).await?;
    let mut own = backups::of_schedule(&backups, schedule);
    own.retain(|backup| matches!(backup.phase(), Phase::Completed | Phase::PartiallyFailed));
    let latest = own.iter().rfind(|backup| backups::loss(backup).is_none()).or(own.last());
    let latest = latest.with_context(|| format!("schedule {schedule:?} has no backup to restore in {}", cx.scope()))?;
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
        backups::stored(cx, &restore.spec.backup_name).await?;
    }
    typos::namespace_flag(cx, &[&restore.spec.included_namespaces[..], &restore.spec.included_items].concat());
    let restore = in_process(cx, restore, cx.store().await?, changes).await?;
    if restore.phase() == Phase::FailedValidation {
        typos::schedule(cx, &restore.spec.schedule_name).await?;
    }
    report_result(cx, &restore)
}

/// Runs a restore here, and prints its plan if it is a dry run.
async fn in_process(cx: &Context, restore: Restore, store: Store, changes: Vec<PathBuf>) -> Result<Restore> {
    let pipeline = crate::restore::Pipeline::new(cx.cluster().await?.client(), cx.settings()?);
    let scratch = tempfile::tempdir().context("cannot create a temporary folder; set TMPDIR to a writable one")?;
    let results = scratch.path().join("results.gz");
    let pipeline = pipeline.with_change_files(changes).with_results_file(results.clone());
    let start = async |restore, updates, cancel| pipeline.with_cancel(cancel).direct(restore, store, updates).await;
    let restore = run_in_process(restore, start).await?;
    if has_plan(&restore) {
        print_dry_run(download::records(std::fs::File::open(results).context("cannot read the plan")?))?;
    }
    Ok(restore)
}

/// A read-only location could not take the Job's results, so there the plan is worked out again in this process.
async fn print_plan(cx: &Context, restore: &Restore) -> Result<()> {
    let Some(location) = read_only_location(cx, restore).await? else {
        let results = DownloadFlags::default().open(cx, "RestoreResults", &restore.name_any()).await?;
        return print_dry_run(download::records(results));
    };
    let store = Store::connect(&cx.cluster().await?, &location, &cx.store_options()?).await?;
    let mut again =
        Restore::new(&restore.name_any(), RestoreSpec { schedule_name: String::new(), ..restore.spec.clone() });
    again.metadata.namespace = restore.namespace();
    let again = in_process(cx, again, store, Vec::new()).await?;
    if has_plan(&again) { Ok(()) } else { report_result(cx, &again) }
}

async fn read_only_location(cx: &Context, restore: &Restore) -> Result<Option<BackupStorageLocation>> {
    // A tenant's download Job finds the results wherever they are kept.
    if cx.is_tenant() {
        return Ok(None);
    }
    let name = restore.status.as_ref().map_or("", |status| &status.storage_location);
    let location = Objects::<BackupStorageLocation>::new(cx).await?.find(name).await?;
    Ok(location.filter(|location| location.spec.is_read_only()))
}

fn has_plan(restore: &Restore) -> bool {
    restore.spec.dry_run && matches!(restore.phase(), Phase::Completed | Phase::PartiallyFailed)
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
