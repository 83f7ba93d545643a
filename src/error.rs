//! The one error type of the public API.

use std::fmt;

/// Why a pipeline could not take an object to a final phase. Its text names the cause and the next step.
///
/// A run that ends as Failed is not an `Error`: the returned object has that phase, and the reason.
#[derive(Debug)]
pub struct Error(pub(crate) anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self(error)
    }
}
