//! What a user is told after a mistake, and that the advice can be pasted.

use std::time::{Duration, Instant};

use super::{names, small_app};
use crate::support::*;

#[test]
fn mistyped_names_get_a_suggestion() {
    let ark = Lab::shared().ark();
    let app = small_app(&ark.lab);
    let typo = format!("{app}x");
    let meant = format!("did you mean \"{app}\"?");
    ark.cli(&format!("schedule create nightly --schedule @daily --include-namespaces {typo}")).ok().says(&meant);
    ark.cli("backup create b --from-schedule nightly --manual").ok().says(&meant);
    ark.cli("restore create --from-schedule nighty").ok().says("did you mean \"nightly\"?");
    ark.cli("backup list --kubecontext lba").fails().says("did you mean \"lab\"?");
    ark.cli("restore shop").fails().says("choose one of create, get, describe");
    assert_eq!(ark.cli("backup list").ok().says("New").stderr, "");

    let folder = ark.lab.scratch();
    let direct = |words: &str| ark.lab.cli(words).arg("--store").arg(&folder);
    direct(&format!("backup create b --include-namespaces {typo} --labels ark.heptio.com/schedule-name=nightly"))
        .fails()
        .says(&meant);
    direct("restore create --from-schedule nighty").fails().says("did you mean \"nightly\"?");
}

#[test]
fn the_applications_namespace_is_not_mistaken_for_arks_in_silence() {
    let ark = Lab::shared().ark();
    let (app, folder) = (small_app(&ark.lab), ark.lab.scratch());
    ark.lab.cli(&format!("backup get -n {app}")).ok().says("-n names Ark's own namespace");
    let direct = |words: &str| ark.lab.cli(&format!("{words} -n {app} --store")).arg(&folder);
    assert_eq!(direct(&format!("backup create b --include-namespaces {app}")).ok().stderr, "");
    direct("restore create --from-backup b").ok().says(&format!("--include-namespaces {app}"));

    // Restores that follow each other closely keep a record each.
    for _ in 0..3 {
        direct(&format!("restore create --from-backup b --only secrets/{app}/database")).ok();
    }
    assert_eq!(names(&direct("restore get -o json").ok().json()).len(), 4);
}

#[test]
fn advice_is_aimed_at_the_same_cluster_and_spelled_as_the_program_was() {
    let ark = Lab::shared().ark();
    let folder = ark.lab.scratch();
    std::fs::copy(ark.lab.kubeconfig(), folder.join("it's mine")).unwrap();
    let plugin = folder.join("kubectl-ark");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_ark"), &plugin).unwrap();
    let plugin = |words: &str| ark.lab.command(&plugin, &format!("-n {} {words}", ark.ns)).dir(&folder);

    plugin("backup create b --manual --context lab --kubeconfig")
        .arg("it's mine")
        .ok()
        .says(&format!(r"`kubectl ark --kubeconfig 'it'\''s mine' --kubecontext lab -n {} backup logs -f b`", ark.ns))
        .says(r"`KUBECONFIG='it'\''s mine' ARK_KUBECONTEXT=lab ark-run backup");
    plugin("backup cancel --help")
        .ok()
        .says("Usage: kubectl ark backup cancel")
        .says("  kubectl ark backup cancel shop");
    plugin("backup create c --recipient age1x").fails().says("`kubectl ark backup-location set");
    plugin("status").ok().says("`kubectl ark schedule create`");
}

#[test]
fn a_cluster_that_cannot_be_used_is_explained_at_once() {
    let lab = Lab::private_with(false, "");
    for words in ["backup get", "backup describe shop", "backup create shop", "backup-location get"] {
        lab.cli(words).fails().says("Ark is not installed in this cluster");
    }
    lab.cli("install --crds-only").ok();
    lab.cli("backup create shop -n absent").fails().says("namespace \"absent\" does not exist");

    let with_kubeconfig = |pattern: &str, replacement: &str| {
        let (path, admin) = (lab.scratch().join("kubeconfig"), std::fs::read_to_string(lab.kubeconfig()).unwrap());
        std::fs::write(&path, &*regex::Regex::new(pattern).unwrap().replace(&admin, replacement)).unwrap();
        lab.cli("backup get").env("KUBECONFIG", path)
    };
    with_kubeconfig(r"    user:\n(      .*\n?)+", "    user:\n      token: expired\n")
        .fails()
        .says("did not accept your credentials");

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let started = Instant::now();
    with_kubeconfig("server: .*", &format!("server: https://{closed}"))
        .fails()
        .says("cannot reach the cluster")
        .says("--kubecontext");
    assert!(started.elapsed() < Duration::from_secs(20), "it took {:?}", started.elapsed());
}
