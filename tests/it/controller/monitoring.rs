//! Metrics, the rules and dashboard that read them, and the controller's footprint.

use super::*;

#[test]
fn alert_rules_fire_when_they_should() {
    Cmd::new("promtool", "check rules").arg(repo("manifests/monitoring/alerts.yaml")).ok();
    Cmd::new("promtool", "test rules").arg(repo("tests/it/controller/alerts.test.yaml")).ok();
}

#[test]
fn every_metric_that_is_read_exists_and_gauges_survive_a_restart() {
    let ark = Lab::shared().ark();
    let server = Server::alone(&ark, "");
    ark.create("Schedule", "s", json!({"schedule": "0 3 * * 1-5", "restoreTest": {"every": "168h"}}));
    let labels = json!({"ark.heptio.com/schedule-name": "s"});
    let metadata = json!({"name": "b", "labels": labels, "annotations": {"ark.heptio.com/verify": "once"}});
    create(&ark, "Backup", metadata, small_spec(&ark));
    ark.create("BackupRepository", "r", json!({"backupStorageLocation": "elsewhere"}));
    for line in [
        r#"ark_repo_ready{repository_name="r"} 1"#,
        r#"ark_backup_success_total{schedule="s"} 1"#,
        r#"ark_backup_last_verification_status{schedule="s"} 1"#,
        r#"ark_backup_last_test_status{schedule="s"} 1"#,
        r#"ark_restore_test_success_total{schedule="s"} 1"#,
        r#"ark_backup_location_status_gauge{backup_location_name="default"} 1"#,
        r#"ark_schedule_expected_interval_seconds{schedule="s"} 259200"#,
    ] {
        server.await_metric(line);
    }

    let read = |file: &str| std::fs::read_to_string(repo("manifests/monitoring").join(file)).unwrap();
    let (dashboard, served) = (read("dashboard.json"), server.get("/metrics").stdout);
    for name in regex::Regex::new(r"\bark_\w+").unwrap().find_iter(&(read("alerts.yaml") + &dashboard)) {
        let mut series = served.lines().filter_map(|line| line.split(['{', ' ']).next());
        assert!(series.any(|series| series == name.as_str()), "{} is not served", name.as_str());
    }
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    let targets = panels.as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Vec<_> =
        (0..).zip(targets).map(|(n, target)| json!({"record": format!("q{n}"), "expr": target["expr"]})).collect();
    let queries = ark.lab.scratch().join("queries.yaml");
    std::fs::write(&queries, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    Cmd::new("promtool", "check rules").arg(queries).ok();

    let gauges = |server: &Server| {
        [
            "ark_backup_last",
            "ark_backup_items",
            "ark_backup_tarball",
            "ark_backup_location",
            "ark_backup_total",
            "ark_schedule",
        ]
        .map(|prefix| server.metrics(prefix))
    };
    let before = gauges(&server);
    drop(server);
    assert_eq!(gauges(&Server::alone(&ark, "")), before);
    assert_eq!(ark.lab.list("restoretests", &ark.ns).len(), 1, "the schedule's next test is a week away");
}

#[test]
fn the_gauge_of_pvcs_without_data_follows_the_newest_stored_backup() {
    let ark = Lab::shared().ark();
    let (server, app) = (Server::alone(&ark, ""), ark.lab.namespace("app"));
    for name in ["one", "two"] {
        ark.lab.bound_pvc(&app, name);
    }
    let back_up = |name: &str, spec: Value, phase: &str| {
        create(&ark, "Backup", json!({"name": name, "labels": {"ark.heptio.com/schedule-name": "s"}}), spec);
        await_phase(&ark, BACKUPS, name, phase);
    };
    let spec =
        json!({"includedNamespaces": [app], "includedResources": ["persistentvolumeclaims"], "snapshotVolumes": false});
    back_up("a-no-data", spec, "Completed");
    server.await_metric(r#"ark_backup_claims_without_data{schedule="s"} 2"#);

    back_up("b-not-stored", json!({"storageLocation": "nowhere"}), "FailedValidation");
    server.await_metric(r#"ark_backup_validation_failure_total{schedule="s"} 1"#);
    server.await_metric(r#"ark_backup_claims_without_data{schedule="s"} 2"#);

    // The times that order backups are in whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    back_up("c-no-pvcs", small_spec(&ark), "Completed");
    server.await_metric(r#"ark_backup_claims_without_data{schedule="s"} 0"#);
}

#[test]
fn two_thousand_backups_take_little_memory_and_no_polling() {
    // Every server lists the Backups of all namespaces as it starts, so these stay out of the shared cluster.
    let lab = Lab::private_with(false, "");
    let ark = lab.ark();
    let model = ark.backup("model", small_spec(&ark));
    // Sync would find them missing from the bucket.
    ark.lab.delete(LOCATIONS, &ark.ns, "default");
    std::thread::scope(|scope| {
        for worker in 0..4 {
            let (ark, model) = (&ark, &model);
            scope.spawn(move || {
                for name in (1..2000).filter(|n| n % 4 == worker).map(|n| format!("nightly-{n:014}")) {
                    let metadata = json!({"name": name, "labels": {"ark.heptio.com/schedule-name": "nightly"}});
                    create(ark, "Backup", metadata, model["spec"].clone());
                    ark.lab.patch_status(BACKUPS, &ark.ns, &name, model["status"].clone());
                }
            });
        }
    });
    let server = Server::alone(&ark, "");
    server.await_metric("ark_backup_total 2000");
    server.await_metric(r#"ark_reconcile_total{kind="Expiry",result="success"} 1"#);
    server.await_metric(r#"ark_reconcile_total{kind="Backup",result="success"} 2000"#);

    // Code pages are left out: in a build for tests they are several times those of a release.
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let heap = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kib: u64 = heap.trim().trim_end_matches(" kB").parse().unwrap();
    println!(
        "{}",
        status.lines().filter(|line| line.contains("Rss") || line.contains("HWM")).collect::<Vec<_>>().join("\n")
    );
    assert!(kib < 20 * 1024, "{kib} KiB");

    // Nothing but time can show that nothing happens.
    let settled = server.metrics("ark_reconcile_total");
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(server.metrics("ark_reconcile_total"), settled);
}

#[test]
fn a_backup_that_vanishes_is_an_alarm_until_it_is_back_or_someone_deletes_it() {
    let ark = Lab::shared().ark();
    let (server, spec) = (Server::alone(&ark, ""), small_spec(&ark));
    for name in ["lost", "found", "deleted"] {
        ark.create("Backup", name, spec.clone());
        await_phase(&ark, BACKUPS, name, "Completed");
    }
    ark.cli("status").ok();
    let files: Vec<_> = ark.bucket.keys().into_iter().map(|key| (ark.bucket.get(&key), key)).collect();
    files.iter().filter(|(_, key)| !key.contains("/deleted/")).for_each(|(_, key)| ark.bucket.delete(key));
    // As another cluster would.
    ark.cli("backup delete deleted --confirm --store").arg(ark.bucket.url()).ok();
    ark.cli("backup-location sync default").ok();

    assert_eq!(
        ark.lab.list(BACKUPS, &ark.ns).iter().map(|it| [name(it), phase(it)]).collect::<Vec<_>>(),
        [["found", "Missing"], ["lost", "Missing"]]
    );
    server.await_metric(r#"ark_backup_missing{schedule=""} 2"#);
    ark.cli("status").fails().says("backup/lost").says("Missing");
    ark.cli("backup get").ok().says("Missing").says("Ark did not delete it");
    ark.cli("doctor").fails().says("missing from their location: found, lost");

    files
        .iter()
        .filter(|(_, key)| key.contains("/found/"))
        .for_each(|(content, key)| ark.bucket.put(key, content.clone()));
    ark.cli("backup-location sync default").ok();
    assert_eq!(phase(&ark.get("backups", "found")), "Completed");
    ark.cli("backup delete lost --confirm").ok();
    server.await_metric(r#"ark_backup_missing{schedule=""} 0"#);
    ark.cli("status").ok();
}
