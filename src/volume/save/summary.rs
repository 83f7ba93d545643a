//! What a backup's status says of its claims.

use std::collections::BTreeMap;

use crate::api::{self, ClaimMethod, ClaimSummary, SavedClaim};
use crate::volume::record::{Data, Subject, Volume};

/// A status must stay small. The backup's log has them all.
const LISTED: usize = 100;
const REASON_BYTES: usize = 300;

/// How a bound claim was to be saved.
pub(super) struct Choice {
    pub(super) from_snapshot: bool,
    pub(super) reason: String,
}

/// Gives every bound claim too. Those without data come first.
pub(super) fn summarise(volumes: &[Volume], choices: &BTreeMap<Subject, Choice>) -> (ClaimSummary, Vec<SavedClaim>) {
    let describe = |Volume { subject, data }: &Volume| {
        let choice = choices.get(subject)?;
        let (method, reason) = match data {
            Data::Files(_) if choice.from_snapshot => (ClaimMethod::MovedSnapshot, &choice.reason),
            Data::Files(_) => (ClaimMethod::FileCopy, &choice.reason),
            Data::CsiSnapshot(_) | Data::DiskSnapshot(_) => (ClaimMethod::Snapshot, &choice.reason),
            Data::NotSaved { reason } => (ClaimMethod::Skipped, reason),
            Data::Unusable { reason } => (ClaimMethod::Failed, reason),
        };
        let name = format!("{}/{}", subject.namespace(), subject.key().name);
        Some(SavedClaim { name, method, reason: api::clip(reason, REASON_BYTES) })
    };
    let mut all: Vec<_> = volumes.iter().filter_map(describe).collect();
    let has_data = |claim: &SavedClaim| !matches!(claim.method, ClaimMethod::Skipped | ClaimMethod::Failed);
    all.sort_by_key(has_data);
    let (total, with_data) = (all.len() as u64, all.iter().filter(|claim| has_data(claim)).count() as u64);
    (ClaimSummary { total, with_data, items: all.iter().take(LISTED).cloned().collect() }, all)
}
