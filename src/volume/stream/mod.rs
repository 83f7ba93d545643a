//! File copies without a mover. A helper container streams the files through the API server, and the run itself opens
//! the repository. So nothing has to be installed, no `hostPath` is needed, and the helper holds no key.

mod helper;
mod start;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

pub(super) use self::helper::{Helper, Purpose, folder};
pub(super) use self::start::Host;
use super::copy::Copier;
use super::ledger::{self, Ledger};
use super::mount::{self, Pod, PodVolume};
use super::objects::{Kind, Objects};
use super::record::Subject;
use super::repo::{Repository, Save, Tally};
use super::repository::{self, Access};
use super::{damage, mover, remark};
use crate::api::{self, PodVolumeBackupSpec, PodVolumeRestoreSpec, VolumeCopyPhase, VolumeCopyStatus};
use crate::cluster::WriteOptions;
use crate::json::text;
use crate::run::{Outcome, Run};

/// Each takes about 100 MiB of the run's own memory.
const IN_FLIGHT: usize = 2;
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// How the names of runtime handlers start whose containers use the node's own kernel and folders.
const UNSANDBOXED: [&str; 4] = ["runc", "crun", "nvidia", "youki"];

pub(super) struct Streams {
    movers_refused: OnceCell<bool>,
    /// Opened one at a time, since each takes 128 MiB for a moment.
    repositories: Mutex<HashMap<String, Repository>>,
    slots: Semaphore,
}

impl Default for Streams {
    fn default() -> Self {
        Self { movers_refused: OnceCell::new(), repositories: Mutex::default(), slots: Semaphore::new(IN_FLIGHT) }
    }
}

impl Copier {
    /// Whether this run can have no mover at all.
    pub(super) async fn streams_all(&self) -> bool {
        self.run.direct || *self.streams.movers_refused.get_or_init(|| are_movers_refused(&self.run)).await
    }

    /// Whether no mover can reach this volume of a pod.
    pub(super) async fn streams(&self, pod: &Pod, volume: &PodVolume) -> Result<bool> {
        Ok(self.streams_all().await
            || volume.is_inline_share()
            || self.is_sandboxed(pod).await?
            || mount::host_path("".as_ref(), "", "", &self.disk_of(pod, volume).await?).is_err())
    }

    /// A sandbox may keep its volumes, or their latest writes, to itself.
    pub(super) async fn is_sandboxed(&self, pod: &Pod) -> Result<bool> {
        let class = Objects::new(&self.run.cluster, Kind::RuntimeClass, "").get(&pod.runtime_class).await?;
        Ok(class.is_some_and(|class| !UNSANDBOXED.iter().any(|known| text(&class, "handler").starts_with(known))))
    }

    /// A backup creates the repository if need be.
    pub(super) async fn open(&self, path: &str, password_file: &str) -> Result<Repository> {
        let mut open = self.streams.repositories.lock().await;
        if let Some(repository) = open.get(path) {
            return Ok(repository.clone());
        }
        let Run { cluster, namespace, store, cancel, .. } = &self.run;
        let access = Access { cluster, namespace, store, path, password_file, stop: cancel };
        let repository = if self.saves() { access.open_or_create().await } else { access.open().await }?;
        Ok(open.entry(path.to_owned()).or_insert(repository).clone())
    }

    pub(super) async fn save_streamed(&self, helper: &Helper, spec: &PodVolumeBackupSpec) -> Result<VolumeCopyStatus> {
        let (path, Run { store, name, attempt, .. }) = (&spec.copy.repo_identifier, &self.run);
        let save = |repository: Repository, tally, stop| async move {
            let (mount, identity) = (helper.mount(&spec.copy.volume, &stop), spec.snapshot_path.clone());
            let snapshot =
                repository.save(Save { mount, identity, tags: spec.tags.clone() }, tally, async { Ok(()) }).await?;
            Ledger::new(store, name, Some(attempt)).add(&ledger::file_copy(path, &snapshot.id)).await?;
            Ok((snapshot.id, snapshot.uploaded))
        };
        let (mut status, _, saved) = self.supervise(&spec.copy, "", save).await?;
        (status.snapshot_id, status.incremental_bytes) = saved.unwrap_or_default();
        Ok(status)
    }

    /// It makes its checks, awaits `before_writing`, and only then changes the volume.
    pub(super) async fn load_streamed(
        &self,
        subject: &Subject,
        helper: &Helper,
        spec: &PodVolumeRestoreSpec,
        before_writing: impl Future<Output = Result<()>>,
    ) -> Result<VolumeCopyStatus> {
        let load = |repository: Repository, tally, stop| async move {
            repository.load(mover::load(spec, helper.mount(&spec.copy.volume, &stop)), tally, before_writing).await
        };
        let (status, tally, _) = self.supervise(&spec.copy, &spec.password_file, load).await?;
        for (count, what) in [
            (
                tally.troubles().other_owners,
                "have another owner, group or mode, since the namespace admits no helper that is root",
            ),
            (
                tally.troubles().lost_attributes,
                "lack their ACLs or extended attributes, which only the server's movers restore",
            ),
        ] {
            if count > 0 {
                remark(&self.run, subject, Outcome::Warning, format!("{count} of its files and folders {what}"));
            }
        }
        Ok(status)
    }

    /// Reports progress while `work` runs, and stops it at its time limit. Direct mode has only the run's.
    async fn supervise<T, F: Future<Output = Result<T>>>(
        &self,
        copy: &api::VolumeCopy,
        password_file: &str,
        work: impl FnOnce(Repository, Arc<Tally>, CancellationToken) -> F,
    ) -> Result<(VolumeCopyStatus, Arc<Tally>, Option<T>)> {
        let repository = self.open(&copy.repo_identifier, password_file).await?;
        let _slot = self.run.until_cancelled(async { Ok(self.streams.slots.acquire().await?) }).await?;
        let (tally, stop) = (Arc::<Tally>::default(), self.run.cancel.child_token());
        let (name, limit) = (format!("{:016x}", rand::random::<u64>()), Duration::from_secs(copy.timeout_seconds));
        let watch = async {
            let started = tokio::time::Instant::now();
            loop {
                tokio::time::sleep(REPORT_EVERY).await;
                self.note(&name, &mover::status(&tally, VolumeCopyPhase::InProgress));
                if !self.run.direct && started.elapsed() > limit {
                    stop.cancel();
                }
            }
        };
        let result = tokio::select! {
            result = work(repository.until(&stop), tally.clone(), stop.clone()) => result,
            never = watch => never,
        };
        let stopped = stop.is_cancelled().then(|| self.out_of_time(limit));
        let status = mover::outcome(&tally, &result, stopped.as_deref());
        self.note(&name, &status);
        if status.repository_damaged {
            self.check(&repository, &copy.repo_identifier).await;
        }
        Ok((status, tally, result.ok()))
    }

    /// Finds out which backups the damage that a copy came upon has hurt, and which are whole again.
    async fn check(&self, repository: &Repository, path: &str) {
        if !self.run.direct || !repository::is_arks(path) {
            return repository::request_check(&self.run, path).await;
        }
        let checked = async { damage::record(&self.run.store, path, &repository.check(false).await?.snapshots).await };
        if let Err(error) = checked.await.context("run `ark repo check`") {
            self.run.report.warn(format!("repository {path} has damage; {error:#}"));
        }
    }
}

/// Asks whether Ark's namespace would admit a pod with what a mover needs most: root, and a folder of the node.
async fn are_movers_refused(run: &Run) -> bool {
    let mut container = super::helper::container("ark", &run.settings.image, "hold");
    let rights = json!({"drop": ["ALL"], "add": ["DAC_READ_SEARCH"]});
    for (field, value) in [("runAsNonRoot", false.into()), ("runAsUser", 0.into()), ("capabilities", rights)] {
        container["securityContext"][field] = value;
    }
    container["volumeMounts"] = json!([{"name": "volume", "mountPath": "/volume", "readOnly": true}]);
    let pod: Value = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "ark-mover-", "labels": {api::labels::COMPONENT: "mover"}},
        "spec": {
            "serviceAccountName": "ark-mover",
            "containers": [container],
            "volumes": [{"name": "volume", "hostPath": {"path": run.settings.kubelet_dir}}],
        },
    });
    let dry_run = WriteOptions { dry_run: true, ..WriteOptions::default() };
    let refusal = run.cluster.create(&Kind::Pod.resource(), &run.namespace, &pod, dry_run).await.err();
    let refusal = refusal.filter(|error| error.is_refused_by_admission() && streams_instead(&error.message));
    refusal.iter().for_each(|why| {
        run.report.info(format!("files are streamed through helper pods, as movers are refused: {why}"))
    });
    refusal.is_some()
}

/// Whether a refusal of movers makes runs stream. A quota or a LimitRange says nothing against them as such.
pub(crate) fn streams_instead(refusal: &str) -> bool {
    ["hostpath", "host path", "host-path", "podsecurity"].iter().any(|word| refusal.to_lowercase().contains(word))
}
