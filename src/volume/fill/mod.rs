//! The volume side of a restore. The pipeline creates the objects and tells the [`Filler`], which puts the data in:
//! claims before any workload exists, and a pod's own volumes while an init container holds the pod back.

mod claims;
mod holders;
mod left_out;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use serde_json::Value;

pub(crate) use self::claims::AWAITS_DATA;
use self::claims::Waiting;
use super::copy::{Copier, failed_files};
use super::holder::{Holder, why_not_running};
use super::ledger::Ledger;
use super::mount::{Pod, PodVolume};
use super::objects::{Kind, Objects};
use super::record::{Data, Files, Subject};
use super::{NEEDS_BUILT_IN_STORE, NEEDS_SERVER, gate, remark};
use crate::api::{PodVolumeRestoreSpec, Restore, RestoreSpec};
use crate::archive::{ItemKey, Reader};
use crate::json;
use crate::run::{Outcome, Run};
use crate::store::StoredBackup;
use crate::threads::lock;
use crate::wait::{Wait, poll};

pub(crate) struct Filler {
    run: Run,
    spec: RestoreSpec,
    backup_name: String,
    archive: Reader,
    /// By the names in the source cluster. Empty under `restorePVs: false`.
    volumes: BTreeMap<Subject, Data>,
    password_file: String,
    copier: Copier,
    state: Mutex<State>,
}

/// Everything here goes by the names in the target cluster.
#[derive(Default)]
struct State {
    to_fill: Vec<Waiting<Files>>,
    to_provision: Vec<Waiting<super::record::CsiSnapshot>>,
    provisioning: Vec<Value>,
    /// Claims that this restore made. A holder may mount them without taking them from anybody.
    created: BTreeMap<Subject, Value>,
    /// Claims that are empty or half filled, and that no workload may start on.
    incomplete: BTreeSet<Subject>,
    /// This restore's claims that lacked their data when it came to them.
    awaiting: BTreeSet<Subject>,
    /// Claims that an earlier restore left incomplete, and that this one hands to their workloads as they are.
    abandoned: Vec<Subject>,
    /// Claims that the restored pods mount.
    mounted: BTreeSet<Subject>,
    /// The entries of `overwriteClaims` that matched a claim.
    overwritten: BTreeSet<String>,
    gated: Vec<(Pod, Vec<(String, Files)>)>,
}

impl Filler {
    /// Only reads, so a dry run may call it.
    pub(crate) async fn new(run: &Run, restore: &Restore, backup: &StoredBackup, archive: &Reader) -> Result<Self> {
        let mut volumes = BTreeMap::new();
        // A Job can store no plan in a read-only location, so the command line works it out again. The Job has movers.
        let for_a_job = restore.spec.dry_run && run.store.read_only();
        if restore.spec.restore_pvs != Some(false) {
            let stored = super::stored_volumes(backup, Some(archive)).await;
            for volume in stored.context("to restore the objects alone, use --restore-volumes=false")? {
                let data = match volume.data {
                    Data::Files(_) if run.direct && !for_a_job => Data::Unusable { reason: NEEDS_SERVER.into() },
                    Data::Files(_) if run.store.through_plugin() => {
                        Data::Unusable { reason: NEEDS_BUILT_IN_STORE.into() }
                    }
                    data => data,
                };
                volumes.insert(volume.subject, data);
            }
        }
        let backup_name = backup.backup.metadata.name.clone().unwrap_or_default();
        Ok(Self {
            run: run.clone(),
            spec: restore.spec.clone(),
            password_file: Ledger::new(&run.store, &backup_name, backup.attempt()).password_file(),
            backup_name,
            archive: archive.clone(),
            volumes,
            copier: Copier::new(run, Kind::PodVolumeRestore),
            state: Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The saved data of an archived pod's own volumes, by volume name.
    fn data_of_pod<'a>(&'a self, source: &'a ItemKey) -> impl Iterator<Item = (&'a str, &'a Data)> {
        self.volumes.range(Subject::pod_volume(&source.namespace, &source.name, "")..).map_while(|entry| match entry {
            (Subject::PodVolume { namespace, pod, volume }, data)
                if *namespace == source.namespace && *pod == source.name =>
            {
                Some((volume.as_str(), data))
            }
            _ => None,
        })
    }

    /// Readies a pod that is about to be created. Call it last, so that its init container comes first.
    pub(crate) fn prepare_pod(&self, source: &ItemKey, pod: &mut Value) {
        let fillable =
            |(name, data): (&str, &Data)| matches!(data, Data::Files(_)) && own_volume(&Pod::new(pod), name).is_some();
        if self.data_of_pod(source).any(fillable) {
            gate::add(pod, &self.run.settings.image, &self.run.uid);
        }
    }

    pub(crate) fn pod_created(&self, source: &ItemKey, live: &Value) {
        let pod = Pod::new(live);
        let mut wanted = Vec::new();
        for (name, data) in self.data_of_pod(source) {
            let subject = Subject::pod_volume(&pod.namespace, &pod.name, name);
            match data {
                Data::Files(files) if own_volume(&pod, name).is_some() => wanted.push((name.to_owned(), files.clone())),
                Data::NotSaved { .. } => {}
                Data::Unusable { reason } => self.fail(&subject, reason),
                _ => self.fail(&subject, "only claims and mounted emptyDir volumes can be filled"),
            }
        }
        if !wanted.is_empty() {
            self.state().gated.push((pod, wanted));
        }
    }

    /// Fills the volumes of the pods that were held back and lets them start, and waits for snapshots' claims.
    pub(crate) async fn finish(&self) {
        let (gated, provisioning) = {
            let mut state = self.state();
            (std::mem::take(&mut state.gated), std::mem::take(&mut state.provisioning))
        };
        let pods: Vec<_> = gated.iter().map(|(pod, wanted)| self.fill_pod(pod, wanted)).collect();
        let claims: Vec<_> = provisioning.iter().map(|claim| self.await_provisioning(claim)).collect();
        tokio::join!(join_all(pods), join_all(claims));
        let state = self.state();
        for claim in self.spec.overwrite_claims.iter().filter(|claim| !state.overwritten.contains(*claim)) {
            if !self.run.cancel.is_cancelled() {
                self.run
                    .report
                    .error(format!("overwriteClaims names {claim}, but this restore has no copied files for it"));
            }
        }
    }

    async fn fill_pod(&self, pod: &Pod, wanted: &[(String, Files)]) {
        let pods = Objects::new(&self.run.cluster, Kind::Pod, &pod.namespace);
        let awaited = format!("pod {} to mount it", pod.name);
        let waiting = poll(&awaited, Holder::limit(&self.run), &self.run.cancel, || async {
            let Some(live) = pods.get(&pod.name).await?.filter(|live| json::uid(live) == pod.uid) else {
                bail!("pod {} was deleted", pod.name);
            };
            Ok(if gate::is_waiting(&live) { Wait::Done(Pod::new(&live)) } else { Wait::Not(why_not_running(&live)) })
        });
        let waiting = waiting.await;
        for (name, files) in wanted {
            let subject = Subject::pod_volume(&pod.namespace, &pod.name, name);
            match &waiting {
                Ok(pod) => drop(self.copy(&subject, pod, own_volume(pod, name), files, false).await),
                Err(error) => self.fail(&subject, format_args!("{error:#}")),
            }
        }
        // These volumes start empty whenever the pod is replaced, so it is better off running than stuck.
        if let Err(error) = gate::open(&pods, &pod.name).await {
            self.run.report.error(format!(
                "pod {}/{} still waits for {}: {error:#}",
                pod.namespace,
                pod.name,
                gate::READY
            ));
        }
    }

    fn fail(&self, subject: &Subject, why: impl std::fmt::Display) {
        remark(&self.run, subject, Outcome::Error, format!("its data was not restored: {why}"));
    }

    /// Reports what went wrong, and returns whether all of the snapshot is in place.
    async fn copy(
        &self,
        subject: &Subject,
        pod: &Pod,
        volume: Option<&PodVolume>,
        files: &Files,
        replace: bool,
    ) -> bool {
        let limit: Duration = self.run.settings.restic_timeout.get();
        let copied = async {
            let spec = PodVolumeRestoreSpec {
                copy: self
                    .copier
                    .locate(pod, volume.context("its pod does not mount it")?, &files.repository, limit)
                    .await?,
                snapshot_id: files.snapshot.clone(),
                source_namespace: files.repository.rsplit('/').next().unwrap_or_default().to_owned(),
                password_file: if self.run.store.encrypted() { self.password_file.clone() } else { String::new() },
                replace,
                sparse: self.spec.uploader_config.as_ref().and_then(|config| config.write_sparse_files) != Some(false),
            };
            self.copier.copy(pod, spec, limit).await
        };
        let status = match copied.await {
            Ok(status) => status,
            Err(error) => {
                self.fail(subject, format_args!("{error:#}"));
                return false;
            }
        };
        let lost = (files.missing_files > 0)
            .then(|| format!("{} files are missing, as the backup could not read them", files.missing_files));
        for failure in failed_files(&status, "restore").into_iter().chain(lost) {
            remark(&self.run, subject, Outcome::Error, failure);
        }
        self.run
            .report
            .info(format!("{subject}: restored {} bytes from snapshot {}", status.progress.bytes_done, files.snapshot));
        status.failed_file_count == 0
    }
}

fn own_volume<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodVolume> {
    pod.volumes.iter().find(|volume| volume.name == name && volume.is_private() && volume.mounted)
}
