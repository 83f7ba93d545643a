//! AWS credentials. Ark chooses their source, and `aws-config` gets them from it.
//!
//! Its default chain is not used: that would let the pod's environment win over a location's Secret, and end at the
//! metadata service whenever a mistake left it with nothing.

use std::time::SystemTime;

use anyhow::{Result, anyhow};
use aws_config::Region;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider as Shared};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use object_store::aws::{AwsCredential, AwsCredentialProvider};

use super::profiles::{self, KEYS, Profiles};
use crate::store::provider::open_args::Access;
use crate::store::provider::sign_in::{Renewing, SignIn};
use crate::store::provider::transport::{Connector, summarise};

const CONTAINER: &[&str] = &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"];

pub(super) enum Source {
    Profile(Profiles),
    Environment,
    /// IRSA.
    WebIdentity,
    /// EKS Pod Identity, or an ECS task's role.
    Container,
    Instance,
}

impl Source {
    pub(super) fn choose(access: &Access<'_>) -> Result<Self> {
        let has = |name| access.environment.get(name).is_some();
        let in_container = access.environment.first(CONTAINER).is_some();
        if let Some(file) = access.credentials_file()? {
            let profiles = Profiles::read(access, &file)?;
            // A home folder's profile may hold no more than a region.
            if profiles.has_credentials() || !(access.direct && in_container) {
                profiles.check(access.direct)?;
                return Ok(Self::Profile(profiles));
            }
        }
        profiles::check_keys(access.environment, "the environment")?;
        Ok(if has("AWS_ACCESS_KEY_ID") {
            Self::Environment
        } else if has("AWS_ROLE_ARN") && has("AWS_WEB_IDENTITY_TOKEN_FILE") {
            Self::WebIdentity
        } else if in_container {
            Self::Container
        } else {
            access.require_ambient("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
            Self::Instance
        })
    }

    pub(super) fn region(&self) -> Option<&str> {
        let Self::Profile(profiles) = self else { return None };
        profiles.all().next()?.get("region")
    }

    pub(super) fn secrets(&self, access: &Access<'_>) -> Vec<String> {
        let mut places = vec![access.environment];
        if let Self::Profile(profiles) = self {
            places.extend(profiles.all());
        }
        places.iter().flat_map(|place| KEYS.map(|name| place.get(name))).flatten().map(str::to_owned).collect()
    }

    /// `region` is where STS is asked.
    pub(super) fn provider(&self, connector: &Connector, region: &str) -> Result<AwsCredentialProvider> {
        let configure = |client: reqwest::ClientBuilder| {
            let http = SharedHttpConnector::new(Http(client.redirect(reqwest::redirect::Policy::none()).build()?));
            let config = ProviderConfig::without_region().with_region(Some(Region::new(region.to_owned())));
            let config = config.with_retry_config(RetryConfig::standard().with_max_attempts(4));
            anyhow::Ok(config.with_http_client(http_client_fn(move |_, _| http.clone())))
        };
        // The node's own services are not behind the proxy.
        let (remote, local) = (configure(connector.client())?, configure(connector.client().no_proxy())?);
        let container = || EcsCredentialsProvider::builder().configure(&local).build();
        let instance = || ImdsCredentialsProvider::builder().configure(&local).build();
        let (provider, origin, advice) = match self {
            Self::Profile(profiles) => {
                let (name, file) = profiles.to_config_file();
                let files = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, file).build();
                let provider = ProfileFileCredentialsProvider::builder()
                    .configure(&remote)
                    .profile_files(files)
                    .profile_name(&name)
                    .with_custom_provider("EcsContainer", container())
                    .with_custom_provider("Ec2InstanceMetadata", instance());
                let uses_sso = profiles.all().any(|it| it.first(&["sso_session", "sso_start_url"]).is_some());
                let advice = if uses_sso { "run `aws sso login`" } else { "try it with `aws sts get-caller-identity`" };
                (Shared::new(provider.build()), format!("profile [{name}]"), advice)
            }
            Self::Environment => (
                Shared::new(EnvironmentVariableCredentialsProvider::new()),
                "the environment".to_owned(),
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in capitals",
            ),
            Self::WebIdentity => (
                Shared::new(WebIdentityTokenCredentialsProvider::builder().configure(&remote).build()),
                "the web identity in AWS_WEB_IDENTITY_TOKEN_FILE".to_owned(),
                "check that the role's trust policy admits the accounts ark-runner, ark-store and ark-mover",
            ),
            Self::Container => (
                Shared::new(container()),
                "the container's agent".to_owned(),
                "check the Pod Identity association of this account, and that the agent runs on this node",
            ),
            Self::Instance => (
                Shared::new(instance()),
                "the EC2 metadata service".to_owned(),
                "check that the instance has a role, and for a pod that its metadata hop limit is 2",
            ),
        };
        Ok(Renewing::provider(Keys { provider, origin, advice }, connector))
    }
}

struct Keys {
    provider: Shared,
    origin: String,
    advice: &'static str,
}

#[async_trait::async_trait]
impl SignIn for Keys {
    type Credential = AwsCredential;

    async fn sign_in(&self) -> Result<(AwsCredential, Option<SystemTime>)> {
        let Self { provider, origin, advice } = self;
        let keys = provider.provide_credentials().await;
        let keys =
            keys.map_err(|error| anyhow!("cannot get AWS credentials from {origin}: {}; {advice}", cause(error)))?;
        // Pasted keys often end in a line break.
        let (id, secret) = (keys.access_key_id().trim(), keys.secret_access_key().trim());
        let token = keys.session_token().map(str::trim).filter(|token| !token.is_empty());
        profiles::check_printable([id, secret].into_iter().chain(token), origin)?;
        let credential = AwsCredential { key_id: id.into(), secret_key: secret.into(), token: token.map(Into::into) };
        Ok((credential, keys.expiry()))
    }
}

/// The innermost cause, after the one above it if that says more than which kind of error this is.
fn cause(error: CredentialsError) -> String {
    let error = anyhow!(error);
    let root = error.root_cause().to_string();
    // The SDK prints an error code that it does not know as a Rust struct.
    let root = if root.starts_with("Error {") { summarise(&root, &[]) } else { root };
    let above = error.chain().rev().nth(1).filter(|above| !above.is::<CredentialsError>()).map(ToString::to_string);
    let above = above.filter(|above| !above.starts_with("unhandled error") && !above.contains(&root));
    above.map_or_else(|| root.trim().to_owned(), |above| format!("{above}: {}", root.trim()))
}

/// Carries the SDK's requests, so that they have the location's CA and Ark needs no second HTTP stack.
#[derive(Debug)]
struct Http(reqwest::Client);

impl HttpConnector for Http {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        let send = async move {
            let request = request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
            let response = client.execute(request.try_into()?).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            let mut response = HttpResponse::new(status.into(), with_any_arn(&response.text().await?).into());
            *response.headers_mut() = headers.try_into()?;
            anyhow::Ok(response)
        };
        HttpConnectorFuture::new(async { send.await.map_err(|error| ConnectorError::io(error.into())) })
    }
}

/// MinIO's STS leaves the ARN of the assumed role empty. The AWS CLI accepts that, and the SDK does not.
fn with_any_arn(response: &str) -> String {
    response.replace("<Arn></Arn>", "<Arn>arn:aws:sts:::assumed-role</Arn>")
}
