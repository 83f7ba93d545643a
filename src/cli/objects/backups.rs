//! Finding backups, in the cluster or in the store, and what their labels and status say.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use kube::ResourceExt;

use super::api::Objects;
use super::kind::{missing, title};
use super::runs;
use super::select::Select;
use crate::api::{Backup, BackupStorageLocation, Phase, TestResult, condition, labels};
use crate::cli::context::Context;
use crate::cli::flags;
use crate::cli::output::{clean, note, relative_cell};
use crate::store::{Listing, Store, StoredBackup, Verdict};
use crate::volume;

/// How long a command that works without a cluster waits for one.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(10);

/// Backup objects, or in direct mode the stored backups.
pub(crate) async fn select(cx: &Context, select: &Select) -> Result<Vec<Backup>> {
    if !cx.direct() {
        cx.refuse_trusted_keys()?;
        return Objects::new(cx).await?.select(select).await;
    }
    let store = cx.store().await?;
    let listing = store.list_backups().await?;
    let is_listed = |name: &String| listing.backups.iter().any(|stored| stored.backup.name_any() == *name);
    match select.names.as_slice() {
        // This tells why it cannot be read.
        [name] if !is_listed(name) => return Ok(vec![stored(cx, name).await?.1.backup]),
        [_] => {}
        _ => listing
            .unreadable
            .iter()
            .for_each(|it| note!("warning: cannot read backup {:?}: {}", it.name, clean(&it.cause))),
    }
    select.pick(judged(cx, &store, listing).await?, &cx.scope())
}

/// The backups of a listing, with their damage and the verdict on their signatures.
pub(crate) async fn judged(cx: &Context, store: &Store, listing: Listing) -> Result<Vec<Backup>> {
    let damage = volume::damage::of_backups(store, &listing).await?;
    let mut verdicts = store.verdicts(&listing).await?;
    if verdicts.values().any(Verdict::is_refused) {
        share_keys(cx, store).await;
        verdicts = store.verdicts(&listing).await?;
    }
    let mut backups: Vec<_> = listing.backups.into_iter().map(|stored| stored.backup).collect();
    for backup in &mut backups {
        if let Some(verdict) = verdicts.get(&backup.name_any()) {
            verdict.show_on(&mut backup.status.get_or_insert_default().run);
        }
        if let Some(damage) = damage.get(&backup.name_any()) {
            backup.status.get_or_insert_default().run.set_damaged(damage);
        }
    }
    Ok(backups)
}

/// In direct mode, takes up the keys of the cluster's Ark, if there is a cluster and it responds soon.
pub(crate) async fn share_keys(cx: &Context, store: &Store) {
    let shared = async { store.share_keys_with(&cx.cluster().await?, cx.namespace()).await };
    tokio::time::timeout(CLUSTER_TIMEOUT, shared).await.ok();
}

/// A Backup object that has an archive.
pub(crate) async fn finished(cx: &Context, name: &str) -> Result<Backup> {
    let backup = Objects::<Backup>::new(cx).await?.get(name).await?;
    ensure_stored(&backup).map(|()| backup)
}

/// The location that holds a Backup object's data.
pub(crate) async fn location_of(cx: &Context, name: &str) -> Result<BackupStorageLocation> {
    let backup = finished(cx, name).await?;
    Objects::new(cx).await?.get(&backup.spec.storage_location).await
}

/// A stored backup, read from this machine: from `--store`, or else with the keys of its location.
pub(crate) async fn stored(cx: &Context, name: &str) -> Result<(Store, StoredBackup)> {
    let store = if cx.direct() {
        cx.store().await?
    } else {
        Store::connect(&cx.cluster().await?, &location_of(cx, name).await?, &cx.store_options()?).await?
    };
    if flags::name(name).is_ok()
        && let Some(stored) = store.find_backup(name).await?
    {
        return Ok((store, stored));
    }
    if !cx.direct() {
        bail!("backup {name:?} is no longer in backup-location {:?}", store.name());
    }
    let known = store.list_backups().await?.backups;
    Err(missing::<Backup>(name, &cx.scope(), known.iter().map(|stored| stored.backup.name_any())))
}

pub(crate) fn ensure_stored(backup: &Backup) -> Result<()> {
    let phase = backup.phase();
    ensure!(
        matches!(phase, Phase::Completed | Phase::PartiallyFailed),
        "{} is {phase}, so it has no archive",
        title(backup)
    );
    Ok(())
}

/// A schedule's backups, oldest first. Those that Velero and early Ark releases took count too.
pub(crate) fn of_schedule<'a>(backups: &'a [Backup], schedule: &str) -> Vec<&'a Backup> {
    let wanted = labels::value(schedule);
    let mut own: Vec<_> = backups.iter().filter(|backup| schedule_of(backup) == Some(&wanted)).collect();
    own.sort_by_key(|backup| runs::started(*backup));
    own
}

/// The schedule that took a backup, as a label value.
pub(crate) fn schedule_of(backup: &Backup) -> Option<&String> {
    let keys = [labels::SCHEDULE_NAME, &labels::velero_spelling(labels::SCHEDULE_NAME), "ark-schedule"];
    keys.iter().find_map(|key| backup.labels().get(*key))
}

/// What has happened to a backup that is Missing, untrusted or damaged.
pub(crate) fn loss(backup: &Backup) -> Option<String> {
    let status = runs::status_of(backup);
    match backup.phase() {
        Phase::Missing => Some(
            status
                .conditions
                .into_iter()
                .find(|c| c.type_ == condition::COMPLETED)
                .map(|c| c.message)
                .unwrap_or_default(),
        ),
        Phase::Completed | Phase::PartiallyFailed => status.distrust().or(status.damage()).map(str::to_owned),
        _ => None,
    }
}

/// The result of a backup's latest restore test.
pub(crate) fn test_of(backup: &Backup) -> Option<&TestResult> {
    backup.status.as_ref()?.test.as_ref()
}

/// Such as `Passed 3h ago`.
pub(crate) fn test_cell(result: &TestResult) -> String {
    format!("{} {}", result.verdict, relative_cell(result.completion_timestamp.as_ref()))
}

pub(crate) fn is_foreign(backup: &Backup) -> bool {
    backup.labels().contains_key(labels::FOREIGN)
}

/// Whether another program wrote it, and nobody has told Ark that it may remove it.
pub(crate) fn is_protected(backup: &Backup) -> bool {
    is_foreign(backup) && !labels::is_set(backup.labels(), labels::ADOPTED)
}

pub(crate) async fn adopt(cx: &Context, backup: &Backup) -> Result<()> {
    let label = |backup: &mut Backup| drop(backup.labels_mut().insert(labels::ADOPTED.into(), "true".into()));
    let patched = Objects::new(cx).await?.patch(backup, label).await;
    patched.map(drop).with_context(|| format!("cannot adopt {}", title(backup)))
}
