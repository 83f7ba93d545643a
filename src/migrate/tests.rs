use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::survey::Kind::{self, *};
use super::*;

const KEY: &str = "aws_secret_access_key = hunter2";

fn survey(namespace: &str, objects: Vec<(Kind, Value)>) -> Survey {
    let mut survey = Survey { namespace: namespace.to_owned(), ..Survey::default() };
    for (kind, object) in objects {
        survey.objects.entry(kind).or_default().push(serde_json::from_value(object).unwrap());
    }
    survey
}

fn plan(velero: Vec<(Kind, Value)>, ark: Vec<(Kind, Value)>) -> Plan {
    Plan::new(&survey("velero", velero), &survey("ark", ark), &[])
}

fn with_spec(kind: Kind, name: &str, spec: Value) -> (Kind, Value) {
    (kind, json!({"metadata": {"name": name}, "spec": spec}))
}

fn secret(name: &str, key: &str, value: &str) -> (Kind, Value) {
    let metadata = json!({"name": name, "annotations": {"original": value}});
    (Secret, json!({"metadata": metadata, "data": {key: BASE64_STANDARD.encode(value)}}))
}

fn location(name: &str, bucket: &str, more: Value) -> (Kind, Value) {
    let mut spec = json!({"provider": "aws", "objectStorage": {"bucket": bucket}, "accessMode": "ReadWrite"});
    json_patch::merge(&mut spec, &more);
    with_spec(BackupStorageLocation, name, spec)
}

fn schedule(name: &str, template: Value) -> (Kind, Value) {
    with_spec(Schedule, name, json!({"schedule": "0 3 * * *", "template": template}))
}

/// As a Helm chart lays it out: the keys are in a Secret named after the release.
fn server(args: &[&str], env: Value) -> (Kind, Value) {
    let container = json!({
        "name": "velero", "command": ["/velero"], "args": ([&["server"], args].concat()), "env": env,
        "volumeMounts": [{"name": "keys", "mountPath": "/credentials"}],
    });
    let pod = json!({
        "containers": [container],
        "initContainers": [{"image": "velero/velero-plugin-for-aws:v1"}, {"image": "example.com/extra:2"}],
        "volumes": [{"name": "keys", "secret": {"secretName": "release"}}],
    });
    with_spec(Deployment, "velero", json!({"template": {"spec": pod}}))
}

fn step<'a>(plan: &'a Plan, kind: Kind, name: &str) -> &'a Step {
    let found = plan.steps.iter().find(|step| step.kind == kind && step.name == name);
    found.unwrap_or_else(|| panic!("no {kind:?} {name} in {}", json!(plan)))
}

fn object(step: &Step) -> Value {
    json!(step.object)
}

fn usual() -> Vec<(Kind, Value)> {
    let flags =
        ["--default-backup-ttl", "48h", "--default-volumes-to-fs-backup", "--item-block-worker-count=7", "--features="];
    vec![
        server(&flags, json!([{"name": "TZ", "value": "Asia/Tokyo"}])),
        secret("release", "cloud", KEY),
        secret("unrelated", "token", "x"),
        secret("velero-repo-credentials", "repository-password", "hunter3"),
        location("default", "old", json!({"default": true, "config": {"checksumAlgorithm": "CRC32"}})),
        schedule("daily", json!({"ttl": "0s", "hooks": {}, "includedNamespaces": null})),
    ]
}

#[test]
fn the_servers_keys_and_defaults_move_into_the_objects() {
    let plan = plan(usual(), vec![]);
    let names: Vec<_> = plan.steps.iter().map(|step| step.name.as_str()).collect();
    assert_eq!(names, ["release", "velero-repo-credentials", "ark-restic-credentials", "default", "daily"]);
    let spec = json!({
        "provider": "aws", "objectStorage": {"bucket": "old"}, "default": true, "encryption": {"disabled": true},
        "credential": {"name": "release", "key": "cloud"}, "config": {"checksumAlgorithm": "SHA256"},
    });
    assert_eq!(object(step(&plan, BackupStorageLocation, "default"))["spec"], spec);
    let template = json!({"ttl": "48h0m0s", "defaultVolumesToFsBackup": true, "snapshotMoveData": false, "storageLocation": "default"});
    let spec = json!({"schedule": "0 3 * * *", "timeZone": "Asia/Tokyo", "paused": true, "template": template});
    assert_eq!(object(step(&plan, Schedule, "daily"))["spec"], spec);
    let notes = plan.notes.join("\n");
    for said in
        ["ark install --default-backup-ttl=48h", "counterpart: --item-block-worker-count.", "add example.com/extra:2"]
    {
        assert!(notes.contains(said), "{notes}");
    }
    assert!(!notes.contains("plugin-for-aws"), "{notes}");
}

#[test]
fn a_printed_plan_holds_no_secret() {
    let mut velero = usual();
    velero.push(location("leaky", "b", json!({"config": {"s3Url": "https://me:hunter4@example.com"}})));
    velero.push(location("typo", "b", json!({"accessMode": "hunter5"})));
    let hook = json!({"name": "h", "pre": [{"exec": {"command": ["mysql", "-phunter6"]}}]});
    velero.push(schedule("hooked", json!({"hooks": {"resources": [hook]}})));
    let plan = plan(velero, vec![]);
    assert_eq!((plan.count(Action::Create), plan.count(Action::LeaveOut)), (6, 2));
    let printed = json!(plan).to_string();
    assert!(!printed.contains("hunter") && !printed.contains(&BASE64_STANDARD.encode(KEY)), "{printed}");
    assert!(!object(step(&plan, Secret, "release")).to_string().contains("hunter"));
}

#[test]
fn what_ark_has_is_never_replaced_and_references_follow_a_new_name() {
    let ark = vec![secret("release", "cloud", "other"), location("default", "new", json!({"default": true}))];
    let plan = plan(usual(), ark);
    let spec = &object(step(&plan, BackupStorageLocation, "velero-default"))["spec"];
    assert_eq!((&spec["credential"]["name"], &spec["default"]), (&json!("velero-release"), &Value::Null));
    assert_eq!(object(step(&plan, Schedule, "daily"))["spec"]["template"]["storageLocation"], "velero-default");
}

#[test]
fn a_second_plan_creates_nothing_even_after_a_key_was_rotated() {
    let applied = || plan(usual(), vec![]).steps.into_iter().map(|step| (step.kind, object(&step))).collect();
    let again = plan(usual(), applied());
    assert!(again.steps.iter().all(|step| step.action == Action::Keep && step.remarks.is_empty()), "{}", json!(again));

    let mut rotated = usual();
    rotated[1] = secret("release", "cloud", "new");
    let again = plan(rotated, applied());
    assert_eq!(again.count(Action::Keep), again.steps.len());
    assert!(step(&again, Secret, "release").remarks[0].contains("has changed"));
}

#[test]
fn what_cannot_be_carried_whole_is_left_out_with_the_reason() {
    let policy = json!({"metadata": {"name": "rules"}, "data": {"p": "version: v9\nvolumePolicies: []"}});
    let mut velero = usual();
    velero.extend([
        (ConfigMap, policy),
        location("keyless", "b", json!({"credential": {"name": "gone", "key": "k"}})),
        location("odd", "b", json!({"credential": {"name": "unrelated", "key": "token"}, "config": {"speed": "9"}})),
        schedule("future", json!({"hooks": {"resources": [{"name": "h", "during": ["x"]}]}})),
        schedule("homeless", json!({"storageLocation": "keyless"})),
        schedule("ruled", json!({"resourcePolicy": {"kind": "configmap", "name": "rules"}})),
        schedule("moved", json!({"datamover": "acme"})),
    ]);
    let plan = plan(velero, vec![schedule("daily", json!({}))]);
    for (kind, name, reason) in [
        (ConfigMap, "rules", "v9"),
        (BackupStorageLocation, "keyless", "Secret gone does not exist"),
        (BackupStorageLocation, "odd", "\"speed\""),
        (Schedule, "future", "spec.template.hooks.resources[0].during"),
        (Schedule, "homeless", "keyless, which is left out"),
        (Schedule, "ruled", "rules, which is left out"),
        (Schedule, "moved", "datamover"),
        (Schedule, "daily", "another Schedule named daily"),
    ] {
        let step = step(&plan, kind, name);
        assert!(step.action == Action::LeaveOut && step.remarks[0].contains(reason), "{}", json!(step));
    }
    assert!(plan.steps.iter().all(|step| step.name != "unrelated"));
}

#[test]
fn a_pods_identity_is_used_only_where_velero_had_no_keys() {
    let first = |env| plan(vec![server(&[], env), location("default", "b", json!({}))], vec![]).steps.remove(0);
    assert_eq!(object(&first(json!([])))["spec"]["config"]["useAmbientIdentity"], "true");
    for variable in ["AWS_SECRET_ACCESS_KEY", "AWS_SHARED_CREDENTIALS_FILE"] {
        assert_eq!(first(json!([{"name": variable, "value": "/vault/keys"}])).action, Action::LeaveOut);
    }
}

#[test]
fn a_plugins_store_keeps_its_way_to_the_keys() {
    let store = location("default", "b", json!({"provider": "alibabacloud", "config": {"network": "internal"}}));
    let plan = plan(vec![secret("cloud-credentials", "cloud", KEY), store], vec![]);
    let spec = &object(step(&plan, BackupStorageLocation, "default"))["spec"];
    assert_eq!((&spec["provider"], &spec["credential"]), (&json!("velero.io/alibabacloud"), &Value::Null));
    assert_eq!(step(&plan, Secret, "cloud-credentials").action, Action::Create);
}

#[test]
fn a_schedule_that_was_paused_is_not_switched_on() {
    let mut velero = usual();
    velero.push(with_spec(Schedule, "off", json!({"schedule": "@daily", "paused": true})));
    let velero = survey("velero", velero);
    let pending = switch::pending(&velero, &Plan::new(&velero, &survey("ark", vec![]), &[]));
    assert_eq!(pending, [switch::Handover { schedule: "daily".into(), location: "default".into() }]);
}
