//! Warnings about names that are probably mistyped.
//!
//! None stops a command: what is named may exist by the time that it is needed, or be hidden from this user.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;

use super::context::Context;
use super::objects::{Objects, Select, backups, missing};
use super::output::{did_you_mean, note};
use crate::api::{Backup, BackupSpec, DEFAULT_NAMESPACE, RestoreSpec, labels};
use crate::filter::is_glob;

/// With kubectl, `-n` picks the application's namespace. In direct mode that habit would back up, or restore, them all.
pub(crate) fn namespace_flag(cx: &Context, filter: &[String]) {
    let is_suspect = |name: &&str| *name != DEFAULT_NAMESPACE && std::env::var("ARK_NAMESPACE").as_deref() != Ok(*name);
    if let Some(namespace) = cx.explicit_namespace().filter(is_suspect).filter(|_| filter.is_empty()) {
        note!(
            "warning: -n names Ark's own namespace and filters nothing; for that, use --include-namespaces {namespace}"
        );
    }
}

/// A schedule would otherwise show its mistake only at its first tick.
pub(crate) async fn namespaces(cx: &Context, spec: &BackupSpec) {
    let named: Vec<&String> = spec.included_namespaces.iter().filter(|entry| !is_glob(entry)).collect();
    if named.is_empty() || cx.is_tenant() {
        return;
    }
    let Ok(Some(all)) = cx.try_list_metadata::<Namespace>().await else { return };
    let known: Vec<String> = all.into_iter().filter_map(|namespace| namespace.name).collect();
    for name in named.into_iter().filter(|name| !known.contains(name)) {
        note!("warning: there is no namespace {name:?} in the cluster{}", did_you_mean(name, &known));
    }
}

/// A backup that has not been synced can still be restored.
pub(crate) async fn restore_source(cx: &Context, spec: &RestoreSpec) -> Result<()> {
    let (name, backups) = (&spec.backup_name, Objects::<Backup>::new(cx).await?);
    // A tenant's must be there already, and the server says if it is not.
    if !name.is_empty() && !cx.is_tenant() && backups.find(name).await?.is_none() {
        let known = backups.list().await?;
        let warning = missing::<Backup>(name, &backups.scope(), known.iter().map(Backup::name_any));
        note!("warning: {warning}\nThe restore will look for it in the backup locations.");
    }
    schedule(cx, &spec.schedule_name).await
}

/// A schedule is known by its backups, since a new cluster has only those.
pub(crate) async fn schedule(cx: &Context, name: &str) -> Result<()> {
    if name.is_empty() {
        return Ok(());
    }
    let backups = backups::select(cx, &Select::default()).await?;
    let known: BTreeSet<&String> = backups.iter().filter_map(backups::schedule_of).collect();
    if !known.contains(&labels::value(name)) {
        note!("warning: there is no schedule {name:?} with backups in {}{}", cx.scope(), did_you_mean(name, known));
    }
    Ok(())
}
