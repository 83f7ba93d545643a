//! Loads dumps. One goes only into a pod that this restore brought about, and never over data that was there before.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::Value;

use super::filler::Filler;
use super::pvc_marks::annotate;
use crate::archive::ItemKey;
use crate::cluster::Involved;
use crate::filter::labels_of;
use crate::hook::{Workload, pod_of};
use crate::json;
use crate::kinds::{PODS, PVCS};
use crate::run::Outcome;
use crate::volume::dump::{
    self, AWAITS_DUMP, Command, Found, InPod, LOAD_COMMAND, Target, lasting_volumes, load_command,
};
use crate::volume::record::{Files, VolumeData, VolumeKey};
use crate::volume::workload::{PodExt, PodPhase, PvcExt};
use crate::wait::{Wait, poll};

const START_AGAIN: &str = "restore into another namespace, or delete its workload and PVCs and restore again";

/// A dump, by its names in the source cluster.
#[derive(Clone, Copy)]
struct Saved<'a> {
    key: &'a VolumeKey,
    pod: &'a str,
    file: &'a str,
    data: &'a VolumeData,
}

enum Ending {
    Loaded,
    /// Nothing is lost by that.
    LeftOut(String),
}

impl Filler {
    /// The dumps of a namespace's pods, from the one called `first` on.
    fn dumps<'a>(&'a self, source: &'a str, first: &str) -> impl Iterator<Item = Saved<'a>> + use<'a> {
        let all = self.volumes.range(VolumeKey::dump(source, first, "")..).map_while(move |(key, data)| match key {
            VolumeKey::Dump { namespace, pod, file } if namespace == source => Some(Saved { key, pod, file, data }),
            _ => None,
        });
        all.filter(|saved| !matches!(saved.data, VolumeData::NotSaved { .. }))
    }

    fn dump_of<'a>(&'a self, source: &'a ItemKey) -> Option<Saved<'a>> {
        let first = (source.resource == PODS).then(|| self.dumps(&source.namespace, &source.name).next());
        first.flatten().filter(|saved| saved.pod == source.name)
    }

    /// Takes note of any object of the restore, so that a dump whose pod is not created is reported.
    pub fn note_selected(&self, source: &ItemKey, object: &Value) {
        if let Some(saved) = self.dump_of(source) {
            self.state().dumps.entry(saved.key.clone()).or_default().namespace = json::namespace(object).to_owned();
        }
    }

    /// Readies a pod that is about to be created.
    pub fn mark_if_dumped(&self, source: &ItemKey, pod: &mut Value) {
        if let Some(Saved { data: VolumeData::Files(files), .. }) = self.dump_of(source)
            && load_command(pod).is_some()
        {
            json::set(pod, "metadata/annotations", AWAITS_DUMP, files.snapshot.as_str());
        }
    }

    /// Takes note of an object that the restore has created. A dry run passes the one that it would create.
    pub fn workload_created(&self, source: &ItemKey, resource: &str, live: &Value, owners: &[Value]) {
        let dumps: Vec<_> = match Workload::new(resource, live, owners) {
            None => self.dump_of(source).into_iter().collect(),
            Some(controller) => {
                let is_its_own = |saved: &Saved| {
                    let pod = self.archived(&saved.key.item());
                    !json::list(&pod, "metadata/ownerReferences").is_empty()
                        && controller.selector.matches(&labels_of(&pod))
                };
                self.dumps(&source.namespace, "").filter(is_its_own).collect()
            }
        };
        for saved in &dumps {
            let (namespace, dumped) = (json::namespace(live), self.archived(&saved.key.item()));
            let (load, mut state) = (pod_of(resource, live).as_ref().and_then(load_command), self.state());
            let pvcs = json::list(&dumped, "spec/volumes").iter().filter(|_| load.is_some());
            let paths = pvcs.map(|it| format!("{namespace}/{}", json::text(it, "persistentVolumeClaim/claimName")));
            state.overwritten.extend(paths.filter(|path| self.spec.overwrite_claims.contains(path)));

            let target = state.dumps.entry(saved.key.clone()).or_default();
            target.namespace = namespace.to_owned();
            if resource == PODS {
                (target.pod, target.load) = (Some(json::uid(live).to_owned()), load);
            } else {
                let since = json::text(live, "metadata/creationTimestamp").parse().unwrap_or(jiff::Timestamp::MAX);
                target.controller = Workload::new(resource, live, owners).map(|controller| (controller, since));
                (target.load, target.has_siblings) = (target.load.take().or(load), dumps.len() > 1);
            }
        }
    }

    /// Loads each dump once its pod is Ready, or in a dry run says that it would. `waiting` pods will not start.
    pub async fn load_dumps(&self, waiting: &BTreeSet<ItemKey>) {
        let targets = std::mem::take(&mut self.state().dumps);
        let loads = targets.iter().map(|(key, target)| self.load_and_report(key, target, waiting));
        join_all(loads.collect::<Vec<_>>()).await;
    }

    async fn load_and_report(&self, key: &VolumeKey, target: &Target, waiting: &BTreeSet<ItemKey>) {
        let source = key.item();
        let Some(saved) = self.dump_of(&source) else { return };
        let (pod, report) = (ItemKey::new(PODS, &target.namespace, saved.pod), &self.run.report);
        match Box::pin(self.load_dump(saved, target, waiting.contains(&pod))).await {
            _ if self.run.cancel.is_cancelled() => {}
            Ok(Ending::Loaded) if self.spec.dry_run => {
                report.info(format!("{pod}: its dump would be loaded, unless a volume of it holds older data"));
            }
            Ok(Ending::Loaded) => report.info(format!("{pod}: its dump was loaded")),
            Ok(Ending::LeftOut(why)) => report.item(&pod, Outcome::Warning, format!("its dump was not loaded: {why}")),
            Err(error) => report.item(&pod, Outcome::Error, format!("its dump was not loaded: {error:#}")),
        }
    }

    async fn load_dump(&self, saved: Saved<'_>, target: &Target, is_held_back: bool) -> Result<Ending> {
        if target.pod.is_none() && target.controller.is_none() {
            return self.leave_old_pod(saved, target).await;
        }
        let (files, command) = match (saved.data, &target.load) {
            (VolumeData::Files(files), Some(Ok(command))) => (files, command),
            (VolumeData::Unusable { reason }, _) => bail!("{reason}"),
            (_, Some(Err(mistake))) => bail!("{mistake:#}"),
            _ => return Ok(Ending::LeftOut(format!("the pod has no annotation {LOAD_COMMAND}"))),
        };
        if self.spec.dry_run {
            return Ok(Ending::Loaded);
        }
        ensure!(!is_held_back, "the pod is held back");
        let Some(pod) = self.until_ready(saved, target).await? else { return self.leave_old_pod(saved, target).await };
        self.mark_pod(&pod, Some(&files.snapshot)).await?;
        let ending = match self.older_data(saved, target, &pod).await? {
            Some(why) => Ending::LeftOut(why),
            None => self.feed(saved, files, command, &pod).await.map(|()| Ending::Loaded)?,
        };
        if let Err(error) = self.mark_pod(&pod, None).await {
            let (namespace, name) = (&target.namespace, pod.name_any());
            self.run.report.error(format!("pod {namespace}/{name}: remove its annotation {AWAITS_DUMP}: {error:#}"));
        }
        Ok(ending)
    }

    async fn feed(&self, saved: Saved<'_>, files: &Files, command: &Command, pod: &Pod) -> Result<()> {
        let (namespace, name, uid) =
            (pod.namespace().unwrap_or_default(), pod.name_any(), pod.uid().unwrap_or_default());
        let exec = InPod { run: &self.run, pod: (&namespace, &name), uid: &uid, command };
        dump::load(exec, &self.copier.streams, files, saved.file, &self.password_file).await
    }

    async fn leave_old_pod(&self, saved: Saved<'_>, target: &Target) -> Result<Ending> {
        let live = self.run.workloads.api::<Pod>(&target.namespace).get(saved.pod).await?;
        ensure!(
            !live.is_some_and(|live| live.annotations().contains_key(AWAITS_DUMP)),
            "an earlier restore created the pod and did not load it; {START_AGAIN}; to accept its data as it is, remove \
             its annotation {AWAITS_DUMP}"
        );
        Ok(Ending::LeftOut(format!("this restore did not create the pod; to load it, {START_AGAIN}")))
    }

    /// `None` if the pod turns out to have been there before.
    async fn until_ready(&self, saved: Saved<'_>, target: &Target) -> Result<Option<Pod>> {
        let (cluster, limit) = (&self.run.workloads, self.run.settings.resource_timeout.get());
        let api = &cluster.api::<Pod>(&target.namespace);
        let ready = poll("the pod to be Ready", limit, &self.run.cancel, || async {
            let mut pods = Vec::from_iter(api.get(saved.pod).await?);
            if let Some((controller, _)) = &target.controller {
                pods.extend(api.list(&controller.selector.for_server()).await?);
            }
            Ok(match target.find(saved.pod, &pods) {
                Found::New(pod) if is_ready(pod) => Wait::Done(Some(pod.clone())),
                Found::New(pod) if pod.phase().is_finished() => bail!("the pod has ended"),
                Found::New(pod) if pod.phase() == PodPhase::Running => {
                    Wait::Not("it runs, but is not Ready".to_owned())
                }
                Found::New(pod) => Wait::Not(pod.why_not_running()),
                Found::NotYet => Wait::Not("its controller has not made it".to_owned()),
                Found::Old => Wait::Done(None),
                Found::Never => bail!("the pod is gone, and no other is known to stand for it"),
            })
        })
        .await;
        let pod = if ready.is_err() { api.get(saved.pod).await.ok().flatten() } else { None };
        let about = pod.as_ref().map(Involved::pod_and_pvcs).unwrap_or_default();
        cluster.quoting_events(ready, &about).await
    }

    /// Why a load could destroy data that is newer than the dump. It is an error unless that data is known to be there.
    async fn older_data(&self, saved: Saved<'_>, target: &Target, pod: &Pod) -> Result<Option<String>> {
        for volume in lasting_volumes(pod) {
            let name = volume.pvc.with_context(|| {
                format!(
                    "volume {} is not the pod's own and may hold newer data; load it with `restic dump`",
                    volume.name
                )
            })?;
            let pvc = self.run.workloads.api::<PersistentVolumeClaim>(&target.namespace).require(&name).await?;
            let source = ItemKey::new(PVCS, saved.key.namespace(), &name);
            if self.is_named(&pvc) || self.is_provisioned_anew(&source, &pvc, target) {
                continue;
            }
            let why = format!(
                "PVC {name} has a volume from before this restore, which may hold newer data; to load over that, delete \
                 the workload and restore with --overwrite-claims {}",
                pvc.path()
            );
            ensure!(self.is_original(&source, &pvc) || self.has_data(&source.namespace, &name), why);
            return Ok(Some(why));
        }
        Ok(None)
    }

    fn is_provisioned_anew(&self, source: &ItemKey, pvc: &PersistentVolumeClaim, target: &Target) -> bool {
        let created = self.state().created.get(&VolumeKey::of(pvc)).cloned();
        match (created, &target.controller) {
            (Some(created), _) => created.volume_name().is_empty() || self.disk_snapshot(source).is_some(),
            // A StatefulSet makes the PVCs that were left out of the restore.
            (None, Some((_, since))) => {
                target.pod.is_none() && pvc.creation_timestamp().is_some_and(|time| time.0 >= *since)
            }
            (None, None) => false,
        }
    }

    async fn mark_pod(&self, pod: &Pod, awaits: Option<&str>) -> Result<()> {
        let mark = |live: &mut Pod| {
            if live.metadata.uid == pod.metadata.uid {
                annotate(live, AWAITS_DUMP, awaits);
            }
        };
        let pods = self.run.workloads.api(&pod.namespace().unwrap_or_default());
        Ok(pods.update_if_exists(&pod.name_any(), mark).await?)
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
