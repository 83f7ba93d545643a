//! Checks, repairs and prunes one repository.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::api::{self, RepositoryAction};
use crate::run::Env;
use crate::store::{Damage, Store};
use crate::volume::record::damage;
use crate::volume::repository::{Findings, Goal, Repository, snapshot_ids};
use crate::volume::repository_access::{Access, is_arks};

/// How long a prune or a repair waits for a gap between backups.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const PAUSE_MILLIS: std::ops::Range<u64> = 2_000..10_000;
/// How many faults, and how many backups, a summary spells out.
const NAMED: usize = 10;

/// The state that a repository was left in.
pub(crate) struct Health {
    findings: Findings,
    /// What each damaged backup lacks, by its name.
    backups: BTreeMap<String, String>,
    read_data: bool,
}

impl Health {
    /// What a repair would put right.
    pub(crate) fn faults(&self) -> Option<String> {
        let faults = &self.findings.faults;
        (!faults.is_empty()).then(|| format!("{}; run `ark repo repair`", some_of(faults, ", ")))
    }

    /// A repair has done its work even if data is lost for good. Any other action then reports a failure.
    pub(crate) fn satisfies(&self, action: Option<RepositoryAction>) -> bool {
        self.findings.faults.is_empty() && (self.backups.is_empty() || action == Some(RepositoryAction::Repair))
    }

    pub(crate) fn summary(&self) -> String {
        let mut lines = Vec::from_iter(self.faults());
        if !self.backups.is_empty() {
            let each: Vec<_> = self.backups.iter().map(|(name, damage)| format!("backup {name}: {damage}")).collect();
            lines.push(some_of(&each, "\n"));
            lines.push("a new backup stores again what the volumes still hold, which may make these whole".to_owned());
        }
        if lines.is_empty() {
            let how = if self.read_data { "were read and are whole" } else { "are there at their recorded sizes" };
            lines.push(format!(
                "{} snapshots, whose {} packs {how}",
                self.findings.snapshots.len(),
                self.findings.packs
            ));
        }
        if let Some(last) = self.findings.locked.iter().max() {
            let count = self.findings.locked.len();
            lines.push(format!("{count} unused packs are locked until {last:.0}; a prune deletes them after that"));
        }
        lines.join("\n")
    }
}

fn some_of(entries: &[String], between: &str) -> String {
    match entries.split_at_checked(NAMED) {
        Some((named, rest @ [_, ..])) => format!("{}{between}and {} more", named.join(between), rest.len()),
        _ => entries.join(between),
    }
}

/// Without an `action` it does the regular maintenance: a prune, which repairs on its way. Each ends in a check, whose
/// findings are recorded in the bucket.
pub(crate) async fn run(
    env: &Env,
    namespace: &str,
    store: &Store,
    path: &str,
    action: Option<RepositoryAction>,
) -> Result<Health> {
    ensure!(is_arks(path), "{path:?} is not one of Ark's repositories; pruning another program's could destroy it");
    let goal = match action {
        None => Some(Goal::Prune).filter(|_| !store.read_only()),
        Some(action) if action.writes() && store.read_only() => {
            let advice =
                if store.as_of().is_some() { "stop reading its past" } else { "set its accessMode to ReadWrite" };
            bail!("location {} is read-only; {advice} to {action} it", store.name())
        }
        Some(RepositoryAction::Repair) => Some(Goal::Repair),
        Some(RepositoryAction::Prune) => Some(Goal::Prune),
        Some(_) => None,
    };
    let access = Access { cluster: &env.ark, namespace, store, path, password_file: "", stop: &env.cancel };
    let repository = open_recording_damage(access).await?;
    if let Some(goal) = goal {
        let rewritten = rewrite(env, &*repository, goal).await;
        // Even one that failed may have replaced the index.
        rewritten.and(store.lock_files_under(path).await)?;
    }
    let read_data = action == Some(RepositoryAction::CheckData);
    let findings = repository.check(read_data).await?;
    let backups = damage::record(store, path, &findings.snapshots).await?;
    Ok(Health { findings, backups, read_data })
}

/// A repository that has lost its key has lost every snapshot, and that is recorded.
pub(super) async fn open_recording_damage(access: Access<'_>) -> Result<Arc<dyn Repository>> {
    let Access { store, path, .. } = access;
    let opened = access.open().await;
    if let Err(error) = &opened
        && error.is::<Damage>()
        && is_arks(path)
    {
        let ids = snapshot_ids(store.objects().as_ref(), path).await?;
        damage::record(store, path, &ids.into_iter().map(|id| (id, Some(error.to_string()))).collect()).await?;
    }
    opened
}

async fn rewrite(env: &Env, repository: &dyn Repository, goal: Goal) -> Result<()> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while !repository.prune(goal, Timestamp::now()).await? {
        ensure!(
            Instant::now() < deadline,
            "backups kept it busy for {}; try again later",
            api::Duration::from(LOCK_TIMEOUT)
        );
        // Two clusters that prune one bucket must not come back together.
        let pause = tokio::time::sleep(Duration::from_millis(rand::random_range(PAUSE_MILLIS)));
        env.cancel.run_until_cancelled(pause).await.context("maintenance was stopped")?;
    }
    Ok(())
}
