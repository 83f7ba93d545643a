//! A restore keeps to a namespace's ResourceQuotas.

use super::*;

#[test]
fn a_quota_is_in_force_before_a_controller_makes_pods() {
    let (lab, ns, copy) = (Lab::shared(), Lab::shared().namespace("quota"), unique("copy"));
    lab.create(object("v1", "ResourceQuota", &ns, "small", json!({"spec": {"hard": {"pods": "2"}}})));
    lab.wait_for("resourcequotas", &ns, "small", |quota| quota["status"]["used"].is_object());
    let mut web = deployment(&ns, "web");
    web["spec"]["replicas"] = 5.into();
    lab.create(web);
    lab.wait_for("deployments", &ns, "web", |web| web["status"]["replicas"] == 2);
    BackupFolder::of(lab, &ns).restore(&format!("--namespace-mappings {ns}:{copy}")).completed();
    lab.wait_condition("deployments", &copy, "web", "ReplicaFailure");
    assert_eq!(lab.list("pods", &copy).len(), 2);
}

/// This cluster has no controllers, so the test decides when the quota's usage is known.
#[test]
fn a_restore_waits_until_a_quota_has_counted_the_type() {
    let lab = Lab::private_with(false, "");
    let ns = lab.namespace("counted");
    let counts = |count: &str| json!({"count/deployments.apps": count});
    lab.create(object("v1", "ResourceQuota", &ns, "few", json!({"spec": {"hard": counts("1")}})));
    lab.patch_status("resourcequotas", &ns, "few", json!({"hard": counts("1")}));
    let (web, dry_run) = (deployment(&ns, "web"), lab.path("deployments", &ns, "") + "?dryRun=All");
    wait_until("admission to see the quota", || lab.request("POST", &dry_run, Some(&web)).0 == 403);
    let backups =
        BackupFolder::forged(&lab, &[("configmaps", config_map(&ns, "first", "")), ("deployments.apps", web)]);

    let mut restore = backups.command("counted", "").spawn();
    lab.wait_for("configmaps", &ns, "first", |_| true);
    // A restore that did not wait would have used up its passes by now.
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert!(lab.find("deployments", &ns, "web").is_none());
    lab.patch_status("resourcequotas", &ns, "few", json!({"used": counts("0")}));
    assert!(restore.wait().status.success());
    assert!(lab.find("deployments", &ns, "web").is_some());
}
