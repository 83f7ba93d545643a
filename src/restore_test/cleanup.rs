//! Removes a test's namespaces and new disks. Every step can be repeated, and none heeds a cancel.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume};
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::scratch::{COMPONENT, EXPIRES, Scratch};
use crate::api::labels;
use crate::cluster::{Cluster, ListOptions};
use crate::run::Report;
use crate::volume;
use crate::wait::{Wait, poll};

/// For each of two waits, which together fit into the deadline of a `finalize` Job.
const LIMIT: Duration = Duration::from_secs(300);
const DELETE: &str = "Delete";

/// `namespace` is Ark's own.
pub(crate) async fn remove(cluster: &Cluster, namespace: &str, uid: &str, report: &Report) -> Result<()> {
    let (scratch, never) = (Scratch::of(cluster, uid), CancellationToken::new());
    // The workloads must stop even if their disks cannot be marked, and that is tried again below.
    release_disks(cluster, &scratch).await.ok();
    delete_namespaces(&scratch).await?;
    poll("the scratch namespaces to go", LIMIT, &never, || async {
        Ok(scratch.list().await?.first().map_or(Wait::Done(()), |left| Wait::Not(why_it_stays(left))))
    })
    .await?;
    // A disk may have been provisioned meanwhile.
    release_disks(cluster, &scratch).await?;
    let retained = poll("the test's disks to be deleted", LIMIT, &never, || async {
        let left = volumes(cluster, &scratch).await?;
        Ok(match left.iter().find(|pv| reclaim_policy(pv) == DELETE).map(ResourceExt::name_any) {
            Some(name) => Wait::Not(format!("`kubectl describe pv {name}` says why that one stays")),
            None => Wait::Done(left),
        })
    });
    for pv in retained.await? {
        let name = pv.name_any();
        report.warn(format!(
            "PersistentVolume {name} still holds the test's data: the test did not make it, so it stays"
        ));
    }
    volume::remove_helpers(cluster, namespace, uid).await
}

/// Starts the removal of other tests that are past their expiry: those that were killed or kept, with no server to
/// clean up after them.
pub(super) async fn remove_expired(cluster: &Cluster, report: &Report) -> Result<()> {
    let all = cluster.api_all::<Namespace>().list(&format!("{}={COMPONENT}", labels::COMPONENT)).await?;
    let is_expired = |namespace: &&Namespace| {
        let expires = namespace.annotations().get(EXPIRES).and_then(|time| time.parse::<Timestamp>().ok());
        namespace.metadata.deletion_timestamp.is_none() && expires.is_some_and(|time| time < Timestamp::now())
    };
    let uids: BTreeSet<_> = all.iter().filter(is_expired).filter_map(|it| it.labels().get(labels::RUN_UID)).collect();
    for uid in uids {
        let scratch = Scratch::of(cluster, uid);
        report.info(format!("removing the expired namespaces {}*", scratch.stem));
        release_disks(cluster, &scratch).await?;
        delete_namespaces(&scratch).await?;
    }
    Ok(())
}

/// Has the test's new disks deleted with their PVCs, whatever their class says, and keeps them out of backups.
pub(super) async fn release_disks(cluster: &Cluster, scratch: &Scratch) -> Result<()> {
    let release = |pv: &mut PersistentVolume| {
        // Somebody may have given it to another PVC since it was listed.
        if is_bound_in(pv, scratch) {
            pv.labels_mut().insert(labels::COMPONENT.to_owned(), COMPONENT.to_owned());
            pv.spec.get_or_insert_default().persistent_volume_reclaim_policy = Some(DELETE.to_owned());
        }
    };
    for pv in volumes(cluster, scratch).await?.iter().filter(|pv| is_new(pv)) {
        let released = cluster.api_all::<PersistentVolume>().update_if_exists(&pv.name_any(), release).await;
        released.context("a disk of the test may be retained")?;
    }
    Ok(())
}

async fn delete_namespaces(scratch: &Scratch) -> Result<()> {
    for namespace in scratch.list().await?.iter().filter(|namespace| namespace.metadata.deletion_timestamp.is_none()) {
        scratch.api.delete(&namespace.name_any()).await?;
    }
    Ok(())
}

async fn volumes(cluster: &Cluster, scratch: &Scratch) -> Result<Vec<PersistentVolume>> {
    Ok(cluster.api_all::<PersistentVolume>().list_where(ListOptions::default(), |pv| is_bound_in(pv, scratch)).await?)
}

fn is_bound_in(pv: &PersistentVolume, scratch: &Scratch) -> bool {
    let namespace = pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()?.namespace.as_deref());
    namespace.is_some_and(|namespace| scratch.owns(namespace))
}

/// Whether it was provisioned for its PVC. Provisioners name a volume after the PVC's UID.
fn is_new(pv: &PersistentVolume) -> bool {
    let uid = pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()?.uid.as_deref());
    uid.is_some_and(|uid| !uid.is_empty() && pv.name_any().ends_with(uid))
}

fn reclaim_policy(pv: &PersistentVolume) -> &str {
    pv.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()).unwrap_or_default()
}

fn why_it_stays(namespace: &Namespace) -> String {
    let conditions = namespace.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let causes: Vec<_> = conditions.filter(|it| it.status == "True").filter_map(|it| it.message.as_deref()).collect();
    format!("{} is still there. {}", namespace.name_any(), causes.join(". ")).trim_end().to_owned()
}
