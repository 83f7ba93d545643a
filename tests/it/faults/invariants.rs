//! What must hold after every case.

use std::io::Read;

use base64::prelude::*;
use serde_json::Value;

use super::case::{Case, FROZEN, HOOKED_POD, SUBJECT};
use super::plan::{Scenario::*, Work};
use super::step::{Side, Step};
use super::trap::Fault;
use super::world::{App, Files, MARKER, files};
use crate::support::*;

const BACKUPS: &str = "plugins/ark/backups/";

impl Case<'_> {
    pub fn check(&self, fault: Fault) {
        let (run, stored) = (self.object(), files(&self.ark.bucket));
        assert_ended_with_a_cause(&run);
        assert!(phase(&run) == "Completed" || !self.plan.must_complete(), "not ridden out: {}", run["status"]);
        self.check_the_rest(&stored, None);
        if self.plan.work == Work::Restore {
            self.check_restore(&run);
        } else {
            self.check_backup(&run, &stored, fault);
        }
        if self.plan.work == Work::HookedBackup {
            assert_thawed(self.app());
        }
    }

    fn check_backup(&self, backup: &Value, stored: &Files, fault: Fault) {
        assert!(attempts(stored).len() <= 1, "it ran twice: {:?}", stored.keys());
        match phase(backup) {
            "Completed" => self.assert_restores(self.app()),
            "PartiallyFailed" => assert_eq!(self.stored_phase().as_deref(), Some("PartiallyFailed")),
            _ => {
                assert_eq!(self.stored_phase(), None, "it looks restorable, but: {}", backup["status"]);
                if self.must_leave_files_to_the_sweep(fault) {
                    self.sweep(stored);
                }
                let left = files(&self.ark.bucket);
                assert!(attempts(&left).is_empty(), "left behind: {:?}", left.keys());
            }
        }
        // An upload can be aborted only by its ID, which comes in the reply to its start.
        let open = self.trap.state().open_uploads.clone();
        assert!(open.is_empty() || fault.step == Step::StartUpload, "uploads were left open: {open:?}");
    }

    /// Nobody can clean up without keys, and nobody may while a silent runner's commit could still arrive.
    fn must_leave_files_to_the_sweep(&self, fault: Fault) -> bool {
        let locked_out = self.plan.scenario == ExpiredCredentials;
        let silent = locked_out || self.plan.scenario == RunnerKilled;
        (locked_out && fault.step.side() == Side::Store) || (silent && self.trap.seen(Step::AnnounceCommit) > 0)
    }

    /// Moves the attempt's deadline into the past, and syncs.
    fn sweep(&self, stored: &Files) {
        for marker in stored.keys().filter(|key| key.ends_with("/attempt.json")) {
            self.ark.bucket.put(marker, r#"{"deadline": "2000-01-01T00:00:00Z"}"#);
        }
        self.ark.runner("sync", "default").ok();
    }

    fn check_restore(&self, restore: &Value) {
        if phase(restore) != "Completed" {
            // Run again, it must finish the job.
            self.restore_directly(self.app(), "earlier", &self.target).ok();
        } else if self.plan.must_complete() {
            assert_eq!(restore["status"]["warnings"].as_u64().unwrap_or(0), 0, "a false alarm: {}", restore["status"]);
        }
        self.app().assert_restored_in(&self.target);
    }

    pub fn check_race(&self, rival: &Ark) {
        let stored = files(&self.ark.bucket);
        let runs = [(self.object(), self.app()), (rival.get("backups", SUBJECT), self.world.rival_app())];
        runs.iter().for_each(|(run, _)| assert_ended_with_a_cause(run));
        self.check_the_rest(&stored, None);
        let winners: Vec<_> = runs.iter().filter(|(run, _)| phase(run) == "Completed").collect();
        assert_eq!(attempts(&stored).len(), winners.len(), "each winner, and no loser, has files: {:?}", stored.keys());
        match winners[..] {
            [(_, app)] => self.assert_restores(app),
            // Refusing such a store altogether is safe too.
            [] if self.plan.scenario == NameRaceWithoutConditions => assert_eq!(self.stored_phase(), None),
            _ => {
                panic!("{} backups claim the name: {} and {}", winners.len(), runs[0].0["status"], runs[1].0["status"])
            }
        }
    }

    pub fn check_damage(&mut self, harmed: &str) {
        self.submit();
        self.printed += &self.runner().run().text();
        let restore = self.object();
        assert_ended_with_a_cause(&restore);
        if phase(&restore) == "Completed" {
            self.app().assert_restored_in(&self.target);
        } else {
            let written = self.ark.lab.find("namespaces", "", &self.target);
            assert!(written.is_none(), "it wrote before it had checked the archive: {}", restore["status"]);
        }

        let verify = self.direct(&self.ark.lab, "backup verify earlier").run();
        self.printed += &verify.text();
        // The commit record vouches for the other files. A flip in it may also give another sound record.
        let harmless =
            phase(&restore) == "Completed" && harmed.matches('/').count() == BACKUPS.matches('/').count() + 1;
        assert!(!verify.status.success() || harmless, "the damage went unseen: {verify}");
        self.check_the_rest(&files(&self.ark.bucket), Some(harmed));
    }

    /// The earlier backup is untouched, no temporary file remains, and nothing panicked or leaked.
    fn check_the_rest(&self, stored: &Files, harmed: Option<&str>) {
        for (key, content) in self.world.earlier(self.plan.encrypted) {
            assert!(harmed == Some(key) || stored.get(key) == Some(content), "{key} changed");
        }
        // A Job's temporary folder goes with its pod.
        if self.plan.scenario != RunnerKilled {
            // A runner that outlived its controller is nobody's child, so nothing has waited for it to exit.
            eventually("the temporary files to go", || {
                std::fs::read_dir(&self.temp).unwrap().next().map_or(Ok(()), Err)
            });
        }
        assert!(!self.printed.contains("panicked at"), "{}", self.printed);
        assert_no_secret(&self.ark, &self.printed, stored);
    }

    fn assert_restores(&self, app: &App) {
        self.restore_directly(app, SUBJECT, &self.target).ok();
        app.assert_restored_in(&self.target);
    }

    /// The phase under which the bucket lists the backup, if it does.
    fn stored_phase(&self) -> Option<String> {
        let listing = self.direct(&self.ark.lab, "backup get -o json").ok().json();
        let backups = listing["items"].as_array().cloned().unwrap_or_else(|| vec![listing]);
        assert!(backups.iter().any(|backup| backup["metadata"]["name"] == "earlier"), "{backups:?}");
        backups.iter().find(|backup| backup["metadata"]["name"] == SUBJECT).map(|backup| phase(backup).to_owned())
    }
}

/// The attempts that have files under the disturbed backup's name.
fn attempts(stored: &Files) -> Vec<&str> {
    let folder = format!("{BACKUPS}{SUBJECT}/");
    let mut attempts: Vec<_> =
        stored.keys().filter_map(|key| Some(key.strip_prefix(&folder)?.split_once('/')?.0)).collect();
    attempts.dedup();
    attempts
}

pub fn assert_ended_with_a_cause(run: &Value) {
    let status = &run["status"];
    let explained = ["failureReason", "problems", "validationErrors"].iter().any(|field| !status[field].is_null());
    assert!(is_final(run) && (phase(run) == "Completed" || explained), "no final phase with a cause: {status}");
}

pub fn assert_thawed(app: &App) {
    let frozen = app.lab.kubectl(&format!("exec -n {} {HOOKED_POD} -- ls {FROZEN}", app.ns)).run();
    frozen.says("No such file");
    let annotations = &app.lab.get("pods", &app.ns, HOOKED_POD)["metadata"]["annotations"];
    assert!(annotations["ark.heptio.com/owed-hooks"].is_null(), "hooks are still owed: {annotations}");
}

/// Looks for the application's password and the storage and encryption keys in all that Ark has said or stored.
pub fn assert_no_secret(ark: &Ark, printed: &str, stored: &Files) {
    let mut places = vec![("the output".to_owned(), printed.to_owned())];
    for resource in
        ["backups.ark.heptio.com", "restores.ark.heptio.com", "backupstoragelocations", "events", "jobs", "pods"]
    {
        places.push((resource.to_owned(), Value::from(ark.lab.list(resource, &ark.ns)).to_string()));
    }
    for (key, content) in stored.iter().filter(|(key, _)| !key.contains(".tar")) {
        let mut text = Vec::new();
        let _ = flate2::read::MultiGzDecoder::new(&content[..]).read_to_end(&mut text);
        places.push((key.clone(), String::from_utf8_lossy(if text.is_empty() { content } else { &text }).into_owned()));
    }
    let encoded = [BASE64_STANDARD.encode(MARKER), BASE64_STANDARD.encode(ark.bucket.credentials())];
    // Google's key is PEM, whose line breaks may be escaped.
    let key = ark.bucket.secret_key.lines().find(|line| !line.starts_with("-----")).unwrap();
    for secret in [MARKER, &encoded[0], &encoded[1], key, "AGE-SECRET-KEY-1"] {
        for (place, text) in &places {
            assert!(!text.contains(secret), "{secret} leaked into {place}:\n{text}");
        }
    }
}
