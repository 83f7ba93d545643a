//! The manual's recipes for dumps, as they are written there, on real databases.

use super::*;

/// pgbench adds each amount to an account, a teller, a branch and the history, in one transaction.
const BALANCES: &str = "select (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers), \
    (select sum(bbalance) from pgbench_branches), (select sum(delta) from pgbench_history), \
    (select count(*) from pgbench_accounts), (select count(*) from pgbench_history)";

/// The annotations under a heading.
fn recipe(heading: &str) -> Value {
    let page = read(repo("docs/databases.md"));
    let block = page.split(&format!("## {heading}\n\n```yaml\n")).nth(1).unwrap().split("```").next().unwrap();
    serde_saphyr::from_str::<Value>(block).unwrap()["metadata"]["annotations"].take()
}

fn in_db(lab: &Lab, namespace: &str, script: &str) -> String {
    eventually("the database's pod", || lab.find("pods", namespace, "db-0").ok_or("none yet"));
    shell(lab, namespace, "db-0", script)
}

/// Checks that the balances add up, and gives the number of transactions.
fn transactions(lab: &Lab, namespace: &str) -> u64 {
    let row = in_db(lab, namespace, &format!("psql -Atc '{BALANCES}'"));
    let [accounts, tellers, branches, history, rows, count] = row.split('|').collect::<Vec<_>>()[..] else {
        panic!("{row}")
    };
    assert_eq!([tellers, branches, history, rows], [accounts, accounts, accounts, "100000"]);
    count.parse().unwrap()
}

#[test]
fn node_dumps_of_postgresql_under_pgbench_restore_with_their_balances_adding_up() {
    let (lab, ark) = (Lab::node(), Lab::node().ark_with_server(""));
    let (ns, class, store) = (lab.namespace("bank"), lab.storage_class(), ark.bucket.url());
    lab.load_postgres();
    lab.add_disk(&class);
    let manifest = read(repo("tests/fixtures/postgres.yaml")).replace("NAMESPACE", &ns).replace("CLASS", &class);
    let mut set: Value = serde_saphyr::from_str(&manifest).unwrap();
    set["spec"]["template"]["metadata"]["annotations"] = recipe("PostgreSQL");
    lab.create(set);
    in_db(lab, &ns, "pgbench -iq && pgbench -t 20 && (pgbench -n -c 2 -R 100 -T 600 >/tmp/load 2>&1 &)");

    let before = transactions(lab, &ns);
    let served = ark.backup("served", json!({"includedNamespaces": [ns]}));
    assert_phase(&served, "Completed");
    assert_eq!(
        (&served["status"]["warnings"], &served["status"]["volumes"]["dumpsCompleted"]),
        (&Value::Null, &json!(1))
    );
    let direct = |words: &str| ark.cli(words).args(["--store", &store]).ok();
    direct(&format!("backup create direct --include-namespaces {ns} --no-encryption"));
    let after = transactions(lab, &ns);
    in_db(lab, &ns, "killall pgbench");
    ark.cli("backup-location sync default").ok();

    // Each is restored the other way. Without its pod and PVC, it is the StatefulSet that makes them.
    let copies = [unique("copy"), unique("copy")];
    copies.iter().for_each(|_| drop(lab.add_disk(&class)));
    let restore =
        |from: &str, to: &str| format!("restore create --from-backup {from} --namespace-mappings {ns}:{to} --wait");
    let mut in_cluster = ark.cli(&restore("direct", &copies[1])).spawn();
    direct(&(restore("served", &copies[0]) + " --include-resources statefulsets"));
    let ended = in_cluster.wait();
    assert!(ended.status.success(), "{ended}");
    let counts = [before, transactions(lab, &copies[0]), transactions(lab, &copies[1]), after];
    assert!(counts.is_sorted_by(|earlier, later| earlier < later), "pgbench ran throughout: {counts:?}");

    let without_dump =
        json!({"backup.ark.heptio.com/dump-command": null, "backup.ark.heptio.com/backup-volumes-excludes": null});
    lab.patch("pods", &ns, "db-0", json!({"metadata": {"annotations": without_dump}}));
    // Whether its files held still is up to the database.
    let files = lab.cli(&format!("backup create files --include-namespaces {ns} --store")).arg(lab.scratch()).run();
    files.says("while PostgreSQL ran").says("pg_restore").says("load-command does nothing without");
    copies.iter().chain([&ns]).for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_dumps_are_suggested_for_a_running_mariadb_and_bring_it_back() {
    const START: &str = r#"mariadb-install-db --no-defaults --basedir=/usr --datadir=/data/db --force --skip-test-db $SMALL
        printf '%s;\n' "alter user root@localhost identified by '$MARIADB_ROOT_PASSWORD'" "create database shop" >/tmp/init
        exec mariadbd --no-defaults --datadir=/data/db --socket=$MYSQL_UNIX_PORT --pid-file=/tmp/pid --init-file=/tmp/init $SMALL"#;
    const CLIENT: &str = "MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -uroot -N shop -e";
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let ((ns, class, _, _), copy) = (one_pvc(lab), unique("copy"));
    lab.load_mariadb();
    let mut db = pod(&ns, "db-0", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    let env = [
        ("MARIADB_ROOT_PASSWORD", "a password"),
        ("MARIADB_DATABASE", "shop"),
        ("MYSQL_UNIX_PORT", "/tmp/socket"),
        ("SMALL", "--innodb-log-file-size=4M --innodb-buffer-pool-size=16M --innodb-use-native-aio=0"),
    ];
    let container = &mut db["spec"]["containers"][0];
    (container["image"], container["command"]) = (json!("localhost/mariadb:lab"), json!(["sh", "-ec", START]));
    container["env"] = env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let probe = json!({"command": ["sh", "-c", format!("{CLIENT} 'select 1'")]});
    container["readinessProbe"] = json!({"exec": probe, "periodSeconds": 1, "timeoutSeconds": 30});
    lab.create(db);
    let sql = |namespace: &str, statements: &str| in_db(lab, namespace, &format!("{CLIENT} '{statements}'"));
    sql(
        &ns,
        "create table orders (n int primary key, note blob) select seq n, unhex(sha1(seq)) note from seq_1_to_20000",
    );
    sql(&ns, "create function answer() returns int deterministic return 42");
    let digest = "select count(*), sum(crc32(concat(n, note))), answer() from orders";
    let rows = sql(&ns, digest);
    assert!(rows.starts_with("20000\t"), "{rows}");

    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store);
    let (annotations, backup) =
        (recipe("MariaDB"), |name| direct(&format!("backup create {name} --include-namespaces {ns}")));
    // Whether its files held still is up to the database.
    let mut warned = backup("files").run().says("while MariaDB ran, so its files may not be usable");
    for key in ["backup.ark.heptio.com/dump-command", "backup.ark.heptio.com/load-command"] {
        warned = warned.says(&format!("{key}: {}", annotations[key].as_str().unwrap()));
    }
    lab.patch("pods", &ns, "db-0", json!({"metadata": {"annotations": annotations}}));
    assert!(!backup("dumped").ok().text().contains("may not be usable"));

    lab.add_disk(&class);
    direct(&format!("restore create --from-backup dumped --namespace-mappings {ns}:{copy}")).ok();
    assert_eq!(sql(&copy, digest), rows);
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}
