//! Mutating and validating webhook configurations.

use serde_json::Value;

use crate::json::{each, set, text};

/// The v1 API stores, but will not accept, the side-effect classes of v1beta1.
pub(super) fn sanitize(configuration: &mut Value) {
    each(configuration, "webhooks/*", |webhook| {
        if !matches!(text(webhook, "sideEffects"), "None" | "NoneOnDryRun") {
            set(webhook, "", "sideEffects", "None");
        }
    });
}
