//! Validation of a RestoreTest, and the restore that it stands for. Both are pure.

use sha2::{Digest, Sha256};

use crate::api::{Restore, RestoreSpec, RestoreTest, RestoreTestSpec, TestOptions};
use crate::filter::{validate_name, validate_resources, validate_selectors};
use crate::restore;
use crate::run::{Locations, Settings};

/// Everything that is wrong with a test. Whether the backup exists only a runner can tell.
pub(crate) fn prepare(test: &RestoreTest, locations: &Locations, settings: &Settings) -> Result<(), Vec<String>> {
    let errors = validate(&test.spec);
    if errors.is_empty() { restore::prepare(&restore_of(test), locations, settings).map(drop) } else { Err(errors) }
}

pub(super) fn validate(spec: &RestoreTestSpec) -> Vec<String> {
    let unnamed = spec.backup_name.is_empty().then(|| "name the backup to test in backupName".to_owned());
    unnamed.into_iter().chain(validate_options(&spec.options)).collect()
}

pub(crate) fn validate_options(options: &TestOptions) -> Vec<String> {
    let mut errors = restore::validate(&Restore::new("any", restore_spec(options, "any")));
    let additional = validate_resources("Resources", &options.additional_resources, &[]);
    errors.extend(additional.iter().map(|mistake| mistake.replace("includedResources", "additionalResources")));
    if options.additional_resources == ["*"] {
        errors.push("additionalResources: \"*\" would let everything act on production; name the types".to_owned());
    }
    let classes =
        [("storageClassName", &options.storage_class_name), ("priorityClassName", &options.priority_class_name)];
    for (field, name) in classes.into_iter().filter(|(_, name)| !name.is_empty()) {
        errors.extend(validate_name(name).map(|mistake| format!("{field}: {mistake}")));
    }
    for (index, check) in options.checks.iter().enumerate() {
        let mut mistakes = validate_selectors(check.label_selector.as_ref(), &[]);
        if check.command.first().is_none_or(String::is_empty) {
            mistakes.push("it has no command".to_owned());
        }
        errors.extend(mistakes.iter().map(|mistake| format!("checks[{index}]: {mistake}")));
    }
    errors
}

/// The restore of a test, as yet with no namespace mapping.
pub(super) fn restore_of(test: &RestoreTest) -> Restore {
    let spec = RestoreSpec { dry_run: test.spec.dry_run, ..restore_spec(&test.spec.options, &test.spec.backup_name) };
    Restore { metadata: test.metadata.clone(), spec, status: None }
}

/// Empty for a test with no filters. A result is stored unencrypted, so it cannot hold the filters themselves.
pub(super) fn filter_hash(options: &TestOptions) -> String {
    let lists = [&options.included_namespaces, &options.excluded_namespaces, &options.excluded_resources];
    if lists.iter().all(|list| list.is_empty()) && options.label_selector.is_none() {
        return String::new();
    }
    let filters = serde_json::json!([lists, options.label_selector]).to_string();
    hex::encode(&Sha256::digest(filters)[..8])
}

fn restore_spec(options: &TestOptions, backup: &str) -> RestoreSpec {
    RestoreSpec {
        backup_name: backup.to_owned(),
        included_namespaces: options.included_namespaces.clone(),
        excluded_namespaces: options.excluded_namespaces.clone(),
        excluded_resources: options.excluded_resources.clone(),
        include_cluster_resources: Some(false),
        label_selector: options.label_selector.clone(),
        resource_modifier: options.resource_modifier.clone(),
        ..RestoreSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mistake_is_reported_at_once() {
        let spec = serde_json::json!({
            "includedNamespaces": ["Shop"], "additionalResources": ["*"], "storageClassName": "a b", "checks": [{}],
        });
        let errors = validate(&serde_json::from_value(spec).unwrap());
        let expected = ["backupName", "Shop", "additionalResources", "storageClassName", "checks[0]"];
        assert_eq!(errors.len(), expected.len(), "{errors:?}");
        assert!(errors.iter().zip(expected).all(|(error, word)| error.contains(word)), "{errors:?}");
    }
}
