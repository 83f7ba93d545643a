//! Field ownership, which Helm and server-side apply rely on to tell their fields from other people's.
//!
//! The API server gives every field of a new object to whoever creates it. Where one manager wrote the original with
//! plain updates, creating it under that name is enough. Otherwise the archived record is patched back.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::Value;

use crate::json::{list, remove, text};

/// The manager of fields that nobody else is known to own.
pub(crate) const MANAGER: &str = "ark";

/// The archived `managedFields`, less what a restore does not bring back.
#[derive(Debug, Default)]
pub(crate) struct FieldOwners(Vec<Value>);

impl FieldOwners {
    pub(crate) fn of(archived: &Value) -> Self {
        let entries = list(archived, "metadata/managedFields").iter();
        let entries = entries.filter(|entry| entry["subresource"] != "status").cloned().filter_map(|mut entry| {
            // Owner references are keyed by UIDs that no longer exist.
            remove(&mut entry, "fieldsV1/f:metadata", &["f:ownerReferences"]);
            if entry["fieldsV1"]["f:metadata"].as_object().is_some_and(|fields| fields.is_empty()) {
                remove(&mut entry, "fieldsV1", &["f:metadata"]);
            }
            entry["fieldsV1"].as_object().is_some_and(|fields| !fields.is_empty()).then_some(entry)
        });
        Self(entries.collect())
    }

    /// The manager to create the object as, and the record to patch back afterwards, if that is not enough.
    pub(crate) fn for_create(&self) -> (&str, Option<&[Value]>) {
        match self.0.as_slice() {
            [only]
                if only["operation"] == "Update"
                    && only["subresource"].is_null()
                    && !text(only, "manager").is_empty() =>
            {
                (text(only, "manager"), None)
            }
            _ => (MANAGER, self.record()),
        }
    }

    /// The whole record, unless the archive has none.
    pub(crate) fn record(&self) -> Option<&[Value]> {
        (!self.0.is_empty()).then_some(&self.0)
    }
}

/// A quick look at the API server's JSON, which rules out [`is_held_by_ark`] for most objects.
pub(crate) fn may_be_held_by_ark(json: &[u8]) -> bool {
    static QUOTED: LazyLock<Finder> = LazyLock::new(|| Finder::new(&format!("{MANAGER:?}")).into_owned());
    QUOTED.find(json).is_some()
}

/// Whether a restore has written the object under Ark's name, and not yet patched its field owners back.
pub(crate) fn is_held_by_ark(live: &Value) -> bool {
    let label = format!("f:{}", crate::api::labels::BACKUP_NAME);
    let holds_label = |entry: &Value| entry["fieldsV1"]["f:metadata"]["f:labels"][&label].is_object();
    list(live, "metadata/managedFields").iter().any(|entry| entry["manager"] == MANAGER && holds_label(entry))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owners(entries: Value) -> FieldOwners {
        FieldOwners::of(&json!({"metadata": {"managedFields": entries}}))
    }

    #[test]
    fn one_plain_manager_costs_no_second_request() {
        let owners = owners(json!([
            {"manager": "helm", "operation": "Update", "fieldsV1": {"f:spec": {}}},
            {"manager": "kubelet", "operation": "Update", "subresource": "status", "fieldsV1": {"f:status": {}}},
            {"manager": "adopter", "operation": "Update", "fieldsV1": {"f:metadata": {"f:ownerReferences": {}}}},
        ]));
        assert_eq!(owners.for_create(), ("helm", None));
    }

    #[test]
    fn an_applier_is_patched_back() {
        let entry = json!({"manager": "flux", "operation": "Apply", "fieldsV1": {"f:spec": {}}});
        assert_eq!(owners(json!([entry])).for_create(), (MANAGER, Some(&[entry][..])));
    }
}
