//! The work of a claimed Restore: check the archive, plan, and only then write.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::ResourceExt;

use super::apply::{Plugins, Restorer, Shaper, Target};
use super::changes::Changes;
use super::object::helm::Kinds;
use super::object::mapping::Mapping;
use super::order::Order;
use super::plan::names::Names;
use super::plan::{Plan, Resolver, Selection};
use crate::api::{Restore, labels};
use crate::archive::{ItemKey, Reader};
use crate::kinds::{CRDS, STORAGE_CLASSES};
use crate::run::Run;
use crate::store::StoredBackup;
use crate::threads::blocking;
use crate::volume::Filler;

pub(super) async fn restore(run: &Run, restore: &Restore, stored: &StoredBackup, changes: Changes) -> Result<()> {
    let (restorer, plan) = run.until_cancelled(prepare(run, restore, stored, changes)).await?;
    run.progress.set_total(plan.total());
    let verb = if restore.spec.dry_run { "previewing" } else { "restoring" };
    run.report.info(format!(
        "{verb} {} objects of {} types from backup {}",
        plan.total(),
        plan.steps.len(),
        stored.backup.name_any()
    ));
    restorer.carry_out(plan).await
}

/// Everything up to the first write.
async fn prepare(
    run: &Run,
    restore: &Restore,
    stored: &StoredBackup,
    mut changes: Changes,
) -> Result<(Restorer, Plan)> {
    let spec = &restore.spec;
    let discover = async { run.cluster.discover().await.context("cannot discover the cluster's types") };
    let (reader, discovery) = tokio::try_join!(stored.fetch(run.report.scratch(), spec.salvage), discover)?;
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
    let selection = Arc::new(Selection::new(spec, &resolver)?);
    let order = Order::new(&resolver.all(&run.settings.restore_resource_priorities))?;
    let mapping = Mapping(spec.namespace_mapping.clone());
    let plan = blocking({
        let (run, reader, mapping, selection) = (run.clone(), reader.clone(), mapping.clone(), selection.clone());
        move || Plan::survey(&run, &reader, &selection, &mapping, &order)
    })
    .await?;

    let target = Target::new(run.cluster.clone(), &discovery);
    let shaper = Shaper {
        missing_classes: missing_classes(&changes, &target, &reader).await,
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
    };
    let filler = Filler::new(run, restore, stored, &reader).await?;
    let plugins = Plugins::load(run, restore, &discovery, selection).await?;
    Ok((Restorer::new(run, spec, reader, target, shaper, filler, plugins), plan))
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
async fn missing_classes(changes: &Changes, target: &Target, reader: &Reader) -> BTreeSet<String> {
    let mut missing = BTreeSet::new();
    for class in changes.new_storage_classes() {
        let (key, reader) = (ItemKey::new(STORAGE_CLASSES, "", &class), reader.clone());
        if matches!(target.find(&key).await, Ok(None))
            && matches!(blocking(move || reader.contains(&key)).await, Ok(false))
        {
            missing.insert(class);
        }
    }
    missing
}
