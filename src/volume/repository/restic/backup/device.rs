//! Saves a raw block device as one file, through a helper container.
//!
//! Nothing shifts on a device, so it is cut into blobs at fixed offsets. A blob's ID is its SHA-256, which the helper
//! works out itself, so only the blobs that the repository lacks cross the API server.
//!
//! A device that may be in use is gone over again. Two passes that find the same prove that it held still between them.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use rustic_core::Id;
use rustic_core::repofile::{BlobType, Metadata, Node, NodeType};

use super::passes::{Stored, record_damage};
use super::saver::Saver;
use crate::api::clip;
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::restic::format::files::id_of;
use crate::volume::repository::restic::format::tree::TreeWriter;
use crate::volume::repository::shell::device::{Device, IMAGE};

const MIN_BLOB: u64 = 512 << 10;
/// The most that restic puts in a blob.
const MAX_BLOB: u64 = 8 << 20;
/// The list of a device's blobs is held in memory, so a large device gets larger blobs, and not more.
const USUAL_BLOBS: u64 = 1 << 18;
/// The blobs of one command, which is what a broken stream repeats.
const BATCH: usize = 256;
/// So many are checked for zeros at once, which saves starting processes.
const RUN: u64 = 16;
const PASSES: u32 = 3;

/// Prints a line for each of `$2` blobs from the offset `$1`: `0` if it is all zeros, and else its hash.
const HASH: &str = r#"
hash_run() {
    at=$1 blank=
    is_blank $1 $(($2 * blob)) $direct && blank=yes
    while [ $at -lt $(($1 + $2 * blob)) ]; do
        if [ -n "$blank" ]; then echo 0; else part $at $blob | sha256sum || exit; fi
        at=$((at + blob))
    done
}
"#;

/// With `is_clone`, nothing writes to the device.
pub(crate) fn copy(reader: Reader, device: &Device, is_clone: bool, progress: &Progress) -> Result<Stored> {
    let stat = device.stat(false, &reader.backend.stop)?;
    progress.set_total(stat.size);
    let (saver, blob) = (Saver::new(&reader, progress, None), blob_size(stat.size));
    let zeros = vec![0; blob as usize];
    let image = Image { device, saver: &saver, size: stat.size, blob, zeros_id: id_of(&zeros), zeros };
    let mut ids = vec![Id::default(); usize::try_from(stat.size.div_ceil(blob))?];
    image.pass(&mut ids, true)?;
    let mut is_still = is_clone;
    for _ in 1..PASSES {
        is_still = is_still || !image.pass(&mut ids, false)?;
    }
    if !is_still {
        progress.kept_changing(IMAGE.as_ref());
    }

    // With no time stamps, the tree of an unchanged device is the same too.
    let (uid, gid) = (Some(stat.uid), Some(stat.gid));
    let meta = Metadata { mode: Some(0o600), uid, gid, size: stat.size, links: 1, ..Metadata::default() };
    let content = Some(ids.into_iter().map(Into::into).collect());
    let mut tree = TreeWriter::default();
    tree.append(&Node { content, ..Node::new_node(IMAGE.as_ref(), NodeType::File, meta) })?;
    let (tree, uploaded) = (saver.save_tree(tree, None)?, saver.finish()?);
    record_damage(&reader, progress)?;
    Ok(Stored { reader, tree, uploaded })
}

fn blob_size(device: u64) -> u64 {
    device.div_ceil(USUAL_BLOBS).next_power_of_two().clamp(MIN_BLOB, MAX_BLOB)
}

struct Image<'a> {
    device: &'a Device,
    saver: &'a Saver<'a>,
    size: u64,
    blob: u64,
    zeros: Vec<u8>,
    zeros_id: Id,
}

impl Image<'_> {
    /// Brings `ids` up to date, and stores their blobs. Says whether any has changed.
    fn pass(&self, ids: &mut [Id], is_first: bool) -> Result<bool> {
        let batches = ids.chunks_mut(BATCH).enumerate().par_bridge().map(|(number, ids)| {
            let first = (number * BATCH) as u64;
            let has_changed = self.update(first, ids)?;
            if is_first {
                self.saver.progress.add_bytes(self.length(first, ids.len() as u64));
            }
            anyhow::Ok(has_changed)
        });
        batches.try_reduce(|| false, |one, other| Ok(one || other)).context("cannot copy the device")
    }

    /// The bytes in `count` blobs from the one numbered `first`. The device's last blob may be short.
    fn length(&self, first: u64, count: u64) -> u64 {
        (self.size - first * self.blob).min(count * self.blob)
    }

    /// The same for the blobs from the one numbered `first`.
    fn update(&self, first: u64, ids: &mut [Id]) -> Result<bool> {
        self.saver.check()?;
        let (found, mut lacking) = (self.hash(first, ids.len() as u64)?, Vec::new());
        let has_changed = found != *ids;
        if found.contains(&self.zeros_id) {
            self.saver.save_blob(self.zeros.clone())?;
        }
        for ((number, id), now) in (first..).zip(ids).zip(found) {
            let is_stored = now == *id || now == self.zeros_id || self.saver.reader.index.has(BlobType::Data, now);
            *id = now;
            if !is_stored {
                lacking.push((number, id));
            }
        }
        if !lacking.is_empty() {
            self.fetch(&mut lacking)?;
        }
        Ok(has_changed)
    }

    fn hash(&self, first: u64, count: u64) -> Result<Vec<Id>> {
        let mut script = format!("blob={}{HASH}", self.blob);
        for start in (first..first + count).step_by(RUN as usize) {
            script += &format!("hash_run {} {}\n", start * self.blob, RUN.min(first + count - start));
        }
        let output = self.device.output(&script, &self.saver.reader.backend.stop)?;
        let parse = |(number, line): (u64, &str)| match line.split(' ').next()? {
            "0" if number >= first + count => None,
            "0" if self.length(number, 1) == self.blob => Some(self.zeros_id),
            "0" => Some(id_of(&self.zeros[..self.length(number, 1) as usize])),
            hash => hash.parse().ok(),
        };
        let ids: Option<Vec<_>> = (first..).zip(output.lines()).map(parse).collect();
        ids.filter(|ids| ids.len() as u64 == count)
            .with_context(|| format!("the helper gave no hashes: {:?}", clip(&output, 200)))
    }

    /// Stores the blobs with these numbers. Each gets the ID of what arrived, as it may have changed since it was hashed.
    fn fetch(&self, blobs: &mut [(u64, &mut Id)]) -> Result<()> {
        let mut script = self.device.script("");
        for run in blobs.chunk_by(|one, next| one.0 + 1 == next.0) {
            script.text(&format!("part {} {} || exit\n", run[0].0 * self.blob, run.len() as u64 * self.blob));
        }
        let (is_whole, errors) = self.device.shell.run(&[script], &self.saver.reader.backend.stop, |session| {
            for (number, id) in blobs.iter_mut() {
                let length = self.length(*number, 1);
                let mut bytes = Vec::with_capacity(length as usize);
                if session.by_ref().take(length).read_to_end(&mut bytes)? as u64 != length {
                    return session.end_step().map(|_| false);
                }
                self.saver.check()?;
                **id = self.saver.save_blob(bytes)?;
            }
            Ok(session.end_step()? == 0)
        })?;
        ensure!(is_whole, "it could not be read to its end: {:?}", clip(errors.trim(), 600));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_device_gets_larger_blobs_and_not_more() {
        let sizes = [0, 2 << 30, 128 << 30, (128 << 30) + 512, 2 << 40, 64 << 40];
        assert_eq!(sizes.map(|size| blob_size(size) >> 10), [512, 512, 512, 1024, 8192, 8192]);
    }
}
