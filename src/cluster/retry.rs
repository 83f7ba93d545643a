//! How long, and how often, a request is tried again.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::ApiError;

static REQUEST_TIMEOUT_MS: AtomicU64 = AtomicU64::new(70_000);
static EVER_RESPONDED: AtomicBool = AtomicBool::new(false);

/// Sets, for the whole process, how long the API server may stay silent before a request is sent again.
pub(crate) fn set_request_timeout(timeout: Duration) {
    REQUEST_TIMEOUT_MS.store(timeout.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
}

/// Runs a call until it succeeds, fails for good, or has failed for too long.
pub(super) async fn retry<T, E, F>(mut call: impl FnMut() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, E>>,
    E: Into<ApiError>,
{
    let mut retries = Retries::new(true);
    loop {
        let error = match timed(call()).await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        retries.wait(error).await?;
    }
}

/// One try, within the request timeout.
pub(super) async fn timed<T, E: Into<ApiError>>(call: impl Future<Output = Result<T, E>>) -> Result<T, ApiError> {
    let limit = Duration::from_millis(REQUEST_TIMEOUT_MS.load(Relaxed));
    let result = match tokio::time::timeout(limit, call).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(ApiError::no_response(format!("nothing came for {limit:?}"))),
    };
    if !matches!(result, Err(ApiError { code: 0, .. })) {
        EVER_RESPONDED.store(true, Relaxed);
    }
    result
}

/// How long to go on trying after the first failure.
fn retry_period(error: &ApiError, expect_response: bool) -> Duration {
    Duration::from_secs(match error.code {
        _ if !error.is_transient() => 0,
        // Most likely the wrong address, and somebody is waiting at a terminal.
        0 if !expect_response => 2,
        // Long enough for an API server to restart or to shed its load.
        0 | 429 => 180,
        // An aggregated API that is down gives 503 for ever, and must not hold up the rest.
        _ => 30,
    })
}

/// The state of one run of failures.
pub(super) struct Retries {
    enabled: bool,
    delays: ExponentialBackoff,
    /// When the current kind of failure began.
    since: Option<(u16, Instant)>,
    first: Option<Instant>,
}

impl Retries {
    pub fn new(enabled: bool) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(3))
            .with_jitter()
            .without_max_times()
            .build();
        Self { enabled, delays, since: None, first: None }
    }

    /// Waits before the next try, or hands the error back if there is to be none.
    pub async fn wait(&mut self, mut error: ApiError) -> Result<(), ApiError> {
        if !self.enabled {
            return Err(error);
        }
        error.after_retry = self.first.is_some();
        let first = *self.first.get_or_insert_with(Instant::now);
        // A restarting server refuses connections and then gives 503, and each stage gets its own period.
        self.since.take_if(|(code, _)| *code != error.code);
        let (_, since) = *self.since.get_or_insert((error.code, Instant::now()));
        let expect_response = EVER_RESPONDED.load(Relaxed) || super::in_pod();
        if since.elapsed() >= retry_period(&error, expect_response) || first.elapsed() >= Duration::from_secs(300) {
            return Err(error);
        }
        tracing::debug!("trying again: {error}");
        let asked = error.retry_after.unwrap_or_default().min(Duration::from_secs(30));
        tokio::time::sleep(self.delays.next().unwrap_or_default().max(asked)).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(code: u16, message: &str) -> ApiError {
        ApiError { code, message: message.into(), ..ApiError::default() }
    }

    #[test]
    fn only_transient_errors_are_retried() {
        for code in [400, 401, 403, 404, 409, 410, 422] {
            assert_eq!(retry_period(&error(code, ""), true), Duration::ZERO, "{code}");
        }
        assert_eq!(retry_period(&error(500, "Internal error occurred: failed calling webhook"), true), Duration::ZERO);
        assert!(retry_period(&error(503, ""), true) < retry_period(&error(429, ""), true));
        assert!(retry_period(&error(0, ""), false) < retry_period(&error(0, ""), true));
    }

    #[tokio::test]
    async fn a_refusal_after_a_lost_response_says_so() {
        let mut responses = [error(0, "reset"), error(409, "exists")].into_iter();
        let result: Result<(), _> = retry(|| std::future::ready(Err(responses.next().unwrap()))).await;
        let error = result.unwrap_err();
        assert!(error.code == 409 && error.after_retry);
    }
}
