//! Credentials that expire: they are fetched at the first request, and again before they run out.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use object_store::CredentialProvider;
use tokio::sync::Mutex;

use super::transport::{self, Connector};
use crate::api;
use crate::store::error::NoCredentials;

/// Longer than the retries of one request, which are all signed with the same credentials.
const MARGIN: Duration = Duration::from_secs(5 * 60);

pub(super) fn failure(message: String, secrets: &[String]) -> object_store::Error {
    let message = api::clip(&transport::redact(message, secrets), 700);
    object_store::Error::Generic { store: "credentials", source: NoCredentials(message).into() }
}

#[async_trait::async_trait]
pub(super) trait SignIn: Send + Sync + 'static {
    type Credential: Send + Sync;

    /// New credentials, and when they expire, if they do.
    async fn sign_in(&self) -> Result<(Self::Credential, Option<SystemTime>)>;
}

pub(super) struct Renewing<S: SignIn> {
    source: S,
    secrets: Vec<String>,
    held: Mutex<Option<Held<S::Credential>>>,
}

struct Held<C> {
    credential: Arc<C>,
    expires: Option<SystemTime>,
    renew_at: Option<SystemTime>,
}

impl<S: SignIn> Renewing<S> {
    pub(super) fn provider(source: S, connector: &Connector) -> Arc<Self> {
        Arc::new(Self { source, secrets: connector.secrets.clone(), held: Mutex::default() })
    }

    async fn get_at(&self, now: SystemTime) -> Result<Arc<S::Credential>> {
        let mut held = self.held.lock().await;
        if let Some(held) = held.as_ref().filter(|held| held.renew_at.is_none_or(|time| now < time)) {
            return Ok(held.credential.clone());
        }
        let (credential, expires) = match (self.source.sign_in().await, held.as_ref()) {
            (Ok((credential, expires)), _) => (Arc::new(credential), expires),
            // An outage of the token service need not end a run whose credentials still work.
            (Err(_), Some(old)) if old.expires.is_some_and(|time| now < time) => (old.credential.clone(), old.expires),
            (Err(error), _) => return Err(error),
        };
        let renew_at = expires.map(|time| time - MARGIN.min(time.duration_since(now).unwrap_or_default() / 2));
        *held = Some(Held { credential: credential.clone(), expires, renew_at });
        Ok(credential)
    }
}

impl<S: SignIn> fmt::Debug for Renewing<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Renewing")
    }
}

#[async_trait::async_trait]
impl<S: SignIn> CredentialProvider for Renewing<S> {
    type Credential = S::Credential;

    async fn get_credential(&self) -> object_store::Result<Arc<S::Credential>> {
        self.get_at(SystemTime::now()).await.map_err(|error| failure(format!("{error:#}"), &self.secrets))
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    fn minute(count: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(count * 60)
    }

    /// Each sign-in takes the next answer: the minute at which the credentials expire, or a failure.
    struct Answers(Mutex<std::vec::IntoIter<Option<u64>>>);

    #[async_trait::async_trait]
    impl SignIn for Answers {
        type Credential = u64;

        async fn sign_in(&self) -> Result<(u64, Option<SystemTime>)> {
            let expires = self.0.lock().await.next().expect("too many sign-ins").context("the service is down")?;
            Ok((expires, Some(minute(expires))))
        }
    }

    #[tokio::test]
    async fn credentials_are_renewed_early_and_outlast_an_outage_until_they_expire() {
        let source = Answers(vec![Some(60), Some(120), None, None, Some(180)].into_iter().into());
        let renewing = Renewing { source, secrets: Vec::new(), held: Mutex::default() };
        for (now, expected) in [
            (0, Some(60)),
            (54, Some(60)),
            (56, Some(120)),
            (116, Some(120)),
            (117, Some(120)),
            (121, None),
            (122, Some(180)),
        ] {
            assert_eq!(renewing.get_at(minute(now)).await.ok().map(|it| *it), expected, "at minute {now}");
        }
    }
}
