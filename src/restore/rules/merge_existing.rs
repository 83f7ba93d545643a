//! The two cases in which a restore adds to an existing object, whatever the policy. Neither takes anything away.

use serde_json::Value;

use crate::json::{at, list, set, set_default};

/// A new namespace gets a bare `default` account at once, which would leave pods without their pull secrets.
/// Returns `live` with what it lacks of `desired`.
pub(crate) fn account(live: &Value, desired: &Value) -> Value {
    let mut merged = live.clone();
    for field in ["secrets", "imagePullSecrets"] {
        let has = |secret: &Value| list(live, field).iter().any(|own| own["name"] == secret["name"]);
        append(&mut merged, field, list(desired, field).iter().filter(|secret| !has(secret)));
    }
    for map in ["metadata/labels", "metadata/annotations"] {
        for (key, value) in at(desired, map).as_object().into_iter().flatten() {
            set_default(&mut merged, map, key, value.clone());
        }
    }
    if let Some(automount) = desired.get("automountServiceAccountToken") {
        set_default(&mut merged, "", "automountServiceAccountToken", automount.clone());
    }
    merged
}

/// A binding that a copy shares with its original gains the copy's subjects, which are those that mapping changed.
/// Returns nothing if the binding now grants another role.
pub(crate) fn binding(live: &Value, desired: &Value, unmapped_subjects: &[Value]) -> Option<Value> {
    let mut merged = live.clone();
    let is_new = |subject: &&Value| !unmapped_subjects.contains(subject) && !list(live, "subjects").contains(subject);
    append(&mut merged, "subjects", list(desired, "subjects").iter().filter(is_new));
    (live["roleRef"] == desired["roleRef"]).then_some(merged)
}

fn append<'a>(object: &mut Value, field: &str, additions: impl Iterator<Item = &'a Value>) {
    let mut items = list(object, field).to_vec();
    items.extend(additions.cloned());
    if !items.is_empty() {
        set(object, "", field, items);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn live_values_of_an_account_win() {
        let live = json!({"metadata": {"labels": {"a": "live"}}, "imagePullSecrets": [{"name": "x"}]});
        let desired = json!({"metadata": {"labels": {"a": "old", "b": "old"}}, "imagePullSecrets": [{"name": "y"}, {"name": "x"}]});
        let merged = json!({"metadata": {"labels": {"a": "live", "b": "old"}}, "imagePullSecrets": [{"name": "x"}, {"name": "y"}]});
        assert_eq!(account(&live, &desired), merged);
    }

    #[test]
    fn a_subject_revoked_since_the_backup_is_not_granted_again() {
        let live = json!({"roleRef": "view", "subjects": ["shop"]});
        let desired = json!({"roleRef": "view", "subjects": ["copy", "revoked"]});
        let archived = [json!("shop"), json!("revoked")];
        assert_eq!(binding(&live, &desired, &archived), Some(json!({"roleRef": "view", "subjects": ["shop", "copy"]})));
        assert_eq!(binding(&json!({"roleRef": "admin"}), &desired, &archived), None);
    }
}
