//! Shares that squash root. bindfs and mergerfs stand in for the NFS server.

use std::os::unix::fs::chown;

use tempfile::TempDir;

use super::*;

/// The mount of a PersistentVolume whose server has none of root's privileges.
struct Share(PathBuf);

impl Share {
    /// Every user is the same to it, and it keeps no extended attributes.
    fn mount(lab: &Lab, class: &str) -> Self {
        let (export, path) = (open_folder(lab), lab.add_disk(class).path);
        let server = "--bounding-set=-all,+sys_admin --inh-caps=-all bindfs --create-as-mounter --xattr-none";
        lab.command("setpriv", server).args([&export, &path]).ok();
        Self(path)
    }

    /// It tells the other users apart, and only 999 may write to it. Also gives the folder that it serves.
    ///
    /// mergerfs shows a folder that is closed to a user as empty. So the tests close only files, and the folder lies
    /// outside the lab's own.
    fn of_user_999(lab: &Lab, path: PathBuf) -> (Self, TempDir) {
        let export = TempDir::new_in("/tmp").unwrap();
        fs::set_permissions(&export, fs::Permissions::from_mode(0o755)).unwrap();
        chown(&export, Some(999), Some(999)).unwrap();
        let server = "--bounding-set=-all,+sys_admin,+setuid,+setgid --inh-caps=-all mergerfs";
        lab.command("setpriv", &format!("{server} -o allow_other,use_ino,minfreespace=0"))
            .args([export.path(), &path])
            .ok();
        (Self(path), export)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        Cmd::new("umount", "--lazy").arg(&self.0).run();
    }
}

/// Saves two PVCs and restores each onto a share. Their pods run as 999, who does not own the files but is in their group.
fn restores_what_the_workload_can_read(lab: &Lab, ark: impl Fn(&str) -> Cmd) {
    let (ns, copy, content) = (lab.namespace("share"), unique("copy"), noise(300_000));
    let shares = [("public", 0o644), ("private", 0o640)].map(|(name, mode)| {
        let class = lab.storage_class();
        let table = idle_pvc(lab, &ns, name, &class).join("table");
        fs::write(&table, &content).and_then(|()| chown(&table, Some(70), Some(71))).unwrap();
        fs::set_permissions(&table, fs::Permissions::from_mode(mode)).unwrap();
        let mut app = pod(&ns, name, json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]));
        app["spec"]["securityContext"]["supplementalGroups"] = json!([71]);
        app["spec"]["securityContext"]["runAsGroup"] = json!(999);
        lab.create(app);
        Share::mount(lab, &class)
    });
    let sums = ["public", "private"].map(|name| shell(lab, &ns, name, "md5sum /data/table"));
    ark(&format!("backup create b --include-namespaces {ns}")).ok();

    let restored = ark(&format!("restore create --from-backup b --namespace-mappings {ns}:{copy}")).fails();
    let restored = restored.says("PartiallyFailed").says("user 999 cannot read it").says("held back");
    let count = |words: &str| restored.text().matches(words).count();
    assert_eq!(count(r#"could not restore owners or groups ("table")"#), 2, "{restored}");
    assert_eq!(
        (count(r#"cannot restore "table": its content is back"#), count("check that the workload")),
        (1, 0),
        "{restored}"
    );
    assert!(shares.iter().all(|share| fs::read(share.0.join("table")).unwrap() == content));
    assert_eq!(shell(lab, &copy, "public", "md5sum /data/table"), sums[0]);
    assert!(lab.list("pods", &copy).iter().all(|pod| pod["metadata"]["name"] != "private"));
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_a_mover_fills_a_share_that_squashes_root_and_fails_only_if_the_workload_cannot_read_it() {
    let ark = Lab::node().ark_installed("");
    restores_what_the_workload_can_read(Lab::node(), |words| ark.cli(words).arg("--wait"));
}

#[test]
fn node_direct_mode_fills_a_share_that_squashes_root_and_fails_only_if_the_workload_cannot_read_it() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    restores_what_the_workload_can_read(lab, |words| lab.cli(words).arg("--store").arg(&store));
}

/// Root can neither read the file nor write to the new share, and the workload's user can do both.
fn works_as_the_workload_where_root_is_denied(lab: &Lab, ark: impl Fn(&str) -> Cmd) {
    let (ns, copy, class, content) = (lab.namespace("share"), unique("copy"), lab.storage_class(), noise(300_000));
    let (_old, export) = Share::of_user_999(lab, idle_pvc(lab, &ns, "data", &class));
    for (name, mode) in [("private", 0o600), ("public", 0o644)] {
        let file = export.path().join(name);
        fs::write(&file, &content).and_then(|()| chown(&file, Some(999), Some(999))).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
    }
    let mut app = pod(&ns, "app", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    app["spec"]["securityContext"]["runAsGroup"] = json!(999);
    lab.create(app);
    let files = |namespace| shell(lab, namespace, "app", "cd /data; stat -c '%n %u %g %a' *; md5sum *");
    let saved = files(&ns);

    ark(&format!("backup create b --include-namespaces {ns}")).ok().says("585.94 KiB of volume data");
    assert!(lab.get("pods", &ns, "app")["spec"]["ephemeralContainers"].is_null());
    let _new = Share::of_user_999(lab, lab.add_disk(&class).path);
    ark(&format!("restore create --from-backup b --namespace-mappings {ns}:{copy}"))
        .ok()
        .says("585.94 KiB of volume data");
    assert_eq!(files(&copy), saved);
    [&ns, &copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_the_server_works_as_the_workload_on_a_share_that_denies_root() {
    let ark = Lab::node().ark_installed("--helper-image localhost/busybox:lab");
    works_as_the_workload_where_root_is_denied(Lab::node(), |words| ark.cli(words).arg("--wait"));
}

#[test]
fn node_direct_mode_works_as_the_workload_on_a_share_that_denies_root() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    works_as_the_workload_where_root_is_denied(lab, |words| lab.cli(words).arg("--store").arg(&store));
}
