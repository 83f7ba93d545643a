//! The pipelines, as another program runs them.

use ::ark::{ErrorKind, Settings, api::Phase, backup, restore};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use crate::support::*;

/// A client with the rights of `user` alone.
fn client_as(lab: &Lab, user: &str) -> kube::Client {
    runtime().block_on(async {
        let (file, options) = (Kubeconfig::read_from(lab.kubeconfig()).unwrap(), KubeConfigOptions::default());
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.unwrap();
        config.auth_info.impersonate = Some(user.to_owned());
        config.try_into().unwrap()
    })
}

#[test]
fn workloads_go_through_a_client_of_their_own() {
    let lab = Lab::shared();
    let (ark, ns) = (lab.ark(), lab.namespace("team"));
    lab.kubectl(&format!("-n {ns} create configmap settings --from-literal=colour=blue")).ok();
    lab.kubectl(&format!("-n {ns} create rolebinding team --clusterrole=cluster-admin --user={ns}")).ok();
    // Neither has any right in the other's namespace.
    let (own, team) = (client_as(lab, &format!("system:serviceaccount:{}:ark-store", ark.ns)), client_as(lab, &ns));
    let spec = json!({"includedNamespaces": [ns], "includedResources": ["configmaps"]});

    ark.create("Backup", "alone", spec.clone());
    let backups = backup::Pipeline::new(own.clone(), Settings::default());
    assert_ne!(runtime().block_on(backups.execute(&ark.ns, "alone")).unwrap().phase(), Phase::Completed);

    ark.create("Backup", "b", spec);
    let backup = runtime().block_on(backups.with_workload_client(team.clone()).execute(&ark.ns, "b")).unwrap();
    assert_eq!(backup.phase(), Phase::Completed, "{:?}", backup.status);

    lab.delete("configmaps", &ns, "settings");
    ark.create("Restore", "r", json!({"backupName": "b"}));
    let restores = restore::Pipeline::new(own, Settings::default()).with_workload_client(team);
    let restore = runtime().block_on(restores.execute(&ark.ns, "r")).unwrap();
    assert_eq!(restore.phase(), Phase::Completed, "{:?}", restore.status);
    assert_eq!(lab.get("configmaps", &ns, "settings")["data"], json!({"colour": "blue"}));
}

#[test]
fn an_error_has_a_kind_and_keeps_its_advice() {
    let lab = Lab::shared();
    let ark = lab.ark();
    let run =
        |client, name| runtime().block_on(backup::Pipeline::new(client, Settings::default()).execute(&ark.ns, name));

    let error = run(lab.client(), "b").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains("`ark backup get -n"), "{error}");

    ark.create("Backup", "b", json!({"includedNamespaces": [lab.namespace("empty")]}));
    assert_eq!(run(client_as(lab, "nobody"), "b").unwrap_err().kind(), ErrorKind::PermissionDenied);

    assert_eq!(run(lab.client(), "b").unwrap().phase(), Phase::Completed);
    let error = run(lab.client(), "b").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AlreadyStarted);
    assert!(error.to_string().contains("create a new backup"), "{error}");
}
