//! Copies the files of one volume. All that may have to queue comes first, so that no application is frozen for it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::api::PodVolumeBackupSpec;
use crate::json::{self, list, text};
use crate::run::Run;
use crate::volume::copy::{Copier, Started};
use crate::volume::holder::{Holder, volume_name};
use crate::volume::keys::Keys;
use crate::volume::mount::{self, Pod, PodVolume};
use crate::volume::mover::{ATTEMPT_TAG, BACKUP_TAG};
use crate::volume::objects::{Kind, Objects};
use crate::volume::record::{Data, Files, Subject};
use crate::volume::repo::SNAPSHOT_TIME;
use crate::volume::stream::{Helper, Host, Purpose};
use crate::volume::user::User;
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
    /// Set if the files are streamed, and no mover is needed.
    helper: Option<Helper>,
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
        let is_deleted = !claim["metadata"]["deletionTimestamp"].is_null();
        // A helper in the workload's pod leaves its trace there, so it gets a pod of its own if one may mount the claim.
        let is_exclusive = is_deleted || list(claim, "spec/accessModes").contains(&json!("ReadWriteOncePod"));
        let needs_no_holder = async |pod: &Pod, volume: &PodVolume| {
            anyhow::Ok(is_exclusive || !self.copier.streams(pod, volume).await? || self.copier.is_sandboxed(pod).await?)
        };
        for pod in pods.iter().filter(|pod| pod.running() && pod.namespace == subject.namespace()) {
            if let Some(volume) = pod.volume_of(name)
                && needs_no_holder(pod, volume).await?
                && self.copier.ensure_held(pod).await.is_ok()
            {
                return self.in_pod(subject, pod, volume, limit).await;
            }
        }
        let mut users = mount::users(&self.run.cluster, subject.namespace(), name).await?;
        let is_steady = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null() && Pod::new(pod).running();
        users.sort_by_key(|pod| !is_steady(pod));
        let first = Pod::new(users.first().unwrap_or(&Value::Null));
        let volume = first.volume_of(name);
        let running = volume.filter(|_| users.first().is_some_and(is_steady));
        if let Some(volume) = running
            && needs_no_holder(&first, volume).await?
        {
            return self.in_pod(subject, &first, volume, limit).await;
        }
        ensure!(!is_deleted, "it is being deleted and no running pod mounts it, so no new pod may mount it either");
        let (holder, user) =
            (self.holder_for(claim, &users).await?, volume.map(|it| it.user.clone()).unwrap_or_default());
        let streamed_as = (running.is_some() || self.copier.streams_all().await).then_some(user);
        self.in_holder(subject, holder, streamed_as, Holder::limit(&self.run), limit).await
    }

    async fn holder_for(&self, claim: &Value, users: &[Value]) -> Result<Holder> {
        let cluster = &self.run.cluster;
        let disk = Objects::new(cluster, Kind::Volume, "").require(text(claim, "spec/volumeName")).await?;
        let tied_to_a_node = disk["spec"]["hostPath"].is_object() || disk["spec"]["local"].is_object();
        let user = users
            .iter()
            .find(|pod| !text(pod, "spec/nodeName").is_empty() && (tied_to_a_node || !Pod::new(pod).finished()));
        let any_node = json!({"operator": "Exists", "effect": "NoSchedule"});
        let tolerations = match user {
            // Its node may have been cordoned since.
            Some(pod) => list(pod, "spec/tolerations").iter().cloned().chain([any_node]).collect(),
            None if tied_to_a_node => json!([any_node]),
            None => Value::Null,
        };
        let context = user.map(|pod| &pod["spec"]["securityContext"]);
        let like = json!({"spec": {"tolerations": tolerations, "securityContext": context}});
        let mut holder = Holder::new(&self.run, json::namespace(claim), &[claim], &like);
        if let Some(pod) = user {
            placement::pin(&mut holder.manifest, text(pod, "spec/nodeName"));
            // It can go nowhere else, however full that node is.
            holder.squeezes_in = true;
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
        pods: &[Pod],
        asked: Timestamp,
        limit: Duration,
    ) -> Result<Data> {
        let holder = Holder::new(&self.run, subject.namespace(), &[clone], &Value::Null);
        let user = pods.iter().find_map(|pod| pod.volume_of(&subject.key().name)).map(|volume| volume.user.clone());
        let streamed_as = self.copier.streams_all().await.then(|| user.unwrap_or_default());
        let mut mounted = self.in_holder(subject, holder, streamed_as, limit, limit).await?;
        mounted.spec.tags.insert(SNAPSHOT_TIME.to_owned(), asked.to_string());
        self.finish(mounted, Ok(())).await
    }

    /// With a user to be `streamed_as`, the holder is the helper too.
    async fn in_holder(
        &self,
        subject: &Subject,
        holder: Holder,
        streamed_as: Option<User>,
        start: Duration,
        limit: Duration,
    ) -> Result<Mounted> {
        let mounted = async {
            let Some(user) = streamed_as else {
                let pod = Pod::new(&holder.start(&self.run, start).await?);
                return self.in_pod(subject, &pod, own_volume(&pod)?, limit).await;
            };
            let (host, purpose) = (Host::Holder(&holder, start), Purpose { writes: false, user });
            // The repository takes about as long to open as the pod to start.
            let (started, _) = tokio::join!(host.start_reading(&self.run, purpose), self.open(subject.namespace()));
            let (pod, helper) = started?;
            self.mounted(subject, &pod, own_volume(&pod)?, Some(helper), limit).await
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
        let mut helper = None;
        if self.copier.streams(pod, volume).await? {
            let purpose = Purpose { writes: false, user: volume.user.clone() };
            helper = Some(Host::Workload(pod, &volume.name).start_reading(&self.run, purpose).await?.1);
        }
        self.mounted(subject, pod, volume, helper, limit).await
    }

    /// The path of a namespace's repository.
    async fn repository(&self, of: &str) -> Result<String> {
        let Run { cluster, namespace, store, .. } = &self.run;
        let ensure_key = || async { Keys::new(cluster, namespace, store).ensure(&self.password_file).await };
        Ok(format!("{}/{of}", self.run.until_cancelled(self.repositories.get_or_try_init(ensure_key)).await?))
    }

    async fn open(&self, namespace: &str) -> Result<()> {
        self.copier.open(&self.repository(namespace).await?, "").await.map(drop)
    }

    async fn mounted(
        &self,
        subject: &Subject,
        pod: &Pod,
        volume: &PodVolume,
        helper: Option<Helper>,
        limit: Duration,
    ) -> Result<Mounted> {
        let (Run { name, attempt, .. }, repository) = (&self.run, self.repository(&pod.namespace).await?);
        if helper.is_some() {
            self.open(&pod.namespace).await?;
        }
        let tags = [
            (BACKUP_TAG, name),
            (ATTEMPT_TAG, attempt),
            ("ns", &pod.namespace),
            ("pod", &pod.name),
            ("volume", &volume.name),
        ];
        let spec = PodVolumeBackupSpec {
            copy: self.copier.locate(pod, volume, &repository, limit, helper.is_some()).await?,
            snapshot_path: subject.snapshot_path(),
            tags: BTreeMap::from(tags.map(|(key, value)| (key.to_owned(), value.clone()))),
        };
        Ok(Mounted { subject: subject.clone(), pod: pod.clone(), holder: None, helper, spec, limit, started: None })
    }

    /// Starts a mover that gets ready and then waits. Says whether it now has a slot on its node.
    pub(super) async fn take_slot(&self, mounted: &mut Mounted) -> bool {
        if mounted.helper.is_some() {
            return false;
        }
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
        if mounted.started.is_none() && mounted.helper.is_none() {
            mounted.spec.copy.urgent = true;
            mounted.started = Some(self.copier.start(&mounted.pod, &mounted.spec, mounted.limit).await);
        }
    }

    /// Has the files copied unless `allowed` is an error. Either way its mover and its holder are gone afterwards.
    pub(super) async fn finish(&self, mut mounted: Mounted, allowed: Result<()>) -> Result<Data> {
        let copied = self.copy(&mut mounted, allowed).await;
        match (mounted.holder, mounted.helper) {
            (Some(holder), _) => holder.release(&self.run).await,
            (None, Some(helper)) => helper.end().await,
            (None, None) => {}
        }
        copied
    }

    async fn copy(&self, mounted: &mut Mounted, allowed: Result<()>) -> Result<Data> {
        let Mounted { subject, pod, spec, limit, started, helper, .. } = mounted;
        let status = match (started.take().transpose()?, allowed) {
            (Some(copy), Ok(())) => self.copier.finish(copy).await?,
            (Some(copy), Err(error)) => return Err(self.copier.abandon(copy, error).await),
            (None, Err(error)) => return Err(error),
            (None, Ok(())) => match helper {
                Some(helper) => self.copier.save_streamed(helper, spec).await?,
                None => {
                    let _turn = self.copier.turn().await?;
                    self.copier.finish(self.copier.start(pod, &spec, *limit).await?).await?
                }
            },
        };
        self.copier.report(subject, &status)?;
        let (Run { cluster, namespace, store, report, .. }, repository) =
            (&self.run, spec.copy.repo_identifier.clone());
        if !self.run.direct
            && let Err(error) = repository::register(cluster, namespace, store.name(), &repository).await
        {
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

/// A backup's holder mounts one claim. A webhook may have added other volumes.
fn own_volume(holder: &Pod) -> Result<&PodVolume> {
    holder.volumes.iter().find(|volume| volume.name == volume_name(0)).context("its holder does not mount it")
}
