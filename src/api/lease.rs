//! What the kinds have in common that one process works on at a time.

use k8s_openapi::NamespaceResourceScope;
use serde::{Serialize, de::DeserializeOwned};

/// A kind whose status can hold the lease of the process that works on it.
pub(crate) trait Leasable:
    kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + std::fmt::Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    fn is_new(&self) -> bool;

    fn is_final(&self) -> bool;

    /// The ID that the lease was acquired under. Empty if it never was.
    fn attempt(&self) -> &str;

    /// Moves the status to InProgress.
    fn begin(&mut self, attempt: &str);

    fn cancel_requested(&self) -> bool;
}
