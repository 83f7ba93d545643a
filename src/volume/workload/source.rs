//! What backs a volume, in one form for PersistentVolumes and for the volumes of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NFSVolumeSource, PersistentVolume, Volume};

use super::quantity::parse_bytes;

/// Named as the field of a pod's volume, or of a PersistentVolume's spec, that describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "camelCase", ascii_case_insensitive)]
pub(crate) enum VolumeType {
    AwsElasticBlockStore,
    AzureDisk,
    AzureFile,
    Cephfs,
    Cinder,
    ConfigMap,
    Csi,
    #[strum(serialize = "downwardAPI")]
    DownwardApi,
    EmptyDir,
    Ephemeral,
    Fc,
    FlexVolume,
    Flocker,
    GcePersistentDisk,
    GitRepo,
    Glusterfs,
    HostPath,
    Image,
    Iscsi,
    Local,
    Nfs,
    PhotonPersistentDisk,
    PortworxVolume,
    Projected,
    Quobyte,
    Rbd,
    #[strum(serialize = "scaleIO")]
    ScaleIo,
    Secret,
    Storageos,
    VsphereVolume,
}

impl VolumeType {
    /// Kubernetes fills these by itself.
    pub const GENERATED: [Self; 6] =
        [Self::Projected, Self::Secret, Self::ConfigMap, Self::DownwardApi, Self::Image, Self::GitRepo];
}

/// The type whose field is set: one that both kinds of volume have, or one of those given.
macro_rules! type_of {
    ($source:ident, also $($field:ident => $kind:ident,)*) => {
        type_of!(
            $source, $($field => $kind,)*
            aws_elastic_block_store => AwsElasticBlockStore, azure_disk => AzureDisk, azure_file => AzureFile,
            cephfs => Cephfs, cinder => Cinder, csi => Csi, fc => Fc, flex_volume => FlexVolume, flocker => Flocker,
            gce_persistent_disk => GcePersistentDisk, glusterfs => Glusterfs, host_path => HostPath, iscsi => Iscsi,
            nfs => Nfs, photon_persistent_disk => PhotonPersistentDisk, portworx_volume => PortworxVolume,
            quobyte => Quobyte, rbd => Rbd, scale_io => ScaleIo, storageos => Storageos,
            vsphere_volume => VsphereVolume,
        )
    };
    ($source:ident, $($field:ident => $kind:ident,)*) => {
        None$(.or($source.$field.as_ref().map(|_| VolumeType::$kind)))*
    };
}

#[derive(Clone, Debug, Default)]
pub(crate) struct VolumeSource {
    /// `None` for a pod's reference to a PVC, and for a type that Ark does not know.
    pub kind: Option<VolumeType>,
    pub csi_driver: String,
    pub csi_attributes: BTreeMap<String, String>,
    pub nfs_server: String,
    pub nfs_path: String,
    /// Known only for NFS and CSI.
    pub read_only: bool,
    /// In bytes. Only a PersistentVolume has this and a class.
    pub capacity: u64,
    pub storage_class: String,
}

impl VolumeSource {
    pub fn of_pod_volume(volume: &Volume) -> Self {
        let kind = type_of!(
            volume, also
            config_map => ConfigMap, downward_api => DownwardApi, empty_dir => EmptyDir, ephemeral => Ephemeral,
            git_repo => GitRepo, image => Image, projected => Projected, secret => Secret,
        );
        let csi = volume.csi.as_ref().map(|csi| Self::csi(&csi.driver, &csi.volume_attributes, csi.read_only));
        Self { kind, ..csi.or(volume.nfs.as_ref().map(Self::nfs)).unwrap_or_default() }
    }

    pub fn of_pv(pv: &PersistentVolume) -> Self {
        let Some(spec) = &pv.spec else { return Self::default() };
        let csi = spec.csi.as_ref().map(|csi| Self::csi(&csi.driver, &csi.volume_attributes, csi.read_only));
        Self {
            kind: type_of!(spec, also local => Local,),
            capacity: spec.capacity.as_ref().and_then(|it| parse_bytes(&it.get("storage")?.0)).unwrap_or_default(),
            storage_class: spec.storage_class_name.clone().unwrap_or_default(),
            ..csi.or(spec.nfs.as_ref().map(Self::nfs)).unwrap_or_default()
        }
    }

    fn csi(driver: &str, attributes: &Option<BTreeMap<String, String>>, read_only: Option<bool>) -> Self {
        let (csi_driver, csi_attributes) = (driver.to_owned(), attributes.clone().unwrap_or_default());
        Self { csi_driver, csi_attributes, read_only: read_only == Some(true), ..Self::default() }
    }

    fn nfs(share: &NFSVolumeSource) -> Self {
        let (nfs_server, nfs_path) = (share.server.clone(), share.path.clone());
        Self { nfs_server, nfs_path, read_only: share.read_only == Some(true), ..Self::default() }
    }

    pub fn is(&self, kind: VolumeType) -> bool {
        self.kind == Some(kind)
    }

    pub fn is_any(&self, kinds: &[VolumeType]) -> bool {
        self.kind.is_some_and(|kind| kinds.contains(&kind))
    }

    /// Whether it is a folder of one node.
    pub fn is_node_local(&self) -> bool {
        self.is_any(&[VolumeType::HostPath, VolumeType::Local])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use strum::VariantNames;

    use super::*;

    #[test]
    fn every_type_is_found_under_its_own_name() {
        for name in VolumeType::VARIANTS {
            let of_pod = VolumeSource::of_pod_volume(&from_value(json!({*name: {}})).unwrap());
            let of_pv = VolumeSource::of_pv(&from_value(json!({"spec": {*name: {}}})).unwrap());
            assert_eq!(of_pod.kind.or(of_pv.kind).as_ref().map(AsRef::as_ref), Some(*name));
        }
    }
}
