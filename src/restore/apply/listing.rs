//! What the target already holds of one type, learnt from lists, so that an unchanged object costs no request.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::Restorer;
use super::shape::Wanted;
use crate::json::{list, text};
use crate::restore::object::compare::{fingerprint, hash, meaning, meaning_of_fixed};
use crate::restore::object::fields;
use crate::restore::object::kinds::{CLAIMS, CRDS, VOLUMES};
use crate::restore::plan::{Stage, Step};
use crate::threads::lock;

/// With fewer due objects in a namespace than this, asking for each is cheaper than a list of unknown length.
const WORTH_A_LIST: u32 = 8;
const PARALLEL_LISTS: usize = 4;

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

impl Listing {
    pub(super) fn presence(&self, wanted: &Wanted) -> Presence {
        let print = || fingerprint(&meaning_of_fixed(wanted.resource(), wanted.object.clone()), &wanted.owners);
        match self.objects.get(&hash(&(&wanted.key.namespace, &wanted.key.name))) {
            Some(live) if *live == print() => Presence::Same,
            None if self.namespaces.contains(&wanted.key.namespace) => Presence::Absent,
            _ => Presence::Unknown,
        }
    }
}

impl Restorer {
    pub(super) async fn list_live(&self, step: &Step) -> Result<Listing> {
        // There is more to do for these than to compare them.
        let is_comparable =
            !matches!(&*step.resource, CLAIMS | CRDS | VOLUMES) && self.target.kind(&step.resource).is_some();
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
        let first = self.read(step, &[Stage::Due]).recv().await.transpose()?;
        let object: Value = first.and_then(|(_, entry)| serde_json::from_slice(&entry.json).ok()).unwrap_or_default();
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
                let live = raw.value()?;
                let print = if raw.deleting || fields::is_held_by_ark(&live) { 0 } else { self.print(resource, live) };
                lock(listing).objects.insert(hash(&(&raw.namespace, &raw.name)), print);
            }
        }
        lock(listing).namespaces.insert(namespace);
        Ok(())
    }

    fn print(&self, resource: &str, live: Value) -> u64 {
        let owners = list(&live, "metadata/ownerReferences").to_vec();
        fingerprint(&meaning(resource, live, self.shaper.preserve_node_ports), &owners)
    }
}
