//! Services.

use serde_json::Value;

use crate::json::{annotation, each, list, remove};

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Addresses and ports that the old cluster chose may be taken, or out of range, in this one.
pub(super) fn sanitize(service: &mut Value, preserve_node_ports: bool) {
    if service["spec"]["clusterIP"] != "None" {
        remove(service, "spec", &["clusterIP", "clusterIPs"]);
    }
    if preserve_node_ports {
        return;
    }
    let choices = Choices::of(service);
    if !choices.health_check_port() {
        remove(service, "spec", &["healthCheckNodePort"]);
    }
    each(service, "spec/ports/*", |port| {
        if !choices.node_port(port) {
            remove(port, "", &["nodePort"]);
        }
    });
}

/// Removes every node port, chosen or not.
pub(crate) fn drop_node_ports(service: &mut Value) {
    remove(service, "spec", &["healthCheckNodePort"]);
    remove(service, "spec/ports/*", &["nodePort"]);
}

/// The two records of what a user wrote in a Service's spec, as opposed to what was allocated.
struct Choices {
    applied: Value,
    managed: Vec<Value>,
}

impl Choices {
    fn of(service: &Value) -> Self {
        let applied = annotation(service, LAST_APPLIED).and_then(|json| serde_json::from_str(json).ok());
        let managed = list(service, "metadata/managedFields").iter().map(|entry| entry["fieldsV1"]["f:spec"].clone());
        Self { applied: applied.unwrap_or_default(), managed: managed.collect() }
    }

    fn health_check_port(&self) -> bool {
        self.applied["spec"]["healthCheckNodePort"].as_u64().is_some_and(|port| port != 0)
            || self.managed.iter().any(|spec| spec["f:healthCheckNodePort"].is_object())
    }

    fn node_port(&self, port: &Value) -> bool {
        let protocol = port["protocol"].as_str().unwrap_or("TCP");
        let key = format!(r#"k:{{"port":{},"protocol":"{protocol}"}}"#, port["port"]);
        list(&self.applied, "spec/ports").iter().any(|applied| applied["nodePort"] == port["nodePort"])
            || self.managed.iter().any(|spec| spec["f:ports"][&key]["f:nodePort"].is_object())
    }
}
