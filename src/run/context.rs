//! The clients, settings and cancellation that all the work of a process or a run shares.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Progress, Report, Settings};
use crate::{cluster::Cluster, plugin::Host, store::Store};

/// What a subcommand is given before it knows its object.
#[derive(Clone)]
pub(crate) struct Env {
    /// For Ark's own objects: its custom resources and Secrets, and the helper pods, snapshots and Leases that it makes.
    pub ark: Cluster,
    /// For the workloads that are saved or restored, their hooks included. It may have fewer rights.
    pub workloads: Cluster,
    pub settings: Arc<Settings>,
    /// Fires when the work is to stop, for any reason from outside the object.
    pub cancel: CancellationToken,
    /// Fires just before `cancel` if that reason is SIGTERM, which nobody chose: the run has then Failed.
    pub terminated: CancellationToken,
}

impl Env {
    pub fn new(cluster: Cluster, settings: Settings) -> Self {
        crate::cluster::set_request_timeout(settings.api_timeout.get());
        let cluster = cluster.with_rate(settings.client_qps, settings.client_burst);
        let (cancel, terminated) = Default::default();
        Self { ark: cluster.clone(), workloads: cluster, settings: Arc::new(settings), cancel, terminated }
    }

    pub fn set_workload_client(&mut self, client: kube::Client) {
        self.workloads = self.workloads.with_client(client);
    }
}

/// What the work of a started Backup or Restore is given.
#[derive(Clone)]
pub(crate) struct Run {
    /// See [`Env::ark`].
    pub ark: Cluster,
    /// See [`Env::workloads`].
    pub workloads: Cluster,
    pub store: Store,
    pub settings: Arc<Settings>,
    /// Ark's namespace.
    pub namespace: String,
    /// The kind of the run's object.
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub attempt: String,
    /// There is no object in the cluster, and maybe no Ark.
    pub direct: bool,
    pub cancel: CancellationToken,
    pub report: Report,
    pub progress: Progress,
}

impl Run {
    /// The run's plugins. From now on they log to its report, and so does the plugin of its store.
    pub fn plugins(&self) -> Host {
        let (host, report) = (self.store.plugins().in_namespace(&self.namespace), self.report.clone());
        host.log_to(move |line| report.info(line));
        host
    }

    /// Drops `work` as soon as the run is to stop. For work that leaves nothing behind.
    pub async fn until_cancelled<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(anyhow::anyhow!("the run was stopped")))
    }
}
