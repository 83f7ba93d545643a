//! The `restore-wait` init container, which holds a restored pod back while its own volumes are filled.
//!
//! It watches one of the pod's annotations through the downward API. So nothing is left in the user's volume, a
//! restarted sandbox does not wait again, and `kubectl annotate` can release the pod by hand.

use anyhow::Result;
use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, DownwardAPIVolumeSource, LocalObjectReference, ObjectFieldSelector, Pod, Secret, Volume,
    VolumeMount,
};
use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use serde_json::Value;

use super::container::{restricted_container, volume_mount};
use super::limit_range::LimitRanges;
use crate::cluster::Api;
use crate::json;
use crate::platform::openshift::AssignedIds;
use crate::run::Run;

/// Annotation: any value releases the pod.
pub(crate) const READY: &str = "ark.heptio.com/volumes-ready";
/// Label on a pod that is held back: the UID of the Restore.
const AWAITS: &str = "ark.heptio.com/awaits-restore";
/// Annotation: the volumes that were empty when a restore began to write to them.
const STARTED: &str = "ark.heptio.com/volumes-started";
/// Annotation: the pull secrets that the pod has only for the container's sake.
const ADDED_SECRETS: &str = "ark.heptio.com/added-pull-secrets";

pub(crate) const CONTAINER: &str = "restore-wait";
const OLD_CONTAINER: &str = "restic-wait";
const VOLUME: &str = "ark-restore-wait";
/// Where the container sees the [`READY`] annotation.
pub(super) const SIGNAL_FOLDER: &str = "/ark-restore-wait";
pub(super) const SIGNAL_FILE: &str = "ready";

/// A pod that was once restored and then saved again would wait for a restore that is long over.
pub(crate) fn strip(pod: &mut Value) {
    for (path, names) in [("spec/initContainers", &[CONTAINER, OLD_CONTAINER][..]), ("spec/volumes", &[VOLUME])] {
        json::retain(pod, path, |entry| !names.contains(&json::text(entry, "name")));
    }
    if let Some(added) = json::annotation(pod, ADDED_SECRETS).map(str::to_owned) {
        json::retain(pod, "spec/imagePullSecrets", |it| !added.split(',').any(|name| name == json::text(it, "name")));
    }
    json::remove(pod, "metadata/annotations", &[READY, STARTED, ADDED_SECRETS]);
    json::remove(pod, "metadata/labels", &[AWAITS]);
}

/// What the container must be like to start in one namespace.
#[derive(Default)]
pub(crate) struct Needs {
    image: String,
    /// In direct mode the cluster need not be able to pull Ark's image.
    is_helper_image: bool,
    ranges: LimitRanges,
    /// Any other user would move the whole pod out of OpenShift's `restricted-v2`.
    assigned: Option<AssignedIds>,
    /// Only those that exist, or the kubelet would warn of the others for as long as the pod runs.
    pull_secrets: Vec<String>,
}

impl Needs {
    pub async fn read(run: &Run, namespace: &str) -> Result<Self> {
        let mut pull_secrets = Vec::new();
        for name in &run.settings.helper_pull_secrets {
            let secret = run.ark.api::<PartialObjectMeta<Secret>>(namespace).get(name).await;
            pull_secrets.extend((!matches!(secret, Ok(None))).then(|| name.clone()));
        }
        Ok(Self {
            image: if run.direct { &run.settings.helper_image } else { &run.settings.image }.clone(),
            is_helper_image: run.direct,
            ranges: LimitRanges::read(&run.ark, namespace).await?,
            assigned: AssignedIds::read(&run.ark, namespace).await.unwrap_or_default(),
            pull_secrets,
        })
    }
}

/// The container mounts the `volumes` that are to be filled, to show the restore which folders the pod sees.
pub(crate) fn add(pod: &mut Value, needs: &Needs, restore_uid: &str, volumes: &[&str]) -> Result<()> {
    let mut container = restricted_container(CONTAINER, &needs.image, "await-volumes");
    if let Some(assigned) = needs.assigned {
        container.security_context.get_or_insert_default().run_as_user = Some(assigned.user);
    }
    if needs.is_helper_image {
        let wait = format!("trap 'exit 1' TERM; until [ -s {SIGNAL_FOLDER}/{SIGNAL_FILE} ]; do sleep 1; done");
        container.command = Some(vec!["sh".to_owned(), "-c".to_owned(), wait]);
    }
    needs.ranges.fit(&mut container, true);
    let signal = VolumeMount { mount_path: SIGNAL_FOLDER.to_owned(), ..volume_mount(VOLUME) };
    container.volume_mounts = Some(volumes.iter().map(|name| volume_mount(name)).chain([signal]).collect());

    let mut containers = vec![serde_json::to_value(container)?];
    containers.extend_from_slice(json::list(pod, "spec/initContainers"));
    let mut volumes = json::list(pod, "spec/volumes").to_vec();
    volumes.push(serde_json::to_value(signal_volume())?);
    json::set(pod, "spec", "initContainers", containers);
    json::set(pod, "spec", "volumes", volumes);
    json::set(pod, "metadata/labels", AWAITS, restore_uid);
    add_pull_secrets(pod, &needs.pull_secrets)
}

fn add_pull_secrets(pod: &mut Value, names: &[String]) -> Result<()> {
    let mut secrets = json::list(pod, "spec/imagePullSecrets").to_vec();
    let is_new = |name: &&String| !secrets.iter().any(|secret| json::text(secret, "name") == *name);
    let added: Vec<_> = names.iter().filter(is_new).cloned().collect();
    if !added.is_empty() {
        json::set(pod, "metadata/annotations", ADDED_SECRETS, added.join(","));
        for name in added {
            secrets.push(serde_json::to_value(LocalObjectReference { name })?);
        }
        json::set(pod, "spec", "imagePullSecrets", secrets);
    }
    Ok(())
}

fn signal_volume() -> Volume {
    let field = ObjectFieldSelector { field_path: format!("metadata.annotations['{READY}']"), api_version: None };
    let file = DownwardAPIVolumeFile { path: SIGNAL_FILE.to_owned(), field_ref: Some(field), ..Default::default() };
    let source = DownwardAPIVolumeSource { items: Some(vec![file]), default_mode: None };
    Volume { name: VOLUME.to_owned(), downward_api: Some(source), ..Volume::default() }
}

/// Whether a pod has the init container, and nobody has released it.
pub(crate) fn is_held_back(pod: &Pod) -> bool {
    pod.labels().contains_key(AWAITS) && !pod.annotations().contains_key(READY)
}

/// The same without parsing the pod, since a restore asks this of every one.
pub(crate) fn is_raw_pod_held_back(pod: &Value) -> bool {
    json::label(pod, AWAITS).is_some() && json::annotation(pod, READY).is_none()
}

/// Whether a restore has begun to write to one of the pod's volumes.
pub(crate) fn is_started(pod: &Pod, volume: &str) -> bool {
    pod.annotations().get(STARTED).is_some_and(|names| names.split(',').any(|name| name == volume))
}

pub(crate) async fn note_started(pods: &Api<Pod>, name: &str, volume: &str) -> Result<()> {
    let note = |pod: &mut Pod| {
        if !is_started(pod, volume) {
            let names = pod.annotations_mut().entry(STARTED.to_owned());
            names.and_modify(|names| *names = format!("{names},{volume}")).or_insert_with(|| volume.to_owned());
        }
    };
    Ok(pods.update_if_exists(name, note).await?)
}

/// Lets the pod's own containers start.
pub(crate) async fn release(pods: &Api<Pod>, name: &str) -> Result<()> {
    let release = |pod: &mut Pod| {
        pod.annotations_mut().insert(READY.to_owned(), "true".to_owned());
        pod.annotations_mut().remove(STARTED);
        pod.labels_mut().remove(AWAITS);
    };
    Ok(pods.update_if_exists(name, release).await?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_container_goes_first_and_comes_off_without_a_trace() {
        let original = json!({
            "metadata": {"labels": {}, "annotations": {}},
            "spec": {"imagePullSecrets": [{"name": "own"}], "initContainers": [{"name": "migrate"}], "volumes": [{"name": "cache"}]},
        });
        let mut pod = original.clone();
        let needs = Needs { pull_secrets: vec!["own".into(), "arks".into()], ..Needs::default() };
        add(&mut pod, &needs, "uid", &["cache"]).unwrap();
        assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "own"}, {"name": "arks"}]));
        assert_eq!(pod["spec"]["initContainers"][0]["name"], CONTAINER);
        strip(&mut pod);
        assert_eq!(pod, original);
    }
}
