//! The CustomResourceDefinitions, derived from the types and given the rules that the API server enforces.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;

use super::*;

/// The definitions of all of Ark's kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        edit_schema(Backup::crd(), freeze_started_spec),
        edit_schema(Restore::crd(), freeze_started_spec),
        edit_schema(RestoreTest::crd(), freeze_started_spec),
        Schedule::crd(),
        Tenant::crd(),
        BackupStorageLocation::crd(),
        VolumeSnapshotLocation::crd(),
        DeleteBackupRequest::crd(),
        DownloadRequest::crd(),
        PodVolumeBackup::crd(),
        PodVolumeRestore::crd(),
        BackupRepository::crd(),
        Config::crd(),
    ];
    crds.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    crds.into_iter().map(|crd| edit_schema(crd, explain_durations)).collect()
}

fn edit_schema(mut crd: CustomResourceDefinition, edit: fn(&mut JSONSchemaProps)) -> CustomResourceDefinition {
    let versions = crd.spec.versions.iter_mut();
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()).for_each(edit);
    crd
}

/// CEL cannot compare two objects less one field, so there is a rule for each of the others.
fn freeze_started_spec(root: &mut JSONSchemaProps) {
    const NOT_STARTED: &str =
        "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New']";
    let spec = root.properties.as_ref().and_then(|fields| fields.get("spec")?.properties.as_ref());
    let rules = spec.into_iter().flatten().filter(|(name, _)| *name != "cancel").map(|(name, _)| ValidationRule {
        rule: format!(
            "{NOT_STARTED} || (has(self.spec.{name}) ? has(oldSelf.spec.{name}) && self.spec.{name} == oldSelf.spec.{name} \
             : !has(oldSelf.spec.{name}))"
        ),
        message: Some(format!("spec.{name} cannot change once the run has started; create a new object")),
        ..ValidationRule::default()
    });
    root.x_kubernetes_validations = Some(rules.collect());
}

/// A failed pattern shows the user a regular expression, and a failed rule shows advice. Inside lists the pattern
/// stays, because there a rule would exceed the API server's cost budget.
fn explain_durations(schema: &mut JSONSchemaProps) {
    if schema.pattern.take_if(|pattern| pattern == duration::PATTERN).is_some() {
        schema.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: format!("self.matches('{}')", duration::PATTERN),
            message: Some(format!("not a duration: {}", duration::ADVICE)),
            ..ValidationRule::default()
        }]);
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(explain_durations);
}

/// The schema of an object that the API server stores without looking inside.
pub(super) fn free_form(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn free_form_list(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "items": free_form(generator)})
}
