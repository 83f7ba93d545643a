//! The packaged chart, from install to uninstall.

use super::*;

const BACKUPS: &str = "backups.ark.heptio.com";
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

/// A namespace with a running pod that has a file in a volume.
fn application(lab: &Lab) -> String {
    let namespace = lab.namespace("app");
    let container = json!({
        "name": "app", "image": "localhost/busybox:lab", "command": ["sh", "-c", "echo a >/data/a; exec sleep 1000"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    lab.create(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": "app"},
        "spec": {"containers": [container], "volumes": [{"name": "data", "emptyDir": {}}]},
    }));
    namespace
}

#[test]
fn helm_installs_upgrades_and_uninstalls() {
    let (lab, ns, bucket) = (Lab::node(), unique("helm"), Bucket::create());
    lab.install_crds();
    lab.load_image();
    let (chart, app) = (packaged_chart(lab, "localhost/ark"), application(lab));
    let release = |values: &Value| {
        let words = format!("upgrade --install backups -n {ns} --create-namespace --wait --values -");
        lab.command("helm", &words).arg(&chart).stdin(values.to_string())
    };
    let ark = |words: &str| lab.cli(&format!("-n {ns} {words}"));
    let level = || lab.get("namespaces", "", &ns)["metadata"]["labels"][POD_SECURITY].clone();
    let mut location = bucket.location_spec();
    location.as_object_mut().unwrap().remove("credential");
    let mut values = json!({
        "image": {"tag": "dev"}, "locations": {"default": location}, "credentials": {"contents": bucket.credentials()},
    });

    release(&values).ok();
    assert_eq!(level(), "privileged");
    await_condition(lab, &ns, "Available", "bsl/default");
    lab.wait_condition("pods", &app, "app", "Ready");
    ark(&format!("backup create first --include-namespaces {app} --default-volumes-to-fs-backup --wait")).ok();
    await_condition(lab, &ns, "Completed", "podvolumebackups.ark.heptio.com --all");
    await_condition(lab, &ns, "Ready", "backuprepositories.ark.heptio.com --all");
    ark("install").fails().says("helm upgrade");
    ark("uninstall --confirm").fails().says("helm uninstall");

    lab.patch("namespaces", "", &ns, json!({"metadata": {"labels": {POD_SECURITY: "restricted"}}}));
    release(&values).fails().says("podSecurity.labelNamespace=false");
    assert_eq!(level(), "restricted");

    // From here on, every pod has to pass that level.
    let (metadata, keys) = (json!({"name": "mine", "namespace": ns}), json!({"file": bucket.credentials()}));
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}));
    let changes = json!({
        "podSecurity": {"labelNamespace": false},
        "credentials": {"contents": null, "existingSecret": "mine", "existingKey": "file"},
        "server": {"flags": {"default-backup-ttl": "7h"}},
        "jobs": {"podLabels": {"team": "storage"}},
        "schedules": {"yearly": {"schedule": "@every 8760h", "template": {"includedNamespaces": [app]}}},
    });
    json_patch::merge(&mut values, &changes);
    release(&values).ok();
    assert!(lab.find("secrets", &ns, "cloud-credentials").is_none());
    // Only the new server knows its flags, and the old one leads until it has gone.
    let is_server = |pod: &&Value| pod["metadata"]["labels"]["ark.heptio.com/component"] == "server";
    wait_until("the old server to go", || lab.list("pods", &ns).iter().filter(is_server).count() == 1);
    await_condition(lab, &ns, "Ready", "schedules.ark.heptio.com/yearly");
    await_condition(lab, &ns, "Available", "bsl/default");
    ark("backup create second --from-schedule yearly --wait").ok();
    let second = lab.get(BACKUPS, &ns, "second");
    assert_eq!(second["spec"]["ttl"], "7h0m0s");
    let pods = lab.list("pods", &ns);
    let runner = pods.iter().find(|pod| pod["metadata"]["annotations"]["ark.heptio.com/object"] == "Backup/second");
    assert_eq!(runner.unwrap()["metadata"]["labels"]["team"], "storage");

    uninstall_waits_for_runs_and_frees_them(lab, &ns);
    for resource in ["deployments", "jobs", "roles", "leases", "schedules.ark.heptio.com"] {
        wait_until(&format!("{resource} to go"), || lab.list(resource, &ns).is_empty());
    }
    assert!(!json!([lab.list("clusterrolebindings", ""), lab.list("clusterroles", "")]).to_string().contains(&ns));
    assert_eq!(phase(&lab.get(BACKUPS, &ns, "first")), "Completed");
    lab.cli("backup get first --store").arg(bucket.url()).ok().says("Completed");
}

#[test]
fn the_manuals_command_has_helm_adopt_what_ark_install_made() {
    let ark = Lab::node().ark_installed("");
    let (lab, ns) = (&ark.lab, &ark.ns);
    let page = shipped("docs/helm.md").replace("\\\n", "").replace("heptio-ark", ns);
    let adopt = page.lines().find_map(|line| line.strip_prefix("helm ").filter(|it| it.contains("--take-ownership")));
    let adopt = adopt.unwrap().replace("values.yaml", "-");
    let values = json!({
        "image": {"repository": "localhost/ark", "tag": "dev"}, "server": {"flags": {"default-backup-ttl": "7h"}},
    });
    let uid = || lab.get("deployments", ns, "ark")["metadata"]["uid"].clone();
    let before = uid();
    lab.command("helm", &adopt).dir(repo("")).stdin(values.to_string()).ok();
    assert_eq!(uid(), before);
    ark.cli("install").fails().says("helm upgrade");

    // The location and its keys are as they were, and the next upgrade needs no flag.
    wait_until("the old server to go", || {
        let pods = lab.list("pods", ns);
        pods.iter().filter(|pod| pod["metadata"]["labels"]["ark.heptio.com/component"] == "server").count() == 1
    });
    let backup = ark.backup("after", json!({"includedNamespaces": [lab.namespace("app")]}));
    assert_eq!((phase(&backup), &backup["spec"]["ttl"]), ("Completed", &json!("7h0m0s")), "{backup}");
    let upgrade =
        format!("upgrade ark charts/ark -n {ns} --reuse-values --no-hooks --set server.flags.log-level=debug");
    lab.command("helm", &upgrade).dir(repo("")).ok();
}

#[test]
fn rendered_manifests_can_be_applied_and_applied_again() {
    let (lab, ns) = (Lab::node(), Lab::node().namespace("rendered"));
    lab.install_crds();
    lab.load_image();
    // The second way can look things up, so it renders the pre-delete hook too.
    for flags in ["", "--dry-run=server --take-ownership --set server.priorityClassName=system-cluster-critical"] {
        let words = format!("template r charts/ark -n {ns} --set image.repository=localhost/ark,image.tag=dev {flags}");
        lab.apply(&lab.command("helm", &words).dir(repo("")).ok().stdout);
        lab.kubectl(&format!("-n {ns} wait --timeout 2m --for=condition=Complete jobs --all")).ok();
        lab.wait_condition("deployments", &ns, "ark", "Available");
    }
    lab.delete("deployments", &ns, "ark");
}

fn uninstall_waits_for_runs_and_frees_them(lab: &Lab, ns: &str) {
    let metadata = json!({"name": "held", "namespace": ns, "annotations": {"ark.heptio.com/manual": "true"}});
    lab.create(json!({"apiVersion": "ark.heptio.com/v1", "kind": "Backup", "metadata": metadata, "spec": {}}));
    let beat = |time: &str| lab.patch_status(BACKUPS, ns, "held", json!({"phase": "InProgress", "heartbeat": time}));
    beat(&format!("{:.0}", jiff::Timestamp::now()));
    lab.wait_for(BACKUPS, ns, "held", |backup| backup["metadata"]["finalizers"].is_array());
    let uninstall = || lab.command("helm", &format!("uninstall backups -n {ns}"));
    uninstall().fails().says("Backup/held is running");
    lab.get("deployments", ns, "ark");

    beat("2000-01-01T00:00:00Z");
    uninstall().ok();
    assert!(lab.get(BACKUPS, ns, "held")["metadata"]["finalizers"].is_null());
}
