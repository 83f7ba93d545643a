//! Reads the spec of a Velero object as Ark's type, and reports what would be lost.

use anyhow::{Result, anyhow, ensure};
use kube::api::DynamicObject;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::json::without_nulls;

/// Velero's spec as Ark's. A field that would be lost on the way is an error.
pub(super) fn convert_spec<T: DeserializeOwned + Serialize>(source: &DynamicObject) -> Result<T> {
    let spec = without_nulls(&source.data["spec"]);
    // The parser's message would quote the value.
    let converted = T::deserialize(&spec).map_err(|_| match unreadable_field::<T>(&spec) {
        Some(field) => anyhow!("spec.{field} has a value that Ark does not accept"),
        None => anyhow!("its spec is malformed"),
    })?;
    let mut lost = Vec::new();
    find_lost("spec", &spec, &serde_json::to_value(&converted)?, &mut lost);
    ensure!(lost.is_empty(), "Ark has no field {}", lost.join(", "));
    Ok(converted)
}

fn unreadable_field<T: DeserializeOwned>(spec: &Value) -> Option<&String> {
    spec.as_object()?.iter().find(|(key, value)| T::deserialize(&json!({*key: value})).is_err()).map(|(key, _)| key)
}

fn find_lost(path: &str, given: &Value, kept: &Value, lost: &mut Vec<String>) {
    match given {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| find_lost(&format!("{path}.{key}"), value, &kept[key], lost));
        }
        Value::Array(items) if kept.is_array() => {
            items.iter().enumerate().for_each(|(at, item)| find_lost(&format!("{path}[{at}]"), item, &kept[at], lost));
        }
        // Ark leaves out what holds its default.
        _ if [json!(""), json!(false), json!(0), json!([]), json!("ReadWrite")].contains(given) => {}
        _ if kept.is_null() => lost.push(path.to_owned()),
        _ => {}
    }
}
