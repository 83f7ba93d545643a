//! Carries a plan out, or in a dry run finds out what that would do.
//!
//! Types go in the plan's order, and the objects of one type side by side. What is refused is tried again, in passes,
//! until a pass gains nothing: once before webhooks and admission policies are restored, and once after, when the
//! restore also waits for servers that it has brought back. A last pass turns what is still refused into errors.
//!
//! One object goes from `parallel` to `item`, becomes a `desired_object`, and is handled by `create` or `existing`.
//! It gets one outcome. Every step is a method of the `restorer`.

mod api_errors;
mod cluster_storage;
mod create;
mod desired_object;
mod disk_snapshots;
mod existing;
mod item;
mod item_result;
mod owner_references;
mod parallel;
mod pass;
mod plugin_actions;
mod plugins;
mod pvs_and_pvcs;
mod recreate;
mod restorer;
mod sandboxed;
mod skip_unchanged;
mod target_cluster;
mod tenant;
mod wait;
mod workloads_without_data;

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

pub(super) use self::desired_object::Transformer;
use self::pass::{REFUSED, Round};
pub(super) use self::plugins::Plugins;
pub(super) use self::restorer::Restorer;
pub(super) use self::target_cluster::Target;
use super::plan::{Plan, Step};
use super::rules::order::Tier;
use crate::kinds::{PVCS, pod_spec};
use crate::threads::lock;

/// The pause between passes that wait for a server.
const SERVER_PAUSE: Duration = Duration::from_secs(2);

impl Restorer {
    pub(super) async fn carry_out(mut self, plan: Plan) -> Result<()> {
        let Plan { mut steps, servers } = plan;
        self.servers = servers;
        if self.dry_run {
            return self.preview(&mut steps).await;
        }
        let result = self.restore(&mut steps).await;
        // These clean up after themselves, so they run after a failure or a cancel too.
        let pods = async {
            let waiting = self.filler.fill_pods().await;
            tokio::join!(self.filler.finish(), self.hooks.finish(&waiting), self.filler.load_dumps(&waiting))
        };
        tokio::join!(pods, self.finish_operations(result.is_ok()));
        result?;
        self.report_idle_rules();
        // The disks of a test must not be retained.
        if self.transformer.sandbox.is_some() {
            return Ok(());
        }
        self.run.until_cancelled(self.reinstate_volumes()).await
    }

    async fn preview(&self, steps: &mut [Step]) -> Result<()> {
        let workloads = first_workload(steps);
        for step in &mut steps[..workloads] {
            self.pass(step, Round::Preview).await?;
        }
        self.fill_volumes(steps).await?;
        self.find_held(steps).await?;
        for step in &mut steps[workloads..] {
            self.pass(step, Round::Preview).await?;
        }
        self.filler.finish().await;
        self.filler.load_dumps(&Default::default()).await;
        self.report_idle_rules();
        Ok(())
    }

    /// A rule that matched nothing has left undone what the user relies on.
    fn report_idle_rules(&self) {
        for rule in self.transformer.changes.idle_rules() {
            self.run.report.error(format!(
                "resource modifier {rule} changed no restored object; fix its conditions, or remove it"
            ));
        }
        self.hooks.report_idle_sets(self.dry_run);
    }

    async fn restore(&self, steps: &mut [Step]) -> Result<()> {
        let admission = steps.iter().position(|step| step.tier == Tier::Admission).unwrap_or(steps.len());
        let workloads = first_workload(&steps[..admission]);

        self.advance(&mut steps[..workloads], 0).await?;
        self.converge(&mut steps[..workloads], Duration::ZERO).await?;
        self.plugins.close_pvcs();
        self.fill_volumes(steps).await?;
        self.filler.confirm_refills().await?;
        self.find_held(steps).await?;

        self.advance(&mut steps[..admission], workloads).await?;
        self.converge(&mut steps[..admission], Duration::ZERO).await?;

        self.advance(steps, admission).await?;
        self.converge(steps, self.run.settings.resource_timeout.get()).await?;
        for round in [Round::Last, Round::LastLinks] {
            for step in steps.iter_mut() {
                self.pass(step, round).await?;
            }
        }
        Ok(())
    }

    /// Gives each step from `start` on its first pass. The dependents of its objects are linked straight away, before
    /// a controller can take them for orphans.
    async fn advance(&self, steps: &mut [Step], start: usize) -> Result<()> {
        for index in start..steps.len() {
            self.pass(&mut steps[index], Round::First).await?;
            let Some(owner) = self.target.kind(&steps[index].resource) else { continue };
            for step in steps[..=index].iter_mut().filter(|step| step.owner_kinds.contains(&owner.kind)) {
                self.pass(step, Round::Links).await?;
            }
        }
        Ok(())
    }

    /// Retries what was refused until a pass gains nothing, and then for up to `limit` what awaits a server.
    async fn converge(&self, steps: &mut [Step], limit: Duration) -> Result<()> {
        let started = Instant::now();
        let (mut round, mut announced) = (Round::Again, false);
        while steps.iter().any(|step| step.has(&REFUSED)) {
            self.run.until_cancelled(self.target.rediscover()).await?;
            lock(&self.notes).awaited.clear();
            let mut gained = 0;
            for step in steps.iter_mut() {
                gained += self.pass(step, round).await?;
            }
            round = if gained > 0 { Round::Again } else { Round::Awaiting };
            if gained > 0 {
                continue;
            }
            let awaited = Vec::from_iter(std::mem::take(&mut lock(&self.notes).awaited));
            if awaited.is_empty() || started.elapsed() >= limit {
                break;
            }
            if !std::mem::replace(&mut announced, true) {
                self.announce_wait(&format!("{} to respond", awaited.join(" and ")));
            }
            self.pause(SERVER_PAUSE).await?;
        }
        Ok(())
    }
}

/// The first step after the PVCs that could start a pod. PVCs are filled before it.
fn first_workload(steps: &[Step]) -> usize {
    let pvcs = steps.iter().position(|step| step.resource == PVCS).map_or(0, |index| index + 1);
    let starts_pods = |step: &Step| pod_spec(&step.resource).is_some() || step.tier >= Tier::Rest;
    steps[pvcs..].iter().position(starts_pods).map_or(steps.len(), |index| pvcs + index)
}
