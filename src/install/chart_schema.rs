//! Generates the chart's `values.schema.json` from the types and flags that its values stand for.
//!
//! The API server drops a field that it does not know, so without the schema a mistyped `encryption` would install a
//! location that does not encrypt.

use clap::Args;
use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, LocalObjectReference, ResourceRequirements, Toleration, VolumeMount,
};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::api::{BackupStorageLocationSpec, Duration, ScheduleSpec, TenantSpec, VolumeSnapshotLocationSpec};
use crate::controller::Options;

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn map_of(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

fn of<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    types.subschema_for::<T>().into()
}

fn server_flags(types: &mut SchemaGenerator) -> Value {
    let mut flags = Map::new();
    for arg in Options::augment_args(clap::Command::new("server")).get_arguments() {
        let Some(long) = arg.get_long().filter(|long| *long != "image") else { continue };
        let choices: Vec<_> = arg.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
        let schema = match arg.get_value_names().and_then(<[_]>::first).map(clap::builder::Str::as_str) {
            _ if matches!(arg.get_action(), clap::ArgAction::SetTrue) => json!({"type": "boolean"}),
            _ if arg.get_value_delimiter().is_some() => of::<Vec<String>>(types),
            _ if !choices.is_empty() => json!({"enum": choices}),
            Some("DURATION") => of::<Duration>(types),
            Some("N") => json!({"type": "integer", "minimum": 0}),
            _ => json!({"type": "string"}),
        };
        flags.insert(long.to_owned(), schema);
    }
    object(flags.into())
}

/// The values of `server` or `jobs`: its `own`, and those that the two share.
fn pod_settings(types: &mut SchemaGenerator, own: Value) -> Value {
    let strings = map_of(json!({"type": "string"}));
    let mut properties = json!({
        "nodeSelector": strings,
        "tolerations": of::<Vec<Toleration>>(types),
        "affinity": of::<Affinity>(types),
        "priorityClassName": {"type": "string"},
        "podLabels": strings,
        "podAnnotations": strings,
    });
    json_patch::merge(&mut properties, &own);
    object(properties)
}

fn values(types: &mut SchemaGenerator) -> Value {
    let [text, switch, map] = ["string", "boolean", "object"].map(|name| json!({"type": name}));
    let resources = of::<ResourceRequirements>(types);
    let optional = object(json!({"enabled": switch, "labels": map_of(text.clone())}));
    let server =
        json!({"replicas": {"type": "integer", "minimum": 0}, "flags": server_flags(types), "resources": resources});
    let jobs = json!({
        "resources": object(json!({"run": resources, "upkeep": resources, "mover": resources})),
        "env": of::<Vec<EnvVar>>(types),
        // The full type would double the schema. These are the sources that a Job has a use for.
        "volumes": {"type": "array", "items": object(json!({
            "name": text, "configMap": map, "secret": map, "projected": map, "persistentVolumeClaim": map,
            "nfs": map, "csi": map, "hostPath": map, "emptyDir": map, "ephemeral": map,
        }))},
        "volumeMounts": of::<Vec<VolumeMount>>(types),
    });
    object(json!({
        // Helm gives this to every chart that is part of another.
        "global": map,
        "image": object(json!({
            "repository": text,
            "tag": text,
            "digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
            "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
        })),
        "imagePullSecrets": of::<Vec<LocalObjectReference>>(types),
        "locations": map_of(of::<BackupStorageLocationSpec>(types)),
        "snapshotLocations": map_of(of::<VolumeSnapshotLocationSpec>(types)),
        "schedules": map_of(of::<ScheduleSpec>(types)),
        "tenants": map_of(of::<TenantSpec>(types)),
        "credentials": object(json!({"existingSecret": text, "existingKey": text, "contents": text})),
        "serviceAccounts": object(json!({"annotations": map_of(text.clone())})),
        "server": pod_settings(types, server),
        "jobs": pod_settings(types, jobs),
        "podSecurity": object(json!({"labelNamespace": switch})),
        "monitoring": object(json!({"podMonitor": optional, "prometheusRule": optional, "dashboard": optional})),
        "flowSchema": object(json!({"enabled": switch})),
    }))
}

/// Refuses unknown keys, and drops what does not validate.
fn tighten(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|key, _| !["description", "default", "format"].contains(&key.as_str()) && !key.starts_with("x-"));
    if keywords.contains_key("properties") {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
}

fn schema() -> Schema {
    let mut types = SchemaSettings::draft07().into_generator();
    let mut root = values(&mut types);
    let mut definitions = Value::from(types.take_definitions(false));
    for location in ["BackupStorageLocationSpec", "VolumeSnapshotLocationSpec"] {
        definitions[location]["required"] = json!(["provider"]);
        // The chart turns these into the strings that the API wants.
        definitions[location]["properties"]["config"] = map_of(json!({"type": ["string", "boolean", "number"]}));
    }
    definitions["ScheduleSpec"]["required"] = json!(["schedule"]);
    definitions["TenantSpec"]["required"] = json!(["storageLocation"]);
    root["definitions"] = definitions;
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["$comment"] = json!("Generated from src/install/chart_schema.rs by `make generate`.");
    let mut schema = Schema::try_from(root).unwrap();
    RecursiveTransform(tighten).transform(&mut schema);
    schema
}

#[test]
fn the_generated_values_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/ark/values.schema.json");
    let wanted = serde_json::to_string_pretty(&schema()).unwrap() + "\n";
    if std::env::var_os("ARK_GENERATE").is_some() {
        std::fs::write(path, &wanted).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == wanted, "the chart's schema is stale; run `make generate`");
}
