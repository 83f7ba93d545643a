//! The kinds that the controller watches, and one untyped form for all their objects.

use std::fmt;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Config,
    Location,
    Backup,
    Restore,
    Schedule,
    Deletion,
    Download,
    VolumeBackup,
    VolumeRestore,
    Repository,
    Job,
    Pod,
    /// Written for a Config, and not watched.
    SnapshotLocation,
}

impl Kind {
    pub const WATCHED: [Self; 12] = [
        Self::Config,
        Self::Location,
        Self::Backup,
        Self::Restore,
        Self::Schedule,
        Self::Deletion,
        Self::Download,
        Self::VolumeBackup,
        Self::VolumeRestore,
        Self::Repository,
        Self::Job,
        Self::Pod,
    ];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Config => ApiResource::erase::<api::Config>(&()),
            Self::Location => ApiResource::erase::<api::BackupStorageLocation>(&()),
            Self::Backup => ApiResource::erase::<api::Backup>(&()),
            Self::Restore => ApiResource::erase::<api::Restore>(&()),
            Self::Schedule => ApiResource::erase::<api::Schedule>(&()),
            Self::Deletion => ApiResource::erase::<api::DeleteBackupRequest>(&()),
            Self::Download => ApiResource::erase::<api::DownloadRequest>(&()),
            Self::VolumeBackup => ApiResource::erase::<api::PodVolumeBackup>(&()),
            Self::VolumeRestore => ApiResource::erase::<api::PodVolumeRestore>(&()),
            Self::Repository => ApiResource::erase::<api::BackupRepository>(&()),
            Self::Job => ApiResource::erase::<Job>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
            Self::SnapshotLocation => ApiResource::erase::<api::VolumeSnapshotLocation>(&()),
        }
    }

    /// Whether it is one of the two kinds that do the work of the others.
    pub fn is_workload(self) -> bool {
        matches!(self, Self::Job | Self::Pod)
    }

    pub fn named(self, name: &str) -> Key {
        Key { kind: self, name: name.to_owned() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource().kind)
    }
}

/// An object in the controller's namespace. Written as `Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Key {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once('/')?;
        Some(Kind::WATCHED.into_iter().find(|known| known.to_string() == kind)?.named(name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// An object as the API server sent it. Staying untyped keeps a malformed one from breaking its watch.
#[derive(Debug)]
pub(super) struct Object {
    pub key: Key,
    pub meta: ObjectMeta,
    pub json: Value,
}

impl Object {
    pub fn new(kind: Kind, object: DynamicObject) -> Self {
        let DynamicObject { metadata: mut meta, data: mut json, .. } = object;
        meta.managed_fields = None;
        let resource = kind.resource();
        json["apiVersion"] = json!(resource.api_version);
        json["kind"] = json!(resource.kind);
        json["metadata"] = json!(meta);
        Self { key: kind.named(meta.name.as_deref().unwrap_or_default()), meta, json }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.json.clone()).context("the object is malformed")
    }

    pub fn uid(&self) -> &str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    pub fn created(&self) -> Timestamp {
        self.meta.creation_timestamp.as_ref().map_or_else(Timestamp::now, |time| time.0)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.meta.labels.as_ref()?.get(name).map(String::as_str)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.meta.annotations.as_ref()?.get(name).map(String::as_str)
    }

    /// Whether `name` is "true", as a label or as an annotation.
    pub fn is_marked(&self, name: &str) -> bool {
        [&self.meta.labels, &self.meta.annotations].into_iter().flatten().any(|map| api::labels::is_set(map, name))
    }

    pub fn finalizers(&self) -> &[String] {
        self.meta.finalizers.as_deref().unwrap_or_default()
    }

    /// The string at `path`, or an empty one.
    pub fn text(&self, path: &str) -> &str {
        crate::json::text(&self.json, path)
    }

    /// Makes this object the controlling owner of another.
    pub fn owner_reference(&self) -> Value {
        let (api_version, kind) = (&self.json["apiVersion"], &self.json["kind"]);
        json!({"apiVersion": api_version, "kind": kind, "name": self.key.name, "uid": self.uid(), "controller": true})
    }
}

/// Cuts a name to `limit` bytes, such that a dash and a suffix may follow it.
pub(super) fn name_prefix(name: &str, limit: usize) -> &str {
    name[..name.floor_char_boundary(limit)].trim_end_matches(['.', '-'])
}
