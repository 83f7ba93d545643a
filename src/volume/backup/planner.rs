//! Collects the pods and PVCs that a backup saves, and turns them into tasks.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim, Pod};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::disk_snapshot::DiskFinder;
use super::group_planner::GroupPlanner;
use super::guests::Guests;
use super::hook_groups::{HookGroup, HookGroups, disk_identity};
use super::safety::SafetyClaims;
use super::summary::{Choice, report_failure};
use super::task::{Task, Work};
use crate::api::Backup;
use crate::archive::ItemKey;
use crate::hook::PodHooks;
use crate::json;
use crate::run::{Locations, Outcome, Run};
use crate::volume::method::{Method, Policies, Rules, Snapshotter};
use crate::volume::record::{VolumeData, VolumeKey, VolumeRecord};
use crate::volume::report::report_volume;
use crate::volume::snapshot::csi::Classes;
use crate::volume::workload::{AWAITS_DATA, PodSummary, PodVolume, PvcExt, PvcPhase, VolumeSource, may_have_data};

pub(super) struct Planner {
    run: Run,
    pub rules: Rules,
    pub safety: Option<SafetyClaims>,
    classes: Classes,
    volume_groups: GroupPlanner,
    pub disks: Option<DiskFinder>,
    pub guests: Guests,
    /// Only pods with hooks or with volumes that matter are kept.
    pods: Vec<PodSummary>,
    /// By the index in `pods`.
    pod_hooks: BTreeMap<usize, PodHooks>,
    pvcs: BTreeMap<VolumeKey, Box<PersistentVolumeClaim>>,
    /// The PVCs of `filesystem` locations. A copy of one would be stored in itself.
    store_pvcs: BTreeSet<VolumeKey>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub groups: Vec<HookGroup>,
    /// The volumes that get no work.
    pub records: Vec<VolumeRecord>,
    pub choices: BTreeMap<VolumeKey, Choice>,
    /// PVCs whose files are those of another PVC, which is copied for both.
    pub duplicates: Vec<(VolumeKey, VolumeKey)>,
}

/// The work for a PVC.
struct Chosen {
    work: Work,
    /// A disk snapshot beside a file copy.
    also: Option<Work>,
    reason: &'static str,
    /// Set if its files are to be copied, and another PVC could have the same.
    disk: Option<String>,
}

enum NoWork {
    Skipped(&'static str),
    Unsaved(&'static str),
    Failed(anyhow::Error),
}

impl From<Method> for NoWork {
    fn from(method: Method) -> Self {
        match method {
            Method::Skip(reason) => Self::Skipped(reason),
            Method::Unsaved(reason) => Self::Unsaved(reason),
            Method::Impossible(reason) => Self::Failed(anyhow!(reason)),
            Method::Copy(_) | Method::Snapshot(_) | Method::MovedSnapshot(_) | Method::SnapshotAndCopy(_) => {
                Self::Failed(anyhow!("that method does not apply to it"))
            }
        }
    }
}

impl From<anyhow::Error> for NoWork {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl Planner {
    /// Fails if the volume policies or the snapshot location cannot be used.
    pub async fn new(run: &Run, backup: &Backup, locations: &Locations) -> Result<Self> {
        let mut policies = Policies::default();
        if let Some(reference) = &backup.spec.resource_policy {
            let (cluster, namespace) = match &run.tenant {
                Some(tenancy) => (&run.workloads, &tenancy.owner.namespace),
                None => (&run.ark, &run.namespace),
            };
            let read = async {
                let config_map = cluster.api::<ConfigMap>(namespace).require(&reference.name).await?;
                Policies::from_config_map(&config_map)
            };
            policies = read.await.with_context(|| format!("resourcePolicy {namespace}/{}", reference.name))?;
        }
        let folders = locations.storage.iter().filter(|it| it.spec.provider.eq_ignore_ascii_case("filesystem"));
        Ok(Self {
            run: run.clone(),
            rules: Rules::new(&backup.spec, policies),
            safety: SafetyClaims::of(backup),
            classes: Classes::new(run, backup).await?,
            volume_groups: GroupPlanner::new(backup),
            disks: if run.tenant.is_some() { None } else { DiskFinder::new(run, backup).await? },
            guests: Guests::default(),
            pods: Vec::new(),
            pod_hooks: BTreeMap::new(),
            pvcs: BTreeMap::new(),
            store_pvcs: folders.map(|it| VolumeKey::pvc(&run.namespace, &it.spec.object_storage.bucket)).collect(),
        })
    }

    fn parse<K: DeserializeOwned>(&self, key: &ItemKey, object: &Value) -> Option<K> {
        let report = |error: &_| {
            self.run.report.item(
                key,
                Outcome::Error,
                format!("its volume data was not saved: it is malformed: {error}"),
            );
        };
        json::typed(object).inspect_err(report).ok()
    }

    pub fn observe_pod(&mut self, key: &ItemKey, object: &Value, hooks: Option<PodHooks>) {
        let parsed = if may_have_data(object) { self.parse::<Pod>(key, object) } else { None };
        let mut pod = parsed.as_ref().map(PodSummary::new).unwrap_or_default();
        for name in pod.unknown_volumes.iter().filter(|_| self.safety.is_none()) {
            let message = format!("its backup-volumes annotation names {name:?}, which it lacks");
            self.run.report.item(key, Outcome::Error, message);
        }
        let counts = |method: Method| self.safety.is_none() || matches!(method, Method::Copy(_));
        let matters =
            |volume: &PodVolume| volume.pvc.is_some() || self.rules.for_pod_volume(&pod, volume).is_some_and(counts);
        pod.volumes = pod.volumes.iter().filter(|volume| matters(volume)).cloned().collect();
        if hooks.is_some() || !pod.volumes.is_empty() {
            self.pod_hooks.extend(hooks.map(|hooks| (self.pods.len(), hooks)));
            self.pods.push(pod);
        }
    }

    pub fn observe_pvc(&mut self, key: &ItemKey, object: &Value) {
        let Some(pvc) = self.parse::<PersistentVolumeClaim>(key, object) else { return };
        self.pvcs.insert(VolumeKey::of(&pvc), Box::new(pvc.trimmed()));
    }

    /// Leaves every PVC out of the plan. Gives those that are bound.
    pub fn take_pvcs(&mut self) -> Vec<VolumeKey> {
        self.pods.iter_mut().for_each(|pod| pod.volumes.retain(|volume| volume.pvc.is_none()));
        std::mem::take(&mut self.pvcs).into_iter().filter(|(_, pvc)| pvc.is_bound()).map(|(key, _)| key).collect()
    }

    pub async fn plan(mut self) -> Result<Plan> {
        let (mut plan, mut groups) = (Plan::default(), HookGroups::of(&self.pods));
        let mut users: BTreeMap<VolumeKey, Vec<usize>> = BTreeMap::new();
        for (index, pod) in self.pods.iter().enumerate() {
            let group = groups.get(index);
            group.hooks.extend(self.pod_hooks.remove(&index));
            for volume in &pod.volumes {
                match &volume.pvc {
                    Some(pvc) if !volume.is_ephemeral() => {
                        users.entry(VolumeKey::pvc(&pod.namespace, pvc)).or_default().push(index);
                    }
                    Some(pvc) => {
                        // Kubernetes gives a pod no PVC that only happens to have the name.
                        if let Entry::Occupied(saved) = self.pvcs.entry(VolumeKey::pvc(&pod.namespace, pvc))
                            && saved.get().owning_pod() == Some(&pod.uid)
                        {
                            saved.remove();
                        }
                        group.tasks.extend(self.plan_ephemeral(pod, volume, pvc, &mut plan).await);
                    }
                    None => group.tasks.extend(self.plan_pod_volume(pod, volume, &mut plan)),
                }
            }
        }
        self.warn_of_pvcs_left_out(&users);

        let launchers = self.guests.launchers(&self.pods);
        let mut copied = BTreeMap::<String, (VolumeKey, usize)>::new();
        for (own_group, (key, pvc)) in (self.pods.len()..).zip(std::mem::take(&mut self.pvcs)) {
            let users = users.remove(&key).unwrap_or_default();
            let group = users.first().copied().unwrap_or(own_group);
            launchers.get(&key).into_iter().for_each(|launcher| groups.join(group, *launcher));
            let pods: Vec<_> = users.iter().map(|index| self.pods[*index].clone()).collect();
            let label = self.volume_groups.label_of(&pvc);
            let Some(Chosen { work, also, disk, .. }) = self.plan_pvc(&key, pvc, &pods, &mut plan).await? else {
                continue;
            };
            if let Some(label) = label {
                groups.join(group, self.volume_groups.add(&key, label, &work, group));
            }
            groups.get(group).tasks.extend(also.map(|work| Task { key: key.clone(), pods: pods.clone(), work }));
            let Some((first, first_group)) = disk.as_ref().and_then(|disk| copied.get(disk)) else {
                copied.extend(disk.map(|disk| (disk, (key.clone(), group))));
                groups.get(group).tasks.push(Task { key, pods, work });
                continue;
            };
            groups.join(group, *first_group);
            if let Some(copy) = groups
                .get(group)
                .tasks
                .iter_mut()
                .find(|task| task.key == *first && matches!(task.work, Work::CopyPvc(_)))
            {
                copy.pods.extend(pods);
            }
            if let Some(choice) = plan.choices.get_mut(&key) {
                choice.reason = format!("it shares the files of {first}");
            }
            plan.duplicates.push((key, first.clone()));
        }
        let mut groups = groups.into_list();
        self.volume_groups.assign(&self.run, &mut groups, &mut plan.choices).await;
        Ok(Plan { groups, ..plan })
    }

    async fn plan_pvc(
        &mut self,
        key: &VolumeKey,
        pvc: Box<PersistentVolumeClaim>,
        pods: &[PodSummary],
        plan: &mut Plan,
    ) -> Result<Option<Chosen>> {
        let had_data = pvc.is_bound() || pvc.phase() == Some(PvcPhase::Lost);
        let (is_incomplete, name) = (pvc.awaits_data().is_some(), pvc.path());
        let cancel = self.run.cancel.clone();
        let chosen = Box::pin(self.choose_for_pvc(key, pvc, pods));
        let chosen = cancel.run_until_cancelled(chosen).await.context("the run was cancelled")?;
        if had_data {
            let from_snapshot = matches!(chosen, Ok(Chosen { work: Work::CsiSnapshot { .. }, .. }));
            let reason = chosen.as_ref().map_or("", |chosen| chosen.reason).to_owned();
            plan.choices.insert(key.clone(), Choice { name, from_snapshot, reason });
        }
        let chosen = self.record_if_no_work(key, chosen, plan);
        if chosen.is_some() && is_incomplete && self.safety.is_none() {
            let advice = format!("finish that restore, or accept the PVC by removing its annotation {AWAITS_DATA}");
            report_volume(&self.run, key, Outcome::Error, format!("a restore left it empty or half filled; {advice}"));
        }
        Ok(chosen)
    }

    async fn choose_for_pvc(
        &mut self,
        key: &VolumeKey,
        pvc: Box<PersistentVolumeClaim>,
        pods: &[PodSummary],
    ) -> Result<Chosen, NoWork> {
        if self.store_pvcs.contains(key) {
            return Err(NoWork::Skipped("it is a storage location"));
        }
        let pv = self.bound_pv(&pvc).await?;
        let source = pv.as_ref().map(VolumeSource::of_pv);
        let uses: Vec<_> = pods.iter().flat_map(|pod| &pod.volumes).filter(|it| it.pvc == pvc.metadata.name).collect();
        let (mut class, mut disk) = (None, None);
        if self.rules.wants_snapshot(&pvc, source.as_ref(), &uses) {
            class = self.classes.for_pvc(&self.run.ark, &pvc, source.as_ref()).await?;
            if let (None, Some(disks), Some(pv)) = (&class, &self.disks, &pv) {
                disk = disks.find(pv).await?.map(Box::new);
            }
        }
        let by = match (&class, &disk) {
            (Some(_), _) => Snapshotter::Csi,
            (None, Some(_)) => Snapshotter::Plugin,
            (None, None) => Snapshotter::None,
        };
        let method = match &self.safety {
            Some(claims) => claims.method(&pvc),
            None => self.rules.for_pvc(&pvc, source.as_ref(), &uses, by),
        };
        let moves = matches!(method, Method::MovedSnapshot(_));
        let (work, also, reason) = match (method, class, disk) {
            (Method::Copy(reason), ..) => (Work::CopyPvc(pvc), None, reason),
            (Method::SnapshotAndCopy(reason), _, Some(disk)) => {
                (Work::CopyPvc(pvc), Some(Work::DiskSnapshot { disk, moves }), reason)
            }
            (Method::Snapshot(reason) | Method::MovedSnapshot(reason), Some(class), _) => {
                (Work::CsiSnapshot { pvc, class, moves, group: None }, None, reason)
            }
            (Method::Snapshot(reason) | Method::MovedSnapshot(reason), None, Some(disk)) => {
                (Work::DiskSnapshot { disk, moves }, None, reason)
            }
            (other, ..) => return Err(other.into()),
        };
        let disk = pv.as_ref().filter(|_| matches!(work, Work::CopyPvc(_))).and_then(disk_identity);
        Ok(Chosen { work, also, reason, disk })
    }

    async fn bound_pv(&self, pvc: &PersistentVolumeClaim) -> Result<Option<PersistentVolume>> {
        if !pvc.is_bound() {
            return Ok(None);
        }
        Ok(Some(self.run.ark.api_all().require(pvc.volume_name()).await?))
    }

    fn plan_pod_volume(&self, pod: &PodSummary, volume: &PodVolume, plan: &mut Plan) -> Option<Task> {
        let key = VolumeKey::pod_volume(&pod.namespace, &pod.name, &volume.name);
        let work = match self.rules.for_pod_volume(pod, volume)? {
            Method::Copy(_) => Ok(Work::CopyPodVolume(Box::new(volume.clone()))),
            other => Err(other.into()),
        };
        Some(Task { work: self.record_if_no_work(&key, work, plan)?, key, pods: vec![pod.clone()] })
    }

    /// A generic ephemeral volume is recorded under its pod, with which it is restored, and counted as a PVC.
    async fn plan_ephemeral(&self, pod: &PodSummary, volume: &PodVolume, name: &str, plan: &mut Plan) -> Option<Task> {
        let key = VolumeKey::pod_volume(&pod.namespace, &pod.name, &volume.name);
        let read = async {
            let pvc = self.run.workloads.api::<PersistentVolumeClaim>(&pod.namespace).get(name).await?;
            let pvc = Box::new(pvc.filter(|pvc| pvc.owning_pod() == Some(&pod.uid)).unwrap_or_default());
            let source = self.bound_pv(&pvc).await?.as_ref().map(VolumeSource::of_pv);
            Ok((self.rules.for_ephemeral(pod, volume, &pvc, source.as_ref()), pvc))
        };
        let read = self.run.until_cancelled(Box::pin(read)).await;
        if !matches!(&read, Ok((_, pvc)) if !pvc.is_bound()) {
            let reason = if let Ok((Method::Copy(_), _)) = read { "it is a generic ephemeral volume" } else { "" };
            let name = format!("{}/{name}", pod.namespace);
            plan.choices.insert(key.clone(), Choice { name, from_snapshot: false, reason: reason.to_owned() });
        }
        let work = match read {
            Ok((Method::Copy(_), _)) if pod.is_running() && volume.mounted => {
                Ok(Work::CopyPodVolume(Box::new(volume.clone())))
            }
            // A helper pod can mount it like any other PVC.
            Ok((Method::Copy(_), pvc)) => Ok(Work::CopyPvc(pvc)),
            Ok((other, _)) => Err(other.into()),
            Err(error) => Err(error.into()),
        };
        Some(Task { work: self.record_if_no_work(&key, work, plan)?, key, pods: vec![pod.clone()] })
    }

    /// Reports and records a volume that gets no work.
    fn record_if_no_work<T>(&self, key: &VolumeKey, work: Result<T, NoWork>, plan: &mut Plan) -> Option<T> {
        let not_saved = |outcome, reason: &str| {
            report_volume(&self.run, key, outcome, format!("its data was not saved: {reason}"));
            VolumeData::NotSaved { reason: reason.to_owned() }
        };
        let data = match work {
            Ok(work) => return Some(work),
            Err(NoWork::Failed(error)) => report_failure(&self.run, key, &error),
            Err(NoWork::Unsaved(reason)) => not_saved(Outcome::Warning, reason),
            Err(NoWork::Skipped(reason)) => not_saved(Outcome::Skipped, reason),
        };
        plan.records.push(VolumeRecord::new(key.clone(), data));
        None
    }

    fn warn_of_pvcs_left_out(&self, users: &BTreeMap<VolumeKey, Vec<usize>>) {
        for (key, indexes) in users.iter().filter(|(key, _)| !self.pvcs.contains_key(key)) {
            let name = key.item().name;
            if indexes.iter().any(|index| self.pods[*index].volume_of(&name).is_some_and(|volume| volume.opted_in)) {
                let message = "its data was not saved: a pod opts it in, but the PVC is not in the backup";
                report_volume(&self.run, key, Outcome::Warning, message);
            }
        }
    }
}
