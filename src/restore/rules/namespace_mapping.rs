//! Namespace mapping: an object's own namespace, and every reference to one that Kubernetes defines.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::archive::ItemKey;
use crate::json::{each, set, text};
use crate::kinds::*;

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// Helm changes or deletes only objects that this annotation gives to its release.
const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// Source namespaces and the targets that they are restored into.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mapping(pub(crate) BTreeMap<String, String>);

impl Mapping {
    pub(crate) fn target<'a>(&'a self, source: &'a str) -> &'a str {
        self.0.get(source).map_or(source, String::as_str)
    }

    /// Whether what is in this namespace is restored as a copy.
    pub(crate) fn moves(&self, source: &str) -> bool {
        self.target(source) != source
    }

    /// Where the object that an archive holds under `source` goes.
    pub(crate) fn key(&self, source: &ItemKey) -> ItemKey {
        let name = if source.resource == NAMESPACES { self.target(&source.name) } else { &source.name };
        ItemKey::new(&source.resource, self.target(&source.namespace), name)
    }

    /// Maps `object`, and says whether that changed it.
    pub(crate) fn apply(&self, resource: &str, object: &mut Value) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let mut edit = Edit { mapping: self, changed: false };
        // An object that the copy shares with its original stays the original release's.
        if self.moves(text(object, if resource == NAMESPACES { "metadata/name" } else { "metadata/namespace" })) {
            each(object, "metadata/annotations", |all| {
                all.get_mut(HELM_NAMESPACE).into_iter().for_each(|name| edit.names(name, ""));
            });
        }
        edit.names(object, "metadata/namespace");
        for path in references(resource) {
            edit.names(object, path);
        }
        for path in selectors(resource) {
            each(object, path, |selector| edit.selector(selector));
        }
        if let Some(spec) = pod_spec(resource) {
            each(object, spec, |spec| edit.affinity(spec));
        }
        match resource {
            NAMESPACES => each(object, "metadata/labels", |labels| edit.name_label(labels)),
            ROLE_BINDINGS | CLUSTER_ROLE_BINDINGS => each(object, "subjects/*", |subject| edit.subject(subject)),
            SERVICES => each(object, "spec/externalName", |host| edit.service_host(host)),
            // Deleting the copy must not delete the original's snapshot.
            SNAPSHOT_CONTENTS if edit.changed => set(object, "spec", "deletionPolicy", "Retain"),
            STORAGE_CLASSES => each(object, "parameters", |parameters| edit.secret_parameters(parameters)),
            _ => {}
        }
        edit.changed
    }
}

/// Fields that hold the name of a namespace.
fn references(resource: &str) -> &'static [&'static str] {
    match resource {
        API_SERVICES => &["spec/service/namespace"],
        PVCS => &["spec/dataSourceRef/namespace"],
        CRDS => &["spec/conversion/webhook/clientConfig/service/namespace"],
        ENDPOINT_SLICES => &["endpoints/*/targetRef/namespace"],
        ENDPOINTS => &["subsets/*/*/*/targetRef/namespace"],
        FLOW_SCHEMAS => {
            &["spec/rules/*/subjects/*/serviceAccount/namespace", "spec/rules/*/resourceRules/*/namespaces/*"]
        }
        MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS => &["webhooks/*/clientConfig/service/namespace"],
        NAMESPACES => &["metadata/name"],
        STATEFUL_SETS => &[
            "spec/volumeClaimTemplates/*/metadata/namespace",
            "spec/volumeClaimTemplates/*/spec/dataSourceRef/namespace",
        ],
        // Each volume source has its own names for the Secrets that it uses.
        PVS => &[
            "spec/claimRef/namespace",
            "spec/csi/controllerExpandSecretRef/namespace",
            "spec/csi/controllerPublishSecretRef/namespace",
            "spec/csi/nodeExpandSecretRef/namespace",
            "spec/csi/nodePublishSecretRef/namespace",
            "spec/csi/nodeStageSecretRef/namespace",
            "spec/*/secretRef/namespace",
            "spec/azureFile/secretNamespace",
            "spec/glusterfs/endpointsNamespace",
        ],
        "ingressclasses.networking.k8s.io" => &["spec/parameters/namespace"],
        "ipaddresses.networking.k8s.io" => &["spec/parentRef/namespace"],
        "mutatingadmissionpolicybindings.admissionregistration.k8s.io"
        | "validatingadmissionpolicybindings.admissionregistration.k8s.io" => &["spec/paramRef/namespace"],
        SNAPSHOT_CONTENTS => &["spec/volumeSnapshotRef/namespace"],
        _ => &[],
    }
}

/// Label selectors over namespaces, which can pick one by its name.
fn selectors(resource: &str) -> &'static [&'static str] {
    match resource {
        MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS => &["webhooks/*/namespaceSelector"],
        NETWORK_POLICIES => &["spec/ingress/*/from/*/namespaceSelector", "spec/egress/*/to/*/namespaceSelector"],
        "mutatingadmissionpolicies.admissionregistration.k8s.io"
        | "validatingadmissionpolicies.admissionregistration.k8s.io" => &["spec/matchConstraints/namespaceSelector"],
        "mutatingadmissionpolicybindings.admissionregistration.k8s.io"
        | "validatingadmissionpolicybindings.admissionregistration.k8s.io" => {
            &["spec/matchResources/namespaceSelector"]
        }
        _ => &[],
    }
}

struct Edit<'a> {
    mapping: &'a Mapping,
    changed: bool,
}

impl Edit<'_> {
    fn names(&mut self, value: &mut Value, path: &str) {
        each(value, path, |name| self.part(name, ':', 0));
    }

    /// Maps one of the parts of a string that `separator` divides.
    fn part(&mut self, value: &mut Value, separator: char, index: usize) {
        let Some(old) = value.as_str() else { return };
        let parts = old.split(separator).enumerate();
        let parts: Vec<_> = parts.map(|(i, part)| if i == index { self.mapping.target(part) } else { part }).collect();
        let new = parts.join(&separator.to_string());
        if new != old {
            self.changed = true;
            *value = new.into();
        }
    }

    fn name_label(&mut self, labels: &mut Value) {
        if let Some(name) = labels.get_mut(NAME_LABEL) {
            self.names(name, "");
        }
    }

    fn selector(&mut self, selector: &mut Value) {
        each(selector, "matchLabels", |labels| self.name_label(labels));
        each(selector, "matchExpressions/*", |expression| {
            if expression["key"] == NAME_LABEL {
                self.names(expression, "values/*");
            }
        });
    }

    fn affinity(&mut self, pod_spec: &mut Value) {
        for terms in [
            "affinity/*/requiredDuringSchedulingIgnoredDuringExecution/*",
            "affinity/*/preferredDuringSchedulingIgnoredDuringExecution/*/podAffinityTerm",
        ] {
            each(pod_spec, terms, |term| {
                self.names(term, "namespaces/*");
                each(term, "namespaceSelector", |selector| self.selector(selector));
            });
        }
    }

    /// An account can also be named as the user `system:serviceaccount:NS:NAME` or the group `system:serviceaccounts:NS`.
    fn subject(&mut self, subject: &mut Value) {
        self.names(subject, "namespace");
        let prefix = match text(subject, "kind") {
            "User" => "system:serviceaccount:",
            "Group" => "system:serviceaccounts:",
            _ => return,
        };
        if text(subject, "name").starts_with(prefix) {
            each(subject, "name", |name| self.part(name, ':', 2));
        }
    }

    /// A Service's DNS name is `NAME.NS.svc`, and then the cluster's domain.
    fn service_host(&mut self, host: &mut Value) {
        if host.as_str().is_some_and(|host| host.split('.').nth(2) == Some("svc")) {
            self.part(host, '.', 1);
        }
    }

    fn secret_parameters(&mut self, parameters: &mut Value) {
        for (key, value) in parameters.as_object_mut().into_iter().flatten() {
            if key.starts_with("csi.storage.k8s.io/") && key.ends_with("secret-namespace") {
                self.names(value, "");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Asserts that `object("a")` maps to `object("b")`, in one step even though `b` is mapped too.
    fn assert_maps(resource: &str, object: impl Fn(&str) -> Value) {
        let mapping = Mapping([("a".into(), "b".into()), ("b".into(), "a".into())].into());
        let mut mapped = object("a");
        assert!(mapping.apply(resource, &mut mapped));
        assert_eq!(mapped, object("b"));
        assert!(!mapping.apply(resource, &mut object("other")));
    }

    #[test]
    fn every_spelling_of_an_account_is_mapped() {
        assert_maps(CLUSTER_ROLE_BINDINGS, |ns| {
            json!({"subjects": [
                {"kind": "ServiceAccount", "namespace": ns, "name": "a"},
                {"kind": "User", "name": format!("system:serviceaccount:{ns}:a")},
                {"kind": "Group", "name": format!("system:serviceaccounts:{ns}")},
                {"kind": "User", "name": "a"},
            ]})
        });
    }

    #[test]
    fn references_and_selectors_are_mapped() {
        let selector = |ns: &str| {
            json!({
                "matchLabels": {NAME_LABEL: ns, "team": "a"},
                "matchExpressions": [{"key": NAME_LABEL, "values": [ns]}, {"key": "team", "values": ["a"]}],
            })
        };
        assert_maps(
            VALIDATING_WEBHOOKS,
            |ns| json!({"webhooks": [{"clientConfig": {"service": {"namespace": ns}}, "namespaceSelector": selector(ns)}]}),
        );
        assert_maps(DEPLOYMENTS, |ns| {
            let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaces": [ns]}]});
            json!({"spec": {"template": {"spec": {"affinity": {"podAntiAffinity": terms}}}}})
        });
        assert_maps(
            PVS,
            |ns| json!({"spec": {"claimRef": {"namespace": ns}, "rbd": {"secretRef": {"namespace": ns}}}}),
        );
        assert_maps(SERVICES, |ns| json!({"spec": {"externalName": format!("a.{ns}.svc.cluster.local")}}));
        assert_maps(NAMESPACES, |ns| json!({"metadata": {"name": ns, "labels": {NAME_LABEL: ns}}}));
    }
}
