//! The main job, end to end: an application is backed up, destroyed and restored, in each way of running Ark.

use serde_json::{Value, json};

use crate::support::*;

/// The sample application, on a disk of its own.
struct Shop {
    lab: &'static Lab,
    ns: String,
    disk: Disk,
}

impl Shop {
    fn install(lab: &'static Lab) -> Self {
        let (ns, class) = (unique("shop"), lab.storage_class());
        let disk = lab.add_disk(&class);
        lab.apply(&shop(&ns, false).replace("{accessModes:", &format!("{{storageClassName: {class}, accessModes:")));
        lab.wait_for("pods", &ns, "db-0", |_| true);
        lab.wait_for("deployments", &ns, "web", |web| web["status"]["replicas"] == 2);
        Self { lab, ns, disk }
    }

    fn coupons(&self) -> String {
        format!("coupons.{}.example.com", self.ns)
    }

    fn contents(&self) -> Contents {
        let built_in =
            "configmaps secrets serviceaccounts roles rolebindings services deployments statefulsets cronjobs";
        let coupons = self.coupons();
        self.lab.contents(&self.ns, &built_in.split(' ').chain([coupons.as_str()]).collect::<Vec<_>>())
    }

    fn await_ready(&self) {
        self.lab.wait_condition("pods", &self.ns, "db-0", "Ready");
        self.lab.wait_for("deployments", &self.ns, "web", |web| web["status"]["readyReplicas"] == 2);
    }

    /// Destroys the application between the two steps, its CRD included.
    fn round_trip(&self, back_up: impl FnOnce(), restore: impl FnOnce()) {
        let original = self.contents();
        assert_eq!(original[&format!("{}/winter", self.coupons())]["spec"]["serial"], 9_007_199_254_740_993_u64);
        back_up();
        self.lab.delete_namespace(&self.ns);
        self.lab.delete("customresourcedefinitions", "", &self.coupons());
        self.lab.wait_gone("customresourcedefinitions", "", &self.coupons());
        restore();
        assert_same(&self.contents(), &original);
        self.lab.get("persistentvolumeclaims", &self.ns, "data-db-0");
    }
}

#[track_caller]
fn assert_completed(run: &Value) {
    assert_eq!(phase(run), "Completed", "{}", run["status"]);
}

fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": {"a": "b"}})
}

#[test]
fn node_shop_survives_a_round_trip_through_jobs() {
    let shop = Shop::install(Lab::node());
    let ark = shop.lab.ark_installed("");
    shop.await_ready();
    let run = |words: &str| drop(ark.cli(words).args(["--job-memory", "128Mi", "--wait"]).ok());
    shop.round_trip(
        || run(&format!("backup create shop --include-namespaces {}", shop.ns)),
        || run("restore create shop --from-backup shop"),
    );
    shop.await_ready();
    assert_eq!(shop.lab.list("pods", &shop.ns).len(), 3, "the restored pods are adopted, not doubled");
    let claim = shop.lab.get("persistentvolumeclaims", &shop.ns, "data-db-0");
    assert_eq!(claim["spec"]["volumeName"], shop.disk.name, "the retained volume is bound again");
    assert_completed(&ark.get("backups", "shop"));
    assert_completed(&ark.get("restores", "shop"));
    assert!(ark.bucket.keys().iter().any(|key| key.starts_with("plugins/ark/backups/shop/")));
    shop.lab.clear_namespace(&shop.ns);
}

#[test]
fn shop_survives_a_round_trip_through_the_runner_by_hand() {
    let shop = Shop::install(Lab::shared());
    let ark = shop.lab.ark();
    shop.round_trip(
        || assert_completed(&ark.backup("shop", json!({"includedNamespaces": [shop.ns], "snapshotVolumes": false}))),
        || assert_completed(&ark.restore("shop", json!({"backupName": "shop"}))),
    );
}

#[test]
fn shop_survives_a_round_trip_in_direct_mode() {
    let shop = Shop::install(Lab::shared());
    let folder = shop.lab.scratch();
    let run = |words: &str| drop(shop.lab.cli(words).args(["--store", "./backups"]).dir(&folder).ok());
    shop.round_trip(
        || run(&format!("backup create shop --include-namespaces {}", shop.ns)),
        || run("restore create --from-backup shop"),
    );
}

#[test]
fn a_whole_cluster_restore_starts_none_of_arks_own_runs_again() {
    let (old, new) = std::thread::scope(|scope| {
        let new = scope.spawn(Lab::private);
        (Lab::private(), new.join().unwrap())
    });
    let source = old.ark();
    let app = old.namespace("app");
    old.create(config_map(&app, "settings"));
    assert_completed(&source.backup("finished", json!({"includedNamespaces": [app]})));
    source.create("Backup", "waiting", json!({}));
    source.create("Restore", "waiting", json!({"backupName": "finished"}));
    source.create("DeleteBackupRequest", "waiting", json!({"backupName": "finished"}));
    source.create("Schedule", "often", json!({"schedule": "* * * * *"}));
    assert_completed(&source.backup("everything", json!({})));
    drop(old);

    let target = new.ark_on(source.bucket.clone());
    assert_completed(&target.restore("everything", json!({"backupName": "everything"})));
    new.get("configmaps", &app, "settings");
    for plural in ["backups", "restores", "deletebackuprequests"] {
        assert_eq!(new.list(&format!("{plural}.ark.heptio.com"), &source.ns), [] as [Value; 0], "{plural}");
    }
    assert_eq!(new.get("schedules", &source.ns, "often")["spec"]["paused"], true);
    assert_eq!(new.get("backupstoragelocations", &source.ns, "default")["spec"]["accessMode"], "ReadOnly");
}

#[test]
fn node_the_longest_and_oddest_legal_names_work() {
    let lab = Lab::node();
    let (ark, app, copy) = (lab.ark_installed(""), lab.namespace("names"), unique("copy"));
    let longest = |last: char| format!("{}{}{last}", "a.b-c.".repeat(40), "d".repeat(12));
    assert_eq!(longest('x').len(), 253);
    // These differ only past the length of a file name.
    lab.create(config_map(&app, &longest('x')));
    lab.create(config_map(&app, &longest('y')));
    for name in ["system:a:b", "Ünï côde?#*", "...", "a.json", &format!("{}:z", "r".repeat(251))] {
        let metadata = json!({"name": name, "namespace": app});
        lab.create(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata}));
    }

    assert_completed(&ark.backup(&longest('b'), json!({"includedNamespaces": [app]})));
    assert_completed(
        &ark.restore(&longest('r'), json!({"backupName": longest('b'), "namespaceMapping": {&app: copy}})),
    );
    let original = lab.contents(&app, &["configmaps", "roles"]);
    assert_eq!(original.len(), 7);
    assert_same(&lab.contents(&copy, &["configmaps", "roles"]), &original);

    // A folder has shorter file names than a bucket has keys, and a default name adds to the backup's.
    let (folder, second) = (lab.scratch(), unique("copy"));
    lab.cli(&format!("backup create {} --include-namespaces {app} --store", longest('b'))).arg(&folder).ok();
    let restore = format!("restore create --from-backup {} --namespace-mappings {app}:{second} --store", longest('b'));
    lab.cli(&restore).arg(&folder).ok();
    assert_same(&lab.contents(&second, &["configmaps", "roles"]), &original);
}

#[test]
fn a_bad_spec_is_refused_with_all_of_its_errors() {
    let ark = Lab::shared().ark_with_server("");
    let spec = json!({"includedNamespaces": ["twice"], "excludedNamespaces": ["twice"], "storageLocation": "nowhere"});
    let backup = ark.backup("bad", spec);
    let errors = backup["status"]["validationErrors"].to_string();
    assert_eq!(phase(&backup), "FailedValidation");
    assert!(errors.contains("twice") && errors.contains("nowhere"), "{errors}");
    ark.cli("restore create --from-backup absent --wait").fails().says("absent");
}

#[test]
fn wrong_credentials_and_a_missing_bucket_are_named() {
    let lab = Lab::shared();
    let cause = |ark: &Ark| {
        let backup = ark.backup("doomed", json!({"includedNamespaces": [ark.ns]}));
        assert_eq!(phase(&backup), "Failed");
        assert_eq!(ark.bucket.keys(), [] as [&str; 0]);
        backup["status"]["failureReason"].as_str().unwrap().to_owned()
    };

    let ark = lab.ark();
    let keys = ark.bucket.credentials().replace(&ark.bucket.secret_key, "wrong");
    lab.patch("secrets", &ark.ns, "cloud-credentials", json!({"stringData": {"cloud": keys}}));
    let reason = cause(&ark);
    assert!(reason.contains("credentials"), "{reason}");

    let ark = lab.ark();
    lab.patch("backupstoragelocations", &ark.ns, "default", json!({"spec": {"objectStorage": {"bucket": "absent"}}}));
    let reason = cause(&ark);
    assert!(reason.contains("absent") && reason.contains("does not exist"), "{reason}");
}
