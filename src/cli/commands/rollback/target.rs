//! Which backup `--to` means: one by its name, or the last good one before a time.

use anyhow::{Context as _, Result, bail};
use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ToSpan, Zoned};
use kube::ResourceExt;

use crate::api::{Backup, Duration, Phase, labels};
use crate::cli::commands::is_whole;
use crate::cli::context::Context;
use crate::cli::flags;
use crate::cli::objects::{Select, backups, runs};
use crate::cli::output::{self, note};
use crate::filter::NameFilter;

/// A backup's name wins over a time that is spelt the same.
pub(super) async fn backup(cx: &Context, namespace: &str, to: &str) -> Result<String> {
    let Some(time) = parse_time(to, &Zoned::now()) else {
        if flags::name(to).is_err() {
            bail!(
                "--to takes a backup's name, or a time such as 2026-01-02T15:04:00Z, \"2026-01-02 15:04\", 15:04 or 90m"
            );
        }
        let named = backups::select(cx, &Select::named(to)).await?;
        return named.iter().try_for_each(ensure_usable).map(|()| to.to_owned());
    };
    let all = backups::select(cx, &Select::default()).await?;
    if let Some(named) = all.iter().find(|backup| backup.name_any() == to) {
        return ensure_usable(named).map(|()| to.to_owned());
    }
    let time_text = output::time(time);
    let none = || {
        format!(
            "no good backup of namespace {namespace:?} had ended by {time_text}; {} lists them",
            cx.advice("backup get")
        )
    };
    let (ended, name) = last_good(&all, namespace, time).with_context(none)?;
    if let Some(whole) = older_whole(&all, namespace, time) {
        bail!(
            "the last good backup before {time_text} is {name:?}, which holds only some objects or no volume data, and \
             the last whole one is {whole:?}; pass one of these names to --to"
        );
    }
    note!("The last good backup before {time_text} is {name:?}, which ended {}.", output::relative(ended));
    Ok(name)
}

/// Damage would otherwise come to light only with the workloads stopped, and their volumes half emptied.
fn ensure_usable(backup: &Backup) -> Result<()> {
    backups::ensure_stored(backup)?;
    let status = runs::status_of(backup);
    let Some(damage) = status.damage() else { return Ok(()) };
    bail!(
        "backup {:?} is damaged, so nothing was changed: {}. Roll back to another, or restore what is intact with \
         `ark restore create`",
        backup.name_any(),
        output::clean(damage)
    )
}

/// A time with no offset is this machine's, a time of day is its last occurrence, and a duration counts back from `now`.
fn parse_time(text: &str, now: &Zoned) -> Option<Timestamp> {
    let local = |time: DateTime| time.to_zoned(now.time_zone().clone()).ok().map(|zoned| zoned.timestamp());
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time);
    }
    if let Ok(time) = text.parse::<DateTime>() {
        return local(time);
    }
    if let Some(time) = text.parse::<Time>().ok().filter(|_| text.contains(':')) {
        let day = if time > now.time() { now.date().checked_sub(1.day()).ok()? } else { now.date() };
        return local(day.to_datetime(time));
    }
    let ago: Duration = text.strip_suffix(" ago").unwrap_or(text).parse().ok()?;
    now.timestamp().checked_sub(ago.get()).ok()
}

/// One that was still running at `time` may hold what went wrong then, and a safety backup holds few volumes.
fn last_good<'a>(
    all: impl IntoIterator<Item = &'a Backup>,
    namespace: &str,
    time: Timestamp,
) -> Option<(Timestamp, String)> {
    let good = all.into_iter().filter(|backup| {
        backup.phase() == Phase::Completed
            && backups::loss(backup).is_none()
            && !backup.labels().contains_key(labels::SAFETY_BACKUP_OF)
            && NameFilter::new(&backup.spec.included_namespaces, &backup.spec.excluded_namespaces).allows(namespace)
    });
    let ended = good.filter_map(|backup| Some((runs::status_of(backup).completion_timestamp?.0, backup.name_any())));
    ended.filter(|(ended, _)| *ended <= time).max()
}

/// The last good backup that is whole, if a narrower one followed it. Only the user knows which of the two is meant.
fn older_whole(all: &[Backup], namespace: &str, time: Timestamp) -> Option<String> {
    let has_no_data = |backup: &Backup| {
        backup.status.as_ref().map(|status| &status.volumes).is_some_and(|it| {
            let saved = it.repository_snapshots() + it.csi_snapshots_attempted + it.disk_snapshots_attempted;
            it.claims_without_data > 0 && saved == 0
        })
    };
    let whole = last_good(all.iter().filter(|backup| is_whole(&backup.spec) && !has_no_data(backup)), namespace, time)?;
    (whole != last_good(all, namespace, time)?).then_some(whole.1)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now: Zoned = "2026-01-02T10:00[Europe/Berlin]".parse().unwrap();
        for (text, expected) in [
            ("2026-01-01T08:00:00Z", Some("2026-01-01T08:00:00Z")),
            ("2026-01-01 08:00", Some("2026-01-01T07:00:00Z")),
            ("2026-01-01", Some("2025-12-31T23:00:00Z")),
            ("09:30", Some("2026-01-02T08:30:00Z")),
            ("23:00", Some("2026-01-01T22:00:00Z")),
            ("90m", Some("2026-01-02T07:30:00Z")),
            ("2h ago", Some("2026-01-02T07:00:00Z")),
            ("nightly-20260101030000", None),
            ("1200", None),
        ] {
            assert_eq!(parse_time(text, &now).map(output::time).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn only_a_good_backup_of_the_namespace_that_had_ended_counts() {
        let backup = |name: &str, hour: u8, change: Value| {
            let status = json!({"phase": "Completed", "completionTimestamp": format!("2026-01-01T{hour:02}:00:00Z")});
            let mut object = json!({"metadata": {"name": name}, "spec": {}, "status": status});
            json_patch::merge(&mut object, &change);
            serde_json::from_value::<Backup>(object).unwrap()
        };
        let mut damaged = backup("damaged", 6, json!({}));
        damaged.status.get_or_insert_default().run.set_damaged("lost");
        assert!(ensure_usable(&damaged).unwrap_err().to_string().contains("is damaged"));
        ensure_usable(&backup("intact", 1, json!({}))).unwrap();
        let all = [
            backup("older", 1, json!({})),
            backup("good", 2, json!({"spec": {"includedNamespaces": ["sh*"]}})),
            backup("partial", 3, json!({"status": {"phase": "PartiallyFailed"}})),
            backup("elsewhere", 4, json!({"spec": {"excludedNamespaces": ["shop"]}})),
            backup("safety", 5, json!({"metadata": {"labels": {labels::SAFETY_BACKUP_OF: "shop"}}})),
            damaged,
            backup("later", 8, json!({})),
        ];
        assert_eq!(last_good(&all, "shop", "2026-01-01T07:00:00Z".parse().unwrap()).unwrap().1, "good");

        let all = [
            backup("first", 1, json!({"spec": {"includedResources": ["configmaps"]}})),
            backup("nightly", 2, json!({})),
            backup("one-type", 3, json!({"spec": {"includedResources": ["configmaps"]}})),
            backup("no-data", 4, json!({"status": {"volumes": {"claimsWithoutData": 1}}})),
        ];
        let at = |hour: u8| older_whole(&all, "shop", format!("2026-01-01T{hour:02}:30:00Z").parse().unwrap());
        assert_eq!([1, 2, 3, 4].map(|hour| at(hour).unwrap_or_default()), ["", "", "nightly", "nightly"]);
    }
}
