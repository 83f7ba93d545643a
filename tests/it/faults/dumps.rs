//! Backups and restores of a dump, while requests fail, its stream is cut and the store loses files.
//!
//! The rule: a fault that passes changes nothing, a dump that was cut is not stored, and a restore is Completed only if
//! the pod got every byte.

use std::sync::Arc;

use rand::prelude::*;
use serde_json::{Value, json};

use super::invariants::assert_ended_with_a_cause;
use super::plan::SCENARIOS;
use super::proxy::{Proxy, Upstream};
use super::seeds;
use super::step::Step;
use super::trap::{Effect, Fault, Trap};
use crate::support::*;
use crate::volume::dumps::{digest, dumped_pod, fill};

const BYTES: u64 = 3 << 20;

#[test]
fn node_dumps_come_back_whole_or_are_reported_whatever_fails() {
    let lab = Lab::node();
    for seed in (seeds().start..).take(seeds().count().div_ceil(SCENARIOS.len())) {
        println!("seed {seed}; replay it with `make chaos RUNS=1 SEED={seed}`");
        play(lab, &mut StdRng::seed_from_u64(seed));
    }
}

fn play(lab: &Lab, random: &mut StdRng) {
    let (ark, ns, trap) = (lab.ark(), lab.namespace("dumped"), Arc::<Trap>::default());
    let [api, store] =
        [Upstream::api(lab.kubeconfig()), Upstream::store(&ark.bucket)].map(|to| Proxy::start(&to, &trap));
    lab.patch("backupstoragelocations", &ark.ns, "default", json!({"spec": {"config": {"s3Url": store.url}}}));
    lab.create(dumped_pod(&ns, "db", json!({"emptyDir": {}})));
    let (saved, kubeconfig) = (fill(lab, &ns, "db", BYTES), api.kubeconfig(lab));

    let run = |kind: &str, name: &str, spec: Value, fault: Option<(Step, Effect)>| {
        println!("{kind} {name}: {fault:?}");
        trap.disarm();
        trap.state().hits = 0;
        fault.into_iter().for_each(|(step, effect)| trap.arm(Fault { step, skip: 0, times: 1, effect }));
        ark.create(kind, name, spec);
        let verb = kind.to_lowercase();
        lab.runner(&format!("{verb} {}/{name}", ark.ns)).env("KUBECONFIG", &kubeconfig).run();
        assert_eq!(trap.state().hits, usize::from(fault.is_some()));
        let ended = ark.get(&format!("{verb}s"), name);
        assert_ended_with_a_cause(&ended);
        ended
    };
    let backup = |name: &str, fault| run("Backup", name, json!({"includedNamespaces": [ns]}), Some(fault));
    let restore = |fault| {
        let copy = unique("copy");
        let ended = run("Restore", &copy, json!({"backupName": "whole", "namespaceMapping": {&ns: copy}}), fault);
        if phase(&ended) == "Completed" {
            assert_eq!(digest(lab, &copy, "db"), saved);
        }
        lab.clear_namespace(&copy);
        ended
    };
    let stored = |part: &str| Vec::from_iter(ark.bucket.keys().into_iter().filter(|key| key.contains(part)));
    let cut = |random: &mut StdRng| (Step::Exec, Effect::CutStream(random.random_range(1..BYTES)));
    let passing = |random: &mut StdRng, data: Step| {
        let effects = [Effect::Refuse(503), Effect::Reset, Effect::LoseReply(None)];
        (*[Step::Exec, data].choose(random).unwrap(), *effects.choose(random).unwrap())
    };

    assert_eq!(phase(&backup("cut", cut(random))), "PartiallyFailed");
    assert_eq!(stored("/snapshots/"), [""; 0]);
    let whole = backup("whole", passing(random, Step::UploadVolumeData));
    assert_eq!(phase(&whole), "Completed", "{}", whole["status"]);
    assert_eq!(phase(&restore(Some(cut(random)))), "PartiallyFailed");
    let restored = restore(Some(passing(random, Step::DownloadVolumeData)));
    assert_eq!(phase(&restored), "Completed", "{}", restored["status"]);

    let mut keys = stored(["/data/", "/index/", "/snapshots/"].choose(random).unwrap());
    // Their names are random, and their sizes are not.
    keys.sort_by_cached_key(|key| ark.bucket.get(key).len());
    let key = keys.choose(random).unwrap();
    if random.random() {
        ark.bucket.delete(key)
    } else {
        ark.bucket.corrupt(key)
    }
    restore(None);
    lab.clear_namespace(&ns);
}
