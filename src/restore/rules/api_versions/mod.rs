//! Brings an archived object to an API version that the target serves.
//!
//! An object is left alone while its version is served. The well-known removals are converted, keeping the defaults
//! that the old version had. Any other object is offered under a served version as it is, and must then pass strict
//! validation, so that no field is lost in silence.

mod autoscaler;
mod crd;

use serde_json::{Value, json};

use crate::json::{at, each, remove, rename, set, set_default, take, text};
use crate::kinds::*;

/// How an object reached the version that it is restored in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    /// The archived version is served.
    None,
    /// Ark knows how this older version maps to the new one.
    Known { from: String },
    /// Only the version was changed.
    Relabelled { from: String },
}

/// The type that now holds what an archive filed under `resource`.
pub(crate) fn successor(resource: &str) -> &str {
    match resource {
        "daemonsets.extensions" => DAEMON_SETS,
        "deployments.extensions" => DEPLOYMENTS,
        "ingresses.extensions" => INGRESSES,
        "networkpolicies.extensions" => NETWORK_POLICIES,
        "replicasets.extensions" => REPLICA_SETS,
        other => other,
    }
}

/// Converts `object` to one of `served`, which are `apiVersion`s with the preferred one first.
pub(crate) fn to_served(resource: &str, object: &mut Value, served: &[String]) -> Conversion {
    let from = text(object, "apiVersion").to_owned();
    let Some(preferred) = served.first().filter(|_| !served.contains(&from)) else { return Conversion::None };
    match known(resource, &from).filter(|(to, _)| served.iter().any(|version| version == to)) {
        Some((to, convert)) => {
            convert(object);
            set(object, "", "apiVersion", to);
            Conversion::Known { from }
        }
        None => {
            set(object, "", "apiVersion", preferred.as_str());
            Conversion::Relabelled { from }
        }
    }
}

type Convert = fn(&mut Value);

fn known(resource: &str, from: &str) -> Option<(&'static str, Convert)> {
    let same: Convert = |_| {};
    let (from_group, version) = from.split_once('/')?;
    Some(match (resource, version) {
        (DAEMON_SETS | DEPLOYMENTS | REPLICA_SETS | STATEFUL_SETS, "v1beta1" | "v1beta2") => ("apps/v1", workload),
        (REVISIONS, "v1beta1" | "v1beta2") => ("apps/v1", same),
        (CRON_JOBS, "v1beta1" | "v2alpha1") => ("batch/v1", same),
        (INGRESSES, "v1beta1") => ("networking.k8s.io/v1", ingress),
        (NETWORK_POLICIES | "ingressclasses.networking.k8s.io", "v1beta1") => ("networking.k8s.io/v1", same),
        ("poddisruptionbudgets.policy", "v1beta1") => ("policy/v1", disruption_budget),
        ("horizontalpodautoscalers.autoscaling", "v2beta1") => ("autoscaling/v2", autoscaler::from_v2beta1),
        ("horizontalpodautoscalers.autoscaling", "v2beta2") => ("autoscaling/v2", same),
        (CRDS, "v1beta1") => ("apiextensions.k8s.io/v1", crd::from_v1beta1),
        (MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS, "v1beta1") => ("admissionregistration.k8s.io/v1", webhooks),
        (API_SERVICES, "v1beta1") => ("apiregistration.k8s.io/v1", same),
        (PRIORITY_CLASSES, "v1alpha1" | "v1beta1") => ("scheduling.k8s.io/v1", same),
        (STORAGE_CLASSES | "csidrivers.storage.k8s.io", "v1beta1") => ("storage.k8s.io/v1", same),
        (LEASES, "v1beta1") => ("coordination.k8s.io/v1", same),
        (_, "v1alpha1" | "v1beta1") if from_group == "rbac.authorization.k8s.io" => {
            ("rbac.authorization.k8s.io/v1", rbac)
        }
        _ => return None,
    })
}

/// The oldest versions took the selector from the template, and left updating a DaemonSet or StatefulSet to the user.
fn workload(object: &mut Value) {
    let labels = at(object, "spec/template/metadata/labels").clone();
    set_default(object, "spec", "selector", json!({"matchLabels": labels}));
    if text(object, "apiVersion").ends_with("/v1beta1") && matches!(text(object, "kind"), "DaemonSet" | "StatefulSet") {
        set_default(object, "spec/updateStrategy", "type", "OnDelete");
    }
    remove(object, "spec", &["rollbackTo", "templateGeneration"]);
}

fn ingress(object: &mut Value) {
    each(object, "spec", |spec| rename(spec, "backend", "defaultBackend"));
    each(object, "spec/defaultBackend", backend);
    each(object, "spec/rules/*/http/paths/*", |path| {
        set_default(path, "", "pathType", "ImplementationSpecific");
        each(path, "backend", backend);
    });
}

fn backend(backend: &mut Value) {
    if let Some(name) = take(backend, "serviceName") {
        set(backend, "service", "name", name);
    }
    if let Some(port) = take(backend, "servicePort") {
        set(backend, "service/port", if port.is_string() { "name" } else { "number" }, port);
    }
}

/// An empty selector chose no pod in v1beta1, but chooses all of them in v1, where an absent one chooses none.
fn disruption_budget(object: &mut Value) {
    if object["spec"]["selector"] == json!({}) {
        remove(object, "spec", &["selector"]);
    }
}

fn webhooks(object: &mut Value) {
    each(object, "webhooks/*", |webhook| {
        set_default(webhook, "", "admissionReviewVersions", json!(["v1beta1"]));
        set_default(webhook, "", "failurePolicy", "Ignore");
        set_default(webhook, "", "matchPolicy", "Exact");
        set_default(webhook, "", "timeoutSeconds", 30);
    });
}

/// In v1alpha1 a subject had an `apiVersion`. The API server fills in the group that replaced it.
fn rbac(object: &mut Value) {
    remove(object, "subjects/*", &["apiVersion"]);
}

/// Points an autoscaler at its workload's present version. The archived one is stored as plain text, and finds nothing.
pub(crate) fn update_references(resource: &str, object: &mut Value) {
    if resource == "horizontalpodautoscalers.autoscaling"
        && matches!(
            text(object, "spec/scaleTargetRef/apiVersion"),
            "extensions/v1beta1" | "apps/v1beta1" | "apps/v1beta2"
        )
    {
        set(object, "spec/scaleTargetRef", "apiVersion", "apps/v1");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_served_version_is_left_alone_and_an_unknown_one_only_relabelled() {
        let served = ["example.com/v2".to_owned(), "example.com/v1".to_owned()];
        let mut object = json!({"apiVersion": "example.com/v1"});
        assert_eq!(to_served("things.example.com", &mut object, &served), Conversion::None);

        let mut object = json!({"apiVersion": "example.com/v1beta1", "spec": 1});
        let from = "example.com/v1beta1".to_owned();
        assert_eq!(to_served("things.example.com", &mut object, &served), Conversion::Relabelled { from });
        assert_eq!(object, json!({"apiVersion": "example.com/v2", "spec": 1}));
    }

    #[test]
    fn an_empty_budget_selector_goes_on_choosing_nothing() {
        let mut budget = json!({"apiVersion": "policy/v1beta1", "spec": {"selector": {}, "minAvailable": 1}});
        to_served("poddisruptionbudgets.policy", &mut budget, &["policy/v1".to_owned()]);
        assert_eq!(budget, json!({"apiVersion": "policy/v1", "spec": {"minAvailable": 1}}));
    }
}
