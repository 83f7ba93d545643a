//! The volume side of a backup: note the saved pods and claims, choose a method for each volume, then work through
//! the pods block by block, between their hooks.

mod blocks;
mod disk;
mod files;
mod summary;
mod work;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use self::blocks::{Block, Plan};
use self::disk::Native;
use self::work::{Begun, Worker};
use super::csi::Classes;
use super::mount::{Pod, PodVolume};
use super::objects::{Kind, Objects};
use super::plan::Rules;
use super::policy::Policies;
use super::record::{Data, Subject, Volume};
use super::remark;
use crate::api::{Backup, BackupSpec, ClaimSummary, VolumeCounts};
use crate::archive::ItemKey;
use crate::hook::{BackupHooks, PodHooks};
use crate::json::list;
use crate::kinds::{CLAIMS, PODS};
use crate::run::{Locations, Outcome, Run};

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
    /// The claims of `filesystem` locations. A copy of one would be stored in itself.
    store_claims: BTreeSet<Subject>,
}

pub(crate) struct Saved {
    /// The list of volumes, to be stored beside the archive.
    pub file: Bytes,
    pub status: VolumeCounts,
    pub claims: ClaimSummary,
}

impl Saver {
    /// Fails if the volume policies or the snapshot location cannot be used.
    pub(crate) async fn new(run: &Run, backup: &Backup, locations: &Locations) -> Result<Self> {
        let folders = locations.storage.iter().filter(|it| it.spec.provider.eq_ignore_ascii_case("filesystem"));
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
            store_claims: folders.map(|it| Subject::claim(&run.namespace, &it.spec.object_storage.bucket)).collect(),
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
        let Plan { blocks, mut volumes, choices, twins } = self.plan().await?;
        let worker = Worker::new(&self.run, &self.spec);
        let mut status = VolumeCounts::default();
        blocks.iter().flat_map(|block| &block.tasks).for_each(|task| Worker::count_attempt(task, &mut status));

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
        for (subject, first) in twins {
            let data = volumes.iter().find(|volume| volume.subject == first).map(|volume| volume.data.clone());
            volumes.extend(data.map(|data| Volume { subject, data }));
        }

        let lacks_data = |volume: &&Volume| matches!(volume.data, Data::Unusable { .. } | Data::NotSaved { .. });
        let claims = volumes.iter().filter(|volume| matches!(volume.subject, Subject::Claim { .. }));
        status.claims_without_data = claims.filter(lacks_data).count() as u64;
        volumes.sort_by(|a, b| a.subject.cmp(&b.subject));
        let (claims, all) = summary::summarise(&volumes, &choices);
        all.iter().for_each(|claim| self.run.report.info(format!("claim {claim}")));
        Ok(Saved { file: serde_json::to_vec(&volumes)?.into(), status, claims })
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
}

fn is_ephemeral_owner(owner: &Value) -> bool {
    owner["apiVersion"] == "v1" && owner["kind"] == "Pod" && owner["controller"] == true
}
