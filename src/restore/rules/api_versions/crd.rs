//! CustomResourceDefinitions from `apiextensions.k8s.io/v1beta1`, where versions shared one schema.

use serde_json::{Value, json};

use crate::json::{each, list, rename, set, set_default, take, text};

pub(super) fn from_v1beta1(crd: &mut Value) {
    // Groups that belong to Kubernetes have needed this annotation since v1.
    let group = format!(".{}", text(crd, "spec/group"));
    if group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io") {
        set_default(crd, "metadata/annotations", "api-approved.kubernetes.io", "unapproved, restored from v1beta1");
    }
    each(crd, "spec", |spec| {
        set_default(spec, "", "scope", "Namespaced");
        // `sanitize` turns this old default into its v1 form.
        set_default(spec, "", "preserveUnknownFields", true);
        versions(spec);
        each(spec, "conversion", conversion);
    });
}

fn versions(spec: &mut Value) {
    let only = take(spec, "version");
    if list(spec, "versions").is_empty() {
        set(spec, "", "versions", json!([{"name": only, "served": true, "storage": true}]));
    }
    rename(spec, "validation", "schema");
    for shared in ["schema", "subresources", "additionalPrinterColumns"] {
        if let Some(value) = take(spec, shared) {
            each(spec, "versions/*", |version| set_default(version, "", shared, value.clone()));
        }
    }
    each(spec, "versions/*/additionalPrinterColumns/*", |column| rename(column, "JSONPath", "jsonPath"));
}

fn conversion(conversion: &mut Value) {
    let reviews = take(conversion, "conversionReviewVersions").unwrap_or_else(|| json!(["v1beta1"]));
    if let Some(client) = take(conversion, "webhookClientConfig") {
        set(conversion, "", "webhook", json!({"clientConfig": client, "conversionReviewVersions": reviews}));
    }
}
