//! The archive of a backup's objects. It knows nothing of clusters or buckets.
//!
//! An archive is one tar stream, cut into independent zstd frames that each hold whole entries of one resource. age
//! may wrap the stream once. Beside it goes an index with a line for each frame: its place, its hash and its names.
//! So stock tools open the whole, while Ark reads one resource or one object without touching the rest, and damage
//! costs only the frames that it hits.
//!
//! A [`Reader`] exists only once every entry has passed [`admit`]. The gzip archives of Velero and early Ark are
//! rewritten into this form when opened, so there is one way to read.

mod encryption;
mod frame;
mod index;
mod item;
mod limits;
mod path;
mod random_access;
mod reader;
mod salvage;
mod tarball;
#[cfg(test)]
pub(crate) mod tests;
mod velero_reader;
pub(crate) mod velero_writer;
mod writer;

pub(crate) use encryption::{Keys, generate_key};
pub(crate) use index::{Lookup, find_item, list_keys, look_up};
pub(crate) use item::{Entry, ItemKey};
pub(crate) use limits::{admit, admit_checked};
pub(crate) use random_access::Source;
pub(crate) use reader::Reader;
pub(crate) use writer::Writer;

/// The SHA-256 of `bytes`, in hex.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}
