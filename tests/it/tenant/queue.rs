//! How tenants share the Job slots.

use super::*;

#[test]
fn a_long_queue_holds_up_neither_another_tenant_nor_the_admin() {
    let ark = ark_for_tenants("--max-tenant-jobs 2 --max-concurrent-jobs 1");
    let (lab, busy, quiet) = (&ark.lab, Team::enable(&ark, "busy", ""), Team::enable(&ark, "quiet", ""));
    let holds = ["hold-0", "hold-1", "hold-2", "hold-3"];
    for name in holds {
        busy.user.create(stuck_pod(&busy.ns, name));
    }
    assert_phase(&busy.run("Backup", "b", json!({"includedResources": ["pods"]})), "Completed");
    let starts = |name: &str| {
        let restore = lab.wait_for(RESTORES, &busy.ns, name, |it| !["", "New"].contains(&phase(it)));
        assert_phase(&restore, "InProgress");
    };

    // Each restore keeps its slot until it is cancelled, since its hook waits for a pod that never starts.
    let hook = json!({"name": "hold", "postHooks": [{"exec": {"command": ["true"], "waitTimeout": "10m"}}]});
    for name in holds {
        remove(lab, "pods", &busy.ns, name);
        let item = format!("pods/{}/{name}", busy.ns);
        busy.create(
            "Restore",
            name,
            json!({"backupName": "b", "includedItems": [item], "hooks": {"resources": [hook]}}),
        );
        if name == holds[0] {
            starts(name);
        } else {
            lab.wait_condition(RESTORES, &busy.ns, name, "Queued");
        }
    }
    let small = json!({"includedResources": ["configmaps"]});
    assert_phase(&quiet.run("Backup", "beside", small.clone()), "Completed");
    assert_phase(&lab.get(RESTORES, &busy.ns, "hold-1"), "New");

    // Now one tenant fills the pool.
    ark.cli(&format!("tenant enable {} --max-concurrent-runs 9", busy.ns)).ok();
    starts("hold-1");
    quiet.create("Backup", "behind", small);
    lab.wait_condition(BACKUPS, &quiet.ns, "behind", "Queued");
    assert_phase(&ark.restore("urgent", json!({"backupName": quiet.full("beside")})), "Completed");
    assert_phase(&lab.get(BACKUPS, &quiet.ns, "behind"), "New");

    // Two restores have waited longer, and neither would ever give the slot back.
    busy.cli("restore cancel hold-0").ok();
    assert_phase(&busy.ended("Restore", "hold-0"), "Cancelled");
    assert_phase(&quiet.ended("Backup", "behind"), "Completed");
    starts("hold-2");

    busy.user.patch(RESTORES, &busy.ns, "hold-3", json!({"spec": {"cancel": true}}));
    assert_phase(&busy.ended("Restore", "hold-3"), "Cancelled");
    for name in ["hold-1", "hold-2"] {
        busy.user.delete(RESTORES, &busy.ns, name);
        lab.wait_gone(RESTORES, &ark.ns, &busy.full(name));
    }
    lab.delete("namespaces", "", &busy.ns);
}
