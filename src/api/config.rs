//! The Config kind, which early Ark releases used in place of locations and flags.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::Duration;

api_struct! {
    /// Server settings. They stand at the top of the object, which has no `spec`.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "Config", namespaced, no_spec, status = "ConfigStatus")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Server settings in the form of Ark 0.9. Only the one named `default` is honoured.")]
    pub struct ConfigSpec {
        /// The default storage location.
        pub backup_storage_provider: ConfigStorageProvider,
        /// The default snapshot location.
        pub persistent_volume_provider: Option<ConfigProvider>,
        /// How often stored backups are mirrored as Backup objects.
        pub backup_sync_period: Option<Duration>,
        /// The longest that an expired backup waits for its deletion.
        pub gc_sync_period: Option<Duration>,
        /// The longest that a due schedule waits.
        pub schedule_sync_period: Option<Duration>,
        /// How long the file copy of one volume may take.
        pub pod_volume_operation_timeout: Option<Duration>,
        /// The resource types to restore first, in order.
        pub resource_priorities: Vec<String>,
        /// Run no backups, schedules, deletions or garbage collection.
        pub restore_only_mode: bool,
    }
}

api_struct! {
    /// A provider and its settings.
    pub struct ConfigProvider {
        /// The provider.
        pub name: String,
        /// Its settings.
        pub config: BTreeMap<String, String>,
    }
}

api_struct! {
    /// A storage provider and its bucket.
    pub struct ConfigStorageProvider {
        ..provider: ConfigProvider,
        /// The bucket.
        pub bucket: String,
        /// A second bucket for volume data.
        pub restic_location: String,
    }
}

api_struct! {
    /// Whether a Config is in force.
    pub struct ConfigStatus {
        /// The Accepted condition, whose message names each field that is refused.
        pub conditions: Vec<Condition>,
    }
}
