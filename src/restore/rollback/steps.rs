//! The steps of a rollback that writes. Each is noted in the journal before it begins, and can be repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use tokio::time::Instant;

use super::journal::{Journal, State};
use super::prune::Strays;
use super::readiness::Readiness;
use super::safety::{Safety, Saved};
use super::stops::{Stops, is_started_by_restore};
use super::survey::{Survey, how_stopped};
use crate::api::{Restore, RollbackStatus, RollbackStep, RunStatus};
use crate::archive::ItemKey;
use crate::kinds::{PODS, PVCS};
use crate::run::{ActiveRun, Outcome, Run};
use crate::volume::{PvcData, together};

const STOP_POLL: Duration = Duration::from_millis(500);
const PAUSE: &str = "pause its operator, autoscaler, Argo CD or Flux, and roll back again";

pub(super) struct Steps<'a> {
    pub active: &'a ActiveRun<Restore>,
    pub run: &'a Run,
    pub journal: &'a Journal,
    pub safety: &'a Safety,
    pub survey: &'a Survey,
    /// What the journal says of this rollback.
    pub state: &'a mut State,
}

pub(super) fn status_of(state: &State) -> RollbackStatus {
    RollbackStatus { step: state.step, safety_backup: state.safety_backup.clone() }
}

impl Steps<'_> {
    /// `restore` carries out the restore's own plan.
    pub async fn take(&mut self, restore: impl Future<Output = Result<()>>) -> Result<()> {
        let first = Box::pin(self.first_backup()).await?;
        let second = match Box::pin(self.stop_and_save(&first)).await {
            Ok(second) => second,
            Err(error) if self.state.has_written || self.state.follows_unfinished => return Err(error),
            Err(error) => return Err(Box::pin(self.abandon(&first, error)).await),
        };
        self.state.has_written = true;
        self.begin(RollbackStep::Prune).await?;
        Box::pin(self.prune(&first, second.as_ref())).await?;

        self.begin(RollbackStep::Restore).await?;
        let (errors, refilled) = (self.errors(), self.survey.refilled.clone());
        let mut restore = pin!(restore);
        let ended = refilled.run_until_cancelled(restore.as_mut()).await;
        if let Some(result) = ended {
            result?;
        } else {
            // The workloads are about to write to the volumes, which no later run may then empty again.
            self.note_data();
            // The restore has to come to its end, where it cleans up.
            if let Err(error) = Box::pin(self.journal.write(self.state)).await {
                self.run.report.warn(format!("cannot note that the volumes have their data: {error:#}"));
            }
            restore.await?;
        }
        ensure!(!self.run.cancel.is_cancelled(), "the run was stopped");
        if self.errors() == errors {
            self.note_data();
        }

        self.begin(RollbackStep::Start).await?;
        Box::pin(self.start(&first)).await?;
        self.begin(RollbackStep::Wait).await?;
        let expected = self.expected_ready(&first);
        Box::pin(self.survey.namespace.await_ready(&expected)).await?;
        if !expected.is_empty() {
            let live = Box::pin(self.survey.namespace.workloads()).await?;
            for key in self.survey.target.vanished(&live) {
                self.run.report.item(key, Outcome::Error, "it is not there: it was not restored, or was deleted since");
            }
        }
        self.state.step = RollbackStep::Finished;
        Ok(())
    }

    async fn begin(&mut self, step: RollbackStep) -> Result<()> {
        ensure!(!self.run.cancel.is_cancelled(), "the run was stopped");
        self.state.step = step;
        self.run.report.info(format!("rollback step: {step}"));
        // Until there is a safety backup, the journal keeps what an earlier rollback wrote.
        if !self.state.safety_backup.is_empty() {
            self.journal.write(self.state).await?;
        }
        let status = status_of(self.state);
        self.active.update(|restore| restore.status.get_or_insert_default().rollback = Some(status.clone())).await
    }

    fn note_data(&mut self) {
        if !self.state.has_data && !self.survey.plan.vacate.is_empty() {
            self.state.refilled_at = Some(Timestamp::now());
        }
        self.state.has_data = true;
    }

    fn errors(&self) -> u64 {
        let mut status = RunStatus::default();
        self.run.report.add_to(&mut status);
        status.errors
    }

    fn claims(&self) -> Vec<&str> {
        self.survey.plan.at_risk().map(|pvc| pvc.name.as_str()).collect()
    }

    async fn first_backup(&mut self) -> Result<Saved> {
        if !self.state.safety_backup.is_empty() {
            let name = &self.state.safety_backup;
            let gone = || {
                format!("safety backup {name} is gone; to start afresh, delete the Lease ark-rollback in the namespace")
            };
            return self.safety.read(name).await?.with_context(gone);
        }
        self.begin(RollbackStep::SafetyBackup).await?;
        let (Survey { namespace, live, plan, .. }, types) = (self.survey, self.survey.safety_types());
        let taken = async {
            let saved = self.safety.take_first(&types, &self.claims()).await?;
            for key in &plan.changed {
                if live.get(key).is_some() && saved.objects.get(key).is_none() && namespace.has(key).await? {
                    bail!("safety backup {0} lacks {key}; `ark backup logs {0} --results` says why", saved.name);
                }
            }
            self.check_data(&saved, false).map(|()| saved)
        };
        let saved = taken.await.context("nothing was changed")?;
        self.state.safety_backup.clone_from(&saved.name);
        Ok(saved)
    }

    /// Fails unless the backup has the files of every PVC that is at risk.
    fn check_data(&self, saved: &Saved, is_at_rest: bool) -> Result<()> {
        for pvc in self.survey.plan.at_risk() {
            let is_empty = saved.objects.get(pvc).is_some_and(|it| !it.is_bound);
            let is_saved =
                matches!(saved.volumes.of_pvc(pvc), PvcData::Files { is_steady } if is_steady || !is_at_rest);
            ensure!(
                is_empty || is_saved,
                "safety backup {} has no whole copy of {pvc}; is something else writing to it?",
                saved.name
            );
        }
        Ok(())
    }

    async fn stop_and_save(&mut self, first: &Saved) -> Result<Option<Saved>> {
        let is_resumed = self.state.step > RollbackStep::SafetyBackup;
        self.begin(RollbackStep::Stop).await?;
        let Survey { namespace, plan, .. } = self.survey;
        if plan.touches_pods() {
            self.stop(first).await?;
        }
        if self.claims().is_empty() && !is_resumed {
            return Ok(None);
        }
        self.begin(RollbackStep::SecondBackup).await?;
        let types = self.survey.safety_types();
        let second = self.safety.take_second(&first.name, self.state.has_written, &types, &self.claims()).await?;
        self.check_data(&second, true)?;
        if self.state.has_written && !plan.overwrite.is_empty() {
            let name = &second.name;
            self.run
                .report
                .warn(format!("what was written to the volumes since the last attempt is only in backup {name}"));
        }
        // Whatever has come back may have written since its volume was read.
        if plan.touches_pods() {
            let live = namespace.workloads().await?;
            if let Some(pod) = Stops::new(&live, &plan.vacate, &plan.restarts).running.first() {
                bail!("{pod} started while its workload had to be stopped; {PAUSE}");
            }
        }
        Ok(Some(second))
    }

    /// Looks again each time, since a CronJob or a user may have started something since the plan was made.
    async fn stop(&mut self, first: &Saved) -> Result<()> {
        let Survey { namespace, plan, target, .. } = self.survey;
        let (limit, started) = (self.run.settings.resource_timeout, Instant::now());
        let waiting = self.run.progress.waiting_for("the workloads to stop".to_owned());
        let mut stopped = BTreeSet::new();
        loop {
            let live = namespace.workloads().await?;
            let stops = Stops::new(&live, &plan.vacate, &plan.restarts);
            ensure!(stops.refusals.is_empty(), "{}", stops.refusals.join("; "));
            let before = stopped.len();
            for (key, object) in stops.all().filter_map(|key| Some((key, live.get(key)?))).collect::<Vec<_>>() {
                let is_new = stopped.insert(key.clone());
                ensure!(is_new || object.is_stopped, "something has started {key} again; {PAUSE}");
                if key.resource == PODS {
                    let can_return = first.objects.restores(key) || (self.state.has_written && target.restores(key));
                    ensure!(can_return, "{key} is newer than the safety backup, and would be lost; delete it first");
                    self.state.pods.insert(key.name.clone(), !plan.prune.contains(key));
                    self.journal.write(self.state).await?;
                    namespace.delete(key, &object.uid, false).await?;
                } else if !object.is_stopped {
                    namespace.stop(key).await?;
                }
                if is_new && !plan.prune.contains(key) {
                    self.run.report.item(key, Outcome::Stopped, how_stopped(key));
                }
            }
            let reason = match stops.running.first() {
                None if stopped.len() == before => return Ok(()),
                None => "their controllers may still make a pod".to_owned(),
                Some(pod) => format!("{pod} is still there"),
            };
            ensure!(started.elapsed() < limit.get(), "waited {limit} for the workloads to stop: {reason}");
            waiting.because(Some(&reason));
            let pause = self.run.cancel.run_until_cancelled(tokio::time::sleep(STOP_POLL));
            pause.await.context("the run was stopped")?;
        }
    }

    /// Starts again what was stopped, after a failure that came before anything else had changed.
    async fn abandon(&mut self, first: &Saved, cause: anyhow::Error) -> anyhow::Error {
        let namespace = &self.survey.namespace;
        let restarted = async {
            // It fails if the workloads are another rollback's by now.
            self.journal.write(self.state).await?;
            let mut outcomes = Vec::new();
            let live = namespace.workloads().await?;
            for (key, object) in live.iter() {
                if object.was_stopped {
                    outcomes.push(namespace.start(key).await);
                }
            }
            for name in self.state.pods.keys() {
                outcomes.push(namespace.recreate_pod(&ItemKey::new(PODS, &namespace.name, name), &first.reader).await);
            }
            together(outcomes)
        };
        match restarted.await {
            Ok(()) => {
                *self.state = State { step: RollbackStep::Finished, ..State::default() };
                cause.context("the workloads were started again, and nothing else was changed")
            }
            Err(error) => cause.context(format!("the workloads could not be started again ({error:#})")),
        }
    }

    /// Removes what is still a stray, and what an undo would bring back.
    async fn prune(&self, first: &Saved, second: Option<&Saved>) -> Result<()> {
        let (Survey { namespace, target, coverage, types, plan, .. }, report) = (self.survey, &self.run.report);
        if plan.prune.is_empty() {
            return Ok(());
        }
        let live = namespace.objects(types).await?;
        let (strays, mut deleted) = (Strays::find(&live, target, coverage), BTreeMap::new());
        for key in &plan.prune {
            ensure!(!self.run.cancel.is_cancelled(), "the run was stopped");
            let Some(object) = live.get(key) else {
                report.item(key, Outcome::Pruned, "");
                continue;
            };
            let has_files = |saved: &Saved| matches!(saved.volumes.of_pvc(key), PvcData::Files { .. });
            let is_saved = first.objects.get(key).is_some_and(|saved| saved.uid == object.uid)
                && (!object.is_bound || (has_files(first) && second.is_some_and(has_files)));
            if !is_saved {
                report.item(key, Outcome::Warning, format!("it is not pruned: safety backup {} lacks it", first.name));
            } else if !strays.removable.contains(key) {
                report.item(key, Outcome::Warning, "it is not pruned: it has changed since the plan was made");
            } else if let Err(error) = namespace.delete(key, &object.uid, false).await {
                report.item(key, Outcome::Failed, error);
            } else {
                report.item(key, Outcome::Pruned, "");
                deleted.insert(key.clone(), object.uid.clone());
            }
        }
        match namespace.await_gone(&deleted).await {
            Err(error) if !self.run.cancel.is_cancelled() => report.error(error),
            waited => waited?,
        }
        Ok(())
    }

    /// The restore has started the backup's workloads by updating them. This starts the others.
    async fn start(&self, first: &Saved) -> Result<()> {
        let Survey { namespace, target, plan, .. } = self.survey;
        let were_stopped = self.survey.live.iter().any(|(_, object)| object.was_stopped);
        if !plan.touches_pods() && !were_stopped && self.state.pods.is_empty() {
            return Ok(());
        }
        let live = namespace.workloads().await?;
        let incomplete: Vec<_> = live.iter().filter(|(key, it)| key.resource == PVCS && it.is_incomplete).collect();
        let mut outcomes = Vec::new();
        for (key, object) in live.iter() {
            if !object.was_stopped || object.is_deleting {
                continue;
            }
            // It would run the wrong version on the backup's data, or start without that data.
            let is_held =
                is_started_by_restore(key, object, target) || incomplete.iter().any(|(pvc, _)| object.mounts(pvc));
            outcomes.push(if is_held { Err(anyhow!("{key} stays stopped")) } else { namespace.start(key).await });
        }
        for (name, returns) in &self.state.pods {
            let key = ItemKey::new(PODS, &namespace.name, name);
            if *returns && !target.restores(&key) {
                outcomes.push(namespace.recreate_pod(&key, &first.reader).await);
            }
        }
        together(outcomes)
    }

    /// What was not ready when it was saved, such as the bad deploy that an undo brings back, is not waited for.
    fn expected_ready(&self, first: &Saved) -> BTreeSet<ItemKey> {
        let Survey { target, plan, .. } = self.survey;
        // An earlier run may have stopped and started a workload, which the PVCs of its safety backup then tell.
        let has_files =
            |pvc: &&ItemKey| pvc.resource == PVCS && matches!(first.volumes.of_pvc(pvc), PvcData::Files { .. });
        let vacated: Vec<_> = first.objects.iter().map(|(key, _)| key).filter(has_files).chain(&plan.vacate).collect();
        let restarted = first.objects.iter().filter(|(key, saved)| {
            !target.restores(key) && !plan.prune.contains(*key) && vacated.iter().any(|pvc| saved.mounts(pvc))
        });
        let ready = target.iter().chain(restarted).filter(|(_, saved)| {
            saved.readiness == Readiness::Ready && saved.controller().is_none_or(|it| it.is_custom)
        });
        ready.map(|(key, _)| key.clone()).collect()
    }
}
