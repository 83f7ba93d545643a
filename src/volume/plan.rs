//! Decides how each volume is saved, and which pods must pause together. Nothing here touches a cluster.

use std::collections::BTreeMap;

use serde_json::Value;

use super::mount::{Pod, PodVolume};
use super::policy::{Action, Policies};
use crate::api::BackupSpec;
use crate::json::text;

const NO_EPHEMERAL_SNAPSHOT: &str = "an ephemeral volume gets no snapshot; use --default-volumes-to-fs-backup";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Method {
    Copy,
    /// When nobody `demanded` it, a cluster that cannot take snapshots only earns a warning.
    Snapshot {
        demanded: bool,
    },
    /// The user said so, or there is nothing to save.
    Skip(&'static str),
    /// There is data, and nothing chose a method for it.
    Unsaved(&'static str),
    /// What the user chose cannot be done.
    Impossible(&'static str),
}

#[derive(Default)]
pub(super) struct Rules {
    pub(super) policies: Policies,
    pub(super) copy_by_default: bool,
    pub(super) snapshots: Option<bool>,
}

impl Rules {
    pub(super) fn new(spec: &BackupSpec, policies: Policies) -> Self {
        let copy_by_default = spec.default_volumes_to_fs_backup.or(spec.default_volumes_to_restic) == Some(true);
        let snapshots = spec.snapshot_volumes.or(spec.snapshot_move_data.filter(|moved| *moved));
        Self { policies, copy_by_default, snapshots }
    }

    /// `volume` is null while the claim is unbound. `uses` are the places where saved pods name it.
    pub(super) fn for_claim(&self, claim: &Value, volume: &Value, uses: &[&PodVolume]) -> Method {
        self.choose(claim, volume, uses, volume["spec"]["csi"].is_object())
    }

    /// Whether the claim would get a snapshot, if something could take one.
    pub(super) fn wants_snapshot(&self, claim: &Value, volume: &Value, uses: &[&PodVolume]) -> bool {
        matches!(self.choose(claim, volume, uses, true), Method::Snapshot { .. })
    }

    fn choose(&self, claim: &Value, volume: &Value, uses: &[&PodVolume], csi: bool) -> Method {
        if text(claim, "status/phase") == "Lost" {
            return Method::Unsaved("it has lost its volume");
        }
        if volume.is_null() {
            return Method::Skip("it is not bound, so it holds no data");
        }
        let block = claim["spec"]["volumeMode"] == "Block";
        let opted_in = uses.iter().any(|usage| usage.opted_in && !usage.opted_out);
        let opted_out = uses.iter().any(|usage| usage.opted_out);
        let copy = if block { Method::Impossible("a raw block volume has no files to copy") } else { Method::Copy };
        let method = match self.policies.action(&volume["spec"], claim) {
            Some(Action::Skip) => Method::Skip("a volume policy skips it"),
            Some(Action::FsBackup) => copy,
            Some(Action::Snapshot) if csi => Method::Snapshot { demanded: true },
            Some(Action::Snapshot) => {
                Method::Impossible("a volume policy asks for a snapshot, but it is no CSI volume")
            }
            None if opted_in || (self.copy_by_default && !opted_out && !block) => copy,
            None if csi && self.snapshots != Some(false) => Method::Snapshot { demanded: self.snapshots.is_some() },
            None if opted_out => Method::Skip("its pod opts it out"),
            None if block => Method::Unsaved("a raw block volume can only be saved as a CSI snapshot"),
            None => Method::Unsaved(
                "no file copy or snapshot applies to it; use --default-volumes-to-fs-backup, or name it in the \
                 pod annotation backup.ark.heptio.com/backup-volumes",
            ),
        };
        // The snapshot controller takes no snapshot of a claim that is being deleted.
        let is_deleted = !claim["metadata"]["deletionTimestamp"].is_null();
        if is_deleted && csi && !block && matches!(method, Method::Snapshot { .. }) { Method::Copy } else { method }
    }

    /// A generic ephemeral volume is judged by its claim, but only a file copy can bring it back with its pod.
    pub(super) fn for_ephemeral(&self, pod: &Pod, usage: &PodVolume, claim: &Value, volume: &Value) -> Method {
        match self.for_claim(claim, volume, &[usage]) {
            _ if pod.finished() => Method::Skip("its pod has finished"),
            Method::Copy if !(pod.running() && usage.mounted) => Method::Unsaved("no running container mounts it"),
            Method::Snapshot { demanded: true } => Method::Impossible(NO_EPHEMERAL_SNAPSHOT),
            Method::Snapshot { demanded: false } => Method::Unsaved(NO_EPHEMERAL_SNAPSHOT),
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
        let by_default = action == Some(Action::FsBackup) || (self.copy_by_default && !volume.opted_out);
        let usable = pod.running() && volume.mounted;
        match (named, by_default) {
            (false, false) => None,
            _ if volume.is_private() && usable => Some(Method::Copy),
            (true, _) if !volume.is_private() => {
                Some(Method::Impossible("only claims and emptyDir volumes can be copied"))
            }
            (true, _) if pod.finished() => Some(Method::Skip("its pod has finished")),
            (true, _) => Some(Method::Unsaved("no running container mounts it")),
            _ if ["nfs", "iscsi", "fc"].iter().any(|kind| volume.source[kind].is_object()) => {
                Some(Method::Unsaved("only claims and emptyDir volumes can be copied; put it behind a claim"))
            }
            _ => None,
        }
    }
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

    #[test]
    fn a_policy_beats_a_file_copy_which_beats_a_snapshot() {
        let pod = pod(
            json!({"backup.velero.io/backup-volumes": " in ,", "backup.ark.heptio.com/backup-volumes-excludes": "out"}),
            claims(&["in", "out", "plain"]),
        );
        let (csi, local) = (json!({"spec": {"csi": {}}}), json!({"spec": {"local": {}}}));
        let method = |rules: &Rules, volume, index: usize| rules.for_claim(&json!({}), volume, &[&pod.volumes[index]]);
        let opt_in = Rules::default();
        assert_eq!(method(&opt_in, &csi, 0), Method::Copy);
        assert_eq!(method(&opt_in, &csi, 2), Method::Snapshot { demanded: false });
        assert!(matches!(method(&opt_in, &local, 2), Method::Unsaved(_)));
        let opt_out = Rules { copy_by_default: true, ..Rules::default() };
        assert_eq!(method(&opt_out, &csi, 2), Method::Copy);
        assert_eq!(method(&opt_out, &csi, 1), Method::Snapshot { demanded: false });
        assert!(matches!(method(&opt_out, &local, 1), Method::Skip(_)));
        let policies = parse("[{action: {type: snapshot}}]").unwrap();
        let ruled = Rules { policies, snapshots: Some(false), ..Rules::default() };
        assert_eq!(method(&ruled, &csi, 0), Method::Snapshot { demanded: true });
        assert!(matches!(method(&ruled, &local, 0), Method::Impossible(_)));
        let block = json!({"spec": {"volumeMode": "Block"}});
        assert!(matches!(opt_in.for_claim(&block, &csi, &[&pod.volumes[0]]), Method::Impossible(_)));
    }

    #[test]
    fn a_named_volume_is_never_passed_over_in_silence() {
        let volumes = json!([
            {"name": "cache", "emptyDir": {}}, {"name": "host", "hostPath": {}}, {"name": "logs", "hostPath": {}},
            {"name": "token", "projected": {}},
        ]);
        let pod = pod(json!({"backup.velero.io/backup-volumes": "host,typo"}), volumes);
        let rules = Rules { copy_by_default: true, ..Rules::default() };
        let methods: Vec<_> = pod.volumes.iter().map(|volume| rules.for_pod_volume(&pod, volume)).collect();
        assert!(matches!(methods[..], [Some(Method::Copy), Some(Method::Impossible(_)), None]));
        assert_eq!(pod.unknown_volumes, ["typo"]);
    }

    #[test]
    fn an_ephemeral_volume_is_judged_by_its_claim_and_never_dropped_in_silence() {
        let pod = pod(json!({}), json!([{"name": "scratch", "ephemeral": {}}]));
        let disk = json!({"spec": {"csi": {}, "capacity": {"storage": "5Gi"}}});
        let method = |rules: Rules| rules.for_ephemeral(&pod, &pod.volumes[0], &json!({}), &disk);
        assert!(matches!(method(Rules::default()), Method::Unsaved(_)));
        let policies = parse("[{conditions: {capacity: '1Gi,'}, action: {type: fs-backup}}]").unwrap();
        assert_eq!(method(Rules { policies, ..Rules::default() }), Method::Copy);
    }

    #[test]
    fn pods_joined_by_any_chain_of_claims_form_one_block() {
        let pods = [&["a"][..], &["b"], &["c"], &["b", "a"], &[]].map(|names| pod(json!({}), claims(names)));
        assert_eq!(blocks(&pods), [0, 0, 2, 0, 4]);
    }
}
