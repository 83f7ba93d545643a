//! Starts a helper container: in a holder pod of Ark's own, or else as an ephemeral container in the workload's pod.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::helper::{Helper, Purpose, RunAs, folder, is_refusal};
use crate::json::{self, each, list, remove, set, text};
use crate::run::Run;
use crate::volume::helper::container;
use crate::volume::holder::{self, Holder};
use crate::volume::mount::Pod;
use crate::volume::objects::{Kind, Objects};
use crate::wait::{Wait, poll};

/// All containers of a pod share this folder.
const POD_HEARTBEAT: &str = "/dev/shm/heartbeat";
/// A file of the container's own that it can write although its root is read-only.
const OWN_HEARTBEAT: &str = "/dev/termination-log";
/// An ephemeral container can never be removed, and a pod object has a size limit.
const MAX_EPHEMERAL: usize = 400;
/// A group may open the top folder, whose entries then show their owner.
const OWNER_TRIES: usize = 2;

/// Where a helper runs.
#[derive(Clone, Copy)]
pub(in crate::volume) enum Host<'a> {
    /// It has not started, and may take this long to.
    Holder(&'a Holder, Duration),
    /// With the name of the volume.
    Workload(&'a Pod, &'a str),
}

impl Host<'_> {
    pub(in crate::volume) async fn start(self, run: &Run, purpose: &Purpose) -> Result<(Pod, Helper)> {
        match self {
            Self::Holder(holder, limit) => in_holder(run, holder, limit, purpose).await,
            Self::Workload(pod, volume) => Ok((pod.clone(), in_workload(run, pod, volume, purpose).await?)),
        }
    }

    /// The same for a backup. If it cannot be root and no pod says who the workload is, it becomes the files' owner.
    pub(in crate::volume) async fn start_reading(self, run: &Run, mut purpose: Purpose) -> Result<(Pod, Helper)> {
        for _ in 0..OWNER_TRIES {
            let (pod, helper) = self.start(run, &purpose).await?;
            if helper.is_root || purpose.user.uid.is_some() {
                return Ok((pod, helper));
            }
            let volume = if let Self::Workload(_, volume) = self { volume } else { &holder::volume_name(0) };
            let owner = purpose.user.clone().or_owner(&helper.owners(volume).await);
            if owner == purpose.user {
                return Ok((pod, helper));
            }
            purpose.user = owner;
            match self {
                Self::Holder(holder, _) => holder.release(run).await,
                Self::Workload(..) => helper.end().await,
            }
        }
        self.start(run, &purpose).await
    }
}

async fn in_holder(run: &Run, holder: &Holder, limit: Duration, purpose: &Purpose) -> Result<(Pod, Helper)> {
    holder.remove_ended().await;
    let mut refusal = anyhow!("it was not tried");
    // Limits would slow the copy, but a quota may demand them.
    for (who, is_limited) in RunAs::ALL.into_iter().flat_map(|who| [(who, false), (who, true)]) {
        let adapt = |pod: &mut Value| {
            each(pod, "spec/containers/*", |container| who.apply(container, run, purpose, POD_HEARTBEAT));
            each(pod, "spec/containers/*/volumeMounts/*", |mount| set(mount, "", "readOnly", !purpose.writes));
            if !is_limited {
                remove(pod, "spec/containers/*/resources/limits", &["cpu", "memory"]);
            }
            if !is_limited && holder.squeezes_in {
                each(pod, "spec/containers/*/resources", |size| {
                    set(size, "", "requests", json!({"cpu": "1m", "memory": "16Mi"}))
                });
            }
            if who != RunAs::Assigned {
                set(pod, "spec/securityContext", "supplementalGroups", json!(purpose.user.groups));
            }
            // A new volume is root's until this opens it, as it would for the workload.
            if let Some(group) = purpose.user.fs_group.filter(|_| purpose.writes && who == RunAs::Workload) {
                set(pod, "spec/securityContext", "fsGroup", group);
                set(pod, "spec/securityContext", "fsGroupChangePolicy", "OnRootMismatch");
            }
        };
        match holder.start_adapted(run, limit, adapt).await {
            Err(error) if is_refusal(&error) && who == RunAs::Assigned => {}
            Err(error) if is_refusal(&error) => refusal = error,
            started => {
                let pod = Pod::new(&started.with_context(|| image_advice(run))?);
                return Ok((pod.clone(), Helper::new(run, &pod, holder::CONTAINER, POD_HEARTBEAT, who)));
            }
        }
    }
    Err(refusal.context("its namespace admits no helper pod"))
}

fn image_advice(run: &Run) -> String {
    format!("no helper started from image {} (--helper-image)", run.settings.helper_image)
}

async fn in_workload(run: &Run, pod: &Pod, volume: &str, purpose: &Purpose) -> Result<Helper> {
    let pods = Objects::new(&run.cluster, Kind::Pod, &pod.namespace);
    let find = || async {
        let live = pods.get(&pod.name).await?.filter(|live| json::uid(live) == pod.uid && !Pod::new(live).finished());
        live.with_context(|| format!("pod {}, which held the volume, has ended", pod.name))
    };
    ensure!(
        list(&find().await?, "spec/ephemeralContainers").len() < MAX_EPHEMERAL,
        "pod {} has {MAX_EPHEMERAL} ephemeral containers, and each copy adds one; restart it, or use a snapshot",
        pod.name
    );
    let (name, mut refusal) = (format!("ark-{:08x}", rand::random::<u32>()), anyhow!("it was not tried"));
    for who in RunAs::ALL {
        let mut helper = container(&name, "", "");
        who.apply(&mut helper, run, purpose, OWN_HEARTBEAT);
        json::take(&mut helper, "resources");
        helper["volumeMounts"] = json!([{"name": volume, "mountPath": folder(volume), "readOnly": !purpose.writes}]);
        match pods.add_ephemeral_container(pod, helper).await {
            Err(error) if is_refusal(&error) && who == RunAs::Assigned => continue,
            Err(error) if is_refusal(&error) => {
                refusal = error;
                continue;
            }
            added => added?,
        }
        let since = tokio::time::Instant::now();
        let running = poll("its container to start", Holder::limit(run), &run.cancel, || async {
            let live = find().await?;
            let status = list(&live, "status/ephemeralContainerStatuses").iter().find(|it| it["name"] == name);
            let state = &status.unwrap_or(&Value::Null)["state"];
            let words = |kind: &str| format!("{} {}", text(&state[kind], "reason"), text(&state[kind], "message"));
            match () {
                () if state["running"].is_object() => Ok(Wait::Done(())),
                () if state["terminated"].is_object() => bail!("its container ended: {}", words("terminated")),
                () => holder::still_starting(format!("it is waiting {}", words("waiting")).trim().to_owned(), since),
            }
        });
        running.await.with_context(|| image_advice(run))?;
        return Ok(Helper::new(run, pod, &name, OWN_HEARTBEAT, who));
    }
    Err(refusal.context(format!("pod {} admits no helper container", pod.name)))
}
