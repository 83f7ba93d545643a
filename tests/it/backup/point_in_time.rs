//! Point-in-time backups.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::*;

/// A writer sets a ConfigMap to n and then a custom resource to n, so at any moment the first leads by 0 or 1.
#[test]
fn two_types_agree_while_the_cluster_changes() {
    let ark = Lab::shared().ark();
    let (lab, ns) = (&ark.lab, ark.lab.namespace("ledger"));
    let (group, ledgers) = (format!("{ns}.example.com"), format!("ledgers.{ns}.example.com"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    lab.create(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": ledgers},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"plural": "ledgers", "kind": "Ledger"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    lab.wait_condition("customresourcedefinitions", "", &ledgers, "Established");
    lab.create(config_map(&ns, "count", json!({})));
    lab.create(
        json!({"apiVersion": format!("{group}/v1"), "kind": "Ledger", "metadata": {"name": "count", "namespace": ns}}),
    );

    let (written, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let lead = |name: &str, consistency: &str| {
        let backup = ark.backup(name, json!({"includedNamespaces": [ns], "consistency": consistency}));
        assert_ended(&backup, "Completed", &[]);
        let objects = archived(&ark, name);
        let count = |resource: &str| {
            objects[&format!("{resource}/count")]["data"]["n"].as_str().unwrap().parse::<i64>().unwrap()
        };
        count("configmaps") - count(&ledgers)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let started = std::time::Instant::now();
            while !done.load(SeqCst) && started.elapsed() < patience() {
                let data = json!({"data": {"n": written.load(SeqCst).to_string()}});
                lab.patch("configmaps", &ns, "count", data.clone());
                lab.patch(&ledgers, &ns, "count", data);
                written.fetch_add(1, SeqCst);
            }
        });
        wait_until("the first write", || written.load(SeqCst) > 0);
        // The same check must be able to fail.
        let torn = (0..10).any(|n| !(0..=1).contains(&lead(&format!("loose-{n}"), "PerResource")));
        let leads = [0, 1, 2].map(|n| lead(&format!("pinned-{n}"), "PointInTime"));
        done.store(true, SeqCst);
        assert!(torn && leads.iter().all(|lead| (0..=1).contains(lead)), "{torn} {leads:?}");
    });
}

#[test]
fn a_type_in_another_etcd_is_named_and_read_as_it_is_now() {
    let other = Lab::private_with(false, "");
    let endpoint = other.etcdctl("member list -w json").ok().json()["members"][0]["clientURLs"][0].clone();
    let lab = Lab::private_with(false, &format!("--etcd-servers-overrides=/secrets#{}", endpoint.as_str().unwrap()));
    let ark = lab.ark();
    // The other store gets ahead, so that it does have a state under the number that the backup asks for.
    let version = |lab: &Lab| {
        lab.request("GET", "/api/v1/namespaces", None).1["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    for n in version(&other)..version(&lab) + 100 {
        other.create(config_map("default", &format!("filler-{n}"), json!({})));
    }
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "late", "namespace": ark.ns}}));

    let backup = ark.backup("split", json!({"includedNamespaces": [ark.ns], "consistency": "PointInTime"}));
    assert_ended(&backup, "Completed", &["secrets lives in a separate store"]);
    assert_eq!(backup["status"]["warnings"], 1);
    assert!(names(&ark, "split").contains(&"secrets/late".to_owned()));
}
