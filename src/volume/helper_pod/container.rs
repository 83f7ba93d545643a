//! What all of Ark's containers in a workload's namespace have in common.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Capabilities, Container, PodSpec, ResourceRequirements, SeccompProfile, SecurityContext, VolumeDevice, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::platform::openshift::IMAGE_USER;

/// A container that runs a subcommand of `ark-run`, and passes the `restricted` Pod Security level.
pub(crate) fn restricted_container(name: &str, image: &str, subcommand: &str) -> Container {
    // Equal requests and limits satisfy quotas, and keep a Guaranteed pod in its class.
    let size = Some(size("100m", "64Mi"));
    Container {
        name: name.to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        command: Some(vec!["ark-run".to_owned(), subcommand.to_owned()]),
        resources: Some(ResourceRequirements { requests: size.clone(), limits: size, claims: None }),
        security_context: Some(SecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(IMAGE_USER),
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    }
}

/// Lets such a container run as root, with these capabilities.
pub(crate) fn run_as_root(container: &mut Container, capabilities: &[&str]) {
    let context = container.security_context.get_or_insert_default();
    (context.run_as_non_root, context.run_as_user) = (Some(false), Some(0));
    context.capabilities.get_or_insert_default().add = Some(capabilities.iter().map(|it| (*it).to_owned()).collect());
}

/// Leaves the user and the SELinux level of a pod of such containers to OpenShift's `restricted-v2`.
///
/// That is the last resort, because it also sets an `fsGroup`. The kubelet then changes the group and mode of every file
/// in a volume whose top folder has another group.
pub(crate) fn run_as_assigned(pod: &mut PodSpec) {
    for context in pod.containers.iter_mut().filter_map(|container| container.security_context.as_mut()) {
        context.run_as_user = None;
    }
    let context = pod.security_context.get_or_insert_default();
    (context.se_linux_options, context.fs_group_change_policy) = (None, Some("OnRootMismatch".to_owned()));
}

/// Requests or limits.
pub(crate) fn size(cpu: &str, memory: &str) -> BTreeMap<String, Quantity> {
    [("cpu", cpu), ("memory", memory)].map(|(name, amount)| (name.to_owned(), Quantity(amount.to_owned()))).into()
}

/// Where such a container mounts a volume of its pod.
pub(crate) fn mount_path(volume: &str) -> String {
    format!("/volumes/{volume}")
}

/// Gives a container a volume of its pod at [`mount_path`].
pub(crate) fn attach_volume(container: &mut Container, volume: &str, is_device: bool) {
    if is_device {
        let device = VolumeDevice { name: volume.to_owned(), device_path: mount_path(volume) };
        container.volume_devices.get_or_insert_default().push(device);
    } else {
        container.volume_mounts.get_or_insert_default().push(volume_mount(volume));
    }
}

/// A read-only mount at [`mount_path`].
pub(crate) fn volume_mount(volume: &str) -> VolumeMount {
    VolumeMount { name: volume.to_owned(), mount_path: mount_path(volume), read_only: Some(true), ..Default::default() }
}
