//! Saves the dumps that pods ask for, and warns of the databases that have nothing to make their files consistent.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::file_copy::FileCopier;
use super::summary::{LISTED, report_failure};
use super::task::{Task, Work};
use crate::api::{SavedDump, VolumeCounts};
use crate::archive::ItemKey;
use crate::json;
use crate::kinds::PODS;
use crate::run::{Outcome, Run};
use crate::volume::dump::{self, AWAITS_DUMP, Database, Dump, InPod, stray_annotation};
use crate::volume::record::{Files, VolumeData, VolumeKey, VolumeRecord};
use crate::volume::report::report_volume;
use crate::volume::repository_access::NEEDS_BUILT_IN_STORE;
use crate::volume::workload::PodPhase;

/// Streams have a lower limit of their own.
const IN_FLIGHT: usize = 8;

struct Request {
    pod: ItemKey,
    uid: String,
    phase: PodPhase,
    awaits_dump: bool,
    dump: Dump,
}

#[derive(Default)]
pub(super) struct Dumps {
    requests: Vec<Request>,
    /// Those with neither a dump nor a hook, by their pods.
    databases: BTreeMap<ItemKey, Database>,
}

impl Dumps {
    pub fn observe_pod(&mut self, run: &Run, key: &ItemKey, pod: &Value, has_hooks: bool) {
        let Some(dump) = Dump::of(pod) else {
            stray_annotation(pod).into_iter().for_each(|mistake| run.report.item(key, Outcome::Warning, mistake));
            self.databases.extend(Database::of(pod).filter(|_| !has_hooks).map(|database| (key.clone(), database)));
            return;
        };
        let request = Request {
            pod: key.clone(),
            uid: json::uid(pod).to_owned(),
            phase: json::text(pod, "status/phase").parse().unwrap_or_default(),
            awaits_dump: json::annotation(pod, AWAITS_DUMP).is_some(),
            dump,
        };
        let owner = request.dump.once_for.as_ref();
        match owner.and_then(|owner| self.requests.iter_mut().find(|it| it.dump.once_for.as_ref() == Some(owner))) {
            Some(other) if other.phase != PodPhase::Running && request.phase == PodPhase::Running => *other = request,
            Some(_) => {}
            None => self.requests.push(request),
        }
    }

    /// The dumps that would be tried. Reports those that cannot be, as [`save`](Self::save) does.
    pub fn preview(&self, run: &Run) -> impl Iterator<Item = VolumeKey> {
        self.requests.iter().filter(|request| !request.phase.is_finished()).filter_map(|request| {
            let key = request.key();
            request.command(run).map_err(|error| report_failure(run, &key, &error)).ok().map(|_| key)
        })
    }

    /// Call it while no hook has a database frozen. A dump's failure is reported and recorded.
    pub async fn save(&self, run: &Run, copier: &FileCopier, counts: &mut VolumeCounts) -> Vec<VolumeRecord> {
        let saves: Vec<_> = self.requests.iter().map(|request| request.record(run, copier)).collect();
        let records: Vec<_> = stream::iter(saves).buffer_unordered(IN_FLIGHT).collect().await;
        for VolumeRecord { data, .. } in &records {
            counts.dumps_attempted += u64::from(!matches!(data, VolumeData::NotSaved { .. }));
            counts.dumps_completed += u64::from(matches!(data, VolumeData::Files(_)));
        }
        records
    }

    /// Warns once for each database whose files `task` has copied from its live volume.
    pub fn warn_of_live_copy(&mut self, run: &Run, task: &Task) {
        for pod in &task.pods {
            let volume = match &task.work {
                Work::CopyPodVolume(volume) => Some(&**volume),
                Work::CopyPvc(pvc) => pvc.metadata.name.as_ref().and_then(|name| pod.volume_of(name)),
                _ => None,
            };
            let key = ItemKey::new(PODS, &pod.namespace, &pod.name);
            if let Some((database, volume)) = self.databases.get(&key).zip(volume)
                && database.volumes.contains(&volume.name)
            {
                run.report.item(&key, Outcome::Warning, database.warning(&volume.name));
                self.databases.remove(&key);
            }
        }
    }
}

impl Request {
    fn key(&self) -> VolumeKey {
        VolumeKey::dump(&self.pod.namespace, &self.pod.name, &self.dump.file)
    }

    async fn record(&self, run: &Run, copier: &FileCopier) -> VolumeRecord {
        let key = self.key();
        let data = if self.phase.is_finished() {
            report_volume(run, &key, Outcome::Skipped, "its pod has finished");
            VolumeData::NotSaved { reason: "its pod has finished".to_owned() }
        } else {
            let saved = Box::pin(self.save(run, copier, &key)).await;
            saved.map_or_else(|error| report_failure(run, &key, &error), VolumeData::Files)
        };
        VolumeRecord::new(key, data)
    }

    /// Fails on whatever keeps it from being run.
    fn command(&self, run: &Run) -> Result<&dump::Command> {
        let command = self.dump.command.as_ref().map_err(|mistake| anyhow!("{mistake:#}"))?;
        ensure!(!run.store.through_plugin(), NEEDS_BUILT_IN_STORE);
        ensure!(self.phase == PodPhase::Running, "its pod is not running; start it, or leave it out of the backup");
        ensure!(
            !self.awaits_dump,
            "a restore has not loaded its last dump; to accept its data as it is, remove the pod's annotation {AWAITS_DUMP}"
        );
        Ok(command)
    }

    async fn save(&self, run: &Run, copier: &FileCopier, key: &VolumeKey) -> Result<Files> {
        let ItemKey { namespace, name, .. } = &self.pod;
        let exec = InPod { run, pod: (namespace, name), uid: &self.uid, command: self.command(run)? };
        let repository = copier.repository(namespace).await?;
        let files = dump::save(exec, copier.streams(), &repository, key, &self.dump.file).await?;
        copier.register(&repository).await;
        Ok(files)
    }
}

/// The saved dumps, for the backup's status.
pub(super) fn summarise_dumps(records: &[VolumeRecord]) -> Vec<SavedDump> {
    let describe = |record: &VolumeRecord| match (&record.key, &record.data) {
        (VolumeKey::Dump { namespace, pod, file }, VolumeData::Files(files)) => Some(SavedDump {
            pod: format!("{namespace}/{pod}"),
            file: file.clone(),
            bytes: files.bytes,
            snapshot_id: files.snapshot.clone(),
        }),
        _ => None,
    };
    records.iter().filter_map(describe).take(LISTED).collect()
}
