//! What surrounds the writing of files into a claim: its lease, the checks before the first write, and the marks by
//! which a later restore knows what the claim holds.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use serde_json::json;

use super::claims::{Waiting, path_of, subject_of};
use super::plan::{AWAITS_DATA, FILL, FILL_FAILED, Fill, STARTED};
use super::{Filler, Target};
use crate::json::{self, annotation};
use crate::run::Outcome;
use crate::volume::lease::Lease;
use crate::volume::mount::{self, Pod, claim_sketch};
use crate::volume::objects::{Kind, Objects};
use crate::volume::record::{Data, Files, Subject};
use crate::volume::remark;
use crate::volume::stream::Helper;

const PLANS_AT_ONCE: usize = 8;

/// A claim that has passed its checks, and how it is to be filled.
pub(super) type Planned = Waiting<(Files, Fill)>;

impl Filler {
    /// Reports the claims that cannot be filled, and gives the others. A real restore then holds their leases.
    pub(super) async fn plan_fills(&self, claims: Vec<Waiting<Files>>) -> Vec<Planned> {
        let plan = async |mut waiting: Waiting<Files>| {
            let planned = self.plan_fill(&mut waiting).await;
            let Waiting { source, claim, data } = waiting;
            if annotation(&claim, AWAITS_DATA).is_some() {
                self.state().incomplete.insert(subject_of(&claim));
            }
            let fill = planned.inspect_err(|error| self.fail(&subject_of(&claim), format_args!("{error:#}")));
            Some(Waiting { source, claim, data: (data, fill.ok()??) })
        };
        let plans = stream::iter(claims.into_iter().map(plan).collect::<Vec<_>>()).buffered(PLANS_AT_ONCE);
        plans.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    async fn plan_fill(&self, Waiting { source, claim, data }: &mut Waiting<Files>) -> Result<Option<Fill>> {
        let (subject, cluster) = (subject_of(claim), &self.run.cluster);
        if !self.spec.dry_run {
            let lease = Lease::acquire(&self.run, "PersistentVolumeClaim", claim).await;
            // A claim that another restore is about to overwrite bears no mark yet.
            let lease = lease.inspect_err(|_| self.state().incomplete.extend([subject.clone()]))?;
            self.state().leases.insert(subject.clone(), Arc::new(lease));
            // Whoever had the lease before may have filled it since it was read.
            *claim = claim_sketch(
                &Objects::new(cluster, Kind::Claim, subject.namespace()).require(json::name(claim)).await?,
            );
        }
        let Some(fill) = Fill::of(claim, data, self.is_named(claim)) else {
            match annotation(claim, AWAITS_DATA) {
                Some(_) => self.report_incomplete(&subject, &format!("use --overwrite-claims {}", path_of(claim))),
                None => self.report_left_alone(claim, None),
            }
            return Ok(None);
        };
        let is_created = self.state().created.contains_key(&subject);
        let mut fill = match fill.check_backup(data, self.was_incomplete(source)) {
            // Its volume may be an old one that is not empty.
            Err(_) if is_created => Fill::of(claim, data, false).unwrap_or(Fill::Fresh),
            checked => checked.map(|()| fill)?,
        };
        if fill == Fill::IfEmpty && annotation(&self.static_volume(claim).await?, AWAITS_DATA).is_some() {
            fill = Fill::Fresh;
        }
        // A pod that was waiting for the claim has started on its own files.
        if fill == Fill::IfEmpty && !mount::users(cluster, subject.namespace(), json::name(claim)).await?.is_empty() {
            self.report_left_alone(claim, None);
            json::remove(claim, "metadata/annotations", &[AWAITS_DATA]);
            if !self.spec.dry_run {
                self.note_filled(&subject, true).await;
            }
            return Ok(None);
        }
        self.ensure_unused(claim, fill).await.map(|()| Some(fill))
    }

    /// The volume that a claim names, or null.
    async fn static_volume(&self, claim: &serde_json::Value) -> Result<serde_json::Value> {
        let volumes = Objects::new(&self.run.cluster, Kind::Volume, "");
        Ok(volumes.get(json::text(claim, "spec/volumeName")).await?.unwrap_or_default())
    }

    /// A volume may outlive its claim and come back with the next restore, which must not take its files for whole.
    async fn mark_volume(&self, claim: &serde_json::Value, is_half_filled: bool) -> Result<()> {
        let volume = self.static_volume(claim).await?;
        let is_static = volume.is_object() && annotation(&volume, "pv.kubernetes.io/provisioned-by").is_none();
        if !is_static || annotation(&volume, AWAITS_DATA).is_some() == is_half_filled {
            return Ok(());
        }
        let mark = json!({"metadata": {"annotations": {AWAITS_DATA: is_half_filled.then_some(FILL_FAILED)}}});
        Objects::new(&self.run.cluster, Kind::Volume, "").patch(json::name(&volume), mark).await
    }

    async fn ensure_unused(&self, claim: &serde_json::Value, fill: Fill) -> Result<()> {
        let users = mount::users(&self.run.cluster, json::namespace(claim), json::name(claim)).await?;
        let unused = fill.check_users(claim, &users);
        // It may hold new data by now, so no later restore may pick it up unasked.
        if unused.is_err() && annotation(claim, AWAITS_DATA).is_some() && !self.spec.dry_run {
            self.note_filled(&subject_of(claim), false).await;
        }
        unused
    }

    pub(super) fn preview_fills(&self, claims: &[Planned]) {
        for Waiting { source, claim, data: (_, fill) } in claims {
            let subject = subject_of(claim);
            self.state().incomplete.remove(&subject);
            if self.was_incomplete(source) {
                self.report_saved_incomplete(&subject);
            }
            let message = match fill {
                // Of all that a dry run can foresee, this destroys the most.
                Fill::Overwrite => "its files would be replaced by those in the backup",
                Fill::IfEmpty => "it would get its old volume back, and the backup's files only if that is empty",
                Fill::Fresh | Fill::Restart => continue,
            };
            remark(&self.run, &subject, Outcome::Warning, message);
        }
    }

    /// `holder` is the pod that has mounted the claim.
    pub(super) async fn fill_claim(&self, planned: &Planned, holder: &Result<(Pod, Option<Helper>)>) {
        let Waiting { source, claim, data: (files, fill) } = planned;
        let subject = subject_of(claim);
        let target = match holder {
            Ok((pod, helper)) => Target { pod, volume: pod.volume_of(json::name(claim)), helper: helper.as_ref() },
            Err(error) => return self.fail(&subject, format_args!("{error:#}")),
        };
        // Claims that shared their files may have the same share back, and only the first may fill it.
        let is_shared =
            self.volumes.values().filter(|data| matches!(data, Data::Files(other) if other == files)).nth(1).is_some();
        let _turn = if is_shared { Some(self.share_turn.lock().await) } else { None };
        let before_writing = async {
            let lease = self.state().leases.get(&subject).cloned();
            lease.context("this restore does not hold its lease")?.confirm().await?;
            self.ensure_unused(claim, *fill).await?;
            // From here on what it holds cannot be trusted, however the run ends.
            self.state().incomplete.insert(subject.clone());
            self.mark_volume(claim, true).await?;
            self.mark(
                &subject,
                Some(if *fill == Fill::Overwrite { FILL_FAILED } else { &files.snapshot }),
                Some(STARTED),
            )
            .await
        };
        match self.copy(&subject, target, files, *fill, before_writing).await {
            Some(false) if *fill == Fill::Overwrite || self.run.cancel.is_cancelled() => {}
            // Its workload is held back, so the next restore may pick it up, unless a pod has come meanwhile.
            Some(false) => drop(self.ensure_unused(claim, Fill::Restart).await),
            _ if self.was_incomplete(source) => {
                self.report_saved_incomplete(&subject);
                self.note_filled(&subject, false).await;
            }
            _ => {
                self.state().incomplete.remove(&subject);
                self.note_filled(&subject, true).await;
                if let Err(error) = self.mark_volume(claim, false).await {
                    let message = format!("remove the annotation {AWAITS_DATA} from its volume: {error:#}");
                    remark(&self.run, &subject, Outcome::Warning, message);
                }
            }
        }
    }

    /// Notes on a claim whether it has its data. Either way, no later restore fills it unasked.
    pub(super) async fn note_filled(&self, claim: &Subject, filled: bool) {
        if let Err(error) = self.mark(claim, (!filled).then_some(FILL_FAILED), None).await {
            self.run.report.error(format!(
                "{claim}: remove its annotation {AWAITS_DATA}, or a later restore fills it again: {error:#}"
            ));
        }
    }

    async fn mark(&self, claim: &Subject, awaits: Option<&str>, fill: Option<&str>) -> Result<()> {
        let claims = Objects::new(&self.run.cluster, Kind::Claim, claim.namespace());
        claims.patch(&claim.key().name, json!({"metadata": {"annotations": {AWAITS_DATA: awaits, FILL: fill}}})).await
    }
}
