//! Carries a plan out, or in a dry run finds out what that would do.
//!
//! Types go in the plan's order, and the objects of one type side by side. What is refused is tried again, in passes,
//! until a pass gains nothing: once before the gates are restored, and once after, when the restore also waits for
//! servers that it has brought back. A last pass turns what is still refused into errors. Each object gets one outcome.

mod actions;
mod create;
mod disks;
mod existing;
mod hold;
mod item;
mod listing;
mod owners;
mod pass;
mod recreate;
mod refusal;
mod shape;
mod storage;
mod target;
mod volumes;
mod wait;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

pub(super) use self::actions::Plugins;
use self::pass::Round;
pub(super) use self::shape::Shaper;
pub(super) use self::target::Target;
use super::order::Tier;
use super::plan::{Plan, Servers, Stage, Step};
use crate::api::{ExistingResourcePolicy, RestoreSpec};
use crate::archive::{Entry, ItemKey, Reader};
use crate::hook::RestoreHooks;
use crate::kinds::{CLAIMS, NAMESPACES, pod_spec};
use crate::run::Run;
use crate::threads::{blocking, lock};
use crate::volume::Filler;

const REFUSED: [Stage; 2] = [Stage::Blocked, Stage::Awaiting];
/// The pause between passes that wait for a server.
const SERVER_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Restorer {
    run: Run,
    reader: Reader,
    target: Target,
    shaper: Arc<Shaper>,
    policy: ExistingResourcePolicy,
    dry_run: bool,
    filler: Filler,
    hooks: RestoreHooks,
    plugins: Plugins,
    servers: Servers,
    storage: OnceCell<storage::Storage>,
    owners: Mutex<owners::Cache>,
    notes: Mutex<Notes>,
}

/// What earlier items tell later ones. It grows with namespaces, CRDs and volumes, never with other objects.
#[derive(Default)]
struct Notes {
    /// Namespaces, CRDs and volumes that this restore has set out to create. In a dry run, what pods need too.
    new: HashSet<ItemKey>,
    /// Namespaces that stayed Terminating, and why.
    stuck: HashMap<String, String>,
    /// Types, with an `apiVersion`, that CRDs have just established and discovery may not show yet.
    established: Vec<(String, String)>,
    /// Claims that were given a new volume, and the name of the archived one.
    reprovisioned: Vec<(ItemKey, String)>,
    /// Claims whose outcome is a failure.
    failed_claims: Vec<ItemKey>,
    /// What would start without its data, by its name in the archive, and why.
    held: HashMap<ItemKey, String>,
    /// The restored servers that objects wait for.
    awaited: BTreeSet<String>,
}

impl Restorer {
    pub(super) fn new(
        run: &Run,
        spec: &RestoreSpec,
        reader: Reader,
        target: Target,
        shaper: Shaper,
        filler: Filler,
        plugins: Plugins,
    ) -> Self {
        Self {
            hooks: RestoreHooks::new(run, spec),
            run: run.clone(),
            policy: spec.existing_resource_policy,
            dry_run: spec.dry_run,
            servers: Servers::default(),
            storage: OnceCell::new(),
            owners: Mutex::default(),
            notes: Mutex::default(),
            reader,
            target,
            shaper: Arc::new(shaper),
            filler,
            plugins,
        }
    }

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
            tokio::join!(self.filler.finish(), self.hooks.finish(&waiting))
        };
        tokio::join!(pods, self.finish_operations(result.is_ok()));
        result?;
        self.report_idle_rules();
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
        self.report_idle_rules();
        Ok(())
    }

    /// A rule that matched nothing has left undone what the user relies on.
    fn report_idle_rules(&self) {
        for rule in self.shaper.changes.idle_rules() {
            self.run.report.error(format!(
                "resource modifier {rule} changed no restored object; mend its conditions, or remove it"
            ));
        }
        self.hooks.report_idle_sets(self.dry_run);
    }

    async fn restore(&self, steps: &mut [Step]) -> Result<()> {
        let gates = steps.iter().position(|step| step.tier == Tier::Gates).unwrap_or(steps.len());
        let workloads = first_workload(&steps[..gates]);

        self.advance(&mut steps[..workloads], 0).await?;
        self.converge(&mut steps[..workloads], Duration::ZERO).await?;
        self.plugins.close_claims();
        self.fill_volumes(steps).await?;
        self.find_held(steps).await?;

        self.advance(&mut steps[..gates], workloads).await?;
        self.converge(&mut steps[..gates], Duration::ZERO).await?;

        self.advance(steps, gates).await?;
        self.converge(steps, self.run.settings.resource_timeout.get()).await?;
        for round in [Round::Last, Round::LastLinks] {
            for step in steps.iter_mut() {
                self.pass(step, round).await?;
            }
        }
        Ok(())
    }

    /// Gives each step from `start` on its first pass. The dependents of its objects are linked straight away, before
    /// a controller can take them for strangers.
    async fn advance(&self, steps: &mut [Step], start: usize) -> Result<()> {
        for place in start..steps.len() {
            self.pass(&mut steps[place], Round::First).await?;
            let Some(owner) = self.target.kind(&steps[place].resource) else { continue };
            for step in steps[..=place].iter_mut().filter(|step| step.owner_kinds.contains(&owner.kind)) {
                self.pass(step, Round::Links).await?;
            }
        }
        Ok(())
    }

    /// Retries what was refused until a pass gains nothing, and then for up to `patience` what awaits a server.
    async fn converge(&self, steps: &mut [Step], patience: Duration) -> Result<()> {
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
            if awaited.is_empty() || started.elapsed() >= patience {
                break;
            }
            if !std::mem::replace(&mut announced, true) {
                self.announce_wait(&format!("{} to answer", awaited.join(" and ")));
            }
            self.pause(SERVER_PAUSE).await?;
        }
        Ok(())
    }

    /// Whether this restore creates the namespace, which therefore holds nothing yet.
    fn is_new(&self, namespace: &str) -> bool {
        lock(&self.notes).new.contains(&ItemKey::new(NAMESPACES, "", namespace))
    }

    async fn entry(&self, key: ItemKey) -> Result<Option<Entry>> {
        let reader = self.reader.clone();
        blocking(move || reader.get(&key)).await
    }

    /// An archived object, or null.
    async fn archived(&self, key: ItemKey) -> Result<Value> {
        let entry = self.entry(key).await?;
        Ok(entry.and_then(|entry| crate::json::parse(&entry.json).ok()).unwrap_or_default())
    }
}

/// The first step after the claims that could start a pod. Claims are filled before it.
fn first_workload(steps: &[Step]) -> usize {
    let claims = steps.iter().position(|step| step.resource == CLAIMS).map_or(0, |place| place + 1);
    let starts_pods = |step: &Step| pod_spec(&step.resource).is_some() || step.tier >= Tier::Rest;
    steps[claims..].iter().position(starts_pods).map_or(steps.len(), |place| claims + place)
}
