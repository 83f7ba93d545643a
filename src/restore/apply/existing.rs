//! Restoring an object whose name is in use.
//!
//! Where the two seem to differ, the API server is asked what patching would do. That settles defaults that the archive
//! lacks and values that it normalises, and tells `recreate` what cannot be patched.

use anyhow::{Context, Result};
use serde_json::Value;

use super::api_errors::Refusal;
use super::desired_object::Desired;
use super::item_result::ItemResult;
use super::owner_references::names_all;
use super::pass::Pass;
use super::restorer::Restorer;
use super::target_cluster::{DRY_RUN, WRITE};
use crate::api::{ExistingResourcePolicy as Policy, labels};
use crate::json::{merge_patch, set};
use crate::kinds::*;
use crate::restore::compare::diff::{changes, summary};
use crate::restore::compare::{accept_assigned, add_provenance, lost_nulls, normalize, normalize_sanitized};
use crate::restore::plan::Item;
use crate::restore::rules::{finalizers, managed_fields, merge_existing};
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
    pub(super) async fn existing(
        &self,
        desired: &Desired,
        mut live: Value,
        item: Item,
        pass: &Pass,
    ) -> Result<ItemResult> {
        let extended = self.extend(desired, &mut live).await?;
        let mut done = match (self.difference(desired, &live).await?, extended) {
            (None, Some(done)) => done,
            (Some(_), Some(done)) if desired.is_shared() || item.dependency => done,
            (None, None) => ItemResult::new(Outcome::Unchanged, ""),
            (Some(difference), _) => self.resolve(desired, &live, difference, item, pass).await?,
        };
        // An interrupted restore may have created it and got no further.
        let is_ours = Self::bears_label(desired, &live, labels::BACKUP_NAME);
        if is_ours
            && done.outcome == Outcome::Unchanged
            && managed_fields::is_held_by_ark(&live)
            && !self.dry_run
            && let Some(record) = desired.fields.record()
        {
            self.reinstate_field_owners(desired, record).await;
        }
        if matches!(done.outcome, Outcome::Unchanged | Outcome::Updated) && !desired.owners.is_empty() {
            let may_link = is_ours || self.policy != Policy::None;
            done.unlinked = self.policy == Policy::Recreate || (may_link && !names_all(&live, &desired.owners));
        }
        match desired.resource() {
            PVCS => {
                self.filler.pvc_restored(&desired.source, &live, false);
                if is_ours {
                    self.note_new_volume(desired, &live);
                }
            }
            // An earlier restore left it waiting for its volumes, so its hooks have yet to run too.
            PODS if self.filler.pod_found(&desired.source, &live) && !self.dry_run => {
                self.hooks.prepare_pod(&mut desired.object.clone());
                self.hooks.pod_created(&live);
            }
            CRDS if !self.dry_run => {
                let crd =
                    if done.outcome == Outcome::Updated { self.target.get(desired.address()).await? } else { None };
                self.await_established(desired, crd.unwrap_or(live), pass.started).await?;
            }
            _ => {}
        }
        Ok(done)
    }

    fn normalize(&self, desired: &Desired, live: &Value) -> Value {
        normalize(desired.resource(), live.clone(), self.transformer.preserve_node_ports)
    }

    /// Makes the additions that no policy forbids, and brings `live` up to date with them.
    async fn extend(&self, desired: &Desired, live: &mut Value) -> Result<Option<ItemResult>> {
        let resource = desired.resource();
        if resource != SERVICE_ACCOUNTS
            && !(matches!(resource, ROLE_BINDINGS | CLUSTER_ROLE_BINDINGS) && desired.is_shared())
        {
            return Ok(None);
        }
        let (now, goal) = (self.normalize(desired, live), normalize_sanitized(resource, desired.object.clone()));
        let merged = match resource {
            SERVICE_ACCOUNTS => merge_existing::account(&now, &goal),
            _ => merge_existing::binding(&now, &goal, &desired.unmapped_subjects).context(
                "it now grants another role than in the backup, so the copy's accounts were not added to it",
            )?,
        };
        if merged == now {
            return Ok(None);
        }
        let mut patch = merge_patch(&now, &merged);
        // The patch holds whole lists, which must not undo a change made since they were read.
        set(&mut patch, "metadata", "resourceVersion", live["metadata"]["resourceVersion"].clone());
        *live = self.target.patch(desired.address(), &patch, if self.dry_run { DRY_RUN } else { WRITE }).await?;
        let changes = changes(resource, &now, &merged);
        let message = format!("added to {}", summary(&changes));
        Ok(Some(ItemResult { changes, ..ItemResult::new(Outcome::Updated, message) }))
    }

    async fn difference(&self, desired: &Desired, live: &Value) -> Result<Option<Difference>> {
        let resource = desired.resource();
        let (now, mut goal) = (self.normalize(desired, live), normalize_sanitized(resource, desired.object.clone()));
        accept_assigned(resource, &now, &mut goal);
        // A volume that has been expanded cannot shrink, and holds the backup's files just as well.
        if resource == PVCS && self.filler.is_rollback() {
            set(&mut goal, "spec", "resources", now["spec"]["resources"].clone());
        }
        if goal == now {
            return Ok(None);
        }
        let patch = merge_patch(&now, &goal);
        let (mut result, refusal) = match self.target.patch(desired.address(), &patch, DRY_RUN).await {
            Ok(patched) => (self.normalize(desired, &patched), None),
            Err(error) => (goal.clone(), Some(error)),
        };
        let nulls = lost_nulls(&goal, &result);
        if result == now && !nulls.is_empty() {
            result = self.normalize(desired, &self.target.set_nulls(desired.address(), &nulls, true).await?);
        }
        Ok((result != now).then(|| Difference { patch, nulls, changes: changes(resource, &now, &result), refusal }))
    }

    async fn resolve(
        &self,
        desired: &Desired,
        live: &Value,
        difference: Difference,
        item: Item,
        pass: &Pass,
    ) -> Result<ItemResult> {
        if let Some(done) = self.leave_to_controller(desired).await? {
            return Ok(done);
        }
        // An update may be what scales a stopped workload up again.
        if let Some(done) = self.held_back(desired).filter(|_| self.policy != Policy::None) {
            return Ok(done);
        }
        let Difference { mut patch, nulls, changes, refusal } = difference;
        let fields = summary(&changes);
        let done = match (self.policy, refusal) {
            _ if desired.is_shared() => {
                ItemResult::new(Outcome::Skipped, "the original uses it, so it was left as it is")
            }
            _ if item.dependency => ItemResult::new(
                Outcome::Skipped,
                format!("it exists, and was left as it is though it differs in {fields}"),
            ),
            (Policy::None, _) => ItemResult::new(
                Outcome::Differs,
                format!("it exists and differs in {fields}; --existing-resource-policy update would change it"),
            ),
            (_, None) if self.dry_run => ItemResult::new(Outcome::Updated, fields),
            (_, None) => {
                add_provenance(&mut patch, &desired.object);
                self.target.patch(desired.address(), &patch, WRITE).await.context("the update was refused")?;
                if !nulls.is_empty() {
                    let set = self.target.set_nulls(desired.address(), &nulls, false).await;
                    set.context("it was updated, but its null values were refused")?;
                }
                if let Some(record) = desired.fields.record() {
                    self.reinstate_field_owners(desired, record).await;
                }
                ItemResult::new(Outcome::Updated, fields)
            }
            (_, Some(error)) if Refusal::of(&error) != Refusal::Invalid => {
                return Err(error.context("the update was refused"));
            }
            (_, Some(error))
                if self.filler.is_rollback() && finalizers::has_operators_finalizer(desired.resource(), live) =>
            {
                let why = format!("the update of {fields} was refused, and it is not recreated: {}", finalizers::RISK);
                ItemResult::new(Outcome::Failed, error.context(why))
            }
            (Policy::Recreate, Some(_)) if !holds_data(desired.resource()) => {
                ItemResult { outcome: Outcome::Recreated, message: fields, ..self.recreate(desired, live, pass).await? }
            }
            (_, Some(error)) => {
                let advice = match holds_data(desired.resource()) {
                    true => "Ark never deletes an object of this type",
                    false => "--existing-resource-policy recreate would replace it",
                };
                ItemResult::new(
                    Outcome::Failed,
                    error.context(format!("the update of {fields} was refused, and {advice}")),
                )
            }
        };
        Ok(ItemResult { changes, ..done })
    }
}
