//! Which pod a dump may be loaded into. Nothing here touches a cluster.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::annotations::Command;
use crate::hook::Workload;
use crate::kinds::STATEFUL_SETS;
use crate::volume::workload::{PodExt, PodSummary, PodVolume};

/// What a restore has created for one dump.
#[derive(Default)]
pub(crate) struct Target {
    /// The namespace that is restored into.
    pub namespace: String,
    /// The UID of the pod that was dumped, if the restore has created it.
    pub pod: Option<String>,
    /// That pod's controller, if the restore has created it, and when by the API server's clock.
    pub controller: Option<(Workload, Timestamp)>,
    /// Whether other dumps have the same controller.
    pub has_siblings: bool,
    /// From the pod, or else from the controller's template.
    pub load: Option<Result<Command>>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Found<'a> {
    New(&'a Pod),
    /// The controller has adopted a pod that was there before.
    Old,
    NotYet,
    Never,
}

impl Target {
    /// `name` is that of the pod that was dumped, and `pods` are the live one of that name and the controller's.
    pub fn find<'a>(&self, name: &str, pods: &'a [Pod]) -> Found<'a> {
        let alive = || pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        if let Some(own) = alive().find(|pod| self.pod.is_some() && pod.metadata.uid == self.pod) {
            return Found::New(own);
        }
        let Some((controller, since)) = &self.controller else { return Found::Never };
        let keeps_names = controller.key.resource == STATEFUL_SETS;
        // Nothing says which of its new pods stands for which old one.
        if self.has_siblings && !keeps_names {
            return Found::Never;
        }
        let created = |pod: &&Pod| pod.creation_timestamp().map(|time| time.0);
        let (new, old): (Vec<_>, Vec<_>) = alive()
            .filter(|pod| !keeps_names || pod.name_any() == name)
            .partition(|pod| created(pod) >= Some(*since) && !pod.owner_references().is_empty());
        match new.into_iter().min_by_key(created) {
            _ if self.pod.is_none() && !old.is_empty() => Found::Old,
            Some(pod) => Found::New(pod),
            None => Found::NotYet,
        }
    }
}

/// The volumes that a pod may write to, and that may be older than it is.
pub(crate) fn lasting_volumes(pod: &Pod) -> Vec<PodVolume> {
    let mounts = || pod.all_containers().flat_map(|container| container.volume_mounts.iter().flatten());
    let devices = || pod.all_containers().flat_map(|container| container.volume_devices.iter().flatten());
    let is_written = |name: &str| {
        mounts().any(|mount| mount.name == name && mount.read_only != Some(true)) || devices().any(|it| it.name == name)
    };
    let mut volumes = PodSummary::new(pod).volumes;
    volumes.retain(|volume| !volume.is_private() && !volume.source.read_only && is_written(&volume.name));
    volumes
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::kinds::DEPLOYMENTS;

    fn pod(name: &str, uid: &str, second: i64) -> Pod {
        let owner = json!({"apiVersion": "v1", "kind": "Owner", "name": "db", "uid": "owner"});
        let created = Timestamp::from_second(second).unwrap();
        from_value(
            json!({"metadata": {"name": name, "uid": uid, "creationTimestamp": created, "ownerReferences": [owner]}}),
        )
        .unwrap()
    }

    fn target(pod: Option<&str>, controller: &str) -> Target {
        let controller = Workload::new(controller, &json!({"spec": {"selector": {}}}), &[]);
        let since = Timestamp::from_second(100).unwrap();
        Target { pod: pod.map(str::to_owned), controller: controller.map(|it| (it, since)), ..Target::default() }
    }

    #[test]
    fn only_a_pod_of_this_restore_or_of_its_controller_is_found() {
        let (own, old, new) = ([pod("db-0", "own", 99)], [pod("db-0", "old", 99)], [pod("db-0", "new", 100)]);
        assert_eq!(target(Some("own"), "").find("db-0", &own), Found::New(&own[0]));
        assert_eq!(target(Some("own"), "").find("db-0", &new), Found::Never);
        assert_eq!(target(Some("own"), STATEFUL_SETS).find("db-0", &new), Found::New(&new[0]));
        assert_eq!(target(None, STATEFUL_SETS).find("db-0", &old), Found::Old);
        assert_eq!(target(None, STATEFUL_SETS).find("db-1", &new), Found::NotYet);
        assert_eq!(target(None, DEPLOYMENTS).find("db-xyz", &new), Found::New(&new[0]));
        assert_eq!(Target { has_siblings: true, ..target(None, DEPLOYMENTS) }.find("db-xyz", &new), Found::Never);
    }

    #[test]
    fn volumes_that_are_private_or_only_read_hold_no_old_data() {
        let volumes = json!([
            {"name": "pvc", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "host", "hostPath": {"path": "/db"}},
            {"name": "read", "hostPath": {"path": "/etc"}}, {"name": "own", "emptyDir": {}}, {"name": "key", "secret": {}},
        ]);
        let mounts =
            ["pvc", "host", "read", "own", "key"].map(|name| json!({"name": name, "readOnly": name == "read"}));
        let pod = from_value(json!({"spec": {"volumes": volumes, "containers": [{"volumeMounts": mounts}]}})).unwrap();
        assert_eq!(Vec::from_iter(lasting_volumes(&pod).into_iter().map(|volume| volume.name)), ["pvc", "host"]);
    }
}
