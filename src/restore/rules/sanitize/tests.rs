use serde_json::json;

use super::*;

fn sanitized(resource: &str, mut object: Value) -> Value {
    apply(resource, &mut object, false);
    let mut again = object.clone();
    apply(resource, &mut again, true);
    assert_eq!(again, object, "rules must be idempotent");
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
    let ports = json!([{"port": 1, "nodePort": 30001}, {"port": 2, "protocol": "UDP", "nodePort": 30002}, {"port": 3}]);
    assert_eq!(sanitized(SERVICES, service)["spec"], json!({"ports": ports}));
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
    assert_eq!(sanitized(JOBS, job(true)), job(true));
    assert_eq!(sanitized(JOBS, job(false))["spec"]["selector"], json!({"matchLabels": {}}));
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
    assert_eq!(sanitized(PODS, pod), expected);
}

#[test]
fn an_unpruned_crd_stays_unpruned_at_every_level() {
    let schema = json!({"properties": {"metadata": {"type": "object"}, "spec": {"type": "object"}}});
    let crd = json!({"spec": {"preserveUnknownFields": true, "versions": [{"schema": {"openAPIV3Schema": schema}}]}});
    let crd = sanitized(CRDS, crd);
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    assert_eq!(schema["x-kubernetes-preserve-unknown-fields"], true);
    assert_eq!(schema["properties"]["spec"]["x-kubernetes-preserve-unknown-fields"], true);
    assert_eq!(schema["properties"]["metadata"], json!({"type": "object"}));
}
