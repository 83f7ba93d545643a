//! Saves one volume, in two steps: what must happen between the hooks, and what can wait until after them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::api::{self, BackupSpec, PodVolumeBackupSpec, VolumeCounts};
use crate::archive::ItemKey;
use crate::json::{self, text};
use crate::run::{Outcome, Run};
use crate::volume::copy::{Copier, failed_files};
use crate::volume::csi::{self, Taken};
use crate::volume::holder::Holder;
use crate::volume::keys::Keys;
use crate::volume::ledger::Ledger;
use crate::volume::mount::{self, Pod, PodVolume};
use crate::volume::mover::{ATTEMPT_TAG, BACKUP_TAG};
use crate::volume::objects::{Kind, Objects};
use crate::volume::record::{Data, Files, Subject};
use crate::volume::snapshotter::Disk;
use crate::volume::{
    CSI_SNAPSHOT_TIMEOUT, ITEM_OPERATION_TIMEOUT, NEEDS_BUILT_IN_STORE, NEEDS_SERVER, placement, remark, repository,
};

pub(super) struct Task {
    pub(super) subject: Subject,
    /// The saved pods that name the volume.
    pub(super) pods: Vec<Pod>,
    pub(super) work: Work,
}

pub(super) enum Work {
    CopyPodVolume(PodVolume),
    CopyClaim(Value),
    Snapshot { claim: Value, class: String },
    Disk { disk: Box<Disk>, tags: BTreeMap<String, String> },
}

pub(super) struct Begun {
    task: Task,
    step: Result<Step>,
}

enum Step {
    Done(Data),
    Cut(Box<Taken>),
}

pub(super) struct Worker {
    run: Run,
    copier: Copier,
    ledger: Ledger,
    /// The folder of the location's repositories, known once their password is ensured.
    repositories: OnceCell<String>,
    move_data: bool,
    cut_limit: Duration,
    operation_limit: Duration,
}

impl Worker {
    pub(super) fn new(run: &Run, spec: &BackupSpec) -> Self {
        Self {
            run: run.clone(),
            copier: Copier::new(run, Kind::PodVolumeBackup),
            ledger: Ledger::new(&run.store, &run.name, Some(&run.attempt)),
            repositories: OnceCell::new(),
            move_data: spec.snapshot_move_data == Some(true),
            cut_limit: api::Duration::or_default(spec.csi_snapshot_timeout, CSI_SNAPSHOT_TIMEOUT).get(),
            operation_limit: api::Duration::or_default(spec.item_operation_timeout, ITEM_OPERATION_TIMEOUT).get(),
        }
    }

    pub(super) fn count_attempt(&self, task: &Task, counts: &mut VolumeCounts) {
        if matches!(task.work, Work::Disk { .. }) {
            counts.disk_snapshots_attempted += 1;
            return;
        }
        let snapshot = matches!(task.work, Work::Snapshot { .. });
        counts.csi_snapshots_attempted += u64::from(snapshot);
        counts.file_copies_attempted += u64::from(!snapshot || self.move_data);
    }

    pub(super) fn count_success(task: &Task, data: &Data, counts: &mut VolumeCounts) {
        let saved = matches!(data, Data::Files(_) | Data::CsiSnapshot(_));
        counts.csi_snapshots_completed += u64::from(saved && matches!(task.work, Work::Snapshot { .. }));
        counts.disk_snapshots_completed += u64::from(matches!(data, Data::DiskSnapshot(_)));
        counts.file_copies_completed += u64::from(matches!(data, Data::Files(files) if files.missing_files == 0));
    }

    /// `unprepared` are the pods whose pre hook failed, and whose volumes may therefore be inconsistent.
    pub(super) async fn begin(&self, task: Task, unprepared: &[ItemKey]) -> Begun {
        let step = self.first_step(&task, unprepared).await;
        Begun { task, step }
    }

    async fn first_step(&self, task: &Task, unprepared: &[ItemKey]) -> Result<Step> {
        if let Some(pod) = task.pods.iter().find(|pod| unprepared.iter().any(|key| key.name == pod.name)) {
            bail!("a pre hook of pod {} failed", pod.name);
        }
        let copies = match task.work {
            Work::CopyPodVolume(_) | Work::CopyClaim(_) => true,
            Work::Snapshot { .. } => self.move_data,
            Work::Disk { .. } => false,
        };
        ensure!(!(copies && self.run.direct), NEEDS_SERVER);
        ensure!(!(copies && self.run.store.through_plugin()), NEEDS_BUILT_IN_STORE);
        let limit = self.run.settings.restic_timeout.get();
        match &task.work {
            Work::CopyPodVolume(volume) => {
                let pod = task.pods.first().context("it has no pod")?;
                self.copy(&task.subject, pod, volume, limit).await.map(Step::Done)
            }
            Work::CopyClaim(claim) => self.copy_claim(task, claim, limit).await.map(Step::Done),
            Work::Disk { disk, tags } => self.snapshot_disk(task, disk, tags).await.map(Step::Done),
            Work::Snapshot { claim, class } => {
                let taken = Taken::request(&self.run, claim, class).await?;
                if let Err(error) = taken.until_cut(&self.run, self.cut_limit).await {
                    self.tidy(taken.destroy().await);
                    return Err(error);
                }
                Ok(Step::Cut(Box::new(taken)))
            }
        }
    }

    /// A cancel does not interrupt it, or the snapshot would exist without its ID being known.
    async fn snapshot_disk(&self, task: &Task, disk: &Disk, tags: &BTreeMap<String, String>) -> Result<Data> {
        let snapshot = disk.snapshot(&self.run.name, tags.clone()).await?;
        let (id, data) = (snapshot.snapshot_id.clone(), Data::DiskSnapshot(snapshot));
        self.ledger.add(&data).await.with_context(|| format!("disk snapshot {id} is left behind"))?;
        self.run.report.info(format!("{}: saved as disk snapshot {id}", task.subject));
        if self.move_data {
            let message = "its snapshot was kept and not moved, since only CSI snapshots can be moved";
            remark(&self.run, &task.subject, Outcome::Error, message);
        }
        Ok(data)
    }

    pub(super) async fn finish(&self, Begun { task, step }: Begun) -> (Task, Result<Data>) {
        let data = match step {
            Err(error) => Err(error),
            Ok(Step::Done(data)) => Ok(data),
            Ok(Step::Cut(taken)) => {
                let data = self.finish_snapshot(&task, &taken).await;
                if !matches!(data, Ok(Data::CsiSnapshot(_))) {
                    self.tidy(taken.destroy().await);
                }
                data
            }
        };
        (task, data)
    }

    async fn finish_snapshot(&self, task: &Task, taken: &Taken) -> Result<Data> {
        let snapshot = taken.until_ready(&self.run, self.operation_limit).await?;
        let claim = match &task.work {
            Work::Snapshot { claim, .. } if self.move_data && claim["spec"]["volumeMode"] != "Block" => claim,
            _ => {
                if self.move_data {
                    let message = "its snapshot was kept and not moved, since a raw block volume has no files to copy";
                    remark(&self.run, &task.subject, Outcome::Error, message);
                }
                let data = Data::CsiSnapshot(snapshot);
                self.ledger.add(&data).await?;
                return taken.keep().await.map(|()| data);
            }
        };
        let moved = async {
            let clone = taken.create_clone(&self.run, claim, snapshot.restore_size).await?;
            let holder = Holder::new(&self.run, task.subject.namespace(), &[&clone], &Value::Null);
            self.copy_held(&task.subject, holder, &clone, self.operation_limit, self.operation_limit).await
        };
        let moved = moved.await;
        self.tidy(csi::remove_clone(&self.run.cluster, task.subject.namespace(), taken.clone_name()).await);
        moved
    }

    fn tidy(&self, result: Result<()>) {
        if let Err(error) = result {
            self.run.report.warn(format!("a working snapshot is left behind: {error:#}"));
        }
    }

    /// Any running pod that mounts the claim will do, whether or not it is in the backup.
    async fn copy_claim(&self, task: &Task, claim: &Value, limit: Duration) -> Result<Data> {
        let name = json::name(claim);
        for pod in task.pods.iter().filter(|pod| pod.running()) {
            if let Some(volume) = pod.volume_of(name)
                && self.copier.ensure_held(pod).await.is_ok()
            {
                return self.copy(&task.subject, pod, volume, limit).await;
            }
        }
        let users = mount::users(&self.run.cluster, task.subject.namespace(), name).await?;
        let steady = users.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let running: Vec<_> = steady.map(Pod::new).filter(Pod::running).collect();
        if let Some((pod, volume)) = running.iter().find_map(|pod| Some((pod, pod.volume_of(name)?))) {
            return self.copy(&task.subject, pod, volume, limit).await;
        }
        let holder = self.holder_for(claim, &users).await?;
        self.copy_held(&task.subject, holder, claim, Holder::limit(&self.run), limit).await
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

    async fn copy_held(
        &self,
        subject: &Subject,
        holder: Holder,
        claim: &Value,
        start: Duration,
        limit: Duration,
    ) -> Result<Data> {
        let copied = async {
            let pod = Pod::new(&holder.start(&self.run, start).await?);
            let volume = pod.volume_of(json::name(claim)).context("its holder does not mount it")?;
            self.copy(subject, &pod, volume, limit).await
        };
        let copied = copied.await;
        holder.release(&self.run).await;
        copied
    }

    async fn copy(&self, subject: &Subject, pod: &Pod, volume: &PodVolume, limit: Duration) -> Result<Data> {
        let Run { cluster, namespace, store, name, attempt, .. } = &self.run;
        let ensure_key = || async { Keys::new(cluster, namespace, store).ensure(&self.ledger.password_file()).await };
        let folder = self.run.until_cancelled(self.repositories.get_or_try_init(ensure_key)).await?;
        let repository = format!("{folder}/{}", pod.namespace);
        let tags = [
            (BACKUP_TAG, name),
            (ATTEMPT_TAG, attempt),
            ("ns", &pod.namespace),
            ("pod", &pod.name),
            ("volume", &volume.name),
        ];
        let spec = PodVolumeBackupSpec {
            copy: self.copier.locate(pod, volume, &repository, limit).await?,
            snapshot_path: subject.snapshot_path(),
            tags: BTreeMap::from(tags.map(|(key, value)| (key.to_owned(), value.clone()))),
        };
        let status = self.copier.copy(pod, spec, limit).await?;
        if let Err(error) = repository::register(&self.run, &pod.namespace, &repository).await {
            self.run.report.warn(format!("repository {repository} will not be pruned: {error:#}"));
        }
        for failure in failed_files(&status, "read") {
            remark(&self.run, subject, Outcome::Error, failure);
        }
        let (bytes, snapshot) = (status.progress.bytes_done, status.snapshot_id);
        self.run.report.info(format!(
            "{subject}: saved {bytes} bytes as snapshot {snapshot}, uploading {}",
            status.incremental_bytes
        ));
        Ok(Data::Files(Files { repository, snapshot, bytes, missing_files: status.failed_file_count }))
    }
}
