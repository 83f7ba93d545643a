//! One watch per kind, all feeding one channel.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use tokio::sync::mpsc;

use super::cache::{Change, Entry};
use super::context::Context;
use super::health::Health;
use super::job::Launcher;
use super::key::Kind;
use super::summary::Summarize;
use crate::api::{self, labels};

/// Small pages bound the memory that listing thousands of Backups takes.
const PAGE_SIZE: u32 = 50;
const RETRY: Duration = Duration::from_secs(2);

/// Starts the watches, and returns the kinds that they cover.
pub(super) fn start(cx: &Context, changes: &mpsc::Sender<Change>) -> HashSet<Kind> {
    let mut kinds = HashSet::from([
        watch::<DeserializeGuard<api::Config>>(cx, changes),
        watch::<DeserializeGuard<api::BackupStorageLocation>>(cx, changes),
        watch::<DeserializeGuard<api::Backup>>(cx, changes),
        watch::<DeserializeGuard<api::Restore>>(cx, changes),
        watch::<DeserializeGuard<api::RestoreTest>>(cx, changes),
        watch::<DeserializeGuard<api::Schedule>>(cx, changes),
        watch::<DeserializeGuard<api::DeleteBackupRequest>>(cx, changes),
        watch::<DeserializeGuard<api::DownloadRequest>>(cx, changes),
        watch::<DeserializeGuard<api::PodVolumeBackup>>(cx, changes),
        watch::<DeserializeGuard<api::PodVolumeRestore>>(cx, changes),
        watch::<DeserializeGuard<api::BackupRepository>>(cx, changes),
        watch::<DeserializeGuard<api::Tenant>>(cx, changes),
    ]);
    if matches!(cx.launcher, Launcher::Jobs(_)) {
        kinds.extend([watch::<Job>(cx, changes), watch::<Pod>(cx, changes)]);
    }
    kinds
}

fn watch<K: Summarize>(cx: &Context, changes: &mpsc::Sender<Change>) -> Kind {
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    if !K::KIND.is_custom_resource() {
        config = config.labels(labels::SUBCOMMAND);
    }
    let events = cx.cluster.api::<K>(&cx.namespace).watch_all(config).map(|event| event.map(to_change));
    tokio::spawn(forward(K::KIND, events.boxed(), changes.clone(), Arc::clone(&cx.health)));
    K::KIND
}

fn to_change<K: Summarize>(event: Event<K>) -> Change {
    match event {
        Event::Init => Change::Listing(K::KIND),
        Event::InitDone => Change::Listed(K::KIND),
        Event::Apply(object) | Event::InitApply(object) => Change::Put(object.key(), Box::new(Entry::of(&object))),
        Event::Delete(object) => Change::Remove { key: object.key(), uid: object.uid().unwrap_or_default() },
    }
}

/// Runs until nobody listens.
async fn forward(
    kind: Kind,
    mut events: BoxStream<'static, watcher::Result<Change>>,
    changes: mpsc::Sender<Change>,
    health: Arc<Health>,
) {
    while let Some(event) = events.next().await {
        let change = match event {
            Ok(change) => change,
            // The resource version has expired, and the watcher lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
            Err(error) => {
                if health.fail(kind, error.to_string()) {
                    tracing::warn!(%kind, %error, "the watch failed; retrying");
                }
                tokio::time::sleep(RETRY).await;
                continue;
            }
        };
        if changes.send(change).await.is_err() {
            return;
        }
    }
}
