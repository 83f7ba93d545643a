//! Jobs that Kubernetes does not start, or does not end.

use super::*;
use crate::restore::webhooks_and_apiservices::Injector;

/// A namespace whose pod `app` runs with a PVC, and that pod's node.
fn running_app(lab: &Lab) -> (String, String) {
    let ns = lab.namespace("app");
    fs::write(idle_pvc(lab, &ns, "data", &lab.storage_class()).join("file"), "kept").unwrap();
    lab.create(pod(&ns, "app", json!([mounting("data")])));
    let node = lab.wait_condition("pods", &ns, "app", "Ready")["spec"]["nodeName"].as_str().unwrap().to_owned();
    (ns, node)
}

#[test]
fn node_a_sidecar_keeps_no_job_from_ending() {
    let (lab, home) = (Lab::node(), Lab::node().namespace("ark"));
    let ark = ark_with_movers(lab, &home, "--max-concurrent-jobs 1", |mover| {
        mover["command"] = json!(["ark-run", "--no-such-flag"]);
    });
    let (_injector, (ns, _)) = (Injector::start(lab, &home, &home), running_app(lab));
    ark.create("Backup", "first", json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": false}));
    ark.create("Backup", "second", json!({"includedNamespaces": [ns]}));

    assert_phase(&ark.wait_final("backups", "first"), "Completed");
    // It needs the slot of the first. Its mover dies without a word, so only the controller can tell.
    assert_problem(&ark.wait_final("backups", "second"), &["data", "exited with code 2"]);
    let has_sidecar = |pod: &Value| pod["spec"]["containers"][1]["name"] == "proxy";
    assert!(lab.list("pods", &home).iter().any(has_sidecar));
    let is_run = |job: &Value| job["metadata"]["labels"]["ark.heptio.com/component"] != "upkeep";
    wait_until("the Jobs to be deleted", || !lab.list("jobs", &home).iter().any(is_run));
    Findings::of(ark.cli("doctor")).has("Image", "ok", &[]).has("Platform", "warning", &["the sidecar proxy"]);
}

#[test]
fn node_a_mover_waits_for_room_and_says_why_and_a_restore_goes_on_without_one() {
    let (lab, (ns, node)) = (Lab::node(), running_app(Lab::node()));
    // Other tests share the node's CPU and memory, and none asks for much of its disk.
    let disk = lab.get("nodes", "", &node)["status"]["allocatable"]["ephemeral-storage"].take();
    let (digits, unit) =
        disk.as_str().unwrap().split_at(disk.as_str().unwrap().trim_end_matches(char::is_alphabetic).len());
    let most = json!(format!("{}{unit}", digits.parse::<u64>().unwrap() / 3 * 2));
    let hogs = lab.namespace("hog");
    // Through the scheduler, which waits for a mover that is still ending. The kubelet would reject the pod instead.
    let fill_node = |name: &str| {
        let mut hog = pod(&hogs, name, json!([]));
        hog["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        hog["spec"]["containers"][0]["resources"] = json!({"requests": {"ephemeral-storage": most}});
        lab.create(hog);
        lab.wait_condition("pods", &hogs, name, "Ready");
    };
    fill_node("hog");
    let ark = ark_with_movers(lab, &lab.namespace("ark"), "--helper-image localhost/busybox:lab", |mover| {
        mover["resources"]["requests"]["ephemeral-storage"] = most.clone();
    });

    let mut backup = ark.cli(&format!("backup create b --include-namespaces {ns} --wait")).spawn();
    backup.wait_for_log("Insufficient ephemeral-storage");
    let waiting_for = ark.get("backups", "b")["status"]["progress"]["waitingFor"].to_string();
    assert!(waiting_for.contains(&format!("on node {node}")), "{waiting_for}");
    let copy = lab.list("podvolumebackups", &ark.ns).remove(0);
    assert!(copy["status"]["message"].to_string().contains("unschedulable"), "{copy}");

    lab.delete("pods", &hogs, "hog");
    assert!(backup.wait().status.success());
    let status = ark.get("backups", "b")["status"].take();
    assert_eq!((&status["progress"]["bytesDone"], &status["progress"]["waitingFor"]), (&json!(4), &Value::Null));

    let (disk, copy) =
        (lab.get("persistentvolumeclaims", &ns, "data")["spec"]["storageClassName"].take(), unique("copy"));
    let disk = lab.add_disk(disk.as_str().unwrap());
    fill_node("again");
    let mut restore =
        ark.cli(&format!("restore create r --from-backup b --namespace-mappings {ns}:{copy} --wait")).spawn();
    restore.wait_for_log("Insufficient ephemeral-storage");
    // Only now, when every other Job has started.
    let sooner =
        json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--job-start-timeout=1s"}]);
    lab.kubectl(&format!("-n {} patch deployment ark --type json --patch", ark.ns)).arg(sooner.to_string()).ok();
    assert!(restore.wait().status.success());
    assert_eq!(fs::read_to_string(disk.path.join("file")).unwrap(), "kept");
    lab.delete("pods", &hogs, "again");
}
