//! Velero's plugin protocol: its names, and its messages by their field numbers.
//!
//! Protobuf sends numbers and not names, so calls whose messages have one shape share one type here. Version 2 of an
//! action only adds fields to version 1. Fields that Ark has no use for are left out.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{ItemRef, Progress, Scope};

pub(super) const COOKIE: (&str, &str) = ("VELERO_PLUGIN", "hello");
pub(super) const PROTOCOL_VERSION: &str = "2";
/// Far above any object, and above the listing of a million keys.
pub(super) const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// Go's servers refuse messages past 4 MiB.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

pub(super) mod kind {
    pub const STORE: &str = "ObjectStore";
    pub const SNAPSHOTTER: &str = "VolumeSnapshotter";
    pub const BACKUP: &str = "BackupItemAction";
    pub const BACKUP_V2: &str = "BackupItemActionV2";
    pub const RESTORE: &str = "RestoreItemAction";
    pub const RESTORE_V2: &str = "RestoreItemActionV2";
    pub const DELETE: &str = "DeleteItemAction";
    pub const LISTER: &str = "PluginLister";
    pub const SUPPORTED: [&str; 7] = [STORE, SNAPSHOTTER, BACKUP, BACKUP_V2, RESTORE, RESTORE_V2, DELETE];
}

/// The gRPC path of a method of one kind of plugin.
pub(super) fn path(kind: &str, method: &str) -> String {
    match kind.strip_suffix("V2") {
        Some(service) => format!("/v2.{service}/{method}"),
        None => format!("/generated.{kind}/{method}"),
    }
}

/// The kind and the method that a path names.
pub(super) fn parse_path(path: &str) -> Option<(String, &str)> {
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    match service.split_once('.')? {
        ("v2", kind) => Some((format!("{kind}V2"), method)),
        ("generated", kind) => Some((kind.to_owned(), method)),
        _ => None,
    }
}

macro_rules! messages {
    ($($name:ident { $($tag:tt $field:ident: $type:ty [$($how:tt)+]),* $(,)? })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub(super) struct $name {
            $(#[prost($($how)+, tag = $tag)] pub $field: $type),*
        }
    )*};
}

messages! {
    Listed { 1 plugins: Vec<Identifier> [message, repeated] }
    Identifier { 1 command: String [string], 2 kind: String [string], 3 name: String [string] }
    Stdio { 2 data: Vec<u8> [bytes = "vec"] }
    Init { 1 plugin: String [string], 2 config: BTreeMap<String, String> [btree_map = "string, string"] }
    Flag { 1 value: bool [bool] }
    Text { 1 value: String [string] }
    Texts { 1 values: Vec<String> [string, repeated] }
    Blob { 1 data: Bytes [bytes = "bytes"] }

    // In a listing, the key is the prefix.
    Key { 1 plugin: String [string], 2 bucket: String [string], 3 key: String [string] }
    Chunk { 1 plugin: String [string], 2 bucket: String [string], 3 key: String [string], 4 body: Bytes [bytes = "bytes"] }
    Folders { 1 plugin: String [string], 2 bucket: String [string], 3 delimiter: String [string], 4 prefix: String [string] }

    Volume { 1 plugin: String [string], 2 volume: Bytes [bytes = "bytes"], 3 volume_id: String [string] }
    // A disk, or for a deletion a snapshot.
    Disk {
        1 plugin: String [string], 2 id: String [string], 3 zone: String [string],
        4 tags: BTreeMap<String, String> [btree_map = "string, string"],
    }
    DiskInfo { 1 volume_type: String [string], 2 iops: i64 [int64] }
    NewDisk {
        1 plugin: String [string], 2 snapshot_id: String [string], 3 volume_type: String [string],
        4 zone: String [string], 5 iops: i64 [int64],
    }

    Applies { 1 selector: Option<Selector> [message, optional] }
    Selector {
        1 included_namespaces: Vec<String> [string, repeated], 2 excluded_namespaces: Vec<String> [string, repeated],
        3 included_resources: Vec<String> [string, repeated], 4 excluded_resources: Vec<String> [string, repeated],
        5 labels: String [string],
    }
    Resource { 1 group: String [string], 2 resource: String [string], 3 namespace: String [string], 4 name: String [string] }
    // `run` is the Backup or Restore. Only a restore sends `archived`.
    Execute {
        1 plugin: String [string], 2 item: Bytes [bytes = "bytes"], 3 run: Bytes [bytes = "bytes"],
        4 archived: Bytes [bytes = "bytes"],
    }
    BackedUp {
        1 item: Bytes [bytes = "bytes"], 2 additional: Vec<Resource> [message, repeated],
        3 operation_id: String [string], 4 post_operation: Vec<Resource> [message, repeated],
    }
    Restored {
        1 item: Bytes [bytes = "bytes"], 2 additional: Vec<Resource> [message, repeated], 3 skip: bool [bool],
        4 operation_id: String [string], 5 wait: bool [bool], 6 wait_limit: Option<Span> [message, optional],
    }
    Span { 1 seconds: i64 [int64], 2 nanos: i32 [int32] }
    ItemsReady { 1 plugin: String [string], 2 run: Bytes [bytes = "bytes"], 3 items: Vec<Resource> [message, repeated] }
    Operation { 1 plugin: String [string], 2 id: String [string], 3 run: Bytes [bytes = "bytes"] }
    Progressed { 1 state: Option<State> [message, optional] }
    State { 1 completed: bool [bool], 2 error: String [string], 6 description: String [string] }
}

/// The protocol spells "none" as the empty string.
pub(super) fn filled(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub(super) fn json(value: &serde_json::Value) -> Bytes {
    value.to_string().into()
}

pub(super) fn to_resources(items: &[ItemRef]) -> Vec<Resource> {
    let convert = |ItemRef { resource, namespace, name }: &ItemRef| {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        Resource { group: group.into(), resource: resource.into(), namespace: namespace.clone(), name: name.clone() }
    };
    items.iter().map(convert).collect()
}

pub(super) fn to_items(resources: Vec<Resource>) -> Vec<ItemRef> {
    let convert = |Resource { group, resource, namespace, name }| {
        ItemRef::new(format!("{resource}.{group}").trim_end_matches('.'), namespace, name)
    };
    resources.into_iter().map(convert).collect()
}

impl From<Applies> for Scope {
    fn from(applies: Applies) -> Self {
        let Selector { included_namespaces, excluded_namespaces, included_resources, excluded_resources, labels } =
            applies.selector.unwrap_or_default();
        Self {
            included_namespaces,
            excluded_namespaces,
            included_resources,
            excluded_resources,
            label_selector: labels,
        }
    }
}

impl From<Scope> for Applies {
    fn from(scope: Scope) -> Self {
        let Scope { included_namespaces, excluded_namespaces, included_resources, excluded_resources, .. } = scope;
        let labels = scope.label_selector;
        let selector =
            Selector { included_namespaces, excluded_namespaces, included_resources, excluded_resources, labels };
        Self { selector: Some(selector) }
    }
}

impl From<Progressed> for Progress {
    fn from(progressed: Progressed) -> Self {
        match progressed.state.unwrap_or_default() {
            State { completed: false, description, .. } => Self::Running(description),
            State { error, .. } if error.is_empty() => Self::Completed,
            State { error, .. } => Self::Failed(error),
        }
    }
}

impl From<Progress> for Progressed {
    fn from(progress: Progress) -> Self {
        let (completed, error, description) = match progress {
            Progress::Running(description) => (false, String::new(), description),
            Progress::Completed => (true, String::new(), String::new()),
            Progress::Failed(error) => (true, filled(error).unwrap_or_else(|| "it failed".into()), String::new()),
        };
        Self { state: Some(State { completed, error, description }) }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn each_version_of_an_action_has_its_own_service() {
        for (kind, expected) in [
            (kind::BACKUP, "/generated.BackupItemAction/Execute"),
            (kind::BACKUP_V2, "/v2.BackupItemAction/Execute"),
            (kind::RESTORE_V2, "/v2.RestoreItemAction/Execute"),
        ] {
            assert_eq!(path(kind, "Execute"), expected);
            assert_eq!(parse_path(expected), Some((kind.to_owned(), "Execute")));
        }
    }

    #[test]
    fn a_version_1_response_reads_as_one_without_an_operation() {
        let response =
            Restored::decode(&b"\x0a\x02{}\x12\x15\x0a\x04apps\x12\x07widgets\x1a\x01n\x22\x01w\x18\x01"[..]);
        let response = response.unwrap();
        assert_eq!((&response.item[..], response.skip, &*response.operation_id), (&b"{}"[..], true, ""));
        assert_eq!(to_items(response.additional), [ItemRef::new("widgets.apps", "n", "w")]);
    }

    #[test]
    fn a_failure_without_a_reason_is_still_a_failure() {
        assert!(matches!(Progressed::from(Progress::Failed(String::new())).into(), Progress::Failed(_)));
    }
}
