//! Which storage classes are sure to give a test's PVC a disk of its own.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::Value;

use crate::api::labels;

/// Older PVCs name their class in this annotation, which wins over the field.
pub(super) const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// Parameters, in lower case, with which NFS, SMB and Azure provisioners are told which folder or share to use.
const FOLDER_PARAMETERS: [&str; 4] = ["containername", "pathpattern", "sharename", "subdir"];

#[derive(Debug, Default)]
pub(crate) struct Classes {
    /// Each class, and what is wrong with it for a test.
    hazards: BTreeMap<String, Option<&'static str>>,
    default: String,
    chosen: String,
}

impl Classes {
    /// `available` are the classes that have a volume which any PVC may take. `chosen` is the class that the user has
    /// set aside for tests, or empty.
    pub(crate) fn new(classes: &[StorageClass], available: &BTreeSet<String>, chosen: &str) -> Self {
        let hazard = |class: &StorageClass| match class.name_any() {
            _ if names_one_folder(class) || shares_efs_folder(class) => Some("could give it its original's folder"),
            name if name == chosen => None,
            _ if class.provisioner == "kubernetes.io/no-provisioner" => Some("makes no new volumes"),
            name if available.contains(&name) => Some("has Available volumes that it could take"),
            _ => None,
        };
        let defaults = classes.iter().filter(|class| labels::is_set(class.annotations(), DEFAULT_CLASS));
        Self {
            hazards: classes.iter().map(|class| (class.name_any(), hazard(class))).collect(),
            default: defaults
                .max_by_key(|class| class.creation_timestamp())
                .map(StorageClass::name_any)
                .unwrap_or_default(),
            chosen: chosen.to_owned(),
        }
    }

    pub(super) fn chosen(&self) -> &str {
        &self.chosen
    }

    /// Why a PVC, or a template of one, is not restored.
    pub(super) fn refuses(&self, pvc: &Value) -> Option<String> {
        let class = pvc["spec"]["storageClassName"].as_str().unwrap_or(&self.default);
        let problem = match self.hazards.get(class) {
            Some(hazard) => format!("storage class {class} {}", (*hazard)?),
            None if class.is_empty() => "it has no storage class".to_owned(),
            None => format!("storage class {class} does not exist"),
        };
        Some(format!("{problem}; choose one for the test with --storage-class"))
    }
}

/// Whether PVCs of the same name in two namespaces get the same folder, which deleting either would then remove.
fn names_one_folder(class: &StorageClass) -> bool {
    class.parameters.iter().flatten().any(|(key, value)| {
        let value = value.to_lowercase();
        FOLDER_PARAMETERS.contains(&key.to_lowercase().as_str())
            && !value.is_empty()
            && !["namespace}", "${pv.metadata.name}"].iter().any(|unique| value.contains(unique))
    })
}

/// The same for Amazon EFS. Its driver looks for an access point to reuse by the PVC's name alone.
fn shares_efs_folder(class: &StorageClass) -> bool {
    let parameter = |name: &str| {
        let found = class.parameters.iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_lowercase())
    };
    let is_on = |name: &str| parameter(name).map(|value| ["true", "t", "1"].contains(&value.as_str()));
    let is_unique = |pattern: String| pattern.contains("${.pvc.namespace}") || pattern.contains("${.pv.name}");
    let has_own_folder =
        is_on("ensureUniqueDirectory") != Some(false) || parameter("subPathPattern").is_none_or(is_unique);
    is_on("reuseAccessPoint") == Some(true) || !has_own_folder
}
