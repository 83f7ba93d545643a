//! A Restore that returns a live namespace to a backup.
//!
//! ```text
//! survey ─ safety backup ─ stop ─ second backup ─ prune ─ restore ─ start ─ wait
//!          nothing changes │ a failure restarts   │ a failure leaves workloads stopped, to be finished or undone
//! ```
//!
//! `survey` reads the backup and the cluster into an `inventory` each, from which `plan`, `prune` and `stops` decide.
//! `steps` acts, through `safety` and `namespace`, and around an ordinary restore under the policy `recreate`.
//!
//! No run overwrites or deletes what it has not saved. What a later run must know is in the `journal`, and in labels on
//! the stopped workloads, so a rollback may be killed at any moment.

mod inventory;
mod journal;
mod namespace;
mod plan;
mod prune;
mod readiness;
mod safety;
mod spec;
mod steps;
mod stops;
mod survey;

use anyhow::Result;
use futures::FutureExt;
use kube::ResourceExt;

use self::journal::{Earlier, Journal, State};
use self::safety::{Safety, is_safety_backup};
pub(super) use self::spec::validate;
use self::steps::{Steps, status_of};
use self::survey::{Request, Survey, check_namespace};
use super::modifiers::Changes;
use super::{execute, signature};
use crate::api::{ExistingResourcePolicy, Restore, RollbackStatus, RollbackStep};
use crate::run::{ActiveRun, Run};
use crate::store::StoredBackup;

struct Rollback<'a> {
    active: &'a ActiveRun<Restore>,
    run: &'a Run,
    stored: &'a StoredBackup,
    namespace: String,
}

/// Gives the status whatever the result, since that names the safety backup.
pub(super) async fn execute(
    active: &ActiveRun<Restore>,
    run: &Run,
    stored: &StoredBackup,
    changes: Changes,
) -> (Result<()>, RollbackStatus) {
    let namespace = active.object().spec.included_namespaces.first().cloned().unwrap_or_default();
    let mut state = State::default();
    let result = Rollback { active, run, stored, namespace }.under_lease(changes, &mut state).boxed().await;
    (result, status_of(&state))
}

impl Rollback<'_> {
    async fn under_lease(&self, changes: Changes, state: &mut State) -> Result<()> {
        let Self { run, namespace, .. } = self;
        check_namespace(run, namespace).await?;
        if self.active.object().spec.dry_run {
            return Box::pin(self.work(&Earlier::read(run, namespace).await?, None, changes, state)).await;
        }
        let journal = Box::pin(Journal::acquire(run, namespace)).await?;
        let result = Box::pin(self.work(&journal.earlier, Some(&journal), changes, state)).await;
        let has_begun = !state.safety_backup.is_empty() || !journal.earlier.state.safety_backup.is_empty();
        if let Err(error) = journal.close(has_begun && state.step != RollbackStep::Finished).await {
            run.report.warn(format!("the next rollback may take this one for unfinished: {error:#}"));
        }
        result
    }

    /// With no `journal` it is a dry run.
    async fn work(
        &self,
        earlier: &Earlier,
        journal: Option<&Journal>,
        changes: Changes,
        state: &mut State,
    ) -> Result<()> {
        let Self { active, run, stored, namespace } = self;
        *state = earlier.resume(namespace, &stored.backup.name_any())?;
        if !state.safety_backup.is_empty() {
            let volumes = if state.has_data { "; the volumes have their data, and keep it" } else { "" };
            run.report.warn(format!("this finishes a rollback that was interrupted{volumes}"));
        }
        if let Some(time) = state.stale_refill() {
            run.report.error(format!(
                "the volumes were refilled at {time:.0}, and keep what was written since; to refill them again, roll \
                 back once more after this one has finished, or delete the Lease ark-rollback in the namespace"
            ));
        }
        let mut restore = active.object().clone();
        restore.spec.existing_resource_policy = ExistingResourcePolicy::Recreate;
        let has_data = state.has_data;
        let prepare = async {
            let (spec, stored) = (&restore.spec, &signature::check(run, &restore.spec, stored).boxed().await?);
            let safety = Safety::open(run, spec, namespace, stored).await?;
            // An undo brings back what ran here, which a mapping would turn into something else.
            let changes = if is_safety_backup(stored, namespace) { Changes::default() } else { changes };
            let (mut restorer, plan) = execute::prepare(run, &restore, stored, changes, None).boxed().await?;
            let (reader, filler) = restorer.archive_and_filler();
            let (prune, dry_run) = (restore.spec.rollback.as_ref().is_some_and(|it| it.prune), journal.is_none());
            let request = Request { run, spec, namespace, stored, reader, prune, dry_run, has_data };
            let survey = Box::pin(Survey::new(request, filler)).await?;
            Ok((safety, survey, restorer, plan))
        };
        let (safety, survey, restorer, plan) = run.until_cancelled(Box::pin(prepare)).await?;
        run.progress.set_total(plan.total());
        let restore = restorer.carry_out(plan).boxed();
        let Some(journal) = journal else {
            survey.preview(run).await;
            return restore.await;
        };
        Box::pin(Steps { active, run, journal, safety: &safety, survey: &survey, state }.take(restore)).await
    }
}
