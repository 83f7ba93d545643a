//! Reading raw Kubernetes objects, where an absent field is an empty one.

use serde_json::Value;

pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn list<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(super) fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

pub(super) fn namespace(object: &Value) -> &str {
    text(object, "/metadata/namespace")
}

pub(super) fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

/// An annotation, given in Ark's spelling and found in Velero's too.
pub(super) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    crate::api::labels::lookup(&object["metadata"]["annotations"], key)
}

/// Sets a member, first making `object` an object if it is anything else. Indexing would panic on bad input.
pub(super) fn set(object: &mut Value, path: &[&str], value: Value) {
    let mut at = object;
    for key in path {
        if !at.is_object() {
            *at = Value::Object(serde_json::Map::new());
        }
        at = &mut at[*key];
    }
    *at = value;
}

/// Removes a member of the object at `pointer`.
pub(super) fn remove(object: &mut Value, pointer: &str, key: &str) -> Option<Value> {
    object.pointer_mut(pointer)?.as_object_mut()?.remove(key)
}

/// A Kubernetes quantity such as `10Gi`, `1.5G` or `1e3`, in bytes.
pub(super) fn quantity(text: &str) -> Option<u64> {
    let text = text.trim();
    let scaled = |suffixes: [&str; 6], base: f64| {
        let mut powers = suffixes.into_iter().zip(1..);
        powers.find_map(|(suffix, power)| Some((text.strip_suffix(suffix)?, base.powi(power))))
    };
    let (number, scale) = scaled(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024.0)
        .or_else(|| scaled(["k", "M", "G", "T", "P", "E"], 1000.0))
        .or_else(|| Some((text.strip_suffix('m')?, 0.001)))
        .unwrap_or((text, 1.0));
    let bytes = number.parse::<f64>().ok()? * scale;
    (bytes.is_finite() && bytes >= 0.0).then_some(bytes.ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        let read = ["10Gi", " 1.5k", "1e3", "2E", "1500m", "7"].map(quantity);
        assert_eq!(read, [10 << 30, 1500, 1000, 2_000_000_000_000_000_000, 2, 7].map(Some));
        assert_eq!(["", "Gi", "10GB", "-1", "inf", "NaN"].map(quantity), [None; 6]);
    }
}
