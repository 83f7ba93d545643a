//! Saves one volume, in three steps: what can be done before the hooks, what must happen between them, and what can
//! wait until after them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::files::{FileCopier, Mounted};
use crate::api::{self, BackupSpec, VolumeCounts};
use crate::archive::ItemKey;
use crate::run::{Outcome, Run};
use crate::volume::csi::{self, Taken};
use crate::volume::ledger::Ledger;
use crate::volume::mount::{Pod, PodVolume};
use crate::volume::record::{Data, Subject};
use crate::volume::snapshotter::Disk;
use crate::volume::{CSI_SNAPSHOT_TIMEOUT, ITEM_OPERATION_TIMEOUT, NEEDS_BUILT_IN_STORE, remark};

pub(super) struct Task {
    pub(super) subject: Subject,
    /// The saved pods that name the volume.
    pub(super) pods: Vec<Pod>,
    pub(super) work: Work,
}

pub(super) enum Work {
    CopyPodVolume(PodVolume),
    CopyClaim(Value),
    /// It `moves` if its files are to be copied to the storage location.
    Snapshot {
        claim: Value,
        class: String,
        moves: bool,
    },
    Disk {
        disk: Box<Disk>,
        tags: BTreeMap<String, String>,
        moves: bool,
    },
}

pub(super) struct Prepared {
    task: Task,
    /// `None` for a snapshot.
    mounted: Result<Option<Mounted>>,
}

pub(super) struct Begun {
    task: Task,
    step: Result<Step>,
}

enum Step {
    Done(Data),
    /// With the time at which it was asked for.
    Cut(Box<Taken>, Timestamp),
}

pub(super) struct Worker {
    run: Run,
    files: FileCopier,
    ledger: Ledger,
    cut_limit: Duration,
    operation_limit: Duration,
}

impl Worker {
    pub(super) fn new(run: &Run, spec: &BackupSpec) -> Self {
        let ledger = Ledger::new(&run.store, &run.name, Some(&run.attempt));
        Self {
            run: run.clone(),
            files: FileCopier::new(run, ledger.password_file()),
            ledger,
            cut_limit: api::Duration::or_default(spec.csi_snapshot_timeout, CSI_SNAPSHOT_TIMEOUT).get(),
            operation_limit: api::Duration::or_default(spec.item_operation_timeout, ITEM_OPERATION_TIMEOUT).get(),
        }
    }

    pub(super) fn count_attempt(task: &Task, counts: &mut VolumeCounts) {
        if matches!(task.work, Work::Disk { .. }) {
            counts.disk_snapshots_attempted += 1;
            return;
        }
        let snapshot = matches!(task.work, Work::Snapshot { .. });
        counts.csi_snapshots_attempted += u64::from(snapshot);
        counts.file_copies_attempted += u64::from(!matches!(task.work, Work::Snapshot { moves: false, .. }));
    }

    pub(super) fn count_success(task: &Task, data: &Data, counts: &mut VolumeCounts) {
        let saved = matches!(data, Data::Files(_) | Data::CsiSnapshot(_));
        counts.csi_snapshots_completed += u64::from(saved && matches!(task.work, Work::Snapshot { .. }));
        counts.disk_snapshots_completed += u64::from(matches!(data, Data::DiskSnapshot(_)));
        counts.file_copies_completed +=
            u64::from(matches!(data, Data::Files(files) if files.missing_files + files.changing_files == 0));
    }

    pub(super) async fn prepare(&self, task: Task) -> Prepared {
        Prepared { mounted: self.mount(&task).await, task }
    }

    async fn mount(&self, task: &Task) -> Result<Option<Mounted>> {
        let copies = matches!(task.work, Work::CopyPodVolume(_) | Work::CopyClaim(_));
        ensure!(
            !(copies && self.run.store.through_plugin()),
            "{NEEDS_BUILT_IN_STORE}; to go without its data, use --default-volumes-to-fs-backup=false"
        );
        match &task.work {
            Work::CopyPodVolume(volume) => {
                let pod = task.pods.first().context("it has no pod")?;
                self.files.in_pod(&task.subject, pod, volume, self.run.settings.restic_timeout.get()).await.map(Some)
            }
            Work::CopyClaim(claim) => self.files.mount_claim(&task.subject, claim, &task.pods).await.map(Some),
            Work::Snapshot { .. } | Work::Disk { .. } => Ok(None),
        }
    }

    /// Gets one mover slot on each node, which the other copies there then take over. Asking for more could wait for
    /// ever, and so could two backups that did not take the nodes in the same order.
    pub(super) async fn take_slots(&self, block: &mut [Prepared]) {
        let mut copies: Vec<_> = block.iter_mut().filter_map(|it| it.mounted.as_mut().ok()?.as_mut()).collect();
        copies.sort_by(|one, other| one.node().cmp(other.node()));
        for on_one_node in copies.chunk_by_mut(|one, other| one.node() == other.node()) {
            for copy in on_one_node {
                if self.files.take_slot(copy).await {
                    break;
                }
            }
        }
    }

    /// Puts the copies that have no mover yet at the head of the line, before the first one can give up its slot.
    pub(super) async fn queue_behind_slots(&self, block: &mut [Prepared], unprepared: &[ItemKey]) {
        let allowed = block.iter_mut().filter(|it| hooks_succeeded(&it.task, unprepared).is_ok());
        let copies = allowed.filter_map(|it| it.mounted.as_mut().ok()?.as_mut());
        join_all(copies.map(|copy| self.files.start_urgently(copy)).collect::<Vec<_>>()).await;
    }

    /// `unprepared` are the pods whose pre hook failed, and whose volumes may therefore be inconsistent.
    pub(super) async fn begin(&self, Prepared { task, mounted }: Prepared, unprepared: &[ItemKey]) -> Begun {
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
            Work::CopyPodVolume(_) | Work::CopyClaim(_) => bail!("it was not mounted"),
            Work::Disk { disk, tags, moves } => {
                let data = self.snapshot_disk(task, disk, tags).await?;
                if *moves {
                    self.not_moved(task, &anyhow!("only CSI snapshots can be moved"));
                }
                Ok(Step::Done(data))
            }
            Work::Snapshot { claim, class, .. } => {
                let (asked, taken) = (Timestamp::now(), Taken::request(&self.run, claim, class).await?);
                if let Err(error) = taken.until_cut(&self.run, self.cut_limit).await {
                    self.tidy(taken.destroy().await);
                    return Err(error);
                }
                Ok(Step::Cut(Box::new(taken), asked))
            }
        }
    }

    /// A cancel does not interrupt it, or the snapshot would exist without its ID being known.
    async fn snapshot_disk(&self, task: &Task, disk: &Disk, tags: &BTreeMap<String, String>) -> Result<Data> {
        let snapshot = disk.snapshot(&self.run.name, tags.clone()).await?;
        let (id, data) = (snapshot.snapshot_id.clone(), Data::DiskSnapshot(snapshot));
        self.ledger.add(&data).await.with_context(|| format!("disk snapshot {id} is left behind"))?;
        self.run.report.info(format!("{}: saved as disk snapshot {id}", task.subject));
        Ok(data)
    }

    pub(super) async fn finish(&self, Begun { task, step }: Begun) -> (Task, Result<Data>) {
        let data = match step {
            Err(error) => Err(error),
            Ok(Step::Done(data)) => Ok(data),
            Ok(Step::Cut(taken, asked)) => {
                let data = self.finish_snapshot(&task, &taken, asked).await;
                if !matches!(data, Ok(Data::CsiSnapshot(_))) {
                    self.tidy(taken.destroy().await);
                }
                data
            }
        };
        (task, data)
    }

    async fn finish_snapshot(&self, task: &Task, taken: &Taken, asked: Timestamp) -> Result<Data> {
        let snapshot = taken.until_ready(&self.run, self.operation_limit).await?;
        if let Work::Snapshot { claim, moves: true, .. } = &task.work {
            let moved = async {
                ensure!(claim["spec"]["volumeMode"] != "Block", "a raw block volume has no files to copy");
                ensure!(!self.run.store.through_plugin(), NEEDS_BUILT_IN_STORE);
                let clone = taken.create_clone(&self.run, claim, snapshot.restore_size).await?;
                self.files.copy_clone(&task.subject, &clone, &task.pods, asked, self.operation_limit).await
            };
            let moved = moved.await;
            self.tidy(csi::remove_clone(&self.run.cluster, task.subject.namespace(), taken.clone_name()).await);
            match moved {
                // A snapshot in the storage system is better than nothing.
                Err(error) if !self.run.cancel.is_cancelled() => self.not_moved(task, &error),
                moved => return moved,
            }
        }
        let data = Data::CsiSnapshot(snapshot);
        self.ledger.add(&data).await?;
        taken.keep().await.map(|()| data)
    }

    fn not_moved(&self, task: &Task, cause: &anyhow::Error) {
        let advice = "if a snapshot in the storage system is enough, use --snapshot-move-data=false";
        remark(
            &self.run,
            &task.subject,
            Outcome::Error,
            format!("its snapshot was kept and not moved: {cause:#}; {advice}"),
        );
    }

    fn tidy(&self, result: Result<()>) {
        if let Err(error) = result {
            self.run.report.warn(format!("a working snapshot is left behind: {error:#}"));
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
