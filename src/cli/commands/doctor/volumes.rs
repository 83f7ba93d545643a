//! What the storage behind the bound PVCs can do: set owners, take snapshots, and say whether one still exists.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::storage::v1::CSINode;
use kube::ResourceExt;
use kube::api::{DynamicObject, PartialObjectMeta};

use super::finding::{Finding, some_of};
use super::survey::{Survey, Volume};
use crate::cluster::{Cluster, ResourceType};
use crate::json;
use crate::volume::snapshot_probe::{self, Lookup};

/// Their servers commonly squash root, or give every file one owner.
const SHARE_DRIVERS: [&str; 5] =
    ["efs.csi.aws.com", "file.csi.azure.com", "filestore.csi.storage.gke.io", "nfs.csi.k8s.io", "smb.csi.k8s.io"];
/// A class names each Secret with two parameters, whose keys add `-name` and `-namespace` to one of these.
const SECRET_KEYS: [&str; 2] = ["csi.storage.k8s.io/snapshotter-secret", "csi.storage.k8s.io/snapshotter-list-secret"];
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const LIVE_COPY: &str = "so files are copied while they change";

pub(super) async fn check(
    cluster: &Cluster,
    namespace: &str,
    survey: &Survey,
    limit: Duration,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::from_iter(shares(&survey.volumes));
    let drivers: BTreeSet<_> = survey.volumes.iter().filter_map(|volume| volume.csi_driver.clone()).collect();
    if !drivers.is_empty() {
        findings.extend(snapshots(cluster, namespace, drivers, limit.min(ANSWER_LIMIT)).await?);
    }
    if findings.is_empty() {
        findings.push(Finding::ok("nothing about the bound PVCs is known to hinder a backup or restore"));
    }
    Ok(findings)
}

fn shares(volumes: &[Volume]) -> Option<Finding> {
    let is_share =
        |it: &&Volume| it.is_in_tree_share || it.csi_driver.as_deref().is_some_and(|it| SHARE_DRIVERS.contains(&it));
    let pvcs: Vec<_> = volumes.iter().filter(is_share).map(|volume| volume.pvc.clone()).collect();
    (!pvcs.is_empty()).then(|| {
        Finding::warning(
            format!("on NFS, EFS or SMB a restore may be unable to set owners: {}", some_of(&pvcs, ", ")),
            "try a backup, and restore it into another namespace; if that fails, give the share to the workload's user",
        )
    })
}

async fn snapshots(
    cluster: &Cluster,
    namespace: &str,
    drivers: BTreeSet<String>,
    limit: Duration,
) -> Result<Vec<Finding>> {
    let kind = ResourceType::from_kind("snapshot.storage.k8s.io/v1", "VolumeSnapshotClass");
    let mut classes = match cluster.dynamic_api(kind, "").list("").await {
        Err(error) if error.is_not_found() => {
            let message = format!("the cluster has no snapshot API, {LIVE_COPY}");
            return Ok(vec![Finding::warning(message, "install the CRDs and controller of the external-snapshotter")]);
        }
        classes => classes?,
    };
    classes.retain(|class| drivers.contains(driver_of(class)));
    let has_none = |driver: &String| !classes.iter().any(|class| driver_of(class) == driver);
    let mut findings = Vec::from_iter(about(
        drivers.into_iter().filter(has_none),
        &format!("CSI drivers have no VolumeSnapshotClass, {LIVE_COPY}"),
        "create one for each driver that can take snapshots, or pause the writers with hooks",
    ));
    let mut usable = Vec::new();
    for class in classes {
        match missing_secret(cluster, &class).await? {
            Some(secret) => findings.push(Finding::warning(
                format!("VolumeSnapshotClass {} names the Secret {secret}, which does not exist", class.name_any()),
                "create the Secret, or correct the class",
            )),
            None => usable.push(class),
        }
    }
    findings.extend(probe(cluster, namespace, usable, limit).await?);
    Ok(findings)
}

async fn missing_secret(cluster: &Cluster, class: &DynamicObject) -> Result<Option<String>> {
    for (namespace, name) in secrets_of(class) {
        if cluster.api::<PartialObjectMeta<Secret>>(namespace).get(name).await?.is_none() {
            return Ok(Some(format!("{namespace}/{name}")));
        }
    }
    Ok(None)
}

/// Without those that have a `${…}` in them, which differ for each snapshot.
fn secrets_of(class: &DynamicObject) -> Vec<(&str, &str)> {
    let fixed = |key: String| class.data["parameters"][key].as_str().filter(|value| !value.contains("${"));
    SECRET_KEYS.iter().filter_map(|key| fixed(format!("{key}-namespace")).zip(fixed(format!("{key}-name")))).collect()
}

/// Asks the controller, and each driver that some node runs.
async fn probe(
    cluster: &Cluster,
    namespace: &str,
    mut classes: Vec<DynamicObject>,
    limit: Duration,
) -> Result<Vec<Finding>> {
    let nodes = cluster.api_all::<CSINode>().list("").await?;
    let mut unasked: BTreeSet<_> = nodes.into_iter().flat_map(|node| node.spec.drivers).map(|it| it.name).collect();
    classes.retain(|class| unasked.remove(driver_of(class)));
    if classes.is_empty() {
        return Ok(Vec::new());
    }
    let ask = async |class: &DynamicObject| {
        snapshot_probe::look_up_absent(cluster, namespace, (driver_of(class), &class.name_any()), limit).await
    };
    // None is dropped when another fails, since each has an object to delete.
    let (responds, answers) =
        tokio::join!(snapshot_probe::controller_responds(cluster, namespace, limit), join_all(classes.iter().map(ask)));
    let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;
    let that_gave = |wanted: Lookup| {
        let gave = classes.iter().zip(&answers).filter(move |(_, answer)| **answer == wanted);
        gave.map(|(class, _)| driver_of(class).to_owned())
    };
    let failures = classes.iter().zip(&answers).filter_map(|(class, answer)| match answer {
        Lookup::Failed(why) => Some(format!("{} ({why})", driver_of(class))),
        _ => None,
    });
    let findings = [
        (!responds?).then(|| {
            Finding::warning(
                "no snapshot controller responds, so every CSI snapshot would time out",
                "install the snapshot controller of the external-snapshotter, or turn on your cloud's add-on",
            )
        }),
        about(
            that_gave(Lookup::Unanswered),
            "CSI drivers did not answer a question about a snapshot",
            "check that each runs its csi-snapshotter sidecar; one that runs on every node never answers this",
        ),
        about(
            failures,
            "CSI sidecars cannot look up snapshots, so those that are kept could not be verified, restored or deleted",
            "check the Secrets that the VolumeSnapshotClass names, and that the sidecar may read them",
        ),
        about(
            that_gave(Lookup::Vouched),
            "CSI drivers cannot say whether a snapshot still exists, so verifying does not check theirs",
            "let backups move the data of snapshots, as they do by default",
        ),
    ];
    Ok(findings.into_iter().flatten().collect())
}

fn driver_of(class: &DynamicObject) -> &str {
    json::text(&class.data, "driver")
}

fn about(drivers: impl Iterator<Item = String>, message: &str, fix: &str) -> Option<Finding> {
    let drivers = Vec::from_iter(drivers);
    (!drivers.is_empty()).then(|| Finding::warning(format!("{message}: {}", some_of(&drivers, ", ")), fix))
}
