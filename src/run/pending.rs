//! A Backup or Restore before a runner has its lease.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use tokio::sync::watch;

use super::{ActiveRun, Env, Lease, Report, StatusWriter, lease::random_id};
use crate::{
    Error, ErrorKind,
    api::{self, Phase, RunObject, labels},
};

/// An object that has not started.
pub(crate) struct PendingRun<K> {
    env: Env,
    writer: StatusWriter<K>,
    object: K,
}

impl<K: RunObject> PendingRun<K> {
    pub async fn fetch(env: &Env, namespace: &str, name: &str) -> Result<Self> {
        let (api, kind) = (env.ark.api::<K>(namespace), K::SUBCOMMAND);
        let stopped =
            || ErrorKind::Cancelled.because(format!("stopped before {kind} {namespace}/{name} could be read"));
        let object = env.cancel.run_until_cancelled(api.get(name)).await.ok_or_else(stopped)??.ok_or_else(|| {
            let advice = match kind {
                "test" => format!("list them with `kubectl -n {namespace} get restoretests`"),
                _ => format!("list them with `ark {kind} get -n {namespace}`"),
            };
            ErrorKind::NotFound.because(format!("there is no {kind} {namespace}/{name}; {advice}"))
        })?;
        check_unstarted(&object)?;
        Ok(Self { env: env.clone(), writer: StatusWriter::in_cluster(&env.ark, namespace), object })
    }

    /// An object that lives only in this process. Every change to it is sent to `updates`.
    pub fn direct(env: &Env, mut object: K, updates: watch::Sender<K>) -> Self {
        let metadata = object.meta_mut();
        metadata.uid.get_or_insert_with(random_id);
        metadata.namespace.get_or_insert_with(|| api::DEFAULT_NAMESPACE.to_owned());
        metadata.creation_timestamp.get_or_insert_with(api::now);
        updates.send_replace(object.clone());
        Self { env: env.clone(), writer: StatusWriter::Direct(updates), object }
    }

    pub fn object(&self) -> &K {
        &self.object
    }

    /// Ends the object as FailedValidation.
    pub async fn reject(self, errors: &[String]) -> Result<K> {
        for error in errors {
            tracing::error!("{error}");
        }
        let reject = |live: &mut K| {
            if self.is_same_and_new(live) {
                live.run_status_mut().reject(errors);
            }
        };
        let object = self.writer.update(&self.object.name_any(), reject).await?;
        ensure!(object.phase() == Phase::FailedValidation, already_started(&object));
        Ok(object)
    }

    /// Acquires the lease. `prepare` writes the defaulted spec, labels and first status fields.
    pub async fn start(self, prepare: impl Fn(&mut K) + Send + Sync) -> Result<ActiveRun<K>> {
        let report = Report::new()?;
        let prepare = |live: &mut K| {
            let cancel = live.cancel_requested();
            prepare(live);
            live.set_cancel(cancel);
        };
        if let StatusWriter::Cluster(api) = &self.writer {
            // The spec goes first: once the phase is InProgress the API server refuses to change it.
            let defaults = |live: &mut K| {
                if self.is_same_and_new(live) {
                    let before = live.clone();
                    prepare(live);
                    live.take_status_from(&before);
                }
            };
            api.update(&self.object.name_any(), defaults).await.context("cannot write the defaults")?;
        }
        let (lease, object) = Lease::acquire(self.writer, &self.object, prepare).await?;
        Ok(ActiveRun::start(self.env, lease.ok_or_else(|| already_started(&object))?, object, report))
    }

    fn is_same_and_new(&self, live: &K) -> bool {
        live.uid() == self.object.uid() && live.is_new()
    }
}

fn check_unstarted<K: RunObject>(object: &K) -> Result<(), Error> {
    let (kind, name) = (K::SUBCOMMAND, object.name_any());
    if !object.is_new() {
        Err(already_started(object))
    } else if labels::is_set(object.annotations(), labels::SYNCED) {
        Err(ErrorKind::Other
            .because(format!("{kind} {name} mirrors a stored backup and is never run; create a new one")))
    } else if object.meta().deletion_timestamp.is_some() {
        Err(ErrorKind::NotFound.because(format!("{kind} {name} is being deleted")))
    } else {
        Ok(())
    }
}

fn already_started<K: RunObject>(object: &K) -> Error {
    let (kind, name, phase) = (K::SUBCOMMAND, object.name_any(), object.phase());
    ErrorKind::AlreadyStarted.because(format!(
        "{kind} {name} is already {phase}, and each runs only once; create a new {kind} to run it again"
    ))
}
