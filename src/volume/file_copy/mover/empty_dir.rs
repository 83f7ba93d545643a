//! Asks a pod which folder it sees as an `emptyDir`, so that the mover can prove that it has the same one.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::cluster::Ending;
use crate::run::Run;
use crate::volume::helper_pod::wait_container;
use crate::volume::workload::PodExt;

const LIMIT: Duration = Duration::from_secs(30);

/// The folder's device and inode. Empty if no container can tell.
pub(crate) async fn empty_dir_id(run: &Run, pod: &Pod, volume: &str) -> String {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    for (container, path) in running_mounts(pod, volume) {
        let program = match container {
            wait_container::CONTAINER => &["ark-run", "folder-id"][..],
            _ => &["stat", "-Lc", "%d:%i"],
        };
        let command: Vec<_> = program.iter().chain([&path]).map(|word| (*word).to_owned()).collect();
        let result = run.workloads.exec((&namespace, &name), container, &command, LIMIT, &run.cancel).await;
        let is_id = result.stdout.split(':').map(|number| number.parse::<u64>().is_ok()).eq([true, true]);
        if result.ending == Ending::Succeeded && is_id {
            return result.stdout;
        }
    }
    String::new()
}

/// The running containers that mount the whole volume, and where.
fn running_mounts<'a>(pod: &'a Pod, volume: &str) -> Vec<(&'a str, &'a str)> {
    let running = pod.all_containers().filter(|container| pod.is_container_running(&container.name));
    let mounts = running.filter_map(|container| {
        let mut mounts = container.volume_mounts.iter().flatten();
        let whole = mounts.find(|it| it.name == volume && it.sub_path.is_none() && it.sub_path_expr.is_none())?;
        Some((container.name.as_str(), whole.mount_path.as_str()))
    });
    mounts.collect()
}
