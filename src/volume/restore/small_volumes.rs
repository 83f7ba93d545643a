//! Lets the small PVCs of a helper pod share movers, since starting a pod takes far longer than filling one of them.

use futures::future::join_all;
use kube::ResourceExt;

use super::file_copy::Target;
use super::filler::{Filler, PendingPvc};
use super::pvc_files::PlannedPvc;
use crate::volume::file_copy::mover::{SMALL_BYTES, volumes_per_mover};
use crate::volume::record::VolumeKey;
use crate::volume::repository_access::is_arks;
use crate::volume::workload::{PodSummary, User};

/// A PVC, and who mounts it.
type Fill<'a> = (&'a PlannedPvc, &'a User);

impl Filler {
    pub(super) fn may_share_mover(&self, PendingPvc { data: (files, _), .. }: &PlannedPvc) -> bool {
        // Velero does not always record a size.
        let has_size = files.bytes > 0 || is_arks(&files.repository);
        has_size && files.bytes <= SMALL_BYTES && !self.is_on_a_common_share(files)
    }

    pub(super) async fn fill_small_pvcs(&self, pod: &PodSummary, fills: &[Fill<'_>]) {
        let fill = async |fills: &[Fill<'_>]| {
            let done = if fills.len() > 1 { self.share_mover(pod, fills).await } else { 0 };
            let rest = fills[done..].iter().map(|(planned, user)| self.fill_pvc(planned, pod, user, None));
            join_all(rest.collect::<Vec<_>>()).await;
        };
        join_all(fills.chunks(volumes_per_mover(fills.len())).map(fill).collect::<Vec<_>>()).await;
    }

    /// Says how many of them it has dealt with. What kept it from the others is for their own copies to report.
    async fn share_mover(&self, pod: &PodSummary, fills: &[Fill<'_>]) -> usize {
        let Ok(_permit) = self.copier.permit(pod).await else { return 0 };
        let mut specs = Vec::new();
        for (PendingPvc { pvc, data: (files, mode), .. }, user) in fills {
            let (key, volume) = (&VolumeKey::of(pvc), pod.volume_of(&pvc.name_any()));
            match self.describe(Target { key, pod, volume, user, container: None, paths: &[] }, files, *mode).await {
                Ok((spec, false)) => specs.push(spec),
                _ => return 0,
            }
        }
        let outcomes = self.copier.movers.share(pod, specs, |index| self.begin_fill(fills[index].0)).await;
        let done = outcomes.len();
        for ((planned, _), copied) in fills.iter().zip(outcomes) {
            let (files, mode) = &planned.data;
            self.end_fill(planned, self.report_copy(&VolumeKey::of(&planned.pvc), files, *mode, copied)).await;
        }
        done
    }
}
