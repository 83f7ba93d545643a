//! `ark migrate`, and a bucket that Velero still uses.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const PASSWORD: &str = "a-password-of-our-own";
const SCHEDULES: &str = "schedules.velero.io";

fn install_veleros_crds(lab: &Lab) {
    for kind in ["BackupStorageLocation", "VolumeSnapshotLocation", "Schedule", "BackupRepository"] {
        let plural = format!("{}s", kind.to_lowercase().replace("tory", "torie"));
        let name = format!("{plural}.velero.io");
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {
                "group": "velero.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        let (code, response) = lab.request("POST", &lab.path("customresourcedefinitions", "", ""), Some(&crd));
        assert!(code < 300 || code == 409, "{response}");
        lab.wait_condition("customresourcedefinitions", "", &name, "Established");
    }
}

/// Returns the namespace of a Velero whose schedule `daily` saves `app` to `bucket`.
fn velero(lab: &Lab, bucket: &Bucket, app: &str) -> String {
    install_veleros_crds(lab);
    let ns = lab.namespace("velero");
    let add = |api_version: &str, kind: &str, name: &str, mut object: Value| {
        let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": ns}});
        json_patch::merge(&mut object, &head);
        lab.create(object);
    };
    let own = |kind: &str, name: &str, spec: Value| add("velero.io/v1", kind, name, json!({"spec": spec}));
    add("v1", "Secret", "cloud-credentials", json!({"stringData": {"cloud": bucket.credentials() + "# Velero's\n"}}));
    add("v1", "Secret", "velero-repo-credentials", json!({"stringData": {"repository-password": PASSWORD}}));
    let policy = "version: v1\nvolumePolicies: [{conditions: {nfs: {}}, action: {type: skip}}]";
    add("v1", "ConfigMap", "volumes", json!({"data": {"policy.yaml": policy}}));
    let rules = "version: v1\nresourceModifierRules:\n- conditions: {groupResource: configmaps}\n  \
        patches: [{operation: add, path: /data/colour, value: plum}]";
    add("v1", "ConfigMap", "recolour", json!({"data": {"rules.yaml": rules}}));
    let mut location = bucket.location_spec();
    json_patch::merge(&mut location, &json!({"default": true, "credential": null}));
    own("BackupStorageLocation", "default", location);
    own("BackupRepository", "shop-kopia", json!({"volumeNamespace": "shop", "repositoryType": "kopia"}));
    let mut template = small(app);
    template["resourcePolicy"] = json!({"kind": "configmap", "name": "volumes"});
    own("Schedule", "daily", json!({"schedule": "0 3 29 2 *", "template": template}));
    own("Schedule", "resting", json!({"schedule": "@weekly", "paused": true, "template": small(app)}));
    own("Schedule", "exotic", json!({"schedule": "@daily", "template": {"datamover": "acme"}}));
    ns
}

fn paused(lab: &Lab, resource: &str, ns: &str, name: &str) -> bool {
    lab.get(resource, ns, name)["spec"]["paused"] == true
}

#[test]
fn an_installation_moves_in_and_back_out() {
    let (lab, bucket) = (Lab::shared(), Bucket::create());
    add_veleros_backup(&bucket, |_| {});
    let (app, veleros_files) = (workload(lab), bucket.keys());
    let (from, ark) = (velero(lab, &bucket, &app), lab.ark_with_server(""));
    let migrate = |flags: &str| {
        let output = ark.cli(&format!("migrate --from-namespace {from} {flags}")).ok();
        for secret in [bucket.secret_key.as_str(), PASSWORD, &BASE64_STANDARD.encode(PASSWORD)] {
            assert!(!output.text().contains(secret), "{output}");
        }
        output
    };
    let running = || [SCHEDULES, "schedules.ark.heptio.com"].into_iter().zip([&from, &ark.ns]);
    let pauses = |name: &str| running().map(|(resource, ns)| paused(lab, resource, ns, name)).collect::<Vec<_>>();

    let printed = migrate("").says("leave out").says("datamover").says("Nothing was changed");
    assert!(!printed.text().contains("kopia"), "Kopia data is no loss: {printed}");
    let plan = migrate("-o json").json();
    let created = plan["steps"].as_array().unwrap().iter().filter(|step| step["action"] == "create");
    let created: Vec<_> = created.map(|step| step["name"].as_str().unwrap()).collect();
    let secrets = ["velero-cloud-credentials", "velero-repo-credentials", "ark-restic-credentials"];
    assert_eq!(created, [&secrets[..], &["recolour", "volumes", "velero-default", "daily", "resting"]].concat());
    assert!(lab.list("schedules.ark.heptio.com", &ark.ns).is_empty());

    migrate("--apply").says("8 objects created, 0 there already, 1 left with Velero");
    assert_eq!(pauses("daily"), [false, true]);
    let copy = lab.get("secrets", &ark.ns, "velero-repo-credentials");
    assert_eq!(copy["data"]["repository-password"], BASE64_STANDARD.encode(PASSWORD));

    migrate("--switch").says("0 objects created, 8 there already").says("Schedule daily now runs in Ark");
    assert_eq!((pauses("daily"), pauses("resting")), (vec![true, false], vec![true, true]));
    assert!(!paused(lab, SCHEDULES, &from, "exotic"));
    assert_eq!(phase(&ark.get("backups", "shop")), "Completed");

    // What was carried over works: the keys, the location, the policy and the modifiers.
    ark.cli("backup create first --from-schedule daily --wait").ok();
    let copy = unique("copy");
    ark.cli("restore create --from-backup first --resource-modifier-configmap recolour --wait --namespace-mappings")
        .arg(format!("{app}:{copy}"))
        .ok();
    assert_eq!(lab.get("configmaps", &copy, "settings")["data"]["colour"], "plum");
    let outside_arks: Vec<_> = bucket.keys().into_iter().filter(|key| !key.starts_with("plugins/ark/")).collect();
    assert_eq!(outside_arks, veleros_files);

    migrate("--undo").says("Schedule daily runs in Velero again");
    assert_eq!((pauses("daily"), pauses("resting")), (vec![false, true], vec![true, true]));
    migrate("--undo").says("nothing was changed");
    ark.cli("backup export --all").ok().says("Exported backup \"first\"");
    assert!(bucket.keys().contains(&"backups/first/velero-backup.json".to_owned()));
}

#[test]
fn the_plan_names_the_pvcs_that_a_schedule_leaves_unprotected() {
    let lab = Lab::shared();
    let (app, elsewhere) = (lab.namespace("app"), lab.namespace("other"));
    for (namespace, name) in [(&app, "cache"), (&app, "data"), (&app, "opted-in"), (&elsewhere, "unrelated")] {
        lab.bound_pvc(namespace, name);
    }
    // No node takes this pod. Its annotation alone asks for a file copy.
    lab.create(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "app", "namespace": app, "annotations": {"backup.velero.io/backup-volumes": "files"}},
        "spec": {
            "containers": [{"name": "app", "image": "none", "volumeMounts": [{"name": "files", "mountPath": "/files"}]}],
            "volumes": [{"name": "files", "persistentVolumeClaim": {"claimName": "opted-in"}}],
        },
    }));
    let (from, ark) = (velero(lab, &Bucket::create(), &app), lab.ark());
    let copy_all = json!({"spec": {"template": {"defaultVolumesToFsBackup": true}}});
    lab.patch(SCHEDULES, &from, "resting", copy_all);

    let plan = ark.cli(&format!("migrate --from-namespace {from} -o json")).ok().json();
    let notes = plan["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap());
    let notes: Vec<_> = notes.filter(|note| note.contains("PVC")).collect();
    assert_eq!(notes.len(), 1, "{notes:?}");
    assert!(notes[0].starts_with("Schedule daily takes no file copy"), "{notes:?}");
    assert!(notes[0].contains(&format!("as in Velero: {app}/cache, {app}/data. ")), "{notes:?}");
    ark.cli(&format!("migrate --from-namespace {from}")).ok().says(notes[0]);
}

#[test]
fn no_schedule_is_switched_until_ark_reaches_the_bucket() {
    let (lab, mut bucket) = (Lab::shared(), Bucket::create());
    bucket.secret_key = "not-the-right-key".to_owned();
    let (from, ark) = (velero(lab, &bucket, "shop"), lab.ark_with_server(""));
    let output = ark.cli(&format!("migrate --from-namespace {from} --switch")).fails();
    assert!(!output.says("no schedule was switched").says("credentials").text().contains(&bucket.secret_key));
    assert!(!paused(lab, SCHEDULES, &from, "daily") && paused(lab, "schedules.ark.heptio.com", &ark.ns, "daily"));

    let elsewhere = lab.cli(&format!("-n {} migrate --from-namespace {from} --apply", unique("absent"))).fails();
    elsewhere.says("Ark is not installed");
    ark.cli(&format!("migrate --from-namespace {}", unique("typo"))).fails().says("try --from-namespace");
}

#[test]
fn veleros_backup_outlives_its_expiry_and_delete_all_until_it_is_adopted() {
    let (lab, bucket) = (Lab::shared(), Bucket::create());
    add_veleros_backup(&bucket, |backup| {
        backup["status"]["expiration"] = "2020-01-01T00:00:00Z".into();
        backup["metadata"]["labels"]["ark.heptio.com/adopted"] = "true".into();
    });
    let (files, mut ark) = (bucket.keys(), lab.ark_on(bucket));
    ark.server = Some(ark.server_command(0, "").spawn());
    ark.cli("backup-location sync default").ok();

    // Once a backup of Ark's own has expired, the collector has also seen Velero's.
    let mut spec = small(&workload(lab));
    spec["ttl"] = "1s".into();
    ark.create("Backup", "brief", spec);
    lab.wait_gone("backups.ark.heptio.com", &ark.ns, "brief");
    ark.cli("backup delete --all --confirm").fails().says("--foreign");
    ark.cli("backup delete shop --confirm --store").arg(ark.bucket.url()).fails().says("--foreign");
    ark.cli("backup adopt shop").fails().says("Past their time already: 1");
    assert_eq!(keys_under(&ark.bucket, "backups/"), files);

    ark.cli("backup adopt shop --confirm").ok();
    lab.wait_gone("backups.ark.heptio.com", &ark.ns, "shop");
    assert_eq!(keys_under(&ark.bucket, "backups/"), [""; 0]);
}

#[test]
fn veleros_backup_is_deleted_when_the_command_says_so() {
    let ark = Lab::shared().ark_with_server("");
    ark.bucket.put("backups/shop-2/velero-backup.json", "another backup");
    add_veleros_backup(&ark.bucket, |_| {});
    ark.cli("backup delete shop --foreign --confirm --store").arg(ark.bucket.url()).ok();
    assert_eq!(keys_under(&ark.bucket, "backups/"), ["backups/shop-2/velero-backup.json"]);

    add_veleros_backup(&ark.bucket, |_| {});
    ark.cli("backup-location sync default").run();
    ark.cli("backup delete shop --foreign --confirm").ok();
    assert_eq!(keys_under(&ark.bucket, "backups/"), ["backups/shop-2/velero-backup.json"]);
}
