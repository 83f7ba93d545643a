//! Launching and supervising runs, with child processes for Jobs.

use rustix::process::Signal;

use super::*;

fn launches(server: &Server, name: &str) -> usize {
    server.process.log().matches(&format!("launched restore-{name}-")).count()
}

#[test]
fn a_run_gets_defaults_and_events_and_a_bad_one_costs_no_runner() {
    let ark = Lab::shared().ark();
    let server = Server::alone(&ark, "--default-backup-ttl 2h --log-format json");
    // The API server accepts this, though it does not fit the field's type.
    let malformed = json!({"uploaderConfig": {"parallelFilesUpload": 1u64 << 40}});
    for (name, spec, cause) in
        [("odd", malformed, "malformed"), ("bad", json!({"storageLocation": "nowhere"}), "nowhere")]
    {
        ark.create("Backup", name, spec);
        let status = &await_phase(&ark, BACKUPS, name, "FailedValidation")["status"];
        assert!(status["validationErrors"].to_string().contains(cause), "{status}");
    }
    let metadata = json!({"name": "good", "finalizers": ["gc.ark.heptio.com"]});
    create(&ark, "Backup", metadata, small_spec(&ark));
    let good = await_phase(&ark, BACKUPS, "good", "Completed");
    assert_eq!((&good["spec"]["storageLocation"], &good["spec"]["ttl"]), (&json!("default"), &json!("2h0m0s")));
    ark.lab.wait_for(BACKUPS, &ark.ns, "good", |backup| backup["metadata"]["finalizers"].is_null());
    wait_until("the Events", || {
        let events = ark.lab.list("events", &ark.ns);
        let has = |name, reason| events.iter().any(|e| e["involvedObject"]["name"] == name && e["reason"] == reason);
        has("good", "Launched") && has("good", "Completed") && has("bad", "FailedValidation")
    });
    let log = server.process.log();
    assert_eq!(log.matches("launched backup-").count(), 1, "{log}");
    let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert_eq!(first["version"], ::ark::VERSION);
}

#[test]
fn runs_past_the_limit_wait_in_order_and_can_be_cancelled_there() {
    let ark = Lab::shared().ark();
    let blocked = BlockedNamespace::new(&ark);
    let server = Server::alone(&ark, "--max-concurrent-jobs 2");
    for name in ["running-1", "running-2"] {
        ark.create("Restore", name, blocked.spec.clone());
        await_phase(&ark, RESTORES, name, "InProgress");
    }
    for name in ["z-first", "cancelled", "deleted", "a-second"] {
        ark.create("Restore", name, blocked.spec.clone());
        let queued = ark.lab.wait_condition(RESTORES, &ark.ns, name, "Queued");
        assert_eq!(phase(&queued), "New");
        assert!(condition(&queued, "Queued")["message"].to_string().contains("--max-concurrent-jobs"));
    }
    server.await_metric("ark_runs_queued 4");
    ark.lab.patch(RESTORES, &ark.ns, "cancelled", json!({"spec": {"cancel": true}}));
    await_phase(&ark, RESTORES, "cancelled", "Cancelled");
    for name in ["deleted", "running-1"] {
        ark.lab.delete(RESTORES, &ark.ns, name);
        ark.lab.wait_gone(RESTORES, &ark.ns, name);
    }
    await_phase(&ark, RESTORES, "z-first", "InProgress");
    assert_eq!(phase(&ark.get("restores", "a-second")), "New");
    blocked.unblock();
    for name in ["running-2", "z-first", "a-second"] {
        await_phase(&ark, RESTORES, name, "Completed");
    }
    assert_eq!((launches(&server, "cancelled"), launches(&server, "deleted")), (0, 0));
}

#[test]
fn a_change_of_leader_neither_disturbs_nor_repeats_a_run() {
    let ark = Lab::shared().ark();
    let blocked = BlockedNamespace::new(&ark);
    let mut first = Server::start(&ark, "");
    first.await_metric("ark_leader 1");
    let second = Server::start(&ark, "");
    ark.create("Restore", "r", blocked.spec.clone());
    let attempt = await_phase(&ark, RESTORES, "r", "InProgress")["status"]["attempt"].clone();
    second.await_metric("ark_leader 0");
    first.process.signal(Signal::TERM);
    wait_until("the first server to stop", || !first.process.running());
    second.await_metric("ark_leader 1");
    blocked.unblock();
    assert_eq!(await_phase(&ark, RESTORES, "r", "Completed")["status"]["attempt"], attempt);
    assert_eq!((launches(&first, "r"), launches(&second, "r")), (1, 0));
    assert!(first.process.wait().status.success());
}

#[test]
fn a_run_by_hand_is_left_alone_until_its_heartbeat_stops() {
    let ark = Lab::shared().ark();
    let blocked = BlockedNamespace::new(&ark);
    let server = Server::alone(&ark, "--heartbeat-period 1s --heartbeat-timeout 8s");
    let metadata = json!({"name": "r", "annotations": {"ark.heptio.com/manual": "true"}});
    create(&ark, "Restore", metadata, blocked.spec.clone());
    let runner = ark.runner("restore", "r").env("ARK_HEARTBEAT_PERIOD", "1s").spawn();
    ark.lab.wait_for(RESTORES, &ark.ns, "r", |restore| restore["metadata"]["finalizers"][0] == "ark.heptio.com/run");
    runner.signal(Signal::KILL);
    assert_fails(&ark, RESTORES, "r", "no heartbeat");
    assert_eq!(launches(&server, "r"), 0);
}

#[test]
fn a_config_provides_the_default_location_and_can_switch_to_restore_only() {
    let ark = Lab::shared().ark();
    ark.lab.delete(LOCATIONS, &ark.ns, "default");
    let _server = Server::alone(&ark, "");
    let storage = json!({
        "name": "aws", "bucket": ark.bucket.name, "config": ark.bucket.location_spec()["config"], "resticLocation": "old",
    });
    ark.lab.create(json!({
        "apiVersion": "ark.heptio.com/v1", "kind": "Config", "metadata": {"name": "default", "namespace": ark.ns},
        "backupStorageProvider": storage, "gcSyncPeriod": "0s", "resourcePriorities": null, "persistentVolumeProvider": null,
    }));
    let configs = "configs.ark.heptio.com";
    let names_it = |config: &Value| condition(config, "Accepted")["message"].to_string().contains("resticLocation");
    ark.lab.wait_for(configs, &ark.ns, "default", names_it);
    // A Config cannot express the choice.
    await_phase(&ark, LOCATIONS, "default", "Unavailable");
    ark.cli("backup-location set default --no-encryption").ok();
    await_phase(&ark, LOCATIONS, "default", "Available");
    ark.create("Backup", "before", small_spec(&ark));
    await_phase(&ark, BACKUPS, "before", "Completed");

    let change = json!({"restoreOnlyMode": true, "backupStorageProvider": {"resticLocation": null}});
    ark.lab.patch(configs, &ark.ns, "default", change);
    ark.lab.wait_condition(configs, &ark.ns, "default", "Accepted");
    ark.create("Backup", "after", json!({}));
    ark.create("Schedule", "s", json!({"schedule": "@every 1s"}));
    ark.create("DeleteBackupRequest", "d", json!({"backupName": "before"}));
    for (resource, name) in [(BACKUPS, "after"), (SCHEDULES, "s"), ("deletebackuprequests.ark.heptio.com", "d")] {
        ark.lab.wait_for(resource, &ark.ns, name, |object| object["status"].to_string().contains("restore-only"));
    }
    ark.create("Restore", "r", json!({"backupName": "before"}));
    await_phase(&ark, RESTORES, "r", "Completed");
    assert_eq!(ark.lab.list(BACKUPS, &ark.ns).len(), 2);
}

#[test]
fn movers_are_limited_per_node() {
    let ark = Lab::shared().ark();
    // These are real Jobs. Their account does not exist here, so they get no pod and never end.
    let _server = ark.cli("server --max-movers-per-node 1 --metrics-address 127.0.0.1:0").spawn();
    for (name, node) in [("first", "a"), ("second", "a"), ("third", "b")] {
        let spec =
            json!({"node": node, "hostPath": "/absent", "backupStorageLocation": "default", "timeoutSeconds": 600});
        ark.create("PodVolumeBackup", name, spec);
    }
    let has_job = |copy: &str| ark.lab.list("jobs", &ark.ns).iter().any(|job| name(job).contains(copy));
    wait_until("a mover on the other node", || has_job("third"));
    assert!(has_job("first") && !has_job("second"));
    let copies = "podvolumebackups.ark.heptio.com";
    ark.lab.patch(copies, &ark.ns, "first", json!({"spec": {"cancel": true}}));
    wait_until("the slot to pass on", || has_job("second") && !has_job("first"));
    assert_eq!(phase(&ark.get("podvolumebackups", "first")), "Canceled");
    // A run ends its own copies, and may miss a Job that is launched in that moment.
    ark.lab.patch_status(copies, &ark.ns, "third", json!({"phase": "Canceled"}));
    ark.lab.patch(copies, &ark.ns, "third", json!({"spec": {"cancel": true}}));
    wait_until("the Job of the ended copy to go", || !has_job("third"));
    ark.lab.request("DELETE", &ark.lab.path("jobs", &ark.ns, ""), None);
}
