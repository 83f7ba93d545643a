//! Compares two sets of objects as a restore does, by what a user means.
//!
//! The older side is reduced to hashes, the newer one streams past them, and only an object whose text differs is read a
//! second time. Both sides come in the API server's order, so such reads mostly stay in one frame of the archive.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use anyhow::{Context as _, Result};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::archive::{Entry, ItemKey, Reader};
use crate::cli::flags::Patterns;
use crate::cli::output::changes::{Mark, print_changes, print_item};
use crate::cli::output::{self, Format, out};
use crate::json::{self, parse_without, text};
use crate::restore::compare::{accept_assigned, diff, hash, normalize, parse_to_compare};
use crate::restore::rules::api_versions::{self, successor};
use crate::restore::rules::skip;
use crate::run::Change;
use crate::threads::lock;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum DifferenceKind {
    Added,
    Removed,
    Changed,
}

#[derive(Serialize)]
struct Difference {
    #[serde(flatten)]
    key: ItemKey,
    difference: DifferenceKind,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Change>,
}

/// The older side, and what has been found so far.
pub(super) struct Comparison {
    older: Reader,
    /// Its types, under the names that they had then.
    resources: Vec<String>,
    patterns: Patterns,
    /// The older objects not met yet, from the hash of a key to that of its text.
    unmet: HashMap<u64, u64>,
    /// The namespaces that the older side has objects in.
    pub(super) namespaces: BTreeSet<String>,
    /// The `apiVersion` that each type was saved in.
    pub(super) versions: BTreeMap<String, String>,
    /// The types that the newer side may not read, so that nothing of them counts as removed.
    pub(super) unread: BTreeSet<String>,
    found: Vec<Difference>,
    same: u64,
}

pub(super) fn entries(reader: &Reader) -> impl Iterator<Item = Result<Entry>> + Send {
    reader.resources().into_iter().flat_map(|(resource, _)| reader.entries(&resource))
}

/// Events, and what Kubernetes maintains by itself, change all the time and mean nothing.
fn counts(patterns: &Patterns, key: &ItemKey, object: &Value) -> bool {
    patterns.allow(key) && skip::whole_type(&key.resource).is_none() && skip::derived(key, object).is_none()
}

/// An object that is nested past the parser's limit has digests for its deep fields, so it still shows as changed or not.
fn parse(resource: &str, json: &[u8]) -> Value {
    parse_to_compare(resource, json).unwrap_or_else(|_| {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
        let version = fields.get("apiVersion").and_then(|version| serde_json::from_str::<String>(version.get()).ok());
        let metadata = fields
            .get("metadata")
            .and_then(|metadata| parse_without(metadata.get().as_bytes(), &["managedFields"]).ok());
        fields.retain(|name, _| !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()));
        let digest = |field: &RawValue| format!("too deeply nested to show; digest {:016x}", hash(&field.get()));
        let fields = fields
            .into_iter()
            .map(|(name, field)| (name, json::parse(field.get().as_bytes()).unwrap_or_else(|_| digest(field).into())));
        fields.chain([("apiVersion".to_owned(), version.into()), ("metadata".to_owned(), metadata.into())]).collect()
    })
}

impl Comparison {
    pub(super) fn new(older: Reader, patterns: Patterns) -> Result<Self> {
        let noted = Mutex::<(HashMap<_, _>, BTreeSet<_>, BTreeMap<_, _>)>::default();
        entries(&older).par_bridge().try_for_each(|entry| -> Result<()> {
            let entry = entry?;
            let (key, object) = (current_key(&entry.key), parse(&entry.key.resource, &entry.json));
            if counts(&patterns, &key, &object) {
                let (version, prints) = (text(&object, "apiVersion").to_owned(), (hash(&key), hash(&&entry.json[..])));
                let (unmet, namespaces, versions) = &mut *lock(&noted);
                unmet.extend([prints]);
                namespaces.extend(Some(key.namespace).filter(|namespace| !namespace.is_empty()));
                versions.entry(key.resource).or_insert(version);
            }
            Ok(())
        })?;
        let (unmet, namespaces, versions) = std::mem::take(&mut *lock(&noted));
        let resources = older.resources().into_iter().map(|(resource, _)| resource).collect();
        Ok(Self {
            older,
            resources,
            patterns,
            unmet,
            namespaces,
            versions,
            unread: BTreeSet::new(),
            found: Vec::new(),
            same: 0,
        })
    }

    /// Takes one object of the newer side. Unless it is `in_scope`, the older side's lack of it says nothing.
    pub(super) fn meet(&mut self, key: ItemKey, json: &[u8], in_scope: bool) -> Result<()> {
        let older = self.unmet.remove(&hash(&key));
        if older == Some(hash(&json)) {
            self.same += 1;
            return Ok(());
        }
        let object = parse(&key.resource, json);
        if !counts(&self.patterns, &key, &object) {
            return Ok(());
        }
        if older.is_none() {
            self.found.extend(in_scope.then_some(Difference {
                key,
                difference: DifferenceKind::Added,
                changes: Vec::new(),
            }));
            return Ok(());
        }
        let version = text(&object, "apiVersion").to_owned();
        let changes = self.changes(&key, &normalize(&key.resource, object, false), version)?;
        match changes.is_empty() {
            true => self.same += 1,
            false => self.found.push(Difference { key, difference: DifferenceKind::Changed, changes }),
        }
        Ok(())
    }

    fn changes(&self, key: &ItemKey, new: &Value, version: String) -> Result<Vec<Change>> {
        let names = self.resources.iter().filter(|name| successor(name) == key.resource);
        let mut saved = names.map(|name| self.older.get(&ItemKey::new(name, &key.namespace, &key.name)));
        let saved = saved.find_map(Result::transpose).with_context(|| format!("{key} is gone"))??;
        let mut old = parse(&key.resource, &saved.json);
        api_versions::to_served(&key.resource, &mut old, &[version]);
        let mut old = normalize(&key.resource, old, false);
        accept_assigned(&key.resource, new, &mut old);
        Ok(diff::changes(&key.resource, &old, new))
    }

    pub(super) fn print(self, format: Format) -> Result<()> {
        let Self { older, mut unmet, mut found, same, unread, .. } = self;
        let mut saved = entries(&older);
        while !unmet.is_empty()
            && let Some(entry) = saved.next()
        {
            let key = current_key(&entry?.key);
            if unmet.remove(&hash(&key)).is_some() && !unread.contains(&key.resource) {
                found.push(Difference { key, difference: DifferenceKind::Removed, changes: Vec::new() });
            }
        }
        found.sort_by(|a, b| a.key.cmp(&b.key));
        if format != Format::Table {
            return output::print(format, &found);
        }
        for Difference { key, difference, changes } in found.iter().take_while(|_| !output::closed()) {
            let (mark, word) = match difference {
                DifferenceKind::Added => (Mark::Add, "added"),
                DifferenceKind::Removed => (Mark::Remove, "removed"),
                DifferenceKind::Changed => (Mark::Change, "changed"),
            };
            print_item(mark, word, &key.to_string(), "");
            print_changes(changes);
        }
        let count = |kind| found.iter().filter(|found| found.difference == kind).count();
        out!(
            "{} added, {} removed, {} changed, {same} the same.",
            count(DifferenceKind::Added),
            count(DifferenceKind::Removed),
            count(DifferenceKind::Changed)
        );
        Ok(())
    }
}
/// The key under the name that its type has today, so that backups of different ages can be compared.
pub(super) fn current_key(key: &ItemKey) -> ItemKey {
    ItemKey::new(successor(&key.resource), &key.namespace, &key.name)
}
