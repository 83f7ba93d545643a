//! The Events that the controller emits.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::EventType::{self, Normal, Warning};
use kube::runtime::events::{Event, Recorder};

use super::context::Context;
use super::key::{Key, name_prefix};
use super::summary::Summary;
use crate::api::{self, LocationPhase, Phase, condition};

/// The recorder names an Event after its object and adds 17 characters, and a name has at most 253.
const LONGEST_OBJECT_NAME: usize = 236;

impl Context {
    /// Logs a line and emits it as an Event, without waiting for the API server.
    pub fn event(&self, key: &Key, type_: EventType, reason: &str, note: &str) {
        match type_ {
            Warning => tracing::warn!(parent: None, object = %key, reason, "{note}"),
            Normal => tracing::info!(parent: None, object = %key, reason, "{note}"),
        }
        let regarding = ObjectReference {
            api_version: Some(key.kind.api_version()),
            kind: Some(key.kind.to_string()),
            namespace: Some(self.namespace.clone()),
            name: Some(name_prefix(&key.name, LONGEST_OBJECT_NAME).to_owned()),
            uid: self.cache.get(key).map(|entry| entry.uid.clone()),
            ..ObjectReference::default()
        };
        let (reason, note) = (reason.to_owned(), Some(api::clip(note, 1024)));
        let event = Event { type_, action: reason.clone(), reason, note, secondary: None };
        // A shared recorder folds Events with one reason into the first, and so would lose "created Backup NAME".
        let recorder = Recorder::new(self.cluster.client(), "ark-server".into());
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &regarding).await {
                tracing::debug!(object = regarding.name, %error, "the Event was not recorded");
            }
        });
    }

    /// Emits an Event if a run or location has changed its phase, or a backup was found damaged.
    pub fn announce_change(&self, key: &Key, old: Option<&Summary>, new: &Summary) {
        match (old, new) {
            (Some(Summary::Run(old)), Summary::Run(new)) if old.phase != new.phase && !new.synced => {
                let note = match &new.totals {
                    Some(totals) if new.is_stored() => {
                        format!("{} items, {} errors, {} warnings", totals.items, totals.errors, totals.warnings)
                    }
                    Some(totals) if !totals.cause.is_empty() => totals.cause.clone(),
                    _ => format!("the phase is {}", new.phase),
                };
                let failed = matches!(
                    new.phase,
                    Phase::PartiallyFailed | Phase::Failed | Phase::FailedValidation | Phase::Missing
                );
                self.event(key, if failed { Warning } else { Normal }, new.phase.as_str(), &note);
            }
            (Some(Summary::Run(old)), Summary::Run(new)) if new.damaged && !old.damaged => {
                self.event(
                    key,
                    Warning,
                    condition::DAMAGED,
                    "stored data is lost or corrupt; `ark backup describe` says which",
                );
            }
            (Some(Summary::Location(old)), Summary::Location(new)) if old.phase != new.phase => {
                let failed = new.phase == LocationPhase::Unavailable;
                self.event(
                    key,
                    if failed { Warning } else { Normal },
                    new.phase.as_str(),
                    &format!("the location is {}", new.phase),
                );
            }
            _ => {}
        }
    }
}
