//! `ark schedule`: backups on a timetable.

use anyhow::{Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use crate::api::{Backup, ConcurrencyPolicy, Retention, Schedule, ScheduleSpec};
use crate::cli::commands::shared::{Delete, Describe, Get, TableRow, describe_backup_spec};
use crate::cli::context::Context;
use crate::cli::flags::{self, BackupFlags, Metadata, ScheduledTestFlags};
use crate::cli::objects::{Objects, Targets, backups, locations, refuse_copy, runs, schedules, title};
use crate::cli::output::{self, Description, ObjectFormat, note, out};
use crate::cli::typos;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Take backups on a timetable
    ///
    /// The first backup is taken at the first tick, not at once. For one now, use `ark backup create --from-schedule`.
    #[command(
        after_help = "Example:\n  ark schedule create nightly --schedule '0 3 * * *' --time-zone Europe/Berlin \\\n    \
        --keep-daily 7 --keep-monthly 12"
    )]
    Create(Box<Create>),
    /// List schedules
    #[command(alias = "list", after_help = "Example:\n  ark schedule get")]
    Get(Get),
    /// Show schedules in detail, with their latest backups
    #[command(after_help = "Example:\n  ark schedule describe nightly")]
    Describe(Describe),
    /// Delete schedules. Their stored backups are not touched
    #[command(after_help = "Example:\n  ark schedule delete nightly --confirm")]
    Delete(Delete),
    /// Stop taking backups
    #[command(after_help = "Example:\n  ark schedule pause --all")]
    Pause(Pause),
    /// Take backups again, from the next tick on
    #[command(after_help = "Example:\n  ark schedule unpause nightly")]
    Unpause(Pause),
}

#[derive(clap::Args)]
pub(crate) struct Pause {
    #[command(flatten)]
    targets: Targets,
    #[arg(long, hide = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = flags::refused("unpausing never takes a backup at once, so leave it out"))]
    skip_immediately: Option<String>,
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(cx).await,
            Self::Get(get) => list(cx, &get).await,
            Self::Describe(args) => describe(cx, &args).await,
            Self::Delete(delete) => delete.objects::<Schedule>(cx, "The stored backups stay.").await,
            Self::Pause(flags) => pause(cx, &flags.targets, true).await,
            Self::Unpause(flags) => pause(cx, &flags.targets, false).await,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Create {
    /// The name of the schedule. Its backups are named `NAME-YYYYMMDDhhmmss`
    #[arg(value_parser = flags::name)]
    name: String,
    /// Five cron fields, a name such as `@daily`, or `@every 6h`
    #[arg(long, value_name = "CRON")]
    schedule: String,
    /// The time zone of the cron line, such as `Europe/Berlin` [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Create it paused
    #[arg(long)]
    paused: bool,
    /// What a tick does while the last backup still runs: `Forbid`, `Allow` or `Replace` [default: Forbid]
    #[arg(long, value_name = "POLICY")]
    concurrency_policy: Option<ConcurrencyPolicy>,
    /// Skip a tick that could not be acted on within this many seconds
    #[arg(long, value_name = "SECONDS")]
    starting_deadline_seconds: Option<u32>,
    /// Verify each backup once it is stored
    #[arg(long)]
    verify: bool,
    /// Delete the Backup objects, though not their stored data, with the schedule
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    use_owner_references_in_backup: Option<bool>,
    /// Skip a tick that is due now
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_immediately: Option<bool>,
    /// Print the object instead of creating it
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
    #[command(flatten)]
    metadata: Metadata,
    #[command(flatten)]
    keep: Keep,
    #[command(flatten)]
    test: ScheduledTestFlags,
    #[command(flatten)]
    template: BackupFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Retention (a backup stays if any rule wants it)")]
struct Keep {
    /// Keep the newest N backups
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep_last: Option<u32>,
    /// Keep the newest backup of each of N hours
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep_hourly: Option<u32>,
    /// Keep the newest backup of each of N days
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep_daily: Option<u32>,
    /// Keep the newest backup of each of N weeks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep_weekly: Option<u32>,
    /// Keep the newest backup of each of N months
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep_monthly: Option<u32>,
    /// Keep the newest backup of each of N years
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep_yearly: Option<u32>,
}

impl Keep {
    fn retention(&self) -> Option<Retention> {
        let retention = Retention {
            keep_last: self.keep_last.unwrap_or(0),
            keep_hourly: self.keep_hourly.unwrap_or(0),
            keep_daily: self.keep_daily.unwrap_or(0),
            keep_weekly: self.keep_weekly.unwrap_or(0),
            keep_monthly: self.keep_monthly.unwrap_or(0),
            keep_yearly: self.keep_yearly.unwrap_or(0),
        };
        (retention != Retention::default()).then_some(retention)
    }
}

impl Create {
    async fn run(self, cx: &Context) -> Result<()> {
        let spec = ScheduleSpec {
            schedule: self.schedule,
            time_zone: self.time_zone.unwrap_or_default(),
            template: self.template.spec(),
            paused: self.paused,
            concurrency_policy: self.concurrency_policy.unwrap_or_default(),
            starting_deadline_seconds: self.starting_deadline_seconds,
            retention: self.keep.retention(),
            verify: self.verify,
            restore_test: self.test.spec(),
            use_owner_references_in_backup: self.use_owner_references_in_backup,
            skip_immediately: self.skip_immediately,
        };
        cx.refuse_keys()?;
        let errors = crate::controller::schedule::validate(&spec);
        ensure!(errors.is_empty(), "the schedule is not valid:\n  {}", errors.join("\n  "));
        let mut schedule = Schedule::new(&self.name, spec);
        self.metadata.apply(&mut schedule.metadata, cx.namespace());
        if let Some(format) = self.output {
            return output::print(format.into(), &schedule);
        }
        let schedules = Objects::new(cx).await?;
        locations::ensure_exist(cx, &schedule.spec.template).await?;
        typos::namespaces(cx, &schedule.spec.template).await;
        out!("Created {}.{}", title(&schedules.create(&schedule).await?), announce_next(&schedule));
        Ok(())
    }
}

async fn list(cx: &Context, get: &Get) -> Result<()> {
    let objects = Objects::<Schedule>::new(cx).await?;
    // Whoever may list schedules need not be allowed to list backups.
    let backups = Objects::<Backup>::new(cx).await?.list().await.unwrap_or_default();
    let pvcs = |schedule: &Schedule| {
        let mut newest_first = backups::of_schedule(&backups, &schedule.name_any()).into_iter().rev();
        runs::pvcs_with_data(newest_first.find(|it| backups::ensure_stored(it).is_ok())?.status.as_ref()?)
    };
    let schedules = objects.select(&get.select).await?;
    let column = schedules.iter().map(|schedule| pvcs(schedule).unwrap_or_default()).collect();
    get.print_table(&[], &[("PVCS WITH DATA", column)], &schedules, &objects.scope())
}

async fn pause(cx: &Context, targets: &Targets, paused: bool) -> Result<()> {
    let schedules = Objects::<Schedule>::new(cx).await?;
    let chosen = schedules.select(&targets.select).await?;
    if chosen.is_empty() {
        note!("No schedules match.");
    }
    chosen.iter().try_for_each(refuse_copy)?;
    for schedule in chosen {
        let schedule = schedules.patch(&schedule, |schedule| schedule.spec.paused = paused).await?;
        out!("{} {}.{}", if paused { "Paused" } else { "Unpaused" }, title(&schedule), announce_next(&schedule));
    }
    Ok(())
}

fn announce_next(schedule: &Schedule) -> String {
    let describe =
        |next: Time| format!(" Its next backup is at {}, {}.", output::time(next.0), output::relative(next.0));
    schedules::next_backup(schedule).map(describe).unwrap_or_default()
}

fn keeps(spec: &ScheduleSpec) -> String {
    let Some(keep) = &spec.retention else {
        return spec.template.ttl.map_or("default TTL".to_owned(), |ttl| format!("ttl={ttl}"));
    };
    let rules = [
        ("last", keep.keep_last),
        ("hourly", keep.keep_hourly),
        ("daily", keep.keep_daily),
        ("weekly", keep.keep_weekly),
        ("monthly", keep.keep_monthly),
        ("yearly", keep.keep_yearly),
    ];
    let rules = rules.iter().filter(|(_, count)| *count > 0).map(|(rule, count)| format!("{rule}={count}"));
    rules
        .chain(spec.template.ttl.filter(|ttl| !ttl.get().is_zero()).map(|ttl| format!("ttl={ttl}")))
        .collect::<Vec<_>>()
        .join(",")
}

impl TableRow for Schedule {
    const COLUMNS: &'static [&'static str] = &["STATUS", "SCHEDULE", "LAST BACKUP", "NEXT BACKUP", "KEEPS"];

    fn cells(&self) -> Vec<String> {
        vec![
            schedules::state(self),
            format!("{} {}", self.spec.schedule, self.spec.time_zone).trim_end().to_owned(),
            output::relative_cell(self.status.as_ref().and_then(|status| status.last_backup.as_ref())),
            output::time_cell(schedules::next_backup(self).as_ref()),
            keeps(&self.spec),
        ]
    }

    fn problem(&self) -> Option<String> {
        self.status.as_ref().map(|status| status.validation_errors.join("; "))
    }
}

async fn describe(cx: &Context, args: &Describe) -> Result<()> {
    const RECENT: usize = 5;
    let objects = Objects::<Schedule>::new(cx).await?;
    let schedules = objects.select(&args.select).await?;
    if args.printed(&schedules, &objects.scope())? {
        return Ok(());
    }
    let backups = Objects::<Backup>::new(cx).await?.list().await?;
    for schedule in &schedules {
        let (spec, status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
        let mut fields = Description::of(schedule);
        fields.phase(&schedules::state(schedule)).each("Validation errors", &status.validation_errors);
        fields.field("Schedule", &spec.schedule).field("Time zone", &spec.time_zone);
        fields
            .time("Last backup", status.last_backup.as_ref())
            .time("Next backup", schedules::next_backup(schedule).as_ref());
        fields.field("Concurrency", spec.concurrency_policy).field("Keeps", keeps(spec)).field("Verify", spec.verify);
        fields
            .option("Test every", spec.restore_test.as_ref().and_then(|test| test.every))
            .time("Last test", status.last_test.as_ref());
        fields.option("Starting deadline", spec.starting_deadline_seconds.map(|seconds| format!("{seconds}s")));
        describe_backup_spec(fields.gap(), &spec.template);
        let recent = backups::of_schedule(&backups, &schedule.name_any()).into_iter().rev().take(RECENT);
        fields
            .gap()
            .each("Latest backups", recent.map(|backup| format!("{}  {}", backup.name_any(), runs::phase_of(backup))));
        fields.print();
    }
    Ok(())
}
