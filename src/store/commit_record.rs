//! The commit record: the one small file whose presence makes a backup exist.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::signing::{Signed, Signer};
use super::{File, layout};
use crate::api::{Backup, RunStatus, labels};
use crate::archive::sha256;

const FORMAT_VERSION: u64 = 1;
const KIND: &str = "commit record";
/// The API server would not have stored a larger Backup.
pub(super) const MAX_BYTES: u64 = 4 << 20;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub name: String,
    /// The folder that holds the files.
    pub attempt: String,
    /// The public keys that the files are encrypted to. Empty if they are not encrypted.
    pub recipients: Vec<String>,
    pub files: BTreeMap<String, FileRecord>,
    pub backup: Backup,
    /// Of a record that was read: what its signature covers, and what that signature proves.
    #[serde(skip)]
    pub proof: (String, Signed),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileRecord {
    pub name: String,
    pub size: u64,
    /// Of the bytes as stored, so that they can be checked without a key.
    pub sha256: String,
}

#[derive(Debug, thiserror::Error)]
#[error("it has storage format version {0}, and this Ark reads up to version {FORMAT_VERSION}; upgrade Ark")]
pub(super) struct NewerFormat(u64);

impl Record {
    pub(super) fn file(&self, file: File) -> Option<&FileRecord> {
        self.files.get(file.role())
    }

    pub(super) fn encode(&self, signer: Option<&Signer>) -> Result<Vec<u8>> {
        let mut document = serde_json::to_value(self)?;
        document["formatVersion"] = FORMAT_VERSION.into();
        let checksum = checksum(&document);
        if let Some(signer) = signer {
            document["signature"] = signer.field(KIND, &checksum)?;
        }
        document["checksum"] = checksum.into();
        Ok(format!("{document:#}\n").into())
    }

    /// Reads the record that was stored for the backup `name`.
    pub(super) fn decode(name: &str, bytes: &[u8]) -> Result<Self> {
        let document: Value = serde_json::from_slice(bytes).context("its commit record is not valid JSON")?;
        match document["formatVersion"].as_u64() {
            Some(version) if version > FORMAT_VERSION => return Err(NewerFormat(version).into()),
            version => ensure!(version == Some(FORMAT_VERSION), "its commit record has no valid format version"),
        }
        let checksum = checksum(&document);
        ensure!(document["checksum"] == checksum, "its commit record is damaged: the checksum does not match");
        let signed = Signed::check(KIND, &checksum, &document["signature"]);
        let mut record: Self = serde_json::from_value(document).context("its commit record is malformed")?;
        record.proof = (checksum, signed);
        for own in [&record.name, &record.backup.metadata.name.clone().unwrap_or_default()] {
            ensure!(own == name, "its commit record is that of backup {own:?}; a backup cannot be renamed");
        }
        for name in record.files.values().map(|file| &file.name).chain([&record.attempt]) {
            layout::check_name(name).context("its commit record is malformed")?;
        }
        ensure!(
            record.file(File::Archive).and(record.file(File::Index)).is_some(),
            "its commit record names no archive"
        );
        Ok(record)
    }
}

/// Covers the compact JSON with sorted keys, less the checksum itself and the signature.
pub(super) fn checksum(document: &Value) -> String {
    let mut covered = document.as_object().cloned().unwrap_or_default();
    covered.retain(|key, _| key != "checksum" && key != "signature");
    sha256(Value::Object(covered).to_string().as_bytes())
}

/// The Backup as the record holds it. The record is never encrypted, so it then leaves out what can quote the cluster.
pub(super) fn portable(backup: &Backup, encrypted: bool) -> Backup {
    let mut backup = backup.clone();
    backup.metadata = portable_metadata(&backup.metadata);
    if encrypted {
        backup.spec.hooks = Default::default();
        backup.spec.ordered_resources.clear();
        for status in backup.status.iter_mut() {
            conceal(&mut status.run);
            status.claims.items.clear();
            status.dumps.clear();
        }
    }
    backup
}

/// What still means something in another cluster.
pub(super) fn portable_metadata(metadata: &ObjectMeta) -> ObjectMeta {
    let mut annotations = metadata.annotations.clone();
    for annotations in annotations.iter_mut() {
        annotations.retain(|key, _| {
            ![LAST_APPLIED, labels::VERIFY, labels::MANUAL, labels::SAFETY_CLAIMS].contains(&key.as_str())
        });
    }
    let ObjectMeta { name, namespace, uid, creation_timestamp, labels, .. } = metadata.clone();
    ObjectMeta { name, namespace, uid, creation_timestamp, labels, annotations, ..ObjectMeta::default() }
}

/// Messages name objects and quote hooks. The encrypted results file has them all.
pub(super) fn conceal(status: &mut RunStatus) {
    status.problems.clear();
    status.failure_reason.clear();
    status.conditions.iter_mut().for_each(|condition| condition.message.clear());
}
