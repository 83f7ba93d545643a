//! The init container that holds a restored pod back while its `emptyDir` volumes are filled.
//!
//! It watches one of the pod's own annotations through the downward API. So nothing is left in the user's volume,
//! a restarted sandbox does not wait again, and `kubectl annotate` can open the gate by hand.

use anyhow::Result;
use serde_json::{Value, json};

use super::helper::{self, SIGNAL_FILE, SIGNAL_FOLDER};
use super::limit_range::Bounds;
use super::objects::Objects;
use crate::json::{annotation, label, list, name, remove, set, text};

/// Annotation: any value opens the gate.
pub(super) const READY: &str = "ark.heptio.com/volumes-ready";
/// Label on a pod whose gate is shut: the UID of the Restore.
pub(super) const AWAITS: &str = "ark.heptio.com/awaits-restore";
/// Annotation: the volumes that were empty when a restore began to write to them.
const STARTED: &str = "ark.heptio.com/volumes-started";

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
    remove(pod, "metadata/annotations", &[READY, STARTED]);
    remove(pod, "metadata/labels", &[AWAITS]);
}

pub(super) enum Image<'a> {
    Ark(&'a str),
    /// In direct mode the cluster need not be able to pull Ark's.
    Helper(&'a str),
}

/// It mounts the `volumes` that are to be filled, to show the restore which folders the pod sees.
pub(super) fn add(pod: &mut Value, image: Image, restore_uid: &str, volumes: &[&str], bounds: &Bounds) {
    let (Image::Ark(name) | Image::Helper(name)) = image;
    let mut container = helper::container(CONTAINER, name, "await-volumes");
    if let Image::Helper(_) = image {
        let wait = format!("trap 'exit 1' TERM; until [ -s {SIGNAL_FOLDER}/{SIGNAL_FILE} ]; do sleep 1; done");
        container["command"] = json!(["sh", "-c", wait]);
    }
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

pub(super) fn is_started(pod: &Value, volume: &str) -> bool {
    annotation(pod, STARTED).is_some_and(|names| names.split(',').any(|name| name == volume))
}

pub(super) async fn note_started(pods: &Objects, pod: &Value, volume: &str) -> Result<()> {
    let names = Vec::from_iter(annotation(pod, STARTED).into_iter().chain([volume])).join(",");
    pods.patch(name(pod), json!({"metadata": {"annotations": {STARTED: names}}})).await
}

pub(super) async fn open(pods: &Objects, name: &str) -> Result<()> {
    pods.patch(name, json!({"metadata": {"annotations": {READY: "true", STARTED: null}, "labels": {AWAITS: null}}}))
        .await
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
        add(&mut pod, Image::Ark("ark"), "uid", &["cache"], &Bounds::default());
        assert_eq!(pod["spec"]["initContainers"][0]["name"], CONTAINER);
        strip(&mut pod);
        assert_eq!(pod, original);
    }
}
