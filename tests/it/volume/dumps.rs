//! Dumps, with `cat` for a database: what is saved, what is refused, and which pods are loaded.

use sha2::{Digest, Sha256};

use super::*;

const DUMP: &str = "backup.ark.heptio.com/dump-command";
const LOAD: &str = "backup.ark.heptio.com/load-command";
const AWAITS: &str = "ark.heptio.com/awaits-dump";

/// A pod whose dump is the file `/data/db`.
pub fn dumped_pod(namespace: &str, name: &str, mut volume: Value) -> Value {
    volume["name"] = "data".into();
    let mut pod = pod(namespace, name, json!([volume]));
    pod["metadata"]["annotations"] = json!({DUMP: "cat /data/db", LOAD: "sh -c 'cat >/data/db'", "backup.ark.heptio.com/backup-volumes-excludes": "data"});
    pod
}

/// Gives the SHA-256 of the new content.
pub fn fill(lab: &Lab, namespace: &str, pod: &str, bytes: u64) -> String {
    shell(lab, namespace, pod, &format!("head -c {bytes} /dev/urandom >/data/db && sha256sum /data/db | head -c 64"))
}

/// Empty if there is no such file.
pub fn digest(lab: &Lab, namespace: &str, pod: &str) -> String {
    shell(lab, namespace, pod, "sha256sum /data/db | head -c 64")
}

fn annotate(lab: &Lab, namespace: &str, pod: &str, annotations: Value) {
    lab.patch("pods", namespace, pod, json!({"metadata": {"annotations": annotations}}));
}

fn snapshots(bucket: &Bucket) -> usize {
    bucket.keys().iter().filter(|key| key.contains("/snapshots/")).count()
}

#[test]
fn node_dumps_are_described_verified_read_by_restic_loaded_only_over_nothing_and_deleted() {
    let (lab, ark) = (Lab::node(), Lab::node().ark());
    let (ns, _, folder, _) = one_pvc(lab);
    lab.create(dumped_pod(&ns, "db", json!({"persistentVolumeClaim": {"claimName": "data"}})));
    let saved = fill(lab, &ns, "db", 20 << 20);
    let backup = ark.backup("first", json!({"includedNamespaces": [ns]}));
    assert_phase(&backup, "Completed");
    let id = backup["status"]["dumps"][0]["snapshotID"].as_str().unwrap();
    let direct = |words: &str| ark.cli(words).args(["--store", &ark.bucket.url()]);
    let line = format!("{ns}/db: 20.00 MiB, as /dump in snapshot {}", &id[..8]);
    ark.cli("backup describe first").ok().says("1 of 1 completed").says(&line);
    direct("repo prune").ok();
    direct("backup verify first").ok();
    let (repository, out) = (format!("plugins/ark/restic/{ns}"), lab.scratch().join("dump"));
    restic(&ark, &repository, "static-passw0rd", &format!("dump {id} /dump --target")).arg(&out).ok();
    assert_eq!(hex::encode(Sha256::digest(fs::read(out).unwrap())), saved);

    // Neither a pod that was running nor a new one on its PVC loses the newer data.
    fs::write(folder.join("db"), "newer").unwrap();
    let restore = |name: &str, mut spec: Value| {
        spec["backupName"] = "first".into();
        ark.restore(name, spec)
    };
    let running = restore("running", json!({}));
    assert_phase(&running, "Completed");
    assert_problem(&running, &["its dump was not loaded", "did not create the pod"]);
    remove(lab, "pods", &ns, "db");
    let overwrite = json!({"overwriteClaims": [format!("{ns}/data")]});
    assert_phase(
        &restore("preview", json!({"dryRun": true, "overwriteClaims": overwrite["overwriteClaims"]})),
        "Completed",
    );
    let old_pvc = restore("old-pvc", json!({}));
    assert_phase(&old_pvc, "Completed");
    assert_problem(&old_pvc, &["its dump was not loaded", &format!("--overwrite-claims {ns}/data")]);
    assert_eq!(read(folder.join("db")), "newer");
    remove(lab, "pods", &ns, "db");
    assert_phase(&restore("asked", overwrite.clone()), "Completed");
    assert_eq!(digest(lab, &ns, "db"), saved);
    assert!(lab.get("pods", &ns, "db")["metadata"]["annotations"][AWAITS].is_null());

    // A damaged dump is never started on, and its pod stays marked.
    let packs = ark.bucket.keys().into_iter().filter(|key| key.contains("/data/"));
    ark.bucket.corrupt(&packs.max_by_key(|key| ark.bucket.get(key).len()).unwrap());
    remove(lab, "pods", &ns, "db");
    fs::write(folder.join("db"), "newer").unwrap();
    assert_problem(&restore("damaged", overwrite), &["its dump was not loaded", "corrupt"]);
    assert_eq!(read(folder.join("db")), "newer");
    direct("backup verify first").fails().says(&format!("the dump of pod {ns}/db"));
    let again = restore("again", json!({}));
    assert_phase(&again, "PartiallyFailed");
    assert_problem(&again, &["an earlier restore created the pod", AWAITS]);
    assert_problem(&ark.backup("unloaded", json!({"includedNamespaces": [ns]})), &["has not loaded", AWAITS]);

    assert_eq!(snapshots(&ark.bucket), 1);
    direct("backup delete first --confirm").ok();
    assert_eq!(snapshots(&ark.bucket), 0);
    lab.clear_namespace(&ns);
}

#[test]
fn node_dumps_that_fail_are_never_saved_and_loads_that_fail_are_errors() {
    let (lab, bucket) = (Lab::node(), Bucket::create());
    let (ns, home) = (lab.namespace("dumps"), lab.scratch());
    let mut db = dumped_pod(&ns, "db", json!({"emptyDir": {}}));
    let mut second = db["spec"]["containers"][0].clone();
    (second["name"], second["env"]) = (json!("tools"), json!([{"name": "WHERE", "value": "in tools"}]));
    db["spec"]["containers"].as_array_mut().unwrap().push(second);
    lab.create(db);
    lab.wait_condition("pods", &ns, "db", "Ready");
    let key = home.join("ark.key");
    let public = lab.cli("key generate -o").arg(&key).ok().stdout.trim().to_owned();
    let direct = |words: &str| lab.cli(words).args(["--store", &bucket.url()]).env("HOME", &home);
    let backup = |name: &str, annotations: Value| {
        annotate(lab, &ns, "db", annotations);
        direct(&format!("backup create {name} --include-namespaces {ns} --recipient {public}"))
    };

    let failing = "sh -c 'head -c 3000000 /dev/urandom; echo no space >&2; exit 3'";
    backup("exits", json!({DUMP: failing})).fails().says("PartiallyFailed").says("exited with code 3");
    direct("backup logs exits").arg("--identity").arg(&key).ok().says("stderr of the dump command: no space");
    backup("silent", json!({DUMP: "true"})).fails().says("printed nothing");
    let slow = json!({DUMP: "sh -c 'echo start; sleep 987'", "backup.ark.heptio.com/dump-timeout": "1s"});
    backup("slow", slow).fails().says("did not finish within 1s");
    assert_eq!(shell(lab, &ns, "db", "ps | grep -c 'sleep 98[7]' || true"), "0");
    assert_eq!(snapshots(&bucket), 0);

    let k8up = json!({
        DUMP: null, "backup.ark.heptio.com/dump-timeout": null, "k8up.io/backupcommand": "sh -c 'echo $WHERE'",
        "k8up.io/backupcommand-container": "tools", "k8up.io/file-extension": ".sql",
    });
    backup("k8up", k8up).ok();
    backup("deaf", json!({LOAD: "true"})).ok();
    backup("refuses", json!({LOAD: "sh -c 'cat; exit 4'"})).ok();
    let restore = |backup: &str| {
        let copy = unique("copy");
        let words = format!("restore create --from-backup {backup} --namespace-mappings {ns}:{copy} --identity");
        (lab.cli(&words).arg(&key).args(["--store", &bucket.url()]).spawn(), copy)
    };
    let results = [("k8up", ""), ("exits", "code 3"), ("deaf", "without reading all"), ("refuses", "code 4")];
    for ((mut process, copy), cause) in results.map(|(backup, cause)| (restore(backup), cause)) {
        let ended = process.wait().says(cause);
        assert_eq!(ended.status.success(), cause.is_empty(), "{ended}");
        if cause.is_empty() {
            assert_eq!(shell(lab, &copy, "db", "cat /data/db"), "in tools");
        }
        lab.clear_namespace(&copy);
    }
    lab.clear_namespace(&ns);
}

#[test]
fn node_dumps_of_k8up_are_one_for_each_owner_and_reach_a_deployments_new_pod() {
    let (lab, store, ns, copy) = (Lab::node(), Lab::node().scratch(), Lab::node().namespace("dumps"), unique("copy"));
    let mut template = dumped_pod(&ns, "db", json!({"emptyDir": {}}));
    let annotations = json!({"k8up.io/backupcommand": "hostname", LOAD: "sh -c 'cat >/data/db'"});
    template = json!({"metadata": {"labels": {"app": "db"}, "annotations": annotations}, "spec": template["spec"]});
    lab.create(json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": ns, "name": "db"},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "db"}}, "template": template},
    }));
    let pods = |namespace: &str| {
        lab.wait_for("deployments", namespace, "db", |it| it["status"]["readyReplicas"] == 2);
        Vec::from_iter(
            lab.list("pods", namespace).iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()),
        )
    };
    let (originals, direct) = (pods(&ns), |words: &str| lab.cli(words).arg("--store").arg(&store).ok());
    direct(&format!("backup create one --include-namespaces {ns}"));
    direct("backup describe one").says("1 of 1 completed");
    direct(&format!(
        "restore create --from-backup one --namespace-mappings {ns}:{copy} --include-resources deployments"
    ));
    let mut loaded = Vec::from_iter(pods(&copy).iter().map(|pod| shell(lab, &copy, pod, "cat /data/db || true")));
    loaded.sort();
    assert_eq!(loaded, ["", &originals[0]]);
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}
