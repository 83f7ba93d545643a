//! Makes the plan, in one pass over the archive. It reports what is skipped, and what was asked for but is not there.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use serde_json::Value;

use super::selection::Choice;
use super::{Item, Plan, Selection, Servers, Stage, Step};
use crate::archive::{Entry, ItemKey, Reader};
use crate::filter::typo_distance;
use crate::json::{annotation, label, list, remove, text};
use crate::kinds::*;
use crate::related;
use crate::restore::compare::{hash, parse_to_compare};
use crate::restore::rules::api_versions::successor;
use crate::restore::rules::namespace_mapping::Mapping;
use crate::restore::rules::order::Order;
use crate::restore::rules::skip;
use crate::run::{Outcome, Run};
use crate::threads::{batches, for_each_ahead};

/// About one frame of the archive.
const READ_AHEAD_BYTES: usize = 768 << 10;
const NOT_DUE: Item = Item { stage: Stage::Done, dependency: false, needed: false };

struct Planner<'a> {
    run: &'a Run,
    reader: &'a Reader,
    selection: &'a Selection,
    mapping: &'a Mapping,
    /// Hashes of the keys that due objects need.
    needed: HashSet<u64>,
    /// Hashes of the keys of due accounts and Jobs, and of Services that have a selector.
    noted: HashSet<u64>,
    /// Source namespaces that hold a due object, and whose own object has not been seen yet.
    namespaces_in_use: BTreeSet<String>,
    /// Every namespace that the archive knows of.
    known_namespaces: BTreeSet<String>,
    /// The indexes of the `includedItems` that have matched.
    matched: HashSet<usize>,
    /// For each of them, the object that comes closest to a match.
    closest: HashMap<usize, ((usize, bool), ItemKey)>,
    servers: Servers,
}

impl Plan {
    /// Blocks while it reads the archive.
    pub(in crate::restore) fn build(
        run: &Run,
        reader: &Reader,
        selection: &Selection,
        mapping: &Mapping,
        order: &Order,
    ) -> Result<Self> {
        let mut planner = Planner {
            run,
            reader,
            selection,
            mapping,
            needed: HashSet::new(),
            noted: HashSet::new(),
            namespaces_in_use: BTreeSet::new(),
            known_namespaces: BTreeSet::new(),
            matched: HashSet::new(),
            closest: HashMap::new(),
            servers: Servers::default(),
        };
        let mut types: Vec<_> = reader.resources().into_iter().map(|(resource, _)| resource).collect();
        if !types.iter().any(|resource| resource == NAMESPACES) {
            types.push(NAMESPACES.to_owned());
        }
        types.sort_by_key(|resource| related::NEEDED_LAST.iter().position(|last| last == resource));

        let mut steps = Vec::new();
        for archived in types {
            let resource = successor(&archived).to_owned();
            let (tier, _) = order.rank(&resource);
            let (items, synthesized, namespaces, owner_kinds) = Default::default();
            let mut step = Step { archived, resource, tier, items, synthesized, namespaces, owner_kinds };
            planner.fill(&mut step)?;
            if step.has(&[Stage::Due]) {
                steps.push(step);
            }
        }
        steps.sort_by_cached_key(|step| (order.rank(&step.resource), step.resource.clone()));
        // With its source mistyped, what was meant to be a copy would be restored over the original.
        if let Some(typo) = mapping.0.keys().find(|source| !planner.known_namespaces.contains(*source)) {
            let advice = advice(planner.namespace_like(typo));
            bail!("namespaceMapping names {typo}, which is not in the backup, so nothing was restored; {advice}");
        }
        planner.report_unmet(steps.is_empty());
        Ok(Self { steps, servers: planner.servers })
    }
}

/// The Ark that runs this restore must keep its own CRDs, its locations writable and its Schedules running.
fn is_arks_setup(key: &ItemKey) -> bool {
    group(if key.resource == CRDS { &key.name } else { &key.resource }) == crate::api::GROUP
}

/// Each release of Kubernetes gives its own components the rights that they need. Another release's would break them.
fn is_default_role(key: &ItemKey, object: &Value) -> bool {
    matches!(&*key.resource, CLUSTER_ROLES | ROLES)
        && label(object, "kubernetes.io/bootstrapping") == Some("rbac-defaults")
        && annotation(object, "rbac.authorization.kubernetes.io/autoupdate") != Some("false")
}

fn advice(near: Option<impl Display>) -> String {
    near.map_or("`ark backup ls` shows what it holds".to_owned(), |near| format!("did you mean {near}?"))
}

impl Planner<'_> {
    fn fill(&mut self, step: &mut Step) -> Result<()> {
        let entries = batches(self.reader.entries(&step.archived), READ_AHEAD_BYTES, |entry| entry.json.len());
        for_each_ahead(entries, |batch| {
            ensure!(!self.run.cancel.is_cancelled(), "cancelled while reading the archive");
            for entry in batch {
                let item = self.consider(step, entry)?;
                step.items.push(item);
            }
            Ok(())
        })?;
        if step.resource == NAMESPACES {
            for name in std::mem::take(&mut self.namespaces_in_use) {
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                let bare = serde_json::to_vec(&Namespace { metadata, ..Namespace::default() })?;
                step.synthesized.push(Entry { key: ItemKey::new(NAMESPACES, "", name), json: bare.into() });
                step.items.push(Item { stage: Stage::Due, dependency: true, needed: false });
                *step.namespaces.entry(String::new()).or_default() += 1;
            }
        } else if step.has(&[Stage::Due]) {
            self.needed.extend(related::definition_of(&step.resource).as_ref().map(hash));
        }
        Ok(())
    }

    fn consider(&mut self, step: &mut Step, entry: Entry) -> Result<Item> {
        let key = ItemKey { resource: step.resource.clone(), ..entry.key };
        let namespace = if key.resource == NAMESPACES { &key.name } else { &key.namespace };
        if !self.known_namespaces.contains(namespace) {
            self.known_namespaces.insert(namespace.clone());
        }
        // Old archives can hold one object under two groups.
        let doubled = step.archived != step.resource && self.reader.contains(&key)?;
        let is_in_use = key.resource == NAMESPACES && self.namespaces_in_use.contains(&key.name);
        if doubled || !(is_in_use || self.selection.allows(&key)) {
            return Ok(NOT_DUE);
        }
        self.note_near_misses(&key);
        let target = self.mapping.key(&key);
        let mut object = match parse_to_compare(&key.resource, &entry.json) {
            Ok(object) => object,
            Err(error) => {
                self.run.report.item(&target, Outcome::Failed, format!("the archived object is not JSON: {error}"));
                return Ok(NOT_DUE);
            }
        };
        let mut needed = related::outlives_deletion(&key.resource) && self.is_needed(&key, &object);
        if needed {
            // It was saved because a workload still used it, and comes back alive.
            remove(&mut object, "metadata", &["deletionTimestamp"]);
        }
        let dependency = match self.selection.choose(&key, &object) {
            Choice::Asked(patterns) => {
                let is_named = !patterns.is_empty();
                needed |= is_named;
                self.matched.extend(patterns);
                is_arks_setup(&key) || (!is_named && is_default_role(&key, &object))
            }
            Choice::IfNeeded if is_in_use || self.is_needed(&key, &object) => true,
            Choice::IfNeeded => return Ok(NOT_DUE),
        };
        if let Some(reason) = self.skip_reason(&key, &object) {
            self.run.report.item(&target, Outcome::Skipped, reason);
            return Ok(NOT_DUE);
        }
        self.note(&key, &object);
        *step.namespaces.entry(target.namespace).or_default() += 1;
        step.owner_kinds
            .extend(list(&object, "metadata/ownerReferences").iter().map(|owner| text(owner, "kind").to_owned()));
        Ok(Item { stage: Stage::Due, dependency, needed })
    }

    fn is_needed(&self, key: &ItemKey, object: &Value) -> bool {
        self.needed.contains(&hash(key))
            || related::pattern_of(key).is_some_and(|pattern| self.needed.contains(&hash(&pattern)))
            || (key.resource == CLUSTER_ROLE_BINDINGS
                && related::accounts_in(object).any(|account| self.noted.contains(&hash(&account))))
    }

    fn skip_reason(&self, key: &ItemKey, object: &Value) -> Option<&'static str> {
        let is_noted =
            |resource: &str, name: &str| self.noted.contains(&hash(&ItemKey::new(resource, &key.namespace, name)));
        let is_due_job = |owner: &Value| owner["kind"] == "Job" && is_noted(JOBS, text(owner, "name"));
        skip::arks_own(key, object, &self.run.namespace).or_else(|| skip::object(key, object)).or_else(|| {
            match key.resource.as_str() {
                // The new Job selects by its new UID, so it would run a second pod beside this one.
                PODS if list(object, "metadata/ownerReferences").iter().any(is_due_job) => {
                    Some("its Job starts a new one")
                }
                // Before Kubernetes 1.33 no label marks the Endpoints that a controller writes.
                ENDPOINTS if is_noted(SERVICES, &key.name) => Some(skip::DERIVED),
                _ => None,
            }
        })
    }

    fn note(&mut self, key: &ItemKey, object: &Value) {
        self.needed.extend(related::needs(key, object).iter().map(hash));
        let has_selector = object["spec"]["selector"].as_object().is_some_and(|selector| !selector.is_empty());
        match key.resource.as_str() {
            SERVICE_ACCOUNTS | JOBS => self.noted.extend(related::pattern_of(key).iter().chain([key]).map(hash)),
            SERVICES if has_selector => drop(self.noted.insert(hash(key))),
            NAMESPACES => drop(self.namespaces_in_use.remove(&key.name)),
            API_SERVICES => drop(self.servers.groups.insert(text(object, "spec/group").to_owned())),
            _ => {}
        }
        if key.resource == SERVICES || pod_spec(&key.resource).is_some() {
            self.servers.namespaces.insert(self.mapping.target(&key.namespace).to_owned());
        }
        if !key.namespace.is_empty() && !self.namespaces_in_use.contains(&key.namespace) {
            self.namespaces_in_use.insert(key.namespace.clone());
        }
    }

    fn note_near_misses(&mut self, key: &ItemKey) {
        for (index, pattern) in self.selection.items().iter().enumerate() {
            if !self.matched.contains(&index)
                && let Some(distance) = pattern.distance(key)
                && self.closest.get(&index).is_none_or(|(least, _)| distance < *least)
            {
                self.closest.insert(index, (distance, key.clone()));
            }
        }
    }

    fn namespace_like(&self, typed: &str) -> Option<&String> {
        let near = self.known_namespaces.iter().filter_map(|known| Some((typo_distance(typed, known)?, known)));
        near.min().map(|(_, known)| known)
    }

    /// A typing mistake must not end as a Completed restore of nothing.
    fn report_unmet(&self, nothing_is_due: bool) {
        let report = &self.run.report;
        let is_unknown = |namespace: &&String| !self.known_namespaces.contains(*namespace);
        for namespace in self.selection.literal_namespaces().iter().filter(is_unknown) {
            report.error(format!(
                "the backup holds no namespace {namespace}; {}",
                advice(self.namespace_like(namespace))
            ));
        }
        for (index, pattern) in self.selection.items().iter().enumerate() {
            if !self.matched.contains(&index) {
                let advice = advice(self.closest.get(&index).map(|(_, key)| key));
                report.error(format!("no selected object in the backup matches {}; {advice}", pattern.written()));
            }
        }
        for resource in self.selection.unknown_resources() {
            report.error(format!(
                "includedResources names {resource}, a type that neither the backup nor the cluster has"
            ));
        }
        if nothing_is_due {
            report.warn("there was nothing to restore: the filters select no object that can be restored");
        }
    }
}
