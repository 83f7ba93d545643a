//! The mover itself, on the node where a volume is mounted: the lease and status of a copy.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::mount_check::Mounted;
use crate::api::{BackupStorageLocation, SharedVolume, VolumeCopyPhase, VolumeCopyStatus};
use crate::run::{Env, Lease, LeaseState, StatusWriter};
use crate::store::Store;
use crate::volume::file_copy::request::CopyRequest;
use crate::volume::file_copy::status::{bytes_copied, final_status};
use crate::volume::repository::Progress;
use crate::volume::repository_access::Access;

/// Each report is a write to etcd, and hundreds of movers may run. So a long copy reports more and more seldom.
const REPORT_EVERY: Duration = Duration::from_secs(1);
const REPORT_AT_LEAST_EVERY: Duration = Duration::from_secs(10);

pub(super) fn exit_result(is_wanted: bool, status: &VolumeCopyStatus) -> Result<()> {
    ensure!(is_wanted, "the copy was cancelled");
    ensure!(status.phase == VolumeCopyPhase::Completed, "{}", status.message);
    Ok(())
}

pub(super) struct Mover<'a, K> {
    env: &'a Env,
    namespace: &'a str,
    /// As it was when the lease was acquired.
    pub request: K,
    lease: Lease<K>,
    pub progress: Arc<Progress>,
    pub stop: CancellationToken,
}

impl<'a, K: CopyRequest> Mover<'a, K> {
    /// Fails for all but one of several pods that were started for the same copy.
    pub async fn start(env: &'a Env, namespace: &'a str, name: &str) -> Result<Self> {
        let seen: K = env.ark.api(namespace).require(name).await?;
        let (lease, request) = Lease::acquire(StatusWriter::in_cluster(&env.ark, namespace), &seen, |_| {}).await?;
        let Some(lease) = lease else {
            anyhow::ensure!(
                request.is_final() || !request.attempt().is_empty(),
                "the API server dropped status.attempt, so Ark's CRDs are older than its image; run `ark install`, or apply manifests/crds.yaml"
            );
            bail!("{name} is {} already", request.status().map(|status| status.phase).unwrap_or_default())
        };
        Ok(Self { env, namespace, request, lease, progress: Arc::default(), stop: env.cancel.child_token() })
    }

    /// A Job mounts the volume somewhere; a child process of the server is on the node itself.
    pub fn folder(&self) -> PathBuf {
        self.env.settings.volume_mount.clone().unwrap_or_else(|| self.request.copy().host_path.clone().into())
    }

    /// The volumes that it copies before its own, each with its folder.
    pub fn shared(&self) -> Vec<(&SharedVolume, PathBuf)> {
        let folder = |index, volume: &SharedVolume| match &self.env.settings.volume_mount {
            Some(own) => SharedVolume::mount_path(own, index),
            None => volume.host_path.clone().into(),
        };
        let shared = self.request.copy().shares_mover_with.iter().enumerate();
        shared.map(|(index, volume)| (volume, folder(index, volume))).collect()
    }

    /// Starts on one of those.
    pub async fn start_shared(&self, volume: &SharedVolume) -> Result<Self> {
        let other = Self::start(self.env, self.namespace, &volume.name).await?;
        let (own, copy) = (self.request.copy(), other.request.copy());
        ensure!(
            copy.host_path == volume.host_path && copy.backup_storage_location == own.backup_storage_location,
            "{} has another folder or location than its mover",
            volume.name
        );
        Ok(other)
    }

    pub async fn connect(&self) -> Result<Store> {
        let locations = self.env.ark.api::<BackupStorageLocation>(self.namespace);
        let location = locations.require(&self.request.copy().backup_storage_location).await?;
        Store::connect(&self.env.ark, &location, &self.env.settings.store_options()).await
    }

    pub fn access<'b>(&'b self, store: &'b Store, password_file: &'b str) -> Access<'b> {
        let path = &self.request.copy().repo_identifier;
        Access { cluster: &self.env.ark, namespace: self.namespace, store, path, password_file, stop: &self.stop }
    }

    /// Ends when the mover may take its snapshot, or change the volume. The Job's deadline is the limit of this wait.
    pub async fn until_resumed(&self, mounted: &Mounted) -> Result<()> {
        if !self.request.copy().paused {
            return Ok(());
        }
        let resumed = async {
            self.renew(|status| status.prepared = true).await?;
            let requests = self.env.ark.api::<K>(self.namespace);
            loop {
                let live = requests.require(&self.request.name_any()).await?;
                if !live.copy().paused {
                    return mounted.confirm();
                }
                requests.await_change(&live, REPORT_EVERY).await;
            }
        };
        self.stop.run_until_cancelled(resumed).await.context("the copy was stopped")?
    }

    /// Reports progress while `work` runs.
    pub async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let report = async {
            loop {
                tokio::time::sleep((began.elapsed() / 20).clamp(REPORT_EVERY, REPORT_AT_LEAST_EVERY)).await;
                if let Err(error) = self.renew(|status| status.progress = bytes_copied(&self.progress)).await {
                    tracing::warn!("cannot report progress: {error:#}");
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = report => never,
        }
    }

    /// Edits the status, and stops the work if the copy has been cancelled, ended or deleted.
    async fn renew(&self, edit: impl Fn(&mut VolumeCopyStatus) + Send + Sync) -> Result<()> {
        match self.lease.renew(|live| edit(live.status_mut().get_or_insert_default())).await? {
            LeaseState::Held(live) if !live.cancel_requested() => {}
            _ => self.stop.cancel(),
        }
        Ok(())
    }

    pub fn final_status<T>(&self, result: &Result<T>) -> VolumeCopyStatus {
        let stopped = "the mover was stopped: it was cancelled or evicted, or ran past --restic-timeout";
        final_status(&self.progress, result, self.stop.is_cancelled().then_some(stopped))
    }

    /// Writes the final status. Returns `false`, and writes nothing, if somebody else has ended the copy.
    pub async fn release(&self, status: &VolumeCopyStatus) -> Result<bool> {
        let finish = |live: &mut K| {
            let VolumeCopyStatus { attempt, start_timestamp, prepared, .. } =
                live.status_mut().take().unwrap_or_default();
            *live.status_mut() = Some(VolumeCopyStatus { attempt, start_timestamp, prepared, ..status.clone() });
        };
        let is_written =
            |live: &K| live.status().is_some_and(|it| it.phase == status.phase && it.snapshot_id == status.snapshot_id);
        let state = self.lease.release(finish, is_written).await.context("cannot write the status")?;
        Ok(matches!(state, LeaseState::Held(_)))
    }
}
