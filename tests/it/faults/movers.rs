//! Faults between a mover and the store. Each request for a pack, an index or a snapshot is struck in turn.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::on_each_store;
use super::proxy::{Proxy, Upstream};
use super::step::Step;
use super::trap::{Effect, Trap};
use crate::support::*;

/// A folder of files, and a bucket behind a proxy. Movers run as processes, so it needs no node.
struct Stage {
    ark: Ark,
    trap: Arc<Trap>,
    source: PathBuf,
    _proxy: Proxy,
}

impl Stage {
    fn new(bucket: Bucket) -> Self {
        let (ark, trap) = (Lab::shared().ark_on(bucket), Arc::default());
        let (proxy, source) = (Proxy::start(&Upstream::store(&ark.bucket), &trap), ark.lab.scratch());
        let behind_proxy = json!({"spec": {"config": {ark.bucket.cloud.endpoint_key(): proxy.url}}});
        ark.lab.patch("backupstoragelocations", &ark.ns, "default", behind_proxy);
        fs::create_dir(source.join("folder")).unwrap();
        fs::write(source.join("folder/small"), "small").unwrap();
        // It has several blobs, which come in one reply.
        let noise = (0..300_000).flat_map(|_| rand::random::<u64>().to_le_bytes());
        fs::write(source.join("large"), Vec::from_iter(noise)).unwrap();
        Self { ark, trap, source, _proxy: proxy }
    }

    /// Gives the copy's status, and whether a fault hit it.
    fn copy(&self, kind: &str, repository: &str, folder: &Path, mut spec: Value) -> (Value, bool) {
        let place = json!({
            "hostPath": folder, "repoIdentifier": format!("plugins/ark/restic/{repository}"),
            "backupStorageLocation": "default",
        });
        json_patch::merge(&mut spec, &place);
        let (name, verb) = (unique("copy"), kind.to_lowercase());
        self.ark.create(&format!("PodVolume{kind}"), &name, spec);
        let output = self.ark.runner(&format!("volume-{verb}"), &name).run();
        self.trap.disarm();
        let status = self.ark.get(&format!("podvolume{verb}s"), &name)["status"].take();
        assert_eq!(output.status.success(), status["phase"] == "Completed", "{status}: {output}");
        (status, self.trap.state().hits > 0)
    }

    fn back_up(&self, repository: &str) -> (Value, bool) {
        self.copy("Backup", repository, &self.source, json!({"snapshotPath": "/data"}))
    }

    /// A restore that says Completed is compared with the source.
    fn restore(&self, repository: &str, backup: &Value) -> (Value, bool) {
        let target = self.ark.lab.scratch();
        let (status, struck) = self.copy("Restore", repository, &target, json!({"snapshotID": backup["snapshotID"]}));
        if status["phase"] == "Completed" {
            Cmd::new("diff", "-r").args([&self.source, &target]).ok();
            assert_eq!(status["progress"], backup["progress"]);
        }
        (status, struck)
    }
}

#[track_caller]
fn assert_failed_for_credentials(status: &Value) {
    assert!(status["phase"] == "Failed" && status.to_string().contains("400"), "{status}");
}

#[test]
fn a_copy_outlasts_a_lost_reply_and_leaves_no_snapshot_when_it_fails() {
    on_each_store(|bucket| {
        let stage = Stage::new(bucket);
        for effect in [Effect::LoseReply(None), Effect::ExpireCredentials] {
            stage.trap.strike_each(&[Step::UploadVolumeData], effect, || {
                let repository = unique("repository");
                let (backup, struck) = stage.back_up(&repository);
                let is_snapshot = |key: &String| key.contains(&format!("/{repository}/snapshots/"));
                let snapshots = stage.ark.bucket.keys().into_iter().filter(is_snapshot).count();
                if struck && effect == Effect::ExpireCredentials {
                    assert_failed_for_credentials(&backup);
                    assert_eq!(snapshots, 0);
                } else {
                    assert_eq!((&backup["phase"], snapshots), (&json!("Completed"), 1), "{backup}");
                    assert_eq!(stage.restore(&repository, &backup).0["phase"], "Completed");
                }
            });
        }
    });
}

#[test]
fn a_fill_outlasts_a_broken_reply_and_fails_when_the_store_stays_shut() {
    on_each_store(|bucket| {
        let stage = Stage::new(bucket);
        let (backup, _) = stage.back_up("one");
        for effect in [Effect::CutOff, Effect::ExpireCredentials] {
            stage.trap.strike_each(&[Step::DownloadVolumeData], effect, || match stage.restore("one", &backup) {
                (status, true) if effect == Effect::ExpireCredentials => assert_failed_for_credentials(&status),
                (status, _) => assert_eq!(status["phase"], "Completed", "{status}"),
            });
        }
    });
}

#[test]
fn first_copies_that_race_share_a_repository_on_a_store_without_conditional_writes() {
    let stage = Stage::new(Bucket::create());
    for refuses in [false, true] {
        stage.trap.state().ignore_conditions = !refuses;
        stage.trap.state().refuse_conditions = refuses;
        let repository = unique("repository");
        let backups = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| stage.back_up(&repository).0)).map(|copy| copy.join().unwrap())
        });
        for backup in backups {
            assert_eq!(stage.restore(&repository, &backup).0["phase"], "Completed", "{backup}");
        }
    }
}
