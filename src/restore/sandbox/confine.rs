//! The changes that keep a test's objects from acting on the rest of the cluster.

use serde_json::{Value, json};

use super::pod::Gate;
use super::storage::BETA_CLASS;
use crate::json::{annotation, each, list, remove, set, set_default, text};
use crate::kinds::*;
use crate::restore::rules::sanitize::drop_node_ports;

/// Kubernetes itself needs these.
const NEEDED_ANNOTATIONS: [&str; 3] = ["kubernetes.io/service-account.name", "deployment.kubernetes.io/", BETA_CLASS];
/// With these, a pod would be scraped, put into DNS or a service catalogue, or given its original's address.
const POD_ANNOTATIONS: [&str; 6] = [
    "prometheus.io/",
    "external-dns.alpha.kubernetes.io/",
    "consul.hashicorp.com/",
    "cni.projectcalico.org/",
    "ovn.kubernetes.io/",
    "argocd.argoproj.io/",
];
const EXPOSURE: [&str; 5] = [
    "allocateLoadBalancerNodePorts",
    "externalTrafficPolicy",
    "healthCheckNodePort",
    "loadBalancerClass",
    "loadBalancerSourceRanges",
];

fn retain_annotations(object: &mut Value, keep: impl Fn(&str) -> bool) {
    each(object, "metadata/annotations", |all| {
        all.as_object_mut().into_iter().for_each(|all| all.retain(|key, _| keep(key)));
    });
}

fn only_needed_annotations(object: &mut Value) {
    retain_annotations(object, |key| NEEDED_ANNOTATIONS.iter().any(|needed| key.starts_with(needed)));
}

/// Labels and annotations are how an object asks a controller that watches the whole cluster to act: to copy a Secret
/// over its replicas, to publish a Service, to take a PVC's folder for another's, or to count a Helm release.
pub(super) fn metadata(resource: &str, object: &mut Value, is_asked_for: bool) {
    // Their controllers would take the copy's deletion for the original's.
    remove(object, "metadata", &["finalizers"]);
    if is_asked_for || matches!(resource, PODS | PVS) {
        return;
    }
    only_needed_annotations(object);
    // A Deployment finds its ReplicaSets by their labels.
    if resource != REPLICA_SETS {
        remove(object, "metadata", &["labels"]);
    }
}

/// `class` is the storage class that the user has chosen for the test, or empty.
pub(super) fn storage(resource: &str, object: &mut Value, class: &str) {
    let pvc = |pvc: &mut Value| {
        if let Some(class) = annotation(pvc, BETA_CLASS).map(str::to_owned) {
            set(pvc, "spec", "storageClassName", class);
        }
        retain_annotations(pvc, |_| false);
        // A selector asks for a volume that exists, and a source could be in production.
        remove(pvc, "spec", &["selector", "dataSource", "dataSourceRef"]);
        if !class.is_empty() {
            set(pvc, "spec", "storageClassName", class);
        }
    };
    let template = |template: &mut Value| {
        pvc(template);
        remove(template, "spec", &["volumeName"]);
    };
    match resource {
        PVCS => pvc(object),
        // The pattern for the volume of a disk that a plugin makes from a snapshot.
        PVS => {
            set(object, "spec", "persistentVolumeReclaimPolicy", "Delete");
            if !class.is_empty() {
                set(object, "spec", "storageClassName", class);
            }
        }
        STATEFUL_SETS => each(object, "spec/volumeClaimTemplates/*", template),
        _ => {}
    }
    if let Some(spec) = pod_spec(resource) {
        each(object, &format!("{spec}/volumes/*/ephemeral/volumeClaimTemplate"), template);
    }
}

/// A pod and its controllers' templates get the same changes, so that the controllers keep the restored pod.
pub(super) fn workload(resource: &str, object: &mut Value, priority_class: &str, gate: Option<&Gate>) {
    let Some(path) = pod_spec(resource) else { return };
    // These two go by revisions, which a test does not restore.
    if matches!(resource, STATEFUL_SETS | DAEMON_SETS) {
        set(object, "spec", "updateStrategy", json!({"type": "OnDelete"}));
    }
    each(object, path.trim_end_matches("spec"), |pod| {
        retain_annotations(pod, |key| !POD_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)));
        remove(pod, "metadata", &["finalizers"]);
        // With its original's priority it could preempt production.
        remove(pod, "spec", &["priorityClassName", "priority", "preemptionPolicy"]);
        if !priority_class.is_empty() {
            set_default(pod, "spec", "priorityClassName", priority_class);
        }
        // The scheduler would keep the pods of those namespaces away from it in turn.
        let apart = "spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/*";
        remove(pod, apart, &["namespaces", "namespaceSelector"]);
        if let Some(gate) = gate {
            gate.add_to(pod);
        }
    });
}

/// Keeps a Service inside the cluster, where the test's pods still need it.
pub(super) fn service(service: &mut Value, is_asked_for: bool) -> Option<&'static str> {
    // Every node would hand the copy a share of the traffic for its original's addresses.
    let had_addresses = !list(service, "spec/externalIPs").is_empty();
    remove(service, "spec", &["externalIPs", "loadBalancerIP"]);
    drop_node_ports(service);
    let is_exposed = matches!(text(service, "spec/type"), "LoadBalancer" | "NodePort");
    if is_exposed && is_asked_for {
        return had_addresses.then_some("only its external addresses");
    }
    remove(service, "spec", &EXPOSURE);
    if is_exposed {
        set(service, "spec", "type", "ClusterIP");
    }
    (is_exposed || had_addresses).then_some("only its load balancer, node ports and external addresses")
}
