//! Asks a pod which folder it sees as an `emptyDir`, so that the mover can prove that it has the same one.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::gate;
use super::objects::{Kind, Objects};
use crate::cluster::Ending;
use crate::json::{self, list, text};
use crate::run::Run;

const LIMIT: Duration = Duration::from_secs(30);
/// How the names of runtime handlers start whose containers use the node's own kernel and folders.
const UNSANDBOXED: [&str; 4] = ["runc", "crun", "nvidia", "youki"];

/// The folder's device and inode. Empty if no container can tell, and the pod's runtime gives no cause for doubt.
pub(super) async fn folder_id(run: &Run, pod: &Value, volume: &str) -> Result<String> {
    for (container, path) in running_mounts(pod, volume) {
        let words =
            if container == gate::CONTAINER { &["ark-run", "folder-id"][..] } else { &["stat", "-Lc", "%d:%i"] };
        let command: Vec<_> = words.iter().chain([&path]).map(|word| (*word).to_owned()).collect();
        let place = (json::namespace(pod), json::name(pod));
        let asked = run.cluster.exec(place, container, &command, LIMIT, &run.cancel).await;
        let is_id = asked.stdout.split(':').map(|number| number.parse::<u64>().is_ok()).eq([true, true]);
        if asked.ending == Ending::Succeeded && is_id {
            return Ok(asked.stdout);
        }
    }
    if let Some(class) =
        Objects::new(&run.cluster, Kind::RuntimeClass, "").get(text(pod, "spec/runtimeClassName")).await?
    {
        let handler = text(&class, "handler");
        ensure!(
            UNSANDBOXED.iter().any(|known| handler.starts_with(known)),
            "the pod's runtime {handler} may be a sandbox that keeps an emptyDir to itself, and no container of it can \
             run `stat` to tell; put the data on a claim, or exclude the volume"
        );
    }
    Ok(String::new())
}

/// The running containers that mount the whole volume, and where.
fn running_mounts<'a>(pod: &'a Value, volume: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let statuses = list(pod, "status/containerStatuses").iter().chain(list(pod, "status/initContainerStatuses"));
    let running: Vec<_> = statuses.filter(|it| it["state"]["running"].is_object()).map(|it| text(it, "name")).collect();
    let containers = list(pod, "spec/containers").iter().chain(list(pod, "spec/initContainers"));
    containers.filter(move |container| running.contains(&text(container, "name"))).filter_map(move |container| {
        let is_whole =
            |mount: &&Value| mount["name"] == volume && mount["subPath"].is_null() && mount["subPathExpr"].is_null();
        let mount = list(container, "volumeMounts").iter().find(is_whole)?;
        Some((text(container, "name"), text(mount, "mountPath")))
    })
}
