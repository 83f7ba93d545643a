//! Where a repository is, or is to be.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use tokio_util::sync::CancellationToken;

use crate::api::Duration;
use crate::store::SigningKey;

/// What every Ark and Velero release has used by default.
pub(crate) const WELL_KNOWN_PASSWORD: &str = "static-passw0rd";

#[derive(Clone)]
pub(crate) struct Storage {
    /// Rooted at the repository.
    pub objects: Arc<dyn ObjectStore>,
    /// Nothing is written, not even the record of damage.
    pub read_only: bool,
    /// Set under object lock: a pack is not deleted before it is this old.
    pub lock_period: Option<Duration>,
    pub stop: CancellationToken,
    /// With a key, snapshots of volumes are signed, and only a signed one serves as a parent.
    pub signing_key: Option<SigningKey>,
    /// Ark has drawn the password that a new repository gets.
    pub has_random_password: bool,
}

impl Storage {
    pub fn new(store: Arc<dyn ObjectStore>, path: &str, read_only: bool, stop: &CancellationToken) -> Self {
        Self {
            objects: Arc::new(PrefixStore::new(store, path)),
            read_only,
            lock_period: None,
            stop: stop.child_token(),
            signing_key: None,
            has_random_password: false,
        }
    }
}
