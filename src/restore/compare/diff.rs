//! Field-level differences between two objects, safe to show: a Secret's values are masked.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::kinds::SECRETS;
use crate::run::Change;

const MASK: &str = "(hidden)";

/// Every field in which `old` and `new` differ.
pub(crate) fn changes(resource: &str, old: &Value, new: &Value) -> Vec<Change> {
    let mut found = Vec::new();
    compare(String::new(), Some(old), Some(new), &mut found);
    for change in found.iter_mut().filter(|change| resource == SECRETS && may_hold_secret(&change.path)) {
        change.old.iter_mut().chain(&mut change.new).for_each(mask);
    }
    found
}

/// Deployment tools copy a whole Secret into an annotation, so only fields known to be harmless are shown.
fn may_hold_secret(path: &str) -> bool {
    !(matches!(path, "type" | "immutable") || path.starts_with("metadata.labels"))
}

fn mask(value: &mut Value) {
    match value {
        Value::Object(map) => map.values_mut().for_each(mask),
        other => *other = MASK.into(),
    }
}

fn compare(path: String, old: Option<&Value>, new: Option<&Value>, found: &mut Vec<Change>) {
    if old == new {
        return;
    }
    let before = found.len();
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                compare(field(&path, key), old.get(key), new.get(key), found);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => compare_lists(&path, old, new, found),
        _ => {}
    }
    // Nothing finer was found, as when a list was only reordered.
    if found.len() == before {
        found.push(Change { path, old: old.cloned(), new: new.cloned() });
    }
}

fn compare_lists(path: &str, old: &[Value], new: &[Value], found: &mut Vec<Change>) {
    if let (Some(old), Some(new)) = (by_name(old), by_name(new)) {
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            compare(format!("{path}[{name}]"), old.get(name).copied(), new.get(name).copied(), found);
        }
    } else if old.len() == new.len() {
        for (index, (old, new)) in old.iter().zip(new).enumerate() {
            compare(format!("{path}[{index}]"), Some(old), Some(new), found);
        }
    }
}

/// The elements by their names, if each has its own.
fn by_name(items: &[Value]) -> Option<BTreeMap<&str, &Value>> {
    let named: BTreeMap<_, _> = items.iter().filter_map(|item| Some((item["name"].as_str()?, item))).collect();
    (named.len() == items.len()).then_some(named)
}

fn field(path: &str, key: &str) -> String {
    let plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    match (plain, path) {
        (true, "") => key.to_owned(),
        (true, _) => format!("{path}.{key}"),
        (false, _) => format!("{path}[{key:?}]"),
    }
}

/// Names the first few changed fields, without their values.
pub(crate) fn summary(changes: &[Change]) -> String {
    const SHOWN: usize = 3;
    let paths: Vec<_> = changes.iter().take(SHOWN).map(|change| change.path.as_str()).collect();
    match changes.len().saturating_sub(SHOWN) {
        0 => paths.join(", "),
        more => format!("{} and {more} more", paths.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn list_elements_are_matched_by_name() {
        let old = json!({"containers": [{"name": "web", "image": "a"}], "labels": {"a.b/c": "1"}});
        let new = json!({"containers": [{"name": "proxy"}, {"name": "web", "image": "b"}], "labels": {}});
        assert_eq!(
            summary(&changes("pods", &old, &new)),
            r#"containers[proxy], containers[web].image, labels["a.b/c"]"#
        );
    }

    #[test]
    fn no_value_of_a_secret_is_shown() {
        let old = json!({"metadata": {"annotations": {"copy": "marker-1"}}});
        let new = json!({"metadata": {"annotations": {"copy": "marker-2"}}, "data": {"password": "marker-3"}});
        let shown = serde_json::to_string(&changes(SECRETS, &old, &new)).unwrap();
        assert!(shown.contains("password") && shown.contains("copy") && !shown.contains("marker"), "{shown}");
    }
}
