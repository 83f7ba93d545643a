//! Warnings about names that are probably mistyped.
//!
//! None stops a command: what is named may exist by the time that it is needed, or be hidden from this user.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::config::Kubeconfig;
use kube::{Api, ResourceExt};

use super::context::Context;
use super::objects::{Objects, Select, missing};
use super::output::note;
use super::{backup, suggest};
use crate::api::{Backup, BackupSpec, BackupStorageLocation, DEFAULT_NAMESPACE, RestoreSpec, labels};
use crate::cluster::Connection;
use crate::filter::is_glob;

/// A doubt is not worth a long wait.
const PATIENCE: Duration = Duration::from_secs(5);

/// The metadata of a kind's objects in the whole cluster, if this user can have it soon.
async fn everywhere<K>(cx: &Context) -> Option<Vec<kube::core::ObjectMeta>>
where
    K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let api = Api::<K>::all(cx.cluster().await.ok()?.client());
    let list = tokio::time::timeout(PATIENCE, api.list_metadata(&ListParams::default())).await.ok()?.ok()?;
    Some(list.into_iter().map(|object| object.metadata).collect())
}

/// With kubectl, `-n` names the application's namespace. Here that would find nothing, or make what no server runs.
pub(super) async fn own_namespace(cx: &Context) {
    let locations = everywhere::<BackupStorageLocation>(cx).await.unwrap_or_default();
    let homes: BTreeSet<String> = locations.into_iter().filter_map(|location| location.namespace).collect();
    if let Some(home) = homes.first().filter(|_| !homes.contains(cx.namespace())) {
        note!("warning: {} has no backup location, but {home:?} has; -n names Ark's own namespace", cx.place());
    }
}

/// In direct mode the same habit would back up, or restore, every namespace.
pub(super) fn namespace_flag(cx: &Context, filter: &[String]) {
    let is_a_slip = |name: &&str| *name != DEFAULT_NAMESPACE && std::env::var("ARK_NAMESPACE").as_deref() != Ok(*name);
    if let Some(namespace) = cx.explicit_namespace().filter(is_a_slip).filter(|_| filter.is_empty()) {
        note!(
            "warning: -n names Ark's own namespace and filters nothing; for that, use --include-namespaces {namespace}"
        );
    }
}

/// A schedule would otherwise show its mistake only at its first tick.
pub(super) async fn namespaces(cx: &Context, spec: &BackupSpec) {
    let named: Vec<&String> = spec.included_namespaces.iter().filter(|entry| !is_glob(entry)).collect();
    if named.is_empty() {
        return;
    }
    let Some(all) = everywhere::<Namespace>(cx).await else { return };
    let known: Vec<String> = all.into_iter().filter_map(|namespace| namespace.name).collect();
    for name in named.into_iter().filter(|name| !known.contains(name)) {
        note!("warning: there is no namespace {name:?} in the cluster{}", suggest::hint(name, &known));
    }
}

/// A backup that has not been synced can still be restored.
pub(super) async fn source(cx: &Context, spec: &RestoreSpec) -> Result<()> {
    let (name, backups) = (&spec.backup_name, Objects::<Backup>::new(cx).await?);
    if !name.is_empty() && backups.find(name).await?.is_none() {
        let known = backups.list().await?;
        let doubt = missing::<Backup>(name, &backups.place(), known.iter().map(Backup::name_any));
        note!("warning: {doubt}\nThe restore will look for it in the backup locations.");
    }
    schedule(cx, &spec.schedule_name).await
}

/// A schedule is known by its backups, since a new cluster has only those.
pub(super) async fn schedule(cx: &Context, name: &str) -> Result<()> {
    if name.is_empty() {
        return Ok(());
    }
    let backups = cx.backups(&Select::default()).await?;
    let known: BTreeSet<&String> = backups.iter().filter_map(backup::schedule_of).collect();
    if !known.contains(&labels::value(name)) {
        note!("warning: there is no schedule {name:?} with backups in {}{}", cx.place(), suggest::hint(name, known));
    }
    Ok(())
}

/// The error for a `--kubecontext` that the kubeconfig lacks, if that is the case.
pub(super) fn unknown_context(connection: &Connection) -> Option<anyhow::Error> {
    let name = connection.context.as_ref()?;
    let kubeconfig = connection.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok()?;
    let known: Vec<String> = kubeconfig.contexts.into_iter().map(|context| context.name).collect();
    (!known.contains(name))
        .then(|| anyhow!("there is no context {name:?} in the kubeconfig{}", suggest::hint(name, &known)))
}
