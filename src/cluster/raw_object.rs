//! An object as the API server sent it, read once and never built into a tree unless someone asks.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use serde::de::{IgnoredAny, MapAccess, Visitor, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{ApiError, ResourceType, request::parse_object};

/// An object's JSON, with the little that selection needs to know about it.
#[derive(Clone, Debug)]
pub(crate) struct RawObject {
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub deleting: bool,
    pub json: Bytes,
    /// `json` is known to be valid, to have this name and namespace, and to have its type's `apiVersion` just once.
    pub is_checked: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    #[serde(default, deserialize_with = "present")]
    api_version: Option<String>,
    #[serde(default, deserialize_with = "present")]
    kind: Option<String>,
    #[serde(deserialize_with = "only_a_map")]
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    deletion_timestamp: Option<IgnoredAny>,
}

/// serde would take a list for a struct too, and the archive's reader would not take the same one.
fn only_a_map<'a, D: Deserializer<'a>>(field: D) -> Result<Metadata, D::Error> {
    struct OnlyAMap;
    impl<'a> Visitor<'a> for OnlyAMap {
        type Value = Metadata;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, map: M) -> Result<Metadata, M::Error> {
            Metadata::deserialize(MapAccessDeserializer::new(map))
        }
    }
    field.deserialize_map(OnlyAMap)
}

/// Refuses null, which would pass for a missing field and so end up in the object twice.
fn present<'a, D: Deserializer<'a>>(field: D) -> Result<Option<String>, D::Error> {
    String::deserialize(field).map(Some)
}

impl RawObject {
    pub fn parse(of: &ResourceType, json: &[u8]) -> Result<Self, ApiError> {
        let head = serde_json::from_slice(json).map_err(|error| ApiError::unreadable(&error))?;
        Ok(Self::new(of, head, json.trim_ascii_start()))
    }

    /// Reads the object that `bytes` start with, and gives its length.
    pub(super) fn parse_first(of: &ResourceType, bytes: &[u8]) -> serde_json::Result<(Self, usize)> {
        let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
        let head = values.next().unwrap_or_else(|| serde_json::from_slice(bytes))?;
        let length = values.byte_offset();
        Ok((Self::new(of, head, &bytes[..length]), length))
    }

    /// Items in lists of built-in types lack `apiVersion` and `kind`, which are put back here.
    fn new(of: &ResourceType, Head { api_version, kind, metadata }: Head, json: &[u8]) -> Self {
        let (version, (brace, rest)) = (of.api_version(), json.split_at(json.len().min(1)));
        let missing = [("apiVersion", &version, api_version.is_none()), ("kind", &of.kind, kind.is_none())];
        let mut added = String::new();
        for (name, value, _) in missing.into_iter().filter(|(.., is_missing)| *is_missing) {
            added.extend([r#"""#, name, r#"":"#, &Value::from(value.as_str()).to_string(), ","]);
        }
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name,
            labels: metadata.labels.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            json: [brace, added.as_bytes(), rest].concat().into(),
            is_checked: brace == b"{" && api_version.is_none_or(|given| given == version),
        }
    }

    /// The same object with other content, of which nothing is known.
    pub fn changed_to(self, content: &Value) -> Self {
        Self { json: content.to_string().into(), is_checked: false, ..self }
    }

    pub fn value(&self) -> Result<Value, ApiError> {
        parse_object(&self.json)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_gets_the_type_fields_that_it_lacks_and_is_checked_only_if_they_are_right() {
        let of = ResourceType::from_kind("apps/v1", "Deployment");
        let whole = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}});
        for fields in ["", r#""kind":"Deployment","#, r#""apiVersion":"apps/v1","#] {
            let object =
                RawObject::parse(&of, format!(r#" {{{fields}"metadata":{{"name":"a"}}}}"#).as_bytes()).unwrap();
            assert_eq!(object.json.len(), whole.to_string().len(), "a field is there twice");
            assert_eq!((object.value().unwrap(), object.is_checked), (whole.clone(), true));
            assert!(!object.changed_to(&whole).is_checked);
        }
        assert!(!RawObject::parse(&of, br#"{"apiVersion":"v1","metadata":{"name":"a"}}"#).unwrap().is_checked);
        assert!(RawObject::parse(&of, br#"{"metadata":["a",null,null,null]}"#).is_err());
        let odd = RawObject::parse(&ResourceType::from_kind("v1", "\""), br#"{"metadata":{"name":"a"}}"#).unwrap();
        assert_eq!(odd.value().unwrap()["kind"], "\"");
        for fields in [r#""apiVersion":null"#, r#""apiVersion":"v1","apiVersion":"apps/v1""#, r#""spec":[1,]"#] {
            assert!(RawObject::parse(&of, format!(r#"{{{fields},"metadata":{{"name":"a"}}}}"#).as_bytes()).is_err());
        }
    }
}
