//! The limits on a tenant that hold for its copies, and so also for the backups and tests that its schedules create.

use jiff::Timestamp;
use kube::ResourceExt;

use super::cache::Cache;
use super::key::Kind;
use super::summary::{RunSummary, Summary};
use crate::api::{Backup, Duration, Phase, RestoreTest};
use crate::tenant::Owner;

/// How many objects of one kind a tenant may have, since the controller holds a summary of each.
pub(super) const MOST_OBJECTS: usize = 2000;

/// The copies of a tenant's Schedules exist only while it is enabled.
const SCHEDULES_BACK_WITHIN: Duration = Duration::from_secs(3600);

pub(super) fn too_many(kind: Kind) -> String {
    format!("a tenant may have {MOST_OBJECTS} {kind} objects; delete some")
}

/// Why a schedule may not create one more run of this kind.
pub(super) fn is_full(cache: &Cache, kind: Kind, owner: Option<&Owner>) -> Option<String> {
    let owner = Some(owner?);
    (cache.runs(kind).filter(|(.., run)| run.owner.as_ref() == owner).count() >= MOST_OBJECTS).then(|| too_many(kind))
}

/// Each test that is kept has a quota of its own, beside the namespace's.
pub(super) fn check_test(cache: &Cache, test: &RestoreTest) -> Result<(), Vec<String>> {
    let Some(owner) = Owner::of(test).filter(|_| test.spec.options.keep.is_some()) else { return Ok(()) };
    let is_kept = |run: &RunSummary| run.owner.as_ref() == Some(&owner) && run.phase.is_final() && run.owes_cleanup;
    match cache.runs(Kind::RestoreTest).find(|(.., run)| is_kept(run)) {
        Some((key, ..)) => {
            let name = owner.short_name(&key.name);
            Err(vec![format!("keep: a tenant keeps one test at a time; delete RestoreTest {name} first")])
        }
        None => Ok(()),
    }
}

/// When the longest TTL ends for a backup that none of the tenant's Schedules made or still has. Retention would keep
/// the newest of each schedule's name for ever, and a tenant can make up any number of those.
pub(super) fn deadline(cache: &Cache, run: &RunSummary) -> Option<Timestamp> {
    let owner = run.owner.as_ref().filter(|_| run.is_stored() && !run.keep_forever)?;
    // What an earlier namespace of that name left may be all that a new cluster has to recover from.
    let tenant = cache.tenant(&owner.namespace).filter(|tenant| tenant.namespace_uid == owner.uid)?;
    let has_schedule = matches!(cache.summary(&Kind::Schedule.named(&run.schedule)), Some(Summary::Schedule(_)));
    let end = tenant.limits.longest_ttl().filter(|_| run.ad_hoc || !has_schedule)?.after(run.started?);
    Some(end.max(SCHEDULES_BACK_WITHIN.after(tenant.ready_since?)))
}

/// Refuses a backup past the number that its tenant may keep, and cuts a default TTL to the longest.
pub(super) fn check_backup(cache: &Cache, mut backup: Backup) -> Result<Backup, Vec<String>> {
    let owner = Owner::of(&backup);
    let Some(tenant) = owner.as_ref().and_then(|owner| cache.tenant(&owner.namespace)) else { return Ok(backup) };
    let limits = &tenant.limits;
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::api::{Schedule, Tenant, labels};
    use crate::controller::cache::Entry;
    use crate::controller::summary::Summarize;

    fn add<K: Summarize>(cache: &mut Cache, name: &str, uid: &str, schedule: &str, mut object: Value) -> K {
        let labels = json!({labels::TENANT: "shop", labels::TENANT_UID: uid, labels::SCHEDULE_NAME: schedule});
        object["metadata"] = json!({"name": name, "uid": name, "labels": labels});
        let object: K = from_value(object).unwrap();
        cache.put(object.key(), Entry::of(&object));
        object
    }

    fn cache() -> Cache {
        let (mut cache, spec) = (Cache::default(), json!({"limits": {"ttl": "24h"}}));
        let time = "2026-01-01T23:30:00Z";
        let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": time});
        let status = json!({"namespaceUID": "now", "conditions": [ready]});
        add::<Tenant>(&mut cache, "shop", "", "", json!({"spec": spec, "status": status}));
        add::<Schedule>(&mut cache, "shop.nightly", "now", "", json!({"spec": {"schedule": "@daily"}}));
        cache
    }

    #[test]
    fn the_name_of_a_schedule_that_does_not_exist_keeps_no_backup_past_the_limit() {
        let deadline_of = |uid: &str, schedule: &str| {
            let (mut cache, status) =
                (cache(), json!({"phase": "Completed", "startTimestamp": "2026-01-01T00:00:00Z"}));
            let backup: Backup = add(&mut cache, "shop.b", uid, schedule, json!({"spec": {}, "status": status}));
            deadline(&cache, cache.run(&backup.key()).unwrap()).map(|time| time.to_string())
        };
        assert_eq!(
            deadline_of("now", "shop.made-up").as_deref(),
            Some("2026-01-02T00:30:00Z"),
            "an hour after enabling"
        );
        assert_eq!(deadline_of("now", "shop.nightly"), None);
        assert_eq!(deadline_of("earlier", "shop.made-up"), None);
    }

    #[test]
    fn a_tenant_keeps_one_test_at_a_time_and_a_bounded_number_of_objects() {
        let mut cache = cache();
        let next: RestoreTest = add(&mut cache, "shop.next", "now", "", json!({"spec": {"keep": "1h"}}));
        assert_eq!(check_test(&cache, &next), Ok(()));
        let time = "2026-01-01T00:00:00Z";
        let kept = json!({"type": "CleanedUp", "status": "False", "reason": "Kept", "message": "", "lastTransitionTime": time});
        let kept = json!({"spec": {}, "status": {"phase": "Failed", "conditions": [kept]}});
        add::<RestoreTest>(&mut cache, "shop.kept", "now", "", kept);
        assert!(check_test(&cache, &next).unwrap_err()[0].contains("RestoreTest kept"));

        let owner = Owner::of(&next);
        for number in 2..MOST_OBJECTS {
            add::<RestoreTest>(&mut cache, &number.to_string(), "now", "", json!({"spec": {}}));
        }
        assert_eq!(is_full(&cache, Kind::RestoreTest, owner.as_ref()), Some(too_many(Kind::RestoreTest)));
        assert_eq!(is_full(&cache, Kind::Backup, owner.as_ref()), None);
        assert_eq!(is_full(&cache, Kind::RestoreTest, None), None);
    }
}
