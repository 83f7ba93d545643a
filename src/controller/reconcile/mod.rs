//! One small reconciler per kind. Each starts from a fresh read of its object and may be repeated at any point.
//!
//! `ark-run` records the result of a task itself. A reconciler records it only when the Job has failed to.

mod config;
mod delete;
mod download;
mod expiry;
mod repository;
mod restore_test;
mod run;
pub(crate) mod schedule;
mod sync;
mod verify;
mod volume_copy;

use anyhow::Result;
use kube::core::DeserializeGuard;
use kube::runtime::events::EventType;

use super::context::Context;
use super::job;
use super::key::{Key, Kind};
use super::metadata::Metadata;
use super::queue::Work;
use super::summary::Summarize;
use crate::api;

pub(super) async fn reconcile(cx: &mut Context, work: &Work) -> Result<()> {
    cx.started_at = jiff::Timestamp::now();
    let Work::Object(key) = work else { return expiry::reconcile(cx).await };
    cx.waits_for_slot = false;
    if cx.cache.summary(key).is_some_and(|summary| !summary.is_settled()) {
        reconcile_object(cx, key).await?;
    }
    if !cx.waits_for_slot {
        cx.leave_wait_list(key);
    }
    job::clean_up(cx, key).await
}

async fn reconcile_object(cx: &mut Context, key: &Key) -> Result<()> {
    match key.kind {
        Kind::Backup => read_and(cx, key, reconcile_backup).await,
        Kind::Restore => read_and(cx, key, run::reconcile::<api::Restore>).await,
        Kind::RestoreTest => read_and(cx, key, restore_test::reconcile).await,
        Kind::Schedule => read_and(cx, key, schedule::reconcile).await,
        Kind::Config => read_and(cx, key, config::reconcile).await,
        Kind::BackupStorageLocation => read_and(cx, key, sync::reconcile).await,
        Kind::DeleteBackupRequest => read_and(cx, key, delete::reconcile).await,
        Kind::DownloadRequest => read_and(cx, key, download::reconcile).await,
        Kind::PodVolumeBackup => read_and(cx, key, volume_copy::reconcile_backup).await,
        Kind::PodVolumeRestore => read_and(cx, key, volume_copy::reconcile_restore).await,
        Kind::BackupRepository => read_and(cx, key, repository::reconcile).await,
        Kind::Job | Kind::Pod | Kind::VolumeSnapshotLocation | Kind::Tenant => Ok(()),
    }
}

async fn reconcile_backup(cx: &mut Context, backup: &mut api::Backup) -> Result<()> {
    run::reconcile(cx, backup).await?;
    verify::reconcile(cx, backup).await
}

/// Reads the object, and hands it to `reconciler` unless it is gone or malformed.
async fn read_and<K: Summarize>(
    cx: &mut Context,
    key: &Key,
    reconciler: impl AsyncFnOnce(&mut Context, &mut K) -> Result<()>,
) -> Result<()> {
    let is_run = matches!(key.kind, Kind::Backup | Kind::Restore | Kind::RestoreTest);
    let Some(DeserializeGuard(object)) = cx.read::<DeserializeGuard<K>>(&key.name).await? else { return Ok(()) };
    match object {
        // The garbage collector would delete any Job made for it. A run has still to be finalized.
        Ok(object) if object.deleted_at().is_some() && !is_run => Ok(()),
        Ok(mut object) => reconciler(cx, &mut object).await,
        Err(invalid) => {
            let reason = format!("the object is malformed: {}", invalid.error);
            cx.event(key, EventType::Warning, "Malformed", &reason);
            if is_run { run::reject_malformed::<K>(cx, &invalid.metadata, reason).await } else { Ok(()) }
        }
    }
}
