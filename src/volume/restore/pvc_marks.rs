//! The annotations by which a later restore knows what a PVC holds, and the messages that explain them.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::fill_mode::FILL_FAILED;
use super::filler::Filler;
use crate::run::Outcome;
use crate::volume::record::{VolumeData, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::workload::{AWAITS_DATA, FILL, PvcExt};

pub(super) const STAYS_INCOMPLETE: &str = "an earlier restore left it incomplete, and it stays so";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

impl Filler {
    /// Notes on a PVC whether it has its data. Either way, no later restore fills it unasked.
    pub(super) async fn note_filled(&self, key: &VolumeKey, filled: bool) {
        if let Err(error) = self.mark_pvc(key, (!filled).then_some(FILL_FAILED), None).await {
            self.run.report.error(format!(
                "{key}: remove its annotation {AWAITS_DATA}, or a later restore fills it again: {error:#}"
            ));
        }
    }

    pub(super) async fn mark_pvc(&self, key: &VolumeKey, awaits: Option<&str>, fill: Option<&str>) -> Result<()> {
        let mark = |pvc: &mut PersistentVolumeClaim| {
            annotate(pvc, AWAITS_DATA, awaits);
            annotate(pvc, FILL, fill);
        };
        Ok(self.run.workloads.api(key.namespace()).update_if_exists(&key.item().name, mark).await?)
    }

    /// A static PersistentVolume may outlive its PVC and come back with the next restore, which must not take its files
    /// for complete.
    pub(super) async fn mark_pv(&self, pvc: &PersistentVolumeClaim, is_half_filled: bool) -> Result<()> {
        let pvs = self.run.ark.api_all::<PersistentVolume>();
        if let Some(pv) = pvs.get(pvc.volume_name()).await?
            && (self.run.tenant.is_none() || pvc.has_volume(&pv))
            && !pv.annotations().contains_key(PROVISIONED_BY)
            && pv.annotations().contains_key(AWAITS_DATA) != is_half_filled
        {
            pvs.update_if_exists(&pv.name_any(), |pv| annotate(pv, AWAITS_DATA, is_half_filled.then_some(FILL_FAILED)))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn is_pv_half_filled(&self, pvc: &PersistentVolumeClaim) -> Result<bool> {
        let pv = self.run.ark.api_all::<PersistentVolume>().get(pvc.volume_name()).await?;
        Ok(pv.is_some_and(|pv| pv.annotations().contains_key(AWAITS_DATA)))
    }

    /// It is an error unless the PVC `has_held` the saved data, or may have.
    pub(super) fn report_left_alone(&self, pvc: &PersistentVolumeClaim, data: Option<&VolumeData>, has_held: bool) {
        let advice = match data {
            Some(VolumeData::CsiSnapshot(_) | VolumeData::DiskSnapshot(_)) => {
                "only a new volume can be made from its snapshot".to_owned()
            }
            _ => format!("to replace its files with the backup's, use --overwrite-claims {}", pvc.path()),
        };
        let (outcome, why, otherwise) = match has_held {
            true => (Outcome::Warning, "it has a volume, which was left as it is", ""),
            false => (Outcome::Error, "another PVC has its name", "; to keep that PVC, use --restore-volumes=false"),
        };
        let message = format!("its data was not restored: {why}; {advice}{otherwise}");
        report_volume(&self.run, &VolumeKey::of(pvc), outcome, message);
    }

    pub(super) fn report_incomplete(&self, key: &VolumeKey, remedy: &str) {
        let accept = format!("to accept it as it is, remove its annotation {AWAITS_DATA}");
        self.fail(key, format_args!("an earlier restore left it incomplete; {remedy}; {accept}"));
        self.state().incomplete.insert(key.clone());
    }

    pub(super) fn report_saved_incomplete(&self, key: &VolumeKey) {
        let advice = format!("restore an older backup over it, or accept it by removing its annotation {AWAITS_DATA}");
        let message = format!("a restore had left it empty or half filled when it was saved; {advice}");
        report_volume(&self.run, key, Outcome::Error, message);
        self.state().incomplete.insert(key.clone());
    }
}

/// `None` removes the annotation.
pub(super) fn annotate(object: &mut impl ResourceExt, key: &str, value: Option<&str>) {
    match value {
        Some(value) => object.annotations_mut().insert(key.to_owned(), value.to_owned()),
        None => object.annotations_mut().remove(key),
    };
}
