//! Seeded faults, injected by proxies in front of the real API server and the real MinIO.
//!
//! A seed gives a [`Plan`]. The planned work is first run undisturbed to see which requests it makes, and the seed
//! then picks one of those to strike at. Afterwards the invariants are checked without the proxies.
//! `ARK_FAULT_SEED` and `ARK_FAULT_RUNS` choose the seeds; by default each scenario is played once.

mod case;
mod invariants;
mod movers;
mod node;
mod plan;
mod probes;
mod proxy;
mod step;
mod strike;
mod trap;
mod upkeep;
mod volumes;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, RwLock};

use self::case::Case;
use self::plan::{Plan, SCENARIOS, Scenario};
use self::world::World;
use crate::support::*;

/// Cases spend much of their time waiting, for a retry or a heartbeat.
const CASES_AT_ONCE: usize = 3;

#[test]
fn no_fault_breaks_an_invariant() {
    let lab = Lab::private_with(false, "");
    let (world, api) = (World::new(&lab), RwLock::new(()));
    play_all(seeds(), CASES_AT_ONCE, false, |plan| {
        // The test's own requests are not retried, so other cases sit a restart out.
        let restarts = plan.scenario == Scenario::ApiRestart;
        let _guards = (restarts.then(|| api.write()), (!restarts).then(|| api.read()));
        play(&world, plan, || lab.restart_api())
    });
}

fn seeds() -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let first = setting("ARK_FAULT_SEED").unwrap_or(0);
    first..first + setting("ARK_FAULT_RUNS").unwrap_or(SCENARIOS.len() as u64)
}

/// Plays every seed, even after one has failed, and prints a tally.
fn play_all(seeds: Range<u64>, at_once: usize, hooked: bool, play: impl Fn(Plan) -> bool + Sync) {
    let (waiting, results) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let plan = Plan::new(seed, hooked);
                    let struck = catch_unwind(AssertUnwindSafe(|| play(plan))).ok();
                    println!(
                        "seed {seed}: {}",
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
        *tally.entry(plan.scenario).or_default() += 1;
    }
    let held: usize = tally.values().sum();
    println!("of {} cases, {held} met their fault and broke no invariant: {tally:?}", results.len());
    let broken: Vec<_> = results.iter().filter(|(_, struck)| struck.is_none()).map(|(plan, _)| plan.seed).collect();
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
    let fault = plan.fault(world.trace(plan.work, || Case::rehearse(world, plan)));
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
