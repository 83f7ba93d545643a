//! Small tools for reading and editing raw JSON.
//!
//! A path is a list of keys joined by `/`, in which `*` stands for every element of a list or map. A path that leads
//! nowhere does nothing: an archive may hold any shape, and none may cause a panic.

use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Parses a user's object. `Value`'s own parser takes the key `$serde_json::private::RawValue` for an order to itself.
pub(crate) fn parse(json: &[u8]) -> serde_json::Result<Value> {
    parse_without(json, &[])
}

/// The same, without building the member at `path`.
pub(crate) fn parse_without(json: &[u8], path: &[&str]) -> serde_json::Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let object = Without(path).deserialize(&mut parser)?;
    parser.end().map(|()| object)
}

struct Without<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Without<'_> {
    type Value = Value;

    fn deserialize<D: serde::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, scalar: $type) -> Result<Value, E> { Ok(scalar.into()) })*
    };
}

impl<'de> Visitor<'de> for Without<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<Value, S::Error> {
        std::iter::from_fn(|| items.next_element_seed(Without(&[])).transpose()).collect()
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Value, M::Error> {
        let mut map = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            match self.0 {
                [last] if *last == key => members.next_value().map(|IgnoredAny| ())?,
                [first, rest @ ..] if *first == key => drop(map.insert(key, members.next_value_seed(Without(rest))?)),
                _ => drop(map.insert(key, members.next_value_seed(Without(&[]))?)),
            }
        }
        Ok(map.into())
    }
}

/// A typed copy of an object, to read and never to write back: it lacks the fields that the type does not know.
/// The API version is not checked, since an archive may hold an older one.
pub(crate) fn typed<K: DeserializeOwned>(object: &Value) -> serde_json::Result<K> {
    let Some(fields) = object.as_object() else { return K::deserialize(object) };
    let fields = fields.iter().map(|(key, value)| (key.as_str(), value));
    K::deserialize(MapDeserializer::new(fields.filter(|(key, _)| !matches!(*key, "apiVersion" | "kind"))))
}

/// The value at `path`, which has no `*`. A number picks an element of a list.
pub(crate) fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    steps(path).fold(value, |value, key| match value {
        Value::Array(items) => key.parse().ok().and_then(|index: usize| items.get(index)).unwrap_or(&Value::Null),
        _ => &value[key],
    })
}

/// The string at `path`, or an empty one.
pub(crate) fn text<'a>(value: &'a Value, path: &str) -> &'a str {
    at(value, path).as_str().unwrap_or_default()
}

/// The list at `path`, or an empty one.
pub(crate) fn list<'a>(value: &'a Value, path: &str) -> &'a [Value] {
    at(value, path).as_array().map(Vec::as_slice).unwrap_or_default()
}

pub(crate) fn name(object: &Value) -> &str {
    text(object, "metadata/name")
}

pub(crate) fn namespace(object: &Value) -> &str {
    text(object, "metadata/namespace")
}

pub(crate) fn uid(object: &Value) -> &str {
    text(object, "metadata/uid")
}

pub(crate) fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Calls `edit` on every value that `path` reaches.
pub(crate) fn each(value: &mut Value, path: &str, mut edit: impl FnMut(&mut Value)) {
    walk(value, &steps(path).collect::<Vec<_>>(), &mut edit);
}

fn walk(value: &mut Value, path: &[&str], edit: &mut dyn FnMut(&mut Value)) {
    match (path.split_first(), value) {
        (None, value) => edit(value),
        (Some((&"*", rest)), Value::Array(items)) => items.iter_mut().for_each(|item| walk(item, rest, edit)),
        (Some((&"*", rest)), Value::Object(map)) => map.values_mut().for_each(|item| walk(item, rest, edit)),
        (Some((key, rest)), value) => value.get_mut(*key).into_iter().for_each(|item| walk(item, rest, edit)),
    }
}

/// Removes `keys` from every map that `path` reaches.
pub(crate) fn remove(value: &mut Value, path: &str, keys: &[&str]) {
    each(value, path, |map| keys.iter().for_each(|key| drop(take(map, key))));
}

/// Removes `key` from a map and returns its value.
pub(crate) fn take(map: &mut Value, key: &str) -> Option<Value> {
    map.as_object_mut()?.remove(key).filter(|value| !value.is_null())
}

/// Moves a map's value, if it has one, to another key.
pub(crate) fn rename(map: &mut Value, old: &str, new: &str) {
    if let Some(value) = take(map, old) {
        set(map, "", new, value);
    }
}

/// Keeps the elements that pass `keep`, in every list that `path` reaches.
pub(crate) fn retain(value: &mut Value, path: &str, keep: impl Fn(&Value) -> bool) {
    each(value, path, |items| items.as_array_mut().into_iter().for_each(|items| items.retain(&keep)));
}

/// Sets `key` in the map at `path`, making the maps on the way.
pub(crate) fn set(value: &mut Value, path: &str, key: &str, new: impl Into<Value>) {
    let map = steps(path).fold(value, child);
    *child(map, key) = new.into();
}

/// Like [`set`], unless the key already has a value.
pub(crate) fn set_default(value: &mut Value, path: &str, key: &str, new: impl Into<Value>) {
    if at(value, path)[key].is_null() {
        set(value, path, key, new);
    }
}

/// The JSON merge patch that turns `old` into `new`.
pub(crate) fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name.clone(), Value::Null));
    let changed = new.iter().filter(|(name, value)| old.get(*name) != Some(value));
    let changed =
        changed.map(|(name, value)| (name.clone(), merge_patch(old.get(name).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}

/// A copy without the members that are `null`, which is how Go writes an empty list or time.
pub(crate) fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let filled = fields.iter().filter(|(_, value)| !value.is_null());
            filled.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        other => other.clone(),
    }
}

/// JSON text as Go writes it, with these five characters escaped. They can occur only inside strings.
pub(crate) fn as_go_writes(value: &Value) -> String {
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(value.to_string(), escape)
}

fn child<'a>(map: &'a mut Value, key: &str) -> &'a mut Value {
    if !map.is_object() {
        *map = Value::Object(Map::new());
    }
    &mut map[key]
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|step| !step.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_through_the_wrong_shape_changes_nothing() {
        let mut value = json!({"spec": {"ports": 7}, "list": [{"a": 1}, "text"]});
        remove(&mut value, "spec/ports/*", &["nodePort"]);
        remove(&mut value, "list/*", &["a"]);
        assert_eq!(value, json!({"spec": {"ports": 7}, "list": [{}, "text"]}));
        assert_eq!(text(&value, "spec/ports/name"), "");
    }

    #[test]
    fn a_number_picks_from_a_list_and_is_a_key_in_a_map() {
        let value = json!({"list": ["a", {"0": "b"}]});
        assert_eq!(["list/0", "list/1/0", "list/2", "list/x"].map(|path| text(&value, path)), ["a", "b", "", ""]);
    }

    #[test]
    fn a_merge_patch_holds_only_the_difference() {
        let old = json!({"same": 1, "gone": 2, "nested": {"gone": 3, "same": 4}, "list": [1]});
        let new = json!({"same": 1, "nested": {"same": 4}, "list": [2], "added": {"a": 1}});
        let patch = json!({"gone": null, "nested": {"gone": null}, "list": [2], "added": {"a": 1}});
        assert_eq!(merge_patch(&old, &new), patch);
        assert_eq!(merge_patch(&old, &old), json!({}));
    }

    #[test]
    fn no_key_means_anything_to_the_parser() {
        let json = r#"{"a":[{"$serde_json::private::RawValue":"1"}],"b":[null,true,-1,1.5,18446744073709551615,"\n"]}"#;
        assert_eq!(parse(json.as_bytes()).unwrap().to_string(), json);
    }

    #[test]
    fn an_object_of_an_older_version_can_be_read_typed() {
        use k8s_openapi::api::storage::v1::StorageClass;
        let class = json!({"apiVersion": "storage.k8s.io/v1beta1", "provisioner": "a", "future": 1});
        assert_eq!(typed::<StorageClass>(&class).unwrap().provisioner, "a");
        assert!(typed::<StorageClass>(&Value::Null).is_err());
    }

    #[test]
    fn set_makes_the_maps_on_the_way() {
        let mut value = json!({"metadata": {"labels": null}});
        set(&mut value, "metadata/labels", "a/b", "c");
        set_default(&mut value, "metadata/labels", "a/b", "d");
        assert_eq!(label(&value, "a/b"), Some("c"));
    }
}
