//! Has PVCs provisioned from the backup's CSI snapshots.

use futures::future::join_all;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::filler::{Filler, PendingPvc};
use crate::api::Duration;
use crate::run::Outcome;
use crate::volume::record::{CsiSnapshot, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::snapshot::csi::{DataSource, remove_used_sources};
use crate::volume::spec::ITEM_OPERATION_TIMEOUT;

impl Filler {
    /// Creates the VolumeSnapshot that the PVC names as its data source.
    pub(super) async fn provide_snapshot(&self, PendingPvc { pvc, data, .. }: PendingPvc<CsiSnapshot>) {
        let (key, source) = (VolumeKey::of(&pvc), DataSource::of(&self.run, &pvc));
        match self.run.until_cancelled(source.create(&data)).await {
            Ok(()) => self.state().provisioning.push(pvc),
            Err(error) => {
                // It will never bind, so no helper pod may wait for it.
                self.state().created.remove(&key);
                self.fail(&key, format_args!("{error:#}"));
                self.remove_source(&source).await;
            }
        }
    }

    pub(super) async fn await_provisioning(&self, pvcs: &[PersistentVolumeClaim]) {
        if pvcs.is_empty() {
            return;
        }
        join_all(pvcs.iter().map(|pvc| self.await_pvc(pvc))).await;
        if let Err(error) = remove_used_sources(&self.run.ark, "").await {
            self.run.report.warn(format!("a VolumeSnapshot is left behind: {error:#}"));
        }
    }

    /// A PVC that is still pending keeps its snapshot objects, as it could never bind without them.
    async fn await_pvc(&self, pvc: &PersistentVolumeClaim) {
        let (key, source) = (VolumeKey::of(pvc), DataSource::of(&self.run, pvc));
        let is_mounted = self.state().mounted.contains(&key);
        let limit = Duration::or_default(self.spec.item_operation_timeout, ITEM_OPERATION_TIMEOUT);
        match source.until_bound(is_mounted, limit.get()).await {
            Ok(true) => self.remove_source(&source).await,
            Ok(false) => {
                let message = "it gets its data from the snapshot when a pod first uses it; keep the backup until then";
                report_volume(&self.run, &key, Outcome::Warning, message);
            }
            Err(error) => self.fail(&key, format_args!("{error:#}")),
        }
    }

    async fn remove_source(&self, source: &DataSource<'_>) {
        if let Err(error) = source.remove().await {
            self.run.report.warn(format!("a VolumeSnapshot is left behind: {error:#}"));
        }
    }
}
