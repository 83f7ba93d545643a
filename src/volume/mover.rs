//! `ark-run volume-backup` and `volume-restore`: one volume, on the node where it is mounted.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use super::objects::{Kind, Objects};
use super::record::{Data, Files};
use super::repo::{self, Load, Save, Tally};
use super::repository::{self, Access};
use crate::api::{self, PodVolumeBackupSpec, PodVolumeRestoreSpec, VolumeCopy, VolumeCopyPhase, VolumeCopyStatus};
use crate::json::text;
use crate::run::Env;
use crate::store::Store;

/// Tags of a PodVolumeBackup that say whose ledger its snapshot goes into.
pub(super) const BACKUP_TAG: &str = "backup";
pub(super) const ATTEMPT_TAG: &str = "attempt";

const REPORT_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn backup(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let (mover, spec) = Mover::claim::<PodVolumeBackupSpec>(env, Kind::PodVolumeBackup, namespace, name).await?;
    let saved = mover.supervise(async {
        let store = repository::connect(env, namespace, &spec.copy.backup_storage_location).await?;
        let (folder, tags) = (mover.folder(&spec.copy), &spec.tags);
        let save = || Save { folder: folder.clone(), identity: spec.snapshot_path.clone(), tags: tags.clone() };
        let snapshot = mover
            .access(namespace, &store, &spec.copy, "")
            .open(|repository| {
                let (save, tally) = (save(), mover.tally.clone());
                async move {
                    repository.ensure().await?;
                    repository.save(save, tally).await
                }
            })
            .await?;
        if let (Some(backup), Some(attempt)) = (tags.get(BACKUP_TAG), tags.get(ATTEMPT_TAG)) {
            Ledger::new(&store, backup, Some(attempt)).add(&ledger_entry(&spec.copy, &snapshot.id)).await?;
        }
        Ok((store, snapshot))
    });
    let saved = saved.await;
    let mut status = mover.outcome(&saved);
    if let Ok((_, snapshot)) = &saved {
        (status.snapshot_id, status.incremental_bytes) = (snapshot.id.clone(), snapshot.uploaded);
    }
    if mover.write(&status).await? {
        return verdict(&status);
    }
    // The run gave up on this copy while it was finishing, so nothing will ever refer to the snapshot.
    if let Ok((store, snapshot)) = saved {
        repo::forget(store.objects().as_ref(), &spec.copy.repo_identifier, &snapshot.id).await?;
        if let (Some(backup), Some(attempt)) = (spec.tags.get(BACKUP_TAG), spec.tags.get(ATTEMPT_TAG)) {
            Ledger::new(&store, backup, Some(attempt)).remove(&ledger_entry(&spec.copy, &snapshot.id)).await?;
        }
    }
    bail!("the copy was cancelled")
}

fn ledger_entry(copy: &VolumeCopy, snapshot: &str) -> Data {
    Data::Files(Files { repository: copy.repo_identifier.clone(), snapshot: snapshot.to_owned(), ..Files::default() })
}

pub(crate) async fn restore(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let (mover, spec) = Mover::claim::<PodVolumeRestoreSpec>(env, Kind::PodVolumeRestore, namespace, name).await?;
    let loaded = mover.supervise(async {
        let store = repository::connect(env, namespace, &spec.copy.backup_storage_location).await?;
        let PodVolumeRestoreSpec { snapshot_id, replace, sparse, .. } = &spec;
        let load = || Load {
            snapshot: snapshot_id.clone(),
            folder: mover.folder(&spec.copy),
            replace: *replace,
            sparse: *sparse,
        };
        let access = mover.access(namespace, &store, &spec.copy, &spec.password_file);
        access
            .open(|repository| {
                let (load, tally) = (load(), mover.tally.clone());
                async move { repository.load(load, tally).await }
            })
            .await
    });
    let status = mover.outcome(&loaded.await);
    if mover.write(&status).await? { verdict(&status) } else { bail!("the copy was cancelled") }
}

fn verdict(status: &VolumeCopyStatus) -> Result<()> {
    if status.phase == VolumeCopyPhase::Completed { Ok(()) } else { Err(anyhow!("{}", status.message)) }
}

struct Mover<'a> {
    env: &'a Env,
    copies: Objects,
    name: &'a str,
    tally: Arc<Tally>,
    stop: CancellationToken,
}

impl<'a> Mover<'a> {
    async fn claim<S: DeserializeOwned>(env: &'a Env, kind: Kind, namespace: &str, name: &'a str) -> Result<(Self, S)> {
        let copies = Objects::new(&env.cluster, kind, namespace);
        let mover = Self { env, copies, name, tally: Arc::default(), stop: env.cancel.child_token() };
        let copy = mover.copies.require(name).await?;
        let phase = text(&copy, "status/phase");
        if !matches!(phase, "" | "New") {
            bail!("{name} is {phase} already");
        }
        // The version makes this fail for all but one of several pods that were started for the copy.
        let mark = format!("taken by mover {:08x}", rand::random::<u32>());
        let status = json!({"phase": VolumeCopyPhase::InProgress, "startTimestamp": api::now(), "message": mark});
        if let Err(error) = mover.copies.patch_status(name, guarded(&copy, status)).await {
            // The conflict may be with this process's own first try, whose reply was lost.
            if mover.copies.require(name).await?["status"]["message"] != mark {
                return Err(error);
            }
        }
        Ok((mover, serde_json::from_value(copy["spec"].clone())?))
    }

    /// A Job mounts the volume somewhere; a child process of the server is on the node itself.
    fn folder(&self, copy: &VolumeCopy) -> PathBuf {
        self.env.settings.volume_mount.clone().unwrap_or_else(|| copy.host_path.clone().into())
    }

    fn access<'b>(
        &'b self,
        namespace: &'b str,
        store: &'b Store,
        copy: &'b VolumeCopy,
        password_file: &'b str,
    ) -> Access<'b> {
        Access {
            cluster: &self.env.cluster,
            namespace,
            store,
            path: &copy.repo_identifier,
            password_file,
            stop: &self.stop,
        }
    }

    /// Reports progress while `work` runs, and stops it when the copy is cancelled or deleted.
    async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let watch = async {
            loop {
                tokio::time::sleep(REPORT_EVERY).await;
                match self.write(&self.status(VolumeCopyPhase::InProgress)).await {
                    Ok(true) => {}
                    Ok(false) => self.stop.cancel(),
                    Err(error) => tracing::warn!("cannot report progress: {error:#}"),
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = watch => never,
        }
    }

    fn status(&self, phase: VolumeCopyPhase) -> VolumeCopyStatus {
        let (bytes_done, total_bytes) = self.tally.bytes();
        VolumeCopyStatus { phase, progress: api::VolumeProgress { total_bytes, bytes_done }, ..Default::default() }
    }

    fn outcome<T>(&self, result: &Result<T>) -> VolumeCopyStatus {
        let mut status = self.status(VolumeCopyPhase::Failed);
        match (result, self.tally.failures()) {
            (Err(_), _) if self.stop.is_cancelled() => {
                status.phase = VolumeCopyPhase::Canceled;
                status.message =
                    "the mover was stopped: it was cancelled or evicted, or ran past --restic-timeout".into();
            }
            (Err(error), _) => status.message = api::clip(&format!("{error:#}"), 1024),
            (Ok(_), (0, _)) => status.phase = VolumeCopyPhase::Completed,
            (Ok(_), (count, files)) => {
                status.message = format!("{count} files could not be copied");
                status.failed_file_count = count;
                status.failed_files = files.iter().map(|file| api::clip(file, 320)).collect();
            }
        }
        status.conclude();
        status
    }

    /// Returns `false`, and writes nothing, if somebody else has ended the copy.
    async fn write(&self, status: &VolumeCopyStatus) -> Result<bool> {
        let mut refusal = None;
        for _ in 0..5 {
            let Some(copy) = self.copies.get(self.name).await? else { return Ok(false) };
            if text(&copy, "status/phase") != "InProgress" {
                // The reply to an earlier try may have been lost.
                let own = copy["status"]["phase"] == json!(status.phase);
                return Ok(own && text(&copy, "status/snapshotID") == status.snapshot_id);
            }
            if copy["spec"]["cancel"] == true {
                self.stop.cancel();
            }
            let mut patch = guarded(&copy, json!(status));
            patch["status"]["message"] = status.message.as_str().into();
            match self.copies.patch_status(self.name, patch).await {
                Ok(()) => return Ok(true),
                Err(error) => refusal = Some(error),
            }
        }
        refusal.map_or(Ok(false), Err).context("cannot write the status")
    }
}

fn guarded(copy: &Value, status: Value) -> Value {
    json!({"metadata": {"resourceVersion": copy["metadata"]["resourceVersion"]}, "status": status})
}
