//! `ark backup create`.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{Backup, BackupSpec, Phase, Schedule, labels};
use crate::cli::commands::shared::{Launch, report_result, run_in_process};
use crate::cli::context::Context;
use crate::cli::flags::{self, BackupFlags};
use crate::cli::objects::{Objects, locations};
use crate::cli::typos;

#[derive(clap::Args)]
pub(crate) struct Create {
    /// The name of the backup
    #[arg(value_parser = flags::name, required_unless_present = "from_schedule")]
    name: Option<String>,
    /// Take the backup that this schedule would take. It expires by its TTL, and displaces none of the schedule's
    #[arg(long, value_name = "NAME")]
    from_schedule: Option<String>,
    /// Never expire this backup
    #[arg(long, conflicts_with = "ttl")]
    keep_forever: bool,
    /// Only print what would be saved, and how. It reads the cluster with your own rights
    #[arg(long, conflicts_with_all = ["output", "wait", "manual"])]
    dry_run: bool,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    spec: BackupFlags,
}

impl Create {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let mut backup = Backup::new("", self.spec.spec());
        if let Some(name) = &self.from_schedule {
            refuse_own_spec(&backup.spec)?;
            let schedule = Objects::<Schedule>::new(cx).await?.get(name).await?;
            backup = crate::controller::schedule::backup_from(&schedule, Timestamp::now());
            // On a tenant's Schedule, it names that one's copy.
            backup.annotations_mut().remove(labels::COPY);
        }
        backup.metadata.name = self.name.or(backup.metadata.name);
        if self.keep_forever {
            backup.labels_mut().insert(labels::KEEP.to_owned(), "true".to_owned());
        }
        let Some(backup) = self.launch.prepare(cx, backup)? else { return Ok(()) };
        if cx.direct() {
            typos::namespace_flag(cx, &backup.spec.included_namespaces);
        }
        if self.dry_run {
            return super::dry_run::run(cx, backup).await;
        }
        let ended = if cx.direct() {
            Some(direct(cx, backup).await?)
        } else {
            cx.refuse_keys()?;
            locations::ensure_exist(cx, &backup.spec).await?;
            typos::namespaces(cx, &backup.spec).await;
            self.launch.submit(cx, &backup).await?
        };
        ended.map_or(Ok(()), |backup| report_result(cx, &backup))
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
    let backup = run_in_process(backup, start).await?;
    if backup.phase() == Phase::PartiallyFailed {
        typos::namespaces(cx, &backup.spec).await;
    }
    Ok(backup)
}
