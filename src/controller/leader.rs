//! Leader election among several servers.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::api::labels;
use crate::cluster::Cluster;

const LEASE: &str = "ark";
const LEASE_SECONDS: u64 = 15;
const RENEW_BEFORE_SECONDS: u64 = 8;

/// Leadership only spares duplicate work: every write is guarded or idempotent, so two leaders do no harm.
pub(super) struct Election {
    pub leading: watch::Receiver<bool>,
    task: Option<JoinHandle<()>>,
}

impl Election {
    pub fn disabled() -> Self {
        Self { leading: watch::channel(true).1, task: None }
    }

    pub async fn join(cluster: &Cluster, namespace: &str) -> Result<Self> {
        // A restarted container keeps its pod's name, and so resumes at once.
        let identity = std::env::var("POD_NAME").unwrap_or_else(|_| format!("ark-{:08x}", rand::random::<u32>()));
        let manager = LeaseManagerBuilder::new(cluster.client(), LEASE)
            .with_namespace(namespace)
            .with_identity(identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEW_BEFORE_SECONDS)
            .build()
            .await
            .with_context(|| format!("cannot use the Lease {namespace}/{LEASE}"))?;
        let (leading, task) = manager.watch().await;
        Ok(Self { leading, task: Some(tokio::spawn(async { drop(task.await) })) })
    }

    pub fn uses_lease(&self) -> bool {
        self.task.is_some()
    }

    /// Releases the Lease, so that the next server need not wait for it to expire.
    pub async fn release(self) {
        drop(self.leading);
        if let Some(task) = self.task {
            tokio::time::timeout(Duration::from_secs(5), task).await.ok();
        }
    }
}

/// Notes the leader's version on the Lease, for `ark version`, and marks the Lease as Ark's own.
pub(super) async fn annotate_lease(cluster: Cluster, namespace: String) {
    // A patch with no resource version cannot conflict with a renewal.
    let mut lease = Lease::default();
    lease.metadata.name = Some(LEASE.to_owned());
    let annotate = |lease: &mut Lease| {
        lease.labels_mut().insert(labels::COMPONENT.to_owned(), "server".to_owned());
        lease.annotations_mut().insert("ark.heptio.com/version".to_owned(), crate::VERSION.to_owned());
    };
    if let Err(error) = cluster.api(&namespace).patch(&lease, annotate).await {
        tracing::warn!(%error, "cannot note the version on the Lease");
    }
}
