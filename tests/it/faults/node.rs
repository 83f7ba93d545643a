//! Faults that need a pod to freeze, or a real Job to evict.

use base64::prelude::*;
use serde_json::json;

use super::case::{FROZEN, HOOKED_POD, SUBJECT, add_hooks};
use super::invariants::{assert_ended_with_a_cause, assert_no_secret, assert_thawed};
use super::plan::{HOOK_SCENARIOS, Plan, SCENARIOS};
use super::world::{App, MARKER, World, files};
use super::{play, play_all, seeds};
use crate::support::*;

fn start_pod(app: &App) {
    app.lab.create(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": HOOKED_POD, "namespace": app.ns},
        "spec": {"containers": [{"name": "main", "image": "localhost/busybox:lab"}]},
    }));
    app.lab.wait_condition("pods", &app.ns, HOOKED_POD, "Ready");
}

#[test]
fn no_fault_leaves_a_pod_frozen() {
    let world = World::new(Lab::node());
    start_pod(&world.app);
    // One round of these scenarios for each round of the others.
    let count = (seeds().count() * HOOK_SCENARIOS.len()).div_ceil(SCENARIOS.len()) as u64;
    let plans = (seeds().start..seeds().start + count).map(|seed| Plan::new(seed, true));
    play_all(plans.collect(), 1, |plan| {
        let struck = play(&world, plan, || unreachable!("the shared API server is never restarted"));
        assert_thawed(&world.app);
        struck
    });
}

#[test]
fn an_evicted_job_fails_its_backup_and_thaws_the_pod() {
    let lab = Lab::node();
    let (ark, app) = (lab.ark_installed(""), App::install(lab, 0));
    start_pod(&app);
    let mut spec = app.backup_spec();
    add_hooks(&mut spec);
    let hold = format!("touch {FROZEN}; while [ -e {FROZEN} ]; do sleep 0.2; done");
    spec["hooks"]["resources"][0]["pre"][0]["exec"] = json!({"command": ["sh", "-c", hold], "timeout": "10m"});
    let uid = ark.create("Backup", SUBJECT, spec)["metadata"]["uid"].take();
    let freeze = format!("until [ -e {FROZEN} ]; do sleep 0.2; done");
    lab.kubectl(&format!("exec -n {} {HOOKED_POD} -- sh -c", app.ns)).arg(freeze).ok();

    let pods = lab.list("pods", &ark.ns);
    let runner = pods.iter().find(|pod| pod["metadata"]["labels"]["ark.heptio.com/owner-uid"] == uid).unwrap();
    let name = runner["metadata"]["name"].as_str().unwrap();
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    assert_eq!(lab.request("POST", &(lab.path("pods", &ark.ns, name) + "/eviction"), Some(&eviction)).0, 201);

    let backup = ark.wait_final("backups", SUBJECT);
    assert_ended_with_a_cause(&backup);
    assert_eq!(phase(&backup), "Failed");
    assert!(backup["status"]["failureReason"].to_string().to_lowercase().contains("evict"), "{}", backup["status"]);
    assert_thawed(&app);
    assert_eq!(ark.bucket.keys(), [] as [&str; 0]);
}

#[test]
fn planted_secrets_appear_in_no_log_event_status_or_job() {
    let lab = Lab::node();
    let (ark, app) = (lab.ark_installed("--log-level trace"), App::install(lab, 0));
    assert_eq!(phase(&ark.backup("marked", app.backup_spec())), "Completed");

    // The restore has a Secret to compare, and the API server refuses its update.
    let changed = json!({"immutable": true, "data": {"password": BASE64_STANDARD.encode("changed")}});
    lab.patch("secrets", &app.ns, "password", changed);
    let refused = ark.restore("refused", json!({"backupName": "marked", "existingResourcePolicy": "update"}));
    assert_eq!(phase(&refused), "PartiallyFailed", "{}", refused["status"]);
    let mut printed = ark.cli("restore describe refused --details").ok().text();
    let preview = "restore create --from-backup marked --existing-resource-policy recreate --dry-run --store";
    printed += &lab.cli(preview).arg(ark.bucket.url()).run().says("password").text();

    // The store refuses a key that is itself the marker.
    let keys = ark.bucket.credentials().replace(&ark.bucket.secret_key, MARKER);
    lab.patch("secrets", &ark.ns, "cloud-credentials", json!({"stringData": {"cloud": keys}}));
    assert_eq!(phase(&ark.backup("denied", app.backup_spec())), "Failed");

    assert!(!lab.list("jobs", &ark.ns).is_empty() && !lab.list("events", &ark.ns).is_empty());
    assert_no_secret(&ark, &(printed + &ark.pod_logs()), &files(&ark.bucket));
}
