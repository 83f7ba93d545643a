//! A Backup or Restore up to the moment a runner owns it.

use anyhow::{Context, Result, bail, ensure};
use kube::{Api, ResourceExt};
use tokio::sync::watch;

use super::{Claim, Env, Report, random_id, update_object, update_status};
use crate::{
    api::{self, Phase, RunObject, condition, labels},
    cluster::retry,
};

/// Where the status goes. It is all that differs between a run in a cluster and one in direct mode.
#[derive(Clone)]
pub(super) enum Home<K> {
    Cluster(Box<Api<K>>),
    Direct(watch::Sender<K>),
}

impl<K: RunObject> Home<K> {
    pub async fn update_status(&self, name: &str, mut change: impl FnMut(&mut K) + Send) -> Result<K> {
        match self {
            Self::Cluster(api) => update_status(api, name, change).await,
            Self::Direct(updates) => {
                updates.send_modify(&mut change);
                Ok(updates.borrow().clone())
            }
        }
    }
}

/// An object that has not started.
pub(crate) struct Lifecycle<K> {
    env: Env,
    home: Home<K>,
    object: K,
}

impl<K: RunObject> Lifecycle<K> {
    pub async fn fetch(env: &Env, namespace: &str, name: &str) -> Result<Self> {
        let (api, verb) = (env.cluster.api::<K>(namespace), K::VERB);
        let found = env.cancel.run_until_cancelled(retry(|| api.get(name))).await;
        let object = match found.with_context(|| format!("stopped before {verb} {namespace}/{name} could be read"))? {
            Err(error) if error.is_not_found() => {
                bail!("there is no {verb} {namespace}/{name}; list them with `ark {verb} get -n {namespace}`")
            }
            found => found.with_context(|| format!("cannot read {verb} {namespace}/{name}"))?,
        };
        check_unstarted(&object)?;
        Ok(Self { env: env.clone(), home: Home::Cluster(Box::new(api)), object })
    }

    /// An object that lives only in this process. Every change to it is sent to `updates`.
    pub fn direct(env: &Env, mut object: K, updates: watch::Sender<K>) -> Self {
        let metadata = object.meta_mut();
        metadata.uid.get_or_insert_with(random_id);
        metadata.namespace.get_or_insert_with(|| api::DEFAULT_NAMESPACE.to_owned());
        metadata.creation_timestamp.get_or_insert_with(api::now);
        updates.send_replace(object.clone());
        Self { env: env.clone(), home: Home::Direct(updates), object }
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
        let object = self.home.update_status(&self.object.name_any(), reject).await?;
        ensure!(object.phase() == Phase::FailedValidation, taken(&object));
        Ok(object)
    }

    /// Takes the object for this process alone. `start` writes the defaulted spec, labels and first status fields.
    pub async fn claim(self, start: impl Fn(&mut K) + Send + Sync) -> Result<Claim<K>> {
        let (name, attempt, report) = (self.object.name_any(), random_id(), Report::new()?);
        let start = |live: &mut K| {
            let cancel = live.cancel_requested();
            start(live);
            live.set_cancel(cancel);
        };
        if let Home::Cluster(api) = &self.home {
            // The spec goes first: once the phase is InProgress the API server refuses to change it.
            let defaults = |live: &mut K| {
                if self.is_same_and_new(live) {
                    let status = live.run_status().cloned();
                    start(live);
                    *live.run_status_mut() = status.unwrap_or_default();
                }
            };
            update_object(api, &name, defaults).await.context("cannot write the defaults")?;
        }
        let take = |live: &mut K| {
            if self.is_same_and_new(live) {
                start(live);
                let status = live.run_status_mut();
                status.phase = Some(Phase::InProgress);
                status.attempt.clone_from(&attempt);
                status.start_timestamp = Some(api::now());
                status.heartbeat = Some(api::now());
                status.conditions.retain(|old| old.type_ != condition::QUEUED);
            }
        };
        let object = self.home.update_status(&name, take).await.context("cannot claim the object")?;
        ensure!(object.run_status().is_some_and(|status| status.attempt == attempt), taken(&object));
        Ok(Claim::start(self.env, self.home, object, report))
    }

    fn is_same_and_new(&self, live: &K) -> bool {
        live.uid() == self.object.uid() && live.phase() == Phase::New
    }
}

fn check_unstarted<K: RunObject>(object: &K) -> Result<()> {
    let (verb, name) = (K::VERB, object.name_any());
    ensure!(object.phase() == Phase::New, taken(object));
    ensure!(
        !labels::is_set(object.annotations(), labels::SYNCED),
        "{verb} {name} mirrors a stored backup and is never run; create a new one"
    );
    ensure!(object.meta().deletion_timestamp.is_none(), "{verb} {name} is being deleted");
    Ok(())
}

/// Somebody else has run the object, or is running it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Taken(pub String);

fn taken<K: RunObject>(object: &K) -> Taken {
    let (verb, name, phase) = (K::VERB, object.name_any(), object.phase());
    Taken(format!("{verb} {name} is already {phase}, and each runs only once; create a new {verb} to run it again"))
}
