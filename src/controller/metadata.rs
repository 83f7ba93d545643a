//! Shorthands for reading an object's metadata.

use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use crate::api::labels;

pub(crate) trait Metadata: Resource + Sized {
    fn created_at(&self) -> Timestamp {
        self.creation_timestamp().map_or_else(Timestamp::now, |time| time.0)
    }

    fn deleted_at(&self) -> Option<Timestamp> {
        self.meta().deletion_timestamp.as_ref().map(|time| time.0)
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.labels().get(name).map(String::as_str)
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations().get(name).map(String::as_str)
    }

    /// Whether `name` is "true", as a label or as an annotation.
    fn is_marked(&self, name: &str) -> bool {
        labels::is_set(self.labels(), name) || labels::is_set(self.annotations(), name)
    }
}

impl<K: Resource> Metadata for K {}
