//! The backups, schedules and namespaces, as they were at one time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;

use super::protection::{self, Live, Protection, Saved};
use crate::api::{Backup, BackupStorageLocation, LocationPhase, Restore, Schedule, labels};
use crate::cli::context::Context;
use crate::cli::files::Volumes;
use crate::cli::objects::{Select, ServerState, backups, list_all, runs};
use crate::cli::output::count;
use crate::cluster::ListOptions;
use crate::threads::lock;
use crate::volume::browse::VolumeKind;

/// For what a page can do without.
const PATIENCE: Duration = Duration::from_secs(15);
/// Until a list of PVCs that could not be read is tried again.
const RETRY: Duration = Duration::from_secs(120);
const PARALLEL_READS: usize = 8;

pub(super) struct Catalog {
    pub read: Timestamp,
    /// Newest first, as are the restores.
    pub backups: Vec<Backup>,
    pub restores: Vec<Restore>,
    pub schedules: Vec<Schedule>,
    /// Worst first.
    pub namespaces: Vec<Protection>,
    pub sees_cluster: bool,
    /// What is wrong beyond any one namespace.
    pub alerts: Vec<String>,
}

/// What only an installation has.
#[derive(Default)]
struct Installed {
    schedules: Vec<Schedule>,
    restores: Vec<Restore>,
    alerts: Vec<String>,
}

/// The lists of PVCs that had to be read from their backups, or could not be, with when that was tried.
pub(super) type PvcLists = Mutex<HashMap<String, (Instant, Option<Saved>)>>;

/// Tells a backup from an earlier one of its name, and from itself while it ran.
pub(super) fn identity(backup: &Backup) -> String {
    format!("{} {:?} {}", backup.name_any(), runs::started(backup), backup.phase())
}

impl Catalog {
    pub(super) async fn read(cx: &Context, lists: &PvcLists) -> Result<Self> {
        let read = Timestamp::now();
        let (all, installed, live) = tokio::join!(all_backups(cx), installed(cx), soon(live(cx)));
        let ((mut all, unreadable), Installed { schedules, mut restores, mut alerts }) = (all?, installed?);
        alerts.extend(unreadable);
        all.sort_by_cached_key(|backup| std::cmp::Reverse((runs::started(backup), backup.name_any())));
        restores.sort_by_key(|restore| std::cmp::Reverse(runs::started(restore)));
        let lost = all.iter().filter(|backup| backups::loss(backup).is_some()).count();
        alerts.extend((lost > 0).then(|| format!("{} cannot be restored in full.", count(lost, "backup"))));
        if let Err(error) = &live {
            alerts.push(format!("Only the namespaces that backups name are shown: {error:#}"));
        }

        let sees_cluster = live.is_ok();
        let (live, left_out) = live.unwrap_or_default();
        let mut namespaces = protection::survey(live, &all);
        namespaces.retain(|row| !left_out.contains(&row.namespace));
        let has_pvcs =
            |row: &&Protection| row.live.as_ref().and_then(|it| it.pvcs.as_ref()).is_none_or(|it| !it.is_empty());
        let needed: BTreeSet<_> = namespaces.iter().filter(has_pvcs).filter_map(|row| row.last_good).collect();
        let reads = needed.into_iter().map(async |at| Some((at, saved(cx, lists, &all[at]).await?)));
        let saved: Vec<_> = stream::iter(reads).buffer_unordered(PARALLEL_READS).collect().await;
        let saved: HashMap<_, _> = saved.into_iter().flatten().collect();
        protection::judge(&mut namespaces, &all, &saved, (!cx.direct()).then_some(&schedules[..]), read);
        Ok(Self { read, backups: all, restores, schedules, namespaces, sees_cluster, alerts })
    }

    pub(super) fn backup(&self, name: &str) -> Option<&Backup> {
        self.backups.iter().find(|backup| backup.metadata.name.as_deref() == Some(name))
    }
}

/// With an alert if a store has some that cannot be read, and so are in no list.
async fn all_backups(cx: &Context) -> Result<(Vec<Backup>, Option<String>)> {
    if !cx.direct() {
        return Ok((backups::select(cx, &Select::default()).await?, None));
    }
    let store = cx.store().await?;
    let listing = store.list_backups().await?;
    let causes: Vec<_> = listing.unreadable.iter().filter(|it| !it.deleting).map(|it| it.cause.as_str()).collect();
    let alert = causes.first().map(|first| format!("{} cannot be read: {first}", count(causes.len(), "backup")));
    Ok((backups::judged(cx, &store, listing).await?, alert))
}

async fn soon<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.ok().with_context(|| format!("no response within {PATIENCE:?}"))?
}

async fn saved(cx: &Context, lists: &PvcLists, backup: &Backup) -> Option<Saved> {
    if let Some(listed) = protection::saved_by_status(backup) {
        return Some(listed);
    }
    let known = lock(lists).get(&identity(backup)).cloned();
    if let Some((_, saved)) = known.filter(|(tried, saved)| saved.is_some() || tried.elapsed() < RETRY) {
        return saved;
    }
    let saved = soon(Box::pin(Volumes::of(cx, &backup.name_any()))).await.ok().map(|volumes| {
        let pvcs = volumes.list.into_iter().filter(|it| matches!(it.kind, VolumeKind::Claim | VolumeKind::Block));
        // A PVC that shares its name with a dump has its kind after a colon.
        pvcs.map(|pvc| (pvc.name.split(':').next().unwrap_or_default().to_owned(), pvc.has_data)).collect::<Saved>()
    });
    lock(lists).insert(identity(backup), (Instant::now(), saved.clone()));
    saved
}

async fn installed(cx: &Context) -> Result<Installed> {
    if cx.direct() {
        return Ok(Installed::default());
    }
    if let Some(tenant) = cx.tenant().await? {
        let (schedules, restores) = tokio::try_join!(list_all::<Schedule>(cx), list_all::<Restore>(cx))?;
        let problem = tenant.ready().filter(|_| !tenant.is_ready());
        let alerts = Vec::from_iter(problem.map(|it| format!("The tenant is not ready: {}", it.message)));
        return Ok(Installed { schedules, restores, alerts });
    }
    let (schedules, restores, locations) =
        tokio::try_join!(list_all::<Schedule>(cx), list_all::<Restore>(cx), list_all::<BackupStorageLocation>(cx))?;
    let mut alerts = Vec::new();
    if soon(ServerState::find(cx)).await.is_ok_and(|server| !server.running) {
        alerts.push(format!("Ark's server is not running, so no backup starts. {} says why.", cx.advice("doctor")));
    }
    if locations.is_empty() {
        alerts.push(format!("There is no backup location. Add one with {}.", cx.advice("backup-location create")));
    }
    for location in &locations {
        if let Some(status) = location.status.as_ref().filter(|status| status.phase == LocationPhase::Unavailable) {
            alerts.push(format!("Location {} is unavailable: {}", location.name_any(), status.message));
        }
    }
    Ok(Installed { schedules, restores, alerts })
}

/// The namespaces that ought to be backed up, and the names of those that opt out or that Ark or Kubernetes fills.
/// One that is being deleted counts as gone.
async fn live(cx: &Context) -> Result<(BTreeMap<String, Live>, BTreeSet<String>)> {
    let cluster = cx.cluster().await?.without_retries();
    let (is_tenant, all) = (cx.tenant().await?.is_some(), cluster.api_all::<PartialObjectMeta<Namespace>>());
    let namespaces =
        async { if is_tenant { all.require(cx.namespace()).await.map(|own| vec![own]) } else { all.list("").await } };
    let pvcs = if is_tenant { cluster.api::<PersistentVolumeClaim>(cx.namespace()) } else { cluster.api_all() };
    let bound = |pvc: PersistentVolumeClaim| {
        let is_wanted =
            pvc.status.as_ref()?.phase.as_deref() == Some("Bound") && !pvc.labels().contains_key(labels::COMPONENT);
        is_wanted.then(|| (pvc.namespace().unwrap_or_default(), pvc.name_any()))
    };
    let (namespaces, pvcs) = tokio::join!(namespaces, pvcs.list_map(ListOptions::default(), bound));
    let (mut live, mut left_out) = (BTreeMap::new(), BTreeSet::new());
    for namespace in namespaces? {
        let opts_out = labels::get(namespace.labels(), labels::EXCLUDE_FROM_BACKUP)
            .is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let is_nobodys =
            !is_tenant && [cx.namespace(), "kube-node-lease", "kube-public"].contains(&namespace.name_any().as_str());
        if opts_out || is_nobodys || namespace.labels().contains_key(labels::COMPONENT) {
            left_out.insert(namespace.name_any());
        } else if namespace.metadata.deletion_timestamp.is_none() {
            let created = namespace.creation_timestamp().map(|time| time.0);
            let restored_from = labels::get(namespace.labels(), labels::BACKUP_NAME).map(str::to_owned);
            live.insert(namespace.name_any(), Live { created, restored_from, pvcs: pvcs.is_ok().then(Vec::new) });
        }
    }
    for (namespace, name) in pvcs.unwrap_or_default() {
        if let Some(Live { pvcs: Some(own), .. }) = live.get_mut(&namespace) {
            own.push(name);
        }
    }
    Ok((live, left_out))
}
