//! Streams the selected objects into the archive, then whatever they need.
//!
//! A type or object that cannot be read is reported and the rest goes on. Only the archive failing, or the API
//! server going away for good, ends the backup.

mod collector;
mod namespace_objects;
mod plugin_actions;
mod related_objects;
mod selected_objects;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use self::collector::{Collector, State};
use super::{
    namespaces::few_names,
    point_in_time::{Pin, VersionedReader},
    scope::Scope,
    spec,
};
use crate::{
    action::BackupActions,
    api::{Backup, BackupSpec},
    cluster::PARALLEL_LISTS,
    hook,
    run::{Locations, Run},
    store::ArchiveUpload,
    volume::Saver,
};

/// Gives the resource version of a PointInTime backup. With no `upload` it is a dry run.
pub(super) async fn collect(
    run: &Run,
    backup: &Backup,
    locations: &Locations,
    upload: Option<&mut ArchiveUpload>,
    saver: &mut Saver,
) -> Result<String> {
    let discovery = run.until_cancelled(async { Ok(run.workloads.discover().await?) }).await;
    let discovery = discovery.context("cannot learn which types the API server has")?;
    let spec = with_policy_filters(&backup.spec, saver.scoped_lists())?;
    let scope = Scope::new(&spec, &discovery, &run.namespace, locations.key_secrets());
    let scope = if run.tenant.is_some() { scope.for_tenant() } else { scope };
    // Before all else, because a pod that a dead backup left frozen is an outage.
    let is_dry_run = upload.is_none();
    for namespace in few_names(&scope.namespaces).unwrap_or(&[String::new()]).iter().filter(|_| !is_dry_run) {
        hook::run_expired_post_hooks(run, namespace).await;
    }
    let actions = &run.until_cancelled(BackupActions::load(run, backup, &discovery)).await?;
    let collected = run.until_cancelled(async {
        let reader = VersionedReader::choose(&run.workloads, run.for_cluster_scope(), spec.consistency).await?;
        let state = State::new(upload, saver);
        let collector = Collector { run, scope, discovery, reader, actions, is_dry_run, state: Mutex::new(state) };
        collector.collect(&spec).await?;
        Ok(collector.reader.version())
    });
    let collected = collected.await;
    actions.abandon().await;
    collected
}

/// A resource policy can hold scoped filters too. Where the Backup has a pair of its own, that wins.
fn with_policy_filters(spec: &BackupSpec, policy: Option<&BackupSpec>) -> Result<BackupSpec> {
    let mut spec = spec.clone();
    let Some(policy) = policy.filter(|policy| spec::has_scoped_filters(policy)).cloned() else { return Ok(spec) };
    anyhow::ensure!(
        !spec::has_classic_filters(&spec),
        "the resource policy has an includeExcludePolicy, which cannot be mixed with includedResources, \
         excludedResources or includeClusterResources"
    );
    if spec.included_cluster_scoped_resources.is_empty() && spec.excluded_cluster_scoped_resources.is_empty() {
        spec.included_cluster_scoped_resources = policy.included_cluster_scoped_resources;
        spec.excluded_cluster_scoped_resources = policy.excluded_cluster_scoped_resources;
    }
    if spec.included_namespace_scoped_resources.is_empty() && spec.excluded_namespace_scoped_resources.is_empty() {
        spec.included_namespace_scoped_resources = policy.included_namespace_scoped_resources;
        spec.excluded_namespace_scoped_resources = policy.excluded_namespace_scoped_resources;
    }
    let errors = spec::validate(&spec);
    anyhow::ensure!(errors.is_empty(), "the resource policy's includeExcludePolicy is wrong: {}", errors.join("; "));
    Ok(spec)
}

impl Collector<'_> {
    async fn collect(&self, spec: &BackupSpec) -> Result<()> {
        self.report_missing_types();
        let types = self.scope.types(&self.discovery);
        self.read_namespaces().await?;
        self.save_ordered(spec, &types).await?;

        let planner = self.state.lock().await.namespaces.list_planner();
        // What is empty now may not have been at the point in time.
        let planner = if self.reader.is_present() { planner.skipping_empty_types() } else { planner };
        // The futures are collected first: a closure over references, held across an await, is not `Send`.
        let lists = planner.plan(&self.run.workloads, &types).await;
        let lists: Vec<_> = lists.into_iter().map(|(of, namespace)| self.save_listed(of, namespace)).collect();
        stream::iter(lists).buffer_unordered(PARALLEL_LISTS).try_collect::<()>().await?;

        self.save_account_bindings(&types).await?;
        self.save_needed().await?;
        self.save_plugin_items().await?;
        self.save_namespaces().await?;
        // An action on a namespace may have asked for more.
        self.save_plugin_items().await?;
        self.report_deleting().await;
        self.report_unpinned().await;
        Ok(())
    }

    fn report_missing_types(&self) {
        let report = &self.run.report;
        for (group, version) in &self.discovery.down {
            let down = format!("the API {group}/{version} does not respond");
            match self.scope.misses_group(group, &self.discovery) {
                true => report.error(format!(
                    "{down}, so its objects are not saved; see `kubectl describe apiservice {version}.{group}`, or \
                     exclude \"*.{group}\""
                )),
                false => report.warn(format!("{down}; it holds nothing that this backup is to save")),
            }
        }
        if self.scope.names_only_unknown_types(&self.discovery) {
            report.error("none of the included resources exists; check their names with `kubectl api-resources`");
        }
        for entry in self.scope.out_of_reach(&self.discovery) {
            report.error(format!("{entry} is cluster-scoped, so a tenant cannot save it; remove it from the filters"));
        }
        self.scope.filter_warnings(&self.discovery).into_iter().for_each(|warning| report.warn(warning));
    }

    async fn report_unpinned(&self) {
        let state = self.state.lock().await;
        let separate =
            state.pins.iter().filter(|(id, pin)| **pin == Pin::SeparateStore && state.saved_types.contains(*id));
        for id in separate.map(|(id, _)| id).collect::<BTreeSet<_>>() {
            self.run
                .report
                .warn(format!("{id} lives in a separate store, so it was not read at the same point in time"));
        }
        if !state.compacted.is_empty() {
            self.run.report.error(format!(
                "the point in time was compacted away, so these were read later than the rest: {}; back up less at \
                 once, or raise the API server's --etcd-compaction-interval",
                Vec::from_iter(state.compacted.iter().cloned()).join(", ")
            ));
        }
    }
}
