//! Where a bucket is: its region, and the address that requests go to.

use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};

use crate::store::provider::config::is_word;
use crate::store::provider::transport::Connector;

const DEFAULT_REGION: &str = "us-east-1";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn of_region(region: &str) -> String {
    format!("https://s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
}

/// The region of a bucket whose location names none. `own` is that of the environment or the profile.
///
/// On AWS that is only where the caller runs, so it decides whom to ask, and stands in if there is no answer.
pub(super) async fn find_region(
    connector: &Connector,
    server: Option<&str>,
    bucket: &str,
    own: Option<&str>,
) -> Result<String> {
    let ask = |server: &str| ask_region(connector, format!("{server}/{bucket}"));
    match (server, own) {
        (Some(_), Some(own)) => Ok(own.to_owned()),
        // Most compatible stores have no regions. One that is down says so at the next request.
        (Some(server), None) => Ok(ask(server).await.unwrap_or_else(|_| DEFAULT_REGION.to_owned())),
        (None, Some(own)) => Ok(ask(&of_region(own)).await.unwrap_or_else(|_| own.to_owned())),
        (None, None) => ask(&of_region(DEFAULT_REGION)).await.map_err(|error| {
            anyhow::anyhow!(
                "AWS did not say which region bucket {bucket} is in ({}); check its name, or set config.region or \
                 config.s3Url",
                error.root_cause()
            )
        }),
    }
}

/// S3 names the region even when it redirects or refuses the request, so this one is not signed.
async fn ask_region(connector: &Connector, url: String) -> Result<String> {
    let client = connector.client().redirect(reqwest::redirect::Policy::none()).timeout(LOOKUP_TIMEOUT).build()?;
    let send = || async {
        let response = client.head(&url).send().await?;
        if response.status().is_server_error() { response.error_for_status() } else { Ok(response) }
    };
    let again = ConstantBuilder::new().with_delay(Duration::from_millis(200)).with_max_times(2);
    let response = send.retry(again).when(|error| !error.is_timeout()).await?;
    let region = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    region.filter(|region| !region.is_empty() && is_word(region)).map(str::to_owned).context(response.status())
}

/// The endpoint, and whether the bucket is part of its host name. Left to itself, that is so where DNS can offer it.
pub(in crate::store::provider) fn address(
    server: &str,
    bucket: &str,
    path_style: Option<bool>,
) -> Result<(String, bool)> {
    let mut url = url::Url::parse(server)?;
    let Some(domain) = url.domain().map(str::to_owned) else { return Ok((server.to_owned(), false)) };
    // A wildcard certificate covers one label only.
    let fits_host = !bucket.contains(['.', '_']);
    let is_local =
        url.port().is_some() || !domain.contains('.') || domain.ends_with(".svc") || domain.ends_with(".local");
    if path_style.unwrap_or(is_local || !fits_host) {
        return Ok((server.to_owned(), false));
    }
    url.set_host(Some(&format!("{bucket}.{domain}")))?;
    Ok((url.as_str().trim_end_matches('/').to_owned(), true))
}
