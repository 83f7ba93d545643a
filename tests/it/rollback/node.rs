//! Rollbacks of running workloads and their data.

use super::*;

const RESTORES: &str = "restores.ark.heptio.com";

#[test]
fn a_bad_deploy_is_undone_by_one_command_and_that_by_the_command_it_printed() {
    let shop = Shop::start();
    let (lab, ns, (key, recipient)) = (shop.lab, &shop.ns, shop.key());
    let ark = lab.ark_installed(&format!("--recipient {recipient} --identity {key}"));

    // Every other kind of workload holds the database's volume too.
    let claim = Some("data-db-0");
    let mut task = template("task", claim);
    task["spec"]["restartPolicy"] = "Never".into();
    lab.create(workload("DaemonSet", ns, "agent", template("agent", claim)));
    lab.create(object("batch/v1", "Job", ns, "task", json!({"spec": {"template": task}})));
    let yearly = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": task}}});
    lab.create(object("batch/v1", "CronJob", ns, "report", json!({"spec": yearly})));
    shop.start_bare_pod("tool", json!({}));
    lab.wait_for("daemonsets", ns, "agent", |agent| agent["status"]["numberReady"] == 1);
    ark.cli(&format!("backup create good --include-namespaces {ns} --wait")).ok();
    shop.deploy_badly();

    let rollback = |flags: &str| ark.cli(&format!("rollback {ns} --to good --prune {flags}"));
    let mut interrupted = None;
    if is_full_run() {
        let mut first = rollback("--confirm").spawn();
        wait_until("the refill", || {
            lab.list(RESTORES, &ark.ns).iter().any(|it| it["status"]["rollback"]["step"] == "Restore")
        });
        lab.kubectl(&format!("-n {} delete pods --force -l ark.heptio.com/verb=restore", ark.ns)).ok();
        interrupted = Some(undo_of(&first.wait().says("unfinished")));
    }
    let done = rollback("--confirm").ok();
    println!("{done}");
    shop.assert_is(true, "good\n");
    let undo = undo_of(&done);
    assert_eq!(interrupted.as_ref().unwrap_or(&undo), &undo);
    if interrupted.is_none() {
        for line in ["prune     configmaps/", "create    services/", "stop      daemonsets.apps/", "stop      pods/"] {
            assert!(done.stdout.contains(line), "the plan lacks {line:?}: {done}");
        }
    }
    let assert_all_run = || {
        assert_eq!(lab.get("daemonsets", ns, "agent")["status"]["numberReady"], 1);
        assert_eq!(phase(&lab.get("pods", ns, "tool")), "Running");
        assert_eq!(lab.get("cronjobs", ns, "report")["spec"]["suspend"], false);
        lab.wait_for("jobs", ns, "task", |job| job["status"]["active"] == 1);
    };
    assert_all_run();

    // The undo brings the bad image back, whatever that is mapped to.
    let labels = json!({"ark.heptio.com/plugin-config": "", "ark.heptio.com/change-image-name": "RestoreItemAction"});
    let mapping = json!({"metadata": {"labels": labels}, "data": {"web": format!("{BAD_IMAGE},{GOOD_IMAGE}")}});
    lab.create(object("v1", "ConfigMap", &ark.ns, "images", mapping));
    let undone = shop.paste(&format!("{undo} --confirm -o json")).ok().json();
    shop.assert_is(false, "damaged\nlast\n");
    assert_all_run();
    assert_eq!(undone["phase"], "Completed");
    ark.cli(&format!("restore describe {}", undone["restore"].as_str().unwrap()))
        .ok()
        .says(undone["safetyBackup"].as_str().unwrap());
}

#[test]
fn a_dump_is_loaded_a_volume_without_data_is_left_and_a_pruned_one_comes_back() {
    let lab = Lab::node();
    let (ns, class, store) = (lab.namespace("dumped"), lab.storage_class(), lab.scratch());
    let cli = |words: &str| lab.cli(&format!("{words} --store {}", store.display()));
    let [dumped, unsaved] = ["dumped", "unsaved"].map(|name| idle_pvc(lab, &ns, name, &class).join("rows"));
    let write = |rows: &str| [&dumped, &unsaved].map(|file| fs::write(file, rows).unwrap());
    let read = || [&dumped, &unsaved].map(|file| fs::read_to_string(file).unwrap());
    write("good");
    let mut pod = template("db", Some("dumped"));
    pod["metadata"]["annotations"] = json!({
        "backup.ark.heptio.com/dump-command": "cat /data/rows",
        "backup.ark.heptio.com/load-command": "sh -c 'cat >/data/rows'",
    });
    lab.create(workload("Deployment", &ns, "db", pod));
    lab.wait_for("deployments", &ns, "db", |db| db["status"]["availableReplicas"] == 1);
    cli(&format!("backup create good --include-namespaces {ns} --default-volumes-to-fs-backup=false")).ok();

    write("newer");
    fs::write(idle_pvc(lab, &ns, "stray", &class).join("rows"), "stray").unwrap();
    let done = cli(&format!("rollback {ns} --to good --prune --confirm -o json")).ok().says("it keeps its data").json();
    assert_eq!(read(), ["good", "newer"], "{done:#}");
    assert!(lab.find("persistentvolumeclaims", &ns, "stray").is_none());

    // The undo must not take back what was written to a volume that the rollback never touched.
    fs::write(&unsaved, "newest").unwrap();
    lab.add_disk(&class);
    let undo = || cli(&format!("rollback {ns} --to {} --prune --confirm", done["safetyBackup"].as_str().unwrap()));
    // The latest snapshot belongs to the second safety backup, and is checked before anything changes.
    let found = Cmd::new("find", &format!("{} -type f -path */{ns}/snapshots/*", store.display())).ok().stdout;
    let latest = found.lines().max_by_key(|file| fs::metadata(file).unwrap().modified().unwrap()).unwrap();
    let signed = fs::read(latest).unwrap();
    let replace = |bytes: &[u8]| fs::remove_file(latest).and_then(|()| fs::write(latest, bytes)).unwrap();
    replace(&vec![0; signed.len()]);
    undo().fails().says("is not what was signed");
    replace(&signed);
    undo().ok();
    assert_eq!(read(), ["newer", "newest"]);
    assert_eq!(fs::read_to_string(crate::volume::folder_of(lab, &ns, "stray").join("rows")).unwrap(), "stray");
    lab.clear_namespace(&ns);
}
