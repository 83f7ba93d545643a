//! The subcommands of `ark-run` that helper pods and the `restore-wait` init container run.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::wait_container::{READY, SIGNAL_FILE, SIGNAL_FOLDER};
use crate::volume::file_copy::mover::folder_id;

/// `ark-run hold`: does nothing, so that the pod's volumes stay mounted.
pub(crate) async fn hold() -> Result<()> {
    // The first process of a container ignores signals that it has no handler for.
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

/// `ark-run await-volumes`: keeps a pod's own containers from starting until its volumes are filled.
/// If the restore cannot fill them, this goes on until a later restore does, or until somebody releases the pod.
pub(crate) async fn await_volumes() -> Result<()> {
    tracing::info!("waiting for the pod annotation {READY}");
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
    println!("{}", folder_id(path)?);
    Ok(())
}
