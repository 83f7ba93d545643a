//! Files come back as they were.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};

use super::*;

/// The writer keeps two tables in step. The pre hook stops it between transactions and notes the row count.
const DATABASE: &str = r#"
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: NAMESPACE}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db}
      annotations:
        backup.velero.io/backup-volumes: data
        pre.hook.backup.velero.io/command: >-
          ["sh", "-c", "rm /tmp/write; until [ ! -e /tmp/busy ]; do sleep 0.1; done; sqlite3 /data/db 'select count(*) from orders' >/data/rows"]
        post.hook.backup.velero.io/command: '["touch", "/tmp/write"]'
    spec:
      terminationGracePeriodSeconds: 0
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}
      containers:
        - name: db
          image: localhost/sqlite:lab
          volumeMounts: [{name: data, mountPath: /data}]
          command:
            - sh
            - -c
            - |
              ls /data >/tmp/at-start
              sqlite3 /data/db 'pragma journal_mode=wal; create table if not exists orders(x); create table if not exists audit(x)'
              while :; do
                touch /tmp/busy
                [ ! -e /tmp/write ] || sqlite3 /data/db 'begin; insert into orders values(randomblob(2000)); insert into audit values(1); commit'
                rm /tmp/busy
                sleep 0.1
              done
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: CLASS, resources: {requests: {storage: 1Gi}}}
"#;

#[test]
fn node_a_database_saved_under_writes_survives_the_loss_of_its_namespace_and_volume() {
    let lab = Lab::node();
    let (ns, class) = (lab.namespace("db"), lab.storage_class());
    let disk = lab.add_disk(&class);
    lab.apply(&DATABASE.replace("NAMESPACE", &ns).replace("CLASS", &class));
    let ark = lab.ark_installed("");
    let count = "sqlite3 -cmd '.timeout 9000' /data/db 'select count(*) from orders'";
    let more_than = |rows: &str| format!("until [ \"$({count})\" -gt {rows} ]; do sleep 0.2; done");
    shell(lab, &ns, "db-0", &format!("touch /tmp/write; {}", more_than("5")));

    let backup = ark.backup("nightly", json!({"includedNamespaces": [ns]}));
    assert_phase(&backup, "Completed");
    assert_eq!(backup["status"]["hookStatus"]["hooksAttempted"], 2);
    assert!(backup["status"]["progress"]["bytesDone"].as_u64().unwrap() > 10_000);
    let rows = read(disk.path.join("rows")).trim().to_owned();
    shell(lab, &ns, "db-0", &more_than(&rows));
    assert_no_helpers(&ark, &ns);

    lab.delete_namespace(&ns);
    lab.delete("persistentvolumes", "", &disk.name);
    fs::remove_dir_all(&disk.path).unwrap();
    lab.add_disk(&class);
    assert_phase(&ark.restore("again", json!({"backupName": "nightly"})), "Completed");

    let query = "pragma integrity_check; select count(*) from orders; select count(*) from audit";
    let answer = shell(lab, &ns, "db-0", &format!("sqlite3 -cmd '.timeout 9000' /data/db '{query}'"));
    assert_eq!(answer, format!("ok\n{rows}\n{rows}"));
    assert!(shell(lab, &ns, "db-0", "cat /tmp/at-start").contains("rows"), "it started before its data was there");
    assert!(lab.get("pods", &ns, "db-0")["spec"]["initContainers"].is_null());
    assert_no_helpers(&ark, &ns);
    lab.clear_namespace(&ns);
}

fn plant_awkward_files(root: &Path) {
    fs::create_dir_all(root.join("orders/empty")).unwrap();
    let csv = root.join("orders/2026.csv");
    fs::write(&csv, (1..20_000).map(|row| format!("{row}\n")).collect::<String>()).unwrap();
    lchown(&csv, Some(999), Some(998)).unwrap();
    fs::set_permissions(&csv, fs::Permissions::from_mode(0o6750)).unwrap();
    xattr::set(&csv, "user.origin", b"\x00\xff").unwrap();
    fs::hard_link(&csv, root.join("twin")).unwrap();
    fs::write(root.join(OsStr::from_bytes(b"caf\xe9 \"a\\b\"\n")), "odd").unwrap();
    symlink("/etc", root.join("outside")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, root.join("pipe"), rustix::fs::Mode::RUSR).unwrap();
    fs::File::create(root.join("sparse")).unwrap().write_all_at(b"end", 1 << 20).unwrap();
    lchown(root.join("orders"), Some(999), Some(999)).unwrap();
    fs::set_permissions(root.join("orders"), fs::Permissions::from_mode(0o700)).unwrap();
}

/// Everything that must survive, for each path below `root`.
fn survey(root: &Path) -> BTreeMap<PathBuf, String> {
    let (mut facts, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stat = fs::symlink_metadata(&path).unwrap();
            let content =
                stat.is_file().then(|| hex::encode(<sha2::Sha256 as sha2::Digest>::digest(fs::read(&path).unwrap())));
            let (link, attribute) = (fs::read_link(&path).ok(), xattr::get(&path, "user.origin").ok().flatten());
            let all =
                (stat.mode(), stat.uid(), stat.gid(), stat.nlink(), stat.modified().unwrap(), content, link, attribute);
            facts.insert(path.strip_prefix(root).unwrap().to_owned(), format!("{all:?}"));
            folders.extend(stat.is_dir().then_some(path));
        }
    }
    facts
}

#[test]
fn node_every_kind_of_volume_and_file_comes_back_in_another_namespace() {
    let lab = Lab::node();
    let (ns, copy, class) = (lab.namespace("kinds"), unique("copy"), lab.storage_class());
    lab.patch(
        "namespaces",
        "",
        &ns,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    let shared = idle_pvc(lab, &ns, "shared", &class);
    plant_awkward_files(&shared);
    let any_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let (host, host_volume) = (lab.scratch(), unique("host"));
    fs::write(host.join("note"), "nobody mounts this").unwrap();
    lab.create(json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": host_volume},
        "spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": class, "hostPath": {"path": host}, "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}}},
    }));
    pvc(lab, &ns, "idle", &class, Some(&host_volume));
    let data = json!({"name": "data", "persistentVolumeClaim": {"claimName": "shared"}});
    lab.create(pod(&ns, "a", json!([data, {"name": "cache", "emptyDir": {}}])));
    let mut second = pod(&ns, "b", json!([data, {"name": "junk", "emptyDir": {}}]));
    second["metadata"]["annotations"] = json!({"backup.velero.io/backup-volumes-excludes": "junk"});
    lab.create(second);
    let ark = lab.ark_installed("");
    shell(lab, &ns, "a", "echo warm >/cache/entry");
    lab.wait_condition("pods", &ns, "b", "Ready");

    let backup = ark.backup("all", json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": true}));
    assert_phase(&backup, "Completed");
    assert_eq!(backup["status"]["volumes"], json!({"fileCopiesAttempted": 3, "fileCopiesCompleted": 3}));
    let (repository, by_restic) = (format!("plugins/ark/restic/{ns}"), lab.scratch());
    restic(&ark, &repository, "static-passw0rd", "check --read-data").ok();
    restic(&ark, &repository, "static-passw0rd", "restore latest --path /claims/shared --target").arg(&by_restic).ok();
    assert_eq!(survey(&by_restic), survey(&shared));

    lab.add_disk(&class);
    lab.add_disk(&class);
    assert_phase(&ark.restore("copy", json!({"backupName": "all", "namespaceMapping": {&ns: copy}})), "Completed");
    let restored = folder_of(lab, &copy, "shared");
    assert_ne!(restored, shared);
    assert_eq!(survey(&restored), survey(&shared));
    assert!(fs::metadata(restored.join("sparse")).unwrap().blocks() * 512 < 200_000);
    assert_eq!(read(folder_of(lab, &copy, "idle").join("note")), "nobody mounts this");
    assert_eq!(shell(lab, &copy, "a", "ls -A /cache; cat /cache/entry"), "entry\nwarm");

    // Far more than a mover can read before the cancel arrives.
    fs::File::create(shared.join("vast")).unwrap().set_len(1 << 40).unwrap();
    ark.create("Backup", "endless", json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": true}));
    lab.wait_for("backups", &ark.ns, "endless", |backup| {
        backup["status"]["progress"]["totalBytes"].as_u64() > Some(1 << 40)
    });
    ark.cli("backup cancel endless").ok();
    assert_phase(&ark.wait_final("backups", "endless"), "Cancelled");
    fs::remove_file(shared.join("vast")).unwrap();
    wait_until("only the first backup's snapshots to be left", || {
        ark.bucket.keys().iter().filter(|key| key.starts_with(&format!("{repository}/snapshots/"))).count() == 3
    });
    for namespace in [ns, copy] {
        assert_no_helpers(&ark, &namespace);
        lab.clear_namespace(&namespace);
    }
}

#[test]
fn node_an_encrypted_repository_is_incremental_verified_pruned_and_readable_with_the_key_alone() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, key) = (lab.namespace("sealed"), lab.storage_class(), lab.scratch().join("key"));
    lab.command("age-keygen", "-o").arg(&key).ok();
    let recipient = lab.command("age-keygen", "-y").arg(&key).ok().stdout.trim().to_owned();
    let encrypt = |encryption| {
        lab.patch("backupstoragelocations", &ark.ns, "default", json!({"spec": {"encryption": encryption}}))
    };
    encrypt(json!({"disabled": null, "recipients": [recipient]}));
    let folder = idle_pvc(lab, &ns, "data", &class);
    fs::write(folder.join("ledger"), "the original").unwrap();

    // Neither backup has the private key, and each reaches the PVC through a new pod.
    let spec = json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": true});
    let uploaded = |name: &str| {
        assert_phase(&ark.backup(name, spec.clone()), "Completed");
        let copies = lab.list("podvolumebackups", &ark.ns);
        let copy = copies.iter().find(|copy| copy["spec"]["tags"]["backup"] == name).unwrap();
        copy["status"]["incrementalBytes"].as_u64().unwrap_or_default()
    };
    assert!(uploaded("first") > 0);
    assert_eq!(uploaded("second"), 0);
    let repository = lab.list("backuprepositories", &ark.ns).remove(0);
    let path = repository["spec"]["resticIdentifier"].as_str().unwrap();
    let snapshots = || ark.bucket.keys().iter().filter(|key| key.starts_with(&format!("{path}/snapshots/"))).count();
    ark.cli("repo get").ok().says("Ready");
    ark.cli("backup delete first --confirm").ok();
    lab.wait_gone("backups", &ark.ns, "first");
    assert_eq!(snapshots(), 1);
    ark.runner("maintain", repository["metadata"]["name"].as_str().unwrap()).ok();

    let wrapped = ark.bucket.get(&format!("{}/password.age", path.rsplit_once('/').unwrap().0));
    let password = lab.command("age", "-d -i").arg(&key).stdin(wrapped).ok().stdout;
    assert_eq!(restic(&ark, path, &password, "dump latest /ledger").ok().stdout, "the original");

    // A new cluster has the private key, and no repository Secret.
    lab.delete("secrets", &ark.ns, "ark-repository-default");
    let metadata = json!({"namespace": ark.ns, "name": "identity"});
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": read(&key)}}));
    encrypt(json!({"identity": {"name": "identity", "key": "key"}}));
    fs::write(folder.join("ledger"), "changed since").unwrap();
    fs::write(folder.join("stray"), "").unwrap();
    assert_phase(&ark.restore("careful", json!({"backupName": "second"})), "Completed");
    assert_eq!(read(folder.join("ledger")), "changed since");
    assert_phase(
        &ark.restore("named", json!({"backupName": "second", "overwriteClaims": [format!("{ns}/data")]})),
        "Completed",
    );
    assert_eq!(read(folder.join("ledger")), "the original");
    assert!(!folder.join("stray").exists());

    ark.cli("backup verify second").ok();
    ark.bucket
        .keys()
        .iter()
        .filter(|key| key.starts_with(&format!("{path}/data/")))
        .for_each(|pack| ark.bucket.delete(pack));
    ark.cli("backup verify second").fails().says(&format!("PVC {ns}/data"));
}

pub(super) fn bucket_of(release: &str) -> Bucket {
    let (bucket, root) = (Bucket::create(), repo(&format!("tests/fixtures/{release}")));
    for path in survey(&root).into_keys().filter(|path| root.join(path).is_file()) {
        bucket.put(path.to_str().unwrap(), fs::read(root.join(&path)).unwrap());
    }
    bucket
}

/// Never regenerate this fixture: it stands for the backups that users already have.
#[test]
fn node_volume_data_of_format_1_is_restored() {
    let (lab, ark) = (Lab::node(), ark_with_processes(bucket_of("format-1-volumes")));
    let key = read(repo("tests/fixtures/format-1/test-only.key"));
    lab.patch("secrets", &ark.ns, "cloud-credentials", json!({"stringData": {"identity": key}}));
    let recipient = lab.command("age-keygen", "-y").stdin(key).ok().stdout.trim().to_owned();
    let encryption = json!({"disabled": null, "recipients": [recipient], "identity": {"name": "cloud-credentials", "key": "identity"}});
    let class = lab.storage_class();
    let labels = json!({"ark.heptio.com/plugin-config": "", "ark.heptio.com/change-storage-class": ""});
    let metadata = json!({"namespace": ark.ns, "name": "classes", "labels": labels});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"fixture": class}}));
    for name in ["plain", "encrypted"] {
        let (ns, folder) = (unique("old"), lab.add_disk(&class).path);
        assert_phase(&ark.restore(name, json!({"backupName": name, "namespaceMapping": {"ledger": ns}})), "Completed");
        let facts =
            |path: &str| fs::metadata(folder.join(path)).map(|it| (it.uid(), it.gid(), it.mode() & 0o7777)).unwrap();
        assert_eq!([facts(""), facts("orders/2026.csv")], [(999, 999, 0o750), (999, 998, 0o640)]);
        let rows: String = (1..=2000).map(|row| format!("{row}\n")).collect();
        assert_eq!(["latest", "twin", "a b.txt"].map(|path| read(folder.join(path))), [&rows, &rows, "hello\n"]);
        assert_eq!(xattr::get(folder.join("twin"), "user.origin").unwrap().unwrap(), b"till");
        assert!(folder.join("orders/empty").is_dir() && read(folder.join("sparse")) == "\0".repeat(1 << 20) + "end");
        lab.patch("backupstoragelocations", &ark.ns, "default", json!({"spec": {"encryption": encryption}}));
    }
    ark.cli("repo check --read-data").ok().says("are whole");
}
