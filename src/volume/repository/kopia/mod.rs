//! Reads the Kopia repositories that Velero wrote. Nothing here can write to a store.
//!
//! Each layer of the format, in Kopia's own words, rests on the one below it:
//!
//! | Layer | Is | Files |
//! |---|---|---|
//! | Snapshot | A manifest that names the object of a directory, which names the objects of its entries | `snapshot`, `manifest`, `directory` |
//! | Object | A stream of bytes: one content, or if it is indirect a list of them | `object` |
//! | Content | An encrypted range of a pack blob, found through the index | `contents`, `index`, `index_blobs` |
//! | Blob | A file in the store. `kopia.repository` holds the key | `blobs`, `format`, `cipher` |
//!
//! A content is named by its hash, and its cipher authenticates that name along with its bytes. So nothing is hashed
//! here, as in Kopia's own reader, and a repository may use any hash.

mod blobs;
mod cipher;
mod contents;
mod directory;
mod format;
#[cfg(test)]
mod fuzz;
mod id;
mod index;
mod index_blobs;
mod manifest;
mod object;
mod repository;
mod snapshot;
