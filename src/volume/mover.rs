//! `ark-run volume-backup` and `volume-restore`: one volume, on the node where it is mounted.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::ledger::{self, Ledger};
use super::mount_check::Mounted;
use super::objects::{Kind, Objects};
use super::repo::{self, Load, Mount, NotEmpty, OldFiles, Save, Tally};
use super::repository::{self, Access};
use crate::api::{self, PodVolumeBackupSpec, PodVolumeRestoreSpec, VolumeCopy, VolumeCopyPhase, VolumeCopyStatus};
use crate::json::text;
use crate::run::Env;
use crate::store::{Damage, Store};

/// Tags of a PodVolumeBackup that say whose ledger its snapshot goes into.
pub(super) const BACKUP_TAG: &str = "backup";
pub(super) const ATTEMPT_TAG: &str = "attempt";

const REPORT_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn backup(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let (mover, spec) = Mover::claim::<PodVolumeBackupSpec>(env, Kind::PodVolumeBackup, namespace, name).await?;
    let (repository, mut written) = (&spec.copy.repo_identifier, None);
    let ledger = |store| Some(Ledger::new(store, spec.tags.get(BACKUP_TAG)?, Some(spec.tags.get(ATTEMPT_TAG)?)));
    let store = OnceCell::new();
    let saved = mover.supervise(async {
        let folder = mover.folder(&spec.copy);
        let mounted = Mounted::prove(&folder, &spec.copy)?;
        let store =
            store.get_or_try_init(|| repository::connect(env, namespace, &spec.copy.backup_storage_location)).await?;
        let save = Save { mount: Mount::Local(folder), identity: spec.snapshot_path.clone(), tags: spec.tags.clone() };
        let opened = mover.access(namespace, store, &spec.copy, "").open_or_create().await?;
        let snapshot = written.insert(opened.save(save, mover.tally.clone(), mover.go(&spec.copy, &mounted)).await?);
        mounted.confirm()?;
        if let Some(ledger) = ledger(store) {
            ledger.add(&ledger::file_copy(repository, &snapshot.id)).await?;
        }
        Ok((snapshot.id.clone(), snapshot.uploaded))
    });
    let saved = saved.await;
    let mut status = mover.outcome(&saved);
    (status.snapshot_id, status.incremental_bytes) = saved.unwrap_or_default();
    let is_wanted = mover.write(&status).await?;
    // Nothing will ever refer to the snapshot of a copy that failed at its end, or that the run gave up on meanwhile.
    if let Some((store, snapshot)) = store.get().zip(written).filter(|_| !is_wanted || status.snapshot_id.is_empty()) {
        repo::forget(store.objects().as_ref(), repository, &snapshot.id).await?;
        if let Some(ledger) = ledger(store) {
            ledger.remove(&ledger::file_copy(repository, &snapshot.id)).await?;
        }
    }
    if is_wanted { verdict(&status) } else { bail!("the copy was cancelled") }
}

pub(crate) async fn restore(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let (mover, spec) = Mover::claim::<PodVolumeRestoreSpec>(env, Kind::PodVolumeRestore, namespace, name).await?;
    let loaded = mover.supervise(async {
        let folder = mover.folder(&spec.copy);
        let mounted = Mounted::prove(&folder, &spec.copy)?;
        let store = repository::connect(env, namespace, &spec.copy.backup_storage_location).await?;
        let opened = mover.access(namespace, &store, &spec.copy, &spec.password_file).open().await?;
        opened.load(load(&spec, Mount::Local(folder)), mover.tally.clone(), mover.go(&spec.copy, &mounted)).await?;
        mounted.confirm()
    });
    let status = mover.outcome(&loaded.await);
    if mover.write(&status).await? { verdict(&status) } else { bail!("the copy was cancelled") }
}

pub(super) fn load(spec: &PodVolumeRestoreSpec, mount: Mount) -> Load {
    let old_files = match (spec.replace, spec.restart) {
        (true, _) => OldFiles::Replace,
        (false, true) => OldFiles::Discard,
        (false, false) => OldFiles::Refuse,
    };
    Load { snapshot: spec.snapshot_id.clone(), mount, old_files, sparse: spec.sparse }
}

pub(super) fn status(tally: &Tally, phase: VolumeCopyPhase) -> VolumeCopyStatus {
    let (bytes_done, total_bytes) = tally.bytes();
    VolumeCopyStatus { phase, progress: api::VolumeProgress { total_bytes, bytes_done }, ..Default::default() }
}

/// The last status of a copy. `stopped` says why it was stopped, if it was.
pub(super) fn outcome<T>(tally: &Tally, result: &Result<T>, stopped: Option<&str>) -> VolumeCopyStatus {
    let (mut status, files) = (status(tally, VolumeCopyPhase::Failed), tally.troubles());
    match (result, stopped) {
        (Err(_), Some(why)) => (status.phase, status.message) = (VolumeCopyPhase::Canceled, why.to_owned()),
        (Err(error), None) => {
            (status.not_empty, status.repository_damaged) = (error.is::<NotEmpty>(), error.is::<Damage>());
            status.message = api::clip(&format!("{error:#}"), 1024);
        }
        (Ok(_), _) if files.failed == 0 => status.phase = VolumeCopyPhase::Completed,
        (Ok(_), _) => {
            status.message = format!("{} files could not be copied", files.failed);
            (status.failed_file_count, status.changing_file_count) = (files.failed, files.changing);
            status.failed_files = files.named;
        }
    }
    status.repository_damaged |= tally.met_damage();
    status.skipped_folders = files.skipped;
    status.conclude();
    status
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

    /// Ends when the mover may touch the volume. The Job's deadline is the limit of this wait.
    async fn go(&self, copy: &VolumeCopy, mounted: &Mounted) -> Result<()> {
        if !copy.paused {
            return Ok(());
        }
        let resumed = async {
            self.write(&VolumeCopyStatus { prepared: true, ..status(&self.tally, VolumeCopyPhase::InProgress) })
                .await?;
            loop {
                let copy = self.copies.require(self.name).await?;
                if copy["spec"]["paused"] != true {
                    return mounted.confirm();
                }
                self.copies.await_change(&copy, REPORT_EVERY).await;
            }
        };
        self.stop.run_until_cancelled(resumed).await.context("the copy was stopped")?
    }

    /// Reports progress while `work` runs, and stops it when the copy is cancelled or deleted.
    async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let watch = async {
            loop {
                tokio::time::sleep(REPORT_EVERY).await;
                match self.write(&status(&self.tally, VolumeCopyPhase::InProgress)).await {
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

    fn outcome<T>(&self, result: &Result<T>) -> VolumeCopyStatus {
        let stopped = "the mover was stopped: it was cancelled or evicted, or ran past --restic-timeout";
        outcome(&self.tally, result, self.stop.is_cancelled().then_some(stopped))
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
