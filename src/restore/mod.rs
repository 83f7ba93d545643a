//! The restore pipeline: from a Restore object to objects and volume data in a cluster.
//!
//! A restore finds its backup (`inputs`), and `execute` checks the whole archive and computes a `plan` before the first
//! write. `apply` then carries the plan out, or in a dry run only asks the API server about it. What a kind of object
//! needs on the way in is in `rules`, and what the user asks to have changed is in `modifiers`. A
//! `rollback` puts its own steps around all that.
//!
//! Users' objects stay raw JSON, so that unknown fields and large integers survive and a malformed one fails alone.
//! What Ark only reads for its own decisions is typed.

mod apply;
pub(crate) mod compare;
mod execute;
mod inputs;
pub(crate) mod kept_files;
mod modifiers;
pub(crate) mod plan;
mod rehearsal;
mod rollback;
pub(crate) mod rules;
pub(crate) mod sandbox;
mod signature;
mod spec;

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::ResourceExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub(crate) use self::inputs::Problem;
use self::inputs::Source;
use self::modifiers::Changes;
pub(crate) use self::rehearsal::Rehearsal;
pub(crate) use self::spec::{prepare, validate};
use crate::api::{self, Restore, labels};
use crate::cluster::Cluster;
use crate::run::{ActiveRun, Env, Locations, PendingRun, Settings};
use crate::store::{File, Store};

/// Runs Restores.
///
/// ```no_run
/// # async fn example(client: kube::Client) -> Result<(), ark::Error> {
/// let pipeline = ark::restore::Pipeline::new(client, ark::Settings::default());
/// let restore = pipeline.execute("heptio-ark", "shop-again").await?;
/// println!("{}", restore.phase());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Pipeline {
    env: Env,
    change_files: Vec<PathBuf>,
    results_file: Option<PathBuf>,
}

impl Pipeline {
    /// A pipeline that restores into the cluster behind `client`.
    pub fn new(client: kube::Client, settings: Settings) -> Self {
        Self::from_env(Env::new(Cluster::new(client), settings))
    }

    pub(crate) fn from_env(env: Env) -> Self {
        Self { env, change_files: Vec::new(), results_file: None }
    }

    /// Ends a run as Cancelled when `cancel` fires.
    #[must_use]
    pub fn with_cancel(mut self, cancel: CancellationToken) -> Self {
        self.env.cancel = cancel;
        self
    }

    /// Reads and writes workloads, and runs their hooks, through `client`, which may have fewer rights than the one for
    /// Ark's own objects. Helper pods and snapshots count as Ark's own.
    #[must_use]
    pub fn with_workload_client(mut self, client: kube::Client) -> Self {
        self.env.set_workload_client(client);
        self
    }

    /// Files of resource modifiers and mappings, used beside those in the cluster.
    pub(crate) fn with_change_files(self, change_files: Vec<PathBuf>) -> Self {
        Self { change_files, ..self }
    }

    /// Leaves a copy of the results file here, whether or not the store gets one.
    pub(crate) fn with_results_file(self, path: PathBuf) -> Self {
        Self { results_file: Some(path), ..self }
    }

    /// Runs the Restore `namespace/name`, and returns it with its final status.
    ///
    /// A tenant's Restore fails validation, since only `ark-run` can act as the tenant.
    ///
    /// # Errors
    ///
    /// If the object is missing, has already started, or cannot be written. A restore that fails is not an error.
    pub async fn execute(&self, namespace: &str, name: &str) -> Result<Restore, crate::Error> {
        let run = async {
            let mut pending = PendingRun::<Restore>::fetch(&self.env, namespace, name).await?;
            if let Err(error) = pending.confine(|restore| restore.spec.included_namespaces.as_slice()).await {
                return pending.reject(&[error]).await;
            }
            let locations = Locations::load(&self.env.ark, namespace).await?;
            if let Err(errors) = prepare(pending.object(), &locations, &self.env.settings) {
                return pending.reject(&errors).await;
            }
            let source = inputs::in_locations(pending.env(), pending.object(), &locations).await;
            Box::pin(self.run(pending, source)).await
        };
        Ok(run.instrument(tracing::error_span!("restore", object = %format_args!("{namespace}/{name}"))).await?)
    }

    /// Runs a Restore that is in no cluster, from `store`. Every change of its status is sent to `updates`.
    pub(crate) async fn direct(
        &self,
        restore: Restore,
        store: Store,
        updates: watch::Sender<Restore>,
    ) -> Result<Restore> {
        let pending = PendingRun::direct(&self.env, restore, updates);
        let errors = spec::validate(pending.object());
        if !errors.is_empty() {
            return pending.reject(&errors).await;
        }
        let source = inputs::in_store(&self.env, store, pending.object()).await;
        Box::pin(self.run(pending, source)).await
    }

    async fn run(&self, pending: PendingRun<Restore>, source: Result<Source, Problem>) -> Result<Restore> {
        let inputs = match source {
            Ok(source) => inputs::changes(pending.env(), pending.object(), &self.change_files)
                .await
                .map(|changes| (source, changes)),
            Err(problem) => Err(problem),
        };
        match inputs {
            Ok((source, changes)) => {
                let active = pending.start(|restore| start(restore, &source)).await?;
                self.work(active, source, changes).await
            }
            Err(Problem::Invalid(error)) => pending.reject(&[error]).await,
            Err(Problem::Unreachable(error)) => {
                let active = pending.start(|_| {}).await?;
                let ended = active.conclude(Err(error));
                active.finish(ended).await
            }
        }
    }

    async fn work(&self, active: ActiveRun<Restore>, source: Source, changes: Changes) -> Result<Restore> {
        let run = active.run(source.store.clone());
        source.warnings.iter().for_each(|warning| run.report.warn(warning));
        // Unboxed, a debug build copies this large future into each caller's frame, and overflows a 2 MiB stack.
        let (result, rollback) = if active.object().spec.rollback.is_some() {
            let (result, status) = Box::pin(rollback::execute(&active, &run, &source.stored, changes)).await;
            (result, Some(status))
        } else {
            (Box::pin(execute::restore(&run, active.object(), &source.stored, changes, None)).await, None)
        };
        let mut ended = active.conclude(result);
        let status = ended.status.get_or_insert_default();
        status.outcomes = run.report.outcomes();
        status.rollback = rollback;

        // Direct mode leaves no trace of a dry run, nor any in another program's bucket.
        let leaves_no_trace = run.direct && (ended.spec.dry_run || source.stored.foreign());
        let store = Some(&run.store).filter(|store| !store.read_only() && !leaves_no_trace);
        // The cluster is restored whether or not its log can be kept, so this is no cause to fail.
        if let Err(error) = self.keep_files(&active, store, &ended, run.direct).await {
            let warning = format!("warning: the log and results were not stored: {error:#}");
            tracing::warn!("{warning}");
            let status = &mut ended.status.get_or_insert_default().run;
            status.warnings += 1;
            status.problems.push(api::clip(&warning, 480));
        }
        active.finish(ended).await
    }

    async fn keep_files(
        &self,
        active: &ActiveRun<Restore>,
        store: Option<&Store>,
        ended: &Restore,
        direct: bool,
    ) -> Result<()> {
        let files = active.report().close()?;
        if let Some(copy) = &self.results_file {
            tokio::fs::copy(&files.results, copy).await.with_context(|| format!("cannot write {}", copy.display()))?;
        }
        let store = match store {
            Some(store) => store,
            None if direct => return Ok(()),
            None => return kept_files::keep(&self.env.ark, ended, &files.log, &files.results).await,
        };
        let name = ended.name_any();
        tokio::try_join!(
            store.put_restore_file(&name, File::Log, &files.log),
            store.put_restore_file(&name, File::Results, &files.results),
        )?;
        if direct {
            store.put_restore(ended).await?;
        }
        Ok(())
    }
}

/// Whether a restore could use this ConfigMap of modifiers or mappings.
pub(crate) fn check_changes(config_map: &serde_json::Value) -> Result<()> {
    Changes::default().add_config_map(&crate::json::typed(config_map)?)
}

/// Writes into a Restore which backup it has turned out to be of.
fn start(restore: &mut Restore, source: &Source) {
    let backup = source.stored.backup.name_any();
    restore.labels_mut().insert(labels::BACKUP_NAME.to_owned(), labels::value(&backup));
    restore.spec.backup_name = backup;
    restore.spec.item_operation_timeout = Some(spec::item_operation_timeout(&restore.spec));
    restore.status.get_or_insert_default().storage_location = source.store.name().to_owned();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compiles only if another program can spawn a restore as a task.
    #[test]
    fn a_restore_can_move_between_threads() {
        let _spawn = |pipeline: Pipeline| tokio::spawn(async move { pipeline.execute("a", "b").await });
    }
}
