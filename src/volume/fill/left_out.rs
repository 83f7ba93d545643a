//! Claims that an earlier restore left incomplete, and that this one does not include.
//!
//! A workload that started on one would run without its data, and the restore that finishes the claim would then erase
//! what it had written.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::Filler;
use super::claims::{STAYS_INCOMPLETE, subject_of};
use super::plan::AWAITS_DATA;
use crate::archive::ItemKey;
use crate::cluster::{ApiError, PARALLEL_LISTS, Places};
use crate::json::annotation;
use crate::run::Outcome;
use crate::volume::objects::{Kind, Objects};
use crate::volume::record::Subject;
use crate::volume::remark;

impl Filler {
    /// Those in `namespaces`, and perhaps in others. Call it once the restore has been through its own claims.
    pub(crate) async fn left_out_claims(&self, namespaces: BTreeSet<String>) -> BTreeSet<ItemKey> {
        if namespaces.is_empty() {
            return BTreeSet::new();
        }
        let (claims, places) = ([Kind::Claim.resource()], Places::new(namespaces, None).skipping_empty_types());
        let lists = places.plan(&self.run.cluster, &claims).await.into_iter();
        let lists: Vec<_> = lists.map(|(_, namespace)| self.incomplete_in(namespace)).collect();
        let found = stream::iter(lists).buffer_unordered(PARALLEL_LISTS).concat().await;
        let state = self.state();
        found.iter().filter(|claim| !state.awaiting.contains(claim)).map(Subject::key).collect()
    }

    async fn incomplete_in(&self, namespace: &str) -> Vec<Subject> {
        let claims = Objects::new(&self.run.cluster, Kind::Claim, namespace);
        let found = claims.list_where("", |claim| annotation(claim, AWAITS_DATA).is_some()).await;
        let found = found.unwrap_or_else(|error| {
            let message = format!("cannot tell whether an earlier restore left a claim incomplete: {error:#}");
            // Whoever restores a few types may well have no right to the others.
            match error.downcast_ref::<ApiError>() {
                Some(ApiError { code: 403, .. }) => self.run.report.info(message),
                _ => self.run.report.warn(message),
            }
            Vec::new()
        });
        found.iter().map(subject_of).collect()
    }

    /// Whether the user has asked for workloads without their data.
    pub(crate) fn goes_without_data(&self) -> bool {
        self.spec.restore_pvs == Some(false)
    }

    /// Says what becomes of such a claim, now that a workload names it.
    pub(crate) async fn report_left_out(&self, claim: &ItemKey) {
        let claim = Subject::claim(&claim.namespace, &claim.name);
        if !self.goes_without_data() {
            let accept = format!("to accept it as it is, remove its annotation {AWAITS_DATA}");
            let message = format!("an earlier restore left it incomplete; include it in the restore, or, {accept}");
            return remark(&self.run, &claim, Outcome::Warning, message);
        }
        remark(&self.run, &claim, Outcome::Warning, STAYS_INCOMPLETE);
        if !self.spec.dry_run {
            self.note_filled(&claim, false).await;
        }
    }
}
