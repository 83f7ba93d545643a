//! The watches: Tenants in Ark's namespace, and in the whole cluster the metadata of namespaces and of Ark's kinds.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ApiResource, DynamicObject};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};

use crate::api::{self, Tenant};
use crate::cluster::Cluster;
use crate::controller::key::Kind;

const PAGE_SIZE: u32 = 100;

pub(super) enum Change {
    Tenant(Box<Event<DeserializeGuard<Tenant>>>),
    Namespace(Box<Event<Metadata>>),
    Object(Kind, Box<Event<Metadata>>),
}

pub(super) type Metadata = PartialObjectMeta<DynamicObject>;

pub(super) fn start(cluster: &Cluster, namespace: &str) -> BoxStream<'static, Change> {
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let metadata = |of: &ApiResource| {
        let api = kube::Api::<Metadata>::all_with(cluster.client(), of);
        without_errors(of.kind.clone(), watcher::watcher(api, config.clone()).boxed())
    };
    let objects = [
        (Kind::BackupStorageLocation, ApiResource::erase::<api::BackupStorageLocation>(&())),
        (Kind::Tenant, ApiResource::erase::<Tenant>(&())),
        (Kind::Backup, ApiResource::erase::<api::Backup>(&())),
        (Kind::Restore, ApiResource::erase::<api::Restore>(&())),
        (Kind::RestoreTest, ApiResource::erase::<api::RestoreTest>(&())),
        (Kind::Schedule, ApiResource::erase::<api::Schedule>(&())),
        (Kind::DeleteBackupRequest, ApiResource::erase::<api::DeleteBackupRequest>(&())),
        (Kind::DownloadRequest, ApiResource::erase::<api::DownloadRequest>(&())),
    ];
    let objects = objects.map(|(kind, of)| metadata(&of).map(move |event| Change::Object(kind, event)).boxed());
    let namespaces = metadata(&ApiResource::erase::<Namespace>(&())).map(Change::Namespace);
    let tenants = without_errors(Kind::Tenant.to_string(), cluster.api(namespace).watch_all(config.clone()));
    stream::select_all(objects.into_iter().chain([namespaces.boxed(), tenants.map(Change::Tenant).boxed()])).boxed()
}

/// The admin's own work does not need these watches, so their failure makes no probe fail.
fn without_errors<K: Send + 'static>(
    kind: String,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
) -> BoxStream<'static, Box<Event<K>>> {
    let report = move |event: watcher::Result<Event<K>>| match event {
        // The resource version has expired, and the watcher lists again.
        Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
        Err(error) => {
            tracing::warn!(kind, %error, "a watch for tenants failed; retrying");
            None
        }
        Ok(event) => Some(Box::new(event)),
    };
    events.default_backoff().filter_map(move |event| future::ready(report(event))).boxed()
}
