//! The ways out of a pod that a NetworkPolicy does not close, and the init container that waits until it holds.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use crate::json::{self, annotation, at, list, set, set_default, text};
use crate::kinds::CONTAINER_LISTS;
use crate::platform::openshift::IMAGE_USER;
use crate::platform::windows;

/// The name of the init container.
pub(super) const GATE: &str = "ark-test-isolation";
/// Where the probe's target listens.
pub(crate) const PROBE_PORT: u16 = 8080;
/// It takes two failures in a row, since a new pod's first packet may be lost.
const UNTIL_CUT_OFF: &str = r#"trap 'exit 1' TERM
while nc -w 1 "$0" "$1" </dev/null || nc -w 1 "$0" "$1" </dev/null; do echo "no NetworkPolicy holds yet"; sleep 1; done"#;

const OWN_VOLUMES: [&str; 9] = [
    "name",
    "configMap",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// Those that the `baseline` Pod Security Standard allows.
const CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// Likewise, as of Kubernetes 1.32.
const SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const SELINUX_TYPES: [&str; 5] = ["", "container_engine_t", "container_init_t", "container_kvm_t", "container_t"];
/// The kubelet sends these itself, from the node.
const KUBELET_REQUESTS: [&str; 5] =
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle/postStart", "lifecycle/preStop"];

/// Many network plugins let a new pod connect anywhere until they have caught up with it, and some nodes enforce
/// nothing. So each pod waits, before any container of its own, until it cannot reach a pod outside the test.
#[derive(Debug)]
pub(crate) struct Gate {
    /// It has BusyBox's commands.
    pub image: String,
    pub pull_secrets: Vec<String>,
    /// The address of that pod.
    pub target: String,
    /// OpenShift gives each pod its user, and refuses others.
    pub is_user_assigned: bool,
}

impl Gate {
    pub(super) fn add_to(&self, pod: &mut Value) {
        // Whatever admits the pod's first container admits this one, and the pod needs no more room.
        let first = at(pod, "spec/containers/0");
        let mut gate = json!({
            "name": GATE,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", UNTIL_CUT_OFF, self.target, PROBE_PORT.to_string()],
        });
        for field in ["resources", "securityContext"].into_iter().filter(|field| !first[field].is_null()) {
            set(&mut gate, "", field, first[field].clone());
        }
        if !self.is_user_assigned && at(pod, "spec/securityContext/runAsUser").is_null() {
            set_default(&mut gate, "securityContext", "runAsUser", IMAGE_USER);
        }
        let own = list(pod, "spec/initContainers").iter().filter(|container| container["name"] != GATE).cloned();
        let containers: Vec<_> = std::iter::once(gate).chain(own).collect();
        set(pod, "spec", "initContainers", containers);
        // A pod that names no pull secret gets those of its account, and would lose them.
        if let Some(secrets) = pod.pointer_mut("/spec/imagePullSecrets").and_then(Value::as_array_mut) {
            let added = self.pull_secrets.iter().map(|name| json!({"name": name}));
            let added: Vec<_> = added.filter(|secret| !secrets.contains(secret)).collect();
            secrets.extend(added);
        }
    }
}

/// How a pod, or a template of one, could reach its node or production in spite of the test's NetworkPolicy.
pub(super) fn way_out(pod: &Value, needs_gate: bool) -> Option<String> {
    let spec = &pod["spec"];
    let containers = || CONTAINER_LISTS.into_iter().flat_map(|containers| list(spec, containers));
    let contexts = || containers().chain([spec]).map(|owner| &owner["securityContext"]);
    let mut sources = list(spec, "volumes").iter().filter_map(Value::as_object).flatten();
    if let Some((source, _)) = sources.find(|(key, value)| !OWN_VOLUMES.contains(&key.as_str()) && !value.is_null()) {
        return Some(format!("it mounts a volume of type {source}, which may be its original's"));
    }
    let has_host_port = |port: &Value| port["hostPort"].as_u64().is_some_and(|port| port != 0);
    let names_host = |container: &Value| {
        let mut requests = KUBELET_REQUESTS.into_iter().map(|request| at(container, request));
        requests
            .any(|request| !(text(request, "httpGet/host").is_empty() && text(request, "tcpSocket/host").is_empty()))
    };
    let is_privileged = |context: &Value| {
        context["privileged"] == true
            || context["windowsOptions"]["hostProcess"] == true
            || context["procMount"] == "Unmasked"
            || ["seccompProfile", "appArmorProfile"].iter().any(|profile| context[profile]["type"] == "Unconfined")
            || list(context, "capabilities/add").iter().any(|added| !CAPABILITIES.contains(&text(added, "")))
            || list(context, "sysctls").iter().any(|sysctl| !SYSCTLS.contains(&text(sysctl, "name")))
            || !SELINUX_TYPES.contains(&text(context, "seLinuxOptions/type"))
            || !text(context, "seLinuxOptions/user").is_empty()
            || !text(context, "seLinuxOptions/role").is_empty()
    };
    let reason = match () {
        () if ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true) => {
            "it shares a namespace with its node"
        }
        () if containers().any(|container| list(container, "ports").iter().any(has_host_port)) => "it uses a host port",
        () if contexts().any(is_privileged) => "it has privileges on its node",
        () if containers().any(names_host) => "a probe or hook of it names a host",
        () if !list(spec, "resourceClaims").is_empty() => "it claims a device",
        () if ["k8s.v1.cni.cncf.io/networks", "v1.multus-cni.io/default-network"]
            .iter()
            .any(|key| annotation(pod, key).is_some()) =>
        {
            "it joins another network"
        }
        () if needs_gate && json::typed::<PodSpec>(spec).is_ok_and(|spec| windows::is_wanted_by(&spec)) => {
            "its isolation cannot be probed on Windows"
        }
        () => return None,
    };
    Some(reason.to_owned())
}
