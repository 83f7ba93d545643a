//! Which namespaces a backup looks into.

use std::collections::{BTreeMap, BTreeSet};

use super::scope::{Scope, is_labelled_out};
use crate::{
    api::labels,
    cluster::{ListPlanner, RawObject},
    filter::{NameFilter, is_glob},
};

/// Up to this many literal names are fetched one by one, which also works for a user who may not list namespaces.
const FETCH_BY_NAME: usize = 25;

#[derive(Default)]
pub(crate) struct Namespaces {
    /// The namespaces to look into, each with its object if that could be read.
    pub open: BTreeMap<String, Option<RawObject>>,
    /// Namespaces that the filter allows, but whose contents are left out, each with the reason.
    pub closed: BTreeMap<String, &'static str>,
    /// How many the cluster has, if they were listed.
    total: Option<usize>,
    /// Namespaces that hold a saved object.
    pub holding: BTreeSet<String>,
}

/// The include list, if it is short and has no patterns.
pub(super) fn few_names(filter: &NameFilter) -> Option<&[String]> {
    let entries = filter.entries();
    ((1..=FETCH_BY_NAME).contains(&entries.len()) && !entries.iter().any(|entry| is_glob(entry))).then_some(entries)
}

impl Namespaces {
    pub fn add(&mut self, scope: &Scope, namespace: RawObject, listed: bool) {
        if listed {
            *self.total.get_or_insert(0) += 1;
        }
        let name = namespace.name.clone();
        if !scope.namespaces.allows(&name) {
        } else if namespace.deleting {
            self.closed.insert(name, "it is being deleted");
        } else if is_labelled_out(&namespace) {
            self.closed.insert(name, "it is labelled exclude-from-backup");
        } else {
            self.open.insert(name, Some(namespace));
        }
    }

    /// Holds also for a namespace that was created after the others were read.
    pub fn covers(&self, scope: &Scope, namespace: &str) -> bool {
        // A restore test may have started since, and the label that keeps its namespaces out was then not seen.
        let is_scratch = labels::is_scratch_namespace(namespace) && !self.open.contains_key(namespace);
        scope.namespaces.allows(namespace) && !self.closed.contains_key(namespace) && !is_scratch
    }

    pub fn list_planner(&self) -> ListPlanner {
        ListPlanner::new(self.open.keys().cloned().collect(), self.total)
    }

    /// A Namespace object is saved if it was asked for by name or label, or holds something that is saved.
    pub fn is_saved(&self, scope: &Scope, namespace: &RawObject) -> bool {
        !scope.namespaces.includes_all()
            || scope.selector.matches(&namespace.labels)
            || self.holding.contains(&namespace.name)
    }
}
