//! Taking the lease, defaults, the frozen spec, and the library.

use super::*;

#[test]
fn of_several_runners_exactly_one_runs_a_backup() {
    let ark = Lab::shared().ark();
    ark.create("Backup", "raced", json!({"includedNamespaces": [ark.ns], "includedResources": ["configmaps"]}));
    let runners: Vec<_> = (0..4).map(|_| ark.runner("backup", "raced").spawn()).collect();
    let mut codes: Vec<_> = runners.into_iter().map(|mut runner| runner.wait().status.code()).collect();
    codes.sort();
    assert_eq!(codes, [Some(0), Some(3), Some(3), Some(3)]);

    let backup = ark.get("backups", "raced");
    assert_ended(&backup, "Completed", &["\"version\":1"]);
    assert_eq!((&backup["spec"]["ttl"], &backup["spec"]["storageLocation"]), (&json!("720h0m0s"), &json!("default")));
    ark.lab
        .kubectl(&format!("wait -n {} --for=condition=Completed --timeout=0 backups.ark.heptio.com/raced", ark.ns))
        .ok();

    ark.runner("backup", "absent").fails().says("there is no backup");
    ark.lab.runner("backup raced").fails().says("heptio-ark/nightly");
}

#[test]
fn the_api_server_freezes_a_started_spec_and_explains_a_bad_duration() {
    let ark = Lab::shared().ark();
    ark.create("Backup", "frozen", json!({"includedNamespaces": ["a"]}));
    let patch = |spec: Value| {
        let command = ark.lab.kubectl(&format!("patch -n {} backups.ark.heptio.com frozen --type=merge -p", ark.ns));
        command.arg(json!({"spec": spec}).to_string())
    };
    patch(json!({"ttl": "30d"})).fails().says("the largest unit is h");
    patch(json!({"ttl": "1h"})).ok();
    ark.lab.patch_status("backups.ark.heptio.com", &ark.ns, "frozen", json!({"phase": "InProgress"}));
    patch(json!({"ttl": null})).fails().says("spec.ttl cannot change");
    patch(json!({"excludedNamespaces": ["b"]})).fails().says("spec.excludedNamespaces cannot change");
    patch(json!({"cancel": true})).ok();
}

#[test]
fn an_object_from_the_ark_0_9_command_runs() {
    let ark = Lab::shared().ark();
    let backup = json!({
        "apiVersion": "ark.heptio.com/v1", "kind": "Backup",
        "metadata": {"name": "old", "namespace": ark.ns, "creationTimestamp": null},
        "spec": {
            "includedNamespaces": [ark.ns], "excludedNamespaces": null, "includedResources": null, "excludedResources": null,
            "labelSelector": null, "ttl": "720h0m0s", "includeClusterResources": null, "hooks": {"resources": null},
        },
        "status": {
            "version": 0, "expiration": null, "phase": "", "volumeBackups": null, "validationErrors": null,
            "startTimestamp": null, "completionTimestamp": null,
        },
    });
    ark.lab.kubectl("create --validate=strict -f -").stdin(backup.to_string()).ok();
    ark.runner("backup", "old").ok();
}

#[test]
fn a_name_that_is_in_the_bucket_is_never_written_again() {
    let ark = Lab::shared().ark();
    let spec = json!({"includedNamespaces": [ark.ns], "includedResources": ["configmaps"]});
    ark.backup("once", spec.clone());
    let before = ark.bucket.keys();
    ark.lab.delete("backups.ark.heptio.com", &ark.ns, "once");
    assert_ended(&ark.backup("once", spec), "Failed", &["already"]);
    assert_eq!(ark.bucket.keys(), before);
}

#[test]
fn a_runs_own_volume_timeout_must_be_a_duration() {
    let ark = Lab::shared().ark();
    ark.create("Backup", "b", json!({"includedNamespaces": [ark.ns], "includedResources": ["configmaps"]}));
    let annotated = json!({"metadata": {"annotations": {"velero.io/pod-volume-timeout": "1d"}}});
    ark.lab.patch("backups.ark.heptio.com", &ark.ns, "b", annotated);
    ark.runner("backup", "b").fails().says("pod-volume-timeout is wrong");
}

#[test]
fn another_program_can_run_the_pipeline() {
    let ark = Lab::shared().ark();
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_ark")).with_file_name("examples").join("embed");
    ark.lab.command(example, &format!("{0} {0}", ark.ns)).ok().says("Completed");
    assert_ended(&ark.get("backups", &ark.ns), "Completed", &[]);
}
