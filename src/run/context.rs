//! The clients, settings and cancellation that all the work of a process or a run shares.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Progress, Report, Settings};
use crate::{
    api::{Backup, Tenant},
    cluster::Cluster,
    plugin::Host,
    store::Store,
    tenant::Owner,
};

/// The tenant that a run works for.
pub(crate) struct Tenancy {
    pub owner: Owner,
    pub tenant: Tenant,
}

impl Tenancy {
    pub fn has(&self, backup: &Backup) -> bool {
        self.owner.has(backup, &self.tenant)
    }

    /// The name of the location that its backups go to.
    pub fn location(&self, default: Result<String, String>) -> Result<String, String> {
        let own = &self.tenant.spec.storage_location;
        if own.is_empty() { default } else { Ok(own.clone()) }
    }
}

/// What a subcommand is given before it knows its object.
#[derive(Clone)]
pub(crate) struct Env {
    /// For Ark's own objects: its custom resources and Secrets, and the helper pods, snapshots and Leases that it makes.
    pub ark: Cluster,
    /// For the workloads that are saved or restored, their hooks included. It may have fewer rights.
    pub workloads: Cluster,
    /// Set once `workloads` is a tenant's user.
    pub tenant: Option<Arc<Tenancy>>,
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
        Self {
            ark: cluster.clone(),
            workloads: cluster,
            tenant: None,
            settings: Arc::new(settings),
            cancel,
            terminated,
        }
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
    /// See [`Env::tenant`].
    pub tenant: Option<Arc<Tenancy>>,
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
    /// The client for helper pods. A tenant can run commands in them, so they must be pods that it could have made.
    pub fn for_helper_pods(&self) -> &Cluster {
        if self.tenant.is_some() { &self.workloads } else { &self.ark }
    }

    /// The client for what a run must know of the cluster as a whole, which a tenant may not read, and is not shown.
    pub fn for_cluster_scope(&self) -> &Cluster {
        if self.tenant.is_some() { &self.ark } else { &self.workloads }
    }

    /// Whether the run may read a backup. The admin's may read all.
    pub fn may_read(&self, backup: &Backup) -> bool {
        self.tenant.as_ref().is_none_or(|tenancy| tenancy.has(backup))
    }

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
