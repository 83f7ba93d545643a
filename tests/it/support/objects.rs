//! Reading and writing objects as JSON, without the cost of starting kubectl.
//!
//! A `resource` is a plural such as `pods`, or `plural.group`. The namespace of a cluster-scoped object is `""`.

use serde_json::{Value, json};

use super::{Lab, block_on, eventually, unique};

const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// One served version of a type.
#[derive(Clone)]
pub(super) struct Resource {
    group: String,
    api_version: String,
    plural: String,
    kind: String,
}

impl Resource {
    fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        format!("/{root}/{}{scope}/{}/{name}", self.api_version, self.plural).trim_end_matches('/').to_owned()
    }
}

impl Lab {
    /// Any request; gives the status code and the body. A `PATCH` is a merge patch.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
        let content = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content);
        self.send(request, body)
    }

    #[track_caller]
    fn send(&self, request: http::request::Builder, body: Option<&Value>) -> (u16, Value) {
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes().into()).unwrap();
        let (code, bytes) = block_on(async {
            let response = self.client().send(request).await?;
            Ok::<_, kube::Error>((response.status().as_u16(), response.into_body().collect_bytes().await?))
        })
        .unwrap();
        (code, serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()))
    }

    #[track_caller]
    fn expect(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        // A type's first list is refused until its cache has started.
        let (code, reply) = eventually(path, || match self.request(method, path, body) {
            (429, reply) => Err(reply),
            answer => Ok(answer),
        });
        assert!(code < 300, "{method} {path}: {code} {reply}");
        reply
    }

    fn discover(&self) -> Vec<Resource> {
        let each = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let fetch = |root| self.send(http::Request::get(root).header("accept", AGGREGATED_DISCOVERY), None).1;
        let mut found = Vec::new();
        for entry in ["/api", "/apis"].into_iter().flat_map(|root| each(&fetch(root)["items"])) {
            let group = text(&entry["metadata"]["name"]);
            for version in each(&entry["versions"]) {
                let api_version = format!("{group}/{}", text(&version["version"])).trim_start_matches('/').to_owned();
                found.extend(each(&version["resources"]).iter().map(|resource| Resource {
                    group: group.clone(),
                    api_version: api_version.clone(),
                    plural: text(&resource["resource"]),
                    kind: text(&resource["responseKind"]["kind"]),
                }));
            }
        }
        found
    }

    /// Waits for the type, since its CRD may be new.
    #[track_caller]
    fn resource(&self, name: &str, matches: impl Fn(&Resource) -> bool) -> Resource {
        let known = || self.resources.lock().unwrap().iter().find(|resource| matches(resource)).cloned();
        known().unwrap_or_else(|| {
            eventually(&format!("the type {name}"), || {
                let resources = self.discover();
                *self.resources.lock().unwrap() = resources;
                known().ok_or("not served")
            })
        })
    }

    /// The URL path of an object, or of a collection if `name` is empty.
    #[track_caller]
    pub fn path(&self, resource: &str, namespace: &str, name: &str) -> String {
        let (plural, group) =
            resource.split_once('.').map_or((resource, None), |(plural, group)| (plural, Some(group)));
        let matches = |found: &Resource| found.plural == plural && group.is_none_or(|group| group == found.group);
        self.resource(resource, matches).path(namespace, name)
    }

    /// An object that must exist.
    #[track_caller]
    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Value {
        self.expect("GET", &self.path(resource, namespace, name), None)
    }

    /// An object, if it exists.
    #[track_caller]
    pub fn find(&self, resource: &str, namespace: &str, name: &str) -> Option<Value> {
        let (code, reply) = self.request("GET", &self.path(resource, namespace, name), None);
        assert!(code == 200 || code == 404, "getting {resource}/{name}: {reply}");
        (code == 200).then_some(reply)
    }

    /// Every object of a type in `namespace`, or anywhere if that is empty.
    #[track_caller]
    pub fn list(&self, resource: &str, namespace: &str) -> Vec<Value> {
        serde_json::from_value(self.get(resource, namespace, "")["items"].take()).unwrap()
    }

    /// Creates an object, refusing unknown fields, and gives it as stored.
    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        let matches = |found: &Resource| object["apiVersion"] == found.api_version && object["kind"] == found.kind;
        let resource = self.resource(&object["kind"].to_string(), matches);
        let path = resource.path(object["metadata"]["namespace"].as_str().unwrap_or_default(), "");
        self.expect("POST", &format!("{path}?fieldValidation=Strict&fieldManager=test"), Some(&object))
    }

    /// Applies a merge patch.
    #[track_caller]
    pub fn patch(&self, resource: &str, namespace: &str, name: &str, patch: Value) -> Value {
        self.expect("PATCH", &self.path(resource, namespace, name), Some(&patch))
    }

    /// Merges `status` into an object's status.
    #[track_caller]
    pub fn patch_status(&self, resource: &str, namespace: &str, name: &str, status: Value) -> Value {
        self.expect("PATCH", &(self.path(resource, namespace, name) + "/status"), Some(&json!({"status": status})))
    }

    /// Asks for an object's deletion, and its dependents', without waiting.
    #[track_caller]
    pub fn delete(&self, resource: &str, namespace: &str, name: &str) {
        self.expect("DELETE", &self.path(resource, namespace, name), Some(&json!({"propagationPolicy": "Background"})));
    }

    /// Waits until an object exists and satisfies `done`.
    #[track_caller]
    pub fn wait_for(&self, resource: &str, namespace: &str, name: &str, done: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{resource}/{namespace}/{name}"), || match self.find(resource, namespace, name) {
            Some(object) if done(&object) => Ok(object),
            Some(object) => Err(object["status"].to_string()),
            None => Err("no such object".to_owned()),
        })
    }

    /// Waits until an object has the condition `kind`, such as `Ready`, with the status `True`.
    #[track_caller]
    pub fn wait_condition(&self, resource: &str, namespace: &str, name: &str, kind: &str) -> Value {
        self.wait_for(resource, namespace, name, |object| {
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
        })
    }

    /// Waits until an object does not exist.
    #[track_caller]
    pub fn wait_gone(&self, resource: &str, namespace: &str, name: &str) {
        eventually(&format!("{resource}/{namespace}/{name} to go"), || {
            self.find(resource, namespace, name).map_or(Ok(()), |object| Err(object.to_string()))
        });
    }

    /// `kubectl apply`. It is tried again while a CRD in the manifest is not yet served.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let output = eventually("the manifest's types", || {
            let output = self.kubectl("apply --validate=false -f -").stdin(manifest).run();
            if output.stderr.contains("ensure CRDs are installed first") { Err(output.stderr) } else { Ok(output) }
        });
        assert!(output.status.success(), "{output}");
    }

    /// A new namespace with a unique name, ready for pods.
    pub fn namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        // Pods are refused until this account exists. Losing the race for it to the controller is fine.
        let account = json!({"metadata": {"name": "default"}});
        self.request("POST", &self.path("serviceaccounts", &name, ""), Some(&account));
        name
    }

    /// Starts to delete a namespace's workloads and PVCs, since pods that are left running slow every later test down.
    /// Deleting the namespace itself would cost the API server some 200 requests.
    pub fn clear_namespace(&self, name: &str) {
        let workloads = ["cronjobs", "jobs", "deployments", "replicasets", "statefulsets", "daemonsets", "pods"];
        workloads.into_iter().chain(["persistentvolumeclaims"]).for_each(|resource| self.delete(resource, name, ""));
    }

    /// Deletes a namespace and waits until it is gone, which takes at least five seconds.
    #[track_caller]
    pub fn delete_namespace(&self, name: &str) {
        self.delete("namespaces", "", name);
        self.wait_gone("namespaces", "", name);
    }
}
