//! From a seed to a case. The seed's remainder picks the scenario, so consecutive seeds cover them all.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::step::{Side, Step};
use super::trap::{Effect, Fault};
use crate::support::Cloud;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scenario {
    Throttled,
    ServerError,
    Reset,
    Stall,
    Hang,
    CutOff,
    LostReply,
    ExpiredToken,
    ApiRestart,
    ExpiredCredentials,
    FullBucket,
    RunnerKilled,
    RunnerEvicted,
    ControllerKilled,
    Cancelled,
    DuplicateRunner,
    NameRace,
    NameRaceWithoutConditions,
    FlippedBit,
    Truncation,
    MissingFile,
}

use Scenario::*;

/// Those that have the most places to strike appear more than once.
pub const SCENARIOS: &[Scenario] = &[
    Throttled,
    ServerError,
    Reset,
    Stall,
    Hang,
    CutOff,
    LostReply,
    ExpiredToken,
    ApiRestart,
    ExpiredCredentials,
    FullBucket,
    RunnerKilled,
    RunnerEvicted,
    ControllerKilled,
    Cancelled,
    DuplicateRunner,
    NameRace,
    NameRaceWithoutConditions,
    FlippedBit,
    Truncation,
    MissingFile,
    LostReply,
    LostReply,
    RunnerKilled,
    RunnerKilled,
    FlippedBit,
];

/// What a short run plays on Azure and on Google.
pub const FEW_SEEDS: &[u64] = &[6, 16];

/// What can come between a pre hook and its post hook.
pub const HOOK_SCENARIOS: &[Scenario] = &[RunnerKilled, RunnerEvicted, Cancelled, LostReply, ExpiredCredentials];

/// The run that is disturbed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Backup,
    /// A backup whose archive is uploaded in parts.
    LargeBackup,
    /// A backup with hooks in a running pod.
    HookedBackup,
    Restore,
}

impl Work {
    pub fn kind(self) -> &'static str {
        if self == Self::Restore { "Restore" } else { "Backup" }
    }

    pub fn verb(self) -> &'static str {
        if self == Self::Restore { "restore" } else { "backup" }
    }

    pub fn plural(self) -> String {
        format!("{}s", self.verb())
    }
}

/// How many requests of each step an undisturbed run makes.
pub type Trace = BTreeMap<Step, usize>;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub cloud: Cloud,
    pub scenario: Scenario,
    pub work: Work,
    pub encrypted: bool,
    /// The controller starts the runner, rather than the test.
    pub supervised: bool,
}

impl Plan {
    pub fn new(seed: u64, hooked: bool) -> Self {
        let scenarios = if hooked { HOOK_SCENARIOS } else { SCENARIOS };
        let (scenario, random) = (scenarios[seed as usize % scenarios.len()], &mut StdRng::seed_from_u64(seed));
        let work = match scenario {
            _ if hooked => Work::HookedBackup,
            FlippedBit | Truncation | MissingFile => Work::Restore,
            ExpiredToken | NameRace | NameRaceWithoutConditions => Work::Backup,
            _ if random.random_bool(0.4) && scenario != FullBucket => Work::Restore,
            _ if random.random_bool(0.15) => Work::LargeBackup,
            _ => Work::Backup,
        };
        let supervised = match scenario {
            RunnerKilled | RunnerEvicted => random.random_bool(0.6),
            other => other == ControllerKilled,
        };
        Self { seed, cloud: Cloud::S3, scenario, work, encrypted: random.random_bool(0.3), supervised }
    }

    /// The same case on any store, unless it is about the API server or about S3's imitators.
    pub fn on(self, cloud: Cloud) -> Option<Self> {
        let only_s3 = matches!(self.scenario, ExpiredToken | ApiRestart | NameRaceWithoutConditions);
        (cloud == Cloud::S3 || !only_s3).then_some(Self { cloud, ..self })
    }

    /// For the choices that depend on what the run does or has stored.
    pub fn random(&self) -> StdRng {
        StdRng::seed_from_u64(!self.seed)
    }

    pub fn fault(&self, trace: &Trace) -> Fault {
        let random = &mut self.random();
        let effect = self.effect(random);
        let steps: Vec<_> = trace.iter().filter(|(step, _)| self.can_strike(**step)).collect();
        let (&step, &count) = *steps.choose(random).expect("the run has no step for this fault");
        // How often a run reports progress or renews its watch depends on its speed.
        let varies = matches!(step, Step::WriteStatus | Step::AnnounceCommit | Step::Watch);
        let skip = if varies { 0 } else { random.random_range(0..count) };
        let repeats = matches!(effect, Effect::Refuse(_) | Effect::Reset | Effect::CutOff | Effect::LoseReply(_));
        Fault { step, skip, times: if repeats { random.random_range(1..=3) } else { 1 }, effect }
    }

    fn effect(&self, random: &mut StdRng) -> Effect {
        match self.scenario {
            Throttled => Effect::Refuse(429),
            ServerError => Effect::Refuse(*[500, 502, 503, 504].choose(random).unwrap()),
            Reset => Effect::Reset,
            Hang => Effect::Hang,
            Stall => Effect::Stall,
            CutOff => Effect::CutOff,
            LostReply => Effect::LoseReply(*[None, Some(500), Some(504)].choose(random).unwrap()),
            ExpiredToken => Effect::ExpireToken { offer_another: random.random() },
            ExpiredCredentials => Effect::ExpireCredentials,
            FullBucket => Effect::FillBucket(*[400, 507].choose(random).unwrap()),
            _ => Effect::Hold { reply: random.random() },
        }
    }

    fn can_strike(&self, step: Step) -> bool {
        let writes =
            (Step::WriteStatus..=Step::WriteFinalStatus).contains(&step) || matches!(step, Step::Create | Step::Patch);
        if self.work == Work::HookedBackup {
            // A command whose reply is lost cannot safely be sent again, so that is not a passing fault.
            return step == Step::Patch || (step == Step::Exec && self.scenario != LostReply);
        }
        // The API server's faults are the same on every store.
        if self.cloud != Cloud::S3 && step.side() == Side::Api {
            return false;
        }
        // Otherwise a large backup would seldom be hit where it differs from a small one.
        if self.work == Work::LargeBackup {
            return matches!(step, Step::StartUpload | Step::UploadPart | Step::FinishUpload);
        }
        match self.scenario {
            ExpiredToken => step == Step::NextPage,
            FullBucket => step.takes_space(),
            LostReply => writes || step.takes_space() || step == Step::Remove,
            NameRace | NameRaceWithoutConditions => step.side() == Side::Store,
            Throttled | ServerError | Reset | Stall | Hang | CutOff => true,
            // The run does not wait for its watch, so holding that would not stop it.
            _ => step != Step::Watch,
        }
    }

    /// Whether the run must end as Completed in spite of the fault.
    pub fn must_complete(&self) -> bool {
        self.scenario <= ApiRestart || matches!(self.scenario, ControllerKilled | DuplicateRunner)
    }
}
