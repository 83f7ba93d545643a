//! One group snapshot, shared by the tasks of its PVCs. The first to need it takes it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::sync::OnceCell;

use crate::run::{Outcome, Run};
use crate::threads::lock;
use crate::volume::record::VolumeKey;
use crate::volume::report::report_volume;
use crate::volume::snapshot::csi::NewSnapshot;
use crate::volume::snapshot::csi::group::{GroupSpec, NewGroup, is_unsupported};

/// It must end in [`VolumeGroup::end`].
pub(super) struct VolumeGroup {
    spec: GroupSpec,
    pvcs: Vec<VolumeKey>,
    /// `None` inside if it could not be taken.
    taken: OnceCell<Option<Taken>>,
}

struct Taken {
    group: NewGroup,
    asked: Timestamp,
    /// By the names of the PVCs that have yet to fetch theirs.
    members: Mutex<BTreeMap<String, NewSnapshot>>,
}

impl VolumeGroup {
    pub fn new(spec: GroupSpec, pvcs: Vec<VolumeKey>) -> Self {
        Self { spec, pvcs, taken: OnceCell::new() }
    }

    /// A PVC's snapshot, and when that was asked for. `None` if the PVC has to take its own, which has been reported.
    pub async fn snapshot_of(&self, run: &Run, pvc: &VolumeKey, limit: Duration) -> Option<(NewSnapshot, Timestamp)> {
        let report = |error: &anyhow::Error| {
            let outcome = if is_unsupported(error) { Outcome::Warning } else { Outcome::Error };
            report_inconsistent(run, &self.spec.label.1, &self.pvcs, outcome, format_args!("{error:#}"));
        };
        let take = || async { Box::pin(self.take(run, limit)).await.inspect_err(report).ok() };
        let taken = self.taken.get_or_init(take).await.as_ref()?;
        Some((lock(&taken.members).remove(&pvc.item().name)?, taken.asked))
    }

    async fn take(&self, run: &Run, limit: Duration) -> Result<Taken> {
        let (asked, group) = (Timestamp::now(), NewGroup::create(run, &self.spec).await?);
        let members = group.until_taken(run, limit).await.map(BTreeMap::from_iter).and_then(|members| {
            for pvc in &self.pvcs {
                ensure!(members.contains_key(&pvc.item().name), "{pvc} is not in VolumeGroupSnapshot {}", group.name);
            }
            Ok(members)
        });
        match members {
            Ok(members) => {
                let (GroupSpec { namespace, label: (_, name), .. }, count) = (&self.spec, members.len());
                run.report
                    .info(format!("volume group {namespace}/{name}: {count} PVCs taken together as {}", group.name));
                Ok(Taken { group, asked, members: Mutex::new(members) })
            }
            Err(error) => {
                destroy(run, &group).await;
                Err(error)
            }
        }
    }

    /// Leaves its snapshots with the driver if it `is_kept`, and else destroys them. Fails if they could not be kept.
    pub async fn end(&self, run: &Run, is_kept: bool) -> Result<()> {
        let Some(Some(Taken { group, .. })) = self.taken.get() else { return Ok(()) };
        let kept = if is_kept { group.keep().await } else { Ok(()) };
        if !is_kept || kept.is_err() {
            destroy(run, group).await;
        }
        kept
    }
}

async fn destroy(run: &Run, group: &NewGroup) {
    if let Err(error) = group.destroy().await {
        run.report.warn(format!("VolumeGroupSnapshot {} is left behind: {error:#}", group.name));
    }
}

pub(super) fn report_inconsistent(run: &Run, group: &str, pvcs: &[VolumeKey], outcome: Outcome, why: impl Display) {
    let message =
        format!("the PVCs of volume group {group} are saved one by one, and are not consistent with each other");
    pvcs.iter().for_each(|pvc| report_volume(run, pvc, outcome, format!("{message}: {why}")));
}
