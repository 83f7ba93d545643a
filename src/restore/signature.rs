//! Refuses a backup that is not its owner's. Every restore passes through here before its first write.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kube::ResourceExt;

use super::plan::Plan;
use crate::api::RestoreSpec;
use crate::kinds::{PODS, PVCS};
use crate::run::Run;
use crate::store::StoredBackup;
use crate::volume::Filler;

/// Gives the backup to read from, which yields nothing but what was signed.
pub(super) async fn check(run: &Run, spec: &RestoreSpec, stored: &StoredBackup) -> Result<StoredBackup> {
    let name = stored.backup.name_any();
    let verdict = match stored.store().verdict(stored).await {
        Err(error) if spec.allow_unsigned => {
            run.report.warn(format!("the signature of backup {name} cannot be checked: {error:#}"));
            return Ok(stored.clone());
        }
        verdict => verdict?,
    };
    ensure!(
        spec.allow_unsigned || !verdict.is_refused(),
        "backup {name} is refused, and nothing was restored: {verdict}. A restore or a rollback takes it all the same \
         with --allow-unsigned (spec.allowUnsigned)"
    );
    if verdict.is_trusted() {
        run.report.info(format!("backup {name}: {verdict}"));
    } else {
        run.report.warn(format!("backup {name}: {verdict}"));
    }
    Ok(if spec.allow_unsigned { stored.clone() } else { verdict.hold(stored) })
}

/// A copy finds a swapped snapshot too, but only once the objects before it have been written.
pub(super) async fn check_volumes(
    spec: &RestoreSpec,
    stored: &StoredBackup,
    plan: &Plan,
    filler: &Filler,
) -> Result<()> {
    if !stored.is_held() || spec.salvage {
        return Ok(());
    }
    // A dump is also loaded into a pod that its controller makes.
    let takes_data = |resource: &str| [PVCS, PODS].contains(&resource) || resource.ends_with(".apps");
    let steps = plan.steps.iter().filter(|step| takes_data(&step.resource));
    let targets: BTreeSet<_> = steps.flat_map(|step| step.namespaces.keys().map(String::as_str)).collect();
    let is_due = |source: &str| targets.contains(spec.namespace_mapping.get(source).map_or(source, String::as_str));
    check_snapshots(stored, filler, &is_due).await
}

/// Checks the file copies that `filler` has of the namespaces that are due, as part of `stored`.
pub(super) async fn check_snapshots(
    stored: &StoredBackup,
    filler: &Filler,
    is_due: &(dyn Fn(&str) -> bool + Sync),
) -> Result<()> {
    let faults = filler.wrong_snapshots(is_due).await?;
    ensure!(
        faults.is_empty(),
        "backup {} is refused, and nothing was restored: its volume data is not what was signed: {}. Restore another \
         backup, or pass --salvage to restore the parts that are intact",
        stored.backup.name_any(),
        crate::api::clip(&faults.join("; "), 600)
    );
    Ok(())
}
