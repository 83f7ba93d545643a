//! The work of a Restore that has started: check the signature and the archive, plan, and only then write.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use super::apply::{Plugins, Restorer, Target, Transformer};
use super::modifiers::Changes;
use super::plan::resource_names::Names;
use super::plan::{Plan, Resolver, Selection};
use super::rules::helm_release::Kinds;
use super::rules::namespace_mapping::Mapping;
use super::rules::order::Order;
use super::sandbox::Sandbox;
use super::signature;
use crate::api::{Restore, labels};
use crate::archive::{ItemKey, Reader};
use crate::kinds::{CRDS, STORAGE_CLASSES};
use crate::run::Run;
use crate::store::StoredBackup;
use crate::threads::blocking;
use crate::volume::Filler;

/// A restore `test` brings the archive, which it has fetched after checking the signature, and its sandbox.
pub(super) async fn restore(
    run: &Run,
    restore: &Restore,
    stored: &StoredBackup,
    changes: Changes,
    test: Option<(Reader, Sandbox)>,
) -> Result<()> {
    let stored = &match test {
        Some(_) => stored.clone(),
        None => run.until_cancelled(Box::pin(signature::check(run, &restore.spec, stored))).await?,
    };
    if !restore.spec.files.is_empty() {
        return Box::pin(restore_files(run, restore, stored)).await;
    }
    let (restorer, plan) = run.until_cancelled(Box::pin(prepare(run, restore, stored, changes, test))).await?;
    run.progress.set_total(plan.total());
    let doing = if restore.spec.dry_run { "previewing" } else { "restoring" };
    run.report.info(format!(
        "{doing} {} objects of {} types from backup {}",
        plan.total(),
        plan.steps.len(),
        stored.backup.name_any()
    ));
    Box::pin(restorer.carry_out(plan)).await
}

async fn restore_files(run: &Run, restore: &Restore, stored: &StoredBackup) -> Result<()> {
    let reader = run.until_cancelled(stored.fetch(run.report.scratch(), restore.spec.salvage)).await?;
    Filler::new(run, restore, stored, &reader).await?.restore_chosen_files().await
}

/// Everything up to the first write.
pub(super) async fn prepare(
    run: &Run,
    restore: &Restore,
    stored: &StoredBackup,
    mut changes: Changes,
    test: Option<(Reader, Sandbox)>,
) -> Result<(Restorer, Plan)> {
    let spec = &restore.spec;
    let discover = async { run.workloads.discover().await.context("cannot discover the cluster's types") };
    let (fetched, mut sandbox) = test.unzip();
    let fetch = async {
        match fetched {
            Some(reader) => Ok(reader),
            None => stored.fetch(run.report.scratch(), spec.salvage).await,
        }
    };
    let (reader, discovery) = tokio::try_join!(fetch, discover)?;
    for loss in reader.lost() {
        run.report.error(format!("lost to damage in the archive: {loss}"));
    }

    let (names, kinds) = blocking({
        let (reader, kinds) = (reader.clone(), Kinds::served(&discovery));
        move || names(&reader, kinds)
    })
    .await?;
    let resolver = Resolver { names: &names, discovery: &discovery };
    changes.resolve(|typed| resolver.one(typed))?;
    if let Some(sandbox) = &mut sandbox {
        sandbox.additional = resolver.all(&sandbox.additional);
    }
    let selection = Arc::new(Selection::new(spec, &resolver)?);
    let order = Order::new(&resolver.all(&run.settings.restore_resource_priorities))?;
    let mapping = Mapping(spec.namespace_mapping.clone());
    let plan = blocking({
        let (run, reader, mapping, selection) = (run.clone(), reader.clone(), mapping.clone(), selection.clone());
        move || Plan::build(&run, &reader, &selection, &mapping, &order)
    })
    .await?;

    let target = Target::new(run.workloads.clone(), &discovery);
    let transformer = Transformer {
        missing_classes: missing_classes(run, &changes, &reader).await,
        preserve_node_ports: spec.preserve_node_ports == Some(true),
        statuses: spec
            .restore_status
            .as_ref()
            .map(|types| resolver.filter(&types.included_resources, &types.excluded_resources)),
        backup_label: labels::value(&stored.backup.name_any()),
        restore_label: labels::value(&run.name),
        mapping,
        kinds,
        changes,
        sandbox,
    };
    let filler = Filler::new(run, restore, stored, &reader).await?;
    signature::check_volumes(spec, stored, &plan, &filler).await?;
    let mut plugins = Plugins::load(run, restore, &discovery, selection).await?;
    if transformer.sandbox.is_some() {
        plugins.drop_actions();
    }
    Ok((Restorer::new(run, spec, reader, target, transformer, filler, plugins), plan))
}

fn names(reader: &Reader, mut kinds: Kinds) -> Result<(Names, Kinds)> {
    let resources = reader.resources();
    let mut names = Names::new(resources.iter().map(|(resource, _)| resource.as_str()));
    for crd in reader.entries(CRDS) {
        let crd = crate::json::parse(&crd?.json).unwrap_or_default();
        names.learn(&crd);
        kinds.learn(&crd);
    }
    Ok((names, kinds))
}

/// The storage classes that are mapped to and are known to be neither in the cluster nor in the backup.
async fn missing_classes(run: &Run, changes: &Changes, reader: &Reader) -> BTreeSet<String> {
    let mut missing = BTreeSet::new();
    for class in changes.new_storage_classes() {
        let (key, reader) = (ItemKey::new(STORAGE_CLASSES, "", &class), reader.clone());
        if matches!(run.ark.api_all::<StorageClass>().get(&class).await, Ok(None))
            && matches!(blocking(move || reader.contains(&key)).await, Ok(false))
        {
            missing.insert(class);
        }
    }
    missing
}
