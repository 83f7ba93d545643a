//! Finds snapshots among the manifests, which are kept in gzipped batches. Every call blocks.

use std::collections::HashMap;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Deserialize;

use super::contents::Contents;
use super::directory::{Record, RecordKind};
use super::id::ContentId;
use super::object::MAX_JSON_BYTES;
use crate::store::Damage;

const PREFIX: u8 = b'm';
/// The most that index format 2 can record.
const MAX_BATCH_BYTES: u64 = 1 << 28;

#[derive(Deserialize)]
struct Batch {
    entries: Option<Vec<Manifest>>,
}

#[derive(Deserialize)]
struct Manifest {
    id: String,
    modified: Timestamp,
    #[serde(default)]
    deleted: bool,
    data: Option<Data>,
}

/// That of a snapshot. A policy has none of these.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    root_entry: Option<Record>,
    incomplete: String,
    stats: Stats,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stats {
    total_size: u64,
}

/// The newest manifest of each ID that was asked for.
pub(super) struct Manifests {
    found: HashMap<String, Manifest>,
    /// The damage to a batch. It matters only to a snapshot that is in no other.
    damage: Option<String>,
}

impl Manifests {
    pub fn find(contents: &Contents, ids: &[String]) -> Result<Self> {
        let read = |batch: ContentId| -> Result<Vec<Manifest>> {
            let all = Batch::parse(batch, &contents.read(batch, MAX_BATCH_BYTES)?)?.entries.unwrap_or_default();
            // Collecting would keep the memory of the whole batch.
            let mut wanted = Vec::new();
            wanted.extend(all.into_iter().filter(|manifest| ids.contains(&manifest.id)));
            Ok(wanted)
        };
        let (mut all, mut damage) = (Vec::new(), None);
        for batch in contents.index.with_prefix(PREFIX).into_par_iter().map(read).collect::<Vec<_>>() {
            match batch {
                Err(error) if error.is::<Damage>() => damage = Some(error.to_string()),
                batch => all.extend(batch?),
            }
        }
        all.sort_by_key(|manifest| (manifest.modified, manifest.deleted));
        Ok(Self { found: all.into_iter().map(|manifest| (manifest.id.clone(), manifest)).collect(), damage })
    }

    /// The top directory of a snapshot, and the size of its files.
    pub fn root(&self, contents: &Contents, id: &str) -> Result<(&Record, u64)> {
        let manifest = match (self.found.get(id), &self.damage) {
            (Some(manifest), _) => manifest,
            (None, Some(damage)) => bail!(Damage(format!("snapshot {id} cannot be found, as {damage}"))),
            (None, None) => bail!(contents.missing(format_args!("snapshot {id}"))),
        };
        ensure!(!manifest.deleted, Damage(format!("snapshot {id} has been deleted")));
        let Some(Data { root_entry: Some(root), incomplete, stats }) = &manifest.data else {
            bail!("manifest {id} is not a snapshot")
        };
        ensure!(incomplete.is_empty(), "snapshot {id} was never finished ({incomplete:?}); restore another backup");
        ensure!(root.kind == RecordKind::Directory, "snapshot {id} is of a single file, not of a volume");
        Ok((root, stats.total_size))
    }
}

impl Batch {
    fn parse(id: ContentId, gzipped: &[u8]) -> Result<Self> {
        let json = BufReader::new(MultiGzDecoder::new(gzipped).take(MAX_JSON_BYTES));
        serde_json::from_reader(json).with_context(|| Damage(format!("{id} is malformed")))
    }
}
