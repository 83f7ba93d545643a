//! A Backup or Restore before a runner has its lease.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use tokio::sync::watch;

use super::{ActiveRun, Env, Lease, Report, StatusWriter, advice::advise, lease::random_id, tenant};
use crate::{
    Error, ErrorKind,
    api::{self, Phase, RunObject, labels},
    tenant::Owner,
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

    pub fn env(&self) -> &Env {
        &self.env
    }

    /// Gives a tenant's object the rights of that tenant, without which it cannot start. The error is why to reject it.
    pub async fn confine(&mut self, included_namespaces: fn(&K) -> &[String]) -> Result<(), String> {
        let Some(owner) = Owner::of(&self.object) else { return Ok(()) };
        let namespace = self.object.namespace().unwrap_or_default();
        let entered = Box::pin(tenant::enter(&self.env, &namespace, owner, included_namespaces(&self.object))).await;
        self.env = entered.map_err(|error| format!("{error:#}"))?;
        Ok(())
    }

    /// Ends the object as FailedValidation.
    pub async fn reject(self, errors: &[String]) -> Result<K> {
        let owner = Owner::of(&self.object);
        let errors: Vec<_> = errors.iter().map(|error| advise(owner.as_ref(), error)).collect();
        for error in &errors {
            tracing::error!("{error}");
        }
        let reject = |live: &mut K| {
            if self.is_same_and_new(live) {
                live.run_status_mut().reject(&errors);
            }
        };
        let object = self.writer.update(&self.object.name_any(), reject).await?;
        ensure!(object.phase() == Phase::FailedValidation, already_started(&object));
        Ok(object)
    }

    /// Acquires the lease. `prepare` writes the defaulted spec, labels and first status fields.
    pub async fn start(self, prepare: impl Fn(&mut K) + Send + Sync) -> Result<ActiveRun<K>> {
        let owner = self.env.tenant.as_ref().map(|tenancy| tenancy.owner.clone());
        let is_direct = matches!(self.writer, StatusWriter::Direct(_));
        ensure!(is_direct || owner == Owner::of(&self.object), "a run cannot start with another's rights");
        let report = Report::new()?.for_owner(owner.clone());
        let prepare = |live: &mut K| {
            let cancel = live.cancel_requested();
            prepare(live);
            live.set_cancel(cancel);
            // A spec can set labels too.
            if let Some(owner) = &owner {
                owner.mark(live);
            }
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
