//! Backups in Velero's layout, which Ark up to 0.10 shared: reading and deleting theirs, and exporting Ark's.
//!
//! A backup that one of them wrote is *foreign*, as its label in the cluster says.

mod delete;
mod documents;
mod export;
mod layout;
mod read;
