//! The init container that holds a restored pod back while its `emptyDir` volumes are filled.
//!
//! It watches one of the pod's own annotations through the downward API. So nothing is left in the user's volume,
//! a restarted sandbox does not wait again, and `kubectl annotate` can open the gate by hand.

use anyhow::Result;
use serde_json::{Value, json};

use super::helper::{self, SIGNAL_FILE, SIGNAL_FOLDER};
use super::limit_range::Bounds;
use super::objects::Objects;
use crate::json::{annotation, label, list, remove, set, text};

/// Annotation: any value opens the gate.
pub(super) const READY: &str = "ark.heptio.com/volumes-ready";
/// Label on a pod whose gate is shut: the UID of the Restore.
pub(super) const AWAITS: &str = "ark.heptio.com/awaits-restore";

pub(super) const CONTAINER: &str = "restore-wait";
const OLD_CONTAINER: &str = "restic-wait";
const VOLUME: &str = "ark-restore-wait";

/// A pod that was once restored and then saved again would wait for a restore that is long over.
pub(crate) fn strip(pod: &mut Value) {
    for (pointer, names) in [("/spec/initContainers", &[CONTAINER, OLD_CONTAINER][..]), ("/spec/volumes", &[VOLUME])] {
        if let Some(Value::Array(entries)) = pod.pointer_mut(pointer) {
            entries.retain(|entry| !names.contains(&text(entry, "name")));
        }
    }
    remove(pod, "metadata/annotations", &[READY]);
    remove(pod, "metadata/labels", &[AWAITS]);
}

/// It mounts the `volumes` that are to be filled, to show the restore which folders the pod sees.
pub(super) fn add(pod: &mut Value, image: &str, restore_uid: &str, volumes: &[&str], bounds: &Bounds) {
    let mut container = helper::container(CONTAINER, image, "await-volumes");
    bounds.fit(&mut container, true);
    let mounts =
        volumes.iter().map(|name| (*name, format!("/volumes/{name}"))).chain([(VOLUME, SIGNAL_FOLDER.to_owned())]);
    container["volumeMounts"] =
        mounts.map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true})).collect();
    let item = json!({"path": SIGNAL_FILE, "fieldRef": {"fieldPath": format!("metadata.annotations['{READY}']")}});
    let volume = json!({"name": VOLUME, "downwardAPI": {"items": [item]}});
    let containers: Value = [container].into_iter().chain(list(pod, "spec/initContainers").to_vec()).collect();
    let volumes: Value = list(pod, "spec/volumes").iter().cloned().chain([volume]).collect();
    set(pod, "spec", "initContainers", containers);
    set(pod, "spec", "volumes", volumes);
    set(pod, "metadata/labels", AWAITS, restore_uid);
}

/// Whether a pod has the init container, and nobody has released it.
pub(super) fn is_shut(pod: &Value) -> bool {
    label(pod, AWAITS).is_some() && annotation(pod, READY).is_none()
}

/// That it runs proves that the volumes are mounted and the application has not started.
pub(super) fn is_waiting(pod: &Value) -> bool {
    let statuses = list(pod, "status/initContainerStatuses");
    statuses.iter().any(|status| status["name"] == CONTAINER && status["state"]["running"].is_object())
}

pub(super) async fn open(pods: &Objects, name: &str) -> Result<()> {
    pods.patch(name, json!({"metadata": {"annotations": {READY: "true"}, "labels": {AWAITS: null}}})).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_goes_first_and_comes_off_without_a_trace() {
        let original = json!({
            "metadata": {"labels": {}},
            "spec": {"initContainers": [{"name": "migrate"}], "volumes": [{"name": "cache"}]},
        });
        let mut pod = original.clone();
        add(&mut pod, "ark", "uid", &["cache"], &Bounds::default());
        assert_eq!(pod["spec"]["initContainers"][0]["name"], CONTAINER);
        strip(&mut pod);
        assert_eq!(pod, original);
    }
}
