//! Signing in to Entra ID as an application.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use backon::{ExponentialBuilder, Retryable};
use http::StatusCode;
use object_store::azure::AzureCredential;
use serde_json::Value;

use super::certificate::Certificate;
use crate::store::provider::sign_in::SignIn;
use crate::store::provider::transport;
use crate::text;

/// The same in every cloud.
const STORAGE: &str = "https://storage.azure.com";

pub(super) struct Principal {
    pub token_url: String,
    pub client: String,
    pub proof: Proof,
    pub http: reqwest::Client,
    /// Texts that no error may repeat.
    pub secrets: Vec<String>,
}

pub(super) enum Proof {
    Secret(String),
    Certificate(Certificate),
    /// Read at each sign-in, because the kubelet replaces it.
    TokenFile(PathBuf),
}

impl Principal {
    /// Calls the API that Entra ID knows as `resource`.
    pub(super) async fn post(&self, resource: &str, url: url::Url) -> Result<Value> {
        let (token, _) = self.token(resource).await?;
        self.ask(|| Ok(self.http.post(url.clone()).bearer_auth(&token).header("content-length", 0))).await
    }

    async fn token(&self, resource: &str) -> Result<(String, Duration)> {
        let request = || {
            let request = self.http.post(&self.token_url).header("content-type", "application/x-www-form-urlencoded");
            Ok(request.body(self.form(resource)?))
        };
        let answer = self.ask(request).await;
        let answer = answer.with_context(|| format!("cannot sign in to Entra ID as application {}", self.client))?;
        let token = answer["access_token"].as_str().filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
        // Some authorities write the number as text.
        let seconds = answer["expires_in"].to_string().trim_matches('"').parse::<u32>().unwrap_or_default();
        Ok((token.context("Entra ID's response holds no token")?.to_owned(), Duration::from_secs(seconds.into())))
    }

    fn form(&self, resource: &str) -> Result<String> {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").append_pair("client_id", &self.client);
        form.append_pair("scope", &format!("{resource}/.default"));
        let assertion = match &self.proof {
            Proof::Secret(secret) => return Ok(form.append_pair("client_secret", secret).finish()),
            Proof::Certificate(certificate) => certificate.assertion(&self.client, &self.token_url)?,
            Proof::TokenFile(path) => text::read(path)?,
        };
        form.append_pair("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
        Ok(form.append_pair("client_assertion", assertion.trim()).finish())
    }

    async fn ask(&self, request: impl Fn() -> Result<reqwest::RequestBuilder> + Sync) -> Result<Value> {
        let send = || async {
            let mut response = request()?.send().await?;
            let status = response.status();
            if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                response = response.error_for_status()?;
            }
            let body = response.text().await?;
            ensure!(status.is_success(), "{status}: {}", transport::summarise(&body, &self.secrets));
            Ok(serde_json::from_str(&body).unwrap_or_default())
        };
        let again = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(5);
        send.retry(again).when(anyhow::Error::is::<reqwest::Error>).await
    }
}

#[async_trait::async_trait]
impl SignIn for Principal {
    type Credential = AzureCredential;

    async fn sign_in(&self) -> Result<(AzureCredential, Option<SystemTime>)> {
        let asked = SystemTime::now();
        let (token, lifetime) = self.token(STORAGE).await?;
        Ok((AzureCredential::BearerToken(token), Some(asked + lifetime)))
    }
}
