//! Turns what each backup has of an object into its versions. Objects are compared as a restore compares them.

use anyhow::{Context as _, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::coverage::covers;
use super::types::{Event, Sighting, Version};
use crate::archive::ItemKey;
use crate::cluster::ResourceType;
use crate::json::text;
use crate::kinds::SECRETS;
use crate::restore::compare::{accept_assigned, diff, normalize, parse_to_compare};
use crate::restore::rules::api_versions;
use crate::run::Change;

const PERHAPS_MISSED: &str = "this backup is PartiallyFailed, and may only have missed it";
const LEFT_OUT: &str = "it still existed, so this backup left it out";
const RECREATED: &str = "it was deleted and created again";

/// `sightings` are oldest first.
pub(super) fn versions(
    key: &ItemKey,
    sightings: &[Sighting],
    served: Option<&ResourceType>,
    show_secrets: bool,
) -> Result<Vec<Version>> {
    let (mut versions, mut last, mut exists) = (Vec::<Version>::new(), None::<Value>, false);
    for Sighting { backup, time, is_complete, json } in sightings {
        let object = json.as_ref().map(|json| parse_to_compare(&key.resource, json)).transpose();
        // The parser's own message can quote a Secret.
        let object = object.ok().with_context(|| format!("{key} is nested too deeply to be compared"))?;
        let is_covered = |last: &Value| backup.as_ref().is_none_or(|(_, spec)| covers(spec, key, last, served));
        let is_same = last.as_ref().zip(object.as_ref()).and_then(|(old, new)| is_same_object(old, new));
        if let (false, Some(true), Some(vanished)) = (exists, is_same, versions.last_mut()) {
            LEFT_OUT.clone_into(&mut vanished.remark);
        }
        let is_recreated = exists && is_same == Some(false);
        let changes = match (&last, &object) {
            (Some(old), Some(new)) => changes(&key.resource, old, new, show_secrets),
            (None, Some(_)) => Vec::new(),
            (Some(last), None) if is_covered(last) => Vec::new(),
            _ => continue,
        };
        let event = match (exists, object.is_some()) {
            (false, true) => Event::Appeared,
            (true, true) if changes.is_empty() && !is_recreated => Event::Unchanged,
            (true, true) => Event::Changed,
            (true, false) => Event::Vanished,
            (false, false) => Event::Absent,
        };
        exists = object.is_some();
        last = object.or(last);
        let backup = backup.as_ref().map(|(name, _)| name.clone());
        if let (Event::Unchanged | Event::Absent, Some(name), Some(version)) = (event, &backup, versions.last_mut()) {
            version.same_in.push(name.clone());
            continue;
        }
        let remark = match event {
            Event::Vanished if !is_complete => PERHAPS_MISSED,
            _ if is_recreated => RECREATED,
            _ => "",
        };
        versions.push(Version { backup, time: *time, event, changes, same_in: Vec::new(), remark: remark.to_owned() });
    }
    Ok(versions)
}

/// `None` unless both have a UID.
fn is_same_object(old: &Value, new: &Value) -> Option<bool> {
    let [old, new] = [old, new].map(|object| text(object, "metadata/uid"));
    (!old.is_empty() && !new.is_empty()).then_some(old == new)
}

fn changes(resource: &str, old: &Value, new: &Value, show_secrets: bool) -> Vec<Change> {
    let mut old = old.clone();
    api_versions::to_served(resource, &mut old, &[text(new, "apiVersion").to_owned()]);
    let (mut old, new) = (normalize(resource, old, false), normalize(resource, new.clone(), false));
    accept_assigned(resource, &new, &mut old);
    if resource == SECRETS && show_secrets {
        // Under no type's name, nothing is masked.
        return diff::changes("", &decoded(old), &decoded(new));
    }
    diff::changes(resource, &old, &new)
}

/// A Secret with the values that are text under `stringData`, as a user would write it.
fn decoded(mut secret: Value) -> Value {
    let mut texts = serde_json::Map::new();
    if let Some(data) = secret.get_mut("data").and_then(Value::as_object_mut) {
        data.retain(|key, value| {
            let plain = BASE64_STANDARD.decode(text(value, "")).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            plain.map(|plain| texts.insert(key.clone(), plain.into())).is_none()
        });
    }
    crate::json::set_default(&mut secret, "", "data", serde_json::Map::new());
    crate::json::set(&mut secret, "", "stringData", texts);
    secret
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each state is a backup's name, or "" for the cluster, its spec, and the Secret's password.
    fn history(states: &[(&str, Value, Option<&str>)], show_secrets: bool) -> Vec<Version> {
        let sighting = |(number, (name, spec, password)): (usize, &(&str, Value, Option<&str>))| Sighting {
            backup: (!name.is_empty()).then(|| ((*name).to_owned(), serde_json::from_value(spec.clone()).unwrap())),
            time: jiff::Timestamp::UNIX_EPOCH,
            is_complete: *name != "partial",
            json: password.map(|password| {
                let metadata = json!({"name": "db", "namespace": "shop", "resourceVersion": number.to_string()});
                let data = json!({"password": BASE64_STANDARD.encode(password)});
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}).to_string().into()
            }),
        };
        let sightings: Vec<_> = states.iter().enumerate().map(sighting).collect();
        versions(&ItemKey::new(SECRETS, "shop", "db"), &sightings, None, show_secrets).unwrap()
    }

    #[test]
    fn only_a_backup_that_would_have_saved_an_object_says_that_it_vanished() {
        let (all, others) = (json!({}), json!({"includedResources": ["configmaps"]}));
        let states = [
            ("before", all.clone(), None),
            ("a", all.clone(), Some("one")),
            ("others", others, None),
            ("b", all.clone(), Some("one")),
            ("partial", all.clone(), None),
            ("c", all.clone(), None),
            ("d", all.clone(), Some("two")),
            ("", all, Some("two")),
        ];
        let show = |it: &Version| {
            let name = it.backup.as_deref().unwrap_or("live");
            format!("{name} {} {} {:?} {}", it.event, it.changes.len(), it.same_in, !it.remark.is_empty())
        };
        assert_eq!(
            history(&states, false).iter().map(show).collect::<Vec<_>>(),
            [
                r#"a appeared 0 ["b"] false"#,
                r#"partial vanished 0 ["c"] true"#,
                "d appeared 1 [] false",
                "live unchanged 0 [] false"
            ]
        );
    }

    #[test]
    fn the_uid_tells_an_object_that_was_recreated_or_left_out() {
        let sighting = |uid: Option<&str>| Sighting {
            backup: Some(("nightly".to_owned(), crate::api::BackupSpec::default())),
            time: jiff::Timestamp::UNIX_EPOCH,
            is_complete: true,
            json: uid.map(|uid| json!({"apiVersion": "v1", "metadata": {"uid": uid}}).to_string().into()),
        };
        let sightings = [Some("a"), Some("b"), None, Some("b")].map(sighting);
        let versions = versions(&ItemKey::new(SECRETS, "shop", "db"), &sightings, None, false).unwrap();
        assert_eq!(
            Vec::from_iter(versions.iter().map(|it| (it.event, it.remark.as_str()))),
            [(Event::Appeared, ""), (Event::Changed, RECREATED), (Event::Vanished, LEFT_OUT), (Event::Appeared, "")]
        );
    }

    #[test]
    fn a_secrets_values_are_shown_as_text_only_on_request() {
        let states = [("a", json!({}), Some("one")), ("", json!({}), Some("two"))];
        let changes = |show_secrets| json!(history(&states, show_secrets)[1].changes);
        assert_eq!(changes(false), json!([{"path": "data.password", "old": "(hidden)", "new": "(hidden)"}]));
        assert_eq!(changes(true), json!([{"path": "stringData.password", "old": "one", "new": "two"}]));
    }
}
