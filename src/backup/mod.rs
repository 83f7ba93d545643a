//! The backup pipeline.
//!
//! `spec` defaults and validates the Backup. `scope` decides which types and objects it covers, `collect` streams
//! them into the archive with whatever `related` says they need, and then volumes are saved between their hooks.
//! Nothing is restorable until the commit record is written, which is the last thing that happens in the store.
//!
//! Users' objects stay raw JSON, and most go into the archive as the very bytes that the API server sent.

mod collect;
mod dry_run;
mod namespaces;
mod point_in_time;
mod scope;
mod spec;
mod strip_fields;

use anyhow::{Context, Result};
use bytes::Bytes;
pub(crate) use dry_run::{Destination, dry_run};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
pub(crate) use namespaces::Namespaces;
pub(crate) use scope::Scope;
pub(crate) use spec::{prepare, validate};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Error, Settings,
    api::{self, Backup, BackupSpec, BackupStatus, Phase, labels},
    cluster::Cluster,
    run::{ActiveRun, Env, Locations, PendingRun, Run},
    store::{Attempt, File, Store},
    volume,
};

/// The inner layout of the archive, by Velero's numbering.
const LAYOUT: (u32, &str) = (1, "1.1.0");
const MARKER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// Runs Backup objects in this process, as `ark-run backup` does.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let pipeline = ark::backup::Pipeline::new(kube::Client::try_default().await?, ark::Settings::default());
/// let backup = pipeline.execute("heptio-ark", "nightly").await?;
/// assert_eq!(backup.phase(), ark::api::Phase::Completed);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Pipeline {
    env: Env,
}

impl Pipeline {
    /// A pipeline that reads the cluster, and Ark's objects in it, through `client`.
    pub fn new(client: kube::Client, settings: Settings) -> Self {
        Self::from_env(Env::new(Cluster::new(client), settings))
    }

    pub(crate) fn from_env(env: Env) -> Self {
        Self { env }
    }

    /// Stops a running backup when `cancel` fires. It then cleans up and ends as Cancelled.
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

    /// Takes a New Backup to a final phase, and returns it. Check that phase: only Completed means complete.
    ///
    /// A tenant's Backup fails validation, since only `ark-run` can act as the tenant.
    ///
    /// Fails if there is no such object, it has already started, or its status cannot be written.
    pub async fn execute(&self, namespace: &str, name: &str) -> Result<Backup, Error> {
        let run = async {
            let mut pending = PendingRun::<Backup>::fetch(&self.env, namespace, name).await?;
            if let Err(error) = pending.confine(|backup| backup.spec.included_namespaces.as_slice()).await {
                return pending.reject(&[error]).await;
            }
            let locations = Locations::load(&self.env.ark, namespace).await?;
            let prepared = prepare(pending.object(), &locations, &self.env.settings);
            self.run(pending, prepared, &locations, None).await
        };
        Ok(run.instrument(tracing::error_span!("backup", object = %format!("{namespace}/{name}"))).await?)
    }

    /// The same for a Backup that is in no cluster. Its status goes to `updates`.
    pub(crate) async fn direct(&self, backup: Backup, store: Store, updates: watch::Sender<Backup>) -> Result<Backup> {
        let pending = PendingRun::direct(&self.env, backup, updates);
        let prepared = spec::prepare_direct(pending.object(), &self.env.settings);
        // Only to learn which Secrets are keys, should Ark be installed.
        let namespace = pending.object().namespace().unwrap_or_default();
        let locations = self.env.cancel.run_until_cancelled(Locations::load(&self.env.ark, &namespace)).await;
        let locations = locations.and_then(Result::ok);
        self.run(pending, prepared, &locations.unwrap_or_default(), Some(store)).await
    }

    async fn run(
        &self,
        pending: PendingRun<Backup>,
        prepared: Result<BackupSpec, Vec<String>>,
        locations: &Locations,
        store: Option<Store>,
    ) -> Result<Backup> {
        let spec = match prepared {
            Ok(spec) => spec,
            Err(errors) => return pending.reject(&errors).await,
        };
        let active = pending.start(|backup| start(backup, &spec)).await?;
        let stored = async {
            let store = match store {
                Some(store) => store,
                None => {
                    let location = locations.get(&spec.storage_location).context("the storage location is gone")?;
                    Store::connect(&self.env.ark, location, &self.env.settings.store_options()).await?
                }
            };
            store_backup(&active, &active.run(store), locations).await
        };
        let ended = Box::pin(stored).await.unwrap_or_else(|error| active.conclude(Err(error)));
        active.finish(ended).await
    }
}

/// Gives a Backup what it has from the moment it starts.
fn start(backup: &mut Backup, spec: &BackupSpec) {
    backup.spec = spec.clone();
    backup.labels_mut().extend(spec.metadata.labels.clone());
    if !spec.storage_location.is_empty() {
        backup.labels_mut().insert(labels::STORAGE_LOCATION.to_owned(), labels::value(&spec.storage_location));
    }
    // Recorded with the backup, so that no cluster's retention rules take it for one of the schedule's.
    if backup.labels().contains_key(labels::SCHEDULE_NAME)
        && backup.annotations().get(labels::TICK) != backup.metadata.name.as_ref()
    {
        backup.annotations_mut().remove(labels::RETAINED);
        backup.annotations_mut().insert(labels::AD_HOC.to_owned(), "true".to_owned());
    }
    let status = backup.status.get_or_insert_default();
    (status.version, status.format_version) = (LAYOUT.0, LAYOUT.1.to_owned());
    status.expiration = spec.ttl.map(|ttl| Time(ttl.after(api::now().0)));
}

/// Gives the Backup as it was committed. On an error nothing of the attempt is left, unless it may have committed.
async fn store_backup(active: &ActiveRun<Backup>, run: &Run, locations: &Locations) -> Result<Backup> {
    let Run { ark: cluster, store, name, attempt: id, .. } = run;
    let attempt = match run.until_cancelled(store.begin_backup(name, id, active.deadline())).await {
        Ok(attempt) => attempt,
        Err(error) => {
            // At most a marker was written, and most likely the store does not work at all.
            tokio::time::timeout(MARKER_TIMEOUT, store.abandon_attempt(name, id)).await.ok();
            return Err(error);
        }
    };
    let committed = async {
        let mut details = active.object().status.clone().unwrap_or_default();
        let saved = async {
            let begin = async {
                store.share_keys_with(cluster, &run.namespace).await?;
                store.begin_signing().await
            };
            run.until_cancelled(Box::pin(begin)).await?.iter().for_each(|warning| run.report.warn(warning));
            save(run, active.object(), locations, &attempt, &mut details).await
        };
        let probe = run.cancel.run_until_cancelled(attempt.probe_conditional_writes());
        let volumes = tokio::join!(probe, Box::pin(saved)).1?;
        // A backup that could not be locked is better than none.
        match run.until_cancelled(store.lock_backup(name)).await {
            Ok(until) => details.locked_until = until.map(Time),
            Err(error) => run.report.error(format!("{error:#}")),
        }
        commit(active, run, &attempt, details, volumes).await
    };
    let error = match committed.await {
        Ok(backup) => return Ok(lock_commit(store, backup).await),
        Err(error) => error,
    };
    if attempt.may_yet_commit() {
        let stored = store.find_backup(name).await.ok().flatten().filter(|stored| stored.attempt() == Some(id));
        return Ok(lock_commit(store, stored.ok_or(error)?.backup).await);
    }
    if let Err(left) = discard(cluster, store, name, id).await {
        run.report.warn(left);
    }
    Err(error)
}

/// Gives the list of volumes, which is still to be stored.
async fn save(
    run: &Run,
    backup: &Backup,
    locations: &Locations,
    attempt: &Attempt,
    details: &mut BackupStatus,
) -> Result<Bytes> {
    let mut saver = run.until_cancelled(volume::Saver::new(run, backup, locations)).await?;
    let mut archive = attempt.archive().await?;
    match collect::collect(run, backup, locations, Some(&mut archive), &mut saver).await {
        Ok(version) => details.resource_version = version,
        Err(error) => {
            archive.abort().await;
            return Err(error);
        }
    }
    details.archive_bytes = run.until_cancelled(archive.finish()).await?;
    let volumes = saver.save().await?;
    (details.volumes, details.claims, details.dumps) = (volumes.status, volumes.claims, volumes.dumps);
    Ok(volumes.file)
}

async fn commit(
    active: &ActiveRun<Backup>,
    run: &Run,
    attempt: &Attempt,
    details: BackupStatus,
    volumes: Bytes,
) -> Result<Backup> {
    anyhow::ensure!(!run.cancel.is_cancelled(), "the run was stopped");
    let mut ended = active.conclude(Ok(()));
    let outcome = ended.status.take().unwrap_or_default().run;
    anyhow::ensure!(matches!(outcome.phase(), Phase::Completed | Phase::PartiallyFailed), "the run was stopped");
    ended.status = Some(BackupStatus { run: outcome, ..details });

    let files = run.report.close()?;
    let upload = async {
        tokio::try_join!(
            attempt.put_bytes(File::Volumes, volumes),
            attempt.put_file(File::Log, &files.log),
            attempt.put_file(File::Results, &files.results),
        )
    };
    run.until_cancelled(upload).await?;
    active.begin_commit().await?;
    attempt.commit(&ended).await?;
    if let Some(verdict) = run.store.own_verdict() {
        verdict.show_on(&mut ended.status.get_or_insert_default().run);
    }
    Ok(ended)
}

/// Locks the record of a committed backup. If that fails it is stored all the same, but is not what was asked for.
pub(crate) async fn lock_commit(store: &Store, mut backup: Backup) -> Backup {
    if let Err(error) = store.lock_commit(&backup.name_any()).await {
        let status = backup.status.get_or_insert_default();
        (status.locked_until, status.run.errors) = (None, status.run.errors + 1);
        status.run.finish(Phase::PartiallyFailed, &format!("it is stored, but not locked: {error:#}"));
    }
    backup
}

/// Removes the snapshots and files of an attempt that was never committed.
pub(crate) async fn discard(cluster: &Cluster, store: &Store, name: &str, attempt: &str) -> Result<()> {
    let removed = async {
        volume::discard(cluster, store, name, attempt).await?;
        store.abandon_attempt(name, attempt).await
    };
    removed.await.context("what this attempt wrote could not be removed yet, and is left for a later sync to sweep")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_can_spawn_the_pipeline_and_stop_it_while_the_cluster_is_away() {
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let client = kube::Client::try_from(kube::Config::new(format!("https://{closed}").parse().unwrap())).unwrap();
        let cancel = CancellationToken::new();
        let pipeline = Pipeline::new(client, Settings::default()).with_cancel(cancel.clone());
        cancel.cancel();
        let error = tokio::spawn(async move { pipeline.execute("ark", "b").await }).await.unwrap().unwrap_err();
        assert_eq!(error.to_string(), "stopped before backup ark/b could be read");
        assert_eq!(error.kind(), crate::ErrorKind::Cancelled);
    }
}
