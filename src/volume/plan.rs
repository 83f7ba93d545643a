//! Decides how each volume is saved, and which pods must pause together. Nothing here touches a cluster.

use std::collections::BTreeMap;

use serde_json::Value;

use super::mount::{Pod, PodVolume};
use super::policy::{Action, Policies};
use crate::api::BackupSpec;
use crate::json::{at, list, text};

/// How a volume is saved. Each comes with its reason.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Method {
    Copy(&'static str),
    Snapshot(&'static str),
    /// A snapshot whose files are then copied to the storage location.
    MovedSnapshot(&'static str),
    /// The user said so, or there is nothing to save.
    Skip(&'static str),
    /// Its data is out of anybody's reach.
    Unsaved(&'static str),
    /// It has data that is wanted, and cannot be saved.
    Impossible(&'static str),
}

/// What can take a snapshot of a claim's volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Snapshotter {
    None,
    Csi,
    Plugin,
}

#[derive(Default)]
pub(super) struct Rules {
    pub(super) policies: Policies,
    copy_all: Option<bool>,
    snapshots: Option<bool>,
    move_data: Option<bool>,
}

impl Rules {
    pub(super) fn new(spec: &BackupSpec, policies: Policies) -> Self {
        let copy_all = spec.default_volumes_to_fs_backup.or(spec.default_volumes_to_restic);
        let snapshots = spec.snapshot_volumes.or(spec.snapshot_move_data.filter(|moved| *moved));
        Self { policies, copy_all, snapshots, move_data: spec.snapshot_move_data }
    }

    /// Whether the claim would get a snapshot, if something could take one.
    pub(super) fn wants_snapshot(&self, claim: &Value, volume: &Value, uses: &[&PodVolume]) -> bool {
        matches!(
            self.for_claim(claim, volume, uses, Snapshotter::Plugin),
            Method::Snapshot(_) | Method::MovedSnapshot(_)
        )
    }

    /// `volume` is null while the claim is unbound. `uses` are the places where saved pods name it.
    pub(super) fn for_claim(&self, claim: &Value, volume: &Value, uses: &[&PodVolume], by: Snapshotter) -> Method {
        if text(claim, "status/phase") == "Lost" {
            return Method::Unsaved("it has lost its volume");
        }
        if volume.is_null() {
            return Method::Skip("it is not bound, so it holds no data");
        }
        let block = claim["spec"]["volumeMode"] == "Block";
        let opted_in = uses.iter().any(|usage| usage.opted_in && !usage.opted_out);
        let opted_out = uses.iter().any(|usage| usage.opted_out);
        let copy = |why| match block {
            true => Method::Impossible(
                "a raw block volume has no files to copy; give its driver a VolumeSnapshotClass, or skip it with a volume policy",
            ),
            false => Method::Copy(why),
        };
        // Only a CSI snapshot can be moved, and an excluded volume's files are copied only on demand.
        let moves = self.move_data.unwrap_or(by == Snapshotter::Csi && !opted_out);
        let snapshot = |why| match by {
            // The snapshot controller passes such a claim over.
            Snapshotter::Csi if !block && !claim["metadata"]["deletionTimestamp"].is_null() => {
                Method::Copy("it is being deleted, so it can have no snapshot")
            }
            _ if moves => Method::MovedSnapshot(why),
            _ => Method::Snapshot(why),
        };
        let is_demanded = self.snapshots == Some(true) && volume["spec"]["csi"].is_object();
        match (self.policies.action(&volume["spec"], claim), by) {
            (Some(Action::Skip), _) => Method::Skip("a volume policy skips it"),
            (Some(Action::FsBackup), _) => copy("a volume policy asks for it"),
            (Some(Action::Snapshot), Snapshotter::None) => {
                Method::Impossible("a volume policy asks for a snapshot, but no VolumeSnapshotClass serves it")
            }
            (Some(Action::Snapshot), _) => snapshot("a volume policy asks for it"),
            _ if opted_in => copy("its pod opts it in"),
            _ if self.copy_all == Some(true) && !opted_out && !block => copy("--default-volumes-to-fs-backup is set"),
            _ if self.snapshots == Some(false) && !opted_out => Method::Skip("--snapshot-volumes=false is set"),
            (_, Snapshotter::Csi) if self.snapshots != Some(false) => snapshot("its driver has a VolumeSnapshotClass"),
            (_, Snapshotter::Plugin) if self.snapshots != Some(false) => snapshot("a snapshot location serves it"),
            _ if is_demanded && (opted_out || self.copy_all == Some(false)) => Method::Impossible(
                "its driver has no VolumeSnapshotClass; add one, or use --default-volumes-to-fs-backup",
            ),
            _ if opted_out => Method::Skip("its pod opts it out"),
            _ if self.copy_all == Some(false) => {
                Method::Skip("no VolumeSnapshotClass serves it, and --default-volumes-to-fs-backup=false is set")
            }
            _ => copy("no VolumeSnapshotClass serves it"),
        }
    }

    /// A generic ephemeral volume is judged by its claim, but only a file copy can bring it back with its pod.
    pub(super) fn for_ephemeral(&self, pod: &Pod, usage: &PodVolume, claim: &Value, volume: &Value) -> Method {
        match self.for_claim(claim, volume, &[usage], Snapshotter::None) {
            _ if pod.finished() => Method::Skip("its pod has finished"),
            Method::Copy(_) if !(pod.running() && usage.mounted) => Method::Unsaved("no running container mounts it"),
            Method::Impossible(_) => Method::Impossible(
                "an ephemeral volume gets no snapshot; have its files copied, or skip it with a volume policy",
            ),
            method => method,
        }
    }

    /// For a volume that no claim stands behind. `None` means that it is of no concern to a backup.
    pub(super) fn for_pod_volume(&self, pod: &Pod, volume: &PodVolume) -> Option<Method> {
        let action = self.policies.action(&volume.source, &Value::Null);
        if action == Some(Action::Skip) {
            return None;
        }
        let named = volume.opted_in && !volume.opted_out;
        let by_default = action == Some(Action::FsBackup) || (self.copy_all == Some(true) && !volume.opted_out);
        let usable = pod.running() && volume.mounted;
        let has_files = volume.is_private() || volume.is_inline_share();
        match (named, by_default) {
            (false, false) => None,
            _ if has_files && usable => Some(Method::Copy("it was asked for")),
            (true, _) if !has_files => {
                Some(Method::Impossible("only claims, and emptyDir and writable NFS and CSI volumes, can be copied"))
            }
            (true, _) if pod.finished() => Some(Method::Skip("its pod has finished")),
            (true, _) => Some(Method::Unsaved("no running container mounts it")),
            _ if ["iscsi", "fc"].iter().any(|kind| volume.source[kind].is_object()) => {
                Some(Method::Unsaved("an iSCSI or Fibre Channel disk can be copied only behind a claim"))
            }
            _ => None,
        }
    }
}

/// What names the files behind a volume, where several volumes may lead to the same.
pub(super) fn disk_identity(volume: &Value) -> Option<String> {
    let spec = &volume["spec"];
    // The same path on two nodes is two folders.
    let names_one_host = |rule: &Value| {
        rule["key"] == "kubernetes.io/hostname" && rule["operator"] == "In" && list(rule, "values").len() == 1
    };
    let terms = list(spec, "nodeAffinity/required/nodeSelectorTerms");
    let is_on_a_node = matches!(terms, [term] if list(term, "matchExpressions").iter().any(names_one_host));
    let parts = match () {
        () if spec["nfs"].is_object() => ["nfs/server", "nfs/path", "nfs/path"],
        () if spec["csi"].is_object() => ["csi/driver", "csi/volumeHandle", "csi/volumeAttributes"],
        () if is_on_a_node && (spec["local"].is_object() || spec["hostPath"].is_object()) => {
            ["local/path", "hostPath/path", "nodeAffinity"]
        }
        () => return None,
    };
    Some(parts.map(|path| at(spec, path).to_string()).join(" "))
}

/// Numbers the pods' blocks. Pods that share a claim are in one, which bears the index of its first pod.
pub(super) fn blocks(pods: &[Pod]) -> Vec<usize> {
    fn root(parents: &mut [usize], mut at: usize) -> usize {
        while parents[at] != at {
            parents[at] = parents[parents[at]];
            at = parents[at];
        }
        at
    }
    let mut parents: Vec<_> = (0..pods.len()).collect();
    let mut first_user = BTreeMap::new();
    for (index, pod) in pods.iter().enumerate() {
        for claim in pod.volumes.iter().filter_map(|volume| volume.claim.as_ref()) {
            let first = *first_user.entry((&pod.namespace, claim)).or_insert(index);
            let (a, b) = (root(&mut parents, first), root(&mut parents, index));
            parents[a.max(b)] = a.min(b);
        }
    }
    (0..pods.len()).map(|index| root(&mut parents, index)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::policy::tests::parse;
    use super::*;

    fn pod(annotations: Value, volumes: Value) -> Pod {
        let mounts: Vec<_> = volumes.as_array().unwrap().iter().map(|volume| json!({"name": volume["name"]})).collect();
        Pod::new(&json!({
            "metadata": {"name": "p", "annotations": annotations},
            "spec": {"volumes": volumes, "containers": [{"volumeMounts": mounts}]},
            "status": {"phase": "Running"},
        }))
    }

    fn claims(names: &[&str]) -> Value {
        names.iter().map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}})).collect()
    }

    fn rules(spec: Value, policies: &str) -> Rules {
        Rules::new(&serde_json::from_value(spec).unwrap(), parse(policies).unwrap())
    }

    #[test]
    fn every_claim_is_saved_to_the_location_unless_somebody_says_no() {
        let pod = pod(
            json!({"backup.velero.io/backup-volumes": " in ,", "backup.ark.heptio.com/backup-volumes-excludes": "out"}),
            claims(&["plain", "in", "out"]),
        );
        let (skip, snapshot) = ("[{action: {type: skip}}]", "[{action: {type: snapshot}}]");
        // For a plain claim, one that is opted in and one that is opted out: with a class, and without.
        for (spec, policies, expected) in [
            (json!({}), "[]", "MovedSnapshot Copy Snapshot Copy Copy Skip"),
            (json!({"snapshotMoveData": false}), "[]", "Snapshot Copy Snapshot Copy Copy Skip"),
            (json!({"snapshotMoveData": true}), "[]", "MovedSnapshot Copy MovedSnapshot Copy Copy Impossible"),
            (json!({"snapshotVolumes": false}), "[]", "Skip Copy Skip Skip Copy Skip"),
            (json!({"defaultVolumesToFsBackup": false}), "[]", "MovedSnapshot Copy Snapshot Skip Copy Skip"),
            (json!({"defaultVolumesToFsBackup": true}), "[]", "Copy Copy Snapshot Copy Copy Skip"),
            (
                json!({"defaultVolumesToFsBackup": true, "snapshotVolumes": false}),
                "[]",
                "Copy Copy Skip Copy Copy Skip",
            ),
            (json!({}), skip, "Skip Skip Skip Skip Skip Skip"),
            (
                json!({"snapshotVolumes": false}),
                snapshot,
                "MovedSnapshot MovedSnapshot Snapshot Impossible Impossible Impossible",
            ),
        ] {
            let (rules, disk) = (rules(spec.clone(), policies), json!({"spec": {"csi": {}}}));
            let cases = [Snapshotter::Csi, Snapshotter::None]
                .into_iter()
                .flat_map(|by| pod.volumes.iter().map(move |it| (by, it)));
            let methods = cases.map(|(by, usage)| format!("{:?}", rules.for_claim(&json!({}), &disk, &[usage], by)));
            let names: Vec<_> = methods.map(|method| method.split('(').next().unwrap().to_owned()).collect();
            assert_eq!(names.join(" "), expected, "{spec} {policies}");
        }
        let block =
            Rules::default().for_claim(&json!({"spec": {"volumeMode": "Block"}}), &json!({}), &[], Snapshotter::None);
        assert!(matches!(block, Method::Impossible(_)));
    }

    #[test]
    fn a_named_volume_is_never_passed_over_in_silence() {
        let volumes = json!([
            {"name": "cache", "emptyDir": {}}, {"name": "host", "hostPath": {}}, {"name": "logs", "hostPath": {}},
            {"name": "token", "projected": {}},
        ]);
        let pod = pod(json!({"backup.velero.io/backup-volumes": "host,typo"}), volumes);
        let rules = rules(json!({"defaultVolumesToFsBackup": true}), "[]");
        let methods: Vec<_> = pod.volumes.iter().map(|volume| rules.for_pod_volume(&pod, volume)).collect();
        assert!(matches!(methods[..], [Some(Method::Copy(_)), Some(Method::Impossible(_)), None]));
        assert_eq!(
            Rules::default().for_pod_volume(&pod, &pod.volumes[0]),
            None,
            "an emptyDir is saved only on request"
        );
        assert_eq!(pod.unknown_volumes, ["typo"]);
    }

    #[test]
    fn an_ephemeral_volume_is_judged_by_its_claim_and_never_dropped_in_silence() {
        let pod = pod(json!({}), json!([{"name": "scratch", "ephemeral": {}}]));
        let disk = json!({"spec": {"csi": {}, "capacity": {"storage": "5Gi"}}});
        let method = |rules: Rules| rules.for_ephemeral(&pod, &pod.volumes[0], &json!({}), &disk);
        assert!(matches!(method(Rules::default()), Method::Copy(_)));
        let policies = "[{conditions: {capacity: '1Gi,'}, action: {type: snapshot}}]";
        assert!(matches!(method(rules(json!({}), policies)), Method::Impossible(_)));
    }

    #[test]
    fn a_path_names_a_disk_only_on_one_node() {
        let on = |hosts: Value| {
            let term =
                json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]});
            disk_identity(
                &json!({"spec": {"local": {"path": "/mnt"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}),
            )
        };
        assert_eq!(on(json!(["a", "b"])), None);
        assert!(on(json!(["a"])).is_some() && on(json!(["a"])) != on(json!(["b"])));
    }

    #[test]
    fn pods_joined_by_any_chain_of_claims_form_one_block() {
        let pods = [&["a"][..], &["b"], &["c"], &["b", "a"], &[]].map(|names| pod(json!({}), claims(names)));
        assert_eq!(blocks(&pods), [0, 0, 2, 0, 4]);
    }
}
