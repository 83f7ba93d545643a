//! What every verb shares: settings, the life of a Backup or Restore, and its report.
//!
//! A pipeline takes a [`Lifecycle`] through `fetch`, then `reject` or `claim`. The [`Claim`] keeps the heartbeat and
//! watches for a cancel while the work runs on a [`Run`], and ends with `conclude` and `finish`.

mod claim;
mod lifecycle;
mod locations;
mod logging;
mod progress;
mod report;
mod settings;
mod status;

use std::sync::Arc;

pub(crate) use claim::Claim;
pub(crate) use lifecycle::{Lifecycle, Taken};
pub(crate) use locations::Locations;
pub(crate) use progress::Progress;
pub(crate) use report::{Change, Outcome, Record, Report};
pub use settings::Settings;
pub(crate) use status::{update_object, update_status};
use tokio_util::sync::CancellationToken;

use crate::{cluster::Cluster, plugin::Host, store::Store};

/// What a verb is given before it knows its object.
#[derive(Clone)]
pub(crate) struct Env {
    pub cluster: Cluster,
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
        Self { cluster, settings: Arc::new(settings), cancel, terminated }
    }
}

/// What the work of a claimed Backup or Restore is given.
#[derive(Clone)]
pub(crate) struct Run {
    pub cluster: Cluster,
    pub store: Store,
    pub settings: Arc<Settings>,
    /// Ark's namespace.
    pub namespace: String,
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

/// Sixteen random hex digits.
fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}
