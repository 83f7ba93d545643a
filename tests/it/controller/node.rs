//! Real Jobs on a real node.

use super::*;

/// The Job, or the pod, that works for an object.
fn worker(ark: &Ark, resource: &str, object: &str) -> Value {
    let is_its = |worker: &Value| worker["metadata"]["annotations"]["ark.heptio.com/object"] == object;
    eventually(object, || ark.lab.list(resource, &ark.ns).into_iter().find(is_its).ok_or(()))
}

#[test]
fn a_job_that_dies_fails_its_run_with_the_cause() {
    let ark = Lab::node().ark_installed("");
    let (lab, blocked) = (&ark.lab, BlockedNamespace::new(&ark));
    let mut starved = small_spec(&ark);
    for n in 0..8 {
        let metadata = json!({"name": format!("big-{n}"), "namespace": starved["includedNamespaces"][0]});
        let data = json!({"noise": (0..56_000).map(|_| format!("{:016x}", rand::random::<u64>())).collect::<String>()});
        lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
    }
    starved["job"] = json!({"resources": {"limits": {"memory": "10Mi"}}});
    ark.create("Backup", "starved", starved);
    let mut slow = blocked.spec.clone();
    slow["job"] = json!({"timeout": "12s"});
    for (name, spec) in [("slow", &slow), ("evicted", &blocked.spec), ("deleted", &blocked.spec)] {
        ark.create("Restore", name, spec.clone());
    }
    for name in ["evicted", "deleted"] {
        await_phase(&ark, RESTORES, name, "InProgress");
    }
    ark.cli("uninstall --confirm").fails().says("is running");
    // A restart in between must not matter.
    lab.request("DELETE", &(lab.path("pods", &ark.ns, "") + "?labelSelector=ark.heptio.com/component%3Dserver"), None);
    let pod = worker(&ark, "pods", "Restore/evicted");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(&pod)}});
    assert_eq!(lab.request("POST", &(lab.path("pods", &ark.ns, name(&pod)) + "/eviction"), Some(&eviction)).0, 201);
    let job = lab.path("jobs", &ark.ns, name(&worker(&ark, "jobs", "Restore/deleted")));
    lab.request("DELETE", &job, Some(&json!({"propagationPolicy": "Background"})));

    assert_fails(&ark, BACKUPS, "starved", "memory");
    assert_fails(&ark, RESTORES, "evicted", "evicted");
    assert_fails(&ark, RESTORES, "deleted", "Job was deleted");
    assert_fails(&ark, RESTORES, "slow", "--job-timeout");
}

#[test]
fn a_job_that_cannot_start_says_why_and_is_removed() {
    let ark = Lab::node().ark();
    let lab = &ark.lab;
    lab.delete("serviceaccounts", &ark.ns, "ark-store");
    let templates = lab.scratch();
    let template = std::fs::read_to_string(repo("jobs/run.yaml")).unwrap().replace("IfNotPresent", "Never");
    std::fs::write(templates.join("run.yaml"), template).unwrap();
    ark.create("Backup", "unplaced", json!({"job": {"nodeSelector": {"no": "such-node"}}}));
    ark.create("Backup", "no-image", json!({}));
    ark.create("Backup", "cramped", json!({"job": {"resources": {"limits": {"memory": "100Ki"}}}}));
    let flags = "--image localhost/absent:1 --job-start-timeout 25s --metrics-address 127.0.0.1:0 --job-templates";
    let _server = ark.cli(&format!("server {flags}")).arg(templates).spawn();

    let waiting = lab.wait_condition(BACKUPS, &ark.ns, "unplaced", "Queued");
    assert!(condition(&waiting, "Queued")["message"].to_string().contains("unschedulable"));
    assert_fails(&ark, BACKUPS, "no-image", "localhost/absent:1 cannot be pulled");
    assert_fails(&ark, BACKUPS, "unplaced", "unschedulable");
    assert_fails(&ark, BACKUPS, "cramped", "FailedCreatePodSandBox");
    // The account of maintenance Jobs was left out.
    let location = await_phase(&ark, LOCATIONS, "default", "Unavailable");
    assert!(location["status"]["message"].to_string().contains("ark-store"), "{location}");
    wait_until("the Jobs to go", || lab.list("jobs", &ark.ns).is_empty());
}

#[test]
fn a_pvc_serves_as_a_location_and_survives_uninstall() {
    let ark = Lab::node().ark_installed("");
    let (lab, class) = (&ark.lab, ark.lab.storage_class());
    let disk = lab.add_disk(&class);
    lab.create(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "store", "namespace": ark.ns},
        "spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }));
    ark.create(
        "BackupStorageLocation",
        "disk",
        json!({"provider": "filesystem", "objectStorage": {"bucket": "store"}}),
    );
    let mut spec = small_spec(&ark);
    spec["storageLocation"] = json!("disk");
    let namespace = spec["includedNamespaces"][0].as_str().unwrap().to_owned();
    assert_eq!(phase(&ark.backup("b", spec)), "Completed");
    lab.delete("configmaps", &namespace, "a");
    assert_eq!(phase(&ark.restore("r", json!({"backupName": "b"}))), "Completed");
    lab.get("configmaps", &namespace, "a");

    // Another installation keeps the CRDs, which other tests are using.
    let _other = lab.ark();
    ark.cli("uninstall --confirm").ok().says("its PVC store may hold backups").says("The CRDs stay");
    assert!(lab.list(BACKUPS, &ark.ns).is_empty() && lab.list("jobs", &ark.ns).is_empty());
    assert!(disk.path.join("plugins/ark/backups/b").is_dir());
}

#[test]
fn the_plain_cronjob_takes_an_encrypted_backup_with_volume_data() {
    let (lab, namespace, bucket) = (Lab::node(), unique("cron"), Bucket::create());
    lab.load_image();
    let manifest = std::fs::read_to_string(repo("jobs/cronjob.yaml")).unwrap();
    let manifest = manifest.replace("s3://BUCKET/cluster-1?region=us-east-1", &bucket.url());
    // The cluster is shared, so one namespace stands in for all of it.
    let manifest = manifest.replace("--exclude-namespaces", "--include-namespaces");
    let (key, class, copy) = (lab.scratch().join("key"), lab.storage_class(), unique("copy"));
    let manifest = manifest.replace("age1PUBLIC-KEY", lab.cli("key generate -o").arg(&key).ok().stdout.trim());
    let manifest = manifest.replace("docker.io/library/busybox:1.37", "localhost/busybox:lab");
    let only_pvcs = "--include-resources=persistentvolumeclaims";
    lab.apply(&manifest.replace("--include-cluster-resources", only_pvcs).replace("ark-cron", &namespace));
    std::fs::write(crate::volume::idle_pvc(lab, &namespace, "data", &class).join("file"), "kept").unwrap();
    let signing_key = lab.cli("key show --private --store").arg(bucket.url()).arg("--identity").arg(&key).ok().stdout;
    lab.create(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "store-keys", "namespace": namespace},
        "stringData": {"AWS_ACCESS_KEY_ID": bucket.access_key, "AWS_SECRET_ACCESS_KEY": bucket.secret_key, "ARK_REPOSITORY_PASSWORD": "7".repeat(32), "ARK_SIGNING_KEY": signing_key},
    }));
    lab.kubectl(&format!("-n {namespace} create job nightly-1 --from cronjob/nightly")).ok();
    lab.wait_condition("jobs", &namespace, "nightly-1", "Complete");
    let disk = lab.add_disk(&class).path;
    let restore = format!("restore create --from-backup nightly-1 --namespace-mappings {namespace}:{copy} --store");
    let restored = lab.cli(&restore).arg(bucket.url()).arg("--identity").arg(key).env("HOME", lab.scratch()).ok();
    assert!(!restored.text().contains("cannot tell"), "{restored}");
    assert_eq!(std::fs::read_to_string(disk.join("file")).unwrap(), "kept");
}
