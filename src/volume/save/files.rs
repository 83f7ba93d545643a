//! Copies the files of one volume. All that may have to queue comes first, so that no application is frozen for it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::api::PodVolumeBackupSpec;
use crate::json::{self, text};
use crate::run::Run;
use crate::volume::copy::{Copier, Started};
use crate::volume::holder::Holder;
use crate::volume::keys::Keys;
use crate::volume::mount::{self, Pod, PodVolume};
use crate::volume::mover::{ATTEMPT_TAG, BACKUP_TAG};
use crate::volume::objects::{Kind, Objects};
use crate::volume::record::{Data, Files, Subject};
use crate::volume::repo::SNAPSHOT_TIME;
use crate::volume::{placement, repository};

pub(super) struct FileCopier {
    run: Run,
    copier: Copier,
    password_file: String,
    /// The folder of the location's repositories, known once their password is ensured.
    repositories: OnceCell<String>,
}

/// A volume that some pod has mounted. It must end in [`FileCopier::finish`].
pub(super) struct Mounted {
    subject: Subject,
    pod: Pod,
    /// Set if that pod is Ark's own.
    holder: Option<Holder>,
    spec: PodVolumeBackupSpec,
    limit: Duration,
    /// Its mover, once one has been asked for.
    started: Option<Result<Started>>,
}

impl Mounted {
    pub(super) fn node(&self) -> &str {
        &self.pod.node
    }
}

impl FileCopier {
    pub(super) fn new(run: &Run, password_file: String) -> Self {
        let copier = Copier::new(run, Kind::PodVolumeBackup);
        Self { run: run.clone(), copier, password_file, repositories: OnceCell::new() }
    }

    /// Any running pod that mounts the claim will do, whether or not it is among the saved `pods`.
    pub(super) async fn mount_claim(&self, subject: &Subject, claim: &Value, pods: &[Pod]) -> Result<Mounted> {
        let (name, limit) = (json::name(claim), self.run.settings.restic_timeout.get());
        for pod in pods.iter().filter(|pod| pod.running()) {
            if let Some(volume) = pod.volume_of(name)
                && self.copier.ensure_held(pod).await.is_ok()
            {
                return self.in_pod(subject, pod, volume, limit).await;
            }
        }
        let users = mount::users(&self.run.cluster, subject.namespace(), name).await?;
        let steady = users.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let running: Vec<_> = steady.map(Pod::new).filter(Pod::running).collect();
        if let Some((pod, volume)) = running.iter().find_map(|pod| Some((pod, pod.volume_of(name)?))) {
            return self.in_pod(subject, pod, volume, limit).await;
        }
        let is_deleted = !claim["metadata"]["deletionTimestamp"].is_null();
        ensure!(!is_deleted, "it is being deleted and no running pod mounts it, so no new pod may mount it either");
        let holder = self.holder_for(claim, &users).await?;
        self.in_holder(subject, holder, claim, Holder::limit(&self.run), limit).await
    }

    async fn holder_for(&self, claim: &Value, users: &[Value]) -> Result<Holder> {
        let cluster = &self.run.cluster;
        let disk = Objects::new(cluster, Kind::Volume, "").require(text(claim, "spec/volumeName")).await?;
        let tied_to_a_node = disk["spec"]["hostPath"].is_object() || disk["spec"]["local"].is_object();
        let user = users
            .iter()
            .find(|pod| !text(pod, "spec/nodeName").is_empty() && (tied_to_a_node || !Pod::new(pod).finished()));
        let tolerations = match user {
            Some(pod) => pod["spec"]["tolerations"].clone(),
            None if tied_to_a_node => json!([{"operator": "Exists", "effect": "NoSchedule"}]),
            None => Value::Null,
        };
        let context = user.map(|pod| &pod["spec"]["securityContext"]);
        let like = json!({"spec": {"tolerations": tolerations, "securityContext": context}});
        let mut holder = Holder::new(&self.run, json::namespace(claim), &[claim], &like);
        if let Some(pod) = user {
            placement::pin(&mut holder.manifest, text(pod, "spec/nodeName"));
        } else if tied_to_a_node && disk["spec"]["nodeAffinity"].is_null() {
            // On the wrong node the folder would be empty, and would pass for the data.
            let nodes = Objects::new(cluster, Kind::Node, "").list("").await?.len();
            ensure!(
                nodes == 1,
                "no pod mounts it, and hostPath volume {} has no nodeAffinity to say where it is",
                json::name(&disk)
            );
        }
        Ok(holder)
    }

    /// Copies a claim that was made from a snapshot, which was asked for at `asked`.
    pub(super) async fn copy_clone(
        &self,
        subject: &Subject,
        clone: &Value,
        _pods: &[Pod],
        asked: Timestamp,
        limit: Duration,
    ) -> Result<Data> {
        let holder = Holder::new(&self.run, subject.namespace(), &[clone], &Value::Null);
        let mut mounted = self.in_holder(subject, holder, clone, limit, limit).await?;
        mounted.spec.tags.insert(SNAPSHOT_TIME.to_owned(), asked.to_string());
        self.finish(mounted, Ok(())).await
    }

    async fn in_holder(
        &self,
        subject: &Subject,
        holder: Holder,
        claim: &Value,
        start: Duration,
        limit: Duration,
    ) -> Result<Mounted> {
        let mounted = async {
            let pod = Pod::new(&holder.start(&self.run, start).await?);
            let volume = pod.volume_of(json::name(claim)).context("its holder does not mount it")?;
            self.in_pod(subject, &pod, volume, limit).await
        };
        match mounted.await {
            Ok(mounted) => Ok(Mounted { holder: Some(holder), ..mounted }),
            Err(error) => {
                holder.release(&self.run).await;
                Err(error)
            }
        }
    }

    pub(super) async fn in_pod(
        &self,
        subject: &Subject,
        pod: &Pod,
        volume: &PodVolume,
        limit: Duration,
    ) -> Result<Mounted> {
        let Run { cluster, namespace, store, name, attempt, .. } = &self.run;
        let ensure_key = || async { Keys::new(cluster, namespace, store).ensure(&self.password_file).await };
        let folder = self.run.until_cancelled(self.repositories.get_or_try_init(ensure_key)).await?;
        let tags = [
            (BACKUP_TAG, name),
            (ATTEMPT_TAG, attempt),
            ("ns", &pod.namespace),
            ("pod", &pod.name),
            ("volume", &volume.name),
        ];
        let spec = PodVolumeBackupSpec {
            copy: self.copier.locate(pod, volume, &format!("{folder}/{}", pod.namespace), limit).await?,
            snapshot_path: subject.snapshot_path(),
            tags: BTreeMap::from(tags.map(|(key, value)| (key.to_owned(), value.clone()))),
        };
        Ok(Mounted { subject: subject.clone(), pod: pod.clone(), holder: None, spec, limit, started: None })
    }

    /// Starts a mover that gets ready and then waits. Says whether it now has a slot on its node.
    pub(super) async fn take_slot(&self, mounted: &mut Mounted) -> bool {
        mounted.spec.copy.paused = true;
        let started = self.copier.start(&mounted.pod, &mounted.spec, mounted.limit).await;
        let prepared = match &started {
            Ok(copy) => self.copier.until_prepared(copy).await,
            Err(_) => Ok(false),
        };
        let has_slot = matches!(prepared, Ok(true));
        mounted.started = Some(match (started, prepared) {
            (Ok(copy), Err(error)) => Err(self.copier.abandon(copy, error).await),
            (started, _) => started,
        });
        has_slot
    }

    /// Asks for a mover ahead of all that no application is frozen for, unless one has been asked for.
    pub(super) async fn start_urgently(&self, mounted: &mut Mounted) {
        if mounted.started.is_none() {
            mounted.spec.copy.urgent = true;
            mounted.started = Some(self.copier.start(&mounted.pod, &mounted.spec, mounted.limit).await);
        }
    }

    /// Has the files copied unless `allowed` is an error. Either way its mover and its holder are gone afterwards.
    pub(super) async fn finish(&self, mut mounted: Mounted, allowed: Result<()>) -> Result<Data> {
        let copied = self.copy(&mut mounted, allowed).await;
        if let Some(holder) = &mounted.holder {
            holder.release(&self.run).await;
        }
        copied
    }

    async fn copy(&self, mounted: &mut Mounted, allowed: Result<()>) -> Result<Data> {
        let Mounted { subject, pod, spec, limit, started, .. } = mounted;
        let status = match (started.take().transpose()?, allowed) {
            (Some(copy), Ok(())) => self.copier.finish(copy).await?,
            (Some(copy), Err(error)) => return Err(self.copier.abandon(copy, error).await),
            (None, allowed) => {
                let _turn = allowed.map(|()| self.copier.turn())?.await?;
                self.copier.finish(self.copier.start(pod, &spec, *limit).await?).await?
            }
        };
        self.copier.report(subject, &status)?;
        let (Run { cluster, namespace, store, report, .. }, repository) =
            (&self.run, spec.copy.repo_identifier.clone());
        if let Err(error) = repository::register(cluster, namespace, store.name(), &repository).await {
            report.warn(format!("repository {repository} will not be pruned until the next sync: {error:#}"));
        }
        let (bytes, snapshot, changing_files) =
            (status.progress.bytes_done, status.snapshot_id, status.changing_file_count);
        report.info(format!(
            "{subject}: saved {bytes} bytes as snapshot {snapshot}, uploading {}",
            status.incremental_bytes
        ));
        let missing_files = status.failed_file_count.saturating_sub(changing_files);
        Ok(Data::Files(Files { repository, snapshot, bytes, missing_files, changing_files }))
    }
}
