//! Lets the small volumes of a node share movers, since starting a pod takes far longer than copying one of them.
//!
//! Only the mover can tell which are small. It gets the first try at every volume that no hook covers, and whatever it
//! does not save, for any reason, takes the usual way.

use futures::future::join_all;
use futures::{StreamExt, stream};
use kube::ResourceExt;

use super::file_copy::Mounted;
use super::hook_groups::HookGroup;
use super::task::{Task, Work};
use super::worker::{Begun, Prepared, Worker};
use crate::volume::file_copy::mover::volumes_per_mover;

/// With fewer, too little is to be gained for the pod that is started in vain if all are large.
const WORTH_SHARING: usize = 4;

/// Saves the small ones among the volumes of `groups`, with `movers` asked for at a time. Gives the rest back.
pub(super) async fn save(
    worker: &Worker,
    node: &str,
    groups: Vec<HookGroup>,
    movers: usize,
) -> (Vec<Begun>, Vec<HookGroup>) {
    let count = groups.iter().map(|group| group.tasks.len()).sum::<usize>();
    if count < WORTH_SHARING {
        return (Vec::new(), groups);
    }
    let tasks = stream::iter(groups.into_iter().flat_map(|group| group.tasks).collect::<Vec<_>>());
    let shares = tasks.chunks(volumes_per_mover(count));
    let outcomes = shares.map(|tasks| Box::pin(share(worker, node, tasks))).buffer_unordered(movers).concat().await;
    let (mut begun, mut rest) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Ok(saved) => begun.push(saved),
            Err(task) => rest.push(HookGroup::of(task)),
        }
    }
    (begun, rest)
}

async fn share(worker: &Worker, node: &str, tasks: Vec<Task>) -> Vec<Result<Begun, Task>> {
    let mut mounted = join_all(tasks.iter().map(|task| on_node(worker, node, task)).collect::<Vec<_>>()).await;
    worker.files.share_mover(mounted.iter_mut().flatten().collect()).await;
    let conclude = async |(task, mounted): (Task, Option<Mounted>)| match mounted.filter(|it| it.copied.is_some()) {
        Some(mounted) => Ok(worker.begin(Prepared { task, mounted: Ok(Some(mounted)) }, &[]).await),
        None => Err(task),
    };
    join_all(tasks.into_iter().zip(mounted).map(conclude).collect::<Vec<_>>()).await
}

async fn on_node(worker: &Worker, node: &str, task: &Task) -> Option<Mounted> {
    let pod =
        task.pods.iter().find(|pod| pod.is_running() && pod.node == node && pod.namespace == task.key.namespace())?;
    let volume = match &task.work {
        Work::CopyPodVolume(volume) => volume,
        Work::CopyPvc(pvc) => pod.volume_of(&pvc.name_any())?,
        Work::CsiSnapshot { .. } | Work::DiskSnapshot { .. } => return None,
    };
    worker.files.for_mover(&task.key, pod, volume).await
}
