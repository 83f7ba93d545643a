//! A tenant of the installed image, with running pods and their data.

use std::fs;

use super::*;
use crate::volume::folder_of;

const PVCS: &str = "persistentvolumeclaims";

/// The Deployment `app` on the PVC `data`, once it runs. Its pre hook leaves the file `hooked` there.
fn deploy(team: &Team, class: &str) {
    let ns = &team.ns;
    let resources = json!({"requests": {"storage": "1Gi"}});
    let claim = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": resources});
    team.user.create(object("v1", "PersistentVolumeClaim", ns, "data", json!({"spec": claim})));
    let hook = json!({"pre.hook.backup.ark.heptio.com/command": r#"["touch", "/data/hooked"]"#});
    let app = pod(ns, "app", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    let template = json!({"metadata": {"labels": {"app": "app"}, "annotations": hook}, "spec": app["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": "app"}}, "template": template});
    team.user.create(object("apps/v1", "Deployment", ns, "app", json!({"spec": spec})));
    team.user.wait_condition("deployments", ns, "app", "Available");
}

/// Runs a tenant's command, and gives the Jobs that Ark's namespace had meanwhile. All the while, the tenant's
/// namespace must have no Job, no Secret and no trace of a key.
#[track_caller]
fn watched(ark: &Ark, team: &Team, words: &str) -> (Output, Vec<Value>) {
    let (mut command, mut jobs) = (team.cli(words).spawn(), Vec::new());
    wait_until(words, || {
        jobs.extend(ark.lab.list("jobs", &ark.ns));
        assert_eq!([names(&ark.lab, "jobs", &team.ns), names(&ark.lab, "secrets", &team.ns)].concat(), [""; 0]);
        let visible = json!(["pods", "configmaps", DOWNLOADS].map(|it| ark.lab.list(it, &team.ns))).to_string();
        for trace in ["AGE-SECRET-KEY", "X-Amz-Signature", "secretKeyRef", "secretName", &ark.bucket.secret_key] {
            assert!(!visible.contains(trace), "{trace} is in {visible}");
        }
        !command.running()
    });
    (command.wait(), jobs)
}

#[test]
fn a_namespaces_admin_backs_up_restores_reads_and_rolls_back_encrypted_data() {
    let lab = Lab::node();
    let key = lab.scratch().join("ark.key").display().to_string();
    let recipient = lab.cli(&format!("key generate -o {key}")).ok().stdout.trim().to_owned();
    let ark =
        lab.ark_installed(&format!("--helper-image localhost/busybox:lab --recipient {recipient} --identity {key}"));
    let (team, class) = (Team::enable(&ark, "shop", "--job-memory 900Mi"), lab.storage_class());
    let (ns, user, disk) = (&team.ns, &team.user, lab.add_disk(&class));
    let succeeds = |words: &str| {
        let (output, jobs) = watched(&ark, &team, words);
        assert!(output.status.success(), "{output}");
        (output, jobs)
    };
    deploy(&team, &class);
    fs::write(disk.path.join("rows"), "good\n").unwrap();

    team.cli("schedule create nightly --schedule @yearly").ok();
    let (_, jobs) = succeeds("backup create first --from-schedule nightly --wait");
    let runner = jobs.iter().find(|job| job["metadata"]["labels"]["ark.heptio.com/verb"] == "backup").unwrap();
    assert_eq!(runner["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"], "900Mi");
    assert!(ark.bucket.keys().iter().any(|key| key.contains(&team.full("first")) && key.ends_with(".age")));

    remove(user, "deployments", ns, "app");
    remove(user, PVCS, ns, "data");
    remove(lab, "persistentvolumes", "", &disk.name);
    let spare = lab.add_disk(&class);
    succeeds("restore create back --from-backup first --wait");
    user.wait_condition("deployments", ns, "app", "Available");
    assert_eq!((folder_of(lab, ns, "data"), lab.find("persistentvolumes", "", &disk.name)), (spare.path.clone(), None));
    let rows = spare.path.join("rows");
    assert_eq!(fs::read_to_string(&rows).unwrap(), "good\n");
    assert!(spare.path.join("hooked").exists());

    // Both come through a port forward to the one pod that the tenant is let into.
    succeeds("backup logs first").0.says("ended Completed");
    assert_eq!(succeeds(&format!("backup files cat first {ns}/data rows")).0.stdout, "good\n");
    assert_eq!(team.lists("pods", &ark.ns), 403);

    fs::write(&rows, "damaged\n").unwrap();
    let done = succeeds(&format!("rollback {ns} --to first --confirm -o json")).0.json();
    assert_eq!(fs::read_to_string(&rows).unwrap(), "good\n");
    assert_phase(&team.ended("Backup", done["safetyBackup"].as_str().unwrap()), "Completed");

    let folder = lab.scratch().display().to_string();
    let mut curious = pod(ns, "curious", json!([{"name": "host", "hostPath": {"path": folder}}]));
    curious["metadata"]["labels"] = json!({"app": "curious"});
    curious["metadata"]["annotations"] = json!({"backup.ark.heptio.com/backup-volumes": "host"});
    user.create(curious);
    user.wait_condition("pods", ns, "curious", "Ready");
    let (_, jobs) = watched(&ark, &team, "backup create host --selector app=curious --wait");
    let backup = team.ended("Backup", "host");
    assert_problem(&backup, &["curious", "can be copied"]);
    assert_eq!(backup["status"]["volumes"]["fileCopiesAttempted"].as_u64().unwrap_or_default(), 0);
    assert!(!json!([jobs, lab.list("podvolumebackups.ark.heptio.com", &ark.ns)]).to_string().contains(&folder));
    lab.clear_namespace(ns);
}
