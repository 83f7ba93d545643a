//! What the target has to offer a claim, and what follows from that for saved volumes. Only [`Storage::read`] asks it.

use serde_json::{Value, json};

use super::target::Target;
use crate::archive::ItemKey;
use crate::json::{self, annotation, at, label, list, text};
use crate::kinds::{NODES, STORAGE_CLASSES, VOLUMES};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
pub(super) const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub(super) const POLICY: &str = "spec/persistentVolumeReclaimPolicy";

/// The target as it was before the restore created any volume. A list is `None` if it could not be read.
#[derive(Default)]
pub(super) struct Storage {
    nodes: Option<Vec<Value>>,
    classes: Vec<Value>,
    /// The volumes that no claim is bound to.
    available: Option<Vec<Value>>,
}

impl Storage {
    /// `saved_classes` are those in the backup, which a dry run has not created.
    pub(super) async fn read(target: &Target, saved_classes: Vec<Value>) -> Self {
        let node = |node: Value| {
            Some(
                json!({"metadata": {"name": json::name(&node), "uid": json::uid(&node), "labels": at(&node, "metadata/labels")}}),
            )
        };
        let available = |volume: Value| text(&volume, "spec/claimRef/uid").is_empty().then_some(volume);
        let (nodes, classes, available) =
            tokio::join!(target.all(NODES, node), target.all(STORAGE_CLASSES, Some), target.all(VOLUMES, available));
        Self {
            nodes: nodes.ok(),
            classes: [classes.unwrap_or_default(), saved_classes].concat(),
            available: available.ok(),
        }
    }

    /// The nodes that can mount a volume. `None` if that cannot be told.
    pub(super) fn nodes_of(&self, volume: &Value) -> Option<Vec<&Value>> {
        let terms = list(volume, "spec/nodeAffinity/required/nodeSelectorTerms");
        let nodes = self.nodes.as_ref()?.iter();
        Some(nodes.filter(|node| terms.is_empty() || terms.iter().any(|term| selects(term, node))).collect())
    }

    pub(super) fn is_out_of_reach(&self, volume: &Value) -> bool {
        at(volume, "spec/nodeAffinity/required").is_object()
            && self.nodes_of(volume).is_some_and(|nodes| nodes.is_empty())
    }

    fn class(&self, name: &str) -> Option<&Value> {
        self.classes.iter().find(|class| json::name(class) == name)
    }

    /// The volumes that Kubernetes may give a claim of this class.
    fn offered(&self, class: &str) -> impl Iterator<Item = &Value> {
        self.available.iter().flatten().filter(move |volume| text(volume, "spec/storageClassName") == class)
    }

    /// Whether it is known that nothing makes volumes of this class.
    pub(super) fn is_manual(&self, class: &str) -> bool {
        class.is_empty() || self.class(class).is_some_and(|class| class["provisioner"] == NO_PROVISIONER)
    }

    /// Whether a claim of this class can get a volume other than `old`.
    pub(super) fn has_other(&self, class: &str, old: &str) -> bool {
        self.available.is_none()
            || self.class(class).is_some_and(|class| class["provisioner"] != NO_PROVISIONER)
            || self.offered(class).any(|volume| json::name(volume) != old && !self.is_out_of_reach(volume))
    }

    /// Whether a saved claim can only have the volume that an administrator made for it. Its data then goes there.
    pub(super) fn is_static(&self, claim: &Value, volume: &Value) -> bool {
        let class = text(claim, "spec/storageClassName");
        let was_named = annotation(claim, "pv.kubernetes.io/bound-by-controller").is_none();
        let is_only_one = match self.class(class) {
            Some(_) => was_named && self.is_manual(class),
            None => was_named || !self.has_other(class, json::name(volume)),
        };
        volume.is_object()
            && annotation(volume, PROVISIONED_BY).is_none()
            && !self.is_out_of_reach(volume)
            && class == text(volume, "spec/storageClassName")
            && (class.is_empty() || is_only_one)
    }

    /// A free volume that a copy of a claim could be given, and that leads to the same disk as `original`.
    pub(super) fn twin_of(&self, original: &Value, class: &str) -> Option<&str> {
        let is_twin = |volume: &&Value| {
            let is_same_folder = ["spec/local/path", "spec/hostPath/path"].iter().any(|path| {
                !text(original, path).is_empty()
                    && [path, "spec/nodeAffinity"].iter().all(|it| at(volume, it) == at(original, it))
            });
            text(volume, "spec/claimRef/name").is_empty()
                && (is_same_folder || disk_of(original).is_some_and(|disk| disk_of(volume) == Some(disk)))
        };
        self.offered(class).find(is_twin).map(json::name)
    }
}

/// What names the storage behind a volume that is reached over the network.
fn disk_of(volume: &Value) -> Option<[&str; 2]> {
    let names = [["csi/driver", "csi/volumeHandle"], ["nfs/server", "nfs/path"], ["iscsi/targetPortal", "iscsi/iqn"]];
    names.into_iter().map(|paths| paths.map(|path| text(&volume["spec"], path))).find(|[_, disk]| !disk.is_empty())
}

/// A term of a node selector.
fn selects(term: &Value, node: &Value) -> bool {
    let holds = |rule: &Value, value: Option<&str>| {
        let is_listed = value.is_some_and(|value| list(rule, "values").iter().any(|listed| listed == value));
        let numbers = value.and_then(|value| value.parse::<i64>().ok()).zip(text(rule, "values/0").parse::<i64>().ok());
        match text(rule, "operator") {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => true,
        }
    };
    list(term, "matchExpressions").iter().all(|rule| holds(rule, label(node, text(rule, "key"))))
        && list(term, "matchFields").iter().all(|rule| holds(rule, Some(json::name(node))))
}

/// Whether a claim can have the volume that it was bound to.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Binding {
    /// The volume is free for it.
    Keep,
    /// The volume outlived the claim, and still holds the old one's UID.
    Rebind,
    /// It needs a new volume, for this reason.
    New(String),
}

pub(super) fn binding(claim: &ItemKey, class: Option<&str>, volume: Option<&Value>) -> Binding {
    let Some(volume) = volume.filter(|volume| volume["metadata"]["deletionTimestamp"].is_null()) else {
        return Binding::New("is gone".to_owned());
    };
    let holder = &volume["spec"]["claimRef"];
    let (namespace, name) = (text(holder, "namespace"), text(holder, "name"));
    let is_own = namespace == claim.namespace && name == claim.name;
    match () {
        () if class.is_some_and(|class| class != text(volume, "spec/storageClassName")) => {
            Binding::New("is of another storage class".to_owned())
        }
        () if name.is_empty() || (is_own && text(holder, "uid").is_empty()) => Binding::Keep,
        () if is_own && text(volume, POLICY) == "Retain" => Binding::Rebind,
        () if is_own => Binding::New("is being reclaimed".to_owned()),
        () => Binding::New(format!("belongs to claim {namespace}/{name}")),
    }
}

/// The volumes of a pod spec that name a disk or share outright, and may write to it.
pub(super) fn writable_shares(pod_spec: &Value) -> Vec<&str> {
    const SOURCES: [&str; 10] = [
        "nfs",
        "cephfs",
        "glusterfs",
        "iscsi",
        "fc",
        "rbd",
        "azureFile",
        "azureDisk",
        "awsElasticBlockStore",
        "gcePersistentDisk",
    ];
    let is_writable =
        |volume: &&Value| SOURCES.iter().any(|source| volume[source].is_object() && volume[source]["readOnly"] != true);
    list(pod_spec, "volumes").iter().filter(is_writable).map(|volume| text(volume, "name")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::CLAIMS;

    #[test]
    fn a_volume_is_taken_only_if_it_is_free_or_was_left_by_the_same_claim() {
        let claim = ItemKey::new(CLAIMS, "shop", "data");
        let decide = |namespace, uid, policy| {
            let holder = json!({"namespace": namespace, "name": "data", "uid": uid});
            binding(&claim, None, Some(&json!({"spec": {"claimRef": holder, "persistentVolumeReclaimPolicy": policy}})))
        };
        assert_eq!(decide("shop", "", "Retain"), Binding::Keep);
        assert_eq!(decide("shop", "old", "Retain"), Binding::Rebind);
        assert!(matches!(decide("other", "live", "Retain"), Binding::New(_)));
        assert!(matches!(decide("shop", "old", "Delete"), Binding::New(_)));
        assert!(matches!(binding(&claim, None, None), Binding::New(_)));
    }

    #[test]
    fn a_copy_must_not_get_its_originals_folder_and_a_named_volume_stays_the_claims() {
        let volume = |name: &str, path: &str| json!({"metadata": {"name": name}, "spec": {"storageClassName": "manual", "local": {"path": path}}});
        let storage =
            Storage { available: Some(vec![volume("other", "/b"), volume("again", "/a")]), ..Storage::default() };
        assert_eq!(storage.twin_of(&volume("prod", "/a"), "manual"), Some("again"));
        assert_eq!(storage.twin_of(&volume("prod", "/c"), "manual"), None);
        assert!(storage.is_static(&json!({"spec": {"storageClassName": "manual"}}), &volume("prod", "/a")));
    }

    #[test]
    fn a_volume_is_out_of_reach_only_if_no_node_is_known_to_match() {
        let on = |rule: Value| json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}}});
        let host = |operator, name| on(json!({"key": "host", "operator": operator, "values": [name]}));
        let storage =
            Storage { nodes: Some(vec![json!({"metadata": {"labels": {"host": "new"}}})]), ..Storage::default() };
        let volumes = [host("In", "old"), host("In", "new"), host("NotIn", "new"), json!({"spec": {"nfs": {}}})];
        assert_eq!(volumes.each_ref().map(|volume| storage.is_out_of_reach(volume)), [true, false, true, false]);
        assert!(!Storage::default().is_out_of_reach(&volumes[0]));
    }
}
