//! Pods.

use serde_json::Value;

use crate::json::{at, each, remove, retain, text};
use crate::kinds::CONTAINER_LISTS;
use crate::restore::rules::skip::is_token_of;
use crate::volume;

/// Network plugins note a pod's address here, and some would hand the same one out again.
const NETWORK_ANNOTATIONS: [&str; 6] = [
    "cni.projectcalico.org/containerID",
    "cni.projectcalico.org/podIP",
    "cni.projectcalico.org/podIPs",
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
];

pub(super) fn sanitize(pod: &mut Value) {
    // The node may be gone, admission computes the next three and refuses other values, and debug containers cannot
    // be given at creation.
    remove(pod, "spec", &["nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"]);
    remove(pod, "metadata/annotations", &NETWORK_ANNOTATIONS);
    remove(pod, "metadata/annotations", &[volume::AWAITS_DUMP]);
    // Only the Job that made the pod would ever remove this.
    retain(pod, "metadata/finalizers", |finalizer| finalizer != "batch.kubernetes.io/job-tracking");
    volume::strip_wait_container(pod);

    let account = at(pod, "spec/serviceAccountName").as_str().unwrap_or("default").to_owned();
    let keep = |volume: &Value| !is_token_of(&account, text(volume, "name"));
    retain(pod, "spec/volumes", keep);
    for containers in CONTAINER_LISTS {
        retain(pod, &format!("spec/{containers}/*/volumeMounts"), keep);
    }
}

/// Removes what a webhook adds to every pod, and so has added twice. `refusal` is the API server's message, which names
/// each duplicate. Says whether the pod had any of them.
pub(crate) fn drop_injected(pod: &mut Value, refusal: &str) -> bool {
    let before = pod["spec"].clone();
    let is_named = |field: &str, value: &str| {
        let complaints = [format!("Duplicate value: {value:?}"), format!("Invalid value: {value:?}: must be unique")];
        complaints.iter().flat_map(|complaint| refusal.match_indices(complaint)).any(|(at, _)| {
            let path = refusal[..at].trim_end().rsplit(' ').next().unwrap_or_default();
            path.to_ascii_lowercase().contains(field)
        })
    };
    retain(pod, "spec/volumes", |volume| !is_named("spec.volumes[", text(volume, "name")));
    for containers in CONTAINER_LISTS {
        let mut index = 0;
        each(pod, &format!("spec/{containers}/*"), |container| {
            let field = format!("spec.{containers}[{index}].volumeMounts[").to_ascii_lowercase();
            retain(container, "volumeMounts", |mount| !is_named(&field, text(mount, "mountPath")));
            index += 1;
        });
        retain(pod, &format!("spec/{containers}"), |container| !is_named("containers[", text(container, "name")));
    }
    // A webhook that puts its container first has shifted the numbers.
    for containers in if pod["spec"] == before { &CONTAINER_LISTS[..] } else { &[] } {
        retain(pod, &format!("spec/{containers}/*/volumeMounts"), |mount| {
            !is_named("mountpath", text(mount, "mountPath"))
        });
    }
    pod["spec"] != before
}
