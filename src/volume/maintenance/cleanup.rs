//! Removes what a run that died has left in the cluster.

use anyhow::Result;

use crate::cluster::Cluster;
use crate::volume::file_copy::mover;
use crate::volume::helper_pod::HelperPod;
use crate::volume::report::together;
use crate::volume::restore::VolumeLease;
use crate::volume::snapshot::csi;

/// Removes the movers, helper pods, Leases and unfinished snapshots of a run that is over. A pod that still waits for
/// its volumes goes on waiting, for the next restore.
pub(crate) async fn remove_helpers(cluster: &Cluster, namespace: &str, run_uid: &str) -> Result<()> {
    let mut outcomes = vec![mover::stop_all(cluster, namespace, run_uid).await];
    outcomes.push(HelperPod::remove_all(cluster, run_uid).await);
    // Another restore may write to the volumes as soon as the Leases are gone.
    if outcomes.iter().all(Result::is_ok) {
        outcomes.push(VolumeLease::release_all(cluster, run_uid).await);
    }
    outcomes.push(csi::remove_clones(cluster, run_uid).await);
    outcomes.push(csi::remove_in_progress(cluster, run_uid).await);
    outcomes.push(csi::group::remove_in_progress(cluster, run_uid).await);
    outcomes.push(csi::remove_used_sources(cluster, run_uid).await);
    together(outcomes)
}
