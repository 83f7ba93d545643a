//! Whole backups and restores of a file copy, a snapshot, a group snapshot and a raw block volume, while the store
//! fails requests and loses files.
//!
//! The rule: a restore that is Completed gives the claims back byte for byte, and so does the restore of a backup that
//! was Completed after the last harm.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rand::prelude::*;
use serde_json::{Value, json};

use super::invariants::assert_ended_with_a_cause;
use super::plan::SCENARIOS;
use super::proxy::{Proxy, Upstream};
use super::step::Step;
use super::trap::{Effect, Fault, Trap};
use super::{is_long_run, seeds};
use crate::csi::{Driver, Options};
use crate::support::*;
use crate::volume::block::write_noise;
use crate::volume::{ark_with_processes, folder_of, idle_pvc};

const CLAIMS: [&str; 4] = ["copied", "snapshotted", "grouped-1", "grouped-2"];
const DEVICE: &str = "raw";

struct History<'a> {
    driver: &'a Driver,
    ark: Ark,
    ns: String,
    class: String,
    folders: Vec<PathBuf>,
    trap: Arc<Trap>,
    random: StdRng,
    /// Each Completed backup, and a folder that holds what its claims did.
    backups: Vec<(String, PathBuf)>,
}

#[test]
fn node_csi_what_is_completed_restores_byte_for_byte_whatever_the_store_loses() {
    let lab = Lab::node();
    let driver = &Driver::start(lab, Options { takes_groups: true, binds_at_once: true, ..Options::default() });
    // One history for each round of the other scenarios.
    for seed in (seeds().start..).take(seeds().count().div_ceil(SCENARIOS.len())) {
        println!("seed {seed}; replay it with `make chaos RUNS=1 SEED={seed}`");
        let (ark, ns, class, trap) =
            (ark_with_processes(Bucket::create()), lab.namespace("history"), lab.storage_class(), Arc::default());
        let proxy = Proxy::start(&Upstream::store(&ark.bucket), &trap);
        lab.patch("backupstoragelocations", &ark.ns, "default", json!({"spec": {"config": {"s3Url": proxy.url}}}));
        let copied = |conditions: Value| json!({"conditions": conditions, "action": {"type": "fs-backup"}});
        let policies = [json!({"storageClass": [class]}), json!({"pvcLabels": {"kind": "device"}})].map(copied);
        let policy = json!({"version": "v1", "volumePolicies": policies}).to_string();
        lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": ark.ns, "name": "policy"}, "data": {"policy": policy}}));
        driver.pvc(&ns, CLAIMS[1], json!({}));
        CLAIMS[2..].iter().for_each(|claim| driver.grouped_pvc(&ns, claim, json!({})));
        driver.pvc(&ns, DEVICE, json!({"volumeMode": "Block"}));
        lab.patch("persistentvolumeclaims", &ns, DEVICE, json!({"metadata": {"labels": {"kind": "device"}}}));
        let mut folders = vec![idle_pvc(lab, &ns, CLAIMS[0], &class)];
        folders.extend(CLAIMS[1..].iter().map(|claim| driver.folder(&ns, claim)));
        let mut history =
            History { driver, ark, ns, class, folders, trap, random: StdRng::seed_from_u64(seed), backups: Vec::new() };
        (0..if is_long_run() { 3 } else { 1 }).for_each(|round| history.play(round));
    }
}

impl History<'_> {
    fn play(&mut self, round: usize) {
        for folder in self.folders.clone() {
            let mut content = vec![0; self.random.random_range(1..200_000)];
            self.random.fill_bytes(&mut content);
            fs::create_dir_all(folder.join(round.to_string())).unwrap();
            fs::write(folder.join(format!("{}/file", self.random.random_range(0..=round))), content).unwrap();
        }
        let (name, held) = (format!("round-{round}"), self.ark.lab.scratch());
        CLAIMS
            .iter()
            .zip(&self.folders)
            .for_each(|(claim, folder)| drop(Cmd::new("cp", "-aT").args([folder, &held.join(claim)]).ok()));
        let device = self.driver.device(&self.ns, DEVICE);
        write_noise(&device, self.random.random_range(0..60 << 20), self.random.random_range(1..1 << 20));
        Cmd::new("cp", "--sparse=always").args([device, held.join(DEVICE)]).ok();
        self.arm(Step::UploadVolumeData);
        let spec = json!({"includedNamespaces": [self.ns], "resourcePolicy": {"kind": "ConfigMap", "name": "policy"}, "snapshotMoveData": false});
        let backup = self.ark.backup(&name, spec);
        assert_eq!(phase(&backup), "Completed", "{}", backup["status"]);
        assert_eq!(
            ["fileCopiesCompleted", "csiSnapshotsCompleted"].map(|count| &backup["status"]["volumes"][count]),
            [2, 3]
        );
        assert!(!backup["status"].to_string().contains("not consistent"), "{}", backup["status"]);
        self.arm(Step::DownloadVolumeData);
        let restore = self.restore(&name, &held);
        assert_eq!(phase(&restore), "Completed", "{}", restore["status"]);
        self.backups.push((name, held));

        self.harm();
        let (name, held) = self.backups.choose(&mut self.random).unwrap().clone();
        self.restore(&name, &held);
    }

    /// A fault that passes.
    fn arm(&mut self, step: Step) {
        let effect = *[Effect::Refuse(503), Effect::Reset, Effect::LoseReply(None), Effect::CutOff]
            .choose(&mut self.random)
            .unwrap();
        self.trap.arm(Fault { step, skip: self.random.random_range(0..3), times: 1, effect });
    }

    fn harm(&mut self) {
        let bucket = &self.ark.bucket;
        let part = *["/data/", "/data/", "/data/", "/index/", "/snapshots/", "/keys/", "/config", "/volumes"]
            .choose(&mut self.random)
            .unwrap();
        let mut keys: Vec<_> = bucket.keys().into_iter().filter(|key| key.contains(part)).collect();
        // Their names are random, and their sizes nearly follow from the seed.
        keys.sort_by_cached_key(|key| bucket.get(key).len());
        let Some(key) = keys.choose(&mut self.random) else { return };
        let harm = *["lost", "cut short", "corrupt"].choose(&mut self.random).unwrap();
        println!("{key} is {harm}");
        match harm {
            "lost" => bucket.delete(key),
            "cut short" => bucket.put(key, &bucket.get(key)[1..]),
            _ => {
                bucket.corrupt(key);
                // Changed bytes cannot be known of until something has read them.
                self.ark.cli("repo check --read-data").run();
            }
        }
    }

    fn restore(&self, backup: &str, held: &Path) -> Value {
        let (lab, copy) = (&self.ark.lab, unique("copy"));
        lab.add_disk(&self.class);
        let restore = self.ark.restore(&copy, json!({"backupName": backup, "namespaceMapping": {&self.ns: copy}}));
        assert_ended_with_a_cause(&restore);
        if phase(&restore) == "Completed" {
            let mut folders = vec![folder_of(lab, &copy, CLAIMS[0])];
            folders.extend(CLAIMS[1..].iter().map(|claim| self.driver.folder(&copy, claim)));
            for (claim, folder) in CLAIMS.iter().zip(folders) {
                Cmd::new("diff", "-r").args([held.join(claim), folder]).ok();
            }
            Cmd::new("cmp", "").args([held.join(DEVICE), self.driver.device(&copy, DEVICE)]).ok();
        }
        lab.clear_namespace(&copy);
        restore
    }
}
