//! `ark backup test`.

use anyhow::{Result, bail, ensure};
use kube::{Resource, ResourceExt};

use crate::api::{Backup, Phase, RestoreTest, RestoreTestStatus, Verdict, labels};
use crate::cli::commands::shared::{WAIT, finished, run_in_process};
use crate::cli::context::Context;
use crate::cli::flags::TestFlags;
use crate::cli::objects::{Objects, backups, title};
use crate::cli::output::changes::{Mark, print_item};
use crate::cli::output::{self, ObjectFormat, clean, note, out};
use crate::restore_test;

/// Restore a backup into scratch namespaces, check it there, and remove it again
///
/// The copy is cut off from the rest of the cluster. Where NetworkPolicies are not enforced, only objects and volume
/// data are restored. It exits with an error if the restore, a workload or a check fails.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ark backup test shop --dry-run\n  \
    ark backup test shop --check 'app=db:pg_isready' --keep=2h")]
pub(crate) struct Test {
    /// The backup
    name: String,
    /// Print the RestoreTest as it ended
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
    /// With --store: the image of the probe and the helper pods [default: $ARK_HELPER_IMAGE, else busybox]
    #[arg(long, value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    helper_image: Option<String>,
    #[command(flatten)]
    spec: TestFlags,
}

impl Test {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let stem: String = self.name.chars().take(200).collect();
        let name = format!("{}-test-{:08x}", stem.trim_end_matches('.'), rand::random::<u32>());
        let mut test = RestoreTest::new(&name, self.spec.spec(&self.name));
        test.metadata.namespace = Some(cx.namespace().to_owned());
        if let Some(image) = &self.helper_image {
            ensure!(cx.direct(), "--helper-image goes with --store; for the server, use `ark install --helper-image`");
            cx.use_helper_image(image);
        }
        let mut test = if cx.direct() { in_process(cx, test).await? } else { in_cluster(cx, test).await? };
        let status = test.status.clone().unwrap_or_default();
        test.metadata.managed_fields = None;
        match self.output {
            Some(format) => output::print(format.into(), &test)?,
            None => print(&status, &test),
        }
        report(cx, &test, &status)
    }
}

async fn in_process(cx: &Context, test: RestoreTest) -> Result<RestoreTest> {
    ensure!(test.spec.job.resources.is_none(), "--job-memory and --job-cpu do not go with --store, which uses no Job");
    let (store, _) = backups::stored(cx, &test.spec.backup_name).await?;
    let mut env = cx.env().await?;
    let start = |test, updates, cancel| async move {
        env.cancel = cancel;
        Box::pin(restore_test::direct(&env, test, store, updates)).await
    };
    run_in_process(test, start).await
}

async fn in_cluster(cx: &Context, mut test: RestoreTest) -> Result<RestoreTest> {
    cx.refuse_keys()?;
    let backup = Objects::<Backup>::new(cx).await?.get(&test.spec.backup_name).await?;
    backups::ensure_stored(&backup)?;
    test.owner_references_mut().extend(backup.owner_ref(&()));
    test.labels_mut()
        .extend(backups::schedule_of(&backup).map(|name| (labels::SCHEDULE_NAME.to_owned(), name.clone())));
    let tests = Objects::new(cx).await?;
    let test = tests.create(&test).await?;
    if !test.spec.dry_run {
        note!("Created {}. To stop it, run {}.", title(&test), delete_command(cx, &test));
    }
    let ended = finished(&tests, &test, WAIT).await?;
    // Its plan is about to be printed, and nothing else is left of it.
    if ended.spec.dry_run {
        tests.delete(&ended.name_any()).await?;
    }
    Ok(ended)
}

fn delete_command(cx: &Context, test: &RestoreTest) -> String {
    cx.kubectl(&format!("delete restoretest {}", test.name_any()))
}

fn print(status: &RestoreTestStatus, test: &RestoreTest) {
    let dry_run = test.spec.dry_run;
    for (source, scratch) in &status.namespaces {
        print_item(Mark::Quiet, "namespace", &format!("{source} as {scratch}"), "");
    }
    for (resource, count) in &status.restored {
        print_item(Mark::Add, if dry_run { "restore" } else { "restored" }, &format!("{resource}: {count}"), "");
    }
    for group in &status.left_out {
        let more = group.count.saturating_sub(group.names.len() as u64);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let subject = format!("{}: {}{more}", group.resource, group.names.join(", "));
        print_item(Mark::Remove, if dry_run { "leave out" } else { "left out" }, &subject, &group.reason);
    }
    for check in &status.checks {
        let (mark, word) = if check.passed == Some(true) { (Mark::Add, "passed") } else { (Mark::Error, "failed") };
        print_item(mark, word, &format!("check {:?} in {}", check.name, check.pod), "");
    }
    let backup = &test.spec.backup_name;
    match &status.result {
        Some(result) if result.passed() => {
            let how = if result.verdict == Verdict::Passed { "passed" } else { "passed in part" };
            out!("Backup {backup:?} {how}: {}.", clean(&result.to_string()));
        }
        None if dry_run && status.run.phase() == Phase::Completed => {
            let caveat = "Workloads start only if the cluster proves to enforce NetworkPolicies. ";
            out!("{}Nothing was changed.", if test.spec.options.allow_network { "" } else { caveat });
        }
        _ => {}
    }
}

/// Anything but Completed is an error.
fn report(cx: &Context, test: &RestoreTest, status: &RestoreTestStatus) -> Result<()> {
    let (run, backup) = (&status.run, &test.spec.backup_name);
    if let Some(until) = &status.kept_until {
        let (until, uid) = (output::time(until.0), test.uid().unwrap_or_default());
        let (by, command) = match cx.direct() {
            true => ("the first test after", cx.kubectl(&format!("delete namespaces -l {}={uid}", labels::RUN_UID))),
            false => ("the server at", delete_command(cx, test)),
        };
        note!("Its namespaces are kept, and removed by {by} {until}. To remove them now, run {command}.");
    }
    let list = |lines: &[String]| lines.iter().map(|line| format!("\n  {}", clean(line))).collect::<String>();
    match run.phase() {
        Phase::Completed => {
            run.problems.iter().for_each(|warning| note!("{}", clean(warning)));
            Ok(())
        }
        _ if status.result.as_ref().is_some_and(|result| !result.passed()) => {
            bail!("backup {backup:?} failed its restore test:{}", list(&run.problems))
        }
        Phase::FailedValidation => bail!("{} is not valid:{}", title(test), list(&run.validation_errors)),
        phase if run.failure_reason.is_empty() => bail!("{} ended {phase}:{}", title(test), list(&run.problems)),
        phase => bail!("{} ended {phase}: {}{}", title(test), clean(&run.failure_reason), list(&run.problems)),
    }
}
