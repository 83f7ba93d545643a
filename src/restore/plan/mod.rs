//! The plan of a restore: which archived objects are due, type by type, in order.
//!
//! A plan holds no object. It keeps three bytes for each entry of the archive, in the archive's own order, and every pass
//! reads the entries again beside them.

mod planner;
pub(crate) mod resource_names;
mod selection;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

pub(super) use self::selection::{Resolver, Selection};
use super::rules::order::Tier;
use crate::archive::{Entry, Reader};

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) servers: Servers,
}

/// The servers that this restore brings back, and which are therefore worth waiting for.
#[derive(Debug, Default)]
pub(super) struct Servers {
    /// Target namespaces that get a Service or a workload.
    pub(super) namespaces: BTreeSet<String>,
    /// API groups that a restored APIService provides.
    pub(super) groups: BTreeSet<String>,
}

/// The objects of one type.
#[derive(Debug)]
pub(super) struct Step {
    /// The type's name in the archive.
    pub(super) archived: String,
    /// Its name today.
    pub(super) resource: String,
    pub(super) tier: Tier,
    /// One for each of [`Step::entries`].
    pub(super) items: Vec<Item>,
    /// Objects that the archive lacks and others cannot do without: bare namespaces.
    pub(super) synthesized: Vec<Entry>,
    /// How many objects are due in each target namespace.
    pub(super) namespaces: BTreeMap<String, u32>,
    /// The kinds of their owners.
    pub(super) owner_kinds: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub(super) stage: Stage,
    /// It was not asked for, but something that was needs it. It is created if it is missing, and never updated.
    pub(super) dependency: bool,
    /// A PVC or volume that another object of the restore needs, or that was asked for by name.
    pub(super) needed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Not tried yet.
    Due,
    /// Refused, for a cause that another object may remove.
    Blocked,
    /// Refused for want of a server that this restore brings back.
    Awaiting,
    /// In the cluster, but not yet linked to all its owners.
    Unlinked,
    /// Finished with, or never selected.
    Done,
}

impl Plan {
    /// The number of objects that are due.
    pub(super) fn total(&self) -> u64 {
        self.steps.iter().flat_map(|step| step.namespaces.values()).map(|count| u64::from(*count)).sum()
    }
}

impl Step {
    pub(super) fn has(&self, stages: &[Stage]) -> bool {
        self.items.iter().any(|item| stages.contains(&item.stage))
    }

    /// The entries that are at one of `stages`, with their indexes in `items`. Reading them blocks.
    pub(super) fn entries(
        &self,
        reader: &Reader,
        stages: &[Stage],
    ) -> Box<dyn Iterator<Item = Result<(usize, Entry)>> + Send> {
        let wanted: Vec<_> = self.items.iter().map(|item| stages.contains(&item.stage)).collect();
        let end = wanted.iter().rposition(|wanted| *wanted).map_or(0, |last| last + 1);
        let all =
            reader.entries(&self.archived).chain(self.synthesized.clone().into_iter().map(Ok)).take(end).enumerate();
        let chosen = all.filter(move |(index, entry)| entry.is_err() || wanted[*index]);
        Box::new(chosen.map(|(index, entry)| Ok((index, entry?))))
    }
}
