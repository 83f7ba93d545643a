//! Holders: pods that do nothing but keep claims mounted, so that a mover or a stream can reach them.

use std::sync::Once;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::helper;
use super::limit_range::Bounds;
use super::objects::{Kind, Objects};
use super::placement;
use crate::api::labels;
use crate::cluster::Involved;
use crate::json::{self, list, set, text};
use crate::run::Run;
use crate::wait::{Wait, poll};

pub(super) const COMPONENT: &str = "holder";
/// Label on a holder: its own name, for others that must share its node.
pub(super) const NAME: &str = "ark.heptio.com/holder";

pub(super) const CONTAINER: &str = "hold";

/// Enough to provision and attach a disk, on a node that has to be created first.
const START_LIMIT: Duration = Duration::from_secs(600);
/// Enough for the kubelet to try a pull four times.
const PULL_LIMIT: Duration = Duration::from_secs(90);
const ANNOUNCE_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Holder {
    pods: Objects,
    namespace: String,
    pub(super) manifest: Value,
    /// It can go on only one node, however full that is, so it asks for as little as it may.
    pub(super) squeezes_in: bool,
}

impl Holder {
    /// `claims` are the objects to mount. `pod` is the one to stand in for, or null.
    pub(super) fn new(run: &Run, namespace: &str, claims: &[&Value], pod: &Value) -> Self {
        let name = format!("ark-holder-{:010x}", rand::random::<u64>() >> 24);
        let mut manifest = manifest(&name, &run.settings.image, &run.uid, claims);
        placement::imitate(&mut manifest, pod);
        // With SELinux a mount takes its pod's level, and the files must stay the workload's.
        if let Some(level) = pod.pointer("/spec/securityContext/seLinuxOptions/level") {
            set(&mut manifest, "spec/securityContext/seLinuxOptions", "level", level.clone());
        }
        Self {
            pods: Objects::new(&run.cluster, Kind::Pod, namespace),
            namespace: namespace.to_owned(),
            manifest,
            squeezes_in: false,
        }
    }

    /// Asks for what `pod` asks for, so that a volume tied to one node lands where the pod fits.
    pub(super) fn reserve_room_for(&mut self, pod: &Value) {
        let Some(Value::Array(containers)) = self.manifest.pointer_mut("/spec/containers") else { return };
        let template = containers[0].clone();
        let sized =
            list(pod, "spec/containers").iter().filter(|container| container["resources"]["requests"].is_object());
        for (index, original) in sized.enumerate() {
            let mut resources = original["resources"].clone();
            json::take(&mut resources, "claims");
            if index > 0 {
                containers.push(helper::container(&format!("hold-{index}"), text(&template, "image"), "hold"));
            }
            containers[index]["resources"] = resources;
        }
    }

    pub(super) fn name(&self) -> &str {
        json::name(&self.manifest)
    }

    pub(super) fn limit(run: &Run) -> Duration {
        START_LIMIT.min(run.settings.restic_timeout.get())
    }

    /// Returns the pod once it runs. The caller must `release` it whatever this returns.
    pub(super) async fn start(&self, run: &Run, limit: Duration) -> Result<Value> {
        self.start_adapted(run, limit, |_| {}).await
    }

    /// The same, with a last change to the pod.
    pub(super) async fn start_adapted(
        &self,
        run: &Run,
        limit: Duration,
        adapt: impl FnOnce(&mut Value),
    ) -> Result<Value> {
        let (bounds, mut manifest) = (Bounds::read(&run.cluster, &self.namespace).await?, self.manifest.clone());
        let alone = list(&manifest, "spec/containers").len() == 1;
        json::each(&mut manifest, "spec/containers/*", |container| bounds.fit(container, alone));
        adapt(&mut manifest);
        // A new namespace gets its default account a moment late, and pods are refused until then.
        let created = poll("the namespace's default service account", limit, &run.cancel, || async {
            match self.pods.ensure(manifest.clone()).await {
                Err(error) if format!("{error:#}").contains("serviceaccount \"default\" not found") => {
                    Ok(Wait::Not(format!("{error:#}")))
                }
                created => created.map(Wait::Done),
            }
        })
        .await?;
        let (since, announced) = (Instant::now(), Once::new());
        let awaited = format!("holder pod {} to mount it", self.name());
        let running = poll(&awaited, limit, &run.cancel, || async {
            let Some(pod) = self.pods.get(self.name()).await? else { bail!("holder pod {} was deleted", self.name()) };
            match text(&pod, "status/phase") {
                "Running" => Ok(Wait::Done(pod)),
                "Failed" | "Succeeded" => bail!("holder pod {} ended: {}", self.name(), why_not_running(&pod)),
                _ => {
                    // The command line shows no run's log as it goes, and would seem to hang.
                    if run.direct && since.elapsed() > ANNOUNCE_AFTER {
                        announced.call_once(|| {
                            tracing::warn!(
                                "waiting for pod {}/{}: {}",
                                self.namespace,
                                self.name(),
                                why_not_running(&pod)
                            )
                        });
                    }
                    still_starting(why_not_running(&pod), since)
                }
            }
        });
        run.cluster.quoting_events(running.await, &Involved::pod_and_claims(&created)).await
    }

    /// Deletes the namespace's holders that have ended by themselves. Their runs were killed, and each still keeps its
    /// claims from being deleted.
    pub(super) async fn remove_ended(&self) {
        let is_ended = |pod: &Value| text(pod, "status/phase") == "Succeeded";
        let ended = self.pods.list_where(&format!("{}={COMPONENT}", labels::COMPONENT), is_ended).await;
        for pod in ended.unwrap_or_default() {
            self.pods.delete(json::name(&pod)).await.ok();
        }
    }

    /// Waits until it is gone, since a workload may need its volumes on another node.
    pub(super) async fn release(&self, run: &Run) {
        if let Err(error) = self.pods.delete_and_wait(self.name()).await {
            run.report.warn(format!("holder pod {} is left behind: {error:#}", self.name()));
        }
    }
}

/// The name under which a holder mounts the claim at this place in its list.
pub(super) fn volume_name(index: usize) -> String {
    format!("claim-{index}")
}

/// It sets no `fsGroup`, which would make the kubelet change the owner of every file.
fn manifest(name: &str, image: &str, run_uid: &str, claims: &[&Value]) -> Value {
    let (mut volumes, mut mounts, mut devices) = (Vec::new(), Vec::new(), Vec::new());
    for (index, claim) in claims.iter().enumerate() {
        let (name, path) = (volume_name(index), super::stream::folder(&volume_name(index)));
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": json::name(claim)}}));
        if claim["spec"]["volumeMode"] == "Block" {
            devices.push(json!({"name": name, "devicePath": path}));
        } else {
            mounts.push(json!({"name": name, "mountPath": path, "readOnly": true}));
        }
    }
    let mut container = helper::container(CONTAINER, image, "hold");
    container["volumeMounts"] = mounts.into();
    container["volumeDevices"] = devices.into();
    json!({
        "metadata": {
            "name": name,
            "labels": {labels::COMPONENT: COMPONENT, labels::RUN_UID: run_uid, NAME: name, "sidecar.istio.io/inject": "false"},
            "annotations": {"linkerd.io/inject": "disabled", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            // It has nothing to finish, so it goes at once. The kubelet still unmounts before a disk is detached.
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
            "volumes": volumes,
        },
    })
}

/// Ends a wait for a container whose image the node cannot pull. `why` is in the kubelet's words.
pub(super) fn still_starting<T>(why: String, since: Instant) -> Result<Wait<T>> {
    let is_hopeless = ["InvalidImageName", "ErrImageNeverPull"].iter().any(|reason| why.contains(reason))
        || (why.contains("ImagePullBackOff") && since.elapsed() > PULL_LIMIT);
    if is_hopeless { bail!("its image cannot be pulled: {why}") } else { Ok(Wait::Not(why)) }
}

/// The scheduler's or the kubelet's own words.
pub(super) fn why_not_running(pod: &Value) -> String {
    let statuses = list(pod, "status/initContainerStatuses").iter().chain(list(pod, "status/containerStatuses"));
    let states = statuses.flat_map(|status| [&status["state"]["waiting"], &status["state"]["terminated"]]);
    let conditions =
        list(pod, "status/conditions").iter().filter(|c| c["type"] == "PodScheduled" && c["status"] != "True");
    let cause = conditions.chain([&pod["status"]]).chain(states).find(|cause| !text(cause, "reason").is_empty());
    let words = cause.map(|cause| format!("{} {}", text(cause, "reason"), text(cause, "message")));
    words.map_or_else(|| "it is pending".to_owned(), |words| words.trim().to_owned())
}
