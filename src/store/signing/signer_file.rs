//! A key's own file in the bucket: its endorsements, and the backups that it vouches for without having written them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key::{Signed, Signer};
use crate::store::commit_record::{FileRecord, checksum};

const KIND: &str = "signer file";
/// Room for some 20,000 of Velero's backups.
pub(super) const MAX_BYTES: u64 = 16 << 20;

/// One backup, exactly as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    /// Of its commit record, or of another program's metadata.
    pub checksum: String,
    /// Another program's metadata has no hashes of the files, so they are here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileRecord>,
}

/// What a list calls a backup's copy for Velero, which must not displace the backup's own entry.
pub(super) fn copy_name(name: &str) -> String {
    format!("backups/{name}")
}

#[derive(Clone, Debug, Default)]
pub(super) struct SignerFile {
    pub signed: Signed,
    /// By name.
    pub backups: BTreeMap<String, Listed>,
}

impl SignerFile {
    pub(super) fn encode(signer: &Signer, backups: &BTreeMap<String, Listed>) -> Result<Vec<u8>> {
        let mut document = json!({"formatVersion": 1, "backups": backups});
        document["signature"] = signer.field(KIND, &checksum(&document))?;
        Ok(format!("{document:#}\n").into())
    }

    /// `None` unless its signature holds.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let document: Value = serde_json::from_slice(bytes).ok()?;
        let signed = Signed::check(KIND, &checksum(&document), &document["signature"]);
        let backups = BTreeMap::deserialize(&document["backups"]).ok()?;
        (signed.key().is_some() && document["formatVersion"] == 1).then_some(Self { signed, backups })
    }
}
