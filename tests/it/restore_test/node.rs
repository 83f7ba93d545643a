//! With running pods, in a cluster that enforces NetworkPolicies and in one that does not.

use std::fs;

use super::enforcer::Enforcer;
use super::*;
use crate::csi::{Driver, Options};
use crate::volume::{assert_problem, folder_of, pod, shell};

/// `shop.yaml` in a new namespace, with two orders in its database.
fn start_shop(lab: &Lab, class: &str) -> String {
    let ns = lab.namespace("shop");
    lab.patch("namespaces", "", &ns, json!({"metadata": {"labels": {"env": "production"}}}));
    lab.create(
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": ns}, "value": 9}),
    );
    let mut witness = pod(&ns, "witness", json!([]));
    witness["metadata"]["labels"] = json!({"app": "witness"});
    witness["spec"]["containers"][0]["command"] =
        json!(["nc", "-ll", "-p", "9000", "-e", "sh", "-c", "echo call >>/tmp/calls"]);
    lab.create(witness);
    let address = lab.wait_condition("pods", &ns, "witness", "Ready")["status"]["podIP"].take();
    let manifest = include_str!("shop.yaml").replace("ORIGINAL", &ns).replace("CLASS", class);
    lab.apply(&manifest.replace("WITNESS", address.as_str().unwrap()));
    shell(
        lab,
        &ns,
        "db-0",
        "sqlite3 /data/shop.db 'create table orders (total); insert into orders values (40), (2)' && sync",
    );
    lab.wait_condition("deployments", &ns, "caller", "Available");
    ns
}

fn calls(lab: &Lab, namespace: &str) -> String {
    shell(lab, namespace, "witness", "cat /tmp/calls 2>/dev/null || true")
}

/// A write to any of the shop's objects changes this.
fn versions(lab: &Lab, namespace: &str) -> Vec<Value> {
    let types =
        ["pods", "persistentvolumeclaims", "services", "statefulsets", "deployments", "networkpolicies", "ingresses"];
    let objects = types.into_iter().flat_map(|resource| lab.list(resource, namespace));
    let objects = objects.chain([lab.get("namespaces", "", namespace)]);
    objects.map(|object| json!([name(&object), object["metadata"]["resourceVersion"]])).collect()
}

#[test]
fn node_csi_a_backup_with_unusable_database_files_passes_verify_and_fails_its_test_and_the_original_notices_nothing() {
    let (lab, ark) = (Lab::node(), Lab::node().ark_installed("--helper-image localhost/busybox:lab"));
    let driver = Driver::start(lab, Options { retains: true, ..Options::default() });
    let ns = start_shop(lab, &driver.name);
    let (folder, _enforcer) = (driver.folder(&ns, "data-db-0"), Enforcer::start(lab, &ns));
    let back_up = format!("--include-namespaces {ns} --default-volumes-to-fs-backup --wait");
    ark.cli(&format!("backup create good {back_up}")).ok();
    shell(lab, &ns, "db-0", "dd if=/dev/urandom of=/data/shop.db bs=4096 count=2 conv=notrunc,fsync");
    ark.cli(&format!("backup create bad {back_up}")).ok();
    let files = || (fs::read_dir(&folder).unwrap().count(), fs::read(folder.join("shop.db")).unwrap());
    let before = (versions(lab, &ns), files());
    ark.cli("backup verify bad").ok();

    let mut bad = ark.cli("backup test bad --keep -o json --store").arg(ark.bucket.url()).spawn();
    let checks = [r#"app=db:[ "$(sqlite3 /data/shop.db 'select sum(total) from orders')" = 42 ]"#, "app=caller:true"];
    let mut good = ark.cli("backup test good -o json --check").args([checks[0], "--check", checks[1]]).spawn();
    // Each stage gets a wait of its own.
    for stage in ["Waiting for the probe", "Waiting for the workloads"] {
        wait_until(stage, || !good.running() || good.log().contains(stage));
    }
    let (good, bad) = (good.wait(), bad.wait());
    assert!(good.status.success() && !bad.status.success(), "{good}\n{bad}");
    let (good, bad) = (good.json(), bad.json());
    let result = &good["status"]["result"];
    assert_eq!([&result["verdict"], &result["checksPassed"]], [&json!("Passed"), &json!(3)], "{good:#}");
    assert_eq!(good["status"]["networkPolicy"], "Enforced");
    assert!(result["restoreSeconds"].is_u64() && result["recoverySeconds"].is_u64(), "{result}");
    for resource in ["cronjobs.batch", "ingresses.networking.k8s.io", "networkpolicies.networking.k8s.io", "services"] {
        assert!(left_out(&good).contains(&resource), "{good:#}");
    }
    assert_eq!(bad["status"]["result"]["verdict"], "Failed", "{bad:#}");
    assert_problem(&bad, &["db-0", "not a database"]);
    assert_eq!((versions(lab, &ns), files()), before);
    assert_eq!(calls(lab, &ns), "");

    // The failed copy is kept. It reaches its own Service and not its original's, and does not pass for production.
    let copy = bad["status"]["namespaces"][&ns].as_str().unwrap();
    let [own, original] = [copy, &ns].map(|namespace| lab.get("services", namespace, "front")["spec"].take());
    let connect = |service: &Value| format!("nc -w 2 {} 9000 </dev/null; echo $?", service["clusterIP"]);
    assert_eq!(shell(lab, copy, "db-0", &format!("{}; {}", connect(&own), connect(&original))), "0\n1");
    assert_eq!(own["type"], "ClusterIP");
    assert_eq!(lab.get("pods", copy, "db-0")["spec"]["priority"], 0);
    assert_eq!(lab.get("namespaces", "", copy)["metadata"]["labels"]["env"], Value::Null);
    assert_eq!(lab.list("pods", copy).len(), 3, "the controllers keep the restored pods");
    assert_eq!(lab.find("namespaces", "", good["status"]["namespaces"][&ns].as_str().unwrap()), None);
    scratch_namespaces(lab, &ns).iter().for_each(|namespace| lab.delete("namespaces", "", name(namespace)));

    ark.cli("backup-location sync default").ok();
    ark.cli("backup get").ok().says("Passed").says("Failed");
    ark.cli("status").ok().says("Restore tests:\n");
    let elsewhere = lab.ark_on(ark.bucket.clone());
    elsewhere.runner("sync", "default").ok();
    for ark in [&ark, &elsewhere] {
        let tested =
            ["good", "bad"].map(|backup| condition(&lab.get(BACKUPS, &ark.ns, backup), "Tested")["status"].take());
        assert_eq!(tested, ["True", "False"]);
    }
    // The class retains its volumes, but those of the tests go.
    driver.assert_holds(1, 0);
    lab.clear_namespace(&ns);
}

#[test]
fn node_where_no_policy_is_enforced_only_data_is_restored_unless_the_network_is_allowed() {
    let (lab, bucket) = (Lab::node(), Bucket::create());
    let [class, for_tests] = [(); 2].map(|()| lab.storage_class());
    lab.add_disk(&class);
    let ns = start_shop(lab, &class);
    let (spare, scratch) = (lab.add_disk(&class), lab.add_disk(&for_tests));
    let direct = |words: &str| lab.cli(words).args(["--store", &bucket.url()]);
    direct(&format!("backup create b --include-namespaces {ns} --no-encryption")).ok();

    let held = direct(&format!("backup test b -o json --storage-class {for_tests}")).ok();
    let held = held.says("does not enforce NetworkPolicies").says(&format!("{} still holds", scratch.name)).json();
    let status = &held["status"];
    assert_eq!([&status["result"]["verdict"], &status["networkPolicy"]], ["PartlyPassed", "NotEnforced"], "{held:#}");
    assert!(status["restored"]["pods"].is_null() && left_out(&held).contains(&"pods"), "{held:#}");
    let [saved, restored] =
        [folder_of(lab, &ns, "data-db-0"), scratch.path].map(|it| fs::read(it.join("shop.db")).unwrap());
    assert!(saved == restored);
    assert_eq!(calls(lab, &ns), "");

    direct("backup test b --allow-network").ok().says("makes no new volumes").says("some PVCs were left out");
    assert_eq!(calls(lab, &ns), "call", "which shows that the witness would notice");
    assert_eq!(phase(&lab.get("persistentvolumes", "", &spare.name)), "Available");
    assert_eq!(scratch_namespaces(lab, &ns), [""; 0]);
    lab.clear_namespace(&ns);
}
