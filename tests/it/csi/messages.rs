//! The fields of the CSI specification's messages that the driver uses.

use std::collections::BTreeMap;

pub type Map = BTreeMap<String, String>;

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($encoding:tt)*]),* $(,)? })*) => {$(
        #[derive(Clone, prost::Message)]
        pub struct $name { $(#[prost($($encoding)*)] pub $field: $type),* }
    )*};
}

messages! {
    PluginInfo {
        kind: String = [string, tag = "1"],
        name: String = [string, tag = "2"],
        endpoint: String = [string, tag = "3"],
        supported_versions: Vec<String> = [string, repeated, tag = "4"],
    }
    Empty {}
    Id { id: String = [string, tag = "1"] }
    Number { value: u64 = [uint64, tag = "1"] }
    Capability { kind: Option<Number> = [message, tag = "1"] }
    Capabilities { all: Vec<Capability> = [message, repeated, tag = "1"] }
    Topology { segments: Map = [btree_map = "string, string", tag = "1"] }
    NodeInfo { id: String = [string, tag = "1"], topology: Option<Topology> = [message, tag = "3"] }

    Access { block: Option<Empty> = [message, tag = "1"] }
    Source { snapshot: Option<Id> = [message, tag = "1"], volume: Option<Id> = [message, tag = "2"] }
    Requirements { preferred: Vec<Topology> = [message, repeated, tag = "2"] }
    CreateVolume {
        name: String = [string, tag = "1"],
        required_bytes: Option<Number> = [message, tag = "2"],
        access: Vec<Access> = [message, repeated, tag = "3"],
        source: Option<Source> = [message, tag = "6"],
        requirements: Option<Requirements> = [message, tag = "7"],
    }
    Volume {
        bytes: u64 = [uint64, tag = "1"],
        id: String = [string, tag = "2"],
        source: Option<Source> = [message, tag = "4"],
        topology: Option<Topology> = [message, tag = "5"],
    }
    CreatedVolume { volume: Option<Volume> = [message, tag = "1"] }
    Publish { volume: String = [string, tag = "1"], target: String = [string, tag = "4"] }
    Unpublish { volume: String = [string, tag = "1"], target: String = [string, tag = "2"] }

    CreateSnapshot {
        volume: String = [string, tag = "1"],
        name: String = [string, tag = "2"],
        secrets: Map = [btree_map = "string, string", tag = "3"],
    }
    Snapshot {
        bytes: u64 = [uint64, tag = "1"],
        id: String = [string, tag = "2"],
        volume: String = [string, tag = "3"],
        created_seconds: Option<Number> = [message, tag = "4"],
        is_ready: bool = [bool, tag = "5"],
        group: String = [string, tag = "6"],
    }
    OneSnapshot { snapshot: Option<Snapshot> = [message, tag = "1"] }
    DeleteSnapshot { id: String = [string, tag = "1"], secrets: Map = [btree_map = "string, string", tag = "2"] }
    ListSnapshots { id: String = [string, tag = "4"], secrets: Map = [btree_map = "string, string", tag = "5"] }
    Snapshots { entries: Vec<OneSnapshot> = [message, repeated, tag = "1"] }

    GroupRequest {
        id: String = [string, tag = "1"],
        members: Vec<String> = [string, repeated, tag = "2"],
        secrets: Map = [btree_map = "string, string", tag = "3"],
    }
    Group {
        id: String = [string, tag = "1"],
        snapshots: Vec<Snapshot> = [message, repeated, tag = "2"],
        created_seconds: Option<Number> = [message, tag = "3"],
        is_ready: bool = [bool, tag = "4"],
    }
    OneGroup { group: Option<Group> = [message, tag = "1"] }
}
