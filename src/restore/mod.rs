//! The restore pipeline: from a Restore object to objects and volume data in a cluster.
//!
//! A restore finds its backup (`source`), checks the whole archive, and computes a `plan` before its first write. `apply`
//! then carries the plan out, or in a dry run only asks the API server about it. What is known about Kubernetes objects
//! is in pure functions under `object`, `convert` and `changes`.

mod apply;
mod changes;
pub(crate) mod convert;
pub(crate) mod object;
mod order;
pub(crate) mod plan;
mod source;
mod spec;
mod work;

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::ResourceExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::changes::Changes;
use self::source::{Problem, Source};
pub(crate) use self::spec::prepare;
use crate::api::{self, Restore, labels};
use crate::cluster::Cluster;
use crate::run::{Claim, Env, Lifecycle, Locations, Settings};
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
    /// # Errors
    ///
    /// If the object is missing, has already started, or cannot be written. A restore that fails is not an error.
    pub async fn execute(&self, namespace: &str, name: &str) -> Result<Restore, crate::Error> {
        let run = async {
            let lifecycle = Lifecycle::<Restore>::fetch(&self.env, namespace, name).await?;
            let locations = Locations::load(&self.env.cluster, namespace).await?;
            if let Err(errors) = prepare(lifecycle.object(), &locations, &self.env.settings) {
                return lifecycle.reject(&errors).await;
            }
            let source = source::in_locations(&self.env, lifecycle.object(), &locations).await;
            self.run(lifecycle, source).await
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
        let lifecycle = Lifecycle::direct(&self.env, restore, updates);
        let errors = spec::validate(lifecycle.object());
        if !errors.is_empty() {
            return lifecycle.reject(&errors).await;
        }
        let source = source::in_store(store, &lifecycle.object().spec).await;
        self.run(lifecycle, source).await
    }

    async fn run(&self, lifecycle: Lifecycle<Restore>, source: Result<Source, Problem>) -> Result<Restore> {
        let inputs = match source {
            Ok(source) => source::changes(&self.env, lifecycle.object(), &self.change_files)
                .await
                .map(|changes| (source, changes)),
            Err(problem) => Err(problem),
        };
        match inputs {
            Ok((source, changes)) => {
                let claim = lifecycle.claim(|restore| start(restore, &source)).await?;
                self.work(claim, source, changes).await
            }
            Err(Problem::Invalid(error)) => lifecycle.reject(&[error]).await,
            Err(Problem::Unreachable(error)) => {
                let claim = lifecycle.claim(|_| {}).await?;
                let ended = claim.conclude(Err(error));
                claim.finish(ended).await
            }
        }
    }

    async fn work(&self, claim: Claim<Restore>, source: Source, changes: Changes) -> Result<Restore> {
        let run = claim.run(source.store.clone());
        source.warnings.iter().for_each(|warning| run.report.warn(warning));
        let result = work::restore(&run, claim.object(), &source.stored, changes).await;
        let mut ended = claim.conclude(result);
        let status = ended.status.get_or_insert_default();
        status.outcomes = run.report.outcomes();

        // Direct mode leaves no trace of a dry run, nor any in another program's bucket.
        let leaves_no_trace = run.direct && (ended.spec.dry_run || source.stored.foreign());
        let store = Some(&run.store).filter(|store| !store.read_only() && !leaves_no_trace);
        // The cluster is restored whether or not its log can be kept, so this is no cause to fail.
        if let Err(error) = self.keep_files(&claim, store, &ended, run.direct).await {
            let warning = format!("warning: the log and results were not stored: {error:#}");
            tracing::warn!("{warning}");
            let status = &mut ended.status.get_or_insert_default().run;
            status.warnings += 1;
            status.problems.push(api::clip(&warning, 480));
        }
        claim.finish(ended).await
    }

    async fn keep_files(
        &self,
        claim: &Claim<Restore>,
        store: Option<&Store>,
        ended: &Restore,
        direct: bool,
    ) -> Result<()> {
        let files = claim.report().close()?;
        if let Some(copy) = &self.results_file {
            tokio::fs::copy(&files.results, copy).await.with_context(|| format!("cannot write {}", copy.display()))?;
        }
        let Some(store) = store else { return Ok(()) };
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
    Changes::default().add_config_map(config_map)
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
