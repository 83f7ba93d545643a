//! Fills a pod's own volumes, while an init container holds the pod back. It starts only if they are all filled.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use serde_json::Value;

use super::plan::Fill;
use super::{Filler, Target};
use crate::archive::ItemKey;
use crate::cluster::Involved;
use crate::json;
use crate::kinds::PODS;
use crate::run::{Outcome, Settings};
use crate::volume::holder::{Holder, why_not_running};
use crate::volume::lease::Lease;
use crate::volume::limit_range::Bounds;
use crate::volume::mount::{Pod, PodVolume};
use crate::volume::objects::{Kind, Objects};
use crate::volume::record::{Data, Files, Subject};
use crate::volume::{gate, remark};
use crate::wait::{Wait, poll};

/// A pod that waits for its volumes, and their files by volume name.
pub(super) struct Gated {
    pod: Pod,
    volumes: Vec<(String, Files)>,
}

impl Filler {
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

    pub(crate) fn has_pod_data(&self) -> bool {
        self.volumes.keys().any(|subject| matches!(subject, Subject::PodVolume { .. }))
    }

    /// One of a pod's own volumes that was to be saved and cannot be restored, and why.
    pub(crate) fn unfillable_volume(&self, source: &ItemKey, pod: &Value) -> Option<String> {
        let pod = Pod::new(pod);
        self.data_of_pod(source).find_map(|(name, data)| {
            let volume = pod.volumes.iter().find(|volume| volume.name == name)?;
            match data {
                // A share or a host's folder does not start empty.
                _ if !(volume.is_private() && volume.mounted) => None,
                Data::Unusable { reason } => {
                    Some(format!("volume {name} of pod {} cannot be restored: {reason}", pod.name))
                }
                _ => None,
            }
        })
    }

    /// Readies a pod that is about to be created. Call it last, so that its init container comes first.
    pub(crate) async fn prepare_pod(&self, source: &ItemKey, pod: &mut Value) -> Result<()> {
        let fillable =
            |(name, data): &(&str, &Data)| matches!(data, Data::Files(_)) && is_fillable(source, &Pod::new(pod), name);
        let volumes: Vec<_> = self.data_of_pod(source).filter(fillable).map(|(name, _)| name).collect();
        if !volumes.is_empty() {
            let bounds = Bounds::read(&self.run.cluster, json::namespace(pod)).await?;
            let Settings { image, helper_image, .. } = &*self.run.settings;
            let image = if self.run.direct { gate::Image::Helper(helper_image) } else { gate::Image::Ark(image) };
            gate::add(pod, image, &self.run.uid, &volumes, &bounds);
        }
        Ok(())
    }

    /// Takes note of a pod that an earlier restore left waiting for its volumes, and says whether it is one.
    pub(crate) fn pod_found(&self, source: &ItemKey, live: &Value) -> bool {
        let is_waiting = gate::is_shut(live);
        if is_waiting && !self.spec.dry_run {
            self.pod_created(source, live);
        }
        is_waiting
    }

    pub(crate) fn pod_created(&self, source: &ItemKey, live: &Value) {
        let (pod, mut volumes) = (Pod::new(live), Vec::new());
        for (name, data) in self.data_of_pod(source) {
            let subject = Subject::pod_volume(&pod.namespace, &pod.name, name);
            match data {
                Data::Files(files) if is_fillable(source, &pod, name) => volumes.push((name.to_owned(), files.clone())),
                Data::Files(_) if own_volume(&pod, name).is_some() => {
                    remark(
                        &self.run,
                        &subject,
                        Outcome::Warning,
                        "its data was not restored: the share is its original's",
                    );
                }
                Data::NotSaved { .. } => {}
                Data::Unusable { reason } => self.fail(&subject, reason),
                _ => self.fail(&subject, "only claims and mounted emptyDir, NFS and CSI volumes can be filled"),
            }
        }
        if gate::is_shut(live) {
            self.state().gated.push(Gated { pod, volumes });
        }
    }

    /// Gives the pods that go on waiting.
    pub(crate) async fn fill_pods(&self) -> BTreeSet<ItemKey> {
        let gated = std::mem::take(&mut self.state().gated);
        let mut waiting = BTreeSet::new();
        for (Gated { pod, .. }, filled) in gated.iter().zip(join_all(gated.iter().map(|it| self.fill_pod(it))).await) {
            let Err(error) = filled else { continue };
            let (Pod { namespace, name, .. }, key) = (pod, ItemKey::new(PODS, &pod.namespace, &pod.name));
            let release = format!("kubectl -n {namespace} annotate pod {name} {}=true", gate::READY);
            let message = format!("it is held back: {error:#}; restore again, or start it as it is with `{release}`");
            if !self.run.cancel.is_cancelled() {
                self.run.report.item(&key, Outcome::Error, message);
            }
            waiting.insert(key);
        }
        waiting
    }

    async fn fill_pod(&self, Gated { pod, volumes }: &Gated) -> Result<()> {
        let pods = Objects::new(&self.run.cluster, Kind::Pod, &pod.namespace);
        let find = || async {
            let live = pods.get(&pod.name).await?.filter(|live| json::uid(live) == pod.uid);
            live.with_context(|| format!("pod {} was deleted", pod.name))
        };
        let live = find().await?;
        let lease = Lease::acquire(&self.run, "Pod", &live).await?;
        let filled = async {
            ensure!(!volumes.is_empty() || self.goes_without_data(), "this backup holds no files for its volumes");
            let waiting = poll("it to mount its volumes", Holder::limit(&self.run), &self.run.cancel, || async {
                let live = find().await?;
                let is_ready = volumes.is_empty() || gate::is_waiting(&live) || !gate::is_shut(&live);
                Ok(if is_ready { Wait::Done(Pod::new(&live)) } else { Wait::Not(why_not_running(&live)) })
            });
            let pod = self.run.cluster.quoting_events(waiting.await, &Involved::pod_and_claims(&live)).await?;
            let still_waits = || async {
                ensure!(gate::is_shut(&find().await?), "the pod was released before its volumes were filled");
                lease.confirm().await
            };
            let mut all_filled = true;
            for (name, files) in volumes {
                let (subject, volume) = (Subject::pod_volume(&pod.namespace, &pod.name, name), own_volume(&pod, name));
                let is_share = volume.is_some_and(PodVolume::is_inline_share);
                let fill =
                    match (volume.is_some_and(|it| it.source["emptyDir"].is_object()), gate::is_started(&live, name)) {
                        (true, _) => Fill::Restart,
                        // An ephemeral claim may be bound to a disk that has been used before.
                        (false, false) if !is_share => Fill::Fresh,
                        (false, false) => Fill::IfEmpty,
                        // Others may have written to a share since.
                        (false, true) if is_share => Fill::Fresh,
                        (false, true) => Fill::Restart,
                    };
                let before_writing = async {
                    still_waits().await?;
                    gate::note_started(&pods, &find().await?, name).await
                };
                let _turn = if is_share { Some(self.share_turn.lock().await) } else { None };
                let target = Target { pod: &pod, volume, helper: None };
                all_filled &= self.copy(&subject, target, files, fill, before_writing).await != Some(false);
            }
            if !all_filled {
                bail!("not all of its volumes were filled");
            }
            gate::open(&pods, &pod.name).await
        };
        let filled = filled.await;
        self.release(lease).await;
        filled
    }
}

fn own_volume<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodVolume> {
    pod.volumes
        .iter()
        .find(|volume| volume.name == name && (volume.is_private() || volume.is_inline_share()) && volume.mounted)
}

/// A copy of a pod names the same share as its original.
fn is_fillable(source: &ItemKey, pod: &Pod, name: &str) -> bool {
    own_volume(pod, name).is_some_and(|volume| !volume.is_inline_share() || source.namespace == pod.namespace)
}
