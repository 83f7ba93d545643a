//! The store errors that callers tell apart.

/// Stored data is missing or corrupt. Any other error, such as a store that does not respond, says nothing of the data.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Damage(pub String);

/// The store's own response, passed off as a broken request so that it is not retried.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refusal(pub String);

/// A request that was sent and got no response from the store itself, so that it may yet take effect.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NoResponse(pub String);

/// No credentials could be had for a request. The message is complete: advice about the store would mislead.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NoCredentials(pub String);

/// The store's no to a request about versions or locks.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Rejection {
    pub status: u16,
    pub message: String,
}

impl Rejection {
    pub(super) fn status_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|rejection| rejection.status)
    }
}
