//! Clusters unlike the lab's: OpenShift, service meshes, Windows nodes, full nodes and private registries.

mod control_plane;
mod jobs;
mod openshift;

use std::fs;

use serde_json::{Value, json};

use crate::cli::doctor::Findings;
use crate::support::*;
use crate::volume::{assert_phase, assert_problem, idle_pvc, pod};

/// Ark installed in `namespace`, with an edit to the shipped template of movers.
fn ark_with_movers(lab: &Lab, namespace: &str, flags: &str, edit: impl FnOnce(&mut Value)) -> Ark {
    let mut mover: Value = serde_saphyr::from_str(&fs::read_to_string(repo("jobs/mover.yaml")).unwrap()).unwrap();
    edit(&mut mover["spec"]["template"]["spec"]["containers"][0]);
    let metadata = json!({"name": "ark-job-templates", "namespace": namespace});
    let data = json!({"mover.yaml": mover.to_string()});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
    lab.ark_installed_in(namespace, flags)
}

fn mounting(pvc: &str) -> Value {
    json!({"name": pvc, "persistentVolumeClaim": {"claimName": pvc}})
}
