//! A rollback in direct mode, on an encrypted bucket, that is killed in each of its steps.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;

use super::proxy::{Proxy, Upstream};
use super::trap::Trap;
use crate::rollback::{Shop, undo_of};
use crate::support::*;

const STOPPING: &[&str] = &[r#""replicas":0"#];
const REFILLING: &[&str] = &[r#"/fill":"started""#, "/exec"];
const UPDATING: &[&str] = &["PATCH /apis/apps/v1/namespaces/NS/deployments/web"];
const WAITING: &[&str] = &[r#"\"Wait\""#];
/// The requests that lead into each step, in the order of the steps.
const EVERY_STEP: [&[&str]; 9] = [
    &["/exec"],
    STOPPING,
    &["DELETE /api/v1/namespaces/NS/pods/tool"],
    &["SecondBackup", "/exec"],
    &["DELETE /api/v1/namespaces/NS/configmaps/stray"],
    REFILLING,
    UPDATING,
    &[r#"\"Start\""#],
    WAITING,
];

#[test]
fn node_a_rollback_killed_at_each_step_loses_nothing() {
    let (shop, bucket) = (Shop::start(), Bucket::create());
    let (lab, ns, (key, recipient)) = (shop.lab, &shop.ns, shop.key());
    let cli = |words: &str| {
        lab.cli(&format!("{words} --store {} --identity {key}", bucket.url())).env("ARK_HEARTBEAT_PERIOD", "500ms")
    };
    cli(&format!("backup create good --include-namespaces {ns} --recipient {recipient} -l !team")).ok();
    shop.deploy_badly();
    // The backup neither holds nor covers these two, so only the rollback's own notes can start them again.
    shop.start_bare_pod("tool", json!({"team": "b"}));
    shop.start_reader("reader", 2);

    let rollback = || cli(&format!("rollback {ns} --to good --prune --confirm"));
    let kill_after = |requests: &[&str]| {
        println!("killing it after {requests:?}");
        let trap = Arc::new(Trap::default());
        trap.state().hold_after = requests.iter().map(|text| text.replace("/NS/", &format!("/{ns}/"))).collect();
        let proxy = Proxy::start(&Upstream::api(lab.kubeconfig()), &trap);
        let mut process = rollback().env("KUBECONFIG", proxy.kubeconfig(lab)).spawn();
        wait_until("the step", || {
            assert!(process.running(), "it ended too early: {}", process.log());
            trap.holding.is_cancelled()
        });
        process.signal(Signal::KILL);
        process.wait();
        if requests == UPDATING {
            let lease = lab.get("leases", ns, "ark-rollback");
            let state = lease["metadata"]["annotations"]["ark.heptio.com/rollback"].as_str().unwrap();
            assert!(state.contains(r#""hasData":true"#), "the next run would empty a volume that is in use: {state}");
        }
    };
    let assert_others_run = || {
        assert_eq!(phase(&lab.get("pods", ns, "tool")), "Running");
        assert_eq!(lab.get("deployments", ns, "reader")["spec"]["replicas"], 2);
    };
    let steps = if is_full_run() { EVERY_STEP.to_vec() } else { vec![REFILLING] };
    steps.into_iter().for_each(kill_after);
    let finished = rollback().ok().says("finishes a rollback that was interrupted");
    shop.assert_is(true, "good\n");
    assert_others_run();

    shop.paste(&format!("{} --confirm", undo_of(&finished))).ok();
    shop.assert_is(false, "damaged\nlast\n");
    assert_others_run();
    assert!(!bucket.keys().iter().any(|key| key.ends_with(".tar.zst")), "a safety backup is not encrypted");

    // One that is undone instead of finished.
    for (requests, rows) in [(REFILLING, "damaged\nlast\nlast\n"), (STOPPING, "damaged\nlast\nlast\n")] {
        if is_full_run() {
            kill_after(requests);
            let undo = cli(&format!("rollback {ns} --to good --dry-run -o json")).ok().json()["undo"].clone();
            shop.paste(&format!("{} --confirm", undo.as_str().unwrap())).ok();
            shop.assert_is(false, rows);
            assert_others_run();
        }
    }
}
