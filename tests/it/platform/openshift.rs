//! A backup and a restore under an admission policy with the rules of OpenShift's SecurityContextConstraints.
//!
//! OpenShift would also fill in a user that a pod leaves out, and would let an administrator's pods use any SCC. The
//! policy does neither.

use std::os::unix::fs::{MetadataExt, chown};

use super::*;
use crate::volume::{folder_of, shell};

const USERS: &str = "openshift.io/sa.scc.uid-range";
const ARK_USER: u32 = 1_000_650_000;
const APP_USER: u32 = 1_000_660_000;

/// In CEL, whether the pod meets an SCC. `own` is the first of the 10,000 IDs of its namespace.
fn meets(scc: &Value) -> String {
    let any = |strategy: &str| scc[strategy]["type"] == "RunAsAny";
    let kinds: Vec<_> =
        scc["volumes"].as_array().unwrap().iter().map(|it| format!("has(v.{})", it.as_str().unwrap())).collect();
    let contexts = "variables.all.map(c, c.securityContext)";
    let in_range =
        "s.?runAsUser.orValue(variables.own) >= variables.own && s.?runAsUser.orValue(0) < variables.own + 10000";
    let rules = [
        format!("object.spec.?volumes.orValue([]).all(v, {})", kinds.join(" || ")),
        format!("{contexts}.all(s, s.capabilities.?add.orValue([]).all(a, a in {}))", scc["allowedCapabilities"]),
        format!("{contexts}.all(s, s.capabilities.drop == {})", scc["requiredDropCapabilities"]),
        format!("{contexts}.all(s, !s.allowPrivilegeEscalation && !s.?privileged.orValue(false))"),
        format!("{contexts}.all(s, s.?seccompProfile.type.orValue('RuntimeDefault') == 'RuntimeDefault')"),
        format!("{} || ({contexts} + [variables.pod]).all(s, {in_range})", any("runAsUser")),
        format!("{} || variables.pod.?fsGroup.orValue(variables.own) == variables.own", any("fsGroup")),
        format!("{} || !has(variables.pod.seLinuxOptions)", any("seLinuxContext")),
    ];
    rules.map(|rule| format!("({rule})")).join(" && ")
}

/// Applies to the namespaces that have the label `name`. Since it alone sees a short-lived pod for certain, it also
/// stands in for a registry that wants pull secrets.
fn enforce(lab: &Lab, name: &str) {
    let restricted_v2 = json!({
        "allowedCapabilities": ["NET_BIND_SERVICE"], "requiredDropCapabilities": ["ALL"],
        "volumes": ["configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "persistentVolumeClaim", "projected", "secret"],
    });
    let shipped = fs::read_to_string(repo("manifests/openshift/scc.yaml")).unwrap().replace("heptio-ark", name);
    let mover: Value = serde_saphyr::from_str(&shipped).unwrap();
    let account = "'system:serviceaccount:' + request.namespace + ':' + object.spec.serviceAccountName";
    let admitted = format!("({}) || ({account} in {} && {})", meets(&restricted_v2), mover["users"], meets(&mover));
    let is_helper = "object.metadata.name.startsWith('ark-helper-')";
    let secrets = "object.spec.?imagePullSecrets.orValue([]).map(s, s.name)";
    let (api, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": name}));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"scc": name}}},
        "variables": [
            {"name": "own", "expression": format!("int(namespaceObject.metadata.annotations['{USERS}'].split('/')[0])")},
            {"name": "all", "expression": "object.spec.containers + object.spec.?initContainers.orValue([])"},
            {"name": "pod", "expression": "object.spec.securityContext"},
        ],
        "validations": [
            {"expression": admitted, "message": "unable to validate against any security context constraint"},
            {"expression": format!("!{is_helper} || ['arks', 'accounts'].all(n, n in {secrets})"), "message": "no pull secrets"},
            {"expression": format!("!{is_helper} || object.spec.volumes[0].persistentVolumeClaim.claimName == 'idle' || 'apps' in {secrets}"), "message": "not its workload's pull secret"},
            {"expression": "object.metadata.name == 'app' || object.spec.nodeSelector['kubernetes.io/os'] == 'linux'"},
        ],
    });
    lab.create(json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": spec}));
    let spec = json!({"policyName": name, "validationActions": ["Deny"]});
    lab.create(
        json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": spec}),
    );
}

fn project(lab: &Lab, namespace: &str, policy: &str, user: u32) {
    let metadata = json!({"labels": {"scc": policy}, "annotations": {USERS: format!("{user}/10000")}});
    lab.patch("namespaces", "", namespace, json!({"metadata": metadata}));
}

#[test]
fn node_volume_data_comes_back_under_restricted_v2_from_a_private_registry() {
    let lab = Lab::node();
    let ([home, ns, copy], class) = (["ark", "app", "copy"].map(|name| lab.namespace(name)), lab.storage_class());
    enforce(lab, &home);
    project(lab, &home, &home, ARK_USER);
    for namespace in [&ns, &copy] {
        project(lab, namespace, &home, APP_USER);
        lab.patch("serviceaccounts", namespace, "default", json!({"imagePullSecrets": [{"name": "accounts"}]}));
    }
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": copy, "name": "arks"}}));
    let metadata = json!({"namespace": home, "name": "ark-server"});
    lab.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata, "imagePullSecrets": [{"name": "arks"}]}));
    let mut app = pod(&ns, "app", json!([mounting("data"), {"name": "cache", "emptyDir": {}}]));
    wait_until("the policy to refuse another user", || {
        let (_, reply) = lab.request("POST", &(lab.path("pods", &ns, "") + "?dryRun=All"), Some(&app));
        reply["message"].to_string().contains("security context constraint")
    });
    for pvc in ["data", "idle"] {
        let file = idle_pvc(lab, &ns, pvc, &class).join("file");
        fs::write(&file, pvc).unwrap();
        chown(&file, Some(APP_USER), Some(APP_USER)).unwrap();
    }
    app["metadata"]["annotations"] = json!({"backup.ark.heptio.com/backup-volumes": "cache"});
    app["spec"]["securityContext"]["runAsUser"] = APP_USER.into();
    app["spec"]["imagePullSecrets"] = json!([{"name": "apps"}]);
    lab.create(app);
    let ark = lab.ark_installed_in(&home, "");
    shell(lab, &ns, "app", "echo warm >/cache/file");

    assert_phase(&ark.backup("b", json!({"includedNamespaces": [ns]})), "Completed");
    let _disks = [lab.add_disk(&class), lab.add_disk(&class)];
    assert_phase(&ark.restore("r", json!({"backupName": "b", "namespaceMapping": {&ns: copy}})), "Completed");
    assert_eq!(shell(lab, &copy, "app", "cat /cache/file /data/file"), "warm\ndata");
    let file = folder_of(lab, &copy, "idle").join("file");
    assert_eq!((fs::read_to_string(&file).unwrap(), fs::metadata(&file).unwrap().uid()), ("idle".into(), APP_USER));
    assert_eq!(lab.list("podvolumerestores", &home).len(), 3, "movers did the work");
    assert_eq!(lab.get("pods", &copy, "app")["spec"]["imagePullSecrets"], json!([{"name": "apps"}, {"name": "arks"}]));
    lab.delete("validatingadmissionpolicybindings", "", &home);
    lab.delete("validatingadmissionpolicies", "", &home);
}
