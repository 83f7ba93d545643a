//! Whether to list a type once across the cluster, or in each of the namespaces that matter.
//!
//! One list saves requests. But its pages come one after another, so it keeps only one of the API server's cores busy,
//! and for each page etcd counts all the keys that remain. A large type is therefore listed namespace by namespace.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{Cluster, ResourceType};

/// How many lists a run has open at a time.
pub(crate) const PARALLEL_LISTS: usize = 4;
/// A request costs the API server about as much as this many listed objects.
const OBJECTS_PER_REQUEST: u64 = 20;
/// A type with this many objects, and as many for the average namespace, is worth the extra requests.
const LARGE_TYPE: (u64, u64) = (1000, 5 * OBJECTS_PER_REQUEST);

pub(crate) struct ListPlanner {
    namespaces: BTreeSet<String>,
    /// How many namespaces the cluster has, if that is known.
    total: Option<usize>,
    skips_empty: bool,
}

#[derive(Debug, PartialEq)]
enum Strategy {
    Across,
    InEach,
    Nowhere,
}

impl ListPlanner {
    pub fn new(namespaces: BTreeSet<String>, total: Option<usize>) -> Self {
        Self { namespaces, total, skips_empty: false }
    }

    pub fn and(mut self, namespaces: &BTreeSet<String>) -> Self {
        self.namespaces.extend(namespaces.iter().cloned());
        self
    }

    pub fn skipping_empty_types(self) -> Self {
        Self { skips_empty: true, ..self }
    }

    /// The lists to make, in which an empty namespace stands for the whole cluster.
    pub async fn plan<'a>(&'a self, cluster: &Cluster, types: &'a [ResourceType]) -> Vec<(&'a ResourceType, &'a str)> {
        let lists: Vec<_> = types.iter().map(|of| self.lists(cluster, of)).collect();
        stream::iter(lists).buffered(PARALLEL_LISTS).concat().await
    }

    async fn lists<'a>(&'a self, cluster: &Cluster, of: &'a ResourceType) -> Vec<(&'a ResourceType, &'a str)> {
        let strategy = match (of.namespaced, self.namespaces.len()) {
            (false, _) => Strategy::Across,
            (true, 0..=2) => self.strategy(None),
            // A probe that fails costs only speed: the list reports its own error.
            (true, _) => self.strategy(cluster.probe(of, "").await.ok().and_then(|probe| probe.size)),
        };
        match strategy {
            Strategy::Across => vec![(of, "")],
            Strategy::InEach => self.namespaces.iter().map(|namespace| (of, namespace.as_str())).collect(),
            Strategy::Nowhere => Vec::new(),
        }
    }

    /// `size` is the number of the type's objects in the whole cluster.
    fn strategy(&self, size: Option<u64>) -> Strategy {
        let wanted = self.namespaces.len() as u64;
        let are_most = self.total.is_some_and(|total| self.namespaces.len() * 2 > total);
        match size {
            Some(0) if self.skips_empty => Strategy::Nowhere,
            Some(size) if size <= wanted * OBJECTS_PER_REQUEST => Strategy::Across,
            Some(size) if size >= LARGE_TYPE.0.max(wanted * LARGE_TYPE.1) => Strategy::InEach,
            _ if are_most => Strategy::Across,
            _ => Strategy::InEach,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_follow_the_number_of_objects_and_not_of_namespaces() {
        let planner = |wanted: usize, total| ListPlanner::new((0..wanted).map(|n| n.to_string()).collect(), total);
        for (wanted, total, size, strategy) in [
            (2000, Some(2004), Some(4000), Strategy::Across),
            (2000, Some(9000), Some(4000), Strategy::Across),
            (2000, Some(2004), Some(100_000), Strategy::Across),
            (2000, Some(2004), None, Strategy::Across),
            (20, Some(24), Some(40_000), Strategy::InEach),
            (3, None, Some(900), Strategy::InEach),
            (3, None, None, Strategy::InEach),
            (3, None, Some(0), Strategy::Across),
        ] {
            assert_eq!(planner(wanted, total).strategy(size), strategy, "{wanted} of {total:?}, {size:?} objects");
        }
        assert_eq!(planner(3, None).skipping_empty_types().strategy(Some(0)), Strategy::Nowhere);
    }
}
