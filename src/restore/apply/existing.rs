//! Restoring an object whose name is in use.
//!
//! Where the two seem to differ, the API server is asked what patching would do. That settles defaults that the archive
//! lacks and values that it normalises, and tells `recreate` what cannot be patched.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Restorer;
use super::item::Done;
use super::owners::names_all;
use super::pass::Pass;
use super::refusal::Refusal;
use super::shape::Wanted;
use super::target::{PLAIN, TRIAL};
use crate::api::{ExistingResourcePolicy as Policy, labels};
use crate::json::{merge_patch, set};
use crate::kinds::*;
use crate::restore::object::compare::{accept_settled, add_provenance, lost_nulls, meaning, meaning_of_fixed};
use crate::restore::object::diff::{changes, summary};
use crate::restore::object::{extend, fields};
use crate::restore::plan::Item;
use crate::run::{Change, Outcome};

/// How a live object differs from the wanted one.
struct Difference {
    patch: Value,
    /// What the patch cannot say: the members that are to be null.
    nulls: Vec<String>,
    changes: Vec<Change>,
    /// Why the API server would refuse the patch.
    refusal: Option<anyhow::Error>,
}

impl Restorer {
    pub(super) async fn existing(&self, wanted: &Wanted, mut live: Value, item: Item, pass: &Pass) -> Result<Done> {
        let extended = self.extend(wanted, &mut live).await?;
        let mut done = match (self.difference(wanted, &live).await?, extended) {
            (None, Some(done)) => done,
            (Some(_), Some(done)) if wanted.is_shared() || item.dependency => done,
            (None, None) => Done::new(Outcome::Unchanged, ""),
            (Some(difference), _) => self.resolve(wanted, &live, difference, item, pass).await?,
        };
        // An interrupted restore may have created it and got no further.
        let is_ours = Self::bears_label(wanted, &live, labels::BACKUP_NAME);
        if is_ours
            && done.outcome == Outcome::Unchanged
            && fields::is_held_by_ark(&live)
            && !self.dry_run
            && let Some(record) = wanted.fields.record()
        {
            self.reinstate_field_owners(wanted, record).await;
        }
        if matches!(done.outcome, Outcome::Unchanged | Outcome::Updated) && !wanted.owners.is_empty() {
            let may_link = is_ours || self.policy != Policy::None;
            done.unlinked = self.policy == Policy::Recreate || (may_link && !names_all(&live, &wanted.owners));
        }
        match wanted.resource() {
            CLAIMS => {
                self.filler.claim_restored(&wanted.source, &live, false);
                if is_ours {
                    self.note_new_volume(wanted, &live);
                }
            }
            // An earlier restore left it waiting for its volumes, so its hooks have yet to run too.
            PODS if self.filler.pod_found(&wanted.source, &live) && !self.dry_run => {
                self.hooks.prepare_pod(&mut wanted.object.clone());
                self.hooks.pod_created(&live);
            }
            CRDS if !self.dry_run => {
                let crd =
                    if done.outcome == Outcome::Updated { self.target.get(wanted.address()).await? } else { None };
                self.await_established(wanted, crd.unwrap_or(live), pass.started).await?;
            }
            _ => {}
        }
        Ok(done)
    }

    fn meaning(&self, wanted: &Wanted, live: &Value) -> Value {
        meaning(wanted.resource(), live.clone(), self.shaper.preserve_node_ports)
    }

    /// Makes the additions that no policy forbids, and brings `live` up to date with them.
    async fn extend(&self, wanted: &Wanted, live: &mut Value) -> Result<Option<Done>> {
        let resource = wanted.resource();
        if resource != ACCOUNTS && !(matches!(resource, ROLE_BINDINGS | CLUSTER_ROLE_BINDINGS) && wanted.is_shared()) {
            return Ok(None);
        }
        let (now, goal) = (self.meaning(wanted, live), meaning_of_fixed(resource, wanted.object.clone()));
        let merged = match resource {
            ACCOUNTS => extend::account(&now, &goal),
            _ => extend::binding(&now, &goal, &wanted.unmapped_subjects).context(
                "it now grants another role than in the backup, so the copy's accounts were not added to it",
            )?,
        };
        if merged == now {
            return Ok(None);
        }
        let mut patch = merge_patch(&now, &merged);
        // The patch holds whole lists, which must not undo a change made since they were read.
        set(&mut patch, "metadata", "resourceVersion", live["metadata"]["resourceVersion"].clone());
        *live = self.target.patch(wanted.address(), &patch, if self.dry_run { TRIAL } else { PLAIN }).await?;
        let changes = changes(resource, &now, &merged);
        let message = format!("added to {}", summary(&changes));
        Ok(Some(Done { changes, ..Done::new(Outcome::Updated, message) }))
    }

    async fn difference(&self, wanted: &Wanted, live: &Value) -> Result<Option<Difference>> {
        let resource = wanted.resource();
        let (now, mut goal) = (self.meaning(wanted, live), meaning_of_fixed(resource, wanted.object.clone()));
        accept_settled(resource, &now, &mut goal);
        if goal == now {
            return Ok(None);
        }
        let patch = merge_patch(&now, &goal);
        let (mut result, refusal) = match self.target.patch(wanted.address(), &patch, TRIAL).await {
            Ok(patched) => (self.meaning(wanted, &patched), None),
            Err(error) => (goal.clone(), Some(error)),
        };
        let nulls = lost_nulls(&goal, &result);
        if result == now && !nulls.is_empty() {
            result = self.meaning(wanted, &self.target.set_nulls(wanted.address(), &nulls, true).await?);
        }
        Ok((result != now).then(|| Difference { patch, nulls, changes: changes(resource, &now, &result), refusal }))
    }

    async fn resolve(
        &self,
        wanted: &Wanted,
        live: &Value,
        difference: Difference,
        item: Item,
        pass: &Pass,
    ) -> Result<Done> {
        if let Some(done) = self.leave_to_controller(wanted).await? {
            return Ok(done);
        }
        // An update may be what scales a stopped workload up again.
        if let Some(done) = self.held_back(wanted).filter(|_| self.policy != Policy::None) {
            return Ok(done);
        }
        let Difference { mut patch, nulls, changes, refusal } = difference;
        let fields = summary(&changes);
        let done = match (self.policy, refusal) {
            _ if wanted.is_shared() => Done::new(Outcome::Skipped, "the original uses it, so it was left as it is"),
            _ if item.dependency => {
                Done::new(Outcome::Skipped, format!("it exists, and was left as it is though it differs in {fields}"))
            }
            (Policy::None, _) => Done::new(
                Outcome::Differs,
                format!("it exists and differs in {fields}; --existing-resource-policy update would change it"),
            ),
            (_, None) if self.dry_run => Done::new(Outcome::Updated, fields),
            (_, None) => {
                add_provenance(&mut patch, &wanted.object);
                self.target.patch(wanted.address(), &patch, PLAIN).await.context("the update was refused")?;
                if !nulls.is_empty() {
                    let set = self.target.set_nulls(wanted.address(), &nulls, false).await;
                    set.context("it was updated, but its null values were refused")?;
                }
                if let Some(record) = wanted.fields.record() {
                    self.reinstate_field_owners(wanted, record).await;
                }
                Done::new(Outcome::Updated, fields)
            }
            (_, Some(error)) if Refusal::of(&error) != Refusal::Invalid => {
                return Err(error.context("the update was refused"));
            }
            (Policy::Recreate, Some(_)) if !holds_data(wanted.resource()) => {
                Done { outcome: Outcome::Recreated, message: fields, ..self.recreate(wanted, live, pass).await? }
            }
            (_, Some(error)) => {
                let advice = match holds_data(wanted.resource()) {
                    true => "Ark never deletes an object of this type",
                    false => "--existing-resource-policy recreate would replace it",
                };
                Done::new(Outcome::Failed, error.context(format!("the update of {fields} was refused, and {advice}")))
            }
        };
        Ok(Done { changes, ..done })
    }
}
