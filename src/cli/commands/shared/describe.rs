//! `describe`: its flags, and the fields that several kinds show.

use anyhow::Result;
use kube::ResourceExt;

use super::get::print_objects;
use crate::api::{BackupSpec, Consistency, JobOptions, Phase, RunObject, labels};
use crate::cli::context::Context;
use crate::cli::download::{self, DownloadFlags};
use crate::cli::flags;
use crate::cli::objects::{Kind, Select, runs, title};
use crate::cli::output::{Description, Format, Table, note, or_none, out};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Describe {
    #[command(flatten)]
    pub(crate) select: Select,
    /// Print the objects as `json` or `yaml` instead
    #[arg(short, long, value_enum, value_name = "FORMAT", hide_possible_values = true)]
    output: Option<Format>,
}

impl Describe {
    /// Handles `--output` and an empty list, and says whether that left nothing to describe.
    pub(crate) fn printed<K: Kind>(&self, objects: &[K], scope: &str) -> Result<bool> {
        match self.output.filter(|format| *format != Format::Table) {
            Some(format) => print_objects(format, &self.select, objects)?,
            None if objects.is_empty() => note!("No {}s found in {scope}.", K::NOUN),
            None => return Ok(false),
        }
        Ok(true)
    }
}

#[derive(clap::Args)]
pub(crate) struct Details {
    /// Also list the outcome of every item, from the stored results
    #[arg(long, conflicts_with = "output")]
    details: bool,
    #[command(flatten)]
    download: DownloadFlags,
}

impl Details {
    pub(crate) async fn print<K: Kind + RunObject>(&self, cx: &Context, run: &K) -> Result<()> {
        if !self.details {
            return Ok(());
        }
        if !matches!(run.phase(), Phase::Completed | Phase::PartiallyFailed) {
            note!("{} is {}, so there are no details.", title(run), run.phase());
            return Ok(());
        }
        if run.labels().contains_key(labels::FOREIGN) {
            note!("Another program wrote {}; list what it holds with `ark backup ls`.", title(run));
            return Ok(());
        }
        let mut table = Table::new(&["OUTCOME", "ITEM", "MESSAGE"]);
        for record in
            download::records(self.download.open(cx, &format!("{}Results", K::kind(&())), &run.name_any()).await?)
        {
            let record = record?;
            let item = or_none(record.key().map(|key| key.to_string()).unwrap_or_default());
            table.row(vec![record.outcome.as_str().to_owned(), item, record.message]);
        }
        table.print();
        out!();
        Ok(())
    }
}

/// Adds what became of a run to its description.
pub(crate) fn describe_status<K: RunObject>(fields: &mut Description, run: &K) {
    let status = runs::status_of(run);
    fields.phase(status.phase().as_str());
    fields.option("Queued", runs::queued(&status));
    fields.option("Cancel", (run.cancel_requested() && !status.phase().is_final()).then_some("requested"));
    fields.field("Reason", &status.failure_reason).each("Validation errors", &status.validation_errors);
    fields.time("Started", status.start_timestamp.as_ref()).time("Ended", status.completion_timestamp.as_ref());
    fields.option("Took", runs::duration(&status)).time("Heartbeat", status.heartbeat.as_ref());
    if status.start_timestamp.is_some() {
        fields.field("Progress", runs::progress_summary(&status));
        fields.field("Errors", status.errors).field("Warnings", status.warnings);
    }
    let hooks = &status.hook_status;
    let tried = hooks.hooks_attempted;
    fields.option("Hooks", (tried > 0).then(|| format!("{tried} run, {} failed", hooks.hooks_failed)));
    fields.each("Problems", &status.problems);
}

pub(crate) fn describe_backup_spec(fields: &mut Description, spec: &BackupSpec) {
    fields.filter("Namespaces", &spec.included_namespaces, &spec.excluded_namespaces);
    let scoped = [
        ("Cluster types", &spec.included_cluster_scoped_resources, &spec.excluded_cluster_scoped_resources),
        ("Namespaced types", &spec.included_namespace_scoped_resources, &spec.excluded_namespace_scoped_resources),
    ];
    if scoped.iter().all(|(_, included, excluded)| included.is_empty() && excluded.is_empty()) {
        fields.filter("Resources", &spec.included_resources, &spec.excluded_resources);
    }
    for (name, included, excluded) in scoped {
        fields.list(name, included).list(&format!("{name} left out"), excluded);
    }
    fields.option("Cluster resources", spec.include_cluster_resources);
    fields.each("Selector", spec.label_selector.iter().chain(&spec.or_label_selectors).map(flags::format_selector));
    fields.map("Ordered resources", &spec.ordered_resources);
    fields.option("Consistency", Some(spec.consistency).filter(|mode| *mode != Consistency::PerResource));
    fields.field("Location", &spec.storage_location).option("TTL", spec.ttl);
    fields
        .list("Snapshot locations", &spec.volume_snapshot_locations)
        .option("Snapshot volumes", spec.snapshot_volumes);
    fields.option("Move snapshot data", spec.snapshot_move_data);
    fields.option("Copy all volumes", spec.default_volumes_to_fs_backup.or(spec.default_volumes_to_restic));
    fields.option("Volume policies", spec.resource_policy.as_ref().map(|map| &map.name));
    let hooks = spec.hooks.resources.iter();
    let describe = |set: &crate::api::BackupHookSet| {
        format!("{}: {} pre, {} post", set.scope.name, set.pre.len() + set.hooks.len(), set.post.len())
    };
    fields.each("Hook sets", hooks.map(describe));
    describe_job(fields, &spec.job);
}

pub(crate) fn describe_job(fields: &mut Description, job: &JobOptions) {
    let limits = job.resources.iter().flat_map(|resources| resources.limits.iter().flatten());
    fields.each("Job limits", limits.map(|(name, amount)| format!("{name}={}", amount.0)));
    fields.option("Job timeout", job.timeout).map("Job nodes", &job.node_selector);
}
