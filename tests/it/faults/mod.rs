//! Seeded faults, injected by proxies in front of the real API server and the store: MinIO, Azurite or
//! `fake-gcs-server`.
//!
//! A seed gives a [`Plan`]. The planned work is first run undisturbed to see which requests it makes, and the seed
//! then picks one of those to strike at. Afterwards the invariants are checked without the proxies.
//! `ARK_FAULT_SEED` and `ARK_FAULT_RUNS` choose the seeds, for every store. By default each scenario is played once on
//! S3, and a few on the others.

mod case;
mod dumps;
mod invariants;
mod maintenance;
mod movers;
mod node;
mod plan;
mod probes;
mod proxy;
mod rollback;
mod step;
mod strike;
mod trap;
mod volumes;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, RwLock};

use self::case::Case;
use self::plan::{FEW_SEEDS, Plan, SCENARIOS, Scenario};
use self::world::World;
use crate::support::*;

/// Cases spend much of their time waiting, for a retry or a heartbeat.
const CASES_AT_ONCE: usize = 3;
const CLOUDS: [Cloud; 3] = [Cloud::S3, Cloud::Azure, Cloud::Google];

#[test]
fn no_fault_breaks_an_invariant() {
    let lab = Lab::private_with(false, "");
    let (world, api) = (World::new(&lab), RwLock::new(()));
    let on = |cloud| {
        let is_first_of_its_kind = |seed: &u64| !SCENARIOS[..*seed as usize].contains(&SCENARIOS[*seed as usize]);
        let seeds = match cloud {
            _ if is_long_run() => seeds().collect(),
            Cloud::S3 => (0..SCENARIOS.len() as u64).filter(is_first_of_its_kind).collect(),
            _ => FEW_SEEDS.to_vec(),
        };
        seeds.into_iter().filter_map(move |seed| Plan::new(seed, false).on(cloud))
    };
    play_all(CLOUDS.into_iter().flat_map(on).collect(), CASES_AT_ONCE, |plan| {
        // The test's own requests are not retried, so other cases sit a restart out.
        let restarts = plan.scenario == Scenario::ApiRestart;
        let _guards = (restarts.then(|| api.write()), (!restarts).then(|| api.read()));
        play(&world, plan, || lab.restart_api())
    });
}

fn is_long_run() -> bool {
    is_full_run() || ["ARK_FAULT_RUNS", "ARK_FAULT_SEED"].iter().any(|name| std::env::var_os(name).is_some())
}

/// Plays a test on S3, and in a long run on the other stores too.
fn on_each_store(play: impl Fn(Bucket)) {
    for cloud in CLOUDS.into_iter().filter(|cloud| *cloud == Cloud::S3 || is_long_run()) {
        println!("on {cloud:?}");
        let store = Emulator::start(cloud);
        play(store.bucket());
    }
}

fn seeds() -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let first = setting("ARK_FAULT_SEED").unwrap_or(0);
    first..first + setting("ARK_FAULT_RUNS").unwrap_or(SCENARIOS.len() as u64)
}

/// Plays every plan, even after one has failed, and prints a tally.
fn play_all(plans: Vec<Plan>, at_once: usize, play: impl Fn(Plan) -> bool + Sync) {
    let (waiting, results) = (Mutex::new(plans.into_iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(plan @ Plan { seed, cloud, .. }) = next() {
                    let struck = catch_unwind(AssertUnwindSafe(|| play(plan))).ok();
                    println!(
                        "seed {seed} on {cloud:?}: {}",
                        struck.map_or("BROKEN", |struck| if struck { "held" } else { "missed" })
                    );
                    results.lock().unwrap().push((plan, struck));
                }
            });
        }
    });

    let results = results.into_inner().unwrap();
    let mut tally = BTreeMap::<_, usize>::new();
    for (plan, _) in results.iter().filter(|(_, struck)| *struck == Some(true)) {
        *tally.entry((plan.cloud, plan.scenario)).or_default() += 1;
    }
    let held: usize = tally.values().sum();
    println!("of {} cases, {held} met their fault and broke no invariant: {tally:?}", results.len());
    let broken: Vec<_> =
        results.iter().filter(|(_, struck)| struck.is_none()).map(|(plan, _)| (plan.seed, plan.cloud)).collect();
    assert!(
        broken.is_empty(),
        "these seeds broke an invariant: {broken:?}; replay one with `make chaos RUNS=1 SEED=n`"
    );
    assert!(held * 10 >= results.len() * 8, "too few faults took effect for the run to mean much");
}

/// Plays one case, and says whether its fault took effect. A run can end before the request that was aimed at.
fn play(world: &World, plan: Plan, restart_api: impl FnOnce()) -> bool {
    let mut case = Case::new(world, plan);
    if matches!(plan.scenario, Scenario::FlippedBit | Scenario::Truncation | Scenario::MissingFile) {
        println!("{plan:?}");
        let harmed = case.damage();
        case.check_damage(&harmed);
        return true;
    }
    let fault = plan.fault(world.trace(plan, || Case::rehearse(world, plan)));
    println!("{plan:?} {fault:?}");
    if matches!(plan.scenario, Scenario::NameRace | Scenario::NameRaceWithoutConditions) {
        let rival = case.race(fault);
        case.check_race(&rival);
    } else {
        if plan.supervised {
            case.strike_under_a_controller(fault);
        } else {
            case.strike_by_hand(fault, restart_api);
        }
        case.check(fault);
    }
    case.trap.state().hits > 0
}
