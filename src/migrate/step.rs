//! What becomes of one of Velero's objects.

use std::fmt;

use kube::api::DynamicObject;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::survey::{Kind, parse};

/// It has no `Debug`, and its object is not serialised: that may be a Secret, or a hook that quotes one.
#[derive(Serialize)]
pub(crate) struct Step {
    pub action: Action,
    pub kind: Kind,
    /// In Ark's namespace, unless it is left out.
    pub name: String,
    /// The name in Velero's namespace.
    pub source: String,
    /// How it differs from its original, or why it is left out.
    pub remarks: Vec<String>,
    /// What Ark will have, unless it is left out.
    #[serde(skip)]
    pub(super) object: Option<DynamicObject>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Action {
    Create,
    /// Ark has it already.
    Keep,
    LeaveOut,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Step {
    /// The object that Ark will have, as the type of its kind.
    pub(super) fn parse<K: DeserializeOwned>(&self) -> Option<K> {
        parse(self.object.as_ref()?)
    }
}
