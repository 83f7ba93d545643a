//! A namespace's objects, reduced to what a restore must bring back.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Lab;

/// Objects by `resource/name`.
pub type Contents = BTreeMap<String, Value>;

impl Lab {
    /// The objects of these types, less what the server assigns and what Ark adds.
    pub fn contents(&self, namespace: &str, resources: &[&str]) -> Contents {
        let mut contents = Contents::new();
        for resource in resources {
            for object in self.list(resource, namespace) {
                contents.insert(format!("{resource}/{}", object["metadata"]["name"].as_str().unwrap()), object);
            }
        }
        contents.remove("configmaps/kube-root-ca.crt");
        let uids: Vec<_> = contents.values().map(|object| object["metadata"]["uid"].clone()).collect();
        contents.values_mut().for_each(|object| reduce(object, &uids));
        contents
    }
}

fn reduce(object: &mut Value, uids: &[Value]) {
    let metadata = &object["metadata"];
    let mut labels = metadata["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|key, _| !key.starts_with("ark.heptio.com/"));
    let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let owners: Vec<_> =
        owners.map(|owner| json!([owner["kind"], owner["name"], uids.contains(&owner["uid"])])).collect();
    object["metadata"] = json!({"labels": labels, "annotations": metadata["annotations"], "owners": owners});
    object["status"].take();
    if let Some(spec) = object["spec"].as_object_mut() {
        spec.retain(|field, value| !field.starts_with("clusterIP") || value == "None");
        for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
            port["nodePort"].take();
        }
    }
}

/// Like `assert_eq!`, but shows only the first object that differs.
#[track_caller]
pub fn assert_same(restored: &Contents, original: &Contents) {
    assert_eq!(restored.keys().collect::<Vec<_>>(), original.keys().collect::<Vec<_>>());
    for (key, object) in original {
        assert!(
            restored[key] == *object,
            "{key} was\n{:.2000}\nand is\n{:.2000}",
            object.to_string(),
            restored[key].to_string()
        );
    }
}
