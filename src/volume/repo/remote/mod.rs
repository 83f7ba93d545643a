//! Volumes that are reached through a shell in a helper container, which needs nothing but BusyBox. Every call blocks.
//!
//! ```text
//! backup   probe ── listing (find, stat) ── compare with the parent ── fetch what differs (tar)
//! restore  probe ── send (tar, dd) ── links and metadata ── listing, compared with the snapshot
//! ```

pub(super) mod backup;
mod fetch;
mod listing;
mod probe;
pub(super) mod restore;
mod script;
mod send;
mod trees;

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::Result;

/// Starts commands in the container.
pub(in crate::volume) trait Exec: Send + Sync {
    /// Gives the command's input and output. Dropping both closes its input.
    fn start(&self, command: &[String]) -> Result<(Box<dyn Write + Send>, Box<dyn Read + Send>)>;
}

/// A folder in a container.
#[derive(Clone)]
pub(in crate::volume) struct Remote {
    pub(in crate::volume) exec: Arc<dyn Exec>,
    pub(in crate::volume) folder: String,
}
