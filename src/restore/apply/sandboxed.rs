//! The objects that the restore of a restore test leaves out, and the types that a tenant's does.

use super::desired_object::Desired;
use super::item_result::ItemResult;
use super::pass::Pass;
use super::restorer::Restorer;
use crate::archive::ItemKey;
use crate::kinds::{NAMESPACES, QUOTAS};
use crate::run::Outcome;

impl Restorer {
    /// The outcome of an object whose type decides it. `key` is where it would go.
    pub(super) fn screen_type(&self, source: &ItemKey, key: &ItemKey) -> Option<ItemResult> {
        let is_tenants = self.run.tenant.is_some();
        let Some(sandbox) = &self.transformer.sandbox else {
            let reason = "a tenant's restore leaves it as it is, with its labels";
            return (is_tenants && key.resource == NAMESPACES).then(|| ItemResult::new(Outcome::Skipped, reason));
        };
        if key.resource == NAMESPACES {
            // The test makes these itself, without the labels by which policies and webhooks select the original.
            self.note_new(key);
            return Some(ItemResult::new(Outcome::Created, ""));
        }
        let reason = match key.resource.as_str() {
            QUOTAS | "limitranges" if is_tenants => "the test has those that the namespace has now",
            resource => sandbox.refuses_type(resource)?,
        };
        sandbox.note_refused(source, key, reason);
        Some(self.left_out(source, reason))
    }

    /// The outcome of an object that is not safe to restore.
    pub(super) fn screen(&self, desired: &Desired, pass: &Pass) -> Option<ItemResult> {
        let sandbox = self.transformer.sandbox.as_ref()?;
        if let Some(reason) = sandbox.refuses(&desired.key, &desired.object, &desired.owners) {
            sandbox.note_refused(&desired.source, &desired.key, &reason);
            return Some(self.left_out(&desired.source, &reason));
        }
        if let Some(part) = desired.left_out_part.filter(|_| !pass.round.is_retry()) {
            sandbox.note_left_out(&desired.source, part);
        }
        None
    }

    fn left_out(&self, source: &ItemKey, reason: &str) -> ItemResult {
        self.run.report.info(format!("{source} is left out: {reason}"));
        ItemResult::new(Outcome::Skipped, reason)
    }
}
