//! Group snapshots, through the real snapshot controller and sidecars.

use super::*;
use crate::csi::{Fault, SNAPSHOTS};

const GROUPS: &str = "volumegroupsnapshots";
const START: &str = r#"
[ -d "$PGDATA" ] || { initdb --no-sync --data-checksums --locale C --waldir /wal/pg --wal-segsize 1 &&
    echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"; } || exit
exec postgres -c listen_addresses='*' -c min_wal_size=4MB -c max_wal_size=8MB
"#;
/// The number of transactions, and whether every kind of balance adds up to what they moved.
const AUDIT: &str = "select count(*), sum(delta) = all(array[(select sum(abalance) from pgbench_accounts),
    (select sum(tbalance) from pgbench_tellers), (select sum(bbalance) from pgbench_branches)]) from pgbench_history";

/// Starts PostgreSQL on the PVCs `data` and `wal`, and gives its address.
fn start_database(lab: &Lab, namespace: &str) -> String {
    let volumes = ["data", "wal"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    let mut db = pod(namespace, "db", json!(volumes));
    let settings = json!({
        "image": "localhost/postgres:lab", "command": ["sh", "-c", START], "env": [{"name": "PGDATA", "value": "/data/pg"}],
        "readinessProbe": {"exec": {"command": ["psql", "-c", ""]}, "periodSeconds": 1, "timeoutSeconds": 30},
    });
    json_patch::merge(&mut db["spec"]["containers"][0], &settings);
    lab.create(db);
    lab.wait_condition("pods", namespace, "db", "Ready")["status"]["podIP"].as_str().unwrap().to_owned()
}

fn audit(lab: &Lab, namespace: &str) -> (u64, bool) {
    let row = shell(lab, namespace, "db", &format!("psql -Atc '{AUDIT}'"));
    let (count, adds_up) = row.split_once('|').unwrap();
    (count.parse().unwrap(), adds_up == "t")
}

#[track_caller]
fn assert_no_objects(lab: &Lab, namespace: &str) {
    eventually("the snapshots' objects to go", || {
        match [GROUPS, SNAPSHOTS].map(|it| lab.list(it, namespace)).concat() {
            left if left.is_empty() => Ok(()),
            left => Err(left),
        }
    });
}

#[test]
fn node_csi_a_database_under_load_comes_back_from_its_data_and_wal_disks_with_its_balances() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let driver = Driver::start(lab, Options { takes_groups: true, retains: true, ..Options::default() });
    let (ns, copy) = (lab.namespace("bank"), unique("copy"));
    lab.load_postgres();
    for name in ["data", "wal"] {
        driver.grouped_pvc(&ns, name, json!({"resources": {"requests": {"storage": "128Mi"}}}));
    }
    let address = start_database(lab, &ns);
    let program = Path::new(&std::env::var("LAB_TOOLS").unwrap()).join("sets/postgres/bin/pgbench");
    let pgbench = |words: &str| Cmd::new(&program, &format!("--host {address} --username postgres {words} postgres"));
    pgbench("--initialize --quiet").ok();
    let mut load = pgbench("--client 4 --rate 200 --time 3600 --no-vacuum").spawn();
    let before = eventually("transactions", || Some(audit(lab, &ns).0).filter(|count| *count > 100).ok_or("too few"));

    let _only_together = driver.switch_on(Fault::Failing, "CreateSnapshot");
    let backup = ark.backup("bank", json!({"includedNamespaces": [ns]}));
    assert_phase(&backup, "Completed");
    assert!(load.running(), "{}", load.log());
    drop(load);
    ark.cli("backup describe bank").ok().says("wal: MovedSnapshot, since it is in volume group db");
    driver.assert_holds(2, 0);
    assert_no_objects(lab, &ns);

    assert_phase(&ark.restore("bank", json!({"backupName": "bank", "namespaceMapping": {&ns: copy}})), "Completed");
    let (count, adds_up) = audit(lab, &copy);
    assert!(adds_up && (before..audit(lab, &ns).0).contains(&count), "{count} transactions, after {before}");
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_csi_a_kept_group_restores_and_goes_with_its_backup_and_one_that_cannot_be_taken_is_reported() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let options = Options { takes_groups: true, needs_secret: true, binds_at_once: true, ..Options::default() };
    let (driver, ns, copy) = (Driver::start(lab, options), lab.namespace("group"), unique("copy"));
    ["data", "wal", "left-out"].iter().for_each(|name| driver.grouped_pvc(&ns, name, json!({})));
    lab.patch(PVCS, &ns, "left-out", json!({"metadata": {"labels": {"velero.io/exclude-from-backup": "true"}}}));
    ["data", "wal", "left-out"].iter().for_each(|name| fs::write(driver.folder(&ns, name).join("file"), name).unwrap());

    let direct = |name: &str| {
        let words = format!(
            "backup create {name} --include-namespaces {ns} --snapshot-move-data=false --no-encryption --store"
        );
        lab.cli(&words).arg(ark.bucket.url())
    };
    let spec = json!({"includedNamespaces": [ns], "snapshotMoveData": false});
    assert_phase(&ark.backup("kept", spec), "Completed");
    assert_no_objects(lab, &ns);
    driver.assert_holds(3, 3);
    assert_phase(&ark.restore("kept", json!({"backupName": "kept", "namespaceMapping": {&ns: copy}})), "Completed");
    ["data", "wal"].iter().for_each(|name| assert_eq!(read(driver.folder(&copy, name).join("file")), *name));
    driver.assert_holds(5, 3);
    ark.cli("backup delete kept --confirm").ok();
    lab.wait_gone("backups", &ark.ns, "kept");
    driver.assert_holds(5, 0);

    // No server cleans up after a direct run.
    let slow = driver.switch_on(Fault::Slow, "NodePublishVolume");
    let moving = lab
        .cli(&format!("backup create killed --include-namespaces {ns} --no-encryption --store"))
        .arg(ark.bucket.url());
    let killed = moving.env("ARK_HEARTBEAT_PERIOD", "1s").env("ARK_HEARTBEAT_TIMEOUT", "5s").spawn();
    slow.until_met();
    killed.signal(rustix::process::Signal::KILL);
    drop(slow);
    driver.assert_holds(5, 0);
    assert_no_objects(lab, &ns);

    let inconsistent = "volume group db are saved one by one, and are not consistent with each other";
    let unable = driver.switch_on(Fault::Unimplemented, "CreateVolumeGroupSnapshot");
    direct("unable").ok().says(inconsistent).says("its driver takes no group snapshots");
    driver.assert_holds(5, 2);
    drop(unable);
    lab.patch(
        PVCS,
        &ns,
        "wal",
        json!({"metadata": {"annotations": {"velero.io/csi-volume-group-snapshot-class": "typo"}}}),
    );
    direct("typo").fails().says(inconsistent).says("has no VolumeGroupSnapshotClass");
    driver.assert_holds(5, 4);
    assert_no_objects(lab, &ns);
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}
