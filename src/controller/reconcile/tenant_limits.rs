//! The limits on a tenant's backup that apply when it starts, and so also to those that its schedules create.

use kube::ResourceExt;

use crate::api::{Backup, Phase};
use crate::controller::cache::Cache;
use crate::controller::key::Kind;
use crate::tenant::Owner;

/// Refuses a backup past the number that its tenant may keep, and cuts a default TTL to the longest.
pub(super) fn apply(cache: &Cache, mut backup: Backup) -> Result<Backup, Vec<String>> {
    let owner = Owner::of(&backup);
    let Some(limits) = owner.as_ref().and_then(|owner| cache.limits_of(&owner.namespace)) else { return Ok(backup) };
    if let Some(longest) = limits.longest_ttl() {
        backup.spec.ttl = backup.spec.ttl.min(Some(longest));
    }
    let is_launched = |uid: &str| cache.jobs().any(|(_, job)| job.object_uid == uid);
    let kept = cache.runs(Kind::Backup).filter(|(key, entry, run)| {
        let takes_space = || match run.phase {
            Phase::New => run.synced || is_launched(&entry.uid),
            phase => phase == Phase::InProgress || run.is_stored(),
        };
        run.owner == owner && key.name != backup.name_any() && takes_space()
    });
    match limits.backups {
        most if most > 0 && kept.count() >= most as usize => Err(vec![format!(
            "this tenant may keep {most} backups (limits.backups), and has that many; delete one with `ark backup delete`"
        )]),
        _ => Ok(backup),
    }
}
