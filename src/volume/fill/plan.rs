//! Decides whether a claim gets a backup's files, and what becomes of those that it holds. A dry run and a real
//! restore both go by this. Nothing here touches a cluster.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::json::{self, annotation};
use crate::volume::mount::Pod;
use crate::volume::record::Files;

/// Annotation on a claim that Ark made and has not filled: the snapshot's ID, so that a restore which is run
/// again finishes the job. It is [`FILL_FAILED`] once the claim may hold other data, which only the user may give up.
pub(crate) const AWAITS_DATA: &str = "ark.heptio.com/awaits-data";
pub(super) const FILL_FAILED: &str = "failed";
/// Annotation beside that one: what is known of the volume's files.
pub(crate) const FILL: &str = "ark.heptio.com/fill";
/// The volume was empty when a restore began to write to it, so whatever it holds is that restore's.
pub(super) const STARTED: &str = "started";
/// The claim has its old volume back, so whatever that holds is the workload's own.
pub(super) const IF_EMPTY: &str = "if-empty";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fill {
    /// The volume must be empty.
    Fresh,
    /// A volume that is not empty is left as it is.
    IfEmpty,
    /// What an interrupted restore wrote is deleted first.
    Restart,
    /// The user has named the claim: its files are deleted first.
    Overwrite,
}

impl Fill {
    /// `None` if the claim does not wait for these files.
    pub(super) fn of(claim: &Value, files: &Files, is_named: bool) -> Option<Self> {
        match annotation(claim, FILL) {
            _ if is_named => Some(Self::Overwrite),
            _ if annotation(claim, AWAITS_DATA) != Some(&files.snapshot) => None,
            Some(STARTED) => Some(Self::Restart),
            Some(IF_EMPTY) => Some(Self::IfEmpty),
            _ => Some(Self::Fresh),
        }
    }

    /// Nothing is deleted for a backup that could not take its place.
    pub(super) fn check_backup(self, files: &Files, was_incomplete: bool) -> Result<()> {
        let (is_overwrite, missing, advice) =
            (self == Self::Overwrite, files.missing_files, "restore into another namespace");
        ensure!(
            !is_overwrite || missing == 0,
            "the backup lacks {missing} of its files, which overwriting would lose; {advice}"
        );
        ensure!(
            !(is_overwrite && was_incomplete),
            "it was half filled when it was saved, so it may not overwrite one; {advice}"
        );
        Ok(())
    }

    /// `users` are the pods that name the claim.
    pub(super) fn check_users(self, claim: &Value, users: &[Value]) -> Result<()> {
        // What a finished pod has written could not be told from what the interrupted restore wrote.
        let in_the_way = |pod: &Pod| self == Self::Restart || !pod.finished();
        let Some(pod) = users.iter().map(Pod::new).find(in_the_way) else { return Ok(()) };
        let (namespace, name) = (json::namespace(claim), json::name(claim));
        bail!("pod {} uses it; stop the workload, then restore with --overwrite-claims {namespace}/{name}", pod.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn files_are_deleted_unasked_only_if_this_snapshots_restore_wrote_them() {
        let files = Files { snapshot: "abc".into(), ..Files::default() };
        let fill =
            |annotations: Value, named| Fill::of(&json!({"metadata": {"annotations": annotations}}), &files, named);
        assert_eq!(fill(json!({AWAITS_DATA: "abc"}), false), Some(Fill::Fresh));
        assert_eq!(fill(json!({AWAITS_DATA: "abc", FILL: STARTED}), false), Some(Fill::Restart));
        assert_eq!(fill(json!({AWAITS_DATA: "other", FILL: STARTED}), false), None);
        assert_eq!(fill(json!({AWAITS_DATA: FILL_FAILED, FILL: STARTED}), false), None);
        assert_eq!(fill(json!({}), false), None);
        assert_eq!(fill(json!({}), true), Some(Fill::Overwrite));
    }
}
