//! The order of precedence among policies, annotations, flags and defaults. Nothing here touches a cluster.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::policy::{Action, Policies};
use crate::api::BackupSpec;
use crate::volume::workload::{PodSummary, PodVolume, PvcExt, PvcPhase, VolumeSource, VolumeType};

/// How a volume is saved. Each comes with its reason.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Copy(&'static str),
    Snapshot(&'static str),
    /// A snapshot whose files are then copied to the storage location.
    MovedSnapshot(&'static str),
    /// A plugin's snapshot, which cannot be moved, and a copy of the live volume's files.
    SnapshotAndCopy(&'static str),
    /// The user said so, or there is nothing to save.
    Skip(&'static str),
    /// Its data is out of anybody's reach.
    Unsaved(&'static str),
    /// It has data that is wanted, and cannot be saved.
    Impossible(&'static str),
}

/// What can take a snapshot of a PVC's volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Snapshotter {
    None,
    Csi,
    Plugin,
}

#[derive(Default)]
pub(crate) struct Rules {
    pub policies: Policies,
    copy_all: Option<bool>,
    snapshots: Option<bool>,
    move_data: Option<bool>,
}

impl Rules {
    pub fn new(spec: &BackupSpec, policies: Policies) -> Self {
        let copy_all = spec.default_volumes_to_fs_backup.or(spec.default_volumes_to_restic);
        let snapshots = spec.snapshot_volumes.or(spec.snapshot_move_data.filter(|moved| *moved));
        Self { policies, copy_all, snapshots, move_data: spec.snapshot_move_data }
    }

    /// Whether the PVC would get a snapshot, if something could take one.
    pub fn wants_snapshot(&self, pvc: &PersistentVolumeClaim, pv: Option<&VolumeSource>, uses: &[&PodVolume]) -> bool {
        matches!(
            self.for_pvc(pvc, pv, uses, Snapshotter::Plugin),
            Method::Snapshot(_) | Method::MovedSnapshot(_) | Method::SnapshotAndCopy(_)
        )
    }

    /// `pv` is `None` while the PVC is unbound. `uses` are the volumes of saved pods that name it.
    pub fn for_pvc(
        &self,
        pvc: &PersistentVolumeClaim,
        pv: Option<&VolumeSource>,
        uses: &[&PodVolume],
        by: Snapshotter,
    ) -> Method {
        if pvc.phase() == Some(PvcPhase::Lost) {
            return Method::Unsaved("it has lost its volume");
        }
        let Some(pv) = pv else { return Method::Skip("it is not bound, so it holds no data") };
        let opted_in = uses.iter().any(|usage| usage.opted_in && !usage.opted_out);
        // The annotation speaks for its own pod. A log shipper's must not cost a database its backup.
        let opted_out = !uses.is_empty() && uses.iter().all(|usage| usage.opted_out);
        // A device that is in use can be copied only from a snapshot, so it is copied as it is only if it gets none.
        let prefers_snapshot = pvc.is_block() && by != Snapshotter::None && self.snapshots != Some(false);
        // Only a CSI snapshot can be moved, and an excluded volume's files are copied only on demand.
        let moves = self.move_data.unwrap_or(by == Snapshotter::Csi && !opted_out);
        let snapshot = |why| match by {
            // The snapshot controller ignores such a PVC.
            Snapshotter::Csi if pvc.is_being_deleted() => {
                Method::Copy("it is being deleted, so it can have no snapshot")
            }
            _ if moves => Method::MovedSnapshot(why),
            _ => Method::Snapshot(why),
        };
        let allows_copy = !opted_out && self.move_data != Some(false) && self.copy_all != Some(false);
        let is_demanded = self.snapshots == Some(true) && pv.is(VolumeType::Csi);
        match (self.policies.action(pv, Some(pvc)), by) {
            (Some(Action::Skip), _) => Method::Skip("a volume policy skips it"),
            (Some(Action::FsBackup), _) => Method::Copy("a volume policy asks for it"),
            (Some(Action::Snapshot), Snapshotter::None) => {
                Method::Impossible("a volume policy asks for a snapshot, but no VolumeSnapshotClass serves it")
            }
            (Some(Action::Snapshot), _) => snapshot("a volume policy asks for it"),
            _ if opted_in => Method::Copy("its pod opts it in"),
            _ if self.copy_all == Some(true) && !opted_out && !prefers_snapshot => {
                Method::Copy("--default-volumes-to-fs-backup is set")
            }
            _ if self.snapshots == Some(false) && !opted_out => Method::Skip("--snapshot-volumes=false is set"),
            (_, Snapshotter::Csi) if self.snapshots != Some(false) && opted_out && self.move_data.is_none() => {
                snapshot("its driver has a VolumeSnapshotClass, and its pod opts it out of having the data moved")
            }
            (_, Snapshotter::Csi) if self.snapshots != Some(false) => snapshot("its driver has a VolumeSnapshotClass"),
            (_, Snapshotter::Plugin) if self.snapshots != Some(false) && allows_copy => {
                Method::SnapshotAndCopy("a snapshot location serves it, and its disk snapshot cannot be moved")
            }
            (_, Snapshotter::Plugin) if self.snapshots != Some(false) => snapshot("a snapshot location serves it"),
            _ if is_demanded && (opted_out || self.copy_all == Some(false)) => Method::Impossible(
                "its driver has no VolumeSnapshotClass; add one, or use --default-volumes-to-fs-backup",
            ),
            _ if opted_out => Method::Skip("its pod opts it out"),
            _ if self.copy_all == Some(false) => {
                Method::Skip("no VolumeSnapshotClass serves it, and --default-volumes-to-fs-backup=false is set")
            }
            _ => Method::Copy("no VolumeSnapshotClass serves it"),
        }
    }

    /// A generic ephemeral volume is judged by its PVC, but only a file copy can bring it back with its pod.
    pub fn for_ephemeral(
        &self,
        pod: &PodSummary,
        usage: &PodVolume,
        pvc: &PersistentVolumeClaim,
        pv: Option<&VolumeSource>,
    ) -> Method {
        match self.for_pvc(pvc, pv, &[usage], Snapshotter::None) {
            _ if pod.phase.is_finished() => Method::Skip("its pod has finished"),
            Method::Copy(_) | Method::Impossible(_) if pvc.is_block() => Method::Impossible(
                "a raw block volume cannot be restored with its pod; give it a PVC of its own, or skip it with a volume policy",
            ),
            Method::Impossible(_) => Method::Impossible(
                "an ephemeral volume gets no snapshot; have its files copied, or skip it with a volume policy",
            ),
            method => method,
        }
    }

    /// For a volume that no PVC stands behind. `None` means that it is of no concern to a backup.
    pub fn for_pod_volume(&self, pod: &PodSummary, volume: &PodVolume) -> Option<Method> {
        let action = self.policies.action(&volume.source, None);
        if action == Some(Action::Skip) {
            return None;
        }
        let named = volume.opted_in && !volume.opted_out;
        let by_default = action == Some(Action::FsBackup) || (self.copy_all == Some(true) && !volume.opted_out);
        let usable = pod.is_running() && volume.mounted;
        let has_files = volume.is_private() || volume.is_inline_share();
        match (named, by_default) {
            (false, false) => None,
            _ if has_files && usable => Some(Method::Copy("it was asked for")),
            (true, _) if !has_files => {
                Some(Method::Impossible("only PVCs, and emptyDir and writable NFS and CSI volumes, can be copied"))
            }
            (true, _) if pod.phase.is_finished() => Some(Method::Skip("its pod has finished")),
            (true, _) => Some(Method::Unsaved("no running container mounts it")),
            _ if volume.source.is_any(&[VolumeType::Iscsi, VolumeType::Fc]) => {
                Some(Method::Unsaved("an iSCSI or Fibre Channel disk can be copied only behind a PVC"))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::super::policy::tests::parse;
    use super::*;

    fn pod(annotations: Value, volumes: Value) -> PodSummary {
        let mounts: Vec<_> = volumes.as_array().unwrap().iter().map(|volume| json!({"name": volume["name"]})).collect();
        PodSummary::new(
            &from_value(json!({
                "metadata": {"name": "p", "annotations": annotations},
                "spec": {"volumes": volumes, "containers": [{"volumeMounts": mounts}]},
                "status": {"phase": "Running"},
            }))
            .unwrap(),
        )
    }

    fn pvcs(names: &[&str]) -> Value {
        names.iter().map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}})).collect()
    }

    fn csi_volume() -> VolumeSource {
        VolumeSource { kind: Some(VolumeType::Csi), capacity: 5 << 30, ..VolumeSource::default() }
    }

    fn rules(spec: Value, policies: &str) -> Rules {
        Rules::new(&serde_json::from_value(spec).unwrap(), parse(policies).unwrap())
    }

    #[test]
    fn every_pvc_is_saved_to_the_location_unless_somebody_says_no() {
        let pod = pod(
            json!({"backup.velero.io/backup-volumes": " in ,", "backup.ark.heptio.com/backup-volumes-excludes": "out"}),
            pvcs(&["plain", "in", "out"]),
        );
        let (skip, snapshot) = ("[{action: {type: skip}}]", "[{action: {type: snapshot}}]");
        // For a plain PVC, one that is opted in and one that is opted out: with a class, and without.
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
            let (rules, disk) = (rules(spec.clone(), policies), csi_volume());
            let cases = [Snapshotter::Csi, Snapshotter::None]
                .into_iter()
                .flat_map(|by| pod.volumes.iter().map(move |it| (by, it)));
            let methods =
                cases.map(|(by, usage)| format!("{:?}", rules.for_pvc(&Default::default(), Some(&disk), &[usage], by)));
            let names: Vec<_> = methods.map(|method| method.split('(').next().unwrap().to_owned()).collect();
            assert_eq!(names.join(" "), expected, "{spec} {policies}");
        }
    }

    #[test]
    fn a_shared_pvc_is_left_out_only_if_all_of_its_pods_exclude_it() {
        let pod = pod(json!({"backup.velero.io/backup-volumes-excludes": "out"}), pvcs(&["plain", "out"]));
        let (plain, out) = (&pod.volumes[0], &pod.volumes[1]);
        let method = |uses: &[_], by| Rules::default().for_pvc(&Default::default(), Some(&csi_volume()), uses, by);
        assert!(matches!(method(&[out, plain], Snapshotter::None), Method::Copy(_)));
        assert!(matches!(method(&[out, plain], Snapshotter::Csi), Method::MovedSnapshot(_)));
        assert!(matches!(method(&[out, out], Snapshotter::None), Method::Skip(_)));
        assert!(matches!(method(&[out, out], Snapshotter::Csi), Method::Snapshot(why) if why.contains("opts it out")));
    }

    #[test]
    fn a_raw_block_volume_is_copied_from_a_snapshot_where_there_is_one() {
        let block = from_value(json!({"spec": {"volumeMode": "Block"}})).unwrap();
        let method = |spec: &Value, by| rules(spec.clone(), "[]").for_pvc(&block, Some(&csi_volume()), &[], by);
        for spec in [json!({}), json!({"defaultVolumesToFsBackup": true})] {
            assert!(matches!(method(&spec, Snapshotter::Csi), Method::MovedSnapshot(_)));
            assert!(matches!(method(&spec, Snapshotter::None), Method::Copy(_)));
        }
        let no_snapshots = json!({"defaultVolumesToFsBackup": true, "snapshotVolumes": false});
        assert!(matches!(method(&no_snapshots, Snapshotter::Csi), Method::Copy(_)));
        let pod = pod(json!({}), json!([{"name": "scratch", "ephemeral": {}}]));
        let ephemeral = Rules::default().for_ephemeral(&pod, &pod.volumes[0], &block, Some(&csi_volume()));
        assert!(matches!(ephemeral, Method::Impossible(_)));
    }

    #[test]
    fn a_disk_snapshot_comes_with_a_file_copy_unless_somebody_says_no() {
        let pod = pod(json!({"backup.velero.io/backup-volumes-excludes": "out"}), pvcs(&["plain", "out"]));
        let method = |spec: Value, policies: &str, volume: usize| {
            let uses = [&pod.volumes[volume]];
            rules(spec, policies).for_pvc(&Default::default(), Some(&csi_volume()), &uses, Snapshotter::Plugin)
        };
        for spec in [json!({}), json!({"snapshotMoveData": true})] {
            assert!(matches!(method(spec, "[]", 0), Method::SnapshotAndCopy(_)));
        }
        for snapshot_only in [
            method(json!({"snapshotMoveData": false}), "[]", 0),
            method(json!({"defaultVolumesToFsBackup": false}), "[]", 0),
            method(json!({}), "[]", 1),
            method(json!({}), "[{action: {type: snapshot}}]", 0),
        ] {
            assert!(matches!(snapshot_only, Method::Snapshot(_)), "{snapshot_only:?}");
        }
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
    fn an_ephemeral_volume_is_judged_by_its_pvc_and_never_dropped_in_silence() {
        let pod = pod(json!({}), json!([{"name": "scratch", "ephemeral": {}}]));
        let disk = csi_volume();
        let method = |rules: Rules| rules.for_ephemeral(&pod, &pod.volumes[0], &Default::default(), Some(&disk));
        assert!(matches!(method(Rules::default()), Method::Copy(_)));
        let policies = "[{conditions: {capacity: '1Gi,'}, action: {type: snapshot}}]";
        assert!(matches!(method(rules(json!({}), policies)), Method::Impossible(_)));
    }
}
