//! The Tenant kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{Duration, condition};

api_struct! {
    /// What the users of one namespace may do. The Tenant has the name of that namespace, and lives in Ark's.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "Tenant", namespaced, status = "TenantStatus")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Lets the users of a namespace back it up and restore it.")]
    #[kube(printcolumn(name = "Location", type_ = "string", json_path = ".spec.storageLocation"))]
    #[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct TenantSpec {
        /// The BackupStorageLocation that its backups go to. Defaults to the default location.
        pub storage_location: String,
        /// The ClusterRole that its runs have in the namespace. Defaults to `admin`.
        pub cluster_role: String,
        /// How much it may ask for.
        pub limits: TenantLimits,
        /// While the namespace has this UID, it also has the backups of earlier namespaces of its name.
        #[serde(rename = "inheritingNamespaceUID")]
        pub inheriting_namespace_uid: String,
    }
}

api_struct! {
    /// How much a tenant may ask for. What is absent has no limit, unless it says otherwise.
    pub struct TenantLimits {
        /// How many of its backups, restores, tests, verifications and deletions run at once. Defaults to 1.
        pub concurrent_runs: u16,
        /// How many backups it may keep. One more fails validation.
        pub backups: u32,
        /// The longest TTL, and the furthest that retention rules may reach back.
        pub ttl: Option<Duration>,
        /// The shortest time between a schedule's backups, and between its restore tests.
        pub schedule_interval: Option<Duration>,
        /// The limits of its Jobs, such as `memory: 1Gi`. A run may ask for less, and for no other resource.
        pub job_resources: BTreeMap<String, Quantity>,
    }
}

api_struct! {
    /// Whether a Tenant is in force.
    pub struct TenantStatus {
        /// The Ready condition.
        pub conditions: Vec<Condition>,
        /// The UID of the namespace, which its backups are labelled with.
        #[serde(rename = "namespaceUID")]
        pub namespace_uid: String,
    }
}

impl TenantSpec {
    pub(crate) fn cluster_role(&self) -> &str {
        if self.cluster_role.is_empty() { "admin" } else { &self.cluster_role }
    }
}

impl TenantLimits {
    pub(crate) fn longest_ttl(&self) -> Option<Duration> {
        self.ttl.filter(|ttl| !ttl.get().is_zero())
    }
}

impl Tenant {
    /// The Ready condition, once the server has looked at it.
    pub(crate) fn ready(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|it| it.type_ == condition::READY)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }
}
