//! The README's first example, on a real PostgreSQL: no volume flag, and the loss of every disk. A full run has 1 GiB
//! of rows.

use super::*;

/// Rows of 1 KiB, which is below the size from which PostgreSQL compresses.
const FILL: &str = "create table orders as select n, repeat(md5(n::text), 32) as note from generate_series(1, ROWS) n";
const DIGEST: &str = "select count(*), sum(hashtextextended(note, n)) from orders";

fn sql(lab: &Lab, namespace: &str, statement: &str) -> String {
    eventually("the database's pod", || lab.find("pods", namespace, "db-0").ok_or("none yet"));
    shell(lab, namespace, "db-0", &format!("psql -Atc '{statement}'"))
}

/// Leaves an empty disk in the class.
fn destroy(lab: &Lab, namespace: &str, class: &str) {
    let (folder, claim) = (folder_of(lab, namespace, "data-db-0"), lab.get(PVCS, namespace, "data-db-0"));
    lab.delete_namespace(namespace);
    remove(lab, "persistentvolumes", "", claim["spec"]["volumeName"].as_str().unwrap());
    fs::remove_dir_all(folder).unwrap();
    lab.add_disk(class);
}

#[test]
fn node_a_database_survives_the_loss_of_its_disks_with_no_flag_in_direct_mode_through_the_server_and_crosswise() {
    let (lab, ark) = (Lab::node(), Lab::node().ark_installed(""));
    let (ns, class, store) = (lab.namespace("shop"), lab.storage_class(), ark.bucket.url());
    lab.load_postgres();
    lab.add_disk(&class);
    lab.apply(&read(repo("tests/fixtures/postgres.yaml")).replace("NAMESPACE", &ns).replace("CLASS", &class));
    let count = if is_full_run() { "1048576" } else { "8192" };
    sql(lab, &ns, &FILL.replace("ROWS", count));
    let rows = sql(lab, &ns, DIGEST);
    assert!(rows.starts_with(&format!("{count}|")), "{rows}");
    sql(lab, &ns, "checkpoint");

    // Its own namespace does not exist, so nothing of the installation can help it.
    let direct = |words: &str| lab.cli(words).args(["--store", &store]).ok();
    direct(&format!("backup create direct --include-namespaces {ns} --no-encryption")).says("iB of volume data");
    direct("backup describe direct").says("data-db-0: FileCopy, since no VolumeSnapshotClass serves it");
    direct("backup get").says("1/1");
    assert_no_helpers(&ark, &ns);
    ark.cli(&format!("backup create served --include-namespaces {ns} --wait")).ok();
    // For the same reason, each has to be told the other's key.
    let (machines, servers) = (direct("key show").stdout, ark.cli("key show").ok().stdout);
    ark.cli(&format!("backup-location set default --trusted-key {machines}")).ok();
    ark.cli("backup-location sync default").ok();
    assert_eq!(ark.lab.list("backuprepositories", &ark.ns).len(), 1, "both use one repository");

    let ways = [("direct", false), ("served", true), ("direct", true), ("served", false)];
    for (backup, is_direct) in ways.into_iter().take(if is_full_run() { 4 } else { 2 }) {
        destroy(lab, &ns, &class);
        let words = format!("restore create --from-backup {backup} --wait");
        let restored =
            if is_direct { direct(&format!("{words} --trusted-key {servers}")) } else { ark.cli(&words).ok() };
        assert!(!restored.text().contains("warning"), "{restored}");
        assert_eq!(sql(lab, &ns, DIGEST), rows, "{words}");
    }
    destroy(lab, &ns, &class);
    ark.bucket.keys().iter().for_each(|key| ark.bucket.delete(key));
}
