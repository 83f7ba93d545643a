//! The volume side of a backup: note the saved pods and claims, choose a method for each volume, then work through
//! the pods block by block, between their hooks.

mod disk;
mod files;
mod work;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use self::disk::Native;
use self::work::{Begun, Task, Work, Worker};
use super::csi::Classes;
use super::mount::{Pod, PodVolume};
use super::objects::{Kind, Objects};
use super::plan::{self, Method, Rules};
use super::policy::Policies;
use super::record::{Data, Subject, Volume};
use super::{AWAITS_DATA, remark};
use crate::api::{Backup, BackupSpec, VolumeCounts};
use crate::archive::ItemKey;
use crate::hook::{BackupHooks, PodHooks};
use crate::json::{self, list, text};
use crate::kinds::{CLAIMS, PODS};
use crate::run::{Outcome, Run};

/// Blocks without hooks freeze nothing, so several run at once.
const BLOCKS_IN_FLIGHT: usize = 8;

pub(crate) struct Saver {
    run: Run,
    spec: BackupSpec,
    rules: Rules,
    classes: Classes,
    /// Set if a snapshot location of the backup has a plugin for its provider.
    native: Option<Native>,
    hooks: BackupHooks,
    /// Only pods with hooks or with volumes that matter are kept, and of those only a sketch.
    pods: Vec<Pod>,
    pod_hooks: BTreeMap<usize, PodHooks>,
    claims: BTreeMap<Subject, Value>,
}

pub(crate) struct Saved {
    /// The list of volumes, to be stored beside the archive.
    pub file: Bytes,
    pub status: VolumeCounts,
}

#[derive(Default)]
struct Block {
    hooks: Vec<PodHooks>,
    tasks: Vec<Task>,
}

impl Saver {
    /// Fails if the volume policies or the snapshot location cannot be used.
    pub(crate) async fn new(run: &Run, backup: &Backup) -> Result<Self> {
        let mut policies = Policies::default();
        if let Some(reference) = &backup.spec.resource_policy {
            let found = Objects::new(&run.cluster, Kind::ConfigMap, &run.namespace).require(&reference.name).await;
            let parsed = found.and_then(|found| Policies::from_config_map(&found));
            policies = parsed.with_context(|| format!("resourcePolicy {}/{}", run.namespace, reference.name))?;
        }
        Ok(Self {
            run: run.clone(),
            spec: backup.spec.clone(),
            rules: Rules::new(&backup.spec, policies),
            classes: Classes::new(run, backup).await?,
            native: Native::new(run, backup).await?,
            hooks: BackupHooks::new(run, &backup.spec),
            pods: Vec::new(),
            pod_hooks: BTreeMap::new(),
            claims: BTreeMap::new(),
        })
    }

    /// The four scoped resource lists of the policy ConfigMap, if it has them. No other field is set.
    pub(crate) fn scoped_lists(&self) -> Option<&BackupSpec> {
        self.rules.policies.scoped_lists.as_deref()
    }

    /// Takes note of an object that the backup has saved. Pods are worked through in the order they come.
    pub(crate) fn observe(&mut self, key: &ItemKey, object: &Value) {
        match key.resource.as_str() {
            PODS => self.observe_pod(key, object),
            // The claim of a generic ephemeral volume is saved, if at all, as a volume of its pod.
            CLAIMS if !list(object, "metadata/ownerReferences").iter().any(is_ephemeral_owner) => {
                self.claims.insert(Subject::claim(&key.namespace, &key.name), super::mount::claim_sketch(object));
            }
            _ => self.native.iter_mut().for_each(|native| native.observe(key)),
        }
    }

    fn observe_pod(&mut self, key: &ItemKey, object: &Value) {
        let mut pod = Pod::new(object);
        for name in &pod.unknown_volumes {
            self.run.report.item(
                key,
                Outcome::Error,
                format!("its backup-volumes annotation names {name:?}, which it lacks"),
            );
        }
        let matters = |volume: &PodVolume| volume.claim.is_some() || self.rules.for_pod_volume(&pod, volume).is_some();
        pod.volumes = pod.volumes.iter().filter(|volume| matters(volume)).cloned().collect();
        let hooks = self.hooks.for_pod(object);
        if hooks.is_some() || !pod.volumes.is_empty() {
            self.pod_hooks.extend(hooks.map(|hooks| (self.pods.len(), hooks)));
            self.pods.push(pod);
        }
    }

    /// Runs every hook and saves every volume. A volume's failure is reported, and is not this call's.
    pub(crate) async fn save(mut self) -> Result<Saved> {
        let mut volumes = Vec::new();
        let blocks = self.blocks(&mut volumes).await?;
        let worker = Worker::new(&self.run, &self.spec);
        let mut status = VolumeCounts::default();
        blocks.iter().flat_map(|block| &block.tasks).for_each(|task| worker.count_attempt(task, &mut status));

        let ordered = !self.spec.ordered_resources.is_empty();
        let (in_turn, free): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|block| ordered || !block.hooks.is_empty());
        let mut begun = Vec::new();
        for block in in_turn {
            begun.extend(self.run_block(&worker, block).await);
        }
        let free: Vec<_> = free.into_iter().map(|block| self.run_block(&worker, block)).collect();
        begun.extend(stream::iter(free).buffer_unordered(BLOCKS_IN_FLIGHT).concat().await);

        // Snapshots become ready only now, with every application running again.
        let endings: Vec<_> = begun.into_iter().map(|begun| worker.finish(begun)).collect();
        for (task, ended) in stream::iter(endings).buffer_unordered(BLOCKS_IN_FLIGHT).collect::<Vec<_>>().await {
            let data = ended.unwrap_or_else(|error| self.failed(&task.subject, &error));
            Worker::count_success(&task, &data, &mut status);
            volumes.push(Volume { subject: task.subject, data });
        }
        anyhow::ensure!(!self.run.cancel.is_cancelled(), "the run was cancelled");

        let lacks_data = |volume: &&Volume| matches!(volume.data, Data::Unusable { .. } | Data::NotSaved { .. });
        let claims = volumes.iter().filter(|volume| matches!(volume.subject, Subject::Claim { .. }));
        status.claims_without_data = claims.filter(lacks_data).count() as u64;
        volumes.sort_by(|a, b| a.subject.cmp(&b.subject));
        Ok(Saved { file: serde_json::to_vec(&volumes)?.into(), status })
    }

    async fn run_block(&self, worker: &Worker, block: Block) -> Vec<Begun> {
        if self.run.cancel.is_cancelled() {
            return Vec::new();
        }
        let Block { hooks, tasks } = block;
        let mut prepared = join_all(tasks.into_iter().map(|task| worker.prepare(task)).collect::<Vec<_>>()).await;
        let freezes = !hooks.is_empty();
        if freezes {
            worker.take_slots(&mut prepared).await;
        }
        let work = |failed: Vec<ItemKey>| async move {
            if freezes {
                worker.queue_behind_slots(&mut prepared, &failed).await;
            }
            join_all(prepared.into_iter().map(|task| worker.begin(task, &failed)).collect::<Vec<_>>()).await
        };
        self.hooks.around(&hooks, work).await
    }

    fn failed(&self, subject: &Subject, error: &anyhow::Error) -> Data {
        remark(&self.run, subject, Outcome::Error, format!("its data was not saved: {error:#}"));
        Data::Unusable { reason: format!("its backup failed: {error:#}") }
    }

    /// Groups the work. Volumes that get none go straight into `volumes`.
    async fn blocks(&mut self, volumes: &mut Vec<Volume>) -> Result<Vec<Block>> {
        let numbers = plan::blocks(&self.pods);
        let mut blocks: BTreeMap<usize, Block> = BTreeMap::new();
        let mut users: BTreeMap<Subject, Vec<usize>> = BTreeMap::new();
        for (index, pod) in self.pods.iter().enumerate() {
            let block = blocks.entry(numbers[index]).or_default();
            block.hooks.extend(self.pod_hooks.remove(&index));
            for volume in &pod.volumes {
                match &volume.claim {
                    Some(claim) if volume.source.is_null() => {
                        users.entry(Subject::claim(&pod.namespace, claim)).or_default().push(index);
                    }
                    _ => block.tasks.extend(self.pod_volume_task(pod, volume, volumes).await),
                }
            }
        }
        self.warn_of_claims_left_out(&users);

        let mut lone = Vec::new();
        for (subject, claim) in std::mem::take(&mut self.claims) {
            let users = users.remove(&subject).unwrap_or_default();
            let pods: Vec<_> = users.iter().map(|index| self.pods[*index].clone()).collect();
            let (cancel, is_incomplete) = (self.run.cancel.clone(), json::annotation(&claim, AWAITS_DATA).is_some());
            let work =
                cancel.run_until_cancelled(self.claim_work(claim, &pods)).await.context("the run was cancelled")?;
            let Some(work) = self.settle(&subject, work, volumes) else { continue };
            if is_incomplete {
                let advice =
                    format!("finish that restore, or accept the claim by removing its annotation {AWAITS_DATA}");
                remark(
                    &self.run,
                    &subject,
                    Outcome::Error,
                    format!("a restore left it empty or half filled; {advice}"),
                );
            }
            let task = Task { subject, pods, work };
            match users.first() {
                Some(first) => blocks.entry(numbers[*first]).or_default().tasks.push(task),
                None => lone.push(Block { tasks: vec![task], ..Block::default() }),
            }
        }
        Ok(blocks.into_values().chain(lone).collect())
    }

    async fn pod_volume_task(&self, pod: &Pod, volume: &PodVolume, volumes: &mut Vec<Volume>) -> Option<Task> {
        let subject = Subject::pod_volume(&pod.namespace, &pod.name, &volume.name);
        let method = match &volume.claim {
            Some(claim) => self.run.until_cancelled(self.ephemeral_method(pod, volume, claim)).await,
            None => Ok(self.rules.for_pod_volume(pod, volume)?),
        };
        let work = match method {
            Ok(Method::Copy) => Ok(Work::CopyPodVolume(volume.clone())),
            Ok(other) => Err(other.into()),
            Err(error) => Err(NoWork::Failed(error)),
        };
        Some(Task { work: self.settle(&subject, work, volumes)?, subject, pods: vec![pod.clone()] })
    }

    async fn ephemeral_method(&self, pod: &Pod, volume: &PodVolume, claim: &str) -> Result<Method> {
        let claims = Objects::new(&self.run.cluster, Kind::Claim, &pod.namespace);
        let claim = claims.get(claim).await?.unwrap_or_default();
        let disk = claims.of(Kind::Volume).get(text(&claim, "spec/volumeName")).await?.unwrap_or_default();
        Ok(self.rules.for_ephemeral(pod, volume, &claim, &disk))
    }

    async fn claim_work(&mut self, claim: Value, pods: &[Pod]) -> Result<Work, NoWork> {
        let mut disk = Value::Null;
        if text(&claim, "status/phase") == "Bound" {
            let disks = Objects::new(&self.run.cluster, Kind::Volume, "");
            disk = disks.require(text(&claim, "spec/volumeName")).await.map_err(NoWork::Failed)?;
        }
        let named = |volume: &&PodVolume| volume.claim.as_deref() == Some(json::name(&claim));
        let uses: Vec<_> = pods.iter().flat_map(|pod| &pod.volumes).filter(named).collect();
        if self.rules.wants_snapshot(&claim, &disk, &uses)
            && let Some(work) = self.disk_work(&claim, &disk).await.map_err(NoWork::Failed)?
        {
            return Ok(work);
        }
        match self.rules.for_claim(&claim, &disk, &uses) {
            Method::Copy => Ok(Work::CopyClaim(claim)),
            Method::Snapshot { demanded } => {
                let driver = text(&disk, "spec/csi/driver");
                self.classes.load(&self.run).await.map_err(NoWork::Failed)?;
                let lack = format!(
                    "driver {driver} has no VolumeSnapshotClass; add one, or use --default-volumes-to-fs-backup"
                );
                match self.classes.choose(&claim, driver).map_err(NoWork::Failed)? {
                    Some(class) => Ok(Work::Snapshot { claim, class }),
                    None if demanded => Err(NoWork::Failed(anyhow!(lack))),
                    None => Err(NoWork::Unsaved(lack)),
                }
            }
            other => Err(other.into()),
        }
    }

    /// Reports and records a volume that gets no work.
    fn settle(&self, subject: &Subject, work: Result<Work, NoWork>, volumes: &mut Vec<Volume>) -> Option<Work> {
        let data = match work {
            Ok(work) => return Some(work),
            Err(NoWork::Failed(error)) => self.failed(subject, &error),
            Err(NoWork::Unsaved(reason)) => {
                remark(&self.run, subject, Outcome::Warning, format!("its data was not saved: {reason}"));
                Data::NotSaved { reason }
            }
            Err(NoWork::Skipped(reason)) => {
                remark(&self.run, subject, Outcome::Skipped, format!("its data was not saved: {reason}"));
                Data::NotSaved { reason: reason.to_owned() }
            }
        };
        volumes.push(Volume { subject: subject.clone(), data });
        None
    }

    fn warn_of_claims_left_out(&self, users: &BTreeMap<Subject, Vec<usize>>) {
        for (subject, indexes) in users.iter().filter(|(subject, _)| !self.claims.contains_key(subject)) {
            let name = subject.key().name;
            if indexes.iter().any(|index| self.pods[*index].volume_of(&name).is_some_and(|volume| volume.opted_in)) {
                let message = "its data was not saved: a pod opts it in, but the claim is not in the backup";
                remark(&self.run, subject, Outcome::Warning, message);
            }
        }
    }
}

enum NoWork {
    Skipped(&'static str),
    Unsaved(String),
    Failed(anyhow::Error),
}

impl From<Method> for NoWork {
    fn from(method: Method) -> Self {
        match method {
            Method::Skip(reason) => Self::Skipped(reason),
            Method::Unsaved(reason) => Self::Unsaved(reason.to_owned()),
            Method::Impossible(reason) => Self::Failed(anyhow!(reason)),
            Method::Copy | Method::Snapshot { .. } => Self::Failed(anyhow!("that method does not apply to it")),
        }
    }
}

fn is_ephemeral_owner(owner: &Value) -> bool {
    owner["apiVersion"] == "v1" && owner["kind"] == "Pod" && owner["controller"] == true
}
