//! What each namespace would lose right now. Pure.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use crate::api::{Backup, BackupSpec, Phase, PvcMethod, Schedule, Verdict, condition, labels};
use crate::cli::commands::is_whole;
use crate::cli::objects::{backups, runs, schedules};
use crate::controller::cron::Timetable;
use crate::filter::{NameFilter, is_glob};

/// The age from which a backup counts as old, where no schedule says when the next is due.
const OLD: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A namespace in the cluster.
#[derive(Clone, Default)]
pub(super) struct Live {
    pub created: Option<Timestamp>,
    /// The backup that it was restored from, as a label value.
    pub restored_from: Option<String>,
    /// The bound ones. `None` if they may not be listed.
    pub pvcs: Option<Vec<String>>,
}

/// Worst first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    #[default]
    Unprotected,
    AtRisk,
    Protected,
    /// Known only from its backups.
    OnlyInBackups,
}

/// Backups are given by their place in the list, which is newest first.
#[derive(Default)]
pub(super) struct Protection {
    pub namespace: String,
    pub live: Option<Live>,
    pub level: Level,
    pub last_good: Option<usize>,
    pub last_test: Option<(usize, Timestamp)>,
    /// The newest that has ended, whatever became of it.
    last_try: Option<usize>,
    pub schedules: Vec<String>,
    /// Each PVC, and whether the last good backup has its data, if that is known.
    pub pvcs: Vec<(String, Option<bool>)>,
    pub concerns: Vec<String>,
}

/// Whether each PVC in a backup has its data there, by `namespace/name`.
pub(super) type Saved = BTreeMap<String, bool>;

/// `None` if the status does not list them all: there are many, or the backup is encrypted.
pub(super) fn saved_by_status(backup: &Backup) -> Option<Saved> {
    let claims = &backup.status.as_ref().filter(|_| !backups::is_foreign(backup))?.claims;
    let has_data = |method| !matches!(method, PvcMethod::Skipped | PvcMethod::Failed);
    let listed = claims.items.iter().map(|pvc| (pvc.name.clone(), has_data(pvc.method)));
    (claims.items.len() as u64 == claims.total).then(|| listed.collect())
}

/// Whether it is Completed, and no check has found anything wrong with it since.
pub(super) fn is_good(backup: &Backup) -> bool {
    let mut conditions = backup.status.iter().flat_map(|status| &status.run.conditions);
    backup.phase() == Phase::Completed
        && !conditions.any(|c| c.type_ == condition::VERIFIED && c.status == "False")
        && backups::loss(backup).is_none()
}

/// The verdict of a backup's test, and its time.
pub(super) fn tested(backup: &Backup) -> Option<(bool, Timestamp)> {
    let test = backups::test_of(backup)?;
    Some((test.passed(), test.completion_timestamp.as_ref()?.0))
}

/// Whether its test passed and left something untested, which may be a whole namespace.
pub(super) fn passed_in_part(backup: &Backup) -> bool {
    backups::test_of(backup).is_some_and(|test| test.verdict == Verdict::PartlyPassed)
}

pub(super) fn filter_of(spec: &BackupSpec) -> NameFilter {
    NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces)
}

/// Whether a spec's filters take a namespace.
pub(super) fn takes(spec: &BackupSpec, namespace: &str) -> bool {
    let is_other = |entry: &String| !is_glob(entry) && entry != namespace;
    // Most filters are plain names, which need no globs built.
    let names_only_others = !spec.included_namespaces.is_empty() && spec.included_namespaces.iter().all(is_other);
    !names_only_others && filter_of(spec).allows(namespace)
}

/// Events and pods aside, which nobody misses.
fn leaves_out_types(spec: &BackupSpec) -> bool {
    let mut excluded = spec.excluded_resources.iter().chain(&spec.excluded_namespace_scoped_resources);
    excluded.any(|typed| !["events", "events.events.k8s.io", "pods"].contains(&typed.to_lowercase().as_str()))
}

pub(super) fn is_synced(backup: &Backup) -> bool {
    labels::is_set(backup.annotations(), labels::SYNCED)
}

/// Finds the backups of each namespace that is in the cluster, or that a good backup names.
pub(super) fn survey(live: BTreeMap<String, Live>, all: &[Backup]) -> Vec<Protection> {
    let mut known: BTreeMap<_, _> = live.into_iter().map(|(name, live)| (name, Some(live))).collect();
    let named = all.iter().flat_map(|backup| &backup.spec.included_namespaces).filter(|name| !is_glob(name));
    for name in named {
        known.entry(name.clone()).or_default();
    }
    let row = |(namespace, live)| Protection { namespace, live, ..Protection::default() };
    let mut rows: Vec<_> = known.into_iter().map(row).collect();

    let mut taken = HashMap::<_, Vec<usize>>::new();
    for (at, backup) in all.iter().enumerate() {
        let (spec, phase) = (&backup.spec, backup.phase());
        // A safety backup holds the state that a rollback was to get rid of.
        if backup.labels().contains_key(labels::SAFETY_BACKUP_OF) {
            continue;
        }
        if !phase.is_final() || matches!(phase, Phase::Deleting | Phase::Cancelled) || !is_whole(spec) {
            continue;
        }
        let (good, started, name) = (is_good(backup), runs::started(backup), backup.name_any());
        let (passed, label, synced) = (tested(backup).filter(|test| test.0), labels::value(&name), is_synced(backup));
        let taken = taken.entry((&spec.included_namespaces, &spec.excluded_namespaces)).or_insert_with(|| {
            let filter = filter_of(spec);
            (0..rows.len()).filter(|row| filter.allows(&rows[*row].namespace)).collect()
        });
        for row in taken {
            let row = &mut rows[*row];
            // A pattern says nothing of a namespace that may not have been there yet.
            let was_there = |live: &Live| live.created <= started || live.restored_from.as_ref() == Some(&label);
            if !row.live.as_ref().is_some_and(was_there) && !spec.included_namespaces.contains(&row.namespace) {
                continue;
            }
            row.last_try.get_or_insert(at);
            // Another cluster may write to the same location, so this one's own backups come first.
            if good && row.last_good.is_none_or(|newer| !synced && is_synced(&all[newer])) {
                row.last_good = Some(at);
            }
            // A test leaves these out unless it is told otherwise.
            let passed = passed.filter(|_| !["kube-", "openshift-"].iter().any(|own| row.namespace.starts_with(own)));
            if let Some((_, time)) = passed.filter(|test| row.last_test.is_none_or(|last| last.1 < test.1)) {
                row.last_test = Some((at, time));
            }
        }
    }
    rows.retain(|row| row.live.is_some() || row.last_good.is_some());
    rows
}

/// Gives each row its level, and sorts the worst to the top. There are no `schedules` in direct mode.
pub(super) fn judge(
    rows: &mut [Protection],
    all: &[Backup],
    saved: &HashMap<usize, Saved>,
    schedules: Option<&[Schedule]>,
    now: Timestamp,
) {
    let in_force = schedules.into_iter().flatten();
    let in_force = in_force.filter(|it| schedules::next_backup(it).is_some() && is_whole(&it.spec.template));
    let in_force: Vec<_> = in_force.map(|it| (it.name_any(), filter_of(&it.spec.template), timetable(it))).collect();
    for row in rows.iter_mut() {
        let own: Vec<_> = in_force.iter().filter(|(_, filter, _)| filter.allows(&row.namespace)).collect();
        row.schedules = own.iter().map(|(name, ..)| name.clone()).collect();
        row.pvcs = pvcs(row, row.last_good.and_then(|at| saved.get(&at)));
        if row.live.is_none() {
            row.level = Level::OnlyInBackups;
            continue;
        }
        if let Some(last) = row.last_try.filter(|last| row.last_good.is_none_or(|good| *last < good)) {
            let last = Some(&all[last]).filter(|last| !is_good(last));
            row.concerns.extend(last.map(|last| format!("Its latest backup is {}", state_of(last))));
        }
        let Some(good) = row.last_good.map(|at| &all[at]) else { continue };
        let started = runs::started(good).unwrap_or(now);
        // The backup of the first tick since may still be running.
        let second_tick = |table: &Timetable| table.next_after(table.next_after(started)?);
        let overdue = own.iter().filter_map(|(.., table)| second_tick(table.as_ref()?)).any(|tick| tick < now);
        let has = |data| row.pvcs.iter().any(|pvc| pvc.1 == data);
        let concerns = [
            (has(Some(false)), "Some volume data is not in the backup"),
            (has(None), "Its volumes cannot be checked from here"),
            (row.live.as_ref().is_some_and(|live| live.pvcs.is_none()), "Its PVCs cannot be listed"),
            (leaves_out_types(&good.spec), "The backup leaves out some types"),
            (tested(good).is_some_and(|test| !test.0), "The backup failed its test"),
            (is_synced(good), "Another installation took the backup"),
            (overdue, "Scheduled backups are overdue"),
            (own.is_empty() && schedules.is_some(), "No schedule covers it"),
            (own.is_empty() && now.duration_since(started) > OLD, "The backup is over a week old"),
        ];
        row.concerns.extend(concerns.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()));
        row.level = if row.concerns.is_empty() { Level::Protected } else { Level::AtRisk };
    }
    rows.sort_by_key(|row| {
        (row.level, row.pvcs.iter().all(|pvc| pvc.1 == Some(true)), row.namespace.starts_with("kube-"))
    });
}

/// The phase, unless something has been found wrong since.
pub(super) fn state_of(backup: &Backup) -> String {
    match runs::phase_of(backup) {
        phase if phase == Phase::Completed.as_str() && !is_good(backup) => "Suspect".to_owned(),
        phase => phase,
    }
}

fn timetable(schedule: &Schedule) -> Option<Timetable> {
    let zone = Some(schedule.spec.time_zone.as_str()).filter(|zone| !zone.is_empty());
    Timetable::parse(&schedule.spec.schedule, zone).ok()
}

fn pvcs(row: &Protection, saved: Option<&Saved>) -> Vec<(String, Option<bool>)> {
    let prefix = format!("{}/", row.namespace);
    let Some(live) = row.live.as_ref().and_then(|live| live.pvcs.as_ref()) else {
        let own = |(name, data): (&String, &bool)| Some((name.strip_prefix(&prefix)?.to_owned(), Some(*data)));
        return saved.into_iter().flatten().filter_map(own).collect();
    };
    let has_data = |name: &String| match row.last_good {
        Some(_) => saved.map(|saved| saved.get(&format!("{prefix}{name}")) == Some(&true)),
        None => Some(false),
    };
    live.iter().map(|name| (name.clone(), has_data(name))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn day(day: u8) -> Timestamp {
        format!("2026-01-{day:02}T12:00:00Z").parse().unwrap()
    }

    fn backup(on: u8, phase: &str, spec: Value, pvcs: &[(&str, &str)]) -> Backup {
        let items: Vec<_> = pvcs.iter().map(|(name, method)| json!({"name": name, "method": method})).collect();
        let status =
            json!({"phase": phase, "startTimestamp": day(on), "claims": {"total": pvcs.len(), "items": items}});
        serde_json::from_value(json!({"metadata": {"name": format!("b{on}")}, "spec": spec, "status": status})).unwrap()
    }

    fn judged(live: &[(&str, u8, &[&str])], all: &[Backup], schedules: Option<&[Schedule]>) -> Vec<String> {
        let live = live.iter().map(|(name, created, pvcs)| {
            let pvcs = Some(pvcs.iter().map(ToString::to_string).collect());
            (name.to_string(), Live { created: Some(day(*created)), restored_from: None, pvcs })
        });
        let mut rows = survey(live.collect(), all);
        let saved = all.iter().enumerate().filter_map(|(at, backup)| Some((at, saved_by_status(backup)?))).collect();
        judge(&mut rows, all, &saved, schedules, day(9));
        let good = |row: &Protection| row.last_good.map_or("-".to_owned(), |at| all[at].name_any());
        rows.iter()
            .map(|row| format!("{} {:?} {} {}", row.namespace, row.level, good(row), row.concerns.join("; ")))
            .collect()
    }

    #[test]
    fn only_a_whole_good_backup_that_held_the_namespace_protects_it() {
        let all = [
            backup(8, "Completed", json!({"includedNamespaces": ["new"], "includedResources": ["secrets"]}), &[]),
            backup(7, "PartiallyFailed", json!({"includedNamespaces": ["flaky", "typo"]}), &[]),
            backup(5, "Completed", json!({}), &[("fine/a", "FileCopy"), ("db/a", "Skipped")]),
            backup(4, "Completed", json!({"includedNamespaces": ["gone"]}), &[]),
        ];
        let live: [(&str, u8, &[&str]); 5] =
            [("db", 1, &["a"]), ("fine", 1, &["a"]), ("flaky", 1, &[]), ("grown", 1, &["b"]), ("new", 6, &[])];
        let expected = [
            "new Unprotected - ",
            "db AtRisk b5 Some volume data is not in the backup",
            "grown AtRisk b5 Some volume data is not in the backup",
            "flaky AtRisk b5 Its latest backup is PartiallyFailed",
            "fine Protected b5 ",
            "gone OnlyInBackups b4 ",
        ];
        assert_eq!(judged(&live, &all, None), expected);
    }

    #[test]
    fn a_safety_backup_is_not_the_last_good_one() {
        let mut all = [6, 5].map(|on| backup(on, "Completed", json!({}), &[]));
        all[0].labels_mut().insert(labels::SAFETY_BACKUP_OF.to_owned(), "a".to_owned());
        assert_eq!(judged(&[("a", 1, &[])], &all, None), ["a Protected b5 "]);
    }

    #[test]
    fn a_backup_without_a_type_that_matters_is_a_risk() {
        for (excluded, expected) in
            [("events", "a Protected b5 "), ("secrets", "a AtRisk b5 The backup leaves out some types")]
        {
            let all = [backup(5, "Completed", json!({"excludedResources": [excluded]}), &[])];
            assert_eq!(judged(&[("a", 1, &[])], &all, None), [expected]);
        }
    }

    #[test]
    fn missed_ticks_unlisted_pvcs_and_damage_are_not_taken_for_protection() {
        let schedule = |name: &str, cron: &str| {
            let spec = json!({"schedule": cron, "template": {"includedNamespaces": [name]}});
            serde_json::from_value::<Schedule>(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        };
        let schedules = [schedule("daily", "@daily"), schedule("monthly", "@monthly")];
        let mut all = [backup(6, "Completed", json!({}), &[]), backup(5, "Completed", json!({}), &[])];
        all[0].status.as_mut().unwrap().run.set_damaged("lost");
        all[1].status.as_mut().unwrap().claims.total = 1;
        let rows = judged(&[("daily", 1, &[]), ("monthly", 1, &["a"]), ("other", 1, &[])], &all, Some(&schedules));
        let expected = [
            "monthly AtRisk b5 Its latest backup is Damaged; Its volumes cannot be checked from here",
            "daily AtRisk b5 Its latest backup is Damaged; Scheduled backups are overdue",
            "other AtRisk b5 Its latest backup is Damaged; No schedule covers it",
        ];
        assert_eq!(rows, expected);
    }
}
