//! The lease that gives a Backup, a Restore or a file copy to one process, although Kubernetes may start a Job twice.
//!
//! It is kept in the object's own status, so the write that checks it is the write that it guards. A process acquires
//! it by moving a New object to InProgress under a random attempt ID. Each later write is made on the condition that
//! the object still has that ID and no final phase, so a process that has been taken for dead changes nothing.

use futures::{StreamExt, stream::BoxStream};
use kube::ResourceExt;
use tokio::sync::watch;

use crate::{
    api::Leasable,
    cluster::{Api, ApiError, Cluster},
};

/// Where the status goes. It is all that differs between a run in a cluster and one in direct mode.
#[derive(Clone)]
pub(crate) enum StatusWriter<K> {
    Cluster(Box<Api<K>>),
    Direct(watch::Sender<K>),
}

impl<K: Leasable> StatusWriter<K> {
    /// `--client-qps` does not apply, or a busy run would look dead.
    pub fn in_cluster(cluster: &Cluster, namespace: &str) -> Self {
        Self::Cluster(Box::new(cluster.clone().with_rate(0, 0).api(namespace)))
    }

    pub(super) fn is_direct(&self) -> bool {
        matches!(self, Self::Direct(_))
    }

    pub(super) async fn update(&self, name: &str, mut edit: impl FnMut(&mut K) + Send) -> Result<K, ApiError> {
        match self {
            Self::Cluster(api) => api.update_status(name, edit).await,
            Self::Direct(updates) => {
                updates.send_modify(&mut edit);
                Ok(updates.borrow().clone())
            }
        }
    }
}

/// What became of a lease, with the object as it is now.
pub(crate) enum LeaseState<K> {
    Held(K),
    /// Somebody else has ended the object or taken it over.
    Lost(K),
    Deleted,
}

pub(crate) struct Lease<K> {
    writer: StatusWriter<K>,
    name: String,
    uid: Option<String>,
    attempt: String,
}

impl<K: Leasable> Lease<K> {
    /// Tries for the lease on `seen`, making `start`'s changes in the same write. Gives the object as it is afterwards,
    /// and no lease if that is no longer New.
    pub async fn acquire(
        writer: StatusWriter<K>,
        seen: &K,
        start: impl Fn(&mut K) + Send + Sync,
    ) -> Result<(Option<Self>, K), ApiError> {
        let lease = Self { writer, name: seen.name_any(), uid: seen.uid(), attempt: random_id() };
        let begin = |live: &mut K| {
            if live.uid() == lease.uid && live.is_new() {
                start(live);
                live.begin(&lease.attempt);
            }
        };
        let live = lease.writer.update(&lease.name, begin).await?;
        Ok(((live.attempt() == lease.attempt).then_some(lease), live))
    }

    pub fn attempt(&self) -> &str {
        &self.attempt
    }

    pub(super) fn is_direct(&self) -> bool {
        self.writer.is_direct()
    }

    /// Edits the status if the lease still holds. `edit` must leave the phase as it is.
    pub async fn renew(&self, edit: impl Fn(&mut K) + Send + Sync) -> Result<LeaseState<K>, ApiError> {
        Ok(self.state(self.write(edit).await?))
    }

    /// Writes a final status if the lease still holds. It was [`LeaseState::Held`] to the end if the object then
    /// passes `is_written`, which also recognises an earlier try whose response was lost.
    pub async fn release(
        &self,
        finish: impl Fn(&mut K) + Send + Sync,
        is_written: impl Fn(&K) -> bool,
    ) -> Result<LeaseState<K>, ApiError> {
        Ok(match self.write(finish).await? {
            Some(live) if live.uid() == self.uid && is_written(&live) => LeaseState::Held(live),
            Some(live) => LeaseState::Lost(live),
            None => LeaseState::Deleted,
        })
    }

    /// The lease's state after each change to the object. In direct mode nobody else can make one.
    pub fn watch(&self) -> BoxStream<'_, LeaseState<K>> {
        let StatusWriter::Cluster(api) = &self.writer else { return futures::stream::pending().boxed() };
        let state = move |change: Result<Option<K>, ApiError>| match change {
            // A lagging API server can still show the object as it was before the lease.
            Ok(Some(live)) if live.is_new() && live.uid() == self.uid => None,
            Ok(live) => Some(self.state(live)),
            Err(error) => {
                tracing::debug!("cannot watch {}: {error}", self.name);
                None
            }
        };
        api.watch(&self.name).filter_map(move |change| std::future::ready(state(change))).boxed()
    }

    async fn write(&self, edit: impl Fn(&mut K) + Send + Sync) -> Result<Option<K>, ApiError> {
        let guarded = |live: &mut K| {
            if self.holds(live) {
                edit(live);
            }
        };
        match self.writer.update(&self.name, guarded).await {
            Err(error) if error.is_not_found() => Ok(None),
            written => written.map(Some),
        }
    }

    fn holds(&self, live: &K) -> bool {
        live.attempt() == self.attempt && !live.is_final()
    }

    fn state(&self, live: Option<K>) -> LeaseState<K> {
        match live.filter(|live| live.uid() == self.uid) {
            Some(live) if self.holds(&live) => LeaseState::Held(live),
            Some(live) => LeaseState::Lost(live),
            None => LeaseState::Deleted,
        }
    }
}

/// Sixteen random hex digits.
pub(super) fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{PodVolumeBackup, VolumeCopyPhase, VolumeCopyStatus};

    #[tokio::test]
    async fn one_of_two_processes_gets_the_lease_and_a_lost_one_writes_nothing() {
        let copy = PodVolumeBackup::new("data", Default::default());
        let object = watch::Sender::new(copy.clone());
        let acquire = || Lease::acquire(StatusWriter::Direct(object.clone()), &copy, |_| {});
        let lease = acquire().await.unwrap().0.unwrap();
        assert!(acquire().await.unwrap().0.is_none());

        let prepare = |live: &mut PodVolumeBackup| live.status.get_or_insert_default().prepared = true;
        assert!(matches!(lease.renew(prepare).await, Ok(LeaseState::Held(_))));
        assert!(object.borrow().status.as_ref().unwrap().prepared);

        let mut cancelled = VolumeCopyStatus::default();
        cancelled.end(VolumeCopyPhase::Canceled, "by its run");
        object.send_modify(|live| live.status = Some(cancelled.clone()));
        assert!(matches!(lease.renew(prepare).await, Ok(LeaseState::Lost(_))));
        let is_prepared = |live: &PodVolumeBackup| live.status.as_ref().unwrap().prepared;
        assert!(matches!(lease.release(prepare, is_prepared).await, Ok(LeaseState::Lost(_))));
        assert_eq!(object.borrow().status, Some(cancelled));
    }
}
