//! RestoreTests: runs like the others, which also have scratch namespaces to remove, and which Schedules create.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::runtime::events::EventType::{Normal, Warning};

use super::run::{self, Run};
use crate::api::{self, RestoreTest, RestoreTestSpec, RunObject, ScheduleStatus, condition::CLEANED_UP, labels};
use crate::cluster::ApiError;
use crate::controller::context::Context;
use crate::controller::job::{self, Subcommand, Task, TaskState};
use crate::controller::key::{Kind, name_prefix};
use crate::controller::metadata::Metadata;
use crate::controller::summary::Summarize;
use crate::controller::tenant_limits;
use crate::run::Locations;
use crate::tenant::Owner;

impl Run for RestoreTest {
    const RUNNER_SUBCOMMAND: Subcommand = Subcommand::Test;

    fn prepare(&self, locations: &Locations, cx: &Context) -> Result<Self, Vec<String>> {
        tenant_limits::check_test(&cx.cache, self)?;
        crate::restore_test::prepare(self, locations, &cx.options.settings).map(|()| self.clone())
    }
}

pub(super) async fn reconcile(cx: &mut Context, test: &mut RestoreTest) -> Result<()> {
    run::reconcile(cx, test).await?;
    let Some(status) = test.status.as_ref().filter(|status| status.run.phase().is_final() && status.run.owes_cleanup())
    else {
        return Ok(());
    };
    // Deleting a kept test is how it is removed early.
    let kept_until = status.kept_until.as_ref().map(|time| time.0).filter(|_| test.deleted_at().is_none());
    if kept_until.is_some_and(|time| !cx.is_due(&test.key(), time)) {
        return Ok(());
    }
    let options = api::JobOptions { tolerations: test.spec.job.tolerations.clone(), ..Default::default() };
    let location = cx.cache.location_of(&test.key());
    let task = Task { round: CLEANED_UP.to_owned(), options, ..Task::new(Subcommand::Finalize, test, location) };
    let TaskState::Failed(cause) = job::ensure(cx, &task).await? else { return Ok(()) };
    let (label, uid) = (labels::RUN_UID, &task.object_uid);
    let message = format!("delete the namespaces labelled {label}={uid}, since cleaning up failed: {cause}");
    cx.event(&test.key(), Warning, "CleanupFailed", &message);
    let give_up = |test: &mut RestoreTest| {
        api::set_condition(
            &mut test.run_status_mut().conditions,
            CLEANED_UP,
            false,
            api::condition::GIVEN_UP,
            &message,
        );
    };
    cx.update_status(test, give_up).await?;
    run::reconcile(cx, test).await
}

/// Tests a Schedule's newest stored backup, if that is due and its last test is over.
pub(super) async fn create_if_due(
    cx: &mut Context,
    schedule: &api::Schedule,
    status: &mut ScheduleStatus,
) -> Result<()> {
    let Some(wanted) = &schedule.spec.restore_test else { return Ok(()) };
    let (key, label) = (schedule.key(), labels::value(&schedule.name_any()));
    let due =
        status.last_test.as_ref().map_or(schedule.created_at(), |last| wanted.every.unwrap_or_default().after(last.0));
    let is_busy = cx.cache.runs(Kind::RestoreTest).any(|(.., run)| run.schedule == label && !run.phase.is_final());
    let owner = Owner::of(schedule);
    let own = cx
        .cache
        .runs(Kind::Backup)
        .filter(|(.., run)| run.owner == owner)
        .filter(|(.., run)| run.schedule == label && run.is_stored() && !run.untrusted && run.deleted_at.is_none());
    let newest = own.max_by_key(|(.., run)| run.started).map(|(key, entry, _)| (key.clone(), entry.uid.clone()));
    let Some((backup, uid)) = newest.filter(|_| !is_busy && cx.is_due(&key, due)) else { return Ok(()) };

    if let Some(message) = tenant_limits::is_full(&cx.cache, Kind::RestoreTest, owner.as_ref()) {
        cx.event(&key, Warning, "TestRefused", &message);
        return Ok(());
    }
    let spec = RestoreTestSpec {
        options: wanted.options.clone(),
        backup_name: backup.name.clone(),
        job: wanted.job.clone(),
        ..RestoreTestSpec::default()
    };
    let mut test = RestoreTest::new(&test_name(&label, due), spec);
    test.labels_mut().insert(labels::SCHEDULE_NAME.to_owned(), label);
    owner.iter().for_each(|owner| owner.mark(&mut test));
    test.owner_references_mut().push(backup.owner_reference(&uid));
    match cx.create(&test).await {
        Ok(true) => cx.event(&key, Normal, "Testing", &format!("created RestoreTest {}", test.name_any())),
        Ok(false) => {}
        // The Schedule's backups must go on.
        Err(ApiError { code: 400 | 403 | 422, message, .. }) => {
            cx.event(&key, Warning, "TestRefused", &message);
            cx.wake(&key, std::time::Duration::from_secs(60));
            return Ok(());
        }
        Err(error) => return Err(error.into()),
    }
    let now = api::now().0;
    status.last_test = Some(Time(now));
    cx.is_due(&key, wanted.every.unwrap_or_default().after(now));
    Ok(())
}

/// It follows from when the test was due, so acting on that twice still makes one.
fn test_name(schedule: &str, due: Timestamp) -> String {
    format!("{}-test-{}", name_prefix(schedule, 63), due.strftime("%Y%m%d%H%M%S"))
}
