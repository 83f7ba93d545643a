//! Saves one volume, in three steps: what can be done before the hooks, what must happen between them, and what can
//! wait until after them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use kube::ResourceExt;

use super::clone_placement::ClonePlacement;
use super::file_copy::{FileCopier, Mounted};
use super::safety::SafetyClaims;
use super::summary::report_snapshot_only;
use super::task::{Task, Work};
use crate::api::{self, Backup};
use crate::archive::ItemKey;
use crate::run::{Outcome, Run};
use crate::volume::record::{Journal, VolumeData, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::repository_access::NEEDS_BUILT_IN_STORE;
use crate::volume::snapshot::csi::{ClonePvc, NewSnapshot};
use crate::volume::snapshot::plugin::Disk;
use crate::volume::spec::{CSI_SNAPSHOT_TIMEOUT, ITEM_OPERATION_TIMEOUT};

pub(super) struct Prepared {
    pub task: Task,
    /// `None` for a snapshot.
    pub mounted: Result<Option<Mounted>>,
}

pub(super) struct Begun {
    task: Task,
    step: Result<Step>,
}

enum Step {
    Done(VolumeData),
    /// With the time at which it was asked for.
    Taken(Box<NewSnapshot>, Timestamp),
}

pub(super) struct Worker {
    run: Run,
    pub files: FileCopier,
    journal: Journal,
    /// The Backup's labels, for its disk snapshots.
    tags: BTreeMap<String, String>,
    snapshot_limit: Duration,
    operation_limit: Duration,
}

impl Worker {
    pub fn new(run: &Run, backup: &Backup) -> Self {
        let spec = &backup.spec;
        let journal = Journal::new(&run.store, &run.name, Some(&run.attempt));
        Self {
            run: run.clone(),
            files: FileCopier::new(run, journal.password_file(), SafetyClaims::of(backup).is_some()),
            journal,
            tags: backup.labels().clone(),
            snapshot_limit: api::Duration::or_default(spec.csi_snapshot_timeout, CSI_SNAPSHOT_TIMEOUT).get(),
            operation_limit: api::Duration::or_default(spec.item_operation_timeout, ITEM_OPERATION_TIMEOUT).get(),
        }
    }

    pub async fn prepare(&self, task: Task) -> Prepared {
        Prepared { mounted: self.mount(&task).await, task }
    }

    async fn mount(&self, task: &Task) -> Result<Option<Mounted>> {
        let copies = matches!(task.work, Work::CopyPodVolume(_) | Work::CopyPvc(_));
        ensure!(
            !(copies && self.run.store.through_plugin()),
            "{NEEDS_BUILT_IN_STORE}; to go without its data, use --default-volumes-to-fs-backup=false"
        );
        match &task.work {
            Work::CopyPodVolume(volume) => {
                let pod = task.pods.first().context("it has no pod")?;
                self.files.in_pod(&task.key, pod, volume, self.run.settings.restic_timeout.get()).await.map(Some)
            }
            Work::CopyPvc(pvc) => {
                self.files.mount_pvc(&task.key, pvc, &task.pods).await.map(Some).map_err(|error| match task.key {
                    VolumeKey::Pvc { .. } | VolumeKey::Dump { .. } => error,
                    VolumeKey::PodVolume { .. } => {
                        anyhow!(
                            "{error:#}; get its pod running, or name it in the pod's backup-volumes-excludes annotation"
                        )
                    }
                })
            }
            Work::CsiSnapshot { .. } | Work::DiskSnapshot { .. } => Ok(None),
        }
    }

    /// Gets one mover slot on each node, which the other copies there then take over. Asking for more could wait for
    /// ever, and so could two backups that did not take the nodes in the same order. Those movers then copy ahead side by
    /// side, so each node's is that of its largest PVC.
    pub async fn take_slots(&self, group: &mut [Prepared]) {
        let copies = group.iter_mut().filter_map(|it| Some((it.task.work.size(), it.mounted.as_mut().ok()?.as_mut()?)));
        let mut copies: Vec<_> = copies.collect();
        copies.sort_by_key(|(size, copy)| (copy.node().to_owned(), std::cmp::Reverse(*size)));
        for on_one_node in copies.chunk_by_mut(|(_, one), (_, other)| one.node() == other.node()) {
            for (_, copy) in on_one_node {
                if self.files.take_slot(copy).await {
                    break;
                }
            }
        }
        join_all(copies.into_iter().map(|(_, copy)| self.files.until_prepared(copy)).collect::<Vec<_>>()).await;
    }

    /// Puts the copies that have no mover yet at the head of the queue, before the first one can give up its slot.
    pub async fn queue_behind_slots(&self, group: &mut [Prepared], unprepared: &[ItemKey]) {
        let allowed = group.iter_mut().filter(|it| hooks_succeeded(&it.task, unprepared).is_ok());
        let copies = allowed.filter_map(|it| it.mounted.as_mut().ok()?.as_mut());
        join_all(copies.map(|copy| self.files.start_urgently(copy)).collect::<Vec<_>>()).await;
    }

    /// `unprepared` are the pods whose pre hook failed, and whose volumes may therefore be inconsistent.
    pub async fn begin(&self, Prepared { task, mounted }: Prepared, unprepared: &[ItemKey]) -> Begun {
        let allowed = hooks_succeeded(&task, unprepared);
        let step = match (mounted, allowed) {
            (Ok(Some(mounted)), allowed) => self.files.finish(mounted, allowed).await.map(Step::Done),
            (_, Err(error)) | (Err(error), _) => Err(error),
            (Ok(None), Ok(())) => self.snapshot(&task).await,
        };
        Begun { task, step }
    }

    async fn snapshot(&self, task: &Task) -> Result<Step> {
        match &task.work {
            Work::CopyPodVolume(_) | Work::CopyPvc(_) => bail!("it was not mounted"),
            Work::DiskSnapshot { disk, moves } => {
                let data = self.snapshot_disk(task, disk).await?;
                if *moves {
                    let message = "its disk snapshot stays with the provider: only CSI snapshots can be moved, and its files are not to be copied";
                    report_volume(&self.run, &task.key, Outcome::Warning, message);
                }
                Ok(Step::Done(data))
            }
            Work::CsiSnapshot { pvc, class, group, .. } => {
                if let Some(group) = group {
                    let member = group.snapshot_of(&self.run, &task.key, self.snapshot_limit).await;
                    if let Some((new, asked)) = member {
                        return Ok(Step::Taken(Box::new(new), asked));
                    }
                    ensure!(!self.run.cancel.is_cancelled(), "the run was cancelled");
                }
                let (asked, mut new) = (Timestamp::now(), NewSnapshot::create(&self.run, pvc, class).await?);
                if let Err(error) = new.until_taken(&self.run, self.snapshot_limit).await {
                    self.warn_if_left(new.destroy().await);
                    return Err(error);
                }
                Ok(Step::Taken(Box::new(new), asked))
            }
        }
    }

    /// A cancel does not interrupt it, or the snapshot would exist without its ID being known.
    async fn snapshot_disk(&self, task: &Task, disk: &Disk) -> Result<VolumeData> {
        let snapshot = disk.snapshot(&self.run.name, self.tags.clone()).await?;
        let (id, data) = (snapshot.snapshot_id.clone(), VolumeData::DiskSnapshot(snapshot));
        self.journal.add(&data).await.with_context(|| format!("disk snapshot {id} is left behind"))?;
        self.run.report.info(format!("{}: saved as disk snapshot {id}", task.key));
        Ok(data)
    }

    pub async fn finish(&self, Begun { task, step }: Begun) -> (Task, Result<VolumeData>) {
        let data = match step {
            Err(error) => Err(error),
            Ok(Step::Done(data)) => Ok(data),
            Ok(Step::Taken(mut new, asked)) => {
                let data = Box::pin(self.finish_snapshot(&task, &mut new, asked)).await;
                if !matches!(data, Ok(VolumeData::CsiSnapshot(_))) {
                    self.warn_if_left(new.destroy().await);
                }
                data
            }
        };
        (task, data)
    }

    async fn finish_snapshot(&self, task: &Task, new: &mut NewSnapshot, asked: Timestamp) -> Result<VolumeData> {
        let Work::CsiSnapshot { pvc, moves, .. } = &task.work else { bail!("it has no CSI snapshot") };
        let snapshot = new.until_ready(&self.run, pvc, self.operation_limit).await?;
        if *moves {
            let mut clone = ClonePvc::new(&self.run.ark, pvc, new, &snapshot);
            let moved = async {
                ensure!(!self.run.store.through_plugin(), NEEDS_BUILT_IN_STORE);
                let placement = Box::pin(ClonePlacement::of(&self.run, pvc, &snapshot)).await?;
                placement.selected_node.iter().for_each(|node| clone.select_node(node));
                let copy = self.files.copy_clone(&task.key, &clone.pvc, &placement, asked, self.operation_limit);
                clone.with(Box::pin(copy)).await
            };
            let moved = moved.await;
            self.warn_if_left(clone.remove().await);
            match moved {
                // A snapshot in the storage system is better than nothing.
                Err(error) if !self.run.cancel.is_cancelled() => {
                    report_snapshot_only(&self.run, &task.key, "its snapshot was kept and not moved", &error)
                }
                moved => return moved,
            }
        }
        let data = VolumeData::CsiSnapshot(snapshot.clone());
        self.journal.add(&data).await?;
        new.keep(&snapshot).await.map(|()| data)
    }

    /// Keeps each group snapshot that holds the data of one of its PVCs, and destroys the others.
    pub async fn end_groups(&self, results: &mut [(Task, Result<VolumeData>)]) {
        let mut groups = BTreeMap::<_, (_, Vec<_>)>::new();
        for (task, result) in results {
            if let Work::CsiSnapshot { group: Some(group), .. } = &task.work {
                let (_, kept) = groups.entry(Arc::as_ptr(group).addr()).or_insert((group.clone(), Vec::new()));
                if matches!(result, Ok(VolumeData::CsiSnapshot(snapshot)) if snapshot.group.is_some()) {
                    kept.push(result);
                }
            }
        }
        for (group, kept) in groups.into_values() {
            if let Err(error) = group.end(&self.run, !kept.is_empty()).await {
                kept.into_iter().for_each(|result| *result = Err(anyhow!("{error:#}")));
            }
        }
    }

    fn warn_if_left(&self, result: Result<()>) {
        if let Err(error) = result {
            self.run.report.warn(format!("a temporary snapshot is left behind: {error:#}"));
        }
    }
}

fn hooks_succeeded(task: &Task, unprepared: &[ItemKey]) -> Result<()> {
    let failed = task
        .pods
        .iter()
        .find(|pod| unprepared.iter().any(|key| key.name == pod.name && key.namespace == pod.namespace));
    failed.map_or(Ok(()), |pod| bail!("a pre hook of pod {} failed", pod.name))
}
