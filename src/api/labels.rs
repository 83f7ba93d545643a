//! The names of every label, annotation and finalizer that Ark writes or honours.

use sha2::{Digest, Sha256};

/// Label on whatever Ark makes for itself. Such an object is neither saved nor restored.
pub const COMPONENT: &str = "ark.heptio.com/component";
/// Label on a Job and its pod: the `ark-run` subcommand.
pub const SUBCOMMAND: &str = "ark.heptio.com/verb";
/// Label on a Job and its pod: the UID of the object it works on.
pub const OWNER_UID: &str = "ark.heptio.com/owner-uid";
/// Label on a helper: the UID of the Backup or Restore that needs it.
pub const RUN_UID: &str = "ark.heptio.com/run-uid";
/// Label on restored objects and on what belongs to a backup.
pub const BACKUP_NAME: &str = "ark.heptio.com/backup-name";
/// Label on restored objects and on what belongs to a restore.
pub const RESTORE_NAME: &str = "ark.heptio.com/restore-name";
/// Label on a Backup made from a Schedule.
pub const SCHEDULE_NAME: &str = "ark.heptio.com/schedule-name";
/// Label on a Backup: the location that holds it.
pub const STORAGE_LOCATION: &str = "ark.heptio.com/storage-location";
/// Label on a Backup: why it could not be expired.
pub const GC_FAILURE: &str = "ark.heptio.com/gc-failure";
/// Label, `"true"`, on a DeleteBackupRequest that garbage collection made.
pub const EXPIRED: &str = "ark.heptio.com/expired";
/// Label on a Backup that another program wrote. It never expires.
pub const FOREIGN: &str = "ark.heptio.com/foreign";
/// Label, `"true"`, on a Backup that another program wrote: Ark may expire and delete it.
pub const ADOPTED: &str = "ark.heptio.com/adopted";
/// Label or annotation, `"true"`: this Backup never expires.
pub const KEEP: &str = "ark.heptio.com/keep";
/// Label, `"true"`: leave this object, or this namespace and its contents, out of backups.
pub const EXCLUDE_FROM_BACKUP: &str = "ark.heptio.com/exclude-from-backup";
/// Label on a Backup that a rollback took before it changed anything: the namespace.
pub const SAFETY_BACKUP_OF: &str = "ark.heptio.com/safety-backup-of";
/// Label on what Ark's namespace holds for a tenant: the tenant's namespace. Whatever has it runs with that one's rights.
pub const TENANT: &str = "ark.heptio.com/tenant";
/// Label beside [`TENANT`]: the UID of that namespace.
pub const TENANT_UID: &str = "ark.heptio.com/tenant-uid";
/// Label on a workload that a rollback has stopped: what its `replicas` or `suspend` was.
pub const STOPPED: &str = "ark.heptio.com/stopped";
/// Label on a StatefulSet that a rollback has stopped: what its policy `whenScaled` was.
pub const WHEN_SCALED: &str = "ark.heptio.com/when-scaled";

/// Annotation on a safety backup: the PVCs whose files it copies, between commas.
pub const SAFETY_CLAIMS: &str = "ark.heptio.com/safety-claims";
/// Annotation, `"true"`: launch no Job, somebody runs `ark-run` by hand.
pub const MANUAL: &str = "ark.heptio.com/manual";
/// Annotation, `"true"`: this Backup mirrors a stored one and must never run.
pub const SYNCED: &str = "ark.heptio.com/synced";
/// Annotation on a Backup or Restore: its own `--restic-timeout`.
pub const POD_VOLUME_TIMEOUT: &str = "ark.heptio.com/pod-volume-timeout";
/// Annotation on a Backup or Restore: the name of its Job. It tells a deleted Job from one that was never created.
pub const JOB: &str = "ark.heptio.com/job";
/// Annotation on a Job and its pod: the object that it works for, as `Kind/name`.
pub const OBJECT: &str = "ark.heptio.com/object";
/// Annotation on a mover's Job: the node that it is for.
pub const NODE: &str = "ark.heptio.com/node";
/// Annotation on a `finalize` Job: why the run needs it.
pub const FINALIZE_REASON: &str = "ark.heptio.com/reason";
/// Annotation on a location: a new token asks for a sync.
pub const SYNC: &str = "ark.heptio.com/sync";
/// Annotation on a Backup: a new token asks for a verification.
pub const VERIFY: &str = "ark.heptio.com/verify";
/// Annotation on a Backup: its Schedule's retention rules decide when it goes, not its TTL.
pub const RETAINED: &str = "ark.heptio.com/retained";
/// Annotation on a Backup that a Schedule's tick made: the Backup's own name, so that a copy of it does not count.
pub const TICK: &str = "ark.heptio.com/tick";
/// Annotation, `"true"`, on a Backup that bears a Schedule's label but was made by hand. It expires by its TTL.
pub const AD_HOC: &str = "ark.heptio.com/ad-hoc";
/// Annotation on a tenant's object: its copy in Ark's namespace, as `namespace/name`.
pub const COPY: &str = "ark.heptio.com/copy";
/// Annotation on that copy: the UID of the tenant's object.
pub const COPY_OF: &str = "ark.heptio.com/copy-of";
/// Annotation on that copy: the generation of the tenant's object that its spec was made from.
pub const COPY_OF_GENERATION: &str = "ark.heptio.com/copy-of-generation";
/// Annotation on that copy: the last [`VERIFY`] token that came from the tenant.
pub const COPY_OF_VERIFY: &str = "ark.heptio.com/copy-of-verify";
/// Annotation on the copy of a Schedule: why the tenant's present spec is refused. The copy then fails validation too.
pub const REFUSED: &str = "ark.heptio.com/refused";
/// Label, `"true"`, on a tenant's Backup in Ark's namespace: the tenant set [`KEEP`], and so may remove it.
pub const KEPT_BY_TENANT: &str = "ark.heptio.com/kept-by-tenant";
/// Annotation on a pod: the post hooks that a backup has yet to run in it. A label of the same name finds such pods.
pub const PENDING_HOOKS: &str = "ark.heptio.com/owed-hooks";

/// Finalizer that keeps a running Backup or Restore until it has been cleaned up after.
pub const RUN_FINALIZER: &str = "ark.heptio.com/run";
/// Finalizer that early Ark releases put on Backups.
pub const OLD_GC_FINALIZER: &str = "gc.ark.heptio.com";

/// How the namespaces of a restore test begin. Ten hex digits follow.
pub const SCRATCH_PREFIX: &str = "ark-test-";

/// Whether a namespace has the name of one that a restore test makes.
pub fn is_scratch_namespace(name: &str) -> bool {
    let id = name.strip_prefix(SCRATCH_PREFIX).and_then(|rest| rest.split('-').next());
    id.is_some_and(|id| id.len() == 10 && id.chars().all(|c| c.is_ascii_hexdigit()))
}

/// A name as a label value. One past the 63-character limit is cut and given a hash, as Velero does it.
pub fn value(name: &str) -> String {
    if name.len() <= 63 {
        return name.to_owned();
    }
    let head: String = name.chars().take(57).collect();
    format!("{head}{}", hex::encode(&Sha256::digest(name)[..3]))
}

/// Looks up a key, given in Ark's spelling, in a JSON map of labels or annotations. Velero's spelling counts too.
pub fn lookup<'a>(map: &'a serde_json::Value, key: &str) -> Option<&'a str> {
    map.get(key).or_else(|| map.get(velero_spelling(key)))?.as_str()
}

/// The same in a typed object's labels or annotations.
pub(crate) fn get<'a>(map: &'a std::collections::BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    map.get(key).or_else(|| map.get(&velero_spelling(key))).map(String::as_str)
}

/// Labels or annotations for a typed object.
pub(crate) fn map<const N: usize>(pairs: [(&str, &str); N]) -> std::collections::BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// An object's annotation, in either spelling.
pub(crate) fn annotation<'a>(object: &'a serde_json::Value, key: &str) -> Option<&'a str> {
    lookup(&object["metadata"]["annotations"], key)
}

/// Velero's name for one of Ark's keys.
pub fn velero_spelling(key: &str) -> String {
    key.replacen(super::GROUP, "velero.io", 1)
}

/// Whether `key` is `"true"`, in any letter case, among an object's labels or annotations.
pub fn is_set(map: &std::collections::BTreeMap<String, String>, key: &str) -> bool {
    map.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_distinct_within_the_label_limit() {
        let (a, b) = (value(&"a".repeat(253)), value(&"a".repeat(252)));
        assert_eq!((a.len(), b.len()), (63, 63));
        assert_ne!(a, b);
        assert_eq!(value("nightly"), "nightly");
    }

    #[test]
    fn both_spellings_are_honoured() {
        let annotations = serde_json::json!({"backup.velero.io/backup-volumes": "data"});
        assert_eq!(lookup(&annotations, "backup.ark.heptio.com/backup-volumes"), Some("data"));
        assert_eq!(lookup(&annotations, MANUAL), None);
    }
}
