//! DownloadRequests: launches `download`, and removes the request when its URL expires.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::{self, DownloadRequest, RequestPhase};
use crate::controller::context::Context;
use crate::controller::job::{self, Subcommand, Task, TaskState};
use crate::controller::key::Kind;
use crate::controller::metadata::Metadata;
use crate::controller::summary::Summarize;
use crate::maintenance::download_target::LOCATION;
use crate::tenant::Owner;

const FAILURE_KEPT_FOR: api::Duration = api::Duration::from_secs(600);

pub(super) async fn reconcile(cx: &mut Context, request: &mut DownloadRequest) -> Result<()> {
    let (key, status) = (request.key(), request.status.clone().unwrap_or_default());
    if status.phase == RequestPhase::Processed {
        if cx.is_due(&key, status.expiration.map_or(FAILURE_KEPT_FOR.after(request.created_at()), |time| time.0)) {
            cx.delete::<DownloadRequest>(&key.name).await?;
        }
        return Ok(());
    }
    let target = &request.spec.target;
    let kind = if target.kind.starts_with("Restore") { Kind::Restore } else { Kind::Backup };
    let location = (target.kind == LOCATION).then(|| target.name.clone());
    let location = location.or_else(|| cx.cache.location_of(&kind.named(&target.name)));
    let location = location.or_else(|| only_location(cx, &Owner::of(request)?));
    let task = Task::new(Subcommand::Download, request, location);
    let TaskState::Failed(cause) = job::ensure(cx, &task).await? else { return Ok(()) };
    let record = |request: &mut DownloadRequest| {
        let status = request.status.get_or_insert_default();
        status.expiration = Some(Time(FAILURE_KEPT_FOR.after(api::now().0)));
        status.finish(Some(cause));
    };
    cx.update_status(request, record).await?;
    cx.wake(&key, Duration::ZERO);
    Ok(())
}

/// Where all of a tenant's backups are, if that is one place. Its Job then holds the PVC of no other location.
fn only_location(cx: &Context, owner: &Owner) -> Option<String> {
    let stored = cx.cache.runs(Kind::Backup).map(|(.., run)| run).filter(|run| run.is_stored());
    let mut own = stored.filter(|run| run.owner.as_ref().is_some_and(|other| other.namespace == owner.namespace));
    let first = own.next()?.location.clone();
    own.all(|run| run.location == first).then_some(first)
}
