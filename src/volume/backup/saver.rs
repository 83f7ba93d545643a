//! What the backup pipeline calls: it shows each saved object to the [`Saver`], and then has it save the volumes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use super::dumps::{Dumps, summarise_dumps};
use super::hook_groups::HookGroup;
use super::planner::{Plan, Planner};
use super::preview::{PlannedVolume, Preview};
use super::small_volumes;
use super::summary::{summarise, to_records};
use super::worker::{Begun, Worker};
use crate::api::{Backup, BackupSpec, PvcSummary, SavedDump, VolumeCounts};
use crate::archive::ItemKey;
use crate::hook::BackupHooks;
use crate::kinds::{PODS, PVCS, PVS, VIRTUAL_MACHINE_INSTANCES};
use crate::run::{Locations, Run};
use crate::volume::record::{VolumeData, VolumeKey};

/// How many groups at once may take snapshots, start helper pods or stream.
const BLOCKS_IN_FLIGHT: usize = 8;

pub(crate) struct Saver {
    run: Run,
    planner: Planner,
    worker: Worker,
    hooks: BackupHooks,
    dumps: Dumps,
    /// Whether the backup asks for an order, which its pods then keep.
    is_ordered: bool,
}

pub(crate) struct Saved {
    /// The list of volumes, to be stored beside the archive.
    pub file: Bytes,
    pub status: VolumeCounts,
    pub claims: PvcSummary,
    pub dumps: Vec<SavedDump>,
}

impl Saver {
    /// Fails if the volume policies or the snapshot location cannot be used.
    pub async fn new(run: &Run, backup: &Backup, locations: &Locations) -> Result<Self> {
        Ok(Self {
            run: run.clone(),
            planner: Planner::new(run, backup, locations).await?,
            worker: Worker::new(run, backup),
            hooks: BackupHooks::new(run, &backup.spec),
            dumps: Dumps::default(),
            is_ordered: !backup.spec.ordered_resources.is_empty(),
        })
    }

    /// The four scoped resource lists of the policy ConfigMap, if it has them. No other field is set.
    pub fn scoped_lists(&self) -> Option<&BackupSpec> {
        self.planner.rules.policies.scoped_lists.as_deref()
    }

    /// Takes note of an object that the backup has saved. Pods are worked through in the order they come.
    pub fn observe(&mut self, key: &ItemKey, object: &Value) {
        match key.resource.as_str() {
            PODS if self.planner.safety.is_some() => self.planner.observe_pod(key, object, None),
            PODS => {
                let hooks = self.hooks.for_pod(object);
                self.dumps.observe_pod(&self.run, key, object, hooks.is_some());
                self.planner.observe_pod(key, object, hooks);
            }
            PVCS => self.planner.observe_pvc(key, object),
            PVS => self.planner.disks.iter_mut().for_each(|disks| disks.observe_pv(&key.name)),
            VIRTUAL_MACHINE_INSTANCES => self.planner.guests.observe_instance(key, object),
            _ => {}
        }
    }

    /// Says what [`save`](Self::save) would do, and reports the volumes that it would not save.
    pub async fn preview(mut self) -> Result<Preview> {
        let planned = |verb, reason: &'static str| {
            move |key: VolumeKey| PlannedVolume { name: key.to_string(), verb, reason: reason.to_owned() }
        };
        // The method follows from the PersistentVolume, which a tenant may not read.
        let undecided = if self.run.tenant.is_some() { self.planner.take_pvcs() } else { Vec::new() };
        let mut preview = Preview::of(&self.run, &self.planner.plan().await?);
        preview.volumes.extend(undecided.into_iter().map(planned("save", "the server chooses how")));
        preview.volumes.extend(self.dumps.preview(&self.run).map(planned("dump", "")));
        Ok(preview)
    }

    /// Runs every hook and saves every volume. A volume's failure is reported, and is not this call's.
    pub async fn save(self) -> Result<Saved> {
        let Self { run, planner, worker, hooks, mut dumps, is_ordered } = self;
        let Plan { groups, mut records, choices, duplicates } = planner.plan().await?;
        let mut status = VolumeCounts::default();
        groups.iter().flat_map(|group| &group.tasks).for_each(|task| task.work.count_attempt(&mut status));
        records.extend(dumps.save(&run, &worker.files, &mut status).await);

        let (serial, parallel): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|group| is_ordered || !group.hooks.is_empty());
        let mut begun = Vec::new();
        for group in serial {
            begun.extend(Box::pin(run_group(&run, &worker, &hooks, group)).await);
        }
        begun.extend(Box::pin(run_side_by_side(&run, &worker, &hooks, parallel)).await);

        // Snapshots become ready only now, with every application running again.
        let endings = stream::iter(begun).map(|begun| worker.finish(begun));
        let mut results = endings.buffer_unordered(BLOCKS_IN_FLIGHT).collect::<Vec<_>>().await;
        Box::pin(worker.end_groups(&mut results)).await;
        ensure!(!run.cancel.is_cancelled(), "the run was cancelled");
        for (task, result) in &results {
            result.iter().for_each(|data| task.work.count_success(data, &mut status));
            result.iter().for_each(|_| dumps.warn_of_live_copy(&run, task));
        }
        records.extend(to_records(&run, results, duplicates));
        records.sort_by(|a, b| a.key.cmp(&b.key));

        let is_pvc = |key: &VolumeKey| matches!(key, VolumeKey::Pvc { .. }) || choices.contains_key(key);
        let lacks_data = |data: &VolumeData| matches!(data, VolumeData::Unusable { .. } | VolumeData::NotSaved { .. });
        status.claims_without_data = records.iter().filter(|it| is_pvc(&it.key) && lacks_data(&it.data)).count() as u64;
        let (claims, dumps) = (summarise(&run, &records, &choices), summarise_dumps(&records));
        Ok(Saved { file: serde_json::to_vec(&records)?.into(), status, claims, dumps })
    }
}

/// Groups without hooks freeze nothing. Each node works through its own, so that a backup's pace grows with the cluster.
async fn run_side_by_side(run: &Run, worker: &Worker, hooks: &BackupHooks, groups: Vec<HookGroup>) -> Vec<Begun> {
    let has_copies = groups.iter().any(|group| group.node_of_copies().is_some());
    let per_node = if has_copies { worker.files.per_node().await } else { None };
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for group in groups.into_iter().flat_map(HookGroup::split_copies) {
        by_node.entry(per_node.and(group.node_of_copies()).map(str::to_owned)).or_default().push(group);
    }
    let work_through = |(node, groups): (Option<String>, Vec<HookGroup>)| async move {
        let at_once = node.as_ref().and(per_node).unwrap_or(BLOCKS_IN_FLIGHT);
        let (mut begun, groups) = match &node {
            Some(node) => small_volumes::save(worker, node, groups, at_once).await,
            None => (Vec::new(), groups),
        };
        let groups = stream::iter(groups).map(|group| Box::pin(run_group(run, worker, hooks, group)));
        begun.extend(groups.buffer_unordered(at_once).concat().await);
        begun
    };
    stream::iter(by_node).map(work_through).buffer_unordered(run.settings.max_movers_per_run.into()).concat().await
}

async fn run_group(run: &Run, worker: &Worker, hooks: &BackupHooks, group: HookGroup) -> Vec<Begun> {
    if run.cancel.is_cancelled() {
        return Vec::new();
    }
    let mut prepared = join_all(group.tasks.into_iter().map(|task| worker.prepare(task)).collect::<Vec<_>>()).await;
    let freezes = !group.hooks.is_empty();
    if freezes {
        Box::pin(worker.take_slots(&mut prepared)).await;
    }
    let work = |failed: Vec<ItemKey>| async move {
        if freezes {
            worker.queue_behind_slots(&mut prepared, &failed).await;
        }
        join_all(prepared.into_iter().map(|task| worker.begin(task, &failed)).collect::<Vec<_>>()).await
    };
    Box::pin(hooks.around(&group.hooks, work)).await
}
