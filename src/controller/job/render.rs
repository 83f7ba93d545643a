//! Builds the Job of a task from its template.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, HostPathVolumeSource, PersistentVolumeClaimVolumeSource, PodSpec, Volume,
    VolumeMount,
};
use kube::api::ObjectMeta;
use serde_json::Value;

use super::template::{MAINTENANCE, MOVER, RUN};
use super::{Subcommand, Task};
use crate::api::{self, labels};
use crate::controller::summary::Folder;
use crate::platform::openshift::AssignedIds;
use crate::platform::{nodes, pull_secrets};
use crate::plugin::images;
use crate::run::Settings;

/// The image that the shipped templates name. It is replaced by the controller's own.
const PLACEHOLDER_IMAGE: &str = "localhost/ark:dev";
/// `manifests/openshift/scc.yaml` must allow each.
const RESTORE_CAPABILITIES: [&str; 8] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP", "SETGID", "SETUID"];
const VOLUME_MOUNT_PATH: &str = "/volume";

pub(in crate::controller) struct Templates {
    /// Files here replace the shipped templates. They are read at each launch, so an edit needs no restart.
    overrides: Option<PathBuf>,
    settings: Box<Settings>,
    ids: Option<AssignedIds>,
}

impl Templates {
    pub fn new(overrides: Option<PathBuf>, settings: &Settings, ids: Option<AssignedIds>) -> Result<Self> {
        if let Some(folder) = overrides.as_ref().filter(|folder| !folder.is_dir()) {
            anyhow::bail!("--job-templates names {}, which is not a folder", folder.display());
        }
        Ok(Self { overrides, settings: Box::new(settings.clone()), ids })
    }

    pub fn render(
        &self,
        task: &Task,
        name: &str,
        namespace: &str,
        environment: Vec<(String, String)>,
        folders: &[Folder],
    ) -> Result<Value> {
        let template = match task.subcommand {
            Subcommand::Backup | Subcommand::Restore | Subcommand::Test | Subcommand::Finalize => RUN,
            Subcommand::VolumeBackup | Subcommand::VolumeRestore => MOVER,
            _ => MAINTENANCE,
        };
        template.fill_in(self.read_override(template.name)?.as_deref(), |job| {
            set_metadata(job, task, name, namespace, template.component);
            if let Some(deadline) = task.deadline() {
                job.spec.get_or_insert_default().active_deadline_seconds = Some(deadline.as_secs().try_into()?);
            }
            let pod = pod_spec(job);
            fit_cluster(pod, &self.settings.image, self.ids);
            runner(pod).args = Some(task.args(namespace));
            // The kubelet expands $(NAME) in values, and reads $$ as one dollar sign.
            environment.iter().for_each(|(name, value)| set_env(pod, name, &value.replace('$', "$$")));
            apply_options(pod, &task.options);
            if template == MOVER {
                nodes::pin(pod, &task.copy.node);
                let restoring = task.subcommand == Subcommand::VolumeRestore;
                mount_host_path(pod, &task.copy.host_path, restoring);
                for (index, shared) in task.copy.shares_mover_with.iter().enumerate() {
                    let path = api::SharedVolume::mount_path(VOLUME_MOUNT_PATH.as_ref(), index);
                    add_host_path(pod, &shared.host_path, mount_at(&format!("shared-{index}"), path), restoring);
                }
            } else {
                add_plugins(pod, &self.settings);
                share_pull_secrets(pod, &self.settings);
            }
            for (index, folder) in folders.iter().enumerate() {
                match folder {
                    Folder::Pvc(pvc) => mount_pvc(pod, format!("store-{index}"), pvc, &self.settings.stores_dir),
                    Folder::Path(path) if task.location.is_some() => check_persistent(pod, path)?,
                    Folder::Path(_) => {}
                }
            }
            Ok(())
        })
    }

    fn read_override(&self, file: &str) -> Result<Option<Vec<u8>>> {
        match self.overrides.as_ref().map(|folder| std::fs::read(folder.join(file))) {
            Some(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            other => other.transpose().with_context(|| format!("cannot read the Job template {file}")),
        }
    }
}

/// The Job of each template, by file name, with all that admission and the kubelet see of it but with no task.
/// `custom` maps file names to the operator's own templates.
pub(crate) fn samples(
    custom: &BTreeMap<String, String>,
    settings: &Settings,
    ids: Option<AssignedIds>,
) -> Vec<(&'static str, Result<Value>)> {
    let samples = [RUN, MAINTENANCE, MOVER].map(|template| {
        let job = template.fill_in(custom.get(template.name).map(String::as_bytes), |job| {
            let pod = pod_spec(job);
            fit_cluster(pod, &settings.image, ids);
            if template == MOVER {
                nodes::pin(pod, "any");
                // A restore asks for more than a backup does.
                mount_host_path(pod, &settings.kubelet_dir.to_string_lossy(), true);
            } else {
                add_plugins(pod, settings);
            }
            Ok(())
        });
        (template.name, job)
    });
    samples.into()
}

fn pod_spec(job: &mut Job) -> &mut PodSpec {
    job.spec.get_or_insert_default().template.spec.get_or_insert_default()
}

/// The container of `ark-run`. A template without a container has been refused by now.
fn runner(pod: &mut PodSpec) -> &mut Container {
    &mut pod.containers[0]
}

fn set_metadata(job: &mut Job, task: &Task, name: &str, namespace: &str, component: &str) {
    let mark = |metadata: &mut ObjectMeta| {
        metadata.labels.get_or_insert_default().extend([
            (labels::COMPONENT.to_owned(), component.to_owned()),
            (labels::SUBCOMMAND.to_owned(), task.subcommand.to_string()),
            (labels::OWNER_UID.to_owned(), task.object_uid.clone()),
        ]);
        metadata.annotations.get_or_insert_default().insert(labels::OBJECT.to_owned(), task.object.to_string());
    };
    mark(job.spec.get_or_insert_default().template.metadata.get_or_insert_default());
    let metadata = &mut job.metadata;
    mark(metadata);
    metadata.name = Some(name.to_owned());
    metadata.namespace = Some(namespace.to_owned());
    metadata.generate_name = None;
    metadata.labels.get_or_insert_default().extend(task.tenant.clone().map(|name| (labels::TENANT.to_owned(), name)));
    if !task.copy.node.is_empty() {
        metadata.annotations.get_or_insert_default().insert(labels::NODE.to_owned(), task.copy.node.clone());
    }
    if task.subcommand == Subcommand::Finalize {
        // It has no owner: under foreground deletion the garbage collector would remove it at once.
        metadata.annotations.get_or_insert_default().insert(labels::FINALIZE_REASON.to_owned(), task.reason.clone());
    } else {
        metadata.owner_references = Some(vec![task.object.owner_reference(&task.object_uid)]);
    }
}

/// What no template can know, or an older one does not say.
fn fit_cluster(pod: &mut PodSpec, image: &str, ids: Option<AssignedIds>) {
    nodes::require_linux(pod);
    if let Some(ids) = ids {
        ids.replace_defaults(pod);
    }
    let named = &mut runner(pod).image;
    if named.as_deref().is_none_or(|named| named == PLACEHOLDER_IMAGE) {
        *named = Some(image.to_owned());
    }
}

/// Helper pods run the Job's image, and so need its pull secrets.
fn share_pull_secrets(pod: &mut PodSpec, settings: &Settings) {
    let names: BTreeSet<_> = pull_secrets::shareable(pod).chain(settings.helper_pull_secrets.clone()).collect();
    if !names.is_empty() {
        set_env(pod, "ARK_HELPER_PULL_SECRETS", &Vec::from_iter(names).join(","));
    }
}

fn set_env(pod: &mut PodSpec, name: &str, value: &str) {
    let variable = EnvVar { name: name.to_owned(), value: Some(value.to_owned()), ..EnvVar::default() };
    put_by_name(&mut runner(pod).env, variable, |variable| &variable.name);
}

fn apply_options(pod: &mut PodSpec, options: &api::JobOptions) {
    if let Some(wanted) = options.resources.clone() {
        let (new_limits, new_requests) = (wanted.limits.unwrap_or_default(), wanted.requests.unwrap_or_default());
        let resources = runner(pod).resources.get_or_insert_default();
        let (limits, requests) = (resources.limits.get_or_insert_default(), resources.requests.get_or_insert_default());
        // The template's request may exceed a new limit, and a new request the template's limit.
        requests.retain(|name, _| !new_limits.contains_key(name));
        limits.retain(|name, _| !new_requests.contains_key(name));
        limits.extend(new_limits);
        requests.extend(new_requests);
    }
    if !options.node_selector.is_empty() {
        pod.node_selector.get_or_insert_default().extend(options.node_selector.clone());
    }
    if !options.tolerations.is_empty() {
        pod.tolerations.get_or_insert_default().extend(options.tolerations.clone());
    }
    if !options.priority_class_name.is_empty() {
        pod.priority_class_name = Some(options.priority_class_name.clone());
    }
}

/// As for Velero, each plugin image is an init container that copies its plugin to `/target`.
fn add_plugins(pod: &mut PodSpec, settings: &Settings) {
    if settings.plugin_images.is_empty() {
        return;
    }
    for (index, image) in settings.plugin_images.iter().enumerate() {
        let container = Container {
            name: format!("plugin-{index}"),
            image: Some(image.clone()),
            image_pull_policy: Some("IfNotPresent".to_owned()),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            resources: runner(pod).resources.clone(),
            security_context: runner(pod).security_context.clone(),
            volume_mounts: Some(vec![mount_at(images::VOLUME, "/target")]),
            ..Container::default()
        };
        put_by_name(&mut pod.init_containers, container, |container| &container.name);
    }
    let volume = Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() };
    add_volume(pod, volume, VolumeMount { read_only: Some(true), ..mount_at(images::VOLUME, &settings.plugin_dir) });
}

/// Gives a mover the volume that it copies.
fn mount_host_path(pod: &mut PodSpec, path: &str, restoring: bool) {
    add_host_path(pod, path, mount_at("volume", VOLUME_MOUNT_PATH), restoring);
    set_env(pod, "ARK_VOLUME_MOUNT", VOLUME_MOUNT_PATH);
    if restoring {
        let capabilities = runner(pod).security_context.get_or_insert_default().capabilities.get_or_insert_default();
        capabilities.add = Some(RESTORE_CAPABILITIES.map(str::to_owned).into());
    }
}

fn add_host_path(pod: &mut PodSpec, path: &str, mount: VolumeMount, is_writable: bool) {
    let source = HostPathVolumeSource { path: path.to_owned(), type_: Some("Directory".to_owned()) };
    let mount =
        VolumeMount { mount_propagation: Some("HostToContainer".to_owned()), read_only: Some(!is_writable), ..mount };
    add_volume(pod, Volume { host_path: Some(source), ..Volume::default() }, mount);
}

fn mount_pvc(pod: &mut PodSpec, volume_name: String, pvc: &str, stores_dir: &Path) {
    let source = PersistentVolumeClaimVolumeSource { claim_name: pvc.to_owned(), read_only: None };
    let volume = Volume { persistent_volume_claim: Some(source), ..Volume::default() };
    add_volume(pod, volume, mount_at(&volume_name, stores_dir.join(pvc)));
}

fn mount_at(volume_name: &str, path: impl AsRef<Path>) -> VolumeMount {
    VolumeMount {
        name: volume_name.to_owned(),
        mount_path: path.as_ref().display().to_string(),
        ..VolumeMount::default()
    }
}

/// Adds `volume` under the name in `mount`, and mounts it in the runner.
fn add_volume(pod: &mut PodSpec, volume: Volume, mount: VolumeMount) {
    put_by_name(&mut pod.volumes, Volume { name: mount.name.clone(), ..volume }, |volume| &volume.name);
    put_by_name(&mut runner(pod).volume_mounts, mount, |mount| &mount.name);
}

/// A backup written to the pod's own scratch space would be Completed, and gone with the pod.
fn check_persistent(pod: &PodSpec, path: &str) -> Result<()> {
    let mounts = pod.containers[0].volume_mounts.iter().flatten();
    let mount = mounts
        .filter(|mount| Path::new(path).starts_with(&mount.mount_path))
        .max_by_key(|mount| mount.mount_path.len());
    let volume = mount.and_then(|mount| pod.volumes.iter().flatten().find(|volume| volume.name == mount.name));
    ensure!(
        volume.is_some_and(|volume| volume.empty_dir.is_none()),
        "the location's config.path {path:?} is on no persistent volume of the Job; \
         remove it and name a PersistentVolumeClaim as the bucket"
    );
    Ok(())
}

/// Replaces the item of the same name, or appends. Of several variables with one name, the last is the one in force.
fn put_by_name<T>(list: &mut Option<Vec<T>>, item: T, name: fn(&T) -> &String) {
    let items = list.get_or_insert_default();
    match items.iter().rposition(|other| name(other) == name(&item)) {
        Some(index) => items[index] = item,
        None => items.push(item),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn task(subcommand: Subcommand, name: &str) -> Task {
        let mut backup = api::Backup::new(name, Default::default());
        backup.metadata.uid = Some("u-1".into());
        Task::new(subcommand, &backup, Some("default".into()))
    }

    fn render(overrides: Option<&Path>, task: &Task, folders: &[Folder]) -> Result<Value> {
        let settings = Settings { image: "ark:1".into(), stores_dir: "/stores".into(), ..Settings::default() };
        let templates = Templates { overrides: overrides.map(Into::into), settings: Box::new(settings), ids: None };
        templates.render(task, &task.job_name(0), "ns", vec![("ARK_X".into(), "$(HOME)".into())], folders)
    }

    #[test]
    fn a_run_changes_resources_and_deadline() {
        let backup = task(Subcommand::Backup, &format!("{}.b", "a".repeat(251)));
        let options =
            json!({"resources": {"limits": {"memory": "64Mi"}}, "timeout": "90s", "nodeSelector": {"a": "b"}});
        let task = Task { options: serde_json::from_value(options).unwrap(), ..backup };
        let job = render(None, &task, &[Folder::Pvc("disk".into())]).unwrap();
        let pod = &job["spec"]["template"]["spec"];
        assert!(job["metadata"]["name"].as_str().unwrap().len() <= 63);
        assert_eq!(job["metadata"]["ownerReferences"][0]["uid"], "u-1");
        assert_eq!(job["spec"]["activeDeadlineSeconds"], 90);
        assert_eq!(pod["nodeSelector"], json!({"a": "b", "kubernetes.io/os": "linux"}));
        let container = &pod["containers"][0];
        assert_eq!(container["image"], "ark:1");
        assert_eq!(container["resources"], json!({"limits": {"memory": "64Mi"}, "requests": {"cpu": "100m"}}));
        assert_eq!(container["env"][1], json!({"name": "ARK_X", "value": "$$(HOME)"}));
        assert_eq!(container["volumeMounts"][1]["mountPath"], "/stores/disk");
    }

    #[test]
    fn only_a_restoring_mover_may_write() {
        let copy =
            api::VolumeCopy { node: "n1".into(), host_path: "/data".into(), timeout_seconds: 7, ..Default::default() };
        for (subcommand, read_only, capability) in
            [(Subcommand::VolumeBackup, true, "DAC_READ_SEARCH"), (Subcommand::VolumeRestore, false, "CHOWN")]
        {
            let job = render(None, &Task { copy: copy.clone(), ..task(subcommand, "v") }, &[]).unwrap();
            let pod = &job["spec"]["template"]["spec"];
            assert_eq!(job["spec"]["activeDeadlineSeconds"], 7);
            assert_eq!(pod["volumes"][0]["hostPath"]["path"], "/data");
            assert_eq!(pod["containers"][0]["volumeMounts"][0]["readOnly"], read_only);
            assert_eq!(pod["containers"][0]["securityContext"]["capabilities"]["add"][0], capability);
        }
    }

    #[test]
    fn the_scheduler_places_a_mover_even_from_an_older_template() {
        let pod = json!({"nodeName": "NODE", "containers": [{"name": "ark"}]});
        let folder = tempfile::tempdir().unwrap();
        let template = json!({"kind": "Job", "spec": {"template": {"spec": pod}}});
        std::fs::write(folder.path().join(MOVER.name), template.to_string()).unwrap();
        let copy = api::VolumeCopy { node: "n1".into(), ..Default::default() };
        let job = render(Some(folder.path()), &Task { copy, ..task(Subcommand::VolumeBackup, "v") }, &[]).unwrap();
        let pod = &job["spec"]["template"]["spec"];
        let required = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        assert_eq!(required["nodeSelectorTerms"][0]["matchFields"][0]["values"], json!(["n1"]));
        assert_eq!((&pod["nodeName"], &pod["nodeSelector"]), (&Value::Null, &json!({"kubernetes.io/os": "linux"})));
        assert_eq!(job["metadata"]["annotations"][labels::NODE], "n1");
    }

    #[test]
    fn a_folder_that_dies_with_the_pod_is_refused() {
        let task = task(Subcommand::Backup, "b");
        let error = render(None, &task, &[Folder::Path("/tmp/backups".into())]).unwrap_err();
        assert!(error.to_string().contains("no persistent volume"), "{error}");
    }

    #[test]
    fn an_override_keeps_fields_of_a_newer_kubernetes() {
        let runner =
            json!({"name": "ark", "new": [1], "env": [{"name": "ARK_X"}, {"name": "A", "valueFrom": {"new": 2}}]});
        let pod = json!({"new": {"a": 3}, "containers": [runner], "volumes": [{"name": "v", "new": {}}]});
        let template = json!({"kind": "Job", "spec": {"new": 4, "template": {"spec": pod}}});
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(RUN.name), template.to_string()).unwrap();
        let job = render(Some(folder.path()), &task(Subcommand::Backup, "b"), &[Folder::Pvc("disk".into())]).unwrap();
        let rendered = &job["spec"]["template"]["spec"];
        assert_eq!((&job["spec"]["new"], &rendered["new"]), (&json!(4), &pod["new"]));
        assert_eq!(rendered["volumes"][0], pod["volumes"][0]);
        let container = &rendered["containers"][0];
        assert_eq!((&container["image"], &container["new"]), (&json!("ark:1"), &runner["new"]));
        assert_eq!(container["env"], json!([{"name": "ARK_X", "value": "$$(HOME)"}, runner["env"][1]]));
    }

    #[test]
    fn an_override_is_read_as_editors_save_it_and_checked() {
        let folder = tempfile::tempdir().unwrap();
        let with = |text: String| {
            std::fs::write(folder.path().join(RUN.name), text).unwrap();
            render(Some(folder.path()), &task(Subcommand::Backup, "b"), &[])
        };
        let edited = format!("\u{feff}{}", RUN.shipped.replace("3600", "99").replace('\n', "\r\n"));
        assert_eq!(with(edited).unwrap()["spec"]["ttlSecondsAfterFinished"], 99);
        for (text, cause) in [
            ("[1]", "kind must be Job"),
            ("kind: Job", "no container"),
            ("{kind: Job, metadata: 1, spec: {template: {spec: {containers: [{}]}}}}", "expected ObjectMeta"),
            ("a: [", "run.yaml is not valid"),
        ] {
            let error = format!("{:#}", with(text.into()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
