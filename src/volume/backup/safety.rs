//! How the safety backup of a rollback treats volumes.
//!
//! It copies the files of the PVCs that the rollback is about to change, whatever their pods or a policy say, and no
//! others. It must work on a broken application, so it runs no hook or dump and overlooks mistaken annotations. Files
//! that keep changing are no error, since the rollback copies them again once their writers have stopped.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use crate::api::{Backup, labels};
use crate::volume::method::Method;
use crate::volume::workload::PvcExt;

pub(super) struct SafetyClaims(BTreeSet<String>);

impl SafetyClaims {
    /// `None` for any other backup.
    pub fn of(backup: &Backup) -> Option<Self> {
        let names = backup.annotations().get(labels::SAFETY_CLAIMS)?;
        Some(Self(names.split(',').map(str::to_owned).collect()))
    }

    pub fn method(&self, pvc: &PersistentVolumeClaim) -> Method {
        match (self.0.contains(&pvc.name_any()), pvc.is_bound()) {
            (false, _) => Method::Skip("the rollback leaves it as it is"),
            (true, false) => Method::Skip("it is not bound, so it holds no data"),
            (true, true) => Method::Copy("the rollback changes it"),
        }
    }
}
