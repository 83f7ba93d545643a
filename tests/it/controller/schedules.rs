//! Schedules, retention and expiry.

use jiff::Timestamp;

use super::*;

fn backups_of(ark: &Ark, schedule: &str) -> Vec<Value> {
    let mut backups = ark.lab.list(BACKUPS, &ark.ns);
    backups.retain(|backup| backup["metadata"]["labels"]["ark.heptio.com/schedule-name"] == schedule);
    backups
}

fn await_reason(ark: &Ark, schedule: &str, reason: &str) -> Value {
    ark.lab.wait_for(SCHEDULES, &ark.ns, schedule, |schedule| condition(schedule, "Ready")["reason"] == reason)
}

/// Its backups inherit the annotation, and so stay New.
fn create_manual(ark: &Ark, name: &str, spec: Value) {
    create(ark, "Schedule", json!({"name": name, "annotations": {"ark.heptio.com/manual": "true"}}), spec);
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn each_tick_makes_one_backup_even_with_two_servers_and_a_restart() {
    let ark = Lab::shared().ark();
    let servers = [Server::alone(&ark, ""), Server::alone(&ark, "")];
    create_manual(&ark, "s", json!({"schedule": "@every 2s", "concurrencyPolicy": "Allow"}));
    wait_until("two ticks", || backups_of(&ark, "s").len() >= 2);
    drop(servers);
    // As if a server had died between making a Backup and recording that.
    ark.lab.patch_status(SCHEDULES, &ark.ns, "s", json!({"lastBackup": null}));
    let _server = Server::alone(&ark, "");
    wait_until("four ticks", || backups_of(&ark, "s").len() >= 4);
    let created = time(&ark.get("schedules", "s")["metadata"]["creationTimestamp"]);
    let ticks = (1..1000).map(|tick| created + jiff::SignedDuration::from_secs(2 * tick));
    let names: Vec<_> = ticks.map(|tick| format!("s-{}", tick.strftime("%Y%m%d%H%M%S"))).collect();
    for backup in backups_of(&ark, "s") {
        assert!(names.iter().any(|tick| tick == name(&backup)), "{} is on no tick", name(&backup));
    }
}

#[test]
fn a_tick_waits_for_or_replaces_a_backup_that_has_not_ended() {
    let ark = Lab::shared().ark();
    let _server = Server::alone(&ark, "");
    create_manual(&ark, "forbid", json!({"schedule": "@every 1s"}));
    create_manual(&ark, "replace", json!({"schedule": "@every 2s", "concurrencyPolicy": "Replace"}));
    await_reason(&ark, "forbid", "WaitingForBackup");
    wait_until("a replaced backup", || backups_of(&ark, "replace").iter().any(|backup| phase(backup) == "Cancelled"));
    let waiting = backups_of(&ark, "forbid");
    assert_eq!(waiting.len(), 1);
    ark.lab.patch(BACKUPS, &ark.ns, name(&waiting[0]), json!({"spec": {"cancel": true}}));
    wait_until("the next backup", || backups_of(&ark, "forbid").len() == 2);
}

#[test]
fn mending_or_unpausing_a_schedule_does_not_fire_it() {
    let ark = Lab::shared().ark();
    let _server = Server::alone(&ark, "");
    ark.create("Schedule", "s", json!({"schedule": "0 25 * * *", "template": {"excludedNamespaces": ["*"]}}));
    let errors = &await_phase(&ark, SCHEDULES, "s", "FailedValidation")["status"]["validationErrors"];
    assert!(errors[0].to_string().contains("0 25 * * *") && errors[1].to_string().contains("template"), "{errors}");
    ark.lab.patch(
        SCHEDULES,
        &ark.ns,
        "s",
        json!({"spec": {"schedule": "@every 3s", "template": null, "paused": true}}),
    );
    let created = time(&await_reason(&ark, "s", "Paused")["metadata"]["creationTimestamp"]);
    wait_until("a tick to pass", || Timestamp::now().as_second() > created.as_second() + 3);
    let change = json!({"metadata": {"annotations": {"ark.heptio.com/manual": "true"}}, "spec": {"paused": false}});
    ark.lab.patch(SCHEDULES, &ark.ns, "s", change);
    let status = &ark.lab.wait_for(SCHEDULES, &ark.ns, "s", |s| s["status"]["lastBackup"].is_string())["status"];
    assert!(time(&status["lastBackup"]) > time(&status["lastSkipped"]), "{status}");
    assert!(time(&status["lastSkipped"]).as_second() > created.as_second() + 3, "{status}");
}

#[test]
fn retention_deletes_older_backups_once_a_newer_one_is_verified() {
    let ark = Lab::shared().ark();
    let server = Server::alone(&ark, "");
    let spec =
        json!({"schedule": "@every 3s", "verify": true, "retention": {"keepLast": 1}, "template": small_spec(&ark)});
    ark.create("Schedule", "s", spec);
    let first = eventually("a backup", || backups_of(&ark, "s").first().cloned().ok_or(()));
    ark.lab.wait_gone(BACKUPS, &ark.ns, name(&first));
    ark.lab.patch(SCHEDULES, &ark.ns, "s", json!({"spec": {"paused": true}}));
    await_reason(&ark, "s", "Paused");
    let last = eventually("one backup to remain", || <[Value; 1]>::try_from(backups_of(&ark, "s")));
    assert_eq!(condition(&last[0], "Verified")["status"], "True");
    let stored: Vec<_> = ark.bucket.keys().into_iter().filter(|key| key.contains("/s-")).collect();
    assert!(!stored.is_empty() && stored.iter().all(|key| key.contains(name(&last[0]))), "{stored:?}");
    server.await_metric(r#"ark_backup_last_verification_status{schedule="s"} 1"#);
    wait_until("the deletion to be counted", || {
        server.metrics(r#"ark_backup_deletion_success_total{schedule="s"}"#).iter().any(|line| !line.ends_with(" 0"))
    });
}

#[test]
fn expiry_spares_what_is_kept_the_newest_of_a_schedule_and_read_only_locations() {
    let ark = Lab::shared().ark();
    let mut spec = small_spec(&ark);
    spec["ttl"] = json!("1s");
    let schedule = json!({"ark.heptio.com/schedule-name": "s"});
    for (name, labels) in [
        ("plain", json!({})),
        ("kept", json!({"ark.heptio.com/keep": "true"})),
        ("s-1", schedule.clone()),
        ("s-2", schedule),
    ] {
        create(&ark, "Backup", json!({"name": name, "labels": labels}), spec.clone());
        ark.runner("backup", name).ok();
    }
    ark.lab.patch(LOCATIONS, &ark.ns, "default", json!({"spec": {"accessMode": "ReadOnly"}}));
    let _server = Server::alone(&ark, "");
    let is_marked = |backup: &Value| backup["metadata"]["labels"]["ark.heptio.com/gc-failure"] == "BSLReadOnly";
    ark.lab.wait_for(BACKUPS, &ark.ns, "s-1", is_marked);
    let expiration = time(&ark.get("backups", "s-2")["status"]["expiration"]);
    wait_until("every TTL to pass", || Timestamp::now() > expiration);
    ark.lab.patch(LOCATIONS, &ark.ns, "default", json!({"spec": {"accessMode": "ReadWrite"}}));
    for name in ["plain", "s-1"] {
        ark.lab.wait_gone(BACKUPS, &ark.ns, name);
    }
    wait_until("the requests to go", || ark.lab.list("deletebackuprequests.ark.heptio.com", &ark.ns).is_empty());
    assert_eq!(ark.lab.list(BACKUPS, &ark.ns).iter().map(name).collect::<Vec<_>>(), ["kept", "s-2"]);
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("/plain/") || key.contains("/s-1/")));
}

#[test]
fn a_backup_made_by_hand_neither_displaces_nor_blocks_the_schedules_own() {
    let ark = Lab::shared().ark();
    let _server = Server::alone(&ark, "");
    let spec =
        json!({"schedule": "@every 2s", "paused": true, "retention": {"keepDaily": 7}, "template": small_spec(&ark)});
    ark.create("Schedule", "s", spec);
    ark.cli("backup create forgotten --from-schedule s --manual").ok();
    let pause = |paused: bool| ark.lab.patch(SCHEDULES, &ark.ns, "s", json!({"spec": {"paused": paused}}));
    let scheduled =
        || Vec::from_iter(backups_of(&ark, "s").into_iter().filter(|backup| name(backup).starts_with("s-")));
    pause(false);
    wait_until("a scheduled backup", || !scheduled().is_empty());
    pause(true);
    await_reason(&ark, "s", "Paused");
    wait_until("the last to end", || scheduled().iter().all(is_final));
    let nightly = scheduled().pop().unwrap();

    ark.cli("backup create before-the-change --from-schedule s --wait").ok();
    // One that expires after it shows that retention has been through them.
    ark.cli("backup create brief --include-namespaces")
        .arg(&ark.ns)
        .args(["--include-resources", "configmaps", "--ttl", "1s"])
        .ok();
    ark.lab.wait_gone(BACKUPS, &ark.ns, "brief");
    for name in [name(&nightly), "before-the-change"] {
        assert_eq!(phase(&ark.get("backups", name)), "Completed");
    }
    ark.cli("backup get before-the-change").ok().says("in 29d");
    let described = ark.cli(&format!("backup describe {}", name(&nightly))).ok().says("by schedule");
    assert!(!described.stdout.contains("TTL"), "{described}");
    let direct = ark.cli("backup get --store").arg(ark.bucket.url()).ok().says("before-the-change");
    assert!(!direct.stdout.contains("EXPIRES"), "{direct}");
}
