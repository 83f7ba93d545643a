//! `ark install` and `ark uninstall`, where no pod needs to run.

use super::*;

const CRDS: &str = "customresourcedefinitions";

#[test]
fn kustomize_and_install_agree_and_the_last_uninstall_takes_the_crds() {
    let lab = Lab::private();
    let server = |namespace: &str| lab.cli(&format!("server -n {namespace} --metrics-address 127.0.0.1:0")).fails();
    server("absent").says("kubectl create namespace absent");
    server("default").says("ark install --crds-only");
    lab.cli("uninstall --confirm").fails().says("not installed");

    lab.kubectl("apply -k").arg(repo("manifests")).ok();
    let contents = || {
        let mut kinds = vec![("deployments", "heptio-ark"), ("roles", "heptio-ark"), ("rolebindings", "heptio-ark")];
        kinds.extend([("clusterrolebindings", ""), (CRDS, "")]);
        let objects = kinds.into_iter().flat_map(|(resource, namespace)| lab.list(resource, namespace));
        objects
            .map(|object| json!([name(&object), object["spec"], object["rules"], object["subjects"]]))
            .collect::<Vec<_>>()
    };
    let applied = contents();
    assert!(!lab.cli("install").ok().text().contains("created"));
    assert!(contents() == applied, "ark install changed what kustomize had applied");
    let old = json!({"spec": {"names": {"shortNames": ["old"]}}});
    lab.patch(CRDS, "", LOCATIONS, old);
    lab.cli("chart-hook prepare").ok();
    lab.cli("chart-hook stop").fails().says("helm uninstall");
    assert!(contents() == applied, "the chart's hook did not update the CRD");
    lab.kubectl("apply --validate=strict -f").arg(repo("manifests/examples")).ok();
    for template in ["run", "upkeep", "mover"] {
        let text = std::fs::read_to_string(repo(&format!("jobs/{template}.yaml"))).unwrap().replace("NODE", "node");
        lab.kubectl("create --dry-run=server --validate=strict -f -").stdin(text).ok();
    }

    let shop = tenant_without_a_server(&lab);
    lab.cli("install -n default --no-default-backup-location").ok();
    lab.patch(BACKUPS, "heptio-ark", "shop", json!({"metadata": {"finalizers": ["ark.heptio.com/run"]}}));
    lab.cli("uninstall").fails().says("--confirm");
    lab.cli("uninstall --confirm").ok().says("The CRDs stay: namespace default");
    assert!(lab.find("namespaces", "", "heptio-ark").is_none());
    for resource in ["tenants.ark.heptio.com", BACKUPS] {
        assert!(lab.list(resource, &shop).is_empty(), "{resource}");
    }
    assert!(lab.find("rolebindings", &shop, "ark-tenant").is_none());
    lab.cli("uninstall -n default --force").ok().says("Namespace default stays");
    assert!(lab.list(CRDS, "").is_empty() && lab.list("deployments", "default").is_empty());
    assert!(!lab.list("clusterrolebindings", "").iter().any(|binding| name(binding).starts_with("ark-")));
    assert!(lab.list("validatingadmissionpolicies", "").is_empty());
}

/// A namespace with what a server and a run would have put there for a tenant, once the policy guards it.
fn tenant_without_a_server(lab: &Lab) -> String {
    let shop = lab.namespace("shop");
    lab.cli("tenant enable heptio-ark").fails().says("own namespace");
    lab.cli("tenant enable absent").fails().says("does not exist");
    lab.cli(&format!("tenant enable {shop} --location absent")).fails().says("no backup-location");
    let mut copy = lab.cli(&format!("tenant enable {shop} -o json")).ok().json();
    assert_eq!(copy["spec"], json!({"storageLocation": "default"}));
    copy["metadata"] = json!({
        "name": shop, "namespace": shop, "labels": {"ark.heptio.com/component": "tenant"},
        "annotations": {"ark.heptio.com/copy": format!("heptio-ark/{shop}")},
    });
    lab.create(copy);
    let kubectl = |words: &str| lab.kubectl(&format!("-n {shop} {words}"));
    kubectl("create rolebinding ark-tenant --clusterrole admin --user run").ok();
    kubectl("create rolebinding weak --clusterrole ark-edit-heptio-ark --user weak").ok();
    let backup = json!({"apiVersion": "ark.heptio.com/v1", "kind": "Backup", "metadata": {"name": "b"}, "spec": {}});
    eventually("the policy to be in force", || {
        let said = kubectl("create --as weak --dry-run=server -f -").stdin(backup.to_string()).run().text();
        if said.contains("may read Secrets") { Ok(()) } else { Err(said) }
    });
    kubectl("create -f -").stdin(backup.to_string()).ok();
    kubectl("--as weak label backups.ark.heptio.com b a=b").fails().says("may read Secrets");
    kubectl("--as weak patch backups.ark.heptio.com b --type merge -p").arg(r#"{"metadata":{"finalizers":[]}}"#).ok();
    shop
}

#[test]
fn installing_again_changes_only_what_its_flags_name() {
    let (lab, ns) = (Lab::shared(), unique("ark"));
    lab.install_crds();
    let keys = lab.scratch().join("credentials");
    std::fs::write(&keys, "[default]\r\naws_access_key_id = a\r\naws_secret_access_key = b\r\n").unwrap();
    // No pod can have this image, so nothing acts on the location.
    let install = |flags: &str| lab.cli(&format!("install -n {ns} {flags}"));
    let location = |flags: &str| {
        let storage = "--provider aws --bucket b --backup-location-config region=r,s3Url=http://127.0.0.1:1";
        install(&format!("{storage} {flags} --secret-file")).arg(&keys)
    };
    let generated = lab.cli("key generate -o").arg(lab.scratch().join("key")).ok();
    let recipient = generated.stdout.trim();
    let first = format!(
        "--image NoSuchImage --restore-only --pod-volume-operation-timeout 2h --log-level debug --recipient {recipient}"
    );

    let listed = location(&format!("{first} --dry-run -o json")).ok().json();
    assert_eq!(listed["items"].as_array().unwrap().last().unwrap()["spec"]["objectStorage"]["bucket"], "b");
    assert!(lab.find("namespaces", "", &ns).is_none());
    location(&first).ok().says("Deployment/ark created");
    let generation = || lab.get("deployments", &ns, "ark")["metadata"]["generation"].clone();
    let before = generation();
    location(&first).ok().says("Secret/cloud-credentials unchanged");
    assert_eq!(generation(), before);

    location("--restore-only=false --log-level warn --prefix p").ok();
    let container = &lab.get("deployments", &ns, "ark")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["image"], "NoSuchImage");
    assert_eq!(container["args"], json!(["--job-templates=/etc/ark/jobs", "--log-level=warn", "--restic-timeout=2h"]));
    let spec = &lab.get(LOCATIONS, &ns, "default")["spec"];
    assert_eq!(spec["objectStorage"]["prefix"], "p");
    assert_eq!(spec["encryption"]["recipients"], json!([recipient]));
    location("--no-encryption").ok();
    assert_eq!(lab.get(LOCATIONS, &ns, "default")["spec"]["encryption"], json!({"disabled": true}));
    for (flag, is_read_only) in [("--access-mode ReadOnly", true), ("", true), ("--access-mode ReadWrite", false)] {
        location(flag).ok();
        assert_eq!(lab.get(LOCATIONS, &ns, "default")["spec"]["accessMode"] == "ReadOnly", is_read_only, "{flag}");
    }
    lab.delete("deployments", &ns, "ark");
}

#[test]
fn install_refuses_what_cannot_work_before_it_writes() {
    let (lab, ns) = (Lab::shared(), unique("ark"));
    for (flags, cause) in [
        ("", "--no-default-backup-location"),
        ("--provider aws --bucket b", "--secret-file"),
        ("--provider aws --bucket b --secret-file absent", "cannot read absent"),
        ("--provider aws --no-secret", "bucket"),
        ("--provider aws --bucket b --no-secret", "ark key generate"),
        ("--no-default-backup-location --node-agent-pod-mem-limit 1Gi", "mover.yaml"),
        ("--bucket b", "--provider"),
        ("--crds-only --restore-only", "--crds-only"),
        ("--no-default-backup-location --max-concurrent-jobs 0", "--max-concurrent-jobs"),
        ("--no-default-backup-location --heartbeat-timeout 1s", "heartbeat-period"),
    ] {
        lab.cli(&format!("install -n {ns} {flags}")).fails().says(cause);
    }
    assert!(lab.find("namespaces", "", &ns).is_none());
}
