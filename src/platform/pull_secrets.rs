//! The names of image pull secrets. Ark passes names on, and never copies a Secret into a workload's namespace.

use k8s_openapi::api::core::v1::{LocalObjectReference, PodSpec};

/// Those of one of Ark's own pods that another namespace may have too. OpenShift generates one for each account.
pub(crate) fn shareable(pod: &PodSpec) -> impl Iterator<Item = String> {
    pod.image_pull_secrets.iter().flatten().map(|it| it.name.clone()).filter(|name| !name.contains("-dockercfg-"))
}

/// Adds the names that a pod lacks.
pub(crate) fn add(pod: &mut PodSpec, names: impl IntoIterator<Item = String>) {
    for secret in names.into_iter().map(|name| LocalObjectReference { name }) {
        let secrets = pod.image_pull_secrets.get_or_insert_default();
        if !secrets.contains(&secret) {
            secrets.push(secret);
        }
    }
}
