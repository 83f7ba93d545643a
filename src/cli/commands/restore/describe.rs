//! `ark restore describe`.

use anyhow::Result;

use crate::api::Restore;
use crate::cli::commands::shared::{Describe, Details, describe_job, describe_status};
use crate::cli::context::Context;
use crate::cli::flags;
use crate::cli::objects::restores;
use crate::cli::output::Description;

pub(super) async fn run(cx: &Context, describe: &Describe, details: &Details) -> Result<()> {
    let restores = restores::select(cx, &describe.select).await?;
    if !describe.printed(&restores, &cx.scope())? {
        for restore in &restores {
            describe_one(restore, cx.is_tenant()).print();
            details.print(cx, restore).await?;
        }
    }
    Ok(())
}

fn describe_one(restore: &Restore, is_tenant: bool) -> Description {
    let (spec, status) = (&restore.spec, restore.status.clone().unwrap_or_default());
    let mut fields = Description::of(restore);
    describe_status(&mut fields, restore);
    fields.each("Outcomes", status.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")));
    if let (Some(rollback), Some(namespace)) = (&status.rollback, spec.included_namespaces.first()) {
        let safety = Some(&rollback.safety_backup).filter(|name| !name.is_empty());
        fields.field("Rollback step", rollback.step);
        let aim = if is_tenant { format!("-n {namespace} ") } else { String::new() };
        fields.option("Undo", safety.map(|name| format!("ark {aim}rollback {namespace} --to {name} --prune")));
    }
    fields.option("Prune", spec.rollback.as_ref().map(|rollback| rollback.prune));
    fields.gap().field("Backup", &spec.backup_name).field("Schedule", &spec.schedule_name);
    fields.field("Location", &status.storage_location).option("Dry run", spec.dry_run.then_some(true));
    fields.filter("Namespaces", &spec.included_namespaces, &spec.excluded_namespaces);
    fields.filter("Resources", &spec.included_resources, &spec.excluded_resources);
    fields.option("Cluster resources", spec.include_cluster_resources).list("Only", &spec.included_items);
    fields.each("Selector", spec.label_selector.iter().chain(&spec.or_label_selectors).map(flags::format_selector));
    fields.each("Namespace mapping", spec.namespace_mapping.iter().map(|(from, to)| format!("{from} -> {to}")));
    fields.option("Existing objects", spec.rollback.is_none().then_some(spec.existing_resource_policy));
    fields.option("Keep node ports", spec.preserve_node_ports);
    if let Some(types) = &spec.restore_status {
        fields.filter("Status of", &types.included_resources, &types.excluded_resources);
    }
    fields.option("Modifiers", spec.resource_modifier.as_ref().map(|map| &map.name));
    fields.option("Volume data", spec.restore_pvs).list("Overwrite PVCs", &spec.overwrite_claims);
    fields.each("Files", &spec.files);
    fields
        .option("Salvage", spec.salvage.then_some(true))
        .option("Allow unsigned", spec.allow_unsigned.then_some(true));
    fields.each("Hook sets", spec.hooks.resources.iter().map(|set| &set.scope.name));
    describe_job(&mut fields, &spec.job);
    fields
}
