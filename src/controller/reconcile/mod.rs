//! One small reconciler per kind. Each starts from a fresh read of its object and may be repeated at any point.

pub(super) mod config;
pub(super) mod expiry;
mod run;
pub(crate) mod schedule;
mod upkeep;
mod volume;

use anyhow::Result;

use super::context::Context;
use super::object::{Key, Kind};
use super::queue::Work;
use super::view::View;

const RESTORE_ONLY: &str = "the server is in restore-only mode (--restore-only, or restoreOnlyMode in the Config)";

pub(super) async fn reconcile(cx: &mut Context, work: &Work) -> Result<()> {
    cx.began = jiff::Timestamp::now();
    let Work::Object(key) = work else { return expiry::reconcile(cx).await };
    cx.turned_away = false;
    if cx.world.view(key).is_some_and(|view| !view.is_settled()) {
        reconcile_object(cx, key).await?;
    }
    if !cx.turned_away {
        cx.leave_line(key);
    }
    cx.tend_jobs(key).await
}

async fn reconcile_object(cx: &mut Context, key: &Key) -> Result<()> {
    let Some(mut object) = cx.fetch(key).await? else { return Ok(()) };
    let object = &mut object;
    if let Some(View::Malformed(error)) = cx.world.view(key) {
        let error = error.clone();
        cx.event(key, true, "Malformed", &error);
        let is_run = matches!(key.kind, Kind::Backup | Kind::Restore);
        return if is_run { run::reject_malformed(cx, object, error).await } else { Ok(()) };
    }
    match key.kind {
        Kind::Backup => {
            run::reconcile(cx, object).await?;
            upkeep::verify(cx, object).await
        }
        Kind::Restore => run::reconcile(cx, object).await,
        // The garbage collector would delete any Job made for it.
        _ if object.meta.deletion_timestamp.is_some() => Ok(()),
        Kind::Schedule => schedule::reconcile(cx, object).await,
        Kind::Config => config::reconcile(cx, object).await,
        Kind::Location => upkeep::sync(cx, object).await,
        Kind::Deletion => upkeep::delete(cx, object).await,
        Kind::Download => upkeep::download(cx, object).await,
        Kind::VolumeBackup | Kind::VolumeRestore => volume::copy(cx, object).await,
        Kind::Repository => volume::maintain(cx, object).await,
        Kind::Job | Kind::Pod | Kind::SnapshotLocation => Ok(()),
    }
}

/// The location of a Backup or Restore, if its objects tell.
fn location_of(cx: &Context, key: &Key) -> Option<String> {
    let run = cx.world.run(key)?;
    match key.kind {
        Kind::Restore if run.location.is_empty() => location_of(cx, &Kind::Backup.named(&run.source)),
        _ => Some(run.location.clone()),
    }
}
