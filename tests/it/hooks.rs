//! Hooks in real pods. Each hook appends a word to `/tmp/trace`, which shows what ran and in which order.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::backup::{assert_ended, stored_log};
use crate::support::*;

const PENDING_HOOKS: &str = "ark.heptio.com/owed-hooks";
/// Holds a backup between its pre and post hooks until the test lets it go.
const BLOCKING_HOOK: &str = "echo pre >>/tmp/trace; until [ -e /tmp/go ]; do sleep 0.1; done";

struct App {
    ark: Ark,
    ns: String,
}

impl App {
    fn start(annotations: Value) -> Self {
        let ark = Lab::node().ark();
        let ns = ark.lab.namespace("hooked");
        let container = |name: &str| json!({"name": name, "image": "localhost/busybox:lab"});
        let mut sidecar = container("side");
        sidecar["restartPolicy"] = "Always".into();
        ark.lab.create(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db", "namespace": ns, "annotations": annotations},
            "spec": {"containers": [container("db")], "initContainers": [sidecar], "terminationGracePeriodSeconds": 0},
        }));
        ark.lab.wait_condition("pods", &ns, "db", "Ready");
        Self { ark, ns }
    }

    fn sh(&self, script: &str) -> String {
        self.ark.lab.kubectl(&format!("exec -n {} db -c db -- sh -c", self.ns)).arg(script).ok().text()
    }

    /// The words written since the last call.
    fn take_trace(&self) -> String {
        self.sh("touch /tmp/trace; xargs </tmp/trace; rm /tmp/trace").trim().to_owned()
    }

    fn spec(&self, pre: &[Value]) -> Value {
        let set = json!({"name": "freeze", "pre": pre, "post": [exec("echo post >>/tmp/trace", json!({}))]});
        json!({"includedNamespaces": [self.ns], "includedResources": ["pods"], "hooks": {"resources": [set]}})
    }

    /// A runner that is inside its pre hook.
    fn held(&self, name: &str) -> Process {
        self.ark.create("Backup", name, self.spec(&[exec(BLOCKING_HOOK, json!({"timeout": "5m"}))]));
        let runner = self.ark.runner("backup", name).env("ARK_HEARTBEAT_PERIOD", "2s").spawn();
        wait_until("the pre hook", || self.sh("cat /tmp/trace 2>/dev/null || true").contains("pre"));
        runner
    }

    fn has_pending_hooks(&self) -> bool {
        self.ark.lab.get("pods", &self.ns, "db")["metadata"].to_string().contains(PENDING_HOOKS)
    }
}

fn exec(script: &str, mut more: Value) -> Value {
    more["command"] = json!(["sh", "-c", script]);
    json!({"exec": more})
}

#[test]
fn node_post_hooks_run_after_success_failure_and_timeout() {
    let app = App::start(json!({}));
    let second = exec("echo second >>/tmp/trace", json!({}));

    let mut hooks = [exec("echo pre >>/tmp/trace; echo said; echo moaned >&2", json!({})), json!({}), json!({})];
    hooks[1] = json!({"exec": {"command": ["echo", "$HOME; `id`"]}});
    hooks[2] = exec("seq 100000", json!({"container": "side"}));
    assert_ended(&app.ark.backup("good", app.spec(&hooks)), "Completed", &["\"hooksAttempted\":4"]);
    assert_eq!(app.take_trace(), "pre post");
    let log = stored_log(&app.ark, "good");
    assert!(["said", "moaned", "$HOME; `id`"].iter().all(|text| log.contains(text)), "{log}");

    let backup = app.ark.backup("failed", app.spec(&[exec("exit 7", json!({})), second.clone()]));
    assert_ended(&backup, "PartiallyFailed", &["exit code 7"]);
    assert_eq!(app.take_trace(), "post");

    let slow = exec("(sleep 4321 &); sleep 4321 & wait", json!({"timeout": "3s", "onError": "Continue"}));
    assert_ended(
        &app.ark.backup("slow", app.spec(&[slow, second])),
        "PartiallyFailed",
        &["timed out after 3s, and was killed"],
    );
    assert_eq!(app.take_trace(), "second post");
    assert!(!app.sh("ps -o args").contains("sleep 4321") && !app.has_pending_hooks());
}

#[test]
fn node_a_dry_run_names_the_hooks_and_runs_none() {
    let hook = r#"["sh","-c","echo pre >>/tmp/trace"]"#;
    let app = App::start(json!({"pre.hook.backup.ark.heptio.com/command": hook}));
    let planned = app.ark.cli(&format!("backup create plan --dry-run --include-namespaces {}", app.ns)).ok();
    planned.says("pods: 1").says("pre hook in pods/").says("echo pre");
    assert_eq!(app.take_trace(), "");
    assert!(app.ark.lab.list("backups.ark.heptio.com", &app.ark.ns).is_empty());
    app.ark.cli("backup create plan --dry-run --storage-location none").fails().says("does not exist");

    let annotate = |annotations: Value| {
        app.ark.lab.patch("pods", &app.ns, "db", json!({"metadata": {"annotations": annotations}}));
        app.ark.cli(&format!("backup create plan --dry-run --include-namespaces {}", app.ns))
    };
    annotate(json!({"backup.ark.heptio.com/dump-command": "echo rows"})).ok().says("dump").says("1 volume");
    let both = annotate(
        json!({"backup.ark.heptio.com/dump-command": "[echo]", "pre.hook.backup.ark.heptio.com/timeout": "soon"}),
    )
    .fails();
    both.says("its hooks were not run").says("its data was not saved").says("PartiallyFailed, with 2 errors");
}

#[test]
fn node_post_hooks_run_after_a_cancel_a_deletion_and_a_signal() {
    let app = App::start(json!({}));
    let backups = "backups.ark.heptio.com";
    let stop = |name: &str, how: &dyn Fn(&Process)| {
        let mut runner = app.held(name);
        how(&runner);
        assert_eq!(runner.wait().status.code(), Some(1));
        assert_eq!((&*app.take_trace(), app.has_pending_hooks()), ("pre post", false), "{name}");
        app.ark.lab.find(backups, &app.ark.ns, name).map(|backup| phase(&backup).to_owned())
    };
    let cancel =
        |_: &Process| drop(app.ark.lab.patch(backups, &app.ark.ns, "cancel", json!({"spec": {"cancel": true}})));
    assert_eq!(stop("cancel", &cancel).as_deref(), Some("Cancelled"));
    assert_eq!(stop("delete", &|_| app.ark.lab.delete(backups, &app.ark.ns, "delete")), None);
    assert_eq!(stop("ctrl-c", &|runner| runner.signal(Signal::INT)).as_deref(), Some("Cancelled"));
    assert_eq!(stop("term", &|runner| runner.signal(Signal::TERM)).as_deref(), Some("Failed"));
    assert_eq!(app.ark.bucket.keys(), [""; 0]);
}

#[test]
fn node_post_hooks_run_after_the_runner_is_killed() {
    let app = App::start(json!({}));
    let runner = app.held("killed");
    app.ark.runner("finalize", "killed").fails().says("heartbeat");
    drop(runner);
    assert!(app.has_pending_hooks());
    app.ark.runner("finalize", "killed").env("ARK_FAILURE_REASON", "it ran out of memory").ok();
    assert_ended(&app.ark.get("backups", "killed"), "Failed", &["it ran out of memory"]);
    assert_eq!((&*app.take_trace(), app.has_pending_hooks(), app.ark.bucket.keys().len()), ("pre post", false, 0));

    // With no controller to finalize it, the next backup thaws the pod before it freezes it again.
    drop(app.held("unnoticed"));
    let next = app.ark.backup("next", app.spec(&[exec("echo again >>/tmp/trace", json!({}))]));
    assert_ended(&next, "Completed", &["backup unnoticed died"]);
    assert_eq!(app.take_trace(), "pre post again post");
}

#[test]
fn node_two_backups_never_thaw_a_pod_under_each_other() {
    let app = App::start(json!({}));
    let mut first = app.held("first");
    app.ark.create("Backup", "second", app.spec(&[exec("echo again >>/tmp/trace", json!({}))]));
    let mut second = app.ark.runner("backup", "second").spawn();
    second.wait_for_log("waiting for backup first");
    app.sh("touch /tmp/go");
    assert!(first.wait().status.success() && second.wait().status.success());
    assert_eq!(app.take_trace(), "pre post again post");
}

#[test]
fn node_a_pod_whose_annotation_was_removed_is_thawed_all_the_same() {
    let app = App::start(json!({}));
    let mut runner = app.held("robbed");
    app.ark.lab.patch("pods", &app.ns, "db", json!({"metadata": {"annotations": {PENDING_HOOKS: null}}}));
    app.sh("touch /tmp/go");
    runner.wait();
    assert_ended(&app.ark.get("backups", "robbed"), "PartiallyFailed", &["may not be consistent"]);
    assert_eq!(app.take_trace(), "pre post");
}

#[test]
fn node_restore_hooks_run_in_order_and_their_failures_count() {
    let app = App::start(json!({
        "pre.hook.backup.ark.heptio.com/command": r#"["sh", "-c", "echo annotated >>/tmp/trace"]"#,
        "init.hook.restore.velero.io/container-image": "localhost/busybox:lab",
        "init.hook.restore.velero.io/command": "true",
    }));
    assert_ended(&app.ark.backup("b", app.spec(&[exec("exit 1", json!({}))])), "Completed", &[]);
    assert_eq!(app.take_trace(), "annotated post");

    let copy = App { ns: unique("copy"), ark: app.ark };
    let hooks = [
        exec("echo one >>/tmp/trace; exit 3", json!({"waitForReady": true})),
        exec("echo two >>/tmp/trace; exit 4", json!({"onError": "Fail"})),
        exec("echo three >>/tmp/trace", json!({})),
    ];
    let set = json!({"name": "load", "includedNamespaces": [copy.ns], "postHooks": hooks});
    let spec = json!({"backupName": "b", "namespaceMapping": {app.ns: copy.ns}, "hooks": {"resources": [set]}});
    assert_ended(&copy.ark.restore("r", spec), "PartiallyFailed", &["exit code 3", "exit code 4", "were not run"]);
    assert_eq!(copy.take_trace(), "one two");
    let init = &copy.ark.lab.get("pods", &copy.ns, "db")["status"]["initContainerStatuses"][0];
    assert_eq!((&init["name"], &init["state"]["terminated"]["exitCode"]), (&json!("ark-restore-init"), &json!(0)));
}
