//! Restore tests: their verdicts, their isolation, and that they leave nothing behind.

mod enforcer;
mod node;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;
use crate::volume::assert_phase;

const TESTS: &str = "restoretests.ark.heptio.com";
const BACKUPS: &str = "backups.ark.heptio.com";

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Those of the tests of `original`, the probes' included.
fn scratch_namespaces(lab: &Lab, original: &str) -> Vec<Value> {
    let path = lab.path("namespaces", "", "") + "?labelSelector=ark.heptio.com/component%3Drestore-test";
    let mut all: Vec<Value> =
        serde_json::from_value(lab.request("GET", &path, None).1["items"].take()).unwrap_or_default();
    let uid = |namespace: &Value| namespace["metadata"]["labels"]["ark.heptio.com/run-uid"].clone();
    let copies =
        all.iter().filter(|namespace| namespace["metadata"]["annotations"]["ark.heptio.com/copy-of"] == original);
    let uids: Vec<_> = copies.map(uid).collect();
    all.retain(|namespace| uids.contains(&uid(namespace)));
    all
}

fn condition(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

fn left_out(test: &Value) -> Vec<&str> {
    test["status"]["leftOut"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|group| group["resource"].as_str().unwrap())
        .collect()
}

/// A namespace with a Secret, and a Deployment that never gets a node.
fn stuck_app(lab: &Lab) -> String {
    let ns = lab.namespace("app");
    let annotations = json!({"replicator.v1.mittwald.de/replicate-to": "prod"});
    let metadata = json!({"name": "key", "namespace": ns, "annotations": annotations});
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"a": "b"}}));
    let pod =
        json!({"nodeSelector": {"no": "such-node"}, "containers": [{"name": "a", "image": "localhost/busybox:lab"}]});
    lab.create(json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": ns},
        "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}},
    }));
    ns
}

#[test]
fn the_server_cleans_up_after_a_killed_test_and_after_a_kept_one_at_its_deadline() {
    let ark = Lab::shared().ark_with_server("--heartbeat-period 1s --heartbeat-timeout 10s");
    let (lab, app) = (&ark.lab, stuck_app(&ark.lab));
    assert_phase(&ark.backup("b", json!({"includedNamespaces": [app]})), "Completed");
    let plan = ark.cli("backup test b --dry-run").ok().says("deployments.apps: 1").says("Nothing was changed");
    assert!(scratch_namespaces(lab, &app).is_empty(), "{plan}");
    wait_until("the dry run's object to go", || lab.list(TESTS, &ark.ns).is_empty());
    ark.cli("backup test b --storage-class nowhere").fails().says("there is no storage class nowhere");
    ark.cli("backup test b --check true").fails().says("a colon");

    let metadata = json!({"name": "killed", "namespace": ark.ns, "annotations": {"ark.heptio.com/manual": "true"}});
    let spec = json!({"backupName": "b", "allowNetwork": true});
    lab.create(json!({"apiVersion": "ark.heptio.com/v1", "kind": "RestoreTest", "metadata": metadata, "spec": spec}));
    let runner = ark.runner("test", "killed").env("ARK_HEARTBEAT_PERIOD", "1s").spawn();
    let copy = eventually("a copy", || scratch_namespaces(lab, &app).pop().ok_or_else(|| runner.log()));
    lab.wait_for("deployments", name(&copy), "web", |_| true);
    assert_eq!(lab.get("secrets", name(&copy), "key")["metadata"]["annotations"], Value::Null);
    let during = ark.backup("during", json!({"includedNamespaces": [app, "ark-test-*"]}));
    let saved = ark.cli("backup ls during --store").arg(ark.bucket.url()).ok().says(&app);
    assert!(!saved.stdout.contains("ark-test-") && phase(&during) == "Completed", "{saved}");
    runner.signal(Signal::KILL);
    let killed = ark.wait_final("restoretests", "killed");
    assert_eq!((phase(&killed), &condition(&killed, "CleanedUp")["status"]), ("Failed", &json!("True")), "{killed}");
    assert_eq!(lab.find("namespaces", "", name(&copy)), None);
    assert_eq!(condition(&ark.get("backups", "b"), "Tested"), Value::Null, "a killed test has no verdict");

    let kept = ark.cli("backup test b --allow-network --ready-timeout 1s --keep=2s -o json").fails();
    let kept = kept.says("failed its restore test").says("not ready after 1s").json();
    assert_eq!(condition(&kept, "CleanedUp")["reason"], "Kept", "{kept}");
    assert_eq!(condition(&ark.get("backups", "b"), "Tested")["status"], "False");
    lab.wait_condition(TESTS, &ark.ns, name(&kept), "CleanedUp");
    assert_eq!(lab.find("namespaces", "", kept["status"]["namespaces"][&app].as_str().unwrap()), None);
    lab.wait_for(TESTS, &ark.ns, name(&kept), |test| test["metadata"]["finalizers"].is_null());
}

#[test]
fn with_no_server_the_next_test_cleans_up_after_a_killed_one() {
    let (lab, bucket) = (Lab::shared(), Bucket::create());
    let (app, direct) = (stuck_app(lab), |words: &str| lab.cli(words).args(["--store", &bucket.url()]));
    direct(&format!("backup create b --include-namespaces {app} --no-encryption")).ok();
    let killed = direct("backup test b --allow-network").env("ARK_HEARTBEAT_PERIOD", "1s");
    let killed = killed.env("ARK_HEARTBEAT_TIMEOUT", "6s").spawn();
    let copy = eventually("a copy", || scratch_namespaces(lab, &app).pop().ok_or_else(|| killed.log()));
    killed.signal(Signal::KILL);
    wait_until("it to expire", || {
        let expires =
            |it: Value| it["metadata"]["annotations"]["ark.heptio.com/expires"].as_str().unwrap().parse().unwrap();
        lab.find("namespaces", "", name(&copy))
            .map(expires)
            .is_none_or(|time: jiff::Timestamp| time < jiff::Timestamp::now())
    });
    let narrow = "backup test b --allow-network --exclude-resources deployments,replicasets,pods";
    direct(narrow).ok().says("passed in part").says("filters leave part of it out");
    lab.wait_gone("namespaces", "", name(&copy));
    direct("backup get").ok().says("PartlyPassed");
    direct("backup delete b --confirm").ok();
    assert!(!bucket.keys().iter().any(|key| key.contains("/backups/")), "{:?}", bucket.keys());
}
