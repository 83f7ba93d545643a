//! Strategic merge patches: like a JSON merge patch, except that the well-known lists merge by a key.

use anyhow::{Result, bail};
use serde_json::{Map, Value};

/// The fields that may identify an element of the list called `field`. Lists not named here are replaced.
fn merge_keys(field: &str) -> &'static [&'static str] {
    match field {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "secrets"
        | "resourceClaims"
        | "schedulingGates"
        | "webhooks"
        | "matchConditions"
        | "variables" => &["name"],
        "ports" => &["containerPort", "port"],
        "volumeMounts" => &["mountPath"],
        "volumeDevices" => &["devicePath"],
        "hostAliases" => &["ip"],
        "topologySpreadConstraints" => &["topologyKey"],
        _ => &[],
    }
}

pub(super) fn merge(target: &mut Value, patch: &Value) -> Result<()> {
    let Some(fields) = patch.as_object() else {
        *target = patch.clone();
        return Ok(());
    };
    let mut map = match target.take() {
        Value::Object(map) if patch["$patch"] != "replace" => map,
        _ => Map::new(),
    };
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("$patch" | "$retainKeys", _) => {}
            (directive, _) if directive.starts_with('$') => bail!("the directive {directive} is not supported"),
            _ if value.is_null() || value["$patch"] == "delete" => drop(map.remove(key)),
            (_, Value::Array(items)) => merge_list(key, map.entry(key).or_insert(Value::Null), items)?,
            _ => merge(map.entry(key).or_insert(Value::Null), value)?,
        }
    }
    if let Some(keep) = patch["$retainKeys"].as_array() {
        map.retain(|key, _| keep.iter().any(|kept| kept == key));
    }
    *target = Value::Object(map);
    Ok(())
}

fn merge_list(field: &str, target: &mut Value, patch: &[Value]) -> Result<()> {
    let (markers, patch): (Vec<_>, Vec<_>) =
        patch.iter().partition(|item| **item == serde_json::json!({"$patch": "replace"}));
    let merges = markers.is_empty() && (field == "finalizers" || !merge_keys(field).is_empty());
    let mut items = match target.take() {
        Value::Array(items) if merges => items,
        _ => Vec::new(),
    };
    for item in patch {
        let key = merge_keys(field).iter().find(|key| !item[**key].is_null());
        let same = |own: &Value| key.map_or(own == item, |key| own[*key] == item[*key]);
        if item["$patch"] == "delete" {
            items.retain(|own| !same(own));
        } else if let Some(own) = items.iter_mut().find(|own| merges && same(own)) {
            merge(own, item)?;
        } else {
            let mut new = Value::Null;
            merge(&mut new, item)?;
            items.push(new);
        }
    }
    *target = items.into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn known_lists_merge_and_others_are_replaced() {
        let mut pod = json!({"containers": [{"name": "a", "args": ["x"], "image": "1"}, {"name": "b"}], "gone": 1});
        let patch = json!({
            "containers": [{"name": "a", "args": ["y", "y"]}, {"name": "b", "$patch": "delete"}, {"name": "c"}],
            "gone": null,
        });
        merge(&mut pod, &patch).unwrap();
        assert_eq!(pod, json!({"containers": [{"name": "a", "args": ["y", "y"], "image": "1"}, {"name": "c"}]}));

        merge(&mut pod, &json!({"containers": [{"$patch": "replace"}, {"name": "d"}]})).unwrap();
        assert_eq!(pod, json!({"containers": [{"name": "d"}]}));
    }
}
