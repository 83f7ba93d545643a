//! Garbage collection: asks for the deletion of what [`retention`] finds expired.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::api::{self, Phase, labels};
use crate::controller::context::{Context, until};
use crate::controller::object::{Key, Kind, name_prefix};
use crate::controller::queue::Work;
use crate::controller::retention;
use crate::controller::view::View;
use crate::controller::world::World;

/// Label, "true", on a DeleteBackupRequest that garbage collection made.
pub(in crate::controller) const EXPIRED: &str = "ark.heptio.com/expired";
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
    if plan(&cx.world).0.iter().any(|(_, action)| *action == Action::Request) {
        // What protects a backup arrives on other watches, which may lag.
        for kind in [Kind::Schedule, Kind::Location] {
            cx.fetch_labelled(kind, "").await?;
        }
    }
    let (actions, next) = plan(&cx.world);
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

fn plan(world: &World) -> (Vec<(Key, Action)>, Option<Timestamp>) {
    let schedules = world.of_kind(Kind::Schedule).filter_map(|(key, entry)| match &entry.view {
        View::Schedule(schedule) => Some((labels::value(&key.name), &**schedule)),
        _ => None,
    });
    let (mut going, mut asked) = (HashSet::new(), HashSet::new());
    for (_, entry) in world.of_kind(Kind::Deletion) {
        if let View::Deletion { backup, processed, expiry, .. } = &entry.view {
            going.extend((!processed).then_some(backup.as_str()));
            asked.extend(expiry.then_some(backup.as_str()));
        }
    }
    // A backup on its way out must not count as its schedule's newest.
    let backups = || {
        let all = world.runs(Kind::Backup).map(|(key, _, run)| (key.name.as_str(), run));
        all.filter(|(name, run)| run.deleted_at.is_none() && !going.contains(name))
    };
    let verdict = retention::judge(backups(), &schedules.collect::<BTreeMap<_, _>>(), Timestamp::now());
    let expired: HashSet<_> = verdict.expired.into_iter().collect();
    let restores: Vec<_> = world.runs(Kind::Restore).map(|(.., run)| run).filter(|run| !run.phase.is_final()).collect();
    let actions = backups().filter_map(|(name, run)| {
        let in_use = restores.iter().any(|restore| match restore.source.as_str() {
            "" => !run.schedule.is_empty() && restore.schedule == run.schedule,
            source => source == name,
        });
        let half_deleted = run.phase == Phase::Deleting;
        let action = match world.locations().find(|(name, _)| *name == run.location) {
            _ if in_use || asked.contains(name) => return None,
            _ if !expired.contains(name) && !half_deleted => Action::Mark(None),
            _ if !run.is_stored() && !half_deleted => Action::DeleteObject,
            None => Action::Mark(Some("BSLNotFound")),
            Some((_, location)) if location.read_only => Action::Mark(Some("BSLReadOnly")),
            // Also where the location is Unavailable: a full bucket is, and only deletion can mend that.
            Some(_) => Action::Request,
        };
        let done = matches!(action, Action::Mark(label) if label == run.gc_failure.as_deref());
        (!done).then(|| (Kind::Backup.named(name), action))
    });
    (actions.collect(), verdict.next)
}

async fn act(cx: &mut Context, key: &Key, action: Action) -> Result<()> {
    match action {
        Action::Mark(why) => cx.patch(key, json!({"metadata": {"labels": {labels::GC_FAILURE: why}}})).await.map(drop),
        Action::DeleteObject => cx.delete(key).await,
        Action::Request => {
            let Some(backup) = cx.fetch(key).await?.filter(|backup| !backup.is_marked(labels::KEEP)) else {
                return Ok(());
            };
            let name = format!("{}-{}", name_prefix(&key.name, 200), name_prefix(backup.uid(), 8));
            let spec = api::DeleteBackupRequestSpec { backup_name: key.name.clone(), ..Default::default() };
            let mut request = json!(api::DeleteBackupRequest::new(&name, spec));
            request["metadata"]["labels"] = json!({EXPIRED: "true", labels::BACKUP_NAME: labels::value(&key.name)});
            if cx.create(Kind::Deletion, request).await? {
                cx.event(key, false, "Expired", "the backup has expired and will be deleted");
            }
            Ok(())
        }
    }
}
