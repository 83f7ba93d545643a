//! The objects of an installation, as values.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::api::{self, DEFAULT_NAMESPACE, labels};

const FILES: [&str; 3] = [
    include_str!("../../manifests/namespace.yaml"),
    include_str!("../../manifests/rbac.yaml"),
    include_str!("../../manifests/deployment.yaml"),
];
pub(super) const CONTAINER: &str = "/spec/template/spec/containers/0";

/// What to install.
#[derive(Default)]
pub(crate) struct Plan {
    pub namespace: String,
    pub image: Option<String>,
    /// Flags of `ark server`, each as `--name` or `--name=value`.
    pub server_args: Vec<String>,
    /// Names of flags that were switched off, and so are not carried over from an earlier installation.
    pub dropped_args: Vec<String>,
    /// For the accounts that reach the bucket.
    pub account_annotations: BTreeMap<String, String>,
    /// The name, key and content of each Secret.
    pub secrets: Vec<(&'static str, &'static str, Vec<u8>)>,
    pub location: Option<api::BackupStorageLocationSpec>,
    pub snapshot_location: Option<api::VolumeSnapshotLocationSpec>,
}

pub(crate) fn crds() -> Vec<Value> {
    api::crds().into_iter().map(|crd| json!(crd)).collect()
}

pub(crate) fn to_yaml(objects: &[Value]) -> Result<String> {
    let documents = objects.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?)));
    documents.collect()
}

impl Plan {
    /// Everything but the CRDs, in the order of creation.
    pub fn objects(&self) -> Result<Vec<Value>> {
        let mut objects: Vec<Value> = Vec::new();
        for file in FILES {
            objects.extend(serde_saphyr::from_multiple(file).context("a built-in manifest is not valid")?);
        }
        for object in &mut objects {
            move_to(object, &self.namespace);
            self.customise(object);
        }
        let metadata = |name: &str| json!({"name": name, "namespace": self.namespace});
        objects.extend(self.secrets.iter().map(|(name, key, content)| {
            let data = json!({*key: BASE64_STANDARD.encode(content)});
            let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(name), "data": data});
            secret["metadata"]["labels"] = json!({labels::COMPONENT: "key"});
            secret
        }));
        let locations = [
            self.location.as_ref().map(|spec| ("BackupStorageLocation", json!(spec))),
            self.snapshot_location.as_ref().map(|spec| ("VolumeSnapshotLocation", json!(spec))),
        ];
        objects.extend(locations.into_iter().flatten().map(|(kind, spec)| {
            json!({"apiVersion": format!("{}/v1", api::GROUP), "kind": kind, "metadata": metadata("default"), "spec": spec})
        }));
        Ok(objects)
    }

    fn customise(&self, object: &mut Value) {
        let is_job_account = object["kind"] == "ServiceAccount" && object["metadata"]["name"] != "ark-server";
        if is_job_account && !self.account_annotations.is_empty() {
            object["metadata"]["annotations"] = json!(self.account_annotations);
        }
        let Some(container) = object.pointer_mut(CONTAINER) else { return };
        if let Some(image) = &self.image {
            container["image"] = json!(image);
        }
        if let Some(args) = container["args"].as_array_mut() {
            args.retain(|arg| !self.server_args.iter().any(|own| arg.as_str().map(flag_name) == Some(flag_name(own))));
            args.extend(self.server_args.iter().map(|arg| json!(arg)));
            // In a fixed order, repeating a command does not restart the server.
            args.sort_by_key(|arg| flag_name(arg.as_str().unwrap_or_default()).to_owned());
        }
    }
}

pub(super) fn flag_name(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(name, _)| name)
}

fn move_to(value: &mut Value, namespace: &str) {
    match value {
        Value::String(text) => *text = text.replace(DEFAULT_NAMESPACE, namespace),
        Value::Array(items) => items.iter_mut().for_each(|item| move_to(item, namespace)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_to(field, namespace)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_crds_are_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/crds.yaml");
        let wanted = format!("# Generated from src/api by `make generate`.\n{}", to_yaml(&crds()).unwrap());
        if std::env::var_os("ARK_GENERATE").is_some() {
            std::fs::write(path, &wanted).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == wanted, "manifests/crds.yaml is stale; run `make generate`");
    }

    #[test]
    fn two_installations_share_no_object() {
        let paths = |namespace: &str| {
            let objects = Plan { namespace: namespace.into(), ..Plan::default() }.objects().unwrap();
            assert!(!json!(objects).to_string().contains(DEFAULT_NAMESPACE));
            objects.iter().map(crate::install::path_of).collect::<Vec<_>>()
        };
        let (first, second) = (paths("one"), paths("2"));
        assert!(first.len() > 10 && first.iter().all(|path| !second.contains(path)));
    }
}
