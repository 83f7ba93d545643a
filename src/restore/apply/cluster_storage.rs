//! The nodes, storage classes and free PVs of the target, and which PV a restored PVC can have among them.
//!
//! Only [`Storage::read`] makes requests.

use k8s_openapi::api::core::v1::{Node, NodeSelectorTerm, PersistentVolume};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::archive::ItemKey;
use crate::cluster::ListOptions;
use crate::platform::nodes::{can_mount, node_selector_terms};
use crate::run::Run;

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
pub(super) const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
pub(super) enum ReclaimPolicy {
    Retain,
    Delete,
    Recycle,
}

/// The target as it was before the restore created any PV. A list is `None` if it could not be read.
#[derive(Default)]
pub(super) struct Storage {
    /// Only their names, UIDs and labels, since a cluster may have thousands.
    nodes: Option<Vec<ObjectMeta>>,
    classes: Vec<StorageClass>,
    /// The PVs that no PVC is bound to.
    available: Option<Vec<PersistentVolume>>,
}

impl Storage {
    /// `saved_classes` are those in the backup, which a dry run has not created.
    pub(super) async fn read(run: &Run, saved_classes: Vec<StorageClass>) -> Self {
        let (nodes, classes, pvs) = (run.ark.api_all(), run.ark.api_all(), run.for_cluster_scope().api_all());
        let identity = |Node { metadata: ObjectMeta { name, uid, labels, .. }, .. }| {
            Some(ObjectMeta { name, uid, labels, ..ObjectMeta::default() })
        };
        let (nodes, classes, available) = tokio::join!(
            nodes.list_map(ListOptions::default(), identity),
            classes.list(""),
            pvs.list_where(ListOptions::default(), |pv| ClaimRef::of(pv).uid.is_empty()),
        );
        Self {
            nodes: nodes.ok(),
            classes: [classes.unwrap_or_default(), saved_classes].concat(),
            available: available.ok(),
        }
    }

    /// The nodes that can mount a PV. `None` if that cannot be told.
    pub(super) fn nodes_of(&self, pv: &PersistentVolume) -> Option<Vec<&ObjectMeta>> {
        Some(self.nodes.as_ref()?.iter().filter(|node| can_mount(node, pv)).collect())
    }

    pub(super) fn is_out_of_reach(&self, pv: &PersistentVolume) -> bool {
        !node_selector_terms(pv).is_empty() && self.nodes_of(pv).is_some_and(|nodes| nodes.is_empty())
    }

    fn class(&self, name: &str) -> Option<&StorageClass> {
        self.classes.iter().find(|class| class.metadata.name.as_deref() == Some(name))
    }

    /// The PVs that Kubernetes may give a PVC of this class.
    fn offered(&self, class: &str) -> impl Iterator<Item = &PersistentVolume> {
        self.available.iter().flatten().filter(move |pv| class_of(pv) == class)
    }

    /// Whether it is known that nothing provisions PVs of this class.
    pub(super) fn is_manual(&self, class: &str) -> bool {
        class.is_empty() || self.class(class).is_some_and(|class| class.provisioner == NO_PROVISIONER)
    }

    /// Whether a PVC of this class can get a PV other than `old`.
    pub(super) fn has_other(&self, class: &str, old: &str) -> bool {
        self.available.is_none()
            || self.class(class).is_some_and(|class| class.provisioner != NO_PROVISIONER)
            || self.offered(class).any(|pv| name_of(pv) != old && !self.is_out_of_reach(pv))
    }

    /// Whether a saved PVC of this class can only have `pv`, which an administrator made for it. Its data then goes
    /// there. `was_named` says that its author chose the PV, and not Kubernetes.
    pub(super) fn is_static(&self, class: &str, was_named: bool, pv: &PersistentVolume) -> bool {
        let is_only_one = match self.class(class) {
            Some(_) => was_named && self.is_manual(class),
            None => was_named || !self.has_other(class, name_of(pv)),
        };
        !pv.annotations().contains_key(PROVISIONED_BY)
            && !self.is_out_of_reach(pv)
            && class == class_of(pv)
            && (class.is_empty() || is_only_one)
    }

    /// A free PV that a copy of a PVC could be given, and that leads to the same disk as `original`.
    pub(super) fn pv_on_same_disk(&self, original: &PersistentVolume, class: &str) -> Option<&str> {
        let disk = Disk::of(original)?;
        let is_same = |pv: &&PersistentVolume| ClaimRef::of(pv).name.is_empty() && Disk::of(pv).as_ref() == Some(&disk);
        self.offered(class).find(is_same).map(name_of)
    }
}

pub(super) fn name_of(pv: &PersistentVolume) -> &str {
    pv.metadata.name.as_deref().unwrap_or_default()
}

pub(super) fn class_of(pv: &PersistentVolume) -> &str {
    pv.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()).unwrap_or_default()
}

pub(super) fn reclaim_policy(pv: &PersistentVolume) -> Option<ReclaimPolicy> {
    pv.spec.as_ref()?.persistent_volume_reclaim_policy.as_ref()?.parse().ok()
}

/// A PV's `claimRef`, in which what is absent is empty.
#[derive(PartialEq)]
pub(super) struct ClaimRef<'a> {
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    pub(super) uid: &'a str,
}

impl<'a> ClaimRef<'a> {
    pub(super) fn of(pv: &'a PersistentVolume) -> Self {
        let reference = pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref());
        let fields = reference.map(|it| [&it.namespace, &it.name, &it.uid].map(Option::as_deref));
        let [namespace, name, uid] = fields.unwrap_or_default().map(Option::unwrap_or_default);
        Self { namespace, name, uid }
    }
}

/// What identifies the storage behind a PV.
#[derive(PartialEq)]
pub(super) enum Disk<'a> {
    /// A path, and the nodes that it is on.
    Local(&'a str, &'a [NodeSelectorTerm]),
    HostPath(&'a str, &'a [NodeSelectorTerm]),
    /// A driver or server, and its name for the disk.
    Network(&'a str, &'a str),
}

impl<'a> Disk<'a> {
    pub(super) fn of(pv: &'a PersistentVolume) -> Option<Self> {
        let (spec, nodes) = (pv.spec.as_ref()?, node_selector_terms(pv));
        let sources = [
            spec.local.as_ref().map(|local| Self::Local(&local.path, nodes)),
            spec.host_path.as_ref().map(|host| Self::HostPath(&host.path, nodes)),
            spec.csi.as_ref().map(|csi| Self::Network(&csi.driver, &csi.volume_handle)),
            spec.nfs.as_ref().map(|nfs| Self::Network(&nfs.server, &nfs.path)),
            spec.iscsi.as_ref().map(|iscsi| Self::Network(&iscsi.target_portal, &iscsi.iqn)),
        ];
        sources.into_iter().flatten().next()
    }
}

/// Whether a PVC can have the volume that it was bound to.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Binding {
    /// The volume is free for it.
    Keep,
    /// The volume outlived the PVC, and still holds the old one's UID.
    Rebind,
    /// It needs a new volume, for this reason.
    New(String),
}

pub(super) fn binding(pvc: &ItemKey, class: Option<&str>, pv: Option<&PersistentVolume>) -> Binding {
    let Some(pv) = pv.filter(|pv| pv.metadata.deletion_timestamp.is_none()) else {
        return Binding::New("is gone".to_owned());
    };
    let ClaimRef { namespace, name, uid } = ClaimRef::of(pv);
    let is_own = namespace == pvc.namespace && name == pvc.name;
    match () {
        () if class.is_some_and(|class| class != class_of(pv)) => {
            Binding::New("is of another storage class".to_owned())
        }
        () if name.is_empty() || (is_own && uid.is_empty()) => Binding::Keep,
        () if is_own && reclaim_policy(pv) == Some(ReclaimPolicy::Retain) => Binding::Rebind,
        () if is_own => Binding::New("is being reclaimed".to_owned()),
        () => Binding::New(format!("belongs to PVC {namespace}/{name}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::kinds::PVCS;

    fn pv(object: Value) -> PersistentVolume {
        crate::json::typed(&object).unwrap()
    }

    #[test]
    fn a_volume_is_taken_only_if_it_is_free_or_was_left_by_the_same_pvc() {
        let pvc = ItemKey::new(PVCS, "shop", "data");
        let decide = |namespace, uid, policy| {
            let claim_ref = json!({"namespace": namespace, "name": "data", "uid": uid});
            binding(
                &pvc,
                None,
                Some(&pv(json!({"spec": {"claimRef": claim_ref, "persistentVolumeReclaimPolicy": policy}}))),
            )
        };
        assert_eq!(decide("shop", "", "Retain"), Binding::Keep);
        assert_eq!(decide("shop", "old", "Retain"), Binding::Rebind);
        assert!(matches!(decide("other", "live", "Retain"), Binding::New(_)));
        assert!(matches!(decide("shop", "old", "Delete"), Binding::New(_)));
        assert!(matches!(binding(&pvc, None, None), Binding::New(_)));
    }

    #[test]
    fn a_copy_must_not_get_its_originals_folder_and_a_named_volume_stays_the_pvcs() {
        let volume = |name: &str, path: &str| {
            pv(json!({"metadata": {"name": name}, "spec": {"storageClassName": "manual", "local": {"path": path}}}))
        };
        let storage =
            Storage { available: Some(vec![volume("other", "/b"), volume("again", "/a")]), ..Storage::default() };
        assert_eq!(storage.pv_on_same_disk(&volume("prod", "/a"), "manual"), Some("again"));
        assert_eq!(storage.pv_on_same_disk(&volume("prod", "/c"), "manual"), None);
        assert!(storage.is_static("manual", true, &volume("prod", "/a")));
    }

    #[test]
    fn a_network_disk_is_known_by_its_handle() {
        let csi = |name: &str, handle: &str| {
            pv(json!({"metadata": {"name": name}, "spec": {"csi": {"driver": "d", "volumeHandle": handle}}}))
        };
        let storage = Storage { available: Some(vec![csi("other", "b"), csi("again", "a")]), ..Storage::default() };
        assert_eq!(["a", "c"].map(|handle| storage.pv_on_same_disk(&csi("prod", handle), "")), [Some("again"), None]);
    }

    #[test]
    fn a_volume_is_out_of_reach_only_if_no_node_is_known_to_match() {
        let on = |rule: Value| json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}}});
        let host = |operator, name| on(json!({"key": "host", "operator": operator, "values": [name]}));
        let storage = Storage {
            nodes: Some(vec![crate::json::typed(&json!({"labels": {"host": "new"}})).unwrap()]),
            ..Storage::default()
        };
        let volumes =
            [host("In", "old"), host("In", "new"), host("NotIn", "new"), json!({"spec": {"nfs": {}}})].map(pv);
        assert_eq!(volumes.each_ref().map(|volume| storage.is_out_of_reach(volume)), [true, false, true, false]);
        assert!(!Storage::default().is_out_of_reach(&volumes[0]));
    }
}
