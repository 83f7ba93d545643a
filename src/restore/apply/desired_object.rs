//! From an archived entry to the object that is wanted in the target. No request is made here.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::target_cluster::{Address, Kind};
use crate::api::labels;
use crate::archive::{Entry, ItemKey};
use crate::filter::NameFilter;
use crate::json::{self, at, list, set, text};
use crate::kinds;
use crate::restore::modifiers::Changes;
use crate::restore::rules::api_versions::{self, Conversion};
use crate::restore::rules::managed_fields::FieldOwners;
use crate::restore::rules::namespace_mapping::Mapping;
use crate::restore::rules::{helm_release, kubevirt, sanitize, stopped};
use crate::restore::sandbox::Sandbox;

const RESTORE_STATUS: &str = "ark.heptio.com/restore-status";

/// Everything that the spec says about how objects change on the way in.
#[derive(Debug)]
pub(in crate::restore) struct Transformer {
    pub(in crate::restore) mapping: Mapping,
    /// What Helm's manifests may hold.
    pub(in crate::restore) kinds: helm_release::Kinds,
    pub(in crate::restore) changes: Changes,
    /// Storage classes that are mapped to, but are neither in the cluster nor in the backup.
    pub(in crate::restore) missing_classes: BTreeSet<String>,
    pub(in crate::restore) preserve_node_ports: bool,
    /// The types whose status is restored.
    pub(in crate::restore) statuses: Option<NameFilter>,
    pub(in crate::restore) backup_label: String,
    pub(in crate::restore) restore_label: String,
    /// Set in a restore test.
    pub(in crate::restore) sandbox: Option<Sandbox>,
}

/// An object as it should be in the target, and what was taken off it to be put back later.
#[derive(Debug)]
pub(super) struct Desired {
    pub(super) source: ItemKey,
    pub(super) key: ItemKey,
    pub(super) object: Value,
    pub(super) owners: Vec<Value>,
    pub(super) fields: FieldOwners,
    /// The archived status, whether or not it is restored.
    pub(super) status: Value,
    pub(super) restores_status: bool,
    pub(super) conversion: Conversion,
    /// Whether namespace mapping changed anything in it.
    pub(super) mapped: bool,
    /// A binding's subjects before mapping.
    pub(super) unmapped_subjects: Vec<Value>,
    /// A PV's `claimRef` as it was archived.
    pub(super) source_claim_ref: Value,
    /// What is to be said if it is created.
    pub(super) warnings: Vec<String>,
    /// What a restore test has taken from it.
    pub(super) left_out_part: Option<&'static str>,
}

impl Desired {
    pub(super) fn address(&self) -> Address<'_> {
        Address { api_version: text(&self.object, "apiVersion"), key: &self.key }
    }

    pub(super) fn resource(&self) -> &str {
        &self.key.resource
    }

    /// Whether it goes to another namespace, or by another name.
    pub(super) fn is_copy(&self) -> bool {
        self.key != self.source
    }

    /// Whether a copy shares this object with its original: it refers to a mapped namespace, but is not in one.
    pub(super) fn is_shared(&self) -> bool {
        self.mapped && !self.is_copy()
    }
}

impl Transformer {
    /// `kind` is absent only in a dry run, for a type whose CRD has not been created.
    pub(super) fn transform(&self, entry: &Entry, kind: Option<&Kind>) -> Result<Desired> {
        self.transform_parsed(entry, crate::json::parse(&entry.json)?, kind)
    }

    pub(super) fn transform_parsed(&self, entry: &Entry, mut object: Value, kind: Option<&Kind>) -> Result<Desired> {
        let resource = api_versions::successor(&entry.key.resource);
        let source = ItemKey::new(resource, &entry.key.namespace, &entry.key.name);
        if let Some(kind) = kind.filter(|kind| kind.namespaced == source.namespace.is_empty()) {
            let scope = if kind.namespaced { "namespaced" } else { "cluster-scoped" };
            bail!("{resource} is {scope} in this cluster, but was not when it was saved");
        }
        let conversion =
            kind.map_or(Conversion::None, |kind| api_versions::to_served(resource, &mut object, &kind.served));
        let owners = list(&object, "metadata/ownerReferences").to_vec();
        // The record of field owners describes one version's fields.
        let fields = if conversion == Conversion::None { FieldOwners::of(&object) } else { FieldOwners::default() };
        kubevirt::keep_state(resource, &mut object);
        let status = json::take(&mut object, "status").unwrap_or_default();
        // A status can hold the original's addresses, which nodes would then route to a test's copy.
        let restores_status = !status.is_null() && self.sandbox.is_none() && self.restores_status(resource, &object);
        let source_claim_ref = at(&object, "spec/claimRef").clone();

        api_versions::update_references(resource, &mut object);
        sanitize::apply(resource, &mut object, self.preserve_node_ports);
        stopped::start(resource, &mut object);
        sanitize::deactivate_ark_objects(resource, &mut object);
        if self.mapping.moves(&source.namespace) {
            kubevirt::renew_identity(resource, &mut object, self.mapping.target(&source.namespace));
        }
        let saved_volume = text(&object, "spec/volumeName").to_owned();
        self.change(&source, &mut object)?;
        ensure!(
            self.sandbox.is_none() || ["", &*saved_volume].contains(&text(&object, "spec/volumeName")),
            "a modifier binds it to a volume that exists, which a restore test must not write to"
        );
        let unmapped_subjects = list(&object, "subjects").to_vec();
        let warnings = self.map_release(&source, &mut object)?.into_iter().collect();
        let mapped = self.mapping.apply(resource, &mut object);
        let left_out_part = self.sandbox.as_ref().and_then(|sandbox| sandbox.confine(resource, &mut object));
        set(&mut object, "metadata/labels", labels::BACKUP_NAME, self.backup_label.as_str());
        set(&mut object, "metadata/labels", labels::RESTORE_NAME, self.restore_label.as_str());

        let key = key_of(&source, &object)?;
        Ok(Desired {
            source,
            key,
            object,
            owners,
            fields,
            status,
            restores_status,
            conversion,
            mapped,
            unmapped_subjects,
            source_claim_ref,
            warnings,
            left_out_part,
        })
    }

    /// Gives the warning for a Helm release of which the copy does not get everything.
    fn map_release(&self, source: &ItemKey, object: &mut Value) -> Result<Option<String>> {
        // In a restore test the record loses the labels by which Helm finds it.
        if self.sandbox.is_some()
            || !self.mapping.moves(&source.namespace)
            || !helm_release::is_record(&source.resource, object)
        {
            return Ok(None);
        }
        let removed = helm_release::map_record(&source.resource, object, &self.mapping, &self.kinds)
            .context("Helm would change the original through this record, and it cannot be mapped")?;
        let is_history = json::label(object, "status") == Some("superseded");
        Ok((!removed.is_empty() && !is_history).then(|| {
            format!(
                "the copy's Helm release does not own {}, which the original keeps; turn that off in the chart's values \
                 before you upgrade the copy",
                removed.join(", ")
            )
        }))
    }

    fn change(&self, source: &ItemKey, object: &mut Value) -> Result<()> {
        let classes = self.changes.map_storage_classes(&source.resource, object);
        if let Some(class) = classes.iter().find(|class| self.missing_classes.contains(**class)) {
            bail!("its storage class is mapped to {class}, which does not exist; create that class or fix the mapping");
        }
        self.changes.map_images(&source.resource, object);
        self.changes.modify(source, object)
    }

    fn restores_status(&self, resource: &str, object: &Value) -> bool {
        match labels::lookup(at(object, "metadata/annotations"), RESTORE_STATUS).map(str::trim) {
            Some(choice) if choice.eq_ignore_ascii_case("true") => true,
            Some(choice) if choice.eq_ignore_ascii_case("false") => false,
            _ => resource != kinds::NAMESPACES && self.statuses.as_ref().is_some_and(|types| types.allows(resource)),
        }
    }
}

/// The key that the object names for itself, which a modifier may have changed.
fn key_of(source: &ItemKey, object: &Value) -> Result<ItemKey> {
    let namespace = if source.namespace.is_empty() { "" } else { text(object, "metadata/namespace") };
    let key = ItemKey::new(&source.resource, namespace, json::name(object));
    let complete = !key.name.is_empty() && key.namespace.is_empty() == source.namespace.is_empty();
    ensure!(complete && !text(object, "apiVersion").is_empty(), "it lacks its name, its namespace or its apiVersion");
    Ok(key)
}
