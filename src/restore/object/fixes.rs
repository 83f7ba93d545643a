//! Turns an archived object into one that another cluster will accept.
//!
//! Each function removes what the old cluster assigned. All are idempotent, since live objects go through them too
//! before they are compared.

use serde_json::{Value, json};

use super::skip::is_token_of;
use crate::json::{annotation, at, each, list, name, remove, retain, set, text};
use crate::kinds::*;
use crate::volume;

/// Metadata that belongs to one life of an object. Owners and field owners are put back after it is created.
const ASSIGNED: [&str; 11] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
    "generateName",
    "clusterName",
    "ownerReferences",
    "managedFields",
];

/// These say that a binding is complete, so that the claim would be Lost, or pin it to an old node or provisioner.
const BINDING_ANNOTATIONS: [&str; 5] = [
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
];

/// Network plugins note a pod's address here, and some would hand the same one out again.
const NETWORK_ANNOTATIONS: [&str; 6] = [
    "cni.projectcalico.org/containerID",
    "cni.projectcalico.org/podIP",
    "cni.projectcalico.org/podIPs",
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
];

const JOB_UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];
const LEASE_HOLDER: [&str; 5] = ["holderIdentity", "preferredHolder", "acquireTime", "renewTime", "leaseTransitions"];
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Applies the fixes for this type, then removes the status and the metadata that the API server assigns.
pub(crate) fn apply(resource: &str, object: &mut Value, preserve_node_ports: bool) {
    match resource {
        ACCOUNTS => account(object),
        CLAIMS => claim(object),
        CLUSTER_ROLES => cluster_role(object),
        CRDS => crd(object),
        JOBS => job(object),
        // A new leader would have to wait for the old one's term to run out.
        LEASES => remove(object, "spec", &LEASE_HOLDER),
        MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS => webhooks(object),
        PODS => pod(object),
        SECRETS => secret(object),
        SERVICES => service(object, preserve_node_ports),
        VOLUMES => volume(object),
        _ => {}
    }
    remove(object, "", &["status"]);
    remove(object, "metadata", &ASSIGNED);
}

/// The generated token Secret is not restored, so a reference to it would dangle.
fn account(account: &mut Value) {
    let own_name = name(account).to_owned();
    retain(account, "secrets", |secret| !is_token_of(&own_name, text(secret, "name")));
}

fn claim(claim: &mut Value) {
    // A bound claim's source may be gone, and would then block provisioning.
    if !text(claim, "spec/volumeName").is_empty() {
        remove(claim, "spec", &["dataSource", "dataSourceRef"]);
    }
    remove(claim, "metadata/annotations", &BINDING_ANNOTATIONS);
    remove(claim, "metadata/annotations", &[volume::AWAITS_DATA, volume::FILL]);
}

/// A controller fills in the rules of an aggregated role, from the roles that this cluster has.
fn cluster_role(role: &mut Value) {
    if role["aggregationRule"].is_object() {
        remove(role, "", &["rules"]);
    }
}

/// A recovery cluster must not write to, or expire from, the bucket of the cluster that it replaces.
pub(crate) fn disarm(resource: &str, object: &mut Value) {
    match resource {
        LOCATIONS => {
            set(object, "spec", "accessMode", "ReadOnly");
            remove(object, "spec", &["default"]);
        }
        SCHEDULES => set(object, "spec", "paused", true),
        _ => {}
    }
}

/// The v1 API refuses `preserveUnknownFields: true`, and prunes at each level of a schema that does not opt out.
fn crd(crd: &mut Value) {
    if crd["spec"]["preserveUnknownFields"] != true {
        return;
    }
    remove(crd, "spec", &["preserveUnknownFields"]);
    each(crd, "spec/versions/*", |version| {
        set(version, "schema/openAPIV3Schema", "type", "object");
        each(version, "schema/openAPIV3Schema", |schema| {
            keep_unknown_fields(schema);
            // The API server allows no such extension on an object's own metadata.
            each(schema, "properties/metadata", |metadata| *metadata = json!({"type": "object"}));
        });
    });
}

fn keep_unknown_fields(schema: &mut Value) {
    if !schema.is_object() {
        return;
    }
    let untyped = schema["type"].is_null() && schema["x-kubernetes-int-or-string"] != true;
    if untyped || (schema["type"] == "object" && !schema["additionalProperties"].is_object()) {
        set(schema, "", "x-kubernetes-preserve-unknown-fields", true);
    }
    if schema["type"] == "array" && schema["items"].is_null() {
        set(schema, "", "items", json!({}));
    }
    for children in ["properties/*", "items", "additionalProperties"] {
        each(schema, children, keep_unknown_fields);
    }
}

/// A generated selector names the Job's UID, and the API server refuses any other. A manual one is the user's.
fn job(job: &mut Value) {
    if job["spec"]["manualSelector"] != true {
        for labels in ["metadata/labels", "spec/selector/matchLabels", "spec/template/metadata/labels"] {
            remove(job, labels, &JOB_UID_LABELS);
        }
    }
}

/// The v1 API stores, but will not accept, the side-effect classes of v1beta1.
fn webhooks(configuration: &mut Value) {
    each(configuration, "webhooks/*", |webhook| {
        if !matches!(text(webhook, "sideEffects"), "None" | "NoneOnDryRun") {
            set(webhook, "", "sideEffects", "None");
        }
    });
}

fn pod(pod: &mut Value) {
    // The node may be gone, admission computes the next three and refuses other values, and debug containers cannot
    // be given at creation.
    remove(pod, "spec", &["nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"]);
    remove(pod, "metadata/annotations", &NETWORK_ANNOTATIONS);
    // Only the Job that made the pod would ever remove this.
    retain(pod, "metadata/finalizers", |finalizer| finalizer != "batch.kubernetes.io/job-tracking");
    volume::strip_gate(pod);

    let account = at(pod, "spec/serviceAccountName").as_str().unwrap_or("default").to_owned();
    let keep = |volume: &Value| !is_token_of(&account, text(volume, "name"));
    retain(pod, "spec/volumes", keep);
    for containers in CONTAINER_LISTS {
        retain(pod, &format!("spec/{containers}/*/volumeMounts"), keep);
    }
}

/// Removes what a webhook adds to every pod, and so has added twice. `refusal` is the API server's message, which names
/// each duplicate. Says whether the pod had any of them.
pub(crate) fn drop_injected(pod: &mut Value, refusal: &str) -> bool {
    let before = pod["spec"].clone();
    let is_named = |field: &str, value: &str| {
        let complaints = [format!("Duplicate value: {value:?}"), format!("Invalid value: {value:?}: must be unique")];
        complaints.iter().flat_map(|complaint| refusal.match_indices(complaint)).any(|(at, _)| {
            let path = refusal[..at].trim_end().rsplit(' ').next().unwrap_or_default();
            path.to_ascii_lowercase().contains(field)
        })
    };
    retain(pod, "spec/volumes", |volume| !is_named("spec.volumes[", text(volume, "name")));
    for containers in CONTAINER_LISTS {
        let mut index = 0;
        each(pod, &format!("spec/{containers}/*"), |container| {
            let field = format!("spec.{containers}[{index}].volumeMounts[").to_ascii_lowercase();
            retain(container, "volumeMounts", |mount| !is_named(&field, text(mount, "mountPath")));
            index += 1;
        });
        retain(pod, &format!("spec/{containers}"), |container| !is_named("containers[", text(container, "name")));
    }
    // A webhook that puts its container first has shifted the numbers.
    for containers in if pod["spec"] == before { &CONTAINER_LISTS[..] } else { &[] } {
        retain(pod, &format!("spec/{containers}/*/volumeMounts"), |mount| {
            !is_named("mountpath", text(mount, "mountPath"))
        });
    }
    pod["spec"] != before
}

/// The token controller issues a new token, but deletes a Secret that names another account UID.
fn secret(secret: &mut Value) {
    if secret["type"] == "kubernetes.io/service-account-token" {
        remove(secret, "data", &["token", "ca.crt", "namespace"]);
        remove(secret, "metadata/annotations", &["kubernetes.io/service-account.uid"]);
    }
}

/// Addresses and ports that the old cluster chose may be taken, or out of range, in this one.
fn service(service: &mut Value, preserve_node_ports: bool) {
    if service["spec"]["clusterIP"] != "None" {
        remove(service, "spec", &["clusterIP", "clusterIPs"]);
    }
    if preserve_node_ports {
        return;
    }
    let choices = Choices::of(service);
    if !choices.health_check_port() {
        remove(service, "spec", &["healthCheckNodePort"]);
    }
    each(service, "spec/ports/*", |port| {
        if !choices.node_port(port) {
            remove(port, "", &["nodePort"]);
        }
    });
}

/// Removes every node port, chosen or not.
pub(crate) fn drop_node_ports(service: &mut Value) {
    remove(service, "spec", &["healthCheckNodePort"]);
    remove(service, "spec/ports/*", &["nodePort"]);
}

/// The two records of what a user wrote in a Service's spec, as opposed to what was allocated.
struct Choices {
    applied: Value,
    managed: Vec<Value>,
}

impl Choices {
    fn of(service: &Value) -> Self {
        let applied = annotation(service, LAST_APPLIED).and_then(|json| serde_json::from_str(json).ok());
        let managed = list(service, "metadata/managedFields").iter().map(|entry| entry["fieldsV1"]["f:spec"].clone());
        Self { applied: applied.unwrap_or_default(), managed: managed.collect() }
    }

    fn health_check_port(&self) -> bool {
        self.applied["spec"]["healthCheckNodePort"].as_u64().is_some_and(|port| port != 0)
            || self.managed.iter().any(|spec| spec["f:healthCheckNodePort"].is_object())
    }

    fn node_port(&self, port: &Value) -> bool {
        let protocol = port["protocol"].as_str().unwrap_or("TCP");
        let key = format!(r#"k:{{"port":{},"protocol":"{protocol}"}}"#, port["port"]);
        list(&self.applied, "spec/ports").iter().any(|applied| applied["nodePort"] == port["nodePort"])
            || self.managed.iter().any(|spec| spec["f:ports"][&key]["f:nodePort"].is_object())
    }
}

/// With the old claim's UID in its reference, the volume would sit Released.
fn volume(volume: &mut Value) {
    remove(volume, "spec/claimRef", &["uid", "resourceVersion"]);
    remove(volume, "metadata/annotations", &BINDING_ANNOTATIONS);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixed(resource: &str, mut object: Value) -> Value {
        apply(resource, &mut object, false);
        let mut again = object.clone();
        apply(resource, &mut again, true);
        assert_eq!(again, object, "fixes must be idempotent");
        object
    }

    #[test]
    fn chosen_node_ports_stay_and_allocated_ones_go() {
        let service = json!({
            "metadata": {
                "annotations": {LAST_APPLIED: r#"{"spec":{"ports":[{"port":1,"nodePort":30001},{"port":3}]}}"#},
                "managedFields": [{"fieldsV1": {"f:spec": {"f:ports": {
                    r#"k:{"port":2,"protocol":"UDP"}"#: {"f:nodePort": {}},
                }}}}],
            },
            "spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "healthCheckNodePort": 30009, "ports": [
                {"port": 1, "nodePort": 30001},
                {"port": 2, "protocol": "UDP", "nodePort": 30002},
                {"port": 3, "nodePort": 30003},
            ]},
        });
        let ports =
            json!([{"port": 1, "nodePort": 30001}, {"port": 2, "protocol": "UDP", "nodePort": 30002}, {"port": 3}]);
        assert_eq!(fixed(SERVICES, service)["spec"], json!({"ports": ports}));
    }

    #[test]
    fn only_what_the_refusal_names_as_a_duplicate_is_dropped() {
        let app = |mounts: Value| json!({"name": "app", "volumeMounts": mounts});
        let other = json!({"name": "other", "volumeMounts": [{"mountPath": "/certs"}]});
        let mut pod = json!({"spec": {
            "containers": [app(json!([{"mountPath": "/certs"}, {"mountPath": "/data"}])), {"name": "proxy"}, other],
            "volumes": [{"name": "app"}, {"name": "proxy"}],
        }});
        let refusal = r#"Pod "web" is invalid: [spec.volumes[2].name: Duplicate value: "app", spec.containers[0].volumeMounts[2].mountPath: Invalid value: "/certs": must be unique, spec.containers[2].name: Duplicate value: "proxy"]"#;
        assert!(drop_injected(&mut pod, refusal));
        assert_eq!(
            pod["spec"],
            json!({"containers": [app(json!([{"mountPath": "/data"}])), other], "volumes": [{"name": "proxy"}]})
        );
        assert!(!drop_injected(&mut pod, &refusal.replace("/certs", "/other")));
    }

    #[test]
    fn a_manual_job_selector_is_kept() {
        let job =
            |manual| json!({"spec": {"manualSelector": manual, "selector": {"matchLabels": {"controller-uid": "1"}}}});
        assert_eq!(fixed(JOBS, job(true)), job(true));
        assert_eq!(fixed(JOBS, job(false))["spec"]["selector"], json!({"matchLabels": {}}));
    }

    #[test]
    fn a_pod_loses_its_node_and_old_token_but_not_fields_from_the_future() {
        let mounts = json!([{"name": "web-token-x7k2p"}, {"name": "web-token-cache"}]);
        let pod = json!({"spec": {
            "nodeName": "a", "priority": 5, "serviceAccountName": "web", "future": 9007199254740993_u64,
            "volumes": mounts, "initContainers": [{"name": "restic-wait"}, {"name": "own", "volumeMounts": mounts}],
        }});
        let kept = json!([{"name": "web-token-cache"}]);
        let expected = json!({"spec": {
            "serviceAccountName": "web", "future": 9007199254740993_u64,
            "volumes": kept, "initContainers": [{"name": "own", "volumeMounts": kept}],
        }});
        assert_eq!(fixed(PODS, pod), expected);
    }

    #[test]
    fn an_unpruned_crd_stays_unpruned_at_every_level() {
        let schema = json!({"properties": {"metadata": {"type": "object"}, "spec": {"type": "object"}}});
        let crd =
            json!({"spec": {"preserveUnknownFields": true, "versions": [{"schema": {"openAPIV3Schema": schema}}]}});
        let crd = fixed(CRDS, crd);
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        assert_eq!(schema["x-kubernetes-preserve-unknown-fields"], true);
        assert_eq!(schema["properties"]["spec"]["x-kubernetes-preserve-unknown-fields"], true);
        assert_eq!(schema["properties"]["metadata"], json!({"type": "object"}));
    }
}
