//! A restored application is whole: linked, owned, and not held up by its own webhooks.

use std::collections::BTreeSet;

use rustix::process::Signal;

use super::*;

fn reference(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]})
}

#[test]
fn owners_are_linked_to_their_new_uids_and_status_comes_back_on_request() {
    let lab = Lab::shared();
    let (ns, copy) = (lab.namespace("owners"), unique("copy"));
    let group = format!("{ns}.example.com");
    let things = format!("things.{group}");
    lab.create(crd(&group));
    let thing = lab.create(object(&format!("{group}/v1"), "Thing", &ns, "owner", json!({})));
    lab.patch_status(&things, &ns, "owner", json!({"ready": true}));
    let mut left_out = config_map(&ns, "left-out", "");
    left_out["metadata"]["labels"] = json!({"velero.io/exclude-from-backup": "true"});
    let left_out = lab.create(left_out);
    let owners = json!({"metadata": {"ownerReferences": [reference(&thing), reference(&left_out)]}});
    lab.create(object("v1", "Secret", &ns, "owned", owners));
    deploy(lab, &ns);

    BackupFolder::of(lab, &ns)
        .restore(&format!("--namespace-mappings {ns}:{copy} --status-include-resources thg"))
        .completed();

    let thing = lab.get(&things, &copy, "owner");
    assert_eq!(thing["status"], json!({"ready": true}));
    assert_eq!(lab.get("secrets", &copy, "owned")["metadata"]["ownerReferences"], json!([reference(&thing)]));
    let kinds = ["deployments", "replicasets", "pods"];
    lab.wait_for("deployments", &copy, "web", |web| web["status"]["replicas"] == 2);
    assert_same(&lab.contents(&copy, &kinds), &lab.contents(&ns, &kinds));
}

#[test]
fn server_side_apply_carries_on_without_a_conflict() {
    let lab = Lab::shared();
    let (ns, copy) = (lab.namespace("apply"), unique("copy"));
    let apply = |namespace: &str, manager: &str, data: Value| {
        let manifest = object("v1", "ConfigMap", namespace, "shared", json!({"data": data}));
        lab.kubectl(&format!("apply --server-side --field-manager {manager} -f -")).stdin(manifest.to_string())
    };
    apply(&ns, "helm", json!({"a": "1", "dropped": "1"})).ok();
    apply(&ns, "flux", json!({"b": "1"})).ok();
    BackupFolder::of(lab, &ns).restore(&format!("--namespace-mappings {ns}:{copy}")).completed();

    apply(&copy, "helm", json!({"a": "2"})).ok();
    assert_eq!(lab.get("configmaps", &copy, "shared")["data"], json!({"a": "2", "b": "1"}));
    apply(&copy, "helm", json!({"b": "2"})).fails().says("flux");
}

#[test]
fn a_copy_beside_its_original_shares_what_it_must_and_takes_nothing() {
    let lab = Lab::shared();
    let (ns, copy) = (lab.namespace("original"), unique("copy"));
    let subject = |namespace: &str| json!({"kind": "ServiceAccount", "name": "default", "namespace": namespace});
    let grant = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}, "subjects": [subject(&ns)]});
    lab.create(object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", &ns, grant.clone()));
    lab.create(object("rbac.authorization.k8s.io/v1", "RoleBinding", &ns, "view", grant));
    lab.patch("serviceaccounts", &ns, "default", json!({"imagePullSecrets": [{"name": "registry"}]}));
    // Ports this low in the range are never handed out while others are free.
    lab.create(object(
        "v1",
        "Service",
        &ns,
        "web",
        json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30041}]}}),
    ));
    let hook = lab.create(webhook(&ns, &ns, "never"));
    let backups = BackupFolder::new(lab);
    backups.backup(&format!(
        "--include-namespaces {ns} --include-cluster-scoped-resources validatingwebhookconfigurations"
    ));

    let only = format!("--only */{ns}/*,clusterrolebindings/{ns},validatingwebhookconfigurations/{ns}");
    let restored =
        backups.restore(&format!("--namespace-mappings {ns}:{copy} --existing-resource-policy update {only}"));
    assert!(restored.output.status.success(), "{}", restored.output);
    assert_eq!(
        restored.with(&["warning", "differs"]),
        ["services/web: its node ports are taken, so the copy was given new ones"]
    );
    assert_eq!(lab.get("clusterrolebindings", "", &ns)["subjects"], json!([subject(&ns), subject(&copy)]));
    assert_eq!(lab.get("rolebindings", &copy, "view")["subjects"], json!([subject(&copy)]));
    assert_eq!(lab.get("serviceaccounts", &copy, "default")["imagePullSecrets"], json!([{"name": "registry"}]));
    assert_eq!(lab.get("validatingwebhookconfigurations", "", &ns), hook);
}

#[test]
fn a_terminating_namespace_is_awaited_and_its_finalizer_named() {
    let lab = Lab::shared();
    let ns = lab.namespace("held");
    lab.create(config_map(&ns, "plain", ""));
    let backups = BackupFolder::of(lab, &ns);
    lab.create(object("v1", "Secret", &ns, "held", json!({"metadata": {"finalizers": ["example.com/hold"]}})));
    lab.delete("namespaces", "", &ns);
    lab.wait_condition("namespaces", "", &ns, "NamespaceFinalizersRemaining");

    let restored =
        backups.restore_with("", |command| command.env("ARK_RESOURCE_TIMEOUT", "1s")).fails("example.com/hold");
    assert!(restored.with(&["failed"]).iter().any(|line| line.starts_with("configmaps/plain: its namespace")));

    let mut waiting = backups.command("patient", "").spawn();
    waiting.wait_for_log(&format!("for the old namespaces/{ns} to go"));
    lab.patch("secrets", &ns, "held", json!({"metadata": {"finalizers": null}}));
    assert!(waiting.wait().status.success());
    assert!(lab.find("configmaps", &ns, "plain").is_some());
}

#[test]
fn a_restore_that_is_killed_and_run_again_finishes_without_duplicates() {
    let lab = Lab::shared();
    let (ns, copy) = (lab.namespace("killed"), unique("copy"));
    deploy(lab, &ns);
    let owners = json!({"metadata": {"ownerReferences": [reference(&lab.get("deployments", &ns, "web"))]}});
    for number in 0..60 {
        lab.create(object("v1", "Secret", &ns, &format!("owned-{number}"), owners.clone()));
    }
    let (backups, flags) = (BackupFolder::of(lab, &ns), format!("--namespace-mappings {ns}:{copy}"));

    let mut first = backups.command("killed", &flags).spawn();
    wait_until("the first Secrets", || !lab.list("secrets", &copy).is_empty());
    first.signal(Signal::KILL);
    first.wait();
    backups.restore(&flags).completed();

    lab.wait_for("deployments", &copy, "web", |web| web["status"]["replicas"] == 2);
    let kinds = ["deployments", "replicasets", "pods", "secrets"];
    assert_same(&lab.contents(&copy, &kinds), &lab.contents(&ns, &kinds));
}

#[test]
fn what_is_refused_at_first_is_tried_again() {
    let lab = Lab::shared();
    let (ns, copy) = (lab.namespace("retry"), unique("copy"));
    lab.create(object("v1", "ServiceAccount", &ns, "late", json!({})));
    let mut pod = object("v1", "Pod", &ns, "early", template("early"));
    pod["spec"]["serviceAccountName"] = "late".into();
    lab.create(pod);
    let backwards = |command: Cmd| command.env("ARK_RESTORE_RESOURCE_PRIORITIES", "po,-,sa");
    BackupFolder::of(lab, &ns).restore_with(&format!("--namespace-mappings {ns}:{copy}"), backwards).completed();
    assert_eq!(names(&lab.list("pods", &copy)), ["early"]);
}

#[test]
fn a_pod_that_admission_refuses_is_an_error_though_its_controller_is_restored() {
    let lab = Lab::shared();
    let (ns, copy) = (lab.namespace("refused"), unique("copy"));
    deploy(lab, &ns);
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    lab.patch("namespaces", "", &ns, level);
    let restored =
        BackupFolder::of(lab, &ns).restore(&format!("--namespace-mappings {ns}:{copy}")).fails("PodSecurity");
    assert_eq!(restored.with(&["failed"]).len(), 2);
    assert!(lab.find("deployments", &copy, "web").is_some());
    lab.delete("namespaces", "", &copy);
}

#[test]
fn filters_choose_objects_and_a_name_that_matches_nothing_is_an_error() {
    let lab = Lab::shared();
    let ns = lab.namespace("filter");
    let mut labelled = config_map(&ns, "labelled", "");
    labelled["metadata"]["labels"] = json!({"pick": "me"});
    lab.create(labelled);
    lab.create(config_map(&ns, "plain", ""));
    lab.create(object("v1", "Secret", &ns, "plain", json!({})));
    let backups = BackupFolder::of(lab, &ns);
    for (flags, expected) in [
        ("--selector pick=me", "configmaps/labelled"),
        ("--include-resources secret", "secrets/plain"),
        (&format!("--only cm/{ns}/pl*"), "configmaps/plain"),
    ] {
        let copy = unique("copy");
        let written = backups.restore(&format!("--namespace-mappings {ns}:{copy} {flags}")).completed().written();
        assert_eq!(BTreeSet::from_iter(written), [expected.to_owned(), format!("namespaces/{copy}")].into());
    }
    backups.restore("--include-namespaces typo").fails("holds no namespace typo");
    backups.restore(&format!("--only secrets/{ns}/typo")).fails("matches secrets/");
    for typo in [format!("secrets/{ns}/plian"), "secret/plain".to_owned()] {
        backups.restore(&format!("--only {typo}")).fails(&format!("did you mean secrets/{ns}/plain?"));
    }
    backups.restore(&format!("--namespace-mappings x{ns}:copy")).fails(&format!("did you mean {ns}?"));
    backups.restore("--include-resources secrest").fails("includedResources names secrest");
    lab.delete("secrets", &ns, "plain");
    backups.restore("--namespace-mappings typo:copy").fails("namespaceMapping names typo");
    assert!(lab.find("secrets", &ns, "plain").is_none());
    backups.restore("--include-resources nodes").fails("never restored");
}
