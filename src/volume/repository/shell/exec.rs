//! A folder in a container, and the way to start commands there.

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::Result;

/// Starts commands in the container.
pub(crate) trait Exec: Send + Sync {
    /// Gives the command's input and output. Dropping both closes its input.
    fn start(&self, command: &[String]) -> Result<(Box<dyn Write + Send>, Box<dyn Read + Send>)>;
}

/// A folder in a container.
#[derive(Clone)]
pub(crate) struct Shell {
    pub exec: Arc<dyn Exec>,
    pub folder: String,
}
