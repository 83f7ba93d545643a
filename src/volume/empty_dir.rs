//! Asks a pod which folder it sees as an `emptyDir`, so that the mover can prove that it has the same one.

use std::time::Duration;

use serde_json::Value;

use super::gate;
use crate::cluster::Ending;
use crate::json::{self, list, text};
use crate::run::Run;

const LIMIT: Duration = Duration::from_secs(30);

/// The folder's device and inode. Empty if no container can tell.
pub(super) async fn folder_id(run: &Run, pod: &Value, volume: &str) -> String {
    for (container, path) in running_mounts(pod, volume) {
        let words =
            if container == gate::CONTAINER { &["ark-run", "folder-id"][..] } else { &["stat", "-Lc", "%d:%i"] };
        let command: Vec<_> = words.iter().chain([&path]).map(|word| (*word).to_owned()).collect();
        let place = (json::namespace(pod), json::name(pod));
        let asked = run.cluster.exec(place, container, &command, LIMIT, &run.cancel).await;
        let is_id = asked.stdout.split(':').map(|number| number.parse::<u64>().is_ok()).eq([true, true]);
        if asked.ending == Ending::Succeeded && is_id {
            return asked.stdout;
        }
    }
    String::new()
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
