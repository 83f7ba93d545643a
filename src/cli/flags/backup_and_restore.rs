//! The flags that make up the spec of a Backup or a Restore.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::values::{self, Alternatives, Pairs};
use crate::api::{
    BackupSpec, ConfigMapReference, Consistency, Duration, ExistingResourcePolicy, JobOptions, RestoreSpec,
    RestoreStatusFilter, RestoreUploaderConfig,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
struct Selection {
    /// Only these namespaces, as names or globs [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    include_namespaces: Vec<String>,
    /// Leave out these namespaces
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    exclude_namespaces: Vec<String>,
    /// Only these resource types, such as `deployments.apps,secrets` [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    include_resources: Vec<String>,
    /// Leave out these resource types
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    exclude_resources: Vec<String>,
    /// All cluster-scoped objects, or with `=false` none [default: all if no namespace is left out, else those needed]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    include_cluster_resources: Option<bool>,
    /// Only objects with these labels, and what they need
    #[arg(short = 'l', long, value_parser = values::selector, conflicts_with = "or_selector")]
    selector: Option<LabelSelector>,
    /// Only objects that match one of several selectors, as `a=b or c=d`
    #[arg(long, value_name = "SELECTORS")]
    or_selector: Option<Alternatives>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Job")]
pub(super) struct Job {
    /// The memory of the Job, as both request and limit, such as `512Mi`
    #[arg(long, value_name = "QUANTITY", value_parser = values::quantity)]
    job_memory: Option<Quantity>,
    /// The CPU of the Job, as both request and limit, such as `500m`
    #[arg(long, value_name = "QUANTITY", value_parser = values::quantity)]
    job_cpu: Option<Quantity>,
    /// How long the run may take, such as `2h`
    #[arg(long, value_name = "DURATION")]
    job_timeout: Option<Duration>,
}

impl Job {
    pub(super) fn options(self) -> JobOptions {
        let given = [("memory", self.job_memory), ("cpu", self.job_cpu)].into_iter();
        let amounts: BTreeMap<_, _> = given.filter_map(|(name, amount)| Some((name.to_owned(), amount?))).collect();
        let resources = (!amounts.is_empty()).then(|| ResourceRequirements {
            requests: Some(amounts.clone()),
            limits: Some(amounts),
            claims: None,
        });
        JobOptions { resources, timeout: self.job_timeout, ..JobOptions::default() }
    }
}

pub(super) fn config_map(name: String) -> ConfigMapReference {
    ConfigMapReference { api_group: None, kind: "configmap".to_owned(), name }
}

#[derive(clap::Args)]
pub(crate) struct BackupFlags {
    #[command(flatten)]
    selection: Selection,
    /// Only these cluster-scoped types. The four scoped lists replace the three resource flags above
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    include_cluster_scoped_resources: Vec<String>,
    /// Leave out these cluster-scoped types
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    exclude_cluster_scoped_resources: Vec<String>,
    /// Only these namespaced types
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    include_namespace_scoped_resources: Vec<String>,
    /// Leave out these namespaced types
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    exclude_namespace_scoped_resources: Vec<String>,
    /// Objects to save before others of their type, as `pods=ns/a,ns/b;secrets=ns/c`
    #[arg(long, value_name = "ORDER", value_parser = Pairs::orders)]
    ordered_resources: Vec<Pairs>,
    /// Read all types as they were at one point in time
    #[arg(long)]
    point_in_time: bool,

    /// How long the backup is kept, such as `168h` [default: 720h]
    #[arg(long, value_name = "DURATION", help_heading = "Storage")]
    ttl: Option<Duration>,
    /// The backup location to write to [default: the default location]
    #[arg(long, value_name = "NAME", help_heading = "Storage")]
    storage_location: Option<String>,

    #[command(flatten)]
    volumes: BackupVolumes,
    #[command(flatten)]
    job: Job,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Volumes")]
struct BackupVolumes {
    /// Copy the files of every volume that does not opt out
    #[arg(long, alias = "default-volumes-to-restic")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    default_volumes_to_fs_backup: Option<bool>,
    /// With `=false`, take no snapshots, and copy only the volumes that are asked for
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    snapshot_volumes: Option<bool>,
    /// With `=false`, keep CSI snapshots in the storage system, and do not copy their files to the backup location
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    snapshot_move_data: Option<bool>,
    /// `ark` or `velero`: both mean the built-in mover
    #[arg(long, value_name = "NAME")]
    data_mover: Option<String>,
    /// The snapshot locations to use, at most one per provider
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    volume_snapshot_locations: Vec<String>,
    /// A ConfigMap of volume policies, in Ark's namespace
    #[arg(long, value_name = "NAME")]
    resource_policies_configmap: Option<String>,
    /// How long to wait for a CSI driver to take a snapshot [default: 10m]
    #[arg(long, value_name = "DURATION")]
    csi_snapshot_timeout: Option<Duration>,
    /// How long to wait for a snapshot to become ready, or for its data to be moved [default: 4h]
    #[arg(long, value_name = "DURATION")]
    item_operation_timeout: Option<Duration>,
    #[arg(long, hide = true, value_name = "COUNT", value_parser = values::refused(PARALLEL_FILES))]
    parallel_files_upload: Option<String>,
}

const PARALLEL_FILES: &str = "a mover sizes its work from the CPU it is given, so leave the flag out";

impl BackupFlags {
    pub(crate) fn spec(self) -> BackupSpec {
        let Self { selection, volumes, .. } = self;
        BackupSpec {
            included_namespaces: selection.include_namespaces,
            excluded_namespaces: selection.exclude_namespaces,
            included_resources: selection.include_resources,
            excluded_resources: selection.exclude_resources,
            include_cluster_resources: selection.include_cluster_resources,
            label_selector: selection.selector,
            or_label_selectors: selection.or_selector.map(|any| any.0).unwrap_or_default(),
            included_cluster_scoped_resources: self.include_cluster_scoped_resources,
            excluded_cluster_scoped_resources: self.exclude_cluster_scoped_resources,
            included_namespace_scoped_resources: self.include_namespace_scoped_resources,
            excluded_namespace_scoped_resources: self.exclude_namespace_scoped_resources,
            ordered_resources: Pairs::merge(self.ordered_resources),
            consistency: if self.point_in_time { Consistency::PointInTime } else { Consistency::PerResource },
            ttl: self.ttl,
            storage_location: self.storage_location.unwrap_or_default(),
            default_volumes_to_fs_backup: volumes.default_volumes_to_fs_backup,
            snapshot_volumes: volumes.snapshot_volumes,
            snapshot_move_data: volumes.snapshot_move_data,
            datamover: volumes.data_mover.unwrap_or_default(),
            volume_snapshot_locations: volumes.volume_snapshot_locations,
            resource_policy: volumes.resource_policies_configmap.map(config_map),
            csi_snapshot_timeout: volumes.csi_snapshot_timeout,
            item_operation_timeout: volumes.item_operation_timeout,
            job: self.job.options(),
            ..BackupSpec::default()
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct RestoreFlags {
    #[command(flatten)]
    selection: Selection,
    /// Only these objects, as `resource/namespace/name` or `resource/name` globs
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    only: Vec<String>,
    #[command(flatten)]
    changes: RestoreChanges,
    #[command(flatten)]
    volumes: RestoreVolumes,
    #[command(flatten)]
    job: Job,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Changes")]
struct RestoreChanges {
    /// Write nothing to the cluster, and print what would be done
    #[arg(long)]
    dry_run: bool,
    /// Restore namespaces under other names, as `old:new,old2:new2`
    #[arg(long, value_name = "MAPPINGS", value_parser = Pairs::mappings)]
    namespace_mappings: Vec<Pairs>,
    /// What to do with an object that exists and differs: `none`, `update` or `recreate` [default: none]
    #[arg(long, value_name = "POLICY")]
    existing_resource_policy: Option<ExistingResourcePolicy>,
    /// Keep the node ports that the old cluster assigned
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    preserve_nodeports: Option<bool>,
    /// Restore the status of these types too; `*` means all
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    status_include_resources: Vec<String>,
    /// Restore the status of all types but these
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    status_exclude_resources: Vec<String>,
    /// A ConfigMap of patches to apply on the way in, in Ark's namespace
    #[arg(long, value_name = "NAME")]
    resource_modifier_configmap: Option<String>,
    /// Restore what is intact in a damaged archive, instead of refusing it
    #[arg(long)]
    salvage: bool,
    /// Restore a backup that has no signature, a wrong one, or one by a key that is not trusted
    #[arg(long)]
    allow_unsigned: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Volumes")]
struct RestoreVolumes {
    /// With `=false`, restore PVCs without their data
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    restore_volumes: Option<bool>,
    /// Existing PVCs to overwrite with the backup's files, as `namespace/name`
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    overwrite_claims: Vec<String>,
    /// Put only this file or folder back, into the live PVC, and restore no objects. May be repeated
    #[arg(long, value_name = "NS/CLAIM:PATH")]
    files: Vec<String>,
    /// Write runs of zeros as holes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    write_sparse_files: Option<bool>,
    /// How long to wait for a snapshot's data to be restored [default: 4h]
    #[arg(long, value_name = "DURATION")]
    item_operation_timeout: Option<Duration>,
    #[arg(long, hide = true, value_name = "COUNT", value_parser = values::refused(PARALLEL_FILES))]
    parallel_files_download: Option<String>,
}

impl RestoreFlags {
    pub(crate) fn spec(self) -> RestoreSpec {
        let Self { selection, only, changes, volumes, job } = self;
        let status = RestoreStatusFilter {
            included_resources: changes.status_include_resources,
            excluded_resources: changes.status_exclude_resources,
        };
        let uploader = |sparse| RestoreUploaderConfig { write_sparse_files: Some(sparse), ..Default::default() };
        RestoreSpec {
            included_namespaces: selection.include_namespaces,
            excluded_namespaces: selection.exclude_namespaces,
            included_resources: selection.include_resources,
            excluded_resources: selection.exclude_resources,
            include_cluster_resources: selection.include_cluster_resources,
            label_selector: selection.selector,
            or_label_selectors: selection.or_selector.map(|any| any.0).unwrap_or_default(),
            included_items: only,
            dry_run: changes.dry_run,
            namespace_mapping: Pairs::merge(changes.namespace_mappings),
            existing_resource_policy: changes.existing_resource_policy.unwrap_or_default(),
            preserve_node_ports: changes.preserve_nodeports,
            restore_status: (status != RestoreStatusFilter::default()).then_some(status),
            resource_modifier: changes.resource_modifier_configmap.map(config_map),
            salvage: changes.salvage,
            allow_unsigned: changes.allow_unsigned,
            restore_pvs: volumes.restore_volumes,
            overwrite_claims: volumes.overwrite_claims,
            files: volumes.files,
            uploader_config: volumes.write_sparse_files.map(uploader),
            item_operation_timeout: volumes.item_operation_timeout,
            job: job.options(),
            ..RestoreSpec::default()
        }
    }
}
