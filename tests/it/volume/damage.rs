//! A repository that loses data says so, and heals.

use super::*;

#[test]
fn node_damage_is_shown_everywhere_and_the_next_backup_heals_it() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, folder, spec) = one_pvc(lab);
    let repository = format!("plugins/ark/restic/{ns}");
    let largest_pack = || {
        let packs = ark.bucket.keys().into_iter().filter(|key| key.starts_with(&format!("{repository}/data/")));
        packs.max_by_key(|key| ark.bucket.get(key).len()).unwrap()
    };
    let restore = |backup: &str| {
        let (copy, disk) = (unique("copy"), lab.add_disk(&class));
        (ark.restore(&copy, json!({"backupName": backup, "namespaceMapping": {&ns: copy}})), disk.path)
    };
    fs::write(folder.join("ledger"), noise(100_000)).unwrap();
    assert_phase(&ark.backup("first", spec.clone()), "Completed");
    fs::write(folder.join("note"), "in a later pack").unwrap();
    assert_phase(&ark.backup("second", spec.clone()), "Completed");
    ark.cli("repo check").ok().says("2 snapshots");

    ark.bucket.delete(&largest_pack());
    let verdict = ark.cli("backup verify first").fails().says("ledger");
    assert!(!verdict.text().contains("rustic"), "{verdict}");
    lab.wait_for("backups", &ark.ns, "second", |backup| backup["status"]["conditions"].to_string().contains("Damaged"));
    ark.cli("status").fails().says("backup/first").says("backup/second");
    ark.cli("doctor").fails().says("damaged: first, second");
    ark.cli("backup get second").ok().says("Damaged");
    ark.cli("backup get second --store").arg(ark.bucket.url()).ok().says("Damaged");
    ark.cli(&format!("repo check {ns}")).fails().says("backup second").says("ark repo repair");
    let (partial, into) = restore("second");
    assert_problem(&partial, &["cannot restore", "ledger"]);
    assert_eq!((read(into.join("note")).as_str(), into.join("ledger").exists()), ("in a later pack", false));

    // The PVC is unchanged, so what the new backup stores again is what the old ones lack.
    assert_phase(&ark.backup("third", spec.clone()), "Completed");
    ark.cli("repo repair").ok();
    ark.cli("status").ok();
    let (whole, into) = restore("second");
    assert_phase(&whole, "Completed");
    lab.command("diff", "-r").args([&folder, &into]).ok();

    // Changed bytes show only when they are read.
    ark.bucket.corrupt(&largest_pack());
    ark.cli("repo check").ok();
    ark.cli("repo check --read-data --store").arg(ark.bucket.url()).fails().says("backup third");
    assert_phase(&ark.backup("fourth", spec), "Completed");
    let (whole, into) = restore("fourth");
    assert_phase(&whole, "Completed");
    lab.command("diff", "-r").args([&folder, &into]).ok();
    ark.cli("repo repair").ok();
    restic(&ark, &repository, "static-passw0rd", "check").ok();

    // A rebuilt cluster looks after the repository, though it has never written to it.
    let rebuilt = ark_with_processes(ark.bucket.clone());
    let found =
        eventually("the repository to be found", || lab.list("backuprepositories", &rebuilt.ns).pop().ok_or(()));
    let name = found["metadata"]["name"].as_str().unwrap();
    lab.patch("backuprepositories", &rebuilt.ns, name, json!({"spec": {"maintenanceFrequency": "1s"}}));
    lab.wait_for("backuprepositories", &rebuilt.ns, name, |found| found["status"]["lastMaintenanceTime"].is_string());
}
