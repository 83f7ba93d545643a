//! The kinds that the commands handle, and how messages name their objects.

use std::fmt::Debug;

use anyhow::anyhow;
use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api;
use crate::cli::output::did_you_mean;
use crate::tenant::Owner;

/// A kind that the CLI handles.
pub(crate) trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + PartialEq
    + Serialize
    + DeserializeOwned
    + Send
    + 'static
{
    /// The kind as users type it.
    const NOUN: &'static str;
}

macro_rules! kinds {
    ($($kind:ident = $noun:literal,)*) => { $(impl Kind for api::$kind { const NOUN: &'static str = $noun; })* };
}

kinds! {
    Backup = "backup",
    Restore = "restore",
    Tenant = "tenant",
    RestoreTest = "restore test",
    Schedule = "schedule",
    BackupStorageLocation = "backup-location",
    VolumeSnapshotLocation = "snapshot-location",
    BackupRepository = "repo",
    DeleteBackupRequest = "delete request",
}

/// An object's kind and name, for messages.
pub(crate) fn title<K: Kind>(object: &K) -> String {
    format!("{} {:?}", K::NOUN, object.name_any())
}

/// The error for a name that is not among `known`.
pub(crate) fn missing<K: Kind>(
    name: &str,
    scope: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> anyhow::Error {
    anyhow!("there is no {} {name:?} in {scope}{}", K::NOUN, did_you_mean(name, known))
}

/// The server makes the copy of a tenant's Schedule again as the original is, so a change to it would not last.
pub(crate) fn refuse_copy<K: Kind>(object: &K) -> anyhow::Result<()> {
    let Some(owner) = Owner::of(object) else { return Ok(()) };
    let (namespace, name) = (&owner.namespace, object.name_any());
    Err(anyhow!("{} is a tenant's; name it as {} with `-n {namespace}`", title(object), owner.short_name(&name)))
}
