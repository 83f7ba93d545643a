//! Restores onto volumes that refuse owners and other metadata. bindfs and mergerfs stand in for NFS and EFS.

use std::os::unix::fs::lchown;
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use super::permissions::tests::acl_for;
use super::progress::FileReport;
use super::restore::root_squash::AsUser;
use super::shell::probe::Probe;
use super::streamed::BusyBox;
use super::*;

const USER: u32 = 999;

/// A folder whose server has none of root's privileges, as if it squashed root.
struct Share(TempDir);

impl Share {
    /// Every user is the same to it, and it keeps no extended attributes.
    fn mount(flags: &str) -> Self {
        Self::served_by("+sys_admin", &format!("bindfs --create-as-mounter --xattr-none {flags}"))
    }

    fn telling_users_apart() -> Self {
        Self::served_by("+sys_admin,+setuid,+setgid", "mergerfs -o allow_other,use_ino,minfreespace=0")
    }

    fn served_by(capabilities: &str, server: &str) -> Self {
        let share = Self(TempDir::new().unwrap());
        for folder in [share.export(), share.path()] {
            fs::create_dir(&folder).and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o777))).unwrap();
        }
        let server = format!("--bounding-set=-all,{capabilities} --inh-caps=-all {server}");
        let mounted =
            Command::new("setpriv").args(server.split_whitespace()).args([share.export(), share.path()]).status();
        assert!(mounted.is_ok_and(|status| status.success()), "`{server}` fails; run `make test`");
        share
    }

    /// The folder on the server.
    fn export(&self) -> PathBuf {
        self.0.path().join("export")
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("mount")
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.path()).status().ok();
    }
}

/// As with the node tier, only CI insists on root.
fn can_mount() -> bool {
    let can = rustix::process::geteuid().is_root() && LocalPath::new("/dev/fuse").exists();
    let is_set = |name| std::env::var_os(name).is_some();
    assert!(can || !is_set("CI") || is_set("ARK_TEST_NO_NODE"), "CI must run this test, which needs root and FUSE");
    if !can {
        eprintln!("left out: this test needs root and FUSE");
    }
    can
}

/// The files of [`USER`], which all may read but for `db/table`. Root has one that the user never could.
fn volume() -> TempDir {
    let from = TempDir::new().unwrap();
    let at = |name: &str| from.path().join(name);
    ["db", "lost+found", "read-only"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
    for (name, length) in [("db/table", 9), ("large", 300_000), ("read-only/small", 9), ("roots", 9), ("with-acl", 9)] {
        fs::write(at(name), noise(length)).unwrap();
    }
    fs::hard_link(at("large"), at("twin")).unwrap();
    symlink("large", at("link")).and_then(|()| lchown(at("link"), Some(USER), Some(USER))).unwrap();
    mknodat(CWD, at("null"), FileType::CharacterDevice, Mode::RUSR, makedev(1, 3)).unwrap();
    for (name, owner, mode) in [
        ("", USER, 0o700),
        ("db", USER, 0o2755),
        ("db/table", USER, 0o600),
        ("large", USER, 0o6755),
        ("lost+found", 0, 0o700),
        ("read-only", USER, 0o555),
        ("read-only/small", USER, 0o4555),
        ("roots", 0, 0o600),
        ("with-acl", 0, 0o600),
    ] {
        lchown(at(name), Some(owner), Some(owner)).unwrap();
        fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
    }
    xattr::set(at("with-acl"), permissions::ACCESS_ACL, &acl_for(5, 0)).unwrap();
    xattr::set(at("db/table"), "user.checksum", b"1").unwrap();
    from
}

/// A mover's way to a folder, and a helper's.
fn both_ways() -> [fn(&LocalPath) -> Mount; 2] {
    [|folder| Mount::Local(folder.to_owned()), |folder| BusyBox::new().mount(folder)]
}

async fn fill(repository: &Restic, snapshot: &NewSnapshot, mount: Mount, uid: Option<u32>) -> FileReport {
    let (progress, workload) = (Arc::<Progress>::default(), Workload { uid, ..Workload::default() });
    let load = RestoreOptions {
        snapshot: snapshot.id.clone(),
        mount,
        existing_files: Replace,
        sparse: true,
        workload,
        only: Vec::new(),
    };
    repository.restore(load, progress.clone(), Box::pin(ready(Ok(())))).await.unwrap();
    progress.report()
}

/// Of every entry but the device, which no share takes.
fn contents(root: &LocalPath) -> BTreeMap<PathBuf, Vec<u8>> {
    facts(root).into_iter().filter(|(path, _)| path != "null").map(|(path, facts)| (path, facts.content)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_that_maps_everybody_to_one_user_gets_the_data_and_one_warning() {
    if !can_mount() {
        return;
    }
    let (from, repository) = (volume(), repository(&Arc::default()).await);
    let snapshot = save(&repository, from.path()).await.unwrap();
    for mount in both_ways() {
        let share = Share::mount(&format!("--mirror={USER}"));
        // The second time there are files to delete, some in a read-only folder.
        for _ in 0..2 {
            let report = fill(&repository, &snapshot, mount(&share.path()), Some(USER)).await;
            assert_eq!((report.named, &report.losses.unchecked), (vec![], &None));
            assert!(contents(&share.export()) == contents(from.path()));
            let warning = report.losses.warning();
            for part in [
                "owners or groups (",
                r#"ACLs ("with-acl"), extended attributes ("db/table"), devices or pipes ("null"): "#,
            ] {
                assert!(warning.contains(part), "{warning}");
            }
        }
        let stat = |name| fs::metadata(share.export().join(name)).unwrap();
        let modes = ["", "db", "large", "read-only/small", "with-acl"].map(|name| stat(name).mode() & 0o7777);
        assert_eq!(modes, [0o777, 0o755, 0o755, 0o555, 0o600], "nobody gains a right, and the top stays open");
        assert_eq!(
            (stat("twin").nlink(), stat("large").mtime()),
            (2, fs::metadata(from.path().join("large")).unwrap().mtime())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_that_squashes_root_fails_only_a_workload_that_it_locks_out() {
    if !can_mount() {
        return;
    }
    let (from, repository) = (volume(), repository(&Arc::default()).await);
    let private = save(&repository, from.path()).await.unwrap();
    fs::set_permissions(from.path().join("db/table"), Permissions::from_mode(0o644)).unwrap();
    let public = save(&repository, from.path()).await.unwrap();
    for mount in both_ways() {
        // It exports a whole disk, whose `lost+found` is closed to its clients.
        let share = Share::mount("");
        let lost = share.export().join("lost+found");
        fs::create_dir(&lost).and_then(|()| lchown(&lost, Some(1), None)).unwrap();
        fs::set_permissions(&lost, Permissions::from_mode(0o700)).unwrap();
        for (snapshot, uid, is_locked_out) in [
            (&private, Some(USER), true),
            (&private, None, true),
            (&private, Some(0), false),
            (&public, Some(USER), false),
        ] {
            let FileReport { named, losses, .. } = fill(&repository, snapshot, mount(&share.path()), uid).await;
            assert_eq!((named.len(), losses.unchecked), (usize::from(is_locked_out), None), "{uid:?}: {named:?}");
            assert!(
                named.iter().all(|line| line.starts_with(r#""db/table": "#) && line.contains("user 999 cannot read"))
            );
            assert!(contents(&share.export()) == contents(from.path()));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn modes_and_hard_links_are_counted_whether_a_share_refuses_or_ignores_them() {
    if !can_mount() {
        return;
    }
    let (from, repository) = (volume(), repository(&Arc::default()).await);
    fs::hard_link(from.path().join("large"), from.path().join("lost+found/twin")).unwrap();
    let snapshot = save(&repository, from.path()).await.unwrap();
    for (mount, answer) in both_ways().into_iter().flat_map(|mount| [(mount, "deny"), (mount, "ignore")]) {
        let share = Share::mount(&format!("--mirror={USER} --chown-{answer} --chgrp-{answer} --chmod-{answer}"));
        // No link leads out of another file system.
        let other = share.export().join("lost+found");
        fs::create_dir(&other).unwrap();
        assert!(Command::new("mount").args(["-t", "tmpfs", "tmpfs"]).arg(&other).status().unwrap().success());
        let report = fill(&repository, &snapshot, mount(&share.path()), Some(USER)).await;
        let (found, is_setuid) =
            (contents(&share.export()), facts(&share.export()).values().any(|it| it.mode & 0o6000 != 0));
        Command::new("umount").arg("--lazy").arg(&other).status().unwrap();
        let warning = report.losses.warning();
        assert!(report.named.is_empty() && found == contents(from.path()) && !is_setuid, "{report:?}");
        assert!(
            ["owners or groups (", "modes (", "hard links ("].iter().all(|part| warning.contains(part)),
            "{warning}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_workloads_user_writes_to_a_share_that_squashes_only_root() {
    if !can_mount() {
        return;
    }
    let (from, repository) = (TempDir::new().unwrap(), repository(&Arc::default()).await);
    let make = |root: &LocalPath, entries: &[(&str, u32)]| {
        for (name, mode) in entries {
            let path = root.join(name);
            if mode & 0o100 == 0 { fs::write(&path, name) } else { fs::create_dir_all(&path) }.unwrap();
            lchown(&path, Some(USER), Some(0)).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(*mode)).unwrap();
        }
    };
    make(from.path(), &[("", 0o755), ("db", 0o700), ("db/table", 0o600), ("uploads", 0o755), ("uploads/a", 0o644)]);
    let snapshot = save(&repository, from.path()).await.unwrap();
    for mount in both_ways() {
        for (top, uid) in [(0o777, Some(USER)), (0o755, None), (0o700, Some(USER))] {
            let share = Share::telling_users_apart();
            make(&share.export(), &[("", top), ("db", 0o700), ("db/old", 0o600)]);
            let report = fill(&repository, &snapshot, mount(&share.path()), uid).await;
            assert_eq!((report.named, report.losses.warning()), (Vec::new(), String::new()), "{top:o}");
            assert_same_files(from.path(), &share.export());
            assert_eq!(fs::metadata(share.export().join("db/table")).unwrap().uid(), USER);
        }
    }
}

#[test]
fn a_folder_that_a_helper_may_enter_and_not_list_does_not_pass_for_empty() {
    if !can_mount() {
        return;
    }
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o711)).unwrap();
    let shell = Shell { exec: Arc::new(AsUser(BusyBox::new(), USER)), folder: folder.path().display().to_string() };
    let error = Probe::take(&shell, &CancellationToken::new()).err().unwrap().to_string();
    assert!(error.contains("Permission denied"), "{error}");
}
