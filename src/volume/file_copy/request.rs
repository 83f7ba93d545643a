//! PodVolumeBackup and PodVolumeRestore: the two directions of a file copy.

use kube::core::object::{HasSpec, HasStatus};

use crate::api::{
    Leasable, PodVolumeBackup, PodVolumeBackupSpec, PodVolumeRestore, PodVolumeRestoreSpec, VolumeCopy,
    VolumeCopyStatus, labels,
};
use crate::volume::repository::{BackupOptions, ExistingFiles, Mount, RestoreOptions, Workload};

/// With the attempt, this tag of a PodVolumeBackup says whose journal its snapshot goes into.
pub(crate) const BACKUP_TAG: &str = "backup";

pub(crate) trait CopyRequest: Leasable + HasSpec + HasStatus<Status = VolumeCopyStatus> {
    /// The label that names the run that makes it.
    const OWNER_LABEL: &str;
    const IS_BACKUP: bool;

    fn with_spec(name: &str, spec: Self::Spec) -> Self;
    fn copy(&self) -> &VolumeCopy;
    fn copy_mut(&mut self) -> &mut VolumeCopy;
}

impl CopyRequest for PodVolumeBackup {
    const OWNER_LABEL: &str = labels::BACKUP_NAME;
    const IS_BACKUP: bool = true;

    fn with_spec(name: &str, spec: Self::Spec) -> Self {
        Self::new(name, spec)
    }

    fn copy(&self) -> &VolumeCopy {
        &self.spec.copy
    }

    fn copy_mut(&mut self) -> &mut VolumeCopy {
        &mut self.spec.copy
    }
}

impl CopyRequest for PodVolumeRestore {
    const OWNER_LABEL: &str = labels::RESTORE_NAME;
    const IS_BACKUP: bool = false;

    fn with_spec(name: &str, spec: Self::Spec) -> Self {
        Self::new(name, spec)
    }

    fn copy(&self) -> &VolumeCopy {
        &self.spec.copy
    }

    fn copy_mut(&mut self) -> &mut VolumeCopy {
        &mut self.spec.copy
    }
}

pub(super) fn backup_options(spec: &PodVolumeBackupSpec, mount: Mount) -> BackupOptions {
    BackupOptions {
        mount,
        identity: spec.snapshot_path.clone(),
        tags: spec.tags.clone(),
        copies_ahead: spec.copy.paused,
    }
}

pub(super) fn restore_options(spec: &PodVolumeRestoreSpec, mount: Mount) -> RestoreOptions {
    let existing_files = match (spec.replace, spec.restart) {
        (true, _) => ExistingFiles::Replace,
        (false, true) => ExistingFiles::Discard,
        (false, false) => ExistingFiles::Refuse,
    };
    let user = &spec.workload;
    let workload = Workload { uid: user.run_as_user, gid: user.run_as_group, groups: user.supplemental_groups.clone() };
    let only = spec.paths.iter().map(Into::into).collect();
    RestoreOptions { snapshot: spec.snapshot_id.clone(), mount, existing_files, sparse: spec.sparse, workload, only }
}
