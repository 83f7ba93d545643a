//! Every kind that the API server stores survives a backup, its deletion and a restore. A kind with no case fails.
//!
//! The comparison is the test's own, and shares no code with Ark's.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::restore::BackupFolder;
use crate::support::*;

const NAMESPACE: &str = "fidelity";

struct Kind {
    resource: String,
    namespaced: bool,
    /// Its collection, in [`NAMESPACE`] if it has one.
    path: String,
}

struct Case {
    object: Value,
    path: String,
}

/// The kinds that can be created and listed, by `apiVersion` and `kind`, in their groups' preferred versions.
fn stored_kinds(lab: &Lab) -> BTreeMap<(String, String), Kind> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let groups = lab.request("GET", "/apis", None).1;
    let versions =
        groups["groups"].as_array().unwrap().iter().map(|group| text(&group["preferredVersion"]["groupVersion"]));
    let mut kinds = BTreeMap::new();
    for version in versions.chain(["v1".to_owned()]) {
        let root = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        for found in lab.request("GET", &root, None).1["resources"].as_array().into_iter().flatten() {
            let (plural, namespaced) = (text(&found["name"]), found["namespaced"] == true);
            if ["create", "list"].iter().all(|verb| found["verbs"].as_array().unwrap().contains(&json!(verb))) {
                let scope = if namespaced { format!("/namespaces/{NAMESPACE}") } else { String::new() };
                let path = format!("{root}{scope}/{plural}");
                kinds.insert((version.clone(), text(&found["kind"])), Kind { resource: plural, namespaced, path });
            }
        }
    }
    kinds
}

fn kind_of(object: &Value) -> (String, String) {
    (object["apiVersion"].as_str().unwrap().to_owned(), object["kind"].as_str().unwrap().to_owned())
}

fn create_cases(lab: &Lab) -> Vec<Case> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(include_str!("cases.yaml")).unwrap();
    let mut kinds = stored_kinds(lab);
    let covered: BTreeSet<_> = objects.iter().map(kind_of).collect();
    let missing: Vec<_> = kinds.keys().filter(|kind| !covered.contains(kind)).collect();
    assert!(missing.is_empty(), "add a case to cases.yaml for each of {missing:?}");

    let mut cases = Vec::new();
    for mut object in objects {
        wait_until("the case's kind", || kinds.contains_key(&kind_of(&object)) || (kinds = stored_kinds(lab), false).1);
        let kind = &kinds[&kind_of(&object)];
        if kind.resource == "limitranges" {
            await_controllers(lab);
        }
        if kind.namespaced {
            object["metadata"]["namespace"] = NAMESPACE.into();
        }
        let status = object.as_object_mut().unwrap().remove("status");
        let name = object["metadata"]["name"].as_str().unwrap();
        let path = format!(
            "{}/{}",
            kind.path,
            percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
        );
        lab.create(object.clone());
        if let Some(status) = status {
            let (code, response) = lab.request("PATCH", &format!("{path}/status"), Some(&json!({"status": status})));
            assert_eq!(code, 200, "{response}");
        }
        if kind.resource == "namespaces" {
            lab.wait_for("serviceaccounts", NAMESPACE, "default", |_| true);
        }
        cases.push(Case { object, path });
    }
    cases
}

/// Lets the controllers bring the cases into the states that a live cluster has them in.
fn await_controllers(lab: &Lab) {
    lab.wait_for("persistentvolumeclaims", NAMESPACE, "data", |pvc| pvc["status"]["phase"] == "Bound");
    lab.wait_for("persistentvolumeclaims", NAMESPACE, "data-db-0", |pvc| pvc["metadata"]["ownerReferences"].is_array());
    lab.wait_for("secrets", NAMESPACE, "web-api", |secret| secret["data"]["token"].is_string());
    lab.wait_for("clusterroles", "", "fidelity:all", |role| role["rules"].is_array());
    lab.wait_condition("jobs", NAMESPACE, "complete", "Complete");
    lab.wait_condition("jobs", NAMESPACE, "failed", "Failed");
    wait_until("every controller's pods", || lab.list("pods", NAMESPACE).len() == 9);
    let debugger = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "shell"}]}});
    let path = lab.path("pods", NAMESPACE, "single") + "/ephemeralcontainers";
    assert_eq!(lab.request("PATCH", &path, Some(&debugger)).0, 200);
}

/// The cases that are to come back, and everything else in their namespace, which controllers made.
fn snapshot(lab: &Lab, kinds: &BTreeMap<(String, String), Kind>, cases: &[Case]) -> Contents {
    let is_case = |kind: &(String, String), name: &Value| {
        cases.iter().any(|case| kind_of(&case.object) == *kind && case.object["metadata"]["name"] == *name)
    };
    let mut objects = Vec::new();
    for (id, kind) in kinds.iter().filter(|(_, kind)| kind.resource != "events") {
        let items = lab.request("GET", &kind.path, None).1["items"].as_array().cloned().unwrap_or_default();
        let wanted = items.into_iter().filter(|item| kind.namespaced || is_case(id, &item["metadata"]["name"]));
        objects.extend(
            wanted.filter(|item| item["metadata"]["labels"]["expect"] != "absent").map(|item| (&*kind.resource, item)),
        );
    }
    let uids: Vec<_> = objects.iter().map(|(_, object)| object["metadata"]["uid"].clone()).collect();
    objects.into_iter().map(|(resource, object)| reduce(resource, object, &uids)).collect()
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|key, _| !keys.iter().any(|prefix| key.starts_with(prefix)));
    }
}

/// Takes out exactly what a restore is expected to leave to the new cluster.
fn reduce(resource: &str, mut object: Value, uids: &[Value]) -> (String, Value) {
    let metadata = object["metadata"].take();
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let owners = each(&metadata["ownerReferences"]);
    let owner_kind = owners.first().map_or(Value::Null, |owner| owner["kind"].clone());
    let links: Vec<_> =
        owners.iter().map(|owner| json!([owner["kind"], owner["name"], uids.contains(&owner["uid"])])).collect();
    let is_managed_by_test = each(&metadata["managedFields"]).iter().any(|entry| entry["manager"] == "test");
    if resource == "endpointslices" && owner_kind.is_string() || owner_kind == "Job" {
        // Made afresh, under a new random name.
        return (format!("{resource}/{}", metadata["generateName"]), json!(links));
    }
    let map = |map: &Value| map.as_object().cloned().unwrap_or_default();
    object["metadata"] = json!({
        "labels": map(&metadata["labels"]), "annotations": map(&metadata["annotations"]),
        "finalizers": metadata["finalizers"], "owners": links, "managedByTest": is_managed_by_test,
    });
    object["status"] =
        if resource.starts_with("persistentvolume") { object["status"]["phase"].take() } else { Value::Null };
    remove(&mut object, "/metadata/labels", &["ark.heptio.com/"]);
    remove(&mut object, "/metadata/annotations", &["pv.kubernetes.io/bound-by-controller", "endpoints.kubernetes.io/"]);
    match resource {
        "jobs" if object["spec"]["manualSelector"] != true => {
            for labels in ["/metadata/labels", "/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
                remove(&mut object, labels, &["controller-uid", "batch.kubernetes.io/controller-uid"]);
            }
        }
        // The volume controller adds these if it sees a PVC before that PVC's volume.
        "persistentvolumeclaims" => {
            let provisioner =
                ["volume.beta.kubernetes.io/storage-provisioner", "volume.kubernetes.io/storage-provisioner"];
            remove(&mut object, "/metadata/annotations", &provisioner);
        }
        "leases" => remove(&mut object, "/spec", &["holderIdentity", "renewTime"]),
        "persistentvolumes" => remove(&mut object, "/spec/claimRef", &["uid", "resourceVersion"]),
        "pods" => remove(&mut object, "/spec", &["nodeName", "ephemeralContainers"]),
        "secrets" => {
            object["hasToken"] = object["data"]["token"].is_string().into();
            remove(&mut object, "/data", &["token"]);
            remove(&mut object, "/metadata/annotations", &["kubernetes.io/service-account.uid"]);
        }
        "services" if object["spec"]["clusterIP"] != "None" => {
            remove(&mut object, "/spec", &["clusterIP", "healthCheckNodePort"]);
            remove(&mut object, "/spec/ports/1", &["nodePort"]);
        }
        _ => {}
    }
    (format!("{resource}/{}", metadata["name"]), object)
}

#[test]
fn every_kind_comes_back_as_it_was() {
    let lab = Lab::private();
    let cases = create_cases(&lab);
    let kinds = stored_kinds(&lab);
    let original = snapshot(&lab, &kinds, &cases);
    let backups = BackupFolder::new(&lab);
    backups.backup("--snapshot-volumes=false");

    let over_itself = backups.restore("--existing-resource-policy update").completed();
    assert_eq!(over_itself.written(), [""; 0], "a restore over the unchanged cluster wrote something");

    for case in cases.iter().rev() {
        lab.request("DELETE", &case.path, Some(&json!({"propagationPolicy": "Background"})));
    }
    for case in &cases {
        wait_until(&format!("{} to go", case.path), || lab.request("GET", &case.path, None).0 == 404);
    }
    backups.restore("").completed();

    for case in cases.iter().filter(|case| case.object["metadata"]["labels"]["expect"] == "absent") {
        assert_eq!(lab.request("GET", &case.path, None).0, 404, "{} came back", case.path);
    }
    eventually("the restored objects to equal the original ones", || {
        let restored = snapshot(&lab, &kinds, &cases);
        match original.keys().chain(restored.keys()).find(|key| original.get(*key) != restored.get(*key)) {
            Some(key) => Err(format!("{key} was {} and is {}", json!(original.get(key)), json!(restored.get(key)))),
            None => Ok(()),
        }
    });
}
