//! `ark status`: on one screen, whether this cluster could be brought back.

use anyhow::{Result, ensure};
use console::style;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use serde::Serialize;

use crate::api::{
    Backup, BackupRepository, BackupSpec, BackupStorageLocation, Phase, Restore, RestoreTest, RunObject, Schedule,
    SchedulePhase, Tenant, TenantSpec, TestResult, condition, labels,
};
use crate::cli::context::Context;
use crate::cli::objects::{Kind, Problem, ServerState, backups, list_all, locations, runs, schedules};
use crate::cli::output::{self, ObjectFormat, Table, clean, note, or_none, out, with_program_name};
use crate::filter::NameFilter;

/// How many backups of a schedule are shown.
const HISTORY: usize = 14;
/// How many namespaces are named before the rest are counted.
const NAMED: usize = 20;

/// Show locations, schedules, running work and unprotected namespaces on one screen
///
/// It exits with an error if a backup is damaged or missing.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark status -o json | jq .uncoveredNamespaces")]
pub(crate) struct Status {
    /// Print JSON or YAML
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    /// Only for a tenant, who sees no server and no locations.
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<TenantState>,
    server: Option<ServerState>,
    locations: Vec<Location>,
    schedules: Vec<History>,
    running: Vec<Running>,
    /// The latest of each schedule, and of the backups outside any.
    restore_tests: Vec<Tested>,
    /// Damaged and Missing backups, and repositories that are NotReady.
    problems: Vec<Problem>,
    /// Absent if the user may not list namespaces.
    #[serde(flatten)]
    coverage: Option<Coverage>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Location {
    name: String,
    phase: String,
    access_mode: String,
    default: bool,
    last_synced: Option<Time>,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct History {
    name: String,
    state: String,
    schedule: String,
    /// Oldest first.
    recent: Vec<Outcome>,
    last_good_backup: Option<String>,
    last_good_time: Option<Time>,
    next_backup: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Outcome {
    Completed,
    PartiallyFailed,
    Failed,
    Cancelled,
    Running,
}

#[derive(Serialize)]
struct TenantState {
    #[serde(flatten)]
    spec: TenantSpec,
    ready: bool,
    message: String,
}

#[derive(Serialize)]
struct Tested {
    schedule: String,
    backup: String,
    result: TestResult,
}

#[derive(Serialize)]
struct Running {
    kind: &'static str,
    name: String,
    phase: String,
    since: Option<Time>,
    progress: String,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Coverage {
    uncovered_namespaces: Vec<String>,
    /// Only schedules with a selector or a list of types take these.
    partly_covered_namespaces: Vec<String>,
}

impl Status {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let tenant = cx.tenant().await?.map(TenantState::of);
        let (locations, schedules, backups, restores, repositories) = tokio::try_join!(
            list_for_admin::<BackupStorageLocation>(cx),
            list_all::<Schedule>(cx),
            list_all::<Backup>(cx),
            list_all::<Restore>(cx),
            list_for_admin::<BackupRepository>(cx)
        )?;
        let (server, namespaces) = if tenant.is_some() {
            (None, Some(vec![cx.namespace().to_owned()]))
        } else {
            let server = ServerState::find(cx)
                .await
                .inspect_err(|error| note!("warning: cannot look for the server: {error:#}"));
            (server.ok(), namespaces(cx).await.inspect_err(|error| note!("warning: {error:#}")).ok())
        };
        // An installation that has yet to be upgraded lacks this kind.
        let tests = list_all::<RestoreTest>(cx).await.unwrap_or_default();
        let overview = Overview {
            tenant,
            server,
            locations: locations.iter().map(Location::of).collect(),
            schedules: schedules.iter().map(|schedule| History::of(schedule, &backups)).collect(),
            running: backups
                .iter()
                .filter_map(Running::of)
                .chain(restores.iter().filter_map(Running::of))
                .chain(tests.iter().filter_map(Running::of))
                .collect(),
            restore_tests: Tested::latest(&backups),
            problems: Problem::all(&backups, &repositories),
            coverage: namespaces.map(|namespaces| Coverage::of(namespaces, &schedules)),
        };
        match self.output {
            Some(format) => output::print(format.into(), &overview)?,
            None => overview.print(cx.namespace()),
        }
        let lost = overview.problems.iter().filter(|problem| problem.kind == Backup::NOUN).count();
        ensure!(lost == 0, "found {} that cannot be restored in full", output::count(lost, "backup"));
        Ok(())
    }
}

async fn list_for_admin<K: Kind>(cx: &Context) -> Result<Vec<K>> {
    if cx.is_tenant() { Ok(Vec::new()) } else { list_all(cx).await }
}

/// The namespaces that ought to be backed up: not Ark's own, and none that opts out or is on its way out.
async fn namespaces(cx: &Context) -> Result<Vec<String>> {
    let list = cx.cluster().await?.api_all::<PartialObjectMeta<Namespace>>().list("").await?;
    let opt_outs = [labels::EXCLUDE_FROM_BACKUP.to_owned(), labels::velero_spelling(labels::EXCLUDE_FROM_BACKUP)];
    let wanted = list.into_iter().filter(|namespace| {
        namespace.metadata.deletion_timestamp.is_none()
            && !opt_outs.iter().any(|key| labels::is_set(namespace.labels(), key))
    });
    Ok(wanted.map(|namespace| namespace.name_any()).filter(|name| name != cx.namespace()).collect())
}

impl TenantState {
    fn of(tenant: &Tenant) -> Self {
        let message = tenant.ready().map(|ready| ready.message.clone()).unwrap_or_default();
        Self { spec: tenant.spec.clone(), ready: tenant.is_ready(), message }
    }

    fn print(&self, namespace: &str) {
        let state = if self.ready { String::new() } else { format!("; not ready: {}", self.message) };
        let text = format!("namespace {namespace}, with backups in location {}{state}", self.spec.storage_location);
        out!("{} {}", style("Tenant:").bold(), clean(&text));
        let limits = &self.spec.limits;
        let mut all = vec![format!("{} at once", output::count(limits.concurrent_runs.max(1), "run"))];
        all.extend((limits.backups > 0).then(|| output::count(limits.backups, "backup")));
        all.extend(limits.ttl.map(|ttl| format!("a TTL of {ttl}")));
        all.extend(limits.schedule_interval.map(|interval| format!("{interval} between scheduled backups")));
        all.extend(limits.job_resources.iter().map(|(name, amount)| format!("{name}={} for a Job", amount.0)));
        out!("{} {}", style("Limits:").bold(), clean(&all.join(", ")));
    }
}

impl Location {
    fn of(location: &BackupStorageLocation) -> Self {
        let status = location.status.clone().unwrap_or_default();
        Self {
            name: location.name_any(),
            phase: status.phase.to_string(),
            access_mode: locations::access(&location.spec),
            default: location.spec.default,
            last_synced: status.last_synced_time,
            message: status.message,
        }
    }
}

impl Outcome {
    fn of(backup: &Backup) -> Self {
        let fails =
            |kind: &str| runs::status_of(backup).conditions.iter().any(|c| c.type_ == kind && c.status == "False");
        let damaged = fails(condition::VERIFIED) || fails(condition::TRUSTED);
        match backup.phase() {
            Phase::New | Phase::InProgress => Self::Running,
            Phase::Completed if !damaged => Self::Completed,
            Phase::PartiallyFailed if !damaged => Self::PartiallyFailed,
            Phase::Cancelled => Self::Cancelled,
            _ => Self::Failed,
        }
    }

    fn mark(self) -> char {
        match self {
            Self::Completed => '+',
            Self::PartiallyFailed => '~',
            Self::Failed => 'x',
            Self::Cancelled => '-',
            Self::Running => '>',
        }
    }
}

impl History {
    fn of(schedule: &Schedule, backups: &[Backup]) -> Self {
        let mut own = backups::of_schedule(backups, &schedule.name_any());
        own.retain(|backup| backup.phase() != Phase::Deleting);
        let good = own.iter().rfind(|backup| Outcome::of(backup) == Outcome::Completed);
        Self {
            name: schedule.name_any(),
            state: schedules::state(schedule),
            schedule: schedule.spec.schedule.clone(),
            recent: own[own.len().saturating_sub(HISTORY)..].iter().map(|backup| Outcome::of(backup)).collect(),
            last_good_backup: good.map(|backup| backup.name_any()),
            last_good_time: good.and_then(|backup| runs::started(*backup)).map(Time),
            next_backup: schedules::next_backup(schedule),
        }
    }
}

impl Tested {
    fn latest(backups: &[Backup]) -> Vec<Self> {
        let of = |backup: &Backup| {
            let schedule = backups::schedule_of(backup).cloned().unwrap_or_default();
            Some(Self { schedule, backup: backup.name_any(), result: backups::test_of(backup)?.clone() })
        };
        let mut all: Vec<_> = backups.iter().filter_map(of).collect();
        all.sort_by_key(|it| (it.schedule.clone(), std::cmp::Reverse(it.result.completion_timestamp.clone())));
        all.dedup_by(|a, b| a.schedule == b.schedule);
        all
    }
}

impl Running {
    fn of<K: Kind + RunObject>(run: &K) -> Option<Self> {
        let status = runs::status_of(run);
        (!run.phase().is_final()).then(|| Self {
            kind: K::NOUN,
            name: run.name_any(),
            phase: runs::phase_of(run),
            since: runs::started(run).map(Time),
            progress: runs::queued(&status).map_or_else(|| runs::progress_summary(&status), str::to_owned),
        })
    }
}

impl Coverage {
    fn of(namespaces: Vec<String>, schedules: &[Schedule]) -> Self {
        let invalid =
            |schedule: &Schedule| schedule.status.as_ref().is_some_and(|s| s.phase == SchedulePhase::FailedValidation);
        let active = schedules.iter().filter(|schedule| !schedule.spec.paused && !invalid(schedule));
        let filter =
            |spec: &BackupSpec| (NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces), is_whole(spec));
        let filters: Vec<_> = active.map(|schedule| filter(&schedule.spec.template)).collect();
        let mut coverage = Self::default();
        for name in namespaces {
            match filters.iter().filter(|(filter, _)| filter.allows(&name)).map(|(_, whole)| *whole).max() {
                None => coverage.uncovered_namespaces.push(name),
                Some(false) => coverage.partly_covered_namespaces.push(name),
                Some(true) => {}
            }
        }
        coverage
    }
}

/// Whether a backup takes its namespaces in full, types that are excluded by name aside.
pub(crate) fn is_whole(spec: &BackupSpec) -> bool {
    let lists = [&spec.included_resources, &spec.included_namespace_scoped_resources];
    spec.label_selector.is_none()
        && spec.or_label_selectors.is_empty()
        && lists.iter().all(|list| list.iter().all(|entry| entry == "*"))
        && spec.excluded_namespace_scoped_resources != ["*"]
}

impl Overview {
    fn print(&self, namespace: &str) {
        if let Some(server) = &self.server {
            let text = clean(&server.describe(namespace)).into_owned();
            out!("{} {}", style("Server:").bold(), if server.running { style(text) } else { style(text).red() });
        }
        let locations = self.locations.iter().map(|location| {
            let name = format!("{}{}", location.name, if location.default { " (default)" } else { "" });
            let synced = or_none(output::relative_cell(location.last_synced.as_ref()));
            vec![name, location.phase.clone(), location.access_mode.clone(), synced, location.message.clone()]
        });
        let headings = ["NAME", "PHASE", "ACCESS MODE", "SYNCED", ""];
        match &self.tenant {
            Some(tenant) => tenant.print(namespace),
            None => section("Locations", &headings, locations, "none; add one with `ark backup-location create`"),
        }
        let schedules = self.schedules.iter().map(|history| {
            let good = history.last_good_time.as_ref().map_or("never".to_owned(), |time| output::relative(time.0));
            let marks = or_none(history.recent.iter().map(|outcome| outcome.mark()).collect());
            let next = or_none(output::relative_cell(history.next_backup.as_ref()));
            vec![history.name.clone(), history.state.clone(), history.schedule.clone(), marks, good, next]
        });
        let headings = ["NAME", "STATUS", "SCHEDULE", "HISTORY", "LAST GOOD", "NEXT"];
        section("Schedules", &headings, schedules, "none; add one with `ark schedule create`");
        if self.schedules.iter().any(|history| !history.recent.is_empty()) {
            out!(
                "  {}",
                style(
                    "newest last: + Completed, ~ PartiallyFailed, x failed, damaged or missing, - Cancelled, > running"
                )
                .dim()
            );
        }
        let tests = self.restore_tests.iter().map(|it| {
            vec![or_none(it.schedule.clone()), it.backup.clone(), backups::test_cell(&it.result), it.result.to_string()]
        });
        section("Restore tests", &["SCHEDULE", "BACKUP", "RESULT", ""], tests, "none; run one with `ark backup test`");
        let running = self.running.iter().map(|run| {
            let age = run.since.as_ref().map(|since| output::age(since.0)).unwrap_or_default();
            vec![format!("{}/{}", run.kind, run.name), run.phase.clone(), age, run.progress.clone()]
        });
        section("Running", &["NAME", "PHASE", "AGE", "PROGRESS"], running, "nothing");
        let problems = self.problems.iter().map(|problem| {
            vec![
                format!("{}/{}", problem.kind, problem.name),
                problem.state.clone(),
                with_program_name(&problem.message).into_owned(),
            ]
        });
        section("Damaged or missing", &["NAME", "STATUS", ""], problems, "nothing");
        if let Some(coverage) = &self.coverage {
            out!(
                "\n{} {}",
                style("Namespaces that no schedule covers:").bold(),
                some_of(&coverage.uncovered_namespaces)
            );
            if !coverage.partly_covered_namespaces.is_empty() {
                out!("{} {}", style("Covered only in part:").bold(), some_of(&coverage.partly_covered_namespaces));
            }
        }
    }
}

fn section(heading: &str, columns: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>, if_empty: &str) {
    let heading = style(format!("{heading}:")).bold();
    if rows.len() == 0 {
        return out!("\n{heading} {}", with_program_name(if_empty));
    }
    let mut table = Table::new(columns);
    for row in rows {
        table.row(row);
    }
    out!("\n{heading}\n  {}", table.lines().join("\n  "));
}

fn some_of(names: &[String]) -> String {
    if names.is_empty() { "none".to_owned() } else { output::abbreviate(names, NAMED, ", ") }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object<K: Kind>(name: &str, spec: Value, status: Value) -> K {
        let metadata = json!({"name": name, "labels": {labels::SCHEDULE_NAME: "nightly"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn only_a_schedule_in_force_covers_a_namespace() {
        let schedule = |spec: Value, phase: &str| object::<Schedule>("s", spec, json!({"phase": phase}));
        let schedules = [
            schedule(
                json!({"template": {"includedNamespaces": ["app-*"], "excludedNamespaces": ["app-x"]}}),
                "Enabled",
            ),
            schedule(
                json!({"template": {"includedNamespaces": ["db", "app-a"], "includedResources": ["secrets"]}}),
                "Enabled",
            ),
            schedule(json!({"paused": true}), "Enabled"),
            schedule(json!({}), "FailedValidation"),
        ];
        let coverage = Coverage::of(["app-a", "app-x", "db", "web"].map(String::from).into(), &schedules);
        assert_eq!(coverage.uncovered_namespaces, ["app-x", "web"]);
        assert_eq!(coverage.partly_covered_namespaces, ["db"]);
    }

    #[test]
    fn a_backup_that_failed_verification_is_not_the_last_good_one() {
        let backup = |day: u8, phase: &str| {
            object::<Backup>(
                &format!("b{day}"),
                json!({}),
                json!({"phase": phase, "startTimestamp": format!("2026-01-0{day}T00:00:00Z")}),
            )
        };
        let mut backups =
            [backup(4, "InProgress"), backup(1, "Completed"), backup(3, "PartiallyFailed"), backup(2, "Completed")];
        crate::api::set_condition(
            &mut backups[3].run_status_mut().conditions,
            condition::VERIFIED,
            false,
            "Damaged",
            "",
        );
        let history = History::of(&object("nightly", json!({}), json!({})), &backups);
        assert_eq!(history.recent.iter().map(|outcome| outcome.mark()).collect::<String>(), "+x~>");
        assert_eq!(history.last_good_backup.as_deref(), Some("b1"));
    }
}
