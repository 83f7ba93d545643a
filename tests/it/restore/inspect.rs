//! `ark backup ls`, `cat` and `diff`.

use super::*;

#[test]
fn a_backup_can_be_listed_read_and_compared() {
    let lab = Lab::shared();
    let ns = lab.namespace("inspect");
    lab.create(config_map(&ns, "changed", "one\ntwo\nthree\n"));
    lab.create(config_map(&ns, "removed", "old"));
    lab.create(object("v1", "Secret", &ns, "db", json!({"stringData": {"password": "old"}})));
    let backups = BackupFolder::of(lab, &ns);

    let listed = backups.cli("backup ls first secret ns").ok();
    assert_eq!(listed.stdout, format!("namespaces/{ns}\nsecrets/{ns}/db\n"));
    assert_eq!(backups.cli("backup ls first --summary -o json").ok().json()["secrets"], 1);
    assert_eq!(
        backups.cli(&format!("backup cat first cm/{ns}/removed -o json")).ok().json(),
        lab.get("configmaps", &ns, "removed")
    );
    backups
        .cli(&format!("backup cat first cm/{ns}/remvoed"))
        .fails()
        .says(&format!("did you mean configmaps/{ns}/removed"));
    backups.cli("backup cat first configmaps").fails().says("resource/namespace/name");
    assert_eq!(backups.cli("backup diff first -o json").ok().json(), json!([]));

    lab.patch("configmaps", &ns, "changed", json!({"data": {"key": "one\n2\u{1b}[2J\nthree\n"}}));
    lab.patch("secrets", &ns, "db", json!({"stringData": {"password": "new"}}));
    lab.delete("configmaps", &ns, "removed");
    lab.create(object("v1", "PodTemplate", &ns, "added", json!({"template": template("a")})));
    backups.cli(&format!("backup create second --include-namespaces {ns}")).ok();

    let expected = format!(
        r#"~ changed   configmaps/{ns}/changed
      data.key
        - two
        + 2\u{{1b}}[2J
- removed   configmaps/{ns}/removed
+ added     podtemplates/{ns}/added
~ changed   secrets/{ns}/db
      data.password
        - "(hidden)"
        + "(hidden)"
1 added, 1 removed, 2 changed, 2 the same.
"#
    );
    assert_eq!(backups.cli("backup diff first second").ok().stdout, expected);
    assert_eq!(backups.cli("backup diff first").ok().stdout, expected);
    assert_eq!(backups.cli("backup diff first second --only secrets -o json").ok().json().as_array().unwrap().len(), 1);
}

#[test]
fn a_diff_shows_a_new_namespace_that_the_backups_pattern_would_take() {
    let lab = Lab::shared();
    let ns = lab.namespace("pattern");
    let backups = BackupFolder::of(lab, &ns);
    let create = |name: &str| {
        lab.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        lab.create(config_map(name, "settings", "new"));
    };
    create(&format!("{ns}-old"));
    backups.cli(&format!("backup create all --include-namespaces {ns}-* --include-resources cm")).ok();
    create(&format!("{ns}-new"));
    let added =
        format!("+ added     configmaps/{ns}-new/settings\n+ added     namespaces/{ns}-new\n2 added, 0 removed");
    backups.cli("backup diff all").ok().says(&added);
}

#[test]
fn a_backup_in_a_location_is_read_without_store() {
    let lab = Lab::shared();
    let (ark, ns) = (lab.ark(), lab.namespace("inspect"));
    lab.create(config_map(&ns, "settings", "saved"));
    ark.backup("first", json!({"includedNamespaces": [ns]}));
    ark.cli(&format!("backup cat first configmaps/{ns}/settings")).ok().says("key: saved");
    ark.cli("backup ls frist").fails().says("first");
}
