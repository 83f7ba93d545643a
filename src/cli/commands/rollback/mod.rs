//! `ark rollback`: a dry run of a Restore for the plan, and then the Restore itself.

mod target;

use anyhow::{Context as _, Result, bail, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use tokio::sync::watch;

use crate::api::{Phase, Restore, RestoreSpec, RollbackOptions, RollbackStatus, RollbackStep};
use crate::cli::commands::shared::{WAIT, finished, report_result, run_in_process};
use crate::cli::context::{Context, shell_word};
use crate::cli::download::{self, DownloadFlags};
use crate::cli::flags;
use crate::cli::objects::{Objects, runs, title};
use crate::cli::output::changes::print_dry_run;
use crate::cli::output::{self, Format, note, out, with_program_name};
use crate::restore::Pipeline;
use crate::run::{Outcome, Record};

/// Return a live namespace to a backup, objects and data
///
/// It prints the plan and asks, takes a safety backup, and ends by printing the command that undoes the rollback. If it
/// is interrupted, running it again finishes it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ark rollback shop --to nightly-20260101030000 --dry-run\n  \
    ark rollback shop --to 90m --prune")]
pub(crate) struct Rollback {
    /// The namespace to roll back
    #[arg(value_name = "NAMESPACE", value_parser = flags::name)]
    target_namespace: String,
    /// A backup, or a time for the last good backup before it, such as `2026-01-02T15:04:00Z`, `15:04` or `90m` (ago)
    #[arg(long, value_name = "BACKUP|TIME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to: String,
    /// Also remove the objects made since, of the types and labels that the backup covered
    #[arg(long)]
    prune: bool,
    /// Roll back to a backup that has no signature, a wrong one, or one by a key that is not trusted
    #[arg(long)]
    allow_unsigned: bool,
    /// Only print the plan
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long)]
    confirm: bool,
    /// The form of the output. Any but `table` needs --confirm or --dry-run
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

/// What `--output` prints, however the rollback ends.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    namespace: &'a str,
    backup: &'a str,
    dry_run: bool,
    plan: &'a [Record],
    restore: String,
    phase: Phase,
    #[serde(skip_serializing_if = "String::is_empty")]
    failure_reason: String,
    problems: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    safety_backup: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    undo: Option<String>,
}

impl Rollback {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let is_text = self.output == Format::Table;
        ensure!(is_text || self.confirm || self.dry_run, "with --output nobody is asked; add --confirm or --dry-run");
        let backup = target::backup(cx, &self.target_namespace, &self.to).await?;
        if !cx.direct() {
            cx.refuse_keys()?;
        }
        if !cx.direct()
            && !self.dry_run
            && let Some(ended) = self.follow_running(cx, &backup).await?
        {
            return self.report(cx, &ended, &[]);
        }

        let (preview, plan) = self.preview(cx, &backup).await?;
        if !has_plan(&preview) {
            return self.report(cx, &preview, &plan);
        }
        if is_text {
            self.print_plan(&backup, &plan)?;
        }
        if self.dry_run {
            return if is_text && preview.phase() == Phase::Completed {
                Ok(())
            } else {
                self.report(cx, &preview, &plan)
            };
        }
        if !self.confirm {
            let namespace = &self.target_namespace;
            output::confirm(format!("Take a safety backup, and roll namespace {namespace:?} back to {backup:?}?"))?;
        }
        let restore = self.restore(cx, &backup, false);
        let ended = if cx.direct() {
            let (pipeline, store) = (Pipeline::new(cx.cluster().await?.client(), cx.settings()?), cx.store().await?);
            let start =
                async |restore, updates, cancel| pipeline.with_cancel(cancel).direct(restore, store, updates).await;
            run_in_process(restore, start).await?
        } else {
            let objects = Objects::<Restore>::new(cx).await?;
            let created = objects.create(&restore).await?;
            note!("Created {}, which goes on if this command ends.", title(&created));
            finished(&objects, &created, WAIT).await?
        };
        self.report(cx, &ended, &plan)
    }

    fn restore(&self, cx: &Context, backup: &str, dry_run: bool) -> Restore {
        let spec = RestoreSpec {
            backup_name: backup.to_owned(),
            included_namespaces: vec![self.target_namespace.clone()],
            rollback: Some(RollbackOptions { prune: self.prune }),
            allow_unsigned: self.allow_unsigned,
            dry_run,
            ..RestoreSpec::default()
        };
        let (kind, time) = (if dry_run { "-dry-run" } else { "" }, Timestamp::now().strftime("%Y%m%d%H%M%S"));
        let namespace: String = self.target_namespace.chars().take(63).collect();
        let mut restore =
            Restore::new(&format!("{namespace}-rollback{kind}-{time}-{:04x}", rand::random::<u16>()), spec);
        restore.metadata.namespace = Some(cx.namespace().to_owned());
        restore
    }

    /// Waits for a rollback that an earlier command left running, and gives it unless it is still to be finished.
    async fn follow_running(&self, cx: &Context, backup: &str) -> Result<Option<Restore>> {
        let (objects, wanted) = (Objects::<Restore>::new(cx).await?, self.restore(cx, backup, false).spec);
        let is_running = |restore: &Restore| {
            let spec = &restore.spec;
            spec.rollback.is_some()
                && !spec.dry_run
                && spec.included_namespaces == wanted.included_namespaces
                && !restore.phase().is_final()
        };
        let Some(running) = objects.list().await?.into_iter().find(is_running) else { return Ok(None) };
        if (&running.spec.backup_name, &running.spec.rollback) != (&wanted.backup_name, &wanted.rollback) {
            let cancel = cx.advice(&format!("restore cancel {}", running.name_any()));
            bail!("{} is another rollback of this namespace; wait for it, or stop it with {cancel}", title(&running));
        }
        note!("Following {}, which is doing this already.", title(&running));
        let ended = finished(&objects, &running, WAIT).await?;
        Ok((ended.phase() != Phase::Failed).then_some(ended))
    }

    /// The dry run, and what it would change or warns of.
    async fn preview(&self, cx: &Context, backup: &str) -> Result<(Restore, Vec<Record>)> {
        let restore = self.restore(cx, backup, true);
        let scratch = tempfile::tempdir().context("cannot create a temporary folder; set TMPDIR to a writable one")?;
        let file = scratch.path().join("results.gz");
        let ended = if cx.direct() {
            // A run's handler of Ctrl-C would stay in place, and the question could not be left by it.
            let pipeline = Pipeline::new(cx.cluster().await?.client(), cx.settings()?).with_results_file(file.clone());
            let updates = watch::Sender::new(restore.clone());
            Box::pin(pipeline.direct(restore, cx.store().await?, updates)).await?
        } else {
            let objects = Objects::<Restore>::new(cx).await?;
            finished(&objects, &objects.create(&restore).await?, WAIT).await?
        };
        if !has_plan(&ended) {
            return Ok((ended, Vec::new()));
        }
        // An older server would drop the field, and run a plain restore.
        ensure!(
            ended.status.as_ref().is_some_and(|status| status.rollback.is_some()),
            "the server is too old to roll back; upgrade it, or use --store"
        );
        let results: Box<dyn std::io::Read + Send> = match cx.direct() {
            true => Box::new(std::fs::File::open(file).context("cannot read the plan")?),
            false => {
                let opened = DownloadFlags::default().open(cx, "RestoreResults", &ended.name_any()).await;
                opened.context("the dry run ended, but its plan cannot be read")?
            }
        };
        let is_idle = |record: &Record| matches!(record.outcome, Outcome::Unchanged | Outcome::Skipped);
        let plan = download::records(results).filter(|record| !record.as_ref().is_ok_and(is_idle));
        Ok((ended, plan.collect::<Result<_>>()?))
    }

    fn print_plan(&self, backup: &str, plan: &[Record]) -> Result<()> {
        if plan.is_empty() {
            out!("Namespace {:?} is as backup {backup:?} has it.", self.target_namespace);
            return Ok(());
        }
        // What needs a second look goes last, next to the question.
        let mut plan = plan.to_vec();
        plan.sort_by_key(|record| (record.outcome.is_error(), record.outcome.is_warning()));
        print_dry_run(plan.into_iter().map(Ok))
    }

    /// Anything but Completed is an error.
    fn report(&self, cx: &Context, restore: &Restore, plan: &[Record]) -> Result<()> {
        let rollback = restore.status.as_ref().and_then(|status| status.rollback.clone());
        let RollbackStatus { step, safety_backup, .. } = rollback.unwrap_or_default();
        let args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
        let undo = (!safety_backup.is_empty()).then(|| undo_command(args, &safety_backup));
        let is_unfinished = undo.is_some() && step != RollbackStep::Finished && !restore.spec.dry_run;
        let is_text = self.output == Format::Table;
        let result = if is_text || restore.phase() != Phase::Completed { report_result(cx, restore) } else { Ok(()) };
        if !is_text {
            let status = runs::status_of(restore);
            let summary = Summary {
                namespace: &self.target_namespace,
                backup: &restore.spec.backup_name,
                dry_run: restore.spec.dry_run,
                plan,
                restore: restore.name_any(),
                phase: restore.phase(),
                failure_reason: status.failure_reason,
                problems: [status.validation_errors, status.problems].concat(),
                safety_backup,
                undo,
            };
            output::print(self.output, &summary)?;
        } else if let Some(undo) = undo {
            out!("To undo the rollback, run:\n  {undo}");
        }
        match result {
            Err(error) if is_unfinished => bail!("{error:#}\nThe rollback is unfinished; run this command again."),
            result => result,
        }
    }
}

fn has_plan(restore: &Restore) -> bool {
    matches!(restore.phase(), Phase::Completed | Phase::PartiallyFailed)
}

/// The command line in `args`, with its cluster, store and keys, but back to the safety backup.
fn undo_command(mut args: impl Iterator<Item = String>, safety_backup: &str) -> String {
    let mut words = vec![with_program_name("`ark ").trim_matches(['`', ' ']).to_owned()];
    while let Some(arg) = args.next() {
        match arg.split('=').next().unwrap_or_default() {
            "--to" | "--output" | "-o" if !arg.contains('=') => drop(args.next()),
            "--to" | "--output" | "--prune" | "--confirm" | "--dry-run" | "--" => {}
            short if short.starts_with("-o") => {}
            _ => words.push(shell_word(&arg)),
        }
    }
    format!("{} --to {} --prune", words.join(" "), shell_word(safety_backup))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_undo_is_aimed_where_the_rollback_was_and_asks() {
        let undo = |line: &str| undo_command(line.split(' ').map(str::to_owned), "s");
        assert_eq!(undo("rollback shop --to 90m --confirm -o json"), "ark rollback shop --to s --prune");
        assert_eq!(
            undo("-n ark rollback --to=b -ojson --prune=true shop --store s3://b?region=a --identity k"),
            "ark -n ark rollback shop --store 's3://b?region=a' --identity k --to s --prune"
        );
    }
}
