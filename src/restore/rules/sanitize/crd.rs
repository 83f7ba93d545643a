//! CustomResourceDefinitions.

use serde_json::{Value, json};

use crate::json::{each, remove, set};

/// The v1 API refuses `preserveUnknownFields: true`, and prunes at each level of a schema that does not opt out.
pub(super) fn sanitize(crd: &mut Value) {
    if crd["spec"]["preserveUnknownFields"] != true {
        return;
    }
    remove(crd, "spec", &["preserveUnknownFields"]);
    each(crd, "spec/versions/*", |version| {
        set(version, "schema/openAPIV3Schema", "type", "object");
        each(version, "schema/openAPIV3Schema", |schema| {
            keep_unknown_fields(schema);
            // The API server allows no such extension on an object's own metadata.
            each(schema, "properties/metadata", |metadata| *metadata = json!({"type": "object"}));
        });
    });
}

fn keep_unknown_fields(schema: &mut Value) {
    if !schema.is_object() {
        return;
    }
    let untyped = schema["type"].is_null() && schema["x-kubernetes-int-or-string"] != true;
    if untyped || (schema["type"] == "object" && !schema["additionalProperties"].is_object()) {
        set(schema, "", "x-kubernetes-preserve-unknown-fields", true);
    }
    if schema["type"] == "array" && schema["items"].is_null() {
        set(schema, "", "items", json!({}));
    }
    for children in ["properties/*", "items", "additionalProperties"] {
        each(schema, children, keep_unknown_fields);
    }
}
