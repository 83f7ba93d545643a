//! Whether the CRDs are there, and are this version's.
//!
//! An old CRD fails in silence: the API server drops the fields that it does not list.

use anyhow::{Context as _, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{Finding, some_of};
use crate::cluster::{Cluster, ResourceType};
use crate::json::list;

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
    let (wanted, resource) = (crate::api::crds(), ResourceType::of::<CustomResourceDefinition>(false));
    for crd in &wanted {
        let (name, kind) = (crd.metadata.name.as_deref().unwrap_or_default(), &crd.spec.names.kind);
        let live = cluster.get(&resource, "", name).await.with_context(|| format!("cannot read the CRD {name}"))?;
        // Through the same type, so that both sides spell numbers and empty values alike.
        let live: Option<CustomResourceDefinition> = live.map(serde_json::from_value).transpose()?;
        match state(&json!(crd), &json!(live)) {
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

fn state(wanted: &Value, live: &Value) -> State {
    let ours = &wanted["spec"]["versions"][0];
    let established =
        list(live, "status/conditions").iter().any(|c| c["type"] == "Established" && c["status"] == "True");
    let served = list(live, "spec/versions").iter().find(|v| v["name"] == ours["name"] && v["served"] == true);
    let Some(theirs) = served.filter(|_| established && live["metadata"]["deletionTimestamp"].is_null()) else {
        return State::Absent;
    };
    let mut lacking = Vec::new();
    find_lacking("", &ours["schema"]["openAPIV3Schema"], &theirs["schema"]["openAPIV3Schema"], &mut lacking);
    if ours["subresources"]["status"].is_object() && !theirs["subresources"]["status"].is_object() {
        lacking.push("/status".to_owned());
    }
    match lacking.is_empty() {
        false => State::Old(lacking),
        true if ours["schema"] == theirs["schema"] => State::Current,
        true => State::Different,
    }
}

/// Collects the outermost fields of the schema `ours` that `theirs` would have the API server drop.
fn find_lacking(path: &str, ours: &Value, theirs: &Value, lacking: &mut Vec<String>) {
    for (name, field) in ours["properties"].as_object().into_iter().flatten() {
        match theirs["properties"].get(name) {
            Some(known) => find_lacking(&format!("{path}.{name}"), field, known, lacking),
            None if theirs["x-kubernetes-preserve-unknown-fields"] == true => {}
            None => lacking.push(format!("{path}.{name}")),
        }
    }
    for inner in ["items", "additionalProperties"].into_iter().filter(|inner| ours[inner].is_object()) {
        find_lacking(path, &ours[inner], &theirs[inner], lacking);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(spec: Value) -> Value {
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": spec}}});
        json!({
            "spec": {"versions": [{"name": "v1", "served": true, "schema": schema}]},
            "status": {"conditions": [{"type": "Established", "status": "True"}]},
        })
    }

    #[test]
    fn only_a_field_that_would_be_dropped_makes_a_crd_old() {
        let hooks = |fields: Value| crd(json!({"properties": {"hooks": {"items": {"properties": fields}}}}));
        let ours = hooks(json!({"pre": {}, "post": {}}));
        assert_eq!(state(&ours, &ours), State::Current);
        assert_eq!(state(&ours, &Value::Null), State::Absent);
        assert_eq!(state(&ours, &hooks(json!({"pre": {}}))), State::Old(vec![".spec.hooks.post".into()]));
        assert_eq!(state(&ours, &hooks(json!({"pre": {}, "post": {}, "new": {}}))), State::Different);
        assert_eq!(state(&ours, &crd(json!({"x-kubernetes-preserve-unknown-fields": true}))), State::Different);
    }
}
