//! Fills in the Job templates of `jobs/`, or the operator's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::{OBJECT, REASON, Task, Verb};
use crate::api::{self, labels};
use crate::controller::view::Folder;
use crate::plugin::images;
use crate::run::Settings;

const RUN: (&str, &str) = ("run.yaml", include_str!("../../../jobs/run.yaml"));
const UPKEEP: (&str, &str) = ("upkeep.yaml", include_str!("../../../jobs/upkeep.yaml"));
const MOVER: (&str, &str) = ("mover.yaml", include_str!("../../../jobs/mover.yaml"));

/// The image that the shipped templates name. Wherever it stands, the controller's image takes its place.
const PLACEHOLDER_IMAGE: &str = "localhost/ark:dev";
const RESTORE_CAPABILITIES: [&str; 6] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"];

pub(in crate::controller) struct Templates {
    /// Files here replace the shipped templates. They are read at each launch, so an edit needs no restart.
    overrides: Option<PathBuf>,
    image: String,
    stores_dir: PathBuf,
    plugin_images: Vec<String>,
    plugin_dir: PathBuf,
}

impl Templates {
    pub fn new(overrides: Option<PathBuf>, settings: &Settings) -> Result<Self> {
        if let Some(folder) = overrides.as_ref().filter(|folder| !folder.is_dir()) {
            anyhow::bail!("--job-templates names {}, which is not a folder", folder.display());
        }
        let Settings { image, stores_dir, plugin_images, plugin_dir, .. } = settings.clone();
        Ok(Self { overrides, image, stores_dir, plugin_images, plugin_dir })
    }

    pub fn render(
        &self,
        task: &Task<'_>,
        name: &str,
        namespace: &str,
        environment: Vec<(String, String)>,
        folders: &[Folder],
    ) -> Result<Value> {
        let (mut job, component) = match task.verb {
            Verb::Backup | Verb::Restore | Verb::Finalize => (self.load(RUN)?, "runner"),
            Verb::VolumeBackup | Verb::VolumeRestore => (self.load(MOVER)?, "mover"),
            _ => (self.load(UPKEEP)?, "upkeep"),
        };
        identify(&mut job, task, name, namespace, component);
        if let Some(deadline) = task.deadline() {
            job["spec"]["activeDeadlineSeconds"] = json!(deadline.as_secs());
        }
        let pod = &mut job["spec"]["template"]["spec"];
        let container = &mut pod["containers"][0];
        set_image(container, &self.image);
        container["args"] = json!([task.verb.as_str(), format!("{namespace}/{}", task.object.key.name)]);
        for (name, value) in environment {
            // The kubelet expands $(NAME) in values, and reads $$ as one dollar sign.
            put_named(&mut container["env"], json!({"name": name, "value": value.replace('$', "$$")}));
        }
        apply_options(pod, &task.options);
        if component == "mover" {
            pod["nodeName"] = json!(task.node());
            mount_volume(pod, task.object.text("spec/hostPath"), task.verb == Verb::VolumeRestore);
        } else {
            add_plugins(pod, &self.plugin_images, &self.plugin_dir);
        }
        for (index, folder) in folders.iter().enumerate() {
            match folder {
                Folder::Claim(claim) => mount_claim(pod, &format!("store-{index}"), claim, &self.stores_dir),
                Folder::Path(path) if task.location.is_some() => check_durable(pod, path)?,
                Folder::Path(_) => {}
            }
        }
        Ok(job)
    }

    fn load(&self, (file, shipped): (&str, &str)) -> Result<Value> {
        let custom = match self.overrides.as_ref().map(|folder| std::fs::read(folder.join(file))) {
            Some(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => None,
            other => other.transpose().with_context(|| format!("reading the Job template {file}"))?,
        };
        parse(custom.as_deref().unwrap_or(shipped.as_bytes()))
            .with_context(|| format!("the Job template {file} is not valid"))
    }
}

/// The Job of each template, by file name, with all that admission and the kubelet see of it but with no task.
/// `custom` maps file names to the operator's own templates.
pub(crate) fn samples(custom: &Value, settings: &Settings) -> Vec<(&'static str, Result<Value>)> {
    let sample = |file: &str, shipped: &str| {
        let text = custom[file].as_str().unwrap_or(shipped);
        let mut job = parse(text.as_bytes()).with_context(|| format!("the Job template {file} is not valid"))?;
        let pod = &mut job["spec"]["template"]["spec"];
        set_image(&mut pod["containers"][0], &settings.image);
        if file == MOVER.0 {
            // A restore asks for more than a backup does.
            pod["nodeName"] = Value::Null;
            mount_volume(pod, &settings.kubelet_dir.to_string_lossy(), true);
        } else {
            add_plugins(pod, &settings.plugin_images, &settings.plugin_dir);
        }
        anyhow::Ok(job)
    };
    [RUN, UPKEEP, MOVER].into_iter().map(|(file, shipped)| (file, sample(file, shipped))).collect()
}

fn set_image(container: &mut Value, image: &str) {
    if container["image"].as_str().is_none_or(|named| named == PLACEHOLDER_IMAGE) {
        container["image"] = json!(image);
    }
}

fn add_plugins(pod: &mut Value, plugin_images: &[String], plugin_dir: &Path) {
    if plugin_images.is_empty() {
        return;
    }
    let (containers, volume, mount) = images::for_job(plugin_images, &pod["containers"][0], plugin_dir);
    containers.into_iter().for_each(|container| put_named(&mut pod["initContainers"], container));
    put_named(&mut pod["volumes"], volume);
    put_named(&mut pod["containers"][0]["volumeMounts"], mount);
}

/// Checks every place that rendering writes to, since indexing JSON of the wrong shape panics.
fn parse(file: &[u8]) -> Result<Value> {
    let job: Value = serde_saphyr::from_str(&crate::text::decode(file)?)
        .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?;
    ensure!(job["kind"] == "Job", "its kind must be Job");
    const POD: &str = "/spec/template/spec";
    ensure!(job.pointer(&format!("{POD}/containers/0")).is_some_and(Value::is_object), "it has no container");
    let is = |pointer: &str, shape: fn(&Value) -> bool| job.pointer(pointer).is_none_or(|at| at.is_null() || shape(at));
    let metadata = ["/metadata", "/spec/template/metadata"]
        .into_iter()
        .flat_map(|at| ["", "/labels", "/annotations"].map(|field| format!("{at}{field}")));
    let container =
        ["resources", "resources/requests", "resources/limits", "securityContext", "securityContext/capabilities"]
            .map(|field| format!("{POD}/containers/0/{field}"));
    for pointer in metadata.chain(container).chain([format!("{POD}/nodeSelector")]) {
        ensure!(is(&pointer, Value::is_object), "{pointer} must be a map");
    }
    for field in
        ["containers", "initContainers", "volumes", "tolerations", "containers/0/env", "containers/0/volumeMounts"]
    {
        ensure!(is(&format!("{POD}/{field}"), Value::is_array), "{POD}/{field} must be a list");
    }
    Ok(job)
}

fn identify(job: &mut Value, task: &Task<'_>, name: &str, namespace: &str, component: &str) {
    let mark = |metadata: &mut Value| {
        metadata["labels"][labels::COMPONENT] = json!(component);
        metadata["labels"][labels::VERB] = json!(task.verb.as_str());
        metadata["labels"][labels::OWNER_UID] = json!(task.object.uid());
        metadata["annotations"][OBJECT] = json!(task.object.key.to_string());
    };
    mark(&mut job["spec"]["template"]["metadata"]);
    let metadata = &mut job["metadata"];
    mark(metadata);
    metadata["name"] = json!(name);
    metadata["namespace"] = json!(namespace);
    metadata["generateName"] = Value::Null;
    if task.verb == Verb::Finalize {
        // It has no owner: under foreground deletion the garbage collector would remove it at once.
        metadata["annotations"][REASON] = json!(task.reason);
    } else {
        metadata["ownerReferences"] = json!([task.object.owner_reference()]);
    }
}

fn apply_options(pod: &mut Value, options: &api::JobOptions) {
    let wanted = json!(options.resources);
    let resources = &mut pod["containers"][0]["resources"];
    for (name, limit) in wanted["limits"].as_object().into_iter().flatten() {
        resources["limits"][name] = limit.clone();
        // The template's request may exceed the new limit. Without one, Kubernetes requests the limit.
        if let Some(requests) = resources["requests"].as_object_mut() {
            requests.remove(name);
        }
    }
    for (name, request) in wanted["requests"].as_object().into_iter().flatten() {
        resources["requests"][name] = request.clone();
        if let (Some(limits), true) = (resources["limits"].as_object_mut(), wanted["limits"][name].is_null()) {
            // Likewise a new request may exceed the template's limit.
            limits.remove(name);
        }
    }
    for (label, value) in &options.node_selector {
        pod["nodeSelector"][label] = json!(value);
    }
    options.tolerations.iter().for_each(|toleration| push(&mut pod["tolerations"], json!(toleration)));
    if !options.priority_class_name.is_empty() {
        pod["priorityClassName"] = json!(options.priority_class_name);
    }
}

fn mount_volume(pod: &mut Value, path: &str, restoring: bool) {
    let host_path = json!({"path": path, "type": "Directory"});
    put_named(&mut pod["volumes"], json!({"name": "volume", "hostPath": host_path}));
    let container = &mut pod["containers"][0];
    let mount = json!({"name": "volume", "mountPath": "/volume", "mountPropagation": "HostToContainer", "readOnly": !restoring});
    put_named(&mut container["volumeMounts"], mount);
    put_named(&mut container["env"], json!({"name": "ARK_VOLUME_MOUNT", "value": "/volume"}));
    if restoring {
        container["securityContext"]["capabilities"]["add"] = json!(RESTORE_CAPABILITIES);
    }
}

fn mount_claim(pod: &mut Value, volume: &str, claim: &str, stores_dir: &Path) {
    put_named(&mut pod["volumes"], json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}));
    let path = stores_dir.join(claim);
    put_named(&mut pod["containers"][0]["volumeMounts"], json!({"name": volume, "mountPath": path.to_string_lossy()}));
}

/// A backup written to the pod's own scratch space would be Completed, and gone with the pod.
fn check_durable(pod: &Value, path: &str) -> Result<()> {
    let mounts = pod["containers"][0]["volumeMounts"].as_array().into_iter().flatten();
    let holder = mounts
        .filter_map(|mount| Some((mount["mountPath"].as_str()?, &mount["name"])))
        .filter(|(mount_path, _)| Path::new(path).starts_with(mount_path))
        .max_by_key(|(mount_path, _)| mount_path.len());
    let mut volumes = pod["volumes"].as_array().into_iter().flatten();
    let volume = holder.and_then(|(_, name)| volumes.find(|volume| volume["name"] == *name));
    ensure!(
        volume.is_some_and(|volume| volume["emptyDir"].is_null()),
        "the location's config.path {path:?} is on no lasting volume of the Job; \
         remove it and name a PersistentVolumeClaim as the bucket"
    );
    Ok(())
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// Adds an item to a list, in place of any with the same name.
fn put_named(list: &mut Value, item: Value) {
    if let Some(items) = list.as_array_mut() {
        items.retain(|other| other["name"] != item["name"]);
    }
    push(list, item);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::object::{Kind, Object};

    fn object(kind: Kind, name: &str, spec: Value) -> Object {
        let json = json!({"metadata": {"name": name, "uid": "u-1"}, "spec": spec});
        Object::new(kind, serde_json::from_value(json).unwrap())
    }

    fn render(overrides: Option<&Path>, task: &Task<'_>, folders: &[Folder]) -> Result<Value> {
        let templates = Templates {
            overrides: overrides.map(Into::into),
            image: "ark:1".into(),
            stores_dir: "/stores".into(),
            plugin_images: Vec::new(),
            plugin_dir: "/plugins".into(),
        };
        templates.render(task, &task.job_name(0), "ns", vec![("ARK_X".into(), "$(HOME)".into())], folders)
    }

    #[test]
    fn a_run_changes_resources_and_deadline() {
        let backup = object(Kind::Backup, &format!("{}.b", "a".repeat(251)), json!({}));
        let options =
            json!({"resources": {"limits": {"memory": "64Mi"}}, "timeout": "90s", "nodeSelector": {"a": "b"}});
        let task = Task { options: serde_json::from_value(options).unwrap(), ..Task::new(Verb::Backup, &backup, None) };
        let job = render(None, &task, &[Folder::Claim("disk".into())]).unwrap();
        let pod = &job["spec"]["template"]["spec"];
        assert!(job["metadata"]["name"].as_str().unwrap().len() <= 63);
        assert_eq!(job["metadata"]["ownerReferences"][0]["uid"], "u-1");
        assert_eq!(job["spec"]["activeDeadlineSeconds"], 90);
        assert_eq!(pod["nodeSelector"], json!({"a": "b"}));
        let container = &pod["containers"][0];
        assert_eq!(container["image"], "ark:1");
        assert_eq!(container["resources"], json!({"limits": {"memory": "64Mi"}, "requests": {"cpu": "100m"}}));
        assert_eq!(container["env"][1], json!({"name": "ARK_X", "value": "$$(HOME)"}));
        assert_eq!(container["volumeMounts"][1]["mountPath"], "/stores/disk");
    }

    #[test]
    fn only_a_restoring_mover_may_write() {
        let copy = object(Kind::VolumeBackup, "v", json!({"node": "n1", "hostPath": "/data", "timeoutSeconds": 7}));
        for (verb, read_only, capability) in
            [(Verb::VolumeBackup, true, "DAC_READ_SEARCH"), (Verb::VolumeRestore, false, "CHOWN")]
        {
            let job = render(None, &Task::new(verb, &copy, None), &[]).unwrap();
            let pod = &job["spec"]["template"]["spec"];
            assert_eq!((&pod["nodeName"], &job["spec"]["activeDeadlineSeconds"]), (&json!("n1"), &json!(7)));
            assert_eq!(pod["volumes"][1]["hostPath"]["path"], "/data");
            assert_eq!(pod["containers"][0]["volumeMounts"][1]["readOnly"], read_only);
            assert_eq!(pod["containers"][0]["securityContext"]["capabilities"]["add"][0], capability);
        }
    }

    #[test]
    fn a_folder_that_dies_with_the_pod_is_refused() {
        let backup = object(Kind::Backup, "b", json!({}));
        let task = Task::new(Verb::Backup, &backup, Some("default".into()));
        let error = render(None, &task, &[Folder::Path("/tmp/backups".into())]).unwrap_err();
        assert!(error.to_string().contains("no lasting volume"), "{error}");
    }

    #[test]
    fn an_override_is_read_as_editors_save_it_and_checked() {
        let folder = tempfile::tempdir().unwrap();
        let backup = object(Kind::Backup, "b", json!({}));
        let with = |text: String| {
            std::fs::write(folder.path().join(RUN.0), text).unwrap();
            render(Some(folder.path()), &Task::new(Verb::Backup, &backup, None), &[])
        };
        let edited = format!("\u{feff}{}", RUN.1.replace("3600", "99").replace('\n', "\r\n"));
        assert_eq!(with(edited).unwrap()["spec"]["ttlSecondsAfterFinished"], 99);
        for (text, cause) in [
            ("[1]", "kind must be Job"),
            ("kind: Job", "no container"),
            ("{kind: Job, metadata: 1, spec: {template: {spec: {containers: [{}]}}}}", "/metadata must be a map"),
            ("a: [", "run.yaml is not valid"),
        ] {
            let error = format!("{:#}", with(text.into()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
