//! Whether the CRDs are there, and are this version's.
//!
//! An old CRD fails in silence: the API server drops the fields that it does not list.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, JSONSchemaProps, JSONSchemaPropsOrArray,
    JSONSchemaPropsOrBool,
};
use kube::ResourceExt;

use super::finding::{Finding, some_of};
use crate::cluster::Cluster;

#[derive(Debug, PartialEq)]
enum State {
    Current,
    /// It is missing, or does not serve its objects.
    Absent,
    /// It lacks these fields.
    Old(Vec<String>),
    /// It has every field, but other rules or descriptions, or more fields.
    Different,
}

pub(super) async fn check(cluster: &Cluster, reinstall: &str) -> Result<Vec<Finding>> {
    let (mut absent, mut lacking, mut different) = (Vec::new(), Vec::new(), Vec::new());
    let (wanted, crds) = (crate::api::crds(), cluster.api_all::<CustomResourceDefinition>());
    for crd in &wanted {
        let kind = &crd.spec.names.kind;
        match crds.get(&crd.name_any()).await?.map_or(State::Absent, |live| state(crd, &live)) {
            State::Current => {}
            State::Absent => absent.push(kind.clone()),
            State::Old(fields) => lacking.extend(fields.iter().map(|field| format!("{kind}{field}"))),
            State::Different => different.push(kind.clone()),
        }
    }
    let (version, fix) = (crate::VERSION, format!("run {reinstall}"));
    let mut findings = Vec::new();
    if !absent.is_empty() {
        findings.push(Finding::failed(format!("missing, or being deleted: {}", some_of(&absent, ", ")), &fix));
    }
    if !lacking.is_empty() {
        let message = format!("older than Ark {version}, so the API server drops {}", some_of(&lacking, ", "));
        findings.push(Finding::failed(message, &fix));
    }
    if !different.is_empty() {
        let message = format!("not as Ark {version} defines them: {}", some_of(&different, ", "));
        findings
            .push(Finding::warning(message, format!("if the cluster's Ark is newer, use its CLI; otherwise {fix}")));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(format!("all {} are those of Ark {version}", wanted.len())));
    }
    Ok(findings)
}

fn state(wanted: &CustomResourceDefinition, live: &CustomResourceDefinition) -> State {
    let mut conditions = live.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_serving = conditions.any(|c| c.type_ == "Established" && c.status == "True")
        && live.metadata.deletion_timestamp.is_none();
    let versions = wanted.spec.versions.first().and_then(|ours| {
        Some((ours, live.spec.versions.iter().find(|theirs| theirs.name == ours.name && theirs.served)?))
    });
    let Some((ours, theirs)) = versions.filter(|_| is_serving) else { return State::Absent };
    let mut lacking = Vec::new();
    find_lacking("", schema(ours), schema(theirs), &mut lacking);
    if has_status(ours) && !has_status(theirs) {
        lacking.push("/status".to_owned());
    }
    match lacking.is_empty() {
        false => State::Old(lacking),
        true if ours.schema == theirs.schema => State::Current,
        true => State::Different,
    }
}

fn schema(version: &CustomResourceDefinitionVersion) -> Option<&JSONSchemaProps> {
    version.schema.as_ref()?.open_api_v3_schema.as_ref()
}

fn has_status(version: &CustomResourceDefinitionVersion) -> bool {
    version.subresources.as_ref().is_some_and(|subresources| subresources.status.is_some())
}

/// Collects the outermost fields of the schema `ours` that `theirs` would have the API server drop.
fn find_lacking(
    path: &str,
    ours: Option<&JSONSchemaProps>,
    theirs: Option<&JSONSchemaProps>,
    lacking: &mut Vec<String>,
) {
    let Some(ours) = ours else { return };
    let keeps_unknown = theirs.is_some_and(|theirs| theirs.x_kubernetes_preserve_unknown_fields == Some(true));
    for (name, field) in ours.properties.iter().flatten() {
        match theirs.and_then(|theirs| theirs.properties.as_ref()?.get(name)) {
            None if keeps_unknown => {}
            None => lacking.push(format!("{path}.{name}")),
            known => find_lacking(&format!("{path}.{name}"), Some(field), known, lacking),
        }
    }
    for inner in [list_items, map_values] {
        find_lacking(path, inner(ours), theirs.and_then(inner), lacking);
    }
}

fn list_items(schema: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    match &schema.items {
        Some(JSONSchemaPropsOrArray::Schema(items)) => Some(items),
        _ => None,
    }
}

fn map_values(schema: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    match &schema.additional_properties {
        Some(JSONSchemaPropsOrBool::Schema(values)) => Some(values),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn crd(spec: Value) -> CustomResourceDefinition {
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": spec}}});
        serde_json::from_value(json!({
            "spec": {"versions": [{"name": "v1", "served": true, "schema": schema}]},
            "status": {"conditions": [{"type": "Established", "status": "True"}]},
        }))
        .unwrap()
    }

    #[test]
    fn only_a_field_that_would_be_dropped_makes_a_crd_old() {
        let hooks = |fields: Value| crd(json!({"properties": {"hooks": {"items": {"properties": fields}}}}));
        let ours = hooks(json!({"pre": {}, "post": {}}));
        assert_eq!(state(&ours, &ours), State::Current);
        assert_eq!(state(&ours, &CustomResourceDefinition::default()), State::Absent);
        assert_eq!(state(&ours, &hooks(json!({"pre": {}}))), State::Old(vec![".spec.hooks.post".into()]));
        assert_eq!(state(&ours, &hooks(json!({"pre": {}, "post": {}, "new": {}}))), State::Different);
        assert_eq!(state(&ours, &crd(json!({"x-kubernetes-preserve-unknown-fields": true}))), State::Different);
    }
}
