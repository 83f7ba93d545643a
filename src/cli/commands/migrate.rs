//! `ark migrate`.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;

use crate::api::{BackupStorageLocation, Duration, LocationPhase, labels};
use crate::cli::context::Context;
use crate::cli::flags;
use crate::cli::objects::Objects;
use crate::cli::output::{self, Format, Table, clean, count, note, out};
use crate::migrate::{self, Action, Plan, Survey, switch};

/// Carry a Velero installation's locations, keys, schedules and ConfigMaps over to Ark
///
/// With no flag it prints the plan and changes nothing. `--apply` creates what Ark lacks, with the schedules paused.
/// `--switch` also moves the schedules over, and `--undo` moves them back. No backup is copied or changed: Ark reads
/// Velero's where they are. Ark's own are unencrypted, like Velero's, unless you pass `--recipient`.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ark migrate\n  ark migrate --apply\n  ark migrate --switch\n  ark migrate --undo")]
pub(crate) struct Migrate {
    /// The namespace that Velero is installed in
    #[arg(long, value_name = "NAME", default_value = "velero", value_parser = flags::name)]
    from_namespace: String,
    /// Create the plan's objects. Velero is not changed
    #[arg(long)]
    apply: bool,
    /// Apply the plan and, once Ark reaches the buckets, start its schedules and pause Velero's
    #[arg(long)]
    switch: bool,
    /// Resume the schedules that `--switch` paused in Velero, and pause Ark's
    #[arg(long, conflicts_with_all = ["apply", "switch"])]
    undo: bool,
    /// How long `--switch` waits for each location to be checked
    #[arg(long, value_name = "DURATION", default_value = "5m", requires = "switch")]
    timeout: Duration,
    /// The format of the plan. None shows what is in a Secret
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    #[arg(conflicts_with_all = ["apply", "switch", "undo"])]
    output: Format,
}

impl Migrate {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(!cx.direct(), "--store reads Velero's backups with no migration; leave it out to move an installation");
        cx.refuse_trusted_keys()?;
        ensure!(
            cx.identity_files().is_empty(),
            "a Job cannot read --identity; use `ark backup-location set --identity-secret`"
        );
        let (cluster, from, to) = (cx.cluster().await?, &self.from_namespace, cx.namespace());
        ensure!(from != to, "--namespace is Ark's and --from-namespace is Velero's; give each its own");
        let (velero, ark) = tokio::try_join!(Survey::of_velero(&cluster, from), Survey::of_ark(&cluster, to))?;
        if self.undo {
            return self.undo(cx, &velero, &ark).await;
        }
        let mut plan = Plan::new(&velero, &ark, cx.recipients());
        if let Err(error) = migrate::note_unprotected_pvcs(&cluster, &mut plan).await {
            plan.notes.push(format!("{error:#}"));
        }
        if self.output != Format::Table {
            return output::print(self.output, &plan);
        }
        print(&plan);
        if !self.apply && !self.switch {
            note!("Nothing was changed. To create these objects, run this again with --apply.");
            return Ok(());
        }
        ensure!(
            ark.has_crds() && has_namespace(cx).await?,
            "Ark is not installed in namespace {to}; first run {}",
            cx.advice("install --no-default-backup-location")
        );
        migrate::apply(&cluster, &plan, |step| out!("Created {step}.")).await?;
        let handovers = switch::pending(&velero, &plan);
        if self.switch {
            for location in handovers.iter().map(|handover| &handover.location).collect::<BTreeSet<_>>() {
                self.check_location(cx, location).await.context("no schedule was switched")?;
            }
            for handover in &handovers {
                switch::to_ark(&cluster, from, to, &handover.schedule).await?;
                out!("Schedule {} now runs in Ark, and is paused in Velero.", handover.schedule);
            }
        } else if !handovers.is_empty() {
            note!(
                "Velero still runs {}. To hand over, run this again with --switch.",
                count(handovers.len(), "schedule")
            );
        }
        let [created, kept, left] = [Action::Create, Action::Keep, Action::LeaveOut].map(|action| plan.count(action));
        out!("{} created, {kept} there already, {left} left with Velero.", count(created, "object"));
        Ok(())
    }

    /// Has Ark's server check a location now. The result also proves that a server runs, and can start Jobs.
    async fn check_location(&self, cx: &Context, name: &str) -> Result<()> {
        let locations = Objects::<BackupStorageLocation>::new(cx).await?;
        let location = locations.get(name).await?;
        ensure!(!location.spec.is_read_only(), "location {name} is read-only in Ark");
        let token = locations.request(&location, labels::SYNC).await?;
        let awaited = format!("Ark's server to check location {name}");
        let checked =
            |now: Option<BackupStorageLocation>| now?.status.filter(|status| status.last_sync_request == token);
        let status = locations.until(name, self.timeout.get(), &awaited, checked).await?;
        ensure!(status.phase == LocationPhase::Available, "Ark cannot use location {name}: {}", clean(&status.message));
        Ok(())
    }

    async fn undo(&self, cx: &Context, velero: &Survey, ark: &Survey) -> Result<()> {
        let schedules = switch::switched(velero, cx.namespace());
        if schedules.is_empty() {
            note!("No schedule was switched to namespace {}, so nothing was changed.", cx.namespace());
            return Ok(());
        }
        for name in schedules {
            switch::to_velero(&cx.cluster().await?, &self.from_namespace, ark, name).await?;
            out!("Schedule {name} runs in Velero again, and no longer in Ark.");
        }
        note!(
            "Velero sees the backups that Ark took once they are exported, with {}.",
            cx.advice("backup export --all")
        );
        Ok(())
    }
}

async fn has_namespace(cx: &Context) -> Result<bool> {
    Ok(cx.cluster().await?.api_all::<Namespace>().get(cx.namespace()).await?.is_some())
}

fn print(plan: &Plan) {
    out!("From Velero in namespace {} to Ark in namespace {}:\n", plan.from, plan.to);
    let mut table = Table::new(&["ACTION", "KIND", "NAME", "REMARKS"]);
    for step in &plan.steps {
        let action = match step.action {
            Action::Create => "create",
            Action::Keep => "keep",
            Action::LeaveOut => "leave out",
        };
        table.row(vec![action.to_owned(), format!("{:?}", step.kind), step.name.clone(), step.remarks.join("; ")]);
    }
    table.print();
    out!();
    for remark in &plan.notes {
        out!("{}\n", clean(remark));
    }
}
