//! The one error type of the public API.

use std::fmt;

/// Why a pipeline could not take an object to a final phase. Its text names the cause and the next step.
///
/// A run that ends as Failed is not an `Error`: the returned object has that phase, and the reason.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: anyhow::Error,
}

/// What kind of [`Error`] it is, for a caller that decides what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such Backup or Restore, or it is being deleted.
    NotFound,
    /// Another runner has run the object or is running it. Each runs only once.
    AlreadyStarted,
    /// It was stopped before a final phase could be written.
    Cancelled,
    /// A setting or an `ARK_*` variable is wrong.
    InvalidSettings,
    /// The API server refused the credentials, or they lack a right.
    PermissionDenied,
    /// The API server could not be reached or kept failing. A later try may succeed.
    Unavailable,
    /// Anything else.
    Other,
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl fmt::Display) -> Error {
        Error::new(self, anyhow::anyhow!("{message:#}"))
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: anyhow::Error) -> Self {
        Self { kind, cause }
    }

    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.cause)
    }
}

impl std::error::Error for Error {}
