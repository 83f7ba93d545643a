//! Chooses each volume's method, and groups the work into blocks: the pods that pause together, and their volumes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::Saver;
use super::summary::Choice;
use super::work::{Task, Work};
use crate::hook::PodHooks;
use crate::json::{self, text};
use crate::run::Outcome;
use crate::volume::mount::{Pod, PodVolume};
use crate::volume::objects::{Kind, Objects};
use crate::volume::plan::{self, Method, Snapshotter};
use crate::volume::record::{Data, Subject, Volume};
use crate::volume::{AWAITS_DATA, remark};

#[derive(Default)]
pub(super) struct Block {
    pub(super) hooks: Vec<PodHooks>,
    pub(super) tasks: Vec<Task>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) blocks: Vec<Block>,
    /// The volumes that get no work.
    pub(super) volumes: Vec<Volume>,
    pub(super) choices: BTreeMap<Subject, Choice>,
    /// Claims whose files are those of another claim, which is copied for both.
    pub(super) twins: Vec<(Subject, Subject)>,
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
            Method::Copy(_) | Method::Snapshot(_) | Method::MovedSnapshot(_) => {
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

/// Blocks by number. One that has been joined to another goes by that one's number.
#[derive(Default)]
struct Numbered {
    blocks: BTreeMap<usize, Block>,
    joined: BTreeMap<usize, usize>,
}

impl Numbered {
    fn resolve(&self, mut number: usize) -> usize {
        while let Some(next) = self.joined.get(&number) {
            number = *next;
        }
        number
    }

    fn get(&mut self, number: usize) -> &mut Block {
        self.blocks.entry(self.resolve(number)).or_default()
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.resolve(one), self.resolve(other));
        if one != other {
            let Block { hooks, tasks } = self.blocks.remove(&one.max(other)).unwrap_or_default();
            self.joined.insert(one.max(other), one.min(other));
            self.get(one).hooks.extend(hooks);
            self.get(one).tasks.extend(tasks);
        }
    }
}

impl Saver {
    pub(super) async fn plan(&mut self) -> Result<Plan> {
        let (numbers, mut plan, mut blocks) = (plan::blocks(&self.pods), Plan::default(), Numbered::default());
        let mut users: BTreeMap<Subject, Vec<usize>> = BTreeMap::new();
        for (index, pod) in self.pods.iter().enumerate() {
            let block = blocks.get(numbers[index]);
            block.hooks.extend(self.pod_hooks.remove(&index));
            for volume in &pod.volumes {
                match &volume.claim {
                    Some(claim) if volume.source.is_null() => {
                        users.entry(Subject::claim(&pod.namespace, claim)).or_default().push(index);
                    }
                    _ => block.tasks.extend(self.pod_volume_task(pod, volume, &mut plan).await),
                }
            }
        }
        self.warn_of_claims_left_out(&users);

        let mut copied = BTreeMap::<String, (Subject, usize)>::new();
        for (lone, (subject, claim)) in (self.pods.len()..).zip(std::mem::take(&mut self.claims)) {
            let users = users.remove(&subject).unwrap_or_default();
            let number = users.first().map_or(lone, |first| numbers[*first]);
            let pods: Vec<_> = users.iter().map(|index| self.pods[*index].clone()).collect();
            let Some((work, disk)) = self.plan_claim(&subject, claim, &pods, &mut plan).await? else { continue };
            let Some((first, first_number)) = disk.as_ref().and_then(|disk| copied.get(disk)) else {
                copied.extend(disk.map(|disk| (disk, (subject.clone(), number))));
                blocks.get(number).tasks.push(Task { subject, pods, work });
                continue;
            };
            blocks.join(number, *first_number);
            let copy = blocks.get(number).tasks.iter_mut().find(|task| task.subject == *first);
            copy.into_iter().for_each(|copy| copy.pods.extend(pods.clone()));
            plan.choices.insert(
                subject.clone(),
                Choice { from_snapshot: false, reason: format!("it shares the files of {first}") },
            );
            plan.twins.push((subject, first.clone()));
        }
        Ok(Plan { blocks: blocks.blocks.into_values().collect(), ..plan })
    }

    /// Gives the identity of the disk too, if its files are to be copied and another claim could have the same.
    async fn plan_claim(
        &mut self,
        subject: &Subject,
        claim: Value,
        pods: &[Pod],
        plan: &mut Plan,
    ) -> Result<Option<(Work, Option<String>)>> {
        let (is_bound, is_incomplete) =
            (text(&claim, "status/phase") == "Bound", json::annotation(&claim, AWAITS_DATA).is_some());
        let cancel = self.run.cancel.clone();
        let chosen =
            cancel.run_until_cancelled(self.claim_work(subject, claim, pods)).await.context("the run was cancelled")?;
        let (from_snapshot, reason) =
            chosen.as_ref().map_or((false, ""), |(work, reason, _)| (matches!(work, Work::Snapshot { .. }), reason));
        plan.choices.extend(is_bound.then(|| (subject.clone(), Choice { from_snapshot, reason: reason.to_owned() })));
        let Some((work, _, disk)) = self.settle(subject, chosen, plan) else { return Ok(None) };
        if is_incomplete {
            let advice = format!("finish that restore, or accept the claim by removing its annotation {AWAITS_DATA}");
            remark(&self.run, subject, Outcome::Error, format!("a restore left it empty or half filled; {advice}"));
        }
        let disk = plan::disk_identity(&disk).filter(|_| matches!(work, Work::CopyClaim(_)));
        Ok(Some((work, disk)))
    }

    async fn pod_volume_task(&self, pod: &Pod, volume: &PodVolume, plan: &mut Plan) -> Option<Task> {
        let subject = Subject::pod_volume(&pod.namespace, &pod.name, &volume.name);
        let method = match &volume.claim {
            Some(claim) => self.run.until_cancelled(self.ephemeral_method(pod, volume, claim)).await,
            None => Ok(self.rules.for_pod_volume(pod, volume)?),
        };
        let work = match method {
            Ok(Method::Copy(_)) => Ok(Work::CopyPodVolume(volume.clone())),
            Ok(other) => Err(other.into()),
            Err(error) => Err(error.into()),
        };
        Some(Task { work: self.settle(&subject, work, plan)?, subject, pods: vec![pod.clone()] })
    }

    async fn ephemeral_method(&self, pod: &Pod, volume: &PodVolume, claim: &str) -> Result<Method> {
        let claims = Objects::new(&self.run.cluster, Kind::Claim, &pod.namespace);
        let claim = claims.get(claim).await?.unwrap_or_default();
        let disk = claims.of(Kind::Volume).get(text(&claim, "spec/volumeName")).await?.unwrap_or_default();
        Ok(self.rules.for_ephemeral(pod, volume, &claim, &disk))
    }

    /// Gives the reason for the work, and the claim's volume.
    async fn claim_work(
        &mut self,
        subject: &Subject,
        claim: Value,
        pods: &[Pod],
    ) -> Result<(Work, &'static str, Value), NoWork> {
        if self.store_claims.contains(subject) {
            return Err(NoWork::Skipped("it is a storage location"));
        }
        let mut disk = Value::Null;
        if text(&claim, "status/phase") == "Bound" {
            disk = Objects::new(&self.run.cluster, Kind::Volume, "").require(text(&claim, "spec/volumeName")).await?;
        }
        let named = |volume: &&PodVolume| volume.claim.as_deref() == Some(json::name(&claim));
        let uses: Vec<_> = pods.iter().flat_map(|pod| &pod.volumes).filter(named).collect();
        let (mut class, mut by_plugin) = (None, None);
        if self.rules.wants_snapshot(&claim, &disk, &uses) {
            class = self.classes.for_claim(&self.run.cluster, &claim, &disk).await?;
            by_plugin = if class.is_none() { self.disk_work(&disk).await? } else { None };
        }
        let by = match (&class, &by_plugin) {
            (Some(_), _) => Snapshotter::Csi,
            (None, Some(_)) => Snapshotter::Plugin,
            (None, None) => Snapshotter::None,
        };
        let method = self.rules.for_claim(&claim, &disk, &uses, by);
        let moves = matches!(method, Method::MovedSnapshot(_));
        match (method, class, by_plugin) {
            (Method::Copy(why), ..) => Ok((Work::CopyClaim(claim), why, disk)),
            (Method::Snapshot(why) | Method::MovedSnapshot(why), Some(class), _) => {
                Ok((Work::Snapshot { claim, class, moves }, why, disk))
            }
            (Method::Snapshot(why) | Method::MovedSnapshot(why), None, Some((native, tags))) => {
                Ok((Work::Disk { disk: Box::new(native), tags, moves }, why, disk))
            }
            (other, ..) => Err(other.into()),
        }
    }

    /// Reports and records a volume that gets no work.
    fn settle<T>(&self, subject: &Subject, work: Result<T, NoWork>, plan: &mut Plan) -> Option<T> {
        let not_saved = |outcome, reason: &str| {
            remark(&self.run, subject, outcome, format!("its data was not saved: {reason}"));
            Data::NotSaved { reason: reason.to_owned() }
        };
        let data = match work {
            Ok(work) => return Some(work),
            Err(NoWork::Failed(error)) => self.failed(subject, &error),
            Err(NoWork::Unsaved(reason)) => not_saved(Outcome::Warning, reason),
            Err(NoWork::Skipped(reason)) => not_saved(Outcome::Skipped, reason),
        };
        plan.volumes.push(Volume { subject: subject.clone(), data });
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
