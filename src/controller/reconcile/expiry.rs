//! Garbage collection: asks for the deletion of what [`retention`] finds expired.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::events::EventType;

use crate::api::{self, Phase, labels};
use crate::cluster::Patch;
use crate::controller::cache::Cache;
use crate::controller::context::{Context, until};
use crate::controller::key::{Key, Kind, name_prefix};
use crate::controller::metadata::Metadata;
use crate::controller::queue::Work;
use crate::controller::summary::Summary;
use crate::controller::{retention, tenant_limits};

/// Writes per pass, so that a mass expiry does not hold up other work.
const BATCH: usize = 20;

#[derive(Debug, PartialEq)]
enum Action {
    Request,
    /// It has no stored data. A request could only hit another backup that holds its name.
    DeleteObject,
    /// Sets or clears the label that says why it stays.
    Mark(Option<&'static str>),
}

pub(super) async fn reconcile(cx: &mut Context) -> Result<()> {
    if cx.options.restore_only {
        return Ok(());
    }
    if plan(&cx.cache).0.iter().any(|(_, action)| *action == Action::Request) {
        // What protects a backup arrives on other watches, which may lag.
        cx.refresh::<DeserializeGuard<api::Schedule>>("").await?;
        cx.refresh::<DeserializeGuard<api::BackupStorageLocation>>("").await?;
    }
    let (actions, next) = plan(&cx.cache);
    if actions.len() > BATCH {
        cx.queue.add(Work::Expiry, Duration::from_secs(1));
    } else if let Some(next) = next {
        cx.queue.add(Work::Expiry, until(next));
    }
    let mut outcome = Ok(());
    for (key, action) in actions.into_iter().take(BATCH) {
        outcome = outcome.and(act(cx, &key, action).await);
    }
    outcome
}

fn plan(cache: &Cache) -> (Vec<(Key, Action)>, Option<Timestamp>) {
    let schedules = cache.of_kind(Kind::Schedule).filter_map(|(key, entry)| match &entry.summary {
        Summary::Schedule(schedule) => Some((labels::value(&key.name), &**schedule)),
        _ => None,
    });
    let (mut deleting, mut requested) = (HashSet::new(), HashSet::new());
    for (_, entry) in cache.of_kind(Kind::DeleteBackupRequest) {
        if let Summary::Deletion { backup, processed, expiry, .. } = &entry.summary {
            deleting.extend((!processed).then_some(backup.as_str()));
            requested.extend(expiry.then_some(backup.as_str()));
        }
    }
    // A backup on its way out must not count as its schedule's newest.
    let backups = || {
        let all = cache.runs(Kind::Backup).map(|(key, _, run)| (key.name.as_str(), run));
        all.filter(|(name, run)| run.deleted_at.is_none() && !deleting.contains(name))
    };
    let expiries = retention::find_expired(backups(), &schedules.collect::<BTreeMap<_, _>>(), Timestamp::now());
    let (mut expired, mut next) = (HashSet::<_>::from_iter(expiries.expired), expiries.next);
    for (name, run) in backups() {
        match tenant_limits::deadline(cache, run) {
            Some(time) if time <= Timestamp::now() => _ = expired.insert(name),
            time => next = next.into_iter().chain(time).min(),
        }
    }
    let readers = cache.runs(Kind::Restore).chain(cache.runs(Kind::RestoreTest));
    let restores: Vec<_> = readers.map(|(.., run)| run).filter(|run| !run.phase.is_final()).collect();
    let actions = backups().filter_map(|(name, run)| {
        let in_use = restores.iter().any(|restore| match restore.source.as_str() {
            "" => !run.schedule.is_empty() && restore.schedule == run.schedule,
            source => source == name,
        });
        let half_deleted = run.phase == Phase::Deleting;
        let action = match cache.locations().find(|(name, _)| *name == run.location) {
            _ if in_use || requested.contains(name) => return None,
            _ if !expired.contains(name) && !half_deleted => Action::Mark(None),
            _ if !run.is_stored() && !half_deleted => Action::DeleteObject,
            None => Action::Mark(Some("BSLNotFound")),
            Some((_, location)) if location.read_only => Action::Mark(Some("BSLReadOnly")),
            Some((_, location)) => {
                let implied = || Some(location.lock_period?.after(run.totals.as_ref()?.ended));
                match run.locked_until.or_else(implied).filter(|until| *until > Timestamp::now() && !half_deleted) {
                    Some(until) => {
                        next = Some(next.map_or(until, |next| next.min(until)));
                        Action::Mark(Some("Locked"))
                    }
                    // Also where the location is Unavailable: a full bucket is, and only deletion can fix that.
                    None => Action::Request,
                }
            }
        };
        let done = matches!(action, Action::Mark(label) if label == run.gc_failure.as_deref());
        (!done).then(|| (Kind::Backup.named(name), action))
    });
    let actions = actions.collect();
    (actions, next)
}

async fn act(cx: &mut Context, key: &Key, action: Action) -> Result<()> {
    match action {
        Action::Mark(why) => mark(cx, key, why).await,
        Action::DeleteObject => Ok(cx.delete::<api::Backup>(&key.name).await?),
        Action::Request => request_deletion(cx, key).await,
    }
}

async fn mark(cx: &mut Context, key: &Key, why: Option<&str>) -> Result<()> {
    let Some(mut backup) = cx.read_valid::<api::Backup>(&key.name).await? else { return Ok(()) };
    let edit = |backup: &mut api::Backup| {
        backup.labels_mut().remove(labels::GC_FAILURE);
        backup.labels_mut().extend(why.map(|why| (labels::GC_FAILURE.to_owned(), why.to_owned())));
    };
    Ok(cx.patch(&mut backup, Patch::OBJECT, edit).await?)
}

async fn request_deletion(cx: &mut Context, key: &Key) -> Result<()> {
    let backup = cx.read_valid::<api::Backup>(&key.name).await?;
    let Some(uid) = backup.filter(|backup| !backup.is_marked(labels::KEEP)).and_then(|backup| backup.uid()) else {
        return Ok(());
    };
    let name = format!("{}-{}", name_prefix(&key.name, 200), name_prefix(&uid, 8));
    let spec = api::DeleteBackupRequestSpec { backup_name: key.name.clone(), ..Default::default() };
    let mut request = api::DeleteBackupRequest::new(&name, spec);
    request.labels_mut().insert(labels::EXPIRED.to_owned(), "true".to_owned());
    request.labels_mut().insert(labels::BACKUP_NAME.to_owned(), labels::value(&key.name));
    if cx.create(&request).await? {
        cx.event(key, EventType::Normal, "Expired", "the backup has expired and will be deleted");
    }
    Ok(())
}
