//! The recovery that docs/disaster-recovery.md describes, between two real control planes.

use serde_json::Value;

use super::names;
use crate::support::*;

/// Installs Ark's CRDs and keys, and starts a server. The clusters have no nodes, so runs are its child processes.
fn set_up(lab: &Lab, bucket: &Bucket) -> Process {
    lab.cli("install --crds-only").ok();
    lab.kubectl("create namespace heptio-ark").ok();
    let keys = format!("cloud={}", bucket.credentials());
    lab.kubectl("-n heptio-ark create secret generic cloud-credentials --from-literal").arg(keys).ok();
    lab.cli("server --runner process --metrics-address 127.0.0.1:0").spawn()
}

fn completed(lab: &Lab) -> Vec<Value> {
    lab.list("backups.ark.heptio.com", "heptio-ark").into_iter().filter(|backup| phase(backup) == "Completed").collect()
}

#[test]
fn a_new_cluster_restores_the_latest_scheduled_backup_from_the_bucket_alone() {
    let (bucket, safe) = (Bucket::create(), tempfile::tempdir().unwrap());
    let add_location = format!(
        "backup-location create default --provider aws --bucket {} --prefix prod --default --wait \
        --config region=us-east-1,s3ForcePathStyle=true,s3Url={}",
        bucket.name, bucket.endpoint
    );

    let (latest, password) = {
        let first = Lab::private();
        let _server = set_up(&first, &bucket);
        first.apply(&shop("shop", false));
        let recipient = first.cli("key generate -o ark.key").dir(&safe).ok().stdout;
        first.cli(&format!("{add_location} --recipient {recipient}")).ok();
        first.cli("schedule create often --include-namespaces shop --schedule").arg("@every 5s").ok();
        wait_until("a scheduled backup", || !completed(&first).is_empty());

        // Only backups that do not exist yet can be relied on to hold this change.
        first.patch("configmaps", "shop", "settings", serde_json::json!({"data": {"generation": "last"}}));
        let earlier = first.list("backups.ark.heptio.com", "heptio-ark").len();
        wait_until("a later backup", || completed(&first).len() > earlier);
        first.cli("schedule pause often").ok();
        first.wait_for("schedules.ark.heptio.com", "heptio-ark", "often", |schedule| {
            schedule["status"]["conditions"].to_string().contains("Paused")
        });
        wait_until("the last backup to end", || {
            first.list("backups.ark.heptio.com", "heptio-ark").iter().all(is_final)
        });
        (
            completed(&first).pop().unwrap()["metadata"]["name"].clone(),
            first.get("secrets", "shop", "database")["data"].clone(),
        )
    };
    let stored = bucket.keys();

    let second = Lab::private();
    let _server = set_up(&second, &bucket);
    second.kubectl("-n heptio-ark create secret generic ark-identity --from-file key=ark.key").dir(&safe).ok();
    second.cli(&format!("{add_location} --access-mode ReadOnly --identity-secret ark-identity=key")).ok();
    assert_eq!(names(&second.cli("backup get -o json").ok().json())[0], latest);
    second.cli("restore create --from-schedule often --dry-run").ok().says("deployments.apps/shop/web");
    second.cli("restore create recovery --from-schedule often --wait").ok();

    assert_eq!(second.get("restores.ark.heptio.com", "heptio-ark", "recovery")["spec"]["backupName"], latest);
    assert_eq!(second.get("configmaps", "shop", "settings")["data"]["generation"], "last");
    assert_eq!(second.get("secrets", "shop", "database")["data"], password);
    second.kubectl("-n shop get deployment/web statefulset/db cronjob/report service/web coupon/winter").ok();
    second.cli("restore logs recovery").ok().says("restore ended Completed");
    second.cli("restore describe recovery --details").ok().says("secrets/shop/database");
    second.cli("restore delete recovery --confirm").ok();
    wait_until("the log to go with its Restore", || {
        let kept = second.list("configmaps", "heptio-ark");
        !kept.iter().any(|kept| kept["metadata"]["ownerReferences"][0]["name"] == "recovery")
    });
    second.cli("backup create new --include-namespaces shop --wait").fails().says("read-only");
    assert_eq!(bucket.keys(), stored, "a read-only location was written to");

    let recipient = Cmd::new("age-keygen", "-y ark.key").dir(&safe).ok().stdout;
    second.cli("backup-location set default --access-mode ReadWrite").fails().says("recipients");
    second.cli(&format!("backup-location set default --access-mode ReadWrite --recipient {recipient}")).ok();
    second.cli("backup create resumed --include-namespaces shop --wait").ok();
}
