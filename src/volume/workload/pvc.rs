//! Accessors for the optional fields of PVCs and PersistentVolumes, and the annotations that a restore puts on them.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::quantity::parse_bytes;
use crate::platform::nodes::node_selector_terms;

/// Annotation on a PVC that Ark made and has not filled: the snapshot's ID, so that a restore which is run again
/// finishes the job. It is `failed` once the PVC may hold other data, which only the user may give up.
pub(crate) const AWAITS_DATA: &str = "ark.heptio.com/awaits-data";
/// Annotation beside that one: what is known of the volume's files.
pub(crate) const FILL: &str = "ark.heptio.com/fill";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(ascii_case_insensitive)]
pub(crate) enum PvcPhase {
    Pending,
    Bound,
    Lost,
}

pub(crate) trait PvcExt {
    fn phase(&self) -> Option<PvcPhase>;
    /// Empty until it names a PersistentVolume.
    fn volume_name(&self) -> &str;
    /// Whether the PersistentVolume names it too. Whoever creates a PVC can have it name any volume.
    fn has_volume(&self, pv: &PersistentVolume) -> bool;
    /// Empty if it has none.
    fn class_name(&self) -> &str;
    fn is_block(&self) -> bool;
    fn has_access_mode(&self, mode: &str) -> bool;
    fn requested_bytes(&self) -> Option<u64>;
    fn is_being_deleted(&self) -> bool;
    /// Its [`AWAITS_DATA`] annotation.
    fn awaits_data(&self) -> Option<&str>;
    /// The UID of the pod that controls it.
    fn owning_pod(&self) -> Option<&str>;
    /// Its `namespace/name`.
    fn path(&self) -> String;
    /// Without the bulky metadata that volume work never reads. A run may keep thousands.
    fn trimmed(self) -> Self;

    /// Whether no further pod may mount it.
    fn is_exclusive(&self) -> bool {
        self.is_being_deleted() || self.has_access_mode("ReadWriteOncePod")
    }

    fn is_bound(&self) -> bool {
        self.phase() == Some(PvcPhase::Bound)
    }
}

impl PvcExt for PersistentVolumeClaim {
    fn phase(&self) -> Option<PvcPhase> {
        self.status.as_ref()?.phase.as_ref()?.parse().ok()
    }

    fn volume_name(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).unwrap_or_default()
    }

    fn has_volume(&self, pv: &PersistentVolume) -> bool {
        pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()).is_some_and(|claim| {
            claim.namespace == self.metadata.namespace
                && claim.name == self.metadata.name
                && (claim.uid.is_none() || claim.uid == self.metadata.uid)
        })
    }

    fn class_name(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()).unwrap_or_default()
    }

    fn is_block(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.volume_mode.as_deref() == Some("Block"))
    }

    fn has_access_mode(&self, mode: &str) -> bool {
        self.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten()).any(|own| own == mode)
    }

    fn requested_bytes(&self) -> Option<u64> {
        parse_bytes(&self.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
    }

    fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn awaits_data(&self) -> Option<&str> {
        self.annotations().get(AWAITS_DATA).map(String::as_str)
    }

    fn owning_pod(&self) -> Option<&str> {
        let controller = self.owner_references().iter().find(|owner| owner.controller == Some(true))?;
        (controller.api_version == "v1" && controller.kind == "Pod").then_some(&controller.uid)
    }

    fn path(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    fn trimmed(mut self) -> Self {
        self.metadata.managed_fields = None;
        self.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
        self
    }
}

/// Whether a volume's topology is a node, and not a zone. Drivers choose their own keys, such as `openebs.io/nodeid`.
pub(crate) fn is_tied_to(pv: &PersistentVolume, node: &str) -> bool {
    node_selector_terms(pv).iter().flat_map(|term| term.match_expressions.iter().flatten()).any(|rule| {
        let name = rule.key.rsplit('/').next().unwrap_or_default();
        name.contains("node") || name.contains("host") || rule.values.iter().flatten().eq([node])
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::json::typed;

    #[test]
    fn a_pvc_has_only_the_volume_that_names_it() {
        let own = json!({"namespace": "shop", "name": "data", "uid": "1"});
        let pvc: PersistentVolumeClaim = typed(&json!({"metadata": own, "spec": {"volumeName": "pv"}})).unwrap();
        let has = |claim: Value| pvc.has_volume(&typed(&json!({"spec": {"claimRef": claim}})).unwrap());
        assert!(has(own));
        assert!(!has(Value::Null));
        assert!(!has(json!({"namespace": "mail", "name": "data"})));
        assert!(!has(json!({"namespace": "shop", "name": "data", "uid": "0"})));
    }
}
