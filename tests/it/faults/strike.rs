//! Playing a scenario out. Each function leaves the run in a final phase and says whether its fault took effect.

use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::case::{Case, SUBJECT};
use super::plan::Scenario::*;
use super::step::Step;
use super::trap::Fault;
use crate::support::*;

impl Case<'_> {
    /// A runner that the test starts meets the fault, and whatever the test does while a request is held.
    pub fn strike_by_hand(&mut self, fault: Fault, restart_api: impl FnOnce()) {
        self.trap.arm(fault);
        self.submit();
        let mut runner = self.runner().spawn();
        let mut duplicate = None;
        if self.await_hold(|| !runner.running()) {
            match self.plan.scenario {
                RunnerKilled => runner.signal(Signal::KILL),
                RunnerEvicted => runner.signal(Signal::TERM),
                ApiRestart => restart_api(),
                DuplicateRunner => duplicate = Some(self.runner().run()),
                Cancelled => {
                    let resource = format!("{}.ark.heptio.com", self.plan.work.plural());
                    self.ark.lab.patch(&resource, &self.ark.ns, SUBJECT, json!({"spec": {"cancel": true}}));
                }
                other => unreachable!("{other:?} holds no request"),
            }
        }
        self.trap.release.cancel();
        let output = runner.wait();
        println!("{output}");
        self.printed += &output.text();
        self.trap.disarm();

        let completed = phase(&self.object()) == "Completed";
        match duplicate {
            Some(duplicate) => {
                self.printed += &duplicate.text();
                assert_ne!(output.status.success(), duplicate.status.success(), "exactly one runs it: {duplicate}");
            }
            None => assert!(completed || !output.status.success(), "it exited with 0: {}", self.object()["status"]),
        }
        if !is_final(&self.object()) {
            let silenced = matches!(self.plan.scenario, RunnerKilled | RunnerEvicted | ExpiredCredentials);
            assert!(silenced, "the runner left no final phase: {}", self.object()["status"]);
            self.leave_to_a_controller();
        }
    }

    /// A controller that starts later must end a run whose runner is gone, or start one that was never claimed.
    fn leave_to_a_controller(&mut self) {
        let abandoned = phase(&self.object()) == "InProgress";
        let server = self.server(if abandoned { "--heartbeat-period 1s --heartbeat-timeout 2s" } else { "" });
        self.await_end(&server);
    }

    /// The controller starts the runner, and one of the two is signalled.
    pub fn strike_under_a_controller(&mut self, fault: Fault) {
        let mut server = self.server("");
        // The location's first sync would otherwise spring the trap.
        self.ark.lab.wait_for("backupstoragelocations", &self.ark.ns, "default", |it| phase(it) == "Available");
        wait_until("the sync to exit", || children(&server).is_empty());
        self.trap.arm(fault);
        self.submit();
        if self.await_hold(|| is_final(&self.object())) {
            if self.plan.scenario == ControllerKilled {
                server.signal(Signal::KILL);
                let old = server.wait();
                self.printed += &old.text();
                server = self.server("");
                server.wait_for_log("commit");
            } else {
                let signal = if self.plan.scenario == RunnerKilled { Signal::KILL } else { Signal::TERM };
                for runner in children(&server) {
                    kill_process(runner, signal).unwrap();
                }
            }
        }
        self.trap.disarm();
        self.trap.release.cancel();
        self.await_end(&server);
    }

    /// A second cluster backs up another application under the same name, while the first is held.
    pub fn race(&mut self, fault: Fault) -> Ark {
        self.trap.state().ignore_conditions = self.plan.scenario == NameRaceWithoutConditions;
        let app = self.world.rival_app();
        let rival = app.lab.ark_on(self.ark.bucket.clone());
        self.set_up_location(&rival);

        self.trap.arm(fault);
        self.submit();
        let mut runner = self.runner().spawn();
        self.await_hold(|| !runner.running());
        self.trap.disarm();
        rival.create("Backup", SUBJECT, app.backup_spec());
        let (removals, mut second) = (self.trap.seen(Step::Remove), rival.runner("backup", SUBJECT).spawn());
        // Without conditional writes, it steps back from the first one's intent to commit and waits for its turn.
        wait_until("the rival to end or step back", || !second.running() || self.trap.seen(Step::Remove) > removals);
        self.trap.release.cancel();
        for output in [runner.wait(), second.wait()] {
            println!("{output}");
            self.printed += &output.text();
        }
        rival
    }

    /// Harms one file of the earlier backup, and gives its key.
    pub fn damage(&self) -> String {
        let random = &mut self.plan.random();
        let files = self.world.earlier(self.plan.encrypted).iter().filter(|(key, _)| key.contains("/earlier/"));
        let (key, content) = files.choose(random).unwrap();
        let (mut content, fraction) = (content.clone(), random.random::<f64>());
        let place = (content.len() as f64 * fraction) as usize;
        println!("harming {key} at byte {place} of {}", content.len());
        match self.plan.scenario {
            FlippedBit => content[place] ^= 1 << random.random_range(0..8),
            Truncation => content.truncate(place),
            _ => {
                self.ark.bucket.delete(key);
                return key.clone();
            }
        }
        self.ark.bucket.put(key, content);
        key.clone()
    }

    /// Waits until a request is held or the run is `over`, and says whether it was the first.
    fn await_hold(&self, mut over: impl FnMut() -> bool) -> bool {
        wait_until("the run to reach its fault or its end", || self.trap.holding.is_cancelled() || over());
        self.trap.holding.is_cancelled()
    }

    fn await_end(&mut self, server: &Process) {
        let resource = format!("{}.ark.heptio.com", self.plan.work.plural());
        let let_go = |run: &serde_json::Value| run["metadata"]["finalizers"].as_array().is_none_or(Vec::is_empty);
        self.ark.lab.wait_for(&resource, &self.ark.ns, SUBJECT, |run| is_final(run) && let_go(run));
        wait_until("the controller's runners to exit", || children(server).is_empty());
        println!("{}", server.log());
        self.printed += &server.log();
    }
}

fn children(parent: &Process) -> Vec<Pid> {
    let child = |entry: std::fs::DirEntry| {
        let status = std::fs::read_to_string(entry.path().join("status")).ok()?;
        status.contains(&format!("\nPPid:\t{}\n", parent.id())).then_some(())?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
}
