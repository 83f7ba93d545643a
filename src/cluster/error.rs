//! One error type for every request, and which errors are worth another try.

use std::{fmt, time::Duration};

use kube::{client::UpgradeConnectionError, core::Status, runtime::watcher};

use crate::ErrorKind;

/// A request that the API server refused, or that got no usable response.
#[derive(Clone, Debug, Default)]
pub(crate) struct ApiError {
    /// The HTTP status, or 0 if there was no usable response.
    pub code: u16,
    pub reason: String,
    pub message: String,
    /// An earlier try of the same request may have taken effect, though its response was lost.
    pub after_retry: bool,
    /// What was attempted, if the request was a typed one.
    pub(super) attempted: String,
    pub(super) retry_after: Option<Duration>,
    /// With a 410 on a list: a token that goes on from the same place at a newer version.
    pub(super) continue_token: Option<String>,
    /// The cause is on this side, such as a bad certificate, so waiting will not help.
    pub(super) local: bool,
}

impl ApiError {
    pub(super) fn no_response(message: impl fmt::Display) -> Self {
        Self { message: format!("no response from the API server: {message}"), ..Self::default() }
    }

    pub(super) fn local(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), local: true, ..Self::default() }
    }

    pub(super) fn not_found(kind: &str, name: &str) -> Self {
        Self { code: 404, message: format!("{kind} {name:?} does not exist"), ..Self::default() }
    }

    pub(super) fn during(self, attempted: String) -> Self {
        Self { attempted, ..self }
    }

    /// Names only the position of a JSON error: serde's own text quotes values, which may be a Secret's.
    pub(super) fn unreadable(error: &serde_json::Error) -> Self {
        Self::local(format!("the API server's response is not the JSON expected, at column {}", error.column()))
    }

    pub(super) fn from_response(parts: &http::response::Parts, body: &[u8]) -> Self {
        let mut error = match serde_json::from_slice::<Status>(body) {
            Ok(status) if !status.message.is_empty() => Self::from(status),
            _ => Self {
                message: format!("{}: {}", parts.status, crate::api::clip(String::from_utf8_lossy(body).trim(), 200)),
                ..Self::default()
            },
        };
        error.code = parts.status.as_u16();
        let header = parts.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        error.retry_after = header.map(Duration::from_secs).or(error.retry_after);
        error
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_already_exists(&self) -> bool {
        self.code == 409 && self.reason == "AlreadyExists"
    }

    /// Whether admission has refused an object. It gives 403 as the authorizer does, which speaks of who asks.
    pub fn is_refused_by_admission(&self) -> bool {
        matches!(self.code, 400 | 403 | 422) && !self.message.contains(" resource \"")
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409 && self.reason != "AlreadyExists"
    }

    /// The API server reports a webhook that does not respond as a 500 of its own.
    pub fn is_webhook_failure(&self) -> bool {
        self.code >= 500 && ["failed calling webhook", "conversion webhook"].iter().any(|s| self.message.contains(s))
    }

    /// Whether the server asks for less load.
    pub(super) fn is_overload(&self) -> bool {
        self.code == 429 || self.retry_after.is_some()
    }

    /// Whether the same request may succeed if it is simply sent again.
    pub fn is_transient(&self) -> bool {
        !self.local && matches!(self.code, 0 | 408 | 429 | 500 | 502 | 503 | 504) && !self.is_webhook_failure()
    }
}

/// An error as the library's callers get it, with the kind that its cause has.
impl From<anyhow::Error> for crate::Error {
    fn from(error: anyhow::Error) -> Self {
        let kind = match (error.downcast_ref::<Self>(), error.downcast_ref::<ApiError>()) {
            (Some(known), _) => known.kind(),
            (_, Some(ApiError { code: 401 | 403, .. })) => ErrorKind::PermissionDenied,
            (_, Some(cause)) if cause.is_not_found() => ErrorKind::NotFound,
            (_, Some(cause)) if cause.is_transient() => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.attempted.is_empty() {
            write!(f, "{}: ", self.attempted)?;
        }
        match self.code {
            401 => write!(f, "the API server refused the credentials ({}); they may have expired", self.message),
            _ => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for ApiError {}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        let seconds = status.details.map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
        Self {
            code: status.code,
            reason: status.reason,
            message: status.message,
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds.into())),
            continue_token: status.metadata.and_then(|metadata| metadata.continue_).filter(|token| !token.is_empty()),
            ..Self::default()
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        use kube::Error::*;
        match error {
            Api(status) => Self::from(*status),
            UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)) => Self {
                code: status.as_u16(),
                message: format!("the API server responded with {status}"),
                ..Self::default()
            },
            SerdeError(error) if error.is_eof() => Self::no_response("the body was cut off"),
            SerdeError(error) => Self::local(format!("the API server's response cannot be read: {error}")),
            HyperError(_) | Service(_) | ReadEvents(_) | UpgradeConnection(_) => {
                let cause = anyhow::Error::new(error).root_cause().to_string();
                Self { local: cause.contains("certificate"), ..Self::no_response(cause) }
            }
            other => Self::local(other),
        }
    }
}

impl From<watcher::Error> for ApiError {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::*;
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => Self::from(*status),
            other => Self::local(other),
        }
    }
}
