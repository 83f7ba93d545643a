use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;

use super::*;

fn classes(chosen: &str) -> Classes {
    let class = |name: &str, provisioner: &str, parameters: Value| -> StorageClass {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": (name == "fast").to_string()});
        let metadata = json!({"name": name, "annotations": annotations});
        crate::json::typed(&json!({"metadata": metadata, "provisioner": provisioner, "parameters": parameters}))
            .unwrap()
    };
    let all = [
        class("fast", "csi", json!({})),
        class("spare", "csi", json!({})),
        class("local", "kubernetes.io/no-provisioner", json!({})),
        class("by-name", "nfs", json!({"subDir": "${pvc.metadata.name}"})),
        class("by-namespace", "nfs", json!({"pathPattern": "${.PVC.namespace}/${.PVC.name}"})),
    ];
    Classes::new(&all, &["spare".to_owned(), "local".to_owned()].into(), chosen)
}

fn sandbox() -> Sandbox {
    let gate =
        Gate { image: "busybox".into(), pull_secrets: Vec::new(), target: "10.0.0.9".into(), is_user_assigned: false };
    Sandbox {
        namespaces: ["scratch".to_owned()].into(),
        additional: Vec::new(),
        start: Start::Gated(gate),
        classes: classes(""),
        priority_class: String::new(),
        tally: Arc::default(),
    }
}

fn confined(sandbox: &Sandbox, resource: &str, mut object: Value) -> Value {
    sandbox.confine(resource, &mut object);
    object
}

fn refusal(sandbox: &Sandbox, resource: &str, object: Value) -> Option<String> {
    let key = ItemKey::new(resource, "scratch", "a");
    let by_type = sandbox.refuses_type(resource).map(str::to_owned);
    by_type.or_else(|| sandbox.refuses(&key, &confined(sandbox, resource, object), &[]))
}

#[test]
fn only_harmless_types_and_those_asked_for_are_restored_and_never_a_policy() {
    let is_restored = |sandbox: &Sandbox, resource| refusal(sandbox, resource, json!({})).is_none();
    let outward = [INGRESSES, JOBS, CRON_JOBS, ENDPOINTS, ROLE_BINDINGS, "clusters.postgresql.cnpg.io"];
    let never =
        [NETWORK_POLICIES, "ciliumnetworkpolicies.cilium.io", SCHEDULES, "volumesnapshots.snapshot.storage.k8s.io"];
    let eager = Sandbox { additional: vec!["*".into()], ..sandbox() };
    for resource in outward {
        assert!(!is_restored(&sandbox(), resource) && is_restored(&eager, resource), "{resource}");
    }
    assert!(never.into_iter().all(|resource| !is_restored(&eager, resource)));
    let unproven = Sandbox { start: Start::Never, ..eager };
    assert!(outward.into_iter().chain([PODS, DEPLOYMENTS]).all(|resource| !is_restored(&unproven, resource)));
    assert!([SECRETS, SERVICES, PVCS].into_iter().all(|resource| is_restored(&unproven, resource)));
    assert!(sandbox().refuses(&ItemKey::new(SECRETS, "shop", "a"), &json!({}), &[]).is_some());
}

#[test]
fn a_pod_with_any_way_to_its_node_or_a_share_is_left_out() {
    let container = |container: Value| json!({"containers": [{"name": "a"}], "initContainers": [container]});
    for spec in [
        json!({"hostNetwork": true}),
        json!({"hostPID": true}),
        json!({"volumes": [{"name": "a", "hostPath": {"path": "/"}}]}),
        json!({"volumes": [{"name": "a", "nfs": {"readOnly": true}}]}),
        json!({"volumes": [{"name": "a", "csi": {"driver": "smb"}}]}),
        json!({"volumes": [{"name": "a", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "local"}}}}]}),
        json!({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}),
        json!({"securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]}}),
        json!({"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}),
        json!({"containers": [], "nodeSelector": {"kubernetes.io/os": "windows"}}),
        container(json!({"ports": [{"hostPort": 80}]})),
        container(json!({"securityContext": {"privileged": true}})),
        container(json!({"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}})),
        container(json!({"lifecycle": {"preStop": {"httpGet": {"host": "10.0.0.1"}}}})),
    ] {
        assert!(refusal(&sandbox(), PODS, json!({"spec": spec})).is_some(), "{spec}");
        assert!(refusal(&sandbox(), DEPLOYMENTS, json!({"spec": {"template": {"spec": spec}}})).is_some(), "{spec}");
    }
    let multus = json!({"metadata": {"annotations": {"k8s.v1.cni.cncf.io/networks": "vlan"}}, "spec": {}});
    assert!(refusal(&sandbox(), STATEFUL_SETS, json!({"spec": {"template": multus}})).is_some());
    let mut plain = container(json!({"securityContext": {"capabilities": {"add": ["CHOWN"]}}}));
    plain["volumes"] = json!([{"name": "a", "emptyDir": {}}]);
    assert_eq!(refusal(&sandbox(), PODS, json!({"spec": plain})), None);
}

#[test]
fn a_pvc_is_restored_only_where_it_gets_a_new_disk_and_its_pods_only_with_it() {
    let is_restored = |chosen: &str, class: Value| {
        let sandbox = Sandbox { classes: classes(chosen), ..sandbox() };
        refusal(&sandbox, PVCS, json!({"spec": {"storageClassName": class}})).is_none()
    };
    for class in [json!("fast"), json!("by-namespace"), Value::Null] {
        assert!(is_restored("", class));
    }
    for class in ["", "spare", "local", "by-name", "gone"] {
        assert!(!is_restored("", json!(class)) && is_restored("local", json!(class)), "{class}");
    }
    assert!(!is_restored("by-name", json!("fast")));

    let (sandbox, pvc) = (sandbox(), ItemKey::new(PVCS, "scratch", "data"));
    let pod = json!({"spec": {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}]}});
    assert_eq!(refusal(&sandbox, PODS, pod.clone()), None);
    sandbox.note_refused(&pvc, &pvc, "no class");
    assert!(refusal(&sandbox, PODS, pod).is_some());
}

#[test]
fn a_class_that_could_hand_out_the_originals_access_point_or_container_is_refused() {
    let is_refused = |parameters: Value| {
        let class = json!({"metadata": {"name": "a"}, "provisioner": "csi", "parameters": parameters});
        let class: StorageClass = crate::json::typed(&class).unwrap();
        Classes::new(&[class], &BTreeSet::new(), "a").refuses(&json!({"spec": {"storageClassName": "a"}})).is_some()
    };
    let (by_name, by_namespace) = ("${.PVC.name}", "${.PVC.namespace}/${.PVC.name}");
    assert!(is_refused(json!({"reuseAccessPoint": "true", "subPathPattern": by_namespace})));
    assert!(is_refused(json!({"ensureUniqueDirectory": "false", "subPathPattern": by_name})));
    assert!(is_refused(json!({"containerName": "shop"})));
    assert!(!is_refused(json!({"reuseAccessPoint": "false", "subPathPattern": by_name})));
    assert!(!is_refused(json!({"ensureUniqueDirectory": "false", "subPathPattern": by_namespace})));
}

#[test]
fn a_service_stays_inside_the_cluster() {
    let metadata =
        json!({"labels": {"scrape": "me"}, "annotations": {"external-dns.alpha.kubernetes.io/hostname": "a"}});
    let spec = json!({
        "type": "LoadBalancer", "externalIPs": ["1.2.3.4"], "loadBalancerIP": "1.2.3.5", "externalTrafficPolicy": "Local",
        "ports": [{"port": 80, "nodePort": 30080}],
    });
    assert_eq!(
        confined(&sandbox(), SERVICES, json!({"metadata": metadata, "spec": spec})),
        json!({"metadata": {"annotations": {}}, "spec": {"type": "ClusterIP", "ports": [{"port": 80}]}})
    );
    let alias =
        |host: &str| refusal(&sandbox(), SERVICES, json!({"spec": {"type": "ExternalName", "externalName": host}}));
    assert!(alias("db.example.com").is_some() && alias("db.scratch.svc.cluster.local").is_none());
}

#[test]
fn a_pod_and_its_template_get_the_gate_and_lose_their_priority() {
    let apart =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaceSelector": {}, "topologyKey": "a"}]});
    let pod = json!({"spec": {
        "priorityClassName": "critical", "affinity": {"podAntiAffinity": apart},
        "initContainers": [{"name": "own"}], "containers": [{"name": "a", "resources": {"limits": {"cpu": "1"}}}],
    }});
    let set = confined(&sandbox(), STATEFUL_SETS, json!({"spec": {"template": pod}}));
    let mut pod = confined(&sandbox(), PODS, pod);
    assert_eq!((&set["spec"]["template"], text(&set, "spec/updateStrategy/type")), (&pod, "OnDelete"));
    assert!(!pod.to_string().contains("critical") && !pod.to_string().contains("namespaceSelector"));
    assert_eq!(text(&pod, "spec/initContainers/0/resources/limits/cpu"), "1");

    pod["spec"]["initContainers"].as_array_mut().unwrap().insert(0, json!({"name": "hook"}));
    sandbox().gate_first(&mut pod);
    let names: Vec<_> = list(&pod, "spec/initContainers").iter().map(|container| text(container, "name")).collect();
    assert_eq!(names, [super::pod::GATE, "hook", "own"]);
}
