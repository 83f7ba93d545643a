//! Everything that a rollback finds out before its first write, and its plan in the words of a dry run.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::inventory::{Inventory, is_excluded_from_backups};
use super::namespace::{Namespace, is_about_pods};
use super::plan::{Inputs, Plan};
use super::prune::{Coverage, Strays};
use super::safety::{is_safety_backup, second_of};
use crate::api::RestoreSpec;
use crate::archive::{ItemKey, Reader};
use crate::cluster::{ApiError, ResourceType};
use crate::filter::NameFilter;
use crate::json;
use crate::kinds::PODS;
use crate::restore::rules::api_versions::successor;
use crate::restore::signature;
use crate::run::{Outcome, Run};
use crate::store::StoredBackup;
use crate::threads::blocking;
use crate::volume::{Filler, SavedVolumes};

pub(super) struct Survey {
    pub namespace: Namespace,
    pub target: Inventory,
    pub live: Inventory,
    pub coverage: Coverage,
    /// The types that the rollback may change.
    pub types: BTreeSet<String>,
    pub plan: Plan,
    /// See [`Filler::refilled`].
    pub refilled: CancellationToken,
}

/// Fails unless `name` is a namespace that can be rolled back.
pub(super) async fn check_namespace(run: &Run, name: &str) -> Result<()> {
    ensure!(name != run.namespace, "namespace {name} is Ark's own, and cannot be rolled back");
    let live = match run.workloads.api_all::<v1::Namespace>().get(name).await {
        // Whoever has rights only inside it will hear of its absence from the next request.
        Err(error) if error.code == 403 => return Ok(()),
        found => found?.filter(|live| live.metadata.deletion_timestamp.is_none()),
    };
    let Some(live) = live else {
        bail!("namespace {name} is gone or being deleted, so there is nothing to roll back; use `ark restore create`");
    };
    ensure!(
        !is_excluded_from_backups(live.labels()),
        "namespace {name} is labelled exclude-from-backup, so no safety backup can be taken; remove that label"
    );
    Ok(())
}

pub(super) struct Request<'a> {
    pub run: &'a Run,
    pub spec: &'a RestoreSpec,
    pub namespace: &'a str,
    pub stored: &'a StoredBackup,
    pub reader: Reader,
    pub prune: bool,
    pub dry_run: bool,
    /// See [`Inputs::has_data`].
    pub has_data: bool,
}

impl Survey {
    /// Tells `filler` what to fill, and reports the plan's warnings. Fails with the plan's refusals.
    pub async fn new(request: Request<'_>, filler: &mut Filler) -> Result<Self> {
        let Request { run, spec: restore, namespace: name, stored, reader, prune, dry_run, has_data } = request;
        let (backup, spec) = (stored.backup.name_any(), &stored.backup.spec);
        let target = Inventory::of_archive(&reader, name).await?;
        ensure!(
            !target.is_empty() && NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces).allows(name),
            "backup {backup} holds nothing of namespace {name}; `ark backup ls {backup}` shows what it holds"
        );
        let discovery = run.workloads.discover().await.context("cannot discover the cluster's types")?;
        let namespace = Namespace::new(run, name, &discovery);
        let held = reader.resources().iter().map(|(archived, _)| successor(archived).to_owned()).collect();
        let coverage = Coverage::new(&stored.backup, &held, &discovery);
        let saved: BTreeSet<_> = target.iter().map(|(key, _)| key.resource.clone()).collect();
        let types: BTreeSet<_> = coverage.types.union(&saved).cloned().collect();
        // A tenant's backup passes over the types that its role may not list.
        let live = namespace.objects(if run.tenant.is_some() { &saved } else { &types }).await?;

        let volumes = saved_volumes(run, restore, stored, &reader, name, has_data).await?;
        let mut strays = Strays::find(&live, &target, &coverage);
        if run.tenant.is_some() {
            Box::pin(keep_forbidden(&namespace, &live, &mut strays)).await;
        }
        if !prune && let Some(first) = std::mem::take(&mut strays).removable.first() {
            run.report.warn(format!("objects made since the backup stay, such as {first}; --prune removes them"));
        }
        let plan = Plan::new(&Inputs { live: &live, target: &target, volumes: &volumes, strays, has_data });
        let is_partial = namespace.types.iter().any(|of| !coverage.types.contains(&of.id()));
        if (is_partial || !coverage.selector.selects_all()) && !is_safety_backup(stored, name) {
            run.report.warn(format!("backup {backup} covers only some types or labels, and the rest stays as it is"));
        }
        for (key, warning) in &plan.warnings {
            run.report.item(key, Outcome::Warning, warning);
        }
        ensure!(plan.refusals.is_empty(), "nothing was changed: {}", plan.refusals.join("; "));

        filler.roll_back(volumes, &plan.overwrite, &plan.leave, !has_data);
        // The files of an undo come from the second safety backup, whose snapshots nothing has looked at yet.
        if stored.is_held() && is_safety_backup(stored, name) {
            let is_due = |source: &str| source == name;
            signature::check_snapshots(stored, filler, &is_due).boxed().await?;
        }
        // A stopped workload gets new pods, as one that the restore creates does, and so they get their dumps.
        let renewed = plan.stops.all().filter(|key| target.restores(key) && (dry_run || key.resource != PODS));
        for key in Vec::from_iter(renewed) {
            let (reader, wanted) = (reader.clone(), key.clone());
            if let Some(entry) = blocking(move || reader.get(&wanted)).await? {
                let saved = json::parse(&entry.json)?;
                filler.workload_created(key, &key.resource, &saved, json::list(&saved, "metadata/ownerReferences"));
            }
        }
        Ok(Self { namespace, target, live, coverage, types, plan, refilled: filler.refilled() })
    }

    /// The types for a safety backup, or none for all. Whoever saved a few may well have no right to the others.
    pub fn safety_types(&self) -> Vec<String> {
        let touches_pods = self.plan.touches_pods();
        let mut types: Vec<_> = self.namespace.types.iter().map(ResourceType::id).collect();
        types.retain(|resource| self.types.contains(resource) || (touches_pods && is_about_pods(resource)));
        if types.len() == self.namespace.types.len() { Vec::new() } else { types }
    }

    /// Reports what would be stopped and pruned. The restore's own dry run reports the rest.
    pub async fn preview(&self, run: &Run) {
        for key in self.plan.stops.all().filter(|key| !self.plan.prune.contains(*key)) {
            run.report.item(key, Outcome::Stopped, how_stopped(key));
        }
        for key in &self.plan.prune {
            let uid = self.live.get(key).map_or("", |object| object.uid.as_str());
            match self.namespace.delete(key, uid, true).await {
                Ok(()) => run.report.item(key, Outcome::Pruned, ""),
                Err(error) => run.report.item(key, Outcome::Failed, error),
            }
        }
    }
}

/// What a tenant may not delete, such as a quota, is the admin's and stays.
async fn keep_forbidden(namespace: &Namespace, live: &Inventory, strays: &mut Strays) {
    for key in strays.removable.clone() {
        let uid = live.get(&key).map_or("", |object| object.uid.as_str());
        let refusal = namespace.delete(&key, uid, true).await.err();
        if refusal.is_some_and(|error| error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 403)) {
            strays.removable.remove(&key);
            strays.kept.insert(key, "the tenant may not delete it".to_owned());
        }
    }
}

pub(super) fn how_stopped(key: &ItemKey) -> &'static str {
    if key.resource == PODS { "it is deleted, and created again" } else { "it is started again afterwards" }
}

/// The backup's volumes. Those of a safety backup are taken from the second, which has the last writes.
async fn saved_volumes(
    run: &Run,
    spec: &RestoreSpec,
    stored: &StoredBackup,
    reader: &Reader,
    namespace: &str,
    has_data: bool,
) -> Result<SavedVolumes> {
    let mut volumes = SavedVolumes::read(stored, Some(reader), namespace).await?;
    if has_data || !is_safety_backup(stored, namespace) || !volumes.has_pvc_files() {
        return Ok(volumes);
    }
    let name = stored.backup.name_any();
    match second_of(run, &name, namespace).await? {
        Some(second) => {
            let second = Box::pin(signature::check(run, spec, &second)).await?;
            run.report.info(format!("the volumes are refilled from backup {}", second.backup.name_any()));
            volumes.update_from(SavedVolumes::read(&second, None, namespace).await?);
        }
        None => run.report.warn(format!("no later copy goes with backup {name}, so its own files are used")),
    }
    Ok(volumes)
}
