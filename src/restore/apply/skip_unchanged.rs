//! What the target already holds of one type, learnt from lists, so that an unchanged object costs no request.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::desired_object::{Desired, Transformer};
use super::restorer::Restorer;
use super::target_cluster::Kind;
use crate::archive::{Entry, ItemKey};
use crate::cluster::PARALLEL_LISTS;
use crate::json::{list, text};
use crate::kinds::{CRDS, PODS, PVCS, PVS, pod_spec};
use crate::restore::compare::{fingerprint, hash, normalize, normalize_sanitized, parse_to_compare};
use crate::restore::plan::{Stage, Step};
use crate::restore::rules::managed_fields;
use crate::threads::lock;

/// With fewer due objects in a namespace than this, asking for each is cheaper than a list of unknown length.
const WORTH_A_LIST: u32 = 8;

#[derive(Default)]
pub(super) struct Listing {
    namespaces: HashSet<String>,
    /// From the hash of a namespace and name to a fingerprint, or to 0 for an object that needs a closer look.
    objects: HashMap<u64, u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Absent,
    Same,
    /// It differs, or no list covered it.
    Unknown,
}

/// An object that is in the target just as it is wanted.
pub(super) struct Same {
    pub(super) key: ItemKey,
    pub(super) has_owners: bool,
}

impl Listing {
    pub(super) fn presence(&self, desired: &Desired) -> Presence {
        match self.fingerprint_of(&desired.key) {
            Some(live) if live == desired_fingerprint(&desired.key, desired.object.clone(), &desired.owners) => {
                Presence::Same
            }
            None if self.namespaces.contains(&desired.key.namespace) => Presence::Absent,
            _ => Presence::Unknown,
        }
    }

    fn fingerprint_of(&self, key: &ItemKey) -> Option<u64> {
        self.objects.get(&hash(&(&key.namespace, &key.name))).copied()
    }
}

fn desired_fingerprint(key: &ItemKey, object: Value, owners: &[Value]) -> u64 {
    fingerprint(&normalize_sanitized(&key.resource, object), owners)
}

/// Picks out the objects that [`Listing::presence`] would call the same. It needs no request, so any thread can do it.
pub(super) struct UnchangedFilter {
    listing: Arc<Listing>,
    transformer: Arc<Transformer>,
    kind: Arc<Kind>,
}

impl UnchangedFilter {
    pub(super) fn same(&self, entry: &Entry) -> Option<Same> {
        let object = parse_to_compare(&entry.key.resource, &entry.json).ok()?;
        let Desired { key, object, owners, .. } =
            self.transformer.transform_parsed(entry, object, Some(&self.kind)).ok()?;
        let is_same = self.listing.fingerprint_of(&key)? == desired_fingerprint(&key, object, &owners);
        is_same.then_some(Same { key, has_owners: !owners.is_empty() })
    }
}

impl Restorer {
    /// There is none where nothing was listed, or where a plugin may yet change what is wanted.
    pub(super) fn unchanged_filter(&self, step: &Step, listing: &Arc<Listing>) -> Option<UnchangedFilter> {
        let kind = self.target.kind(&step.resource)?;
        let is_useful = !listing.objects.is_empty() && !self.plugins.has_actions();
        is_useful.then(|| UnchangedFilter { listing: listing.clone(), transformer: self.transformer.clone(), kind })
    }

    pub(super) async fn list_live(&self, step: &Step) -> Result<Listing> {
        // There is more to do for these than to compare them.
        let is_comparable = match &*step.resource {
            PVCS | CRDS | PVS => false,
            PODS if self.filler.has_pod_data() => false,
            workload if pod_spec(workload).is_some() && self.hooks.has_sets() => false,
            resource => self.target.kind(resource).is_some(),
        };
        let busy = step
            .namespaces
            .iter()
            .filter(|(namespace, due)| is_comparable && **due >= WORTH_A_LIST && !self.is_new(namespace));
        let namespaces: Vec<_> = busy.map(|(namespace, _)| namespace.clone()).collect();
        let listing = Mutex::default();
        if !namespaces.is_empty() {
            let version = self.archived_version(step).await?;
            let mut lists = FuturesUnordered::new();
            for namespace in namespaces {
                if lists.len() == PARALLEL_LISTS {
                    lists.next().await;
                }
                lists.push(self.list_namespace(&step.resource, &version, namespace, &listing));
            }
            while lists.next().await.is_some() {}
        }
        Ok(std::mem::take(&mut *lock(&listing)))
    }

    /// Objects can only be compared in one version.
    async fn archived_version(&self, step: &Step) -> Result<String> {
        let first = self.read(step, &[Stage::Due]).next().await.transpose()?;
        let object: Value = first.and_then(|(_, entry)| crate::json::parse(&entry.json).ok()).unwrap_or_default();
        Ok(text(&object, "apiVersion").to_owned())
    }

    /// A list that fails costs only speed: its objects are then asked for one by one, and report any error themselves.
    async fn list_namespace(
        &self,
        resource: &str,
        version: &str,
        namespace: String,
        listing: &Mutex<Listing>,
    ) -> Result<()> {
        let mut lister = self.target.list(resource, version, &namespace)?;
        while let Some(page) = lister.next_page().await? {
            for raw in page {
                let is_held =
                    managed_fields::may_be_held_by_ark(&raw.json) && managed_fields::is_held_by_ark(&raw.value()?);
                let print = if raw.deleting || is_held { 0 } else { self.live_fingerprint(resource, &raw.json)? };
                lock(listing).objects.insert(hash(&(&raw.namespace, &raw.name)), print);
            }
        }
        lock(listing).namespaces.insert(namespace);
        Ok(())
    }

    fn live_fingerprint(&self, resource: &str, json: &[u8]) -> Result<u64> {
        let live = parse_to_compare(resource, json)?;
        let owners = list(&live, "metadata/ownerReferences").to_vec();
        Ok(fingerprint(&normalize(resource, live, self.transformer.preserve_node_ports), &owners))
    }
}
