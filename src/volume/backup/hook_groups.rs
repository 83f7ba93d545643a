//! Sorts the work into groups: the pods that pause together for their hooks, and their volumes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolume;

use super::task::{Task, Work};
use crate::hook::PodHooks;
use crate::platform::nodes::node_selector_terms;
use crate::volume::workload::{PodSummary, PvcExt, VolumeSource};

#[derive(Default)]
pub(super) struct HookGroup {
    pub hooks: Vec<PodHooks>,
    pub tasks: Vec<Task>,
}

impl HookGroup {
    /// Without hooks, movers' copies have nothing to do with each other, and may be on different nodes.
    pub fn split_copies(self) -> Vec<Self> {
        if !self.hooks.is_empty() || self.node_of_copies().is_none() {
            return vec![self];
        }
        self.tasks.into_iter().map(Self::of).collect()
    }

    pub fn of(task: Task) -> Self {
        Self { hooks: Vec::new(), tasks: vec![task] }
    }

    /// The node on which a running pod has its first volume mounted, if all that it needs is movers' copies. Those that
    /// are streamed wait for the runner, and not for their node.
    pub fn node_of_copies(&self) -> Option<&str> {
        let is_for_mover = |task: &Task| match &task.work {
            _ if task.pods.iter().any(|pod| !pod.runtime_class.is_empty()) => false,
            Work::CopyPodVolume(volume) => !volume.is_device && !volume.is_inline_share(),
            Work::CopyPvc(pvc) => !pvc.is_block(),
            Work::CsiSnapshot { .. } | Work::DiskSnapshot { .. } => false,
        };
        let first = self.tasks.first().filter(|_| self.tasks.iter().all(is_for_mover))?;
        Some(&first.pods.iter().find(|pod| pod.is_running())?.node)
    }
}

/// Groups by number. Each pod starts with its index as its number, and joined groups go by the lowest of theirs.
#[derive(Default)]
pub(super) struct HookGroups {
    groups: BTreeMap<usize, HookGroup>,
    joined: BTreeMap<usize, usize>,
}

impl HookGroups {
    /// Pods that share a PVC are in one group.
    pub fn of(pods: &[PodSummary]) -> Self {
        let (mut groups, mut first_user) = (Self::default(), BTreeMap::new());
        for (index, pod) in pods.iter().enumerate() {
            for pvc in pod.volumes.iter().filter_map(|volume| volume.pvc.as_ref()) {
                groups.join(*first_user.entry((&pod.namespace, pvc)).or_insert(index), index);
            }
        }
        groups
    }

    fn resolve(&self, mut number: usize) -> usize {
        while let Some(next) = self.joined.get(&number) {
            number = *next;
        }
        number
    }

    pub fn get(&mut self, number: usize) -> &mut HookGroup {
        self.groups.entry(self.resolve(number)).or_default()
    }

    pub fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.resolve(one), self.resolve(other));
        if one != other {
            let HookGroup { hooks, tasks } = self.groups.remove(&one.max(other)).unwrap_or_default();
            self.joined.insert(one.max(other), one.min(other));
            self.get(one).hooks.extend(hooks);
            self.get(one).tasks.extend(tasks);
        }
    }

    pub fn into_list(self) -> Vec<HookGroup> {
        self.groups.into_values().collect()
    }
}

/// What names the files behind a PersistentVolume, where several may lead to the same.
pub(super) fn disk_identity(pv: &PersistentVolume) -> Option<String> {
    let spec = pv.spec.as_ref()?;
    if let Some(nfs) = &spec.nfs {
        return Some(format!("nfs {:?}", (&nfs.server, &nfs.path)));
    } else if let Some(csi) = &spec.csi {
        // An option can pick a folder of the share, as gcsfuse's `only-dir` does, and a Secret another account.
        let reached_by = (&spec.mount_options, &csi.node_stage_secret_ref, &csi.node_publish_secret_ref);
        return Some(format!("csi {:?}", (&csi.driver, &csi.volume_handle, &csi.volume_attributes, reached_by)));
    }
    // The same path on two nodes is two folders.
    let [term] = node_selector_terms(pv) else { return None };
    let names_one_node = term.match_expressions.iter().flatten().any(|rule| {
        rule.key == "kubernetes.io/hostname" && rule.operator == "In" && matches!(rule.values.as_deref(), Some([_]))
    });
    let paths = (spec.local.as_ref().map(|it| &it.path), spec.host_path.as_ref().map(|it| &it.path));
    (names_one_node && VolumeSource::of_pv(pv).is_node_local()).then(|| format!("node {paths:?} {term:?}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_path_names_a_disk_only_on_one_node() {
        let on = |hosts: Value| {
            let term =
                json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]});
            let spec = json!({"local": {"path": "/mnt"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
            disk_identity(&from_value(json!({"spec": spec})).unwrap())
        };
        assert_eq!(on(json!(["a", "b"])), None);
        assert!(on(json!(["a"])).is_some() && on(json!(["a"])) != on(json!(["b"])));
    }

    #[test]
    fn a_share_is_the_same_only_if_it_is_mounted_in_the_same_way() {
        let mounted = |options: &[&str], secret: &str| {
            let csi = json!({"driver": "fuse", "volumeHandle": "bucket", "nodeStageSecretRef": {"name": secret}});
            disk_identity(&from_value(json!({"spec": {"csi": csi, "mountOptions": options}})).unwrap())
        };
        assert_eq!(mounted(&["only-dir=a"], "one"), mounted(&["only-dir=a"], "one"));
        assert_ne!(mounted(&["only-dir=a"], "one"), mounted(&["only-dir=b"], "one"));
        assert_ne!(mounted(&[], "one"), mounted(&[], "other"));
    }

    #[test]
    fn only_copies_that_a_mover_makes_go_with_their_node() {
        let node = |mode: &str, class: &str| {
            let pod = json!({"spec": {"nodeName": "a", "runtimeClassName": class}, "status": {"phase": "Running"}});
            let task = Task {
                key: crate::volume::record::VolumeKey::pvc("shop", "data"),
                pods: vec![PodSummary::new(&from_value(pod).unwrap())],
                work: Work::CopyPvc(from_value(json!({"spec": {"volumeMode": mode}})).unwrap()),
            };
            HookGroup::of(task).node_of_copies().map(str::to_owned)
        };
        assert_eq!(
            [node("Filesystem", ""), node("Block", ""), node("Filesystem", "kata")],
            [Some("a".into()), None, None]
        );
    }

    #[test]
    fn pods_joined_by_any_chain_of_pvcs_form_one_group() {
        let pod = |names: &[&str]| {
            let volumes: Value =
                names.iter().map(|name| json!({"persistentVolumeClaim": {"claimName": name}})).collect();
            PodSummary::new(&from_value(json!({"spec": {"volumes": volumes}})).unwrap())
        };
        let groups = HookGroups::of(&[&["a"][..], &["b"], &["c"], &["b", "a"], &[]].map(pod));
        assert_eq!([0, 1, 2, 3, 4].map(|index| groups.resolve(index)), [0, 0, 2, 0, 4]);
    }
}
