//! Item actions, their operations, and plugins that crash or hang.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const SAVED_AS: &str = "example.com/saved-as";

impl Fixture {
    /// A ConfigMap that the example's actions apply to, with its Secret.
    fn add_document(&self, name: &str) -> PathBuf {
        self.add("ConfigMap", name, json!({"example.com/document": "yes"}));
        self.add("Secret", name, json!({}));
        fs::write(self.data.join(name), format!("text of {name}")).unwrap();
        self.data.join(name)
    }
}

/// Leaves out the Secrets, unless an action asks for them.
fn labelled() -> Value {
    json!({"labelSelector": {"matchLabels": {"example.com/document": "yes"}}})
}

fn process_saving(log: &str, document: &str) -> Pid {
    let (_, rest) = log.split_once(&format!("saving document {document} in process ")).unwrap();
    Pid::from_raw(rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()).unwrap()
}

#[test]
fn actions_change_objects_bring_others_along_and_clean_up() {
    let fixture = Fixture::new();
    let document = fixture.add_document("plan");
    fixture.add("Secret", "unrelated", json!({}));
    let log = fixture.runner("backup", "b", labelled()).ok().text();
    fixture
        .ark
        .cli("backup logs b --store")
        .arg(fixture.ark.bucket.url())
        .ok()
        .says("plugin example: saving document plan");
    fixture.ark.cli(&format!("backup cat b configmaps/{}/plan", fixture.ns)).ok().says("plan@b");
    let status = format!("/proc/{}/stat", process_saving(&log, "plan").as_raw_nonzero());
    wait_until("the plugin to end with its run", || fs::read_to_string(&status).map_or(true, |s| s.contains(") Z ")));

    fs::remove_file(&document).unwrap();
    fixture.restore_runner("preview", "b", json!({"dryRun": true})).1.ok().says("a dry run does not call plugin");
    assert!(!document.exists());

    let (copy, restore) = fixture.restore_runner("r", "b", labelled());
    restore.ok().says("operation plan of plugin example.com/documents has completed");
    assert_eq!(fs::read_to_string(&document).unwrap(), "text of plan");
    let (map, secrets) = (fixture.lab.get("configmaps", &copy, "plan"), fixture.lab.list("secrets", &copy));
    assert!(map["metadata"]["annotations"][SAVED_AS].is_null());
    let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    assert!(secrets.len() == 1 && version(&secrets[0]) < version(&map), "{secrets:?}");

    assert_eq!(fixture.files("plan@"), ["plan@b"]);
    fixture.runner("delete", "d", json!({"backupName": "b"})).ok();
    assert_eq!(fixture.files("plan@"), [""; 0]);
}

#[test]
fn a_run_waits_for_operations_and_cancels_those_it_gives_up_on() {
    let fixture = Fixture::new();
    let busy = fixture.add_document("plan").with_extension("busy");
    fs::write(&busy, "").unwrap();
    let mut backup = fixture.runner("backup", "b", labelled()).spawn();
    backup.wait_for_log("operation plan of plugin example.com/documents has started");
    fixture.lab.patch("configmaps", &fixture.ns, "plan", json!({"data": {"result": "written-meanwhile"}}));
    fs::remove_file(&busy).unwrap();
    let ended = backup.wait();
    assert!(ended.status.success(), "{ended}");
    fixture
        .ark
        .cli(&format!("backup cat b configmaps/{}/plan", fixture.ns))
        .ok()
        .says("written-meanwhile")
        .says("plan@b");

    fs::write(&busy, "").unwrap();
    let (_, restore) = fixture.restore_runner("r", "b", json!({"itemOperationTimeout": "1s"}));
    restore.fails().says("did not end within 1s (itemOperationTimeout): plan is busy");
    assert_eq!((phase(&fixture.ark.get("restores", "r")), busy.exists()), ("PartiallyFailed", false));

    fs::write(&busy, "").unwrap();
    let mut backup = fixture.runner("backup", "stopped", labelled()).spawn();
    backup.wait_for_log("has started");
    fixture.lab.patch("backups.ark.heptio.com", &fixture.ark.ns, "stopped", json!({"spec": {"cancel": true}}));
    backup.wait();
    assert_eq!((phase(&fixture.ark.get("backups", "stopped")), busy.exists()), ("Cancelled", false));
}

#[test]
fn an_error_a_crash_and_a_hang_each_fail_only_their_object() {
    let fixture = Fixture::new();
    for name in ["a-error", "b-crash", "c-hang"] {
        fs::remove_file(fixture.add_document(name)).unwrap();
    }
    fixture.add_document("d-fine");
    // Reading a pipe that nobody writes to never ends.
    Cmd::new("mkfifo", "b-crash c-hang").dir(&fixture.data).ok();
    let mut backup = fixture.runner("backup", "b", labelled()).env("ARK_PLUGIN_TIMEOUT", "10s").spawn();
    backup.wait_for_log("saving document b-crash in process");
    kill_process(process_saving(&backup.log(), "b-crash"), Signal::KILL).unwrap();
    backup.wait();

    let backup = fixture.ark.get("backups", "b");
    assert_eq!((phase(&backup), &backup["status"]["errors"]), ("PartiallyFailed", &json!(3)), "{}", backup["status"]);
    let causes = [("a-error", "No such file"), ("b-crash", "it ended (signal: 9"), ("c-hang", "within 10s")];
    for ((name, cause), problem) in causes.iter().zip(backup["status"]["problems"].as_array().unwrap()) {
        let problem = problem.as_str().unwrap();
        assert!([name, "plugin example.com/documents", cause].iter().all(|part| problem.contains(part)), "{problem}");
    }
    let saved = fixture.ark.cli("backup ls b").ok().says("d-fine");
    assert!(!saved.stdout.contains("c-hang"), "{saved}");
}

#[test]
fn a_deletion_does_not_begin_unless_its_actions_can_be_shown_the_archive() {
    let fixture = Fixture::new();
    fixture.runner("backup", "b", json!({})).ok();
    let bucket = &fixture.ark.bucket;
    bucket.delete(bucket.keys().iter().find(|key| key.ends_with("archive.tar.zst")).unwrap());
    let before = bucket.keys();
    fixture.runner("delete", "d", json!({"backupName": "b"})).fails().says("needs the archive");
    assert_eq!((phase(&fixture.ark.get("backups", "b")), bucket.keys()), ("Completed", before));
}
