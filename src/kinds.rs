//! The resource types that backups and restores treat specially, as `plural.group`.

pub(crate) const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";
pub(crate) const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
pub(crate) const CLUSTER_ROLE_BINDINGS: &str = "clusterrolebindings.rbac.authorization.k8s.io";
pub(crate) const CONFIG_MAPS: &str = "configmaps";
pub(crate) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub(crate) const CRON_JOBS: &str = "cronjobs.batch";
pub(crate) const DAEMON_SETS: &str = "daemonsets.apps";
pub(crate) const DATA_VOLUMES: &str = "datavolumes.cdi.kubevirt.io";
pub(crate) const DEPLOYMENTS: &str = "deployments.apps";
pub(crate) const ENDPOINTS: &str = "endpoints";
pub(crate) const ENDPOINT_SLICES: &str = "endpointslices.discovery.k8s.io";
pub(crate) const FLOW_SCHEMAS: &str = "flowschemas.flowcontrol.apiserver.k8s.io";
pub(crate) const INGRESSES: &str = "ingresses.networking.k8s.io";
pub(crate) const JOBS: &str = "jobs.batch";
pub(crate) const LEASES: &str = "leases.coordination.k8s.io";
pub(crate) const LOCATIONS: &str = "backupstoragelocations.ark.heptio.com";
pub(crate) const MUTATING_WEBHOOKS: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
pub(crate) const NAMESPACES: &str = "namespaces";
pub(crate) const NETWORK_POLICIES: &str = "networkpolicies.networking.k8s.io";
pub(crate) const NODES: &str = "nodes";
pub(crate) const PODS: &str = "pods";
pub(crate) const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";
pub(crate) const PVCS: &str = "persistentvolumeclaims";
pub(crate) const PVS: &str = "persistentvolumes";
pub(crate) const QUOTAS: &str = "resourcequotas";
pub(crate) const REPLICATION_CONTROLLERS: &str = "replicationcontrollers";
pub(crate) const REPLICA_SETS: &str = "replicasets.apps";
pub(crate) const REVISIONS: &str = "controllerrevisions.apps";
pub(crate) const ROLES: &str = "roles.rbac.authorization.k8s.io";
pub(crate) const ROLE_BINDINGS: &str = "rolebindings.rbac.authorization.k8s.io";
pub(crate) const RUNTIME_CLASSES: &str = "runtimeclasses.node.k8s.io";
pub(crate) const SCHEDULES: &str = "schedules.ark.heptio.com";
pub(crate) const SECRETS: &str = "secrets";
pub(crate) const SERVICES: &str = "services";
pub(crate) const SERVICE_ACCOUNTS: &str = "serviceaccounts";
pub(crate) const SNAPSHOT_CONTENTS: &str = "volumesnapshotcontents.snapshot.storage.k8s.io";
pub(crate) const STATEFUL_SETS: &str = "statefulsets.apps";
pub(crate) const STORAGE_CLASSES: &str = "storageclasses.storage.k8s.io";
pub(crate) const VALIDATING_WEBHOOKS: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";
pub(crate) const VIRTUAL_MACHINES: &str = "virtualmachines.kubevirt.io";
pub(crate) const VIRTUAL_MACHINE_INSTANCES: &str = "virtualmachineinstances.kubevirt.io";

/// The three lists of containers in a pod spec.
pub(crate) const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// Where an object of this type keeps a pod spec.
pub(crate) fn pod_spec(resource: &str) -> Option<&'static str> {
    match resource {
        PODS => Some("spec"),
        "podtemplates" => Some("template/spec"),
        CRON_JOBS => Some("spec/jobTemplate/spec/template/spec"),
        DAEMON_SETS | DEPLOYMENTS | JOBS | REPLICA_SETS | REPLICATION_CONTROLLERS | STATEFUL_SETS => {
            Some("spec/template/spec")
        }
        _ => None,
    }
}

/// The API group of a type; empty for the core group.
pub(crate) fn group(resource: &str) -> &str {
    resource.split_once('.').map_or("", |(_, group)| group)
}

/// Whether a type is another project's. Kubernetes' own groups have no dot, or end in `.k8s.io`.
pub(crate) fn is_custom(resource: &str) -> bool {
    group(resource).contains('.') && !resource.ends_with(".k8s.io")
}

/// Types whose loss takes data with it. No policy deletes them.
pub(crate) fn holds_data(resource: &str) -> bool {
    matches!(resource, NAMESPACES | CRDS | PVCS | PVS | DATA_VOLUMES | VIRTUAL_MACHINES)
        || group(resource) == "snapshot.storage.k8s.io"
}

/// Types with a field that the API server keeps, and compares, as the very bytes that it was sent. Spelt differently,
/// a revision no longer matches its workload, whose pods are then restarted, and no patch to it is accepted.
pub(crate) fn holds_raw_json(resource: &str) -> bool {
    resource == REVISIONS || group(resource) == "resource.k8s.io"
}

/// Types that a running controller makes again by itself, under names of its own choosing.
pub(crate) fn is_made_by_controller(resource: &str) -> bool {
    matches!(resource, PODS | REPLICA_SETS | REVISIONS)
}

/// Types whose dependents are all disposable, and so may go with them when they are recreated.
pub(crate) fn has_disposable_dependents(resource: &str) -> bool {
    matches!(resource, CRON_JOBS | DAEMON_SETS | DEPLOYMENTS | JOBS | REPLICA_SETS | REPLICATION_CONTROLLERS | SERVICES)
}
