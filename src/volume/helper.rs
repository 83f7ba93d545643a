//! The programs that Ark runs inside workload namespaces. None has credentials or talks to anything.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

/// Where the init container sees its pod's "volumes ready" annotation.
pub(super) const SIGNAL_FOLDER: &str = "/ark-restore-wait";
pub(super) const SIGNAL_FILE: &str = "ready";

/// `ark-run hold`: does nothing, so that the pod's volumes stay mounted.
pub(crate) async fn hold() -> Result<()> {
    // The first process of a container ignores signals that it has no handler for.
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

/// `ark-run await-volumes`: keeps a pod's own containers from starting until its volumes are filled.
/// If the restore cannot fill them, this goes on until a later restore does, or until somebody releases the pod.
pub(crate) async fn await_volumes() -> Result<()> {
    tracing::info!("waiting for the pod annotation {}", super::gate::READY);
    let released = async {
        let file = format!("{SIGNAL_FOLDER}/{SIGNAL_FILE}");
        while !tokio::fs::read(&file).await.is_ok_and(|content| !content.is_empty()) {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        () = released => Ok(()),
        _ = hold() => bail!("stopped before the volumes were filled"),
    }
}

/// `ark-run folder-id`: the image has no `stat`.
pub(crate) fn print_folder_id(path: &std::path::Path) -> Result<()> {
    println!("{}", super::mount_check::folder_id(path)?);
    Ok(())
}

/// A container that runs one of them, and passes the `restricted` Pod Security level.
pub(super) fn container(name: &str, image: &str, verb: &str) -> Value {
    // Equal requests and limits satisfy quotas, and keep a Guaranteed pod in its class.
    let size = json!({"cpu": "100m", "memory": "64Mi"});
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["ark-run", verb],
        "resources": {"requests": size, "limits": size},
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}
