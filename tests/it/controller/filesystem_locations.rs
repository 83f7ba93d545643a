//! Which PVCs of `filesystem` locations a Job mounts. These are real Jobs, which get no pod for lack of an account.

use super::*;

/// A location on the PVC of its own name, last found in `phase` and never checked again.
fn add_folder(ark: &Ark, name: &str, phase: &str) {
    let spec = json!({
        "provider": "filesystem", "objectStorage": {"bucket": name}, "backupSyncPeriod": "0s", "validationFrequency": "0s",
    });
    ark.create("BackupStorageLocation", name, spec);
    let status = json!({"phase": phase, "observedGeneration": 1, "lastValidationTime": "2020-01-01T00:00:00Z"});
    ark.lab.patch_status(LOCATIONS, &ark.ns, name, status);
}

fn pvcs(job: &Value) -> Vec<&str> {
    let volumes = job["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
    volumes.iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()).collect()
}

fn is_for(job: &Value, object: &str) -> bool {
    job["metadata"]["annotations"]["ark.heptio.com/object"] == object
}

#[test]
fn a_job_that_may_need_any_location_leaves_out_the_unavailable_ones() {
    let ark = Lab::shared().ark();
    add_folder(&ark, "good", "Available");
    add_folder(&ark, "lost", "Unavailable");
    create(
        &ark,
        "Backup",
        json!({"name": "known", "annotations": {"ark.heptio.com/manual": "true"}}),
        json!({"storageLocation": "lost"}),
    );
    let _server = ark.cli("server --leader-elect=false --metrics-address 127.0.0.1:0").spawn();
    for (backup, mounted) in [("unknown", "good"), ("known", "lost")] {
        ark.create("DownloadRequest", backup, json!({"target": {"kind": "BackupLog", "name": backup}}));
        let its_job = |job: &Value| is_for(job, &format!("DownloadRequest/{backup}"));
        let job = eventually("its Job", || ark.lab.list("jobs", &ark.ns).into_iter().find(its_job).ok_or(()));
        assert_eq!(pvcs(&job), [mounted]);
    }
    ark.lab.request("DELETE", &ark.lab.path("jobs", &ark.ns, ""), None);
}

#[test]
fn a_finalize_that_cannot_start_is_tried_once_without_the_pvc_and_then_given_up() {
    let ark = Lab::shared().ark();
    ark.lab.delete(LOCATIONS, &ark.ns, "default");
    // Without its account, a Job gets no pod.
    ark.lab.delete("serviceaccounts", &ark.ns, "ark-runner");
    add_folder(&ark, "held", "Available");
    create(
        &ark,
        "Backup",
        json!({"name": "b", "annotations": {"ark.heptio.com/manual": "true"}}),
        json!({"storageLocation": "held"}),
    );
    ark.lab.patch_status(BACKUPS, &ark.ns, "b", json!({"phase": "InProgress", "attempt": "dead"}));
    let since = ark.lab.get("jobs", &ark.ns, "")["metadata"]["resourceVersion"].take();
    let flags = "--heartbeat-period 1s --heartbeat-timeout 2s --job-start-timeout 3s";
    let _server = ark.cli(&format!("server --leader-elect=false --metrics-address 127.0.0.1:0 {flags}")).spawn();
    let reason = await_phase(&ark, BACKUPS, "b", "Failed")["status"]["failureReason"].to_string();
    assert!(reason.contains("no heartbeat") && reason.contains("post hooks may be pending"), "{reason}");

    // Stuck Jobs are deleted, but a watch replays them.
    let watch = format!("?watch=true&timeoutSeconds=1&resourceVersion={}", since.as_str().unwrap());
    let (_, history) = ark.lab.request("GET", &(ark.lab.path("jobs", &ark.ns, "") + &watch), None);
    let events: Vec<Value> =
        history.as_str().unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let launched: Vec<_> =
        events.iter().filter(|event| event["type"] == "ADDED").map(|event| pvcs(&event["object"])).collect();
    assert_eq!(launched, [vec!["held"], vec![]]);
}
