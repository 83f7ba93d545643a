//! Faults in deletion and sync. Both make few requests, so each of them is struck in turn, and no seed is needed.

use std::sync::Arc;

use serde_json::{Value, json};

use super::on_each_store;
use super::proxy::{Proxy, Upstream};
use super::step::Step;
use super::trap::{Effect, Fault, Trap};
use super::world::{Files, files};
use crate::support::*;

const BACKUPS: &str = "backups.ark.heptio.com";
const LOCATIONS: &str = "backupstoragelocations.ark.heptio.com";
const RECORD: &str = "plugins/ark/backups/subject/backup.json";

/// A bucket behind a proxy, with the backups `bystander` and `subject`, and the report of a restore from the latter.
struct Stage {
    ark: Ark,
    trap: Arc<Trap>,
    accounts: Accounts,
    subject: Value,
    whole: Files,
    without_subject: Files,
    _proxies: [Proxy; 2],
}

impl Stage {
    fn new(bucket: Bucket, ttl: &str) -> Self {
        let (ark, trap) = (Lab::shared().ark_on(bucket), Arc::default());
        let mut spec =
            json!({"includedNamespaces": [ark.lab.namespace("app")], "includedResources": ["serviceaccounts"]});
        ark.backup("bystander", spec.clone());
        let without_subject = files(&ark.bucket);
        spec["ttl"] = ttl.into();
        let subject = ark.backup("subject", spec);
        ark.lab.cli("restore create report --from-backup subject --store").arg(ark.bucket.url()).ok();

        let api = Proxy::start(&Upstream::api(ark.lab.kubeconfig()), &trap);
        let store = Proxy::start(&Upstream::store(&ark.bucket), &trap);
        ark.lab.patch(
            LOCATIONS,
            &ark.ns,
            "default",
            json!({"spec": {"config": {ark.bucket.cloud.endpoint_key(): store.url}}}),
        );
        let (accounts, whole) = (Accounts::new(&ark.lab, &ark.ns, &api.kubeconfig(&ark.lab)), files(&ark.bucket));
        Self { ark, trap, accounts, subject, whole, without_subject, _proxies: [api, store] }
    }

    fn run(&self, verb: &str, name: &str) -> Output {
        let output = self.accounts.apply(self.ark.runner(verb, name)).run();
        self.trap.disarm();
        output
    }

    fn object(&self, name: &str) -> Option<Value> {
        self.ark.lab.find(BACKUPS, &self.ark.ns, name)
    }

    fn refill_bucket(&self) {
        for (key, content) in self.whole.iter().filter(|(key, _)| !self.without_subject.contains_key(*key)) {
            self.ark.bucket.put(key, content.clone());
        }
    }

    fn request_deletion(&self) -> String {
        let name = unique("delete");
        self.ark.create("DeleteBackupRequest", &name, json!({"backupName": "subject"}));
        name
    }

    /// A deletion that meets the fault must say so, and the next one must finish the work.
    fn delete_twice(&self) {
        let (before, mut request) = (self.ark.bucket.keys(), self.request_deletion());
        let output = self.run("delete", &request);
        if !output.status.success() {
            assert!(["injected", "400"].iter().any(|cause| output.text().contains(cause)), "{output}");
            let left = self.ark.bucket.keys();
            let looks_whole =
                left.iter().any(|key| key == RECORD) && !left.iter().any(|key| key.ends_with("/deleting"));
            assert!(!looks_whole || left == before, "{left:?}");
            let report: Vec<_> = left.iter().filter(|key| key.contains("/restores/")).collect();
            assert!(report.is_empty() || report.iter().any(|key| key.ends_with("/restore.json")), "{report:?}");
            if phase(&self.ark.get("deletebackuprequests", &request)) == "Processed" {
                request = self.request_deletion();
            }
            let output = self.run("delete", &request);
            assert!(output.status.success(), "{output}");
        }
        self.assert_deleted();
    }

    #[track_caller]
    fn assert_deleted(&self) {
        assert_eq!(self.ark.bucket.data_keys(), Vec::from_iter(self.without_subject.keys().cloned()));
        assert_eq!(self.object("subject"), None);
    }
}

/// From the struck request on, one server refuses everything, which leaves what a crash would.
#[test]
fn a_deletion_that_is_cut_off_anywhere_is_finished_by_the_next() {
    on_each_store(|bucket| {
        let stage = Stage::new(bucket, "1h");
        let Ark { lab, ns, bucket, .. } = &stage.ark;
        lab.delete(BACKUPS, ns, "subject");
        let steps = [Step::ListFiles, Step::Upload, Step::Remove, Step::WriteStatus];
        stage.trap.strike_each(&steps, Effect::ExpireCredentials, || {
            stage.refill_bucket();
            stage.ark.create("Backup", "subject", stage.subject["spec"].clone());
            lab.patch_status(BACKUPS, ns, "subject", stage.subject["status"].clone());
            stage.delete_twice();
        });
        // A damaged backup has no object, and is looked for in every location.
        stage.trap.strike_each(&[Step::Download], Effect::ExpireCredentials, || {
            stage.refill_bucket();
            bucket.put(RECORD, "damaged");
            stage.delete_twice();
        });
        let left = files(bucket);
        assert!(stage.without_subject.iter().all(|(key, content)| left[key] == *content));
    });
}

#[test]
fn a_sync_that_is_refused_any_request_removes_no_backup_and_hides_no_fault() {
    on_each_store(|bucket| {
        let stage = Stage::new(bucket, "1h");
        let Ark { lab, ns, bucket, .. } = &stage.ark;
        let bystander = stage.object("bystander");
        let is_mirrored = || stage.object("subject").is_some_and(|mirror| phase(&mirror) == "Completed");
        let steps = [Step::ListFiles, Step::Download, Step::Remove, Step::WriteStatus];
        stage.trap.strike_each(&steps, Effect::Refuse(403), || {
            lab.delete(BACKUPS, ns, "subject");
            // Times have whole seconds, so a sync right after another could have nothing to write.
            lab.patch_status(LOCATIONS, ns, "default", json!({"lastValidationTime": null}));
            bucket.put("plugins/ark/backups/dead/attempt/attempt.json", r#"{"deadline": "2020-01-01T00:00:00Z"}"#);
            bucket.put("plugins/ark/backups/dead/attempt/archive.tar.zst", "half");
            let output = stage.run("sync", "default");
            assert_eq!(stage.object("bystander"), bystander);
            let told = !output.status.success()
                || stage.ark.get("backupstoragelocations", "default")["status"]["message"].is_string();
            assert!(told || is_mirrored(), "{output}");

            let output = stage.run("sync", "default");
            assert!(output.status.success() && is_mirrored(), "{output}");
            // A check's own file is left if just its deletion was refused.
            let kept = bucket.keys().into_iter().filter(|key| !key.starts_with("plugins/ark/check-"));
            assert_eq!(Vec::from_iter(kept), Vec::from_iter(stage.whole.keys().cloned()));
        });
    });
}

#[test]
fn a_backup_expires_from_a_full_bucket() {
    let stage = Stage::new(Bucket::create(), "1s");
    stage.trap.arm(Fault { step: Step::Upload, skip: 0, times: 1, effect: Effect::FillBucket(507) });
    stage.ark.runner("sync", "default").fails().says("the store is full");
    assert_eq!(phase(&stage.ark.get("backupstoragelocations", "default")), "Unavailable");
    let _server = stage.ark.server_command(0, "--leader-elect=false").spawn();
    stage.ark.lab.wait_gone(BACKUPS, &stage.ark.ns, "subject");
    stage.assert_deleted();
}
