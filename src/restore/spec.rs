//! Defaults and validation of a Restore. They are pure, so the controller can refuse a bad spec without a pod.

use kube::ResourceExt;

use super::plan::resource_names::{ItemPattern, Names};
use super::rules::skip;
use crate::api::{Duration, Restore, RestoreSpec, labels};
use crate::filter::{validate_namespaces, validate_resources, validate_selectors};
use crate::run::{Locations, Settings};
use crate::{hook, volume};

/// The spec with its defaults, or everything that is wrong with it. Whether the backup exists only a runner can tell.
pub(crate) fn prepare(
    restore: &Restore,
    locations: &Locations,
    settings: &Settings,
) -> Result<RestoreSpec, Vec<String>> {
    let mut errors = validate(restore);
    let names: Vec<_> = locations.storage.iter().map(ResourceExt::name_any).collect();
    if !names.iter().any(|name| locations.usable(name).is_ok()) {
        let name = names.first().unwrap_or(&settings.default_backup_storage_location);
        errors.extend(locations.usable(name).err().unwrap_or_default());
    }
    let item_operation_timeout = Some(item_operation_timeout(&restore.spec));
    if errors.is_empty() { Ok(RestoreSpec { item_operation_timeout, ..restore.spec.clone() }) } else { Err(errors) }
}

pub(super) fn item_operation_timeout(spec: &RestoreSpec) -> Duration {
    Duration::or_default(spec.item_operation_timeout, volume::ITEM_OPERATION_TIMEOUT)
}

pub(crate) fn validate(restore: &Restore) -> Vec<String> {
    let spec = &restore.spec;
    let mut errors = Vec::from_iter(source(restore));
    errors.extend(validate_namespaces(&spec.included_namespaces, &spec.excluded_namespaces));
    errors.extend(validate_resources("Resources", &spec.included_resources, &spec.excluded_resources));
    errors.extend(validate_selectors(spec.label_selector.as_ref(), &spec.or_label_selectors));
    errors.extend(spec.included_resources.iter().filter_map(|typed| never_restored(typed)));
    let items = spec.included_items.iter().filter_map(|item| ItemPattern::new(item, &Names::default()).err());
    errors.extend(items.map(|error| format!("includedItems: {error:#}")));
    for name in spec.namespace_mapping.iter().flat_map(|(from, to)| [from, to]).filter(|name| !is_namespace_name(name))
    {
        errors.push(format!(
            "namespaceMapping: {name:?} is not a namespace name; use up to 63 lowercase letters, digits and dashes"
        ));
    }
    if let Some(status) = &spec.restore_status {
        let mistakes = validate_resources("Resources", &status.included_resources, &status.excluded_resources);
        errors.extend(mistakes.iter().map(|mistake| format!("restoreStatus: {mistake}")));
    }
    if let Some(modifier) = &spec.resource_modifier
        && (!modifier.kind.eq_ignore_ascii_case("configmap") || modifier.name.is_empty())
    {
        errors.push("resourceModifier needs kind: ConfigMap, and the name of one in Ark's namespace".to_owned());
    }
    errors.extend(super::rollback::validate(spec));
    errors.extend(volume::validate_restore(spec));
    errors.extend(hook::validate_restore(spec));
    errors
}

fn source(restore: &Restore) -> Option<String> {
    let RestoreSpec { backup_name, schedule_name, .. } = &restore.spec;
    // A runner that fills in the backup of a schedule writes this label with it.
    let filled_in = restore.labels().get(labels::BACKUP_NAME) == Some(&labels::value(backup_name));
    match (backup_name.is_empty(), schedule_name.is_empty()) {
        (true, true) => Some("name what to restore, in backupName or scheduleName".to_owned()),
        (false, false) if !filled_in => Some("backupName and scheduleName cannot both be set; remove one".to_owned()),
        _ => None,
    }
}

fn never_restored(typed: &str) -> Option<String> {
    let plural = match typed.to_lowercase().as_str() {
        "node" | "no" => "nodes".to_owned(),
        "event" | "ev" => "events".to_owned(),
        short @ ("csinodes" | "volumeattachments") => format!("{short}.storage.k8s.io"),
        other => other.to_owned(),
    };
    skip::whole_type(&plural)
        .map(|reason| format!("includedResources: {typed} is never restored, since {reason}; remove it"))
}

fn is_namespace_name(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        && name.trim_matches('-') == name
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_mistake_is_reported_at_once() {
        let spec = json!({
            "includedResources": ["Nodes"],
            "includedItems": ["secrets"],
            "namespaceMapping": {"shop": "Shop_2"},
            "resourceModifier": {"kind": "Secret", "name": "a"},
        });
        let restore = Restore::new("a", serde_json::from_value(spec).unwrap());
        let errors = prepare(&restore, &Locations::default(), &Settings::default()).unwrap_err();
        let expected = ["backupName", "never restored", "includedItems", "Shop_2", "resourceModifier", "location"];
        assert_eq!(errors.len(), expected.len(), "{errors:?}");
        assert!(errors.iter().zip(expected).all(|(error, word)| error.contains(word)), "{errors:?}");
    }
}
