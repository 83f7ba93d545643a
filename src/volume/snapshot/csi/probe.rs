//! Finds out what takes part in CSI snapshots, for `ark doctor`.
//!
//! No API lists the snapshot controller, which a cloud may run out of sight, or what a driver can do. So each is shown
//! an object that names a snapshot that does not exist. Nothing is taken or deleted in the storage system.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::resources::{VolumeSnapshot, VolumeSnapshotContent};
use crate::api::{clip, labels};
use crate::cluster::{Api, Cluster};
use crate::wait::{Wait, poll};

const ABSENT: &str = "ark-doctor-no-such-snapshot";

/// What a driver's sidecar says of a snapshot that does not exist.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Lookup {
    Refused,
    /// The driver has no `ListSnapshots`, so the sidecar calls every snapshot ready.
    Vouched,
    /// It did not get as far as the driver.
    Failed(String),
    Unanswered,
}

/// Whether a snapshot controller reports within `limit` that a VolumeSnapshot has no content.
pub(crate) async fn controller_responds(cluster: &Cluster, namespace: &str, limit: Duration) -> Result<bool> {
    let mut snapshot = VolumeSnapshot::new("ark-doctor", Default::default());
    snapshot.spec.source.volume_snapshot_content_name = Some(ABSENT.to_owned());
    Ok(ask(&cluster.api(namespace), snapshot, limit, |live| live.status.map(drop)).await?.is_some())
}

/// `namespace` is Ark's, and keeps the questions of two installations apart.
pub(crate) async fn look_up_absent(
    cluster: &Cluster,
    namespace: &str,
    (driver, class): (&str, &str),
    limit: Duration,
) -> Result<Lookup> {
    let name = format!("ark-doctor-{}", hex::encode(&Sha256::digest(format!("{namespace}/{driver}"))[..5]));
    let mut content = VolumeSnapshotContent::new(&name, Default::default());
    let spec = &mut content.spec;
    (spec.driver, spec.source.snapshot_handle) = (driver.to_owned(), ABSENT.to_owned());
    spec.volume_snapshot_class_name = Some(class.to_owned());
    spec.volume_snapshot_ref =
        ObjectReference { name: Some(name), namespace: Some(namespace.to_owned()), ..ObjectReference::default() };
    let answer = |live: VolumeSnapshotContent| match live.status? {
        status if status.ready_to_use => Some(Lookup::Vouched),
        status if status.is_refused() => Some(Lookup::Refused),
        status => (!status.error.message.is_empty()).then(|| Lookup::Failed(clip(&status.error.message, 300))),
    };
    Ok(ask(&cluster.api_all(), content, limit, answer).await?.unwrap_or(Lookup::Unanswered))
}

/// Creates an object, awaits an `answer` in it, and deletes it. The next check takes over one that was left behind.
async fn ask<K: Resource + Clone + DeserializeOwned + Serialize, T>(
    api: &Api<K>,
    mut question: K,
    limit: Duration,
    answer: impl Fn(K) -> Option<T>,
) -> Result<Option<T>> {
    question.labels_mut().insert(labels::COMPONENT.to_owned(), "doctor".to_owned());
    let (name, since) = (api.get_or_create(&question).await?.name_any(), Instant::now());
    let look = || async {
        let answer = api.get(&name).await?.and_then(&answer);
        Ok(if answer.is_some() || since.elapsed() >= limit { Wait::Done(answer) } else { Wait::Not(String::new()) })
    };
    let answer = poll("an answer", Duration::MAX, &Default::default(), look).await;
    api.delete(&name).await?;
    answer
}
