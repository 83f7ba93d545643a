//! Defaults and validation. The controller and the runner call the same functions.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::{
    Settings,
    api::{Backup, BackupSpec, Duration},
    filter, hook,
    run::Locations,
    tenant::Owner,
    volume,
};

/// The spec with its defaults, or everything that is wrong with it. Preparing a prepared spec changes nothing.
pub(crate) fn prepare(backup: &Backup, locations: &Locations, settings: &Settings) -> Result<BackupSpec, Vec<String>> {
    let mut errors = validate(&backup.spec);
    let mut spec = with_defaults(&backup.spec, settings);
    match storage_location(&spec, locations, settings) {
        Ok(name) => spec.storage_location = name,
        Err(more) => errors.extend(more),
    }
    // They hold an admin's plugins and credentials.
    let none = Locations::default();
    match snapshot_locations(&spec, if Owner::of(backup).is_some() { &none } else { locations }) {
        Ok(names) => spec.volume_snapshot_locations = names,
        Err(more) => errors.extend(more),
    }
    if errors.is_empty() { Ok(spec) } else { Err(errors) }
}

/// In direct mode there are no location objects, and no API server has checked the name.
pub(super) fn prepare_direct(backup: &Backup, settings: &Settings) -> Result<BackupSpec, Vec<String>> {
    let spec = &backup.spec;
    let mut errors = validate(spec);
    errors.extend(filter::validate_name(&backup.name_any()));
    if !spec.storage_location.is_empty() || !spec.volume_snapshot_locations.is_empty() {
        errors.push("with --store there are no locations to name; drop one or the other".to_owned());
    }
    if errors.is_empty() { Ok(with_defaults(spec, settings)) } else { Err(errors) }
}

fn with_defaults(spec: &BackupSpec, settings: &Settings) -> BackupSpec {
    let fs_backup = spec.default_volumes_to_fs_backup.or(spec.default_volumes_to_restic);
    BackupSpec {
        ttl: Some(Duration::or_default(spec.ttl, settings.default_backup_ttl)),
        csi_snapshot_timeout: Some(Duration::or_default(spec.csi_snapshot_timeout, volume::CSI_SNAPSHOT_TIMEOUT)),
        item_operation_timeout: Some(Duration::or_default(spec.item_operation_timeout, volume::ITEM_OPERATION_TIMEOUT)),
        default_volumes_to_fs_backup: fs_backup.or(settings.default_volumes_to_fs_backup.then_some(true)),
        ..spec.clone()
    }
}

/// What is wrong with a spec, whatever locations there are.
pub(crate) fn validate(spec: &BackupSpec) -> Vec<String> {
    let mut errors = filter::validate_namespaces(&spec.included_namespaces, &spec.excluded_namespaces);
    for (field, include, exclude) in [
        ("Resources", &spec.included_resources, &spec.excluded_resources),
        ("ClusterScopedResources", &spec.included_cluster_scoped_resources, &spec.excluded_cluster_scoped_resources),
        (
            "NamespaceScopedResources",
            &spec.included_namespace_scoped_resources,
            &spec.excluded_namespace_scoped_resources,
        ),
    ] {
        errors.extend(filter::validate_resources(field, include, exclude));
    }
    if has_scoped_filters(spec) && has_classic_filters(spec) {
        errors.push(
            "the cluster-scoped and namespace-scoped resource lists cannot be mixed with includedResources, \
             excludedResources or includeClusterResources; use one kind of filter"
                .to_owned(),
        );
    }
    errors.extend(filter::validate_selectors(spec.label_selector.as_ref(), &spec.or_label_selectors));
    for (resource, list) in &spec.ordered_resources {
        let bad = ordered_names(list).filter(|(_, name)| name.is_empty() || name.contains('/'));
        errors.extend(bad.map(|_| format!("orderedResources.{resource}: write {list:?} as ns/a,ns/b")).take(1));
    }
    errors.extend(filter::validate_labels(&spec.metadata.labels).into_iter().map(|e| format!("metadata.labels: {e}")));
    errors.extend(hook::validate_backup(spec));
    errors.extend(volume::validate_backup(spec));
    errors
}

pub(super) fn has_scoped_filters(spec: &BackupSpec) -> bool {
    let cluster = [&spec.included_cluster_scoped_resources, &spec.excluded_cluster_scoped_resources];
    let namespaced = [&spec.included_namespace_scoped_resources, &spec.excluded_namespace_scoped_resources];
    cluster.iter().chain(&namespaced).any(|list| !list.is_empty())
}

pub(super) fn has_classic_filters(spec: &BackupSpec) -> bool {
    !spec.included_resources.is_empty()
        || !spec.excluded_resources.is_empty()
        || spec.include_cluster_resources.is_some()
}

/// The namespaces and names in one value of `orderedResources`.
pub(super) fn ordered_names(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(',').map(str::trim).map(|entry| entry.split_once('/').unwrap_or(("", entry)))
}

fn storage_location(spec: &BackupSpec, locations: &Locations, settings: &Settings) -> Result<String, Vec<String>> {
    let name = match &*spec.storage_location {
        "" => locations.default_name(settings).map_err(|error| vec![error])?,
        name => name.to_owned(),
    };
    let location = &locations.usable(&name)?.spec;
    if !location.is_read_only() {
        return Ok(name);
    }
    Err(vec![format!(
        "storage location {name:?} is read-only; choose another, or run `ark backup-location set {name} {}`",
        location.flag_to_write()
    )])
}

/// One location for each provider: the one named, or else its only one.
fn snapshot_locations(spec: &BackupSpec, locations: &Locations) -> Result<Vec<String>, Vec<String>> {
    let mut by_provider = BTreeMap::<&str, Vec<String>>::new();
    for location in &locations.snapshot {
        let provider = location.spec.provider.trim_start_matches("velero.io/");
        by_provider.entry(provider).or_default().push(location.name_any());
    }
    let named = &spec.volume_snapshot_locations;
    let unknown = named.iter().filter(|name| !by_provider.values().flatten().any(|known| known == *name));
    let mut errors: Vec<_> = unknown
        .map(|name| format!("snapshot location {name:?} does not exist; list them with `ark snapshot-location get`"))
        .collect();
    let mut chosen = Vec::new();
    for (provider, all) in &by_provider {
        let picked: Vec<_> = all.iter().filter(|name| named.contains(name)).collect();
        match (&picked[..], &all[..]) {
            (&[one], _) => chosen.push(one.clone()),
            ([], _) if spec.snapshot_volumes == Some(false) => {}
            ([], [only]) => chosen.push(only.clone()),
            _ => errors.push(format!(
                "provider {provider} has snapshot locations {}; name exactly one in volumeSnapshotLocations",
                all.join(", ")
            )),
        }
    }
    if errors.is_empty() { Ok(chosen) } else { Err(errors) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn prepared(spec: Value, snapshot: &[(&str, &str)]) -> Result<BackupSpec, Vec<String>> {
        let object = |name: &str, spec: Value| json!({"metadata": {"name": name}, "spec": spec});
        let bucket = |mode: &str| json!({"provider": "aws", "objectStorage": {"bucket": "b"}, "accessMode": mode});
        let storage = json!([object("default", bucket("")), object("old", bucket("ReadOnly"))]);
        let snapshot = snapshot.iter().map(|(name, provider)| object(name, json!({"provider": provider}))).collect();
        let locations = Locations {
            storage: serde_json::from_value(storage).unwrap(),
            snapshot: serde_json::from_value(snapshot).unwrap(),
        };
        prepare(&serde_json::from_value(object("b", spec)).unwrap(), &locations, &Settings::default())
    }

    #[test]
    fn defaults_are_filled_in_and_then_stay() {
        let locations = [("a1", "aws"), ("a2", "velero.io/aws"), ("g", "gcp")];
        let spec = prepared(json!({"ttl": "0s", "volumeSnapshotLocations": ["a2"]}), &locations).unwrap();
        assert_eq!((spec.ttl.unwrap().to_string(), &*spec.storage_location), ("720h0m0s".to_owned(), "default"));
        assert_eq!(spec.volume_snapshot_locations, ["a2", "g"]);
        assert_eq!(prepared(serde_json::to_value(&spec).unwrap(), &locations).unwrap(), spec);
        assert_eq!(prepared(json!({}), &[]).unwrap().volume_snapshot_locations, [""; 0]);
    }

    #[test]
    fn every_mistake_is_reported_at_once() {
        let spec = json!({
            "includedNamespaces": ["*", "a"],
            "excludedResources": ["pods"],
            "includedClusterScopedResources": ["*"],
            "orderedResources": {"pods": "a/b/c"},
            "hooks": {"resources": [{"name": "h", "pre": [{}]}]},
            "storageLocation": "old",
            "volumeSnapshotLocations": ["nowhere"],
        });
        let errors = prepared(spec, &[("a1", "aws"), ("a2", "aws")]).unwrap_err();
        let expected = ["beside", "mixed", "ns/a,ns/b", "exec.command", "read-only", "\"nowhere\"", "a1, a2"];
        assert_eq!(errors.len(), expected.len(), "{errors:#?}");
        for (error, says) in errors.iter().zip(expected) {
            assert!(error.contains(says), "{error}");
        }
    }
}
