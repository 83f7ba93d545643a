//! What an archive holds: objects, each under the key that names it in a cluster.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Names one object. Keys sort by resource, then namespace, then name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ItemKey {
    /// `plural.group`, or the bare plural in the core group.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl ItemKey {
    pub(crate) fn new(resource: impl Into<String>, namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { resource: resource.into(), namespace: namespace.into(), name: name.into() }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        let mut fingerprint = Fingerprint::default();
        let digest = Sha256::digest(format!("{}/{}/{}", self.resource, self.namespace, self.name));
        fingerprint.copy_from_slice(&digest[..size_of::<Fingerprint>()]);
        fingerprint
    }
}

/// Stands for a key where one is held for every object: a tenth of the size, and too long to collide by chance.
pub(super) type Fingerprint = [u8; 12];

impl fmt::Display for ItemKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(f, "{}/{}", self.resource, self.name)
        } else {
            write!(f, "{}/{}/{}", self.resource, self.namespace, self.name)
        }
    }
}

/// One object, as the JSON that the API server sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub key: ItemKey,
    pub json: Bytes,
}
