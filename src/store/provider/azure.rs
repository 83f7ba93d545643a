//! Azure Blob Storage. The bucket is a container.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use serde_json::Value;

use super::config::{Key, Kind, Variables, is_server_url, is_word};
use super::transport::{self, Connector};
use super::{Access, bucket_name};
use crate::store::bucket::Bucket;
use crate::text;

pub(super) const KEYS: &[Key] = &[
    ("storageAccount", Kind::Word),
    ("storageAccountKeyEnvVar", Kind::Word),
    ("storageAccountURI", Kind::Url),
    ("useAAD", Kind::Flag),
    ("activeDirectoryAuthorityURI", Kind::Url),
    ("resourceGroup", Kind::Text),
    ("subscriptionId", Kind::Word),
    ("blockSizeInBytes", Kind::Number(64 << 10, 100 << 20)),
];

/// The spellings of Ark 0.9 and the Azure CLI, of Velero's guide, and of other Rust tools.
const ACCOUNT: &[&str] = &["AZURE_STORAGE_ACCOUNT_ID", "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"];
const ACCOUNT_KEY: &[&str] = &["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_ACCESS_KEY", "AZURE_STORAGE_ACCOUNT_KEY"];
const SAS_TOKEN: &str = "AZURE_STORAGE_SAS_TOKEN";

/// Each cloud's name, then the hosts of its storage, sign-in and management.
const CLOUDS: [[&str; 4]; 3] = [
    ["AzurePublicCloud", "core.windows.net", "login.microsoftonline.com", "management.azure.com"],
    ["AzureUSGovernmentCloud", "core.usgovcloudapi.net", "login.microsoftonline.us", "management.usgovcloudapi.net"],
    ["AzureChinaCloud", "core.chinacloudapi.cn", "login.chinacloudapi.cn", "management.chinacloudapi.cn"],
];

/// The credentials file, with the environment behind it: that is where workload identity puts its settings.
struct Settings<'a> {
    access: &'a Access<'a>,
    file: Variables,
}

/// An application in Entra ID.
struct Principal<'a> {
    authority: String,
    tenant: &'a str,
    client: &'a str,
    proof: Proof<'a>,
}

enum Proof<'a> {
    Secret(&'a str),
    TokenFile(&'a str),
}

pub(super) async fn open(access: &Access<'_>) -> Result<Bucket> {
    let config = access.config();
    let file = access.credentials_file()?.map(|file| Variables::parse(&file)).transpose()?;
    let settings = Settings { access, file: file.and_then(|mut sections| sections.remove("")).unwrap_or_default() };
    let account = config.get("storageAccount").or(settings.first(ACCOUNT)).filter(|account| is_word(account));
    let account =
        account.context("the storage account is not named; set config.storageAccount, or AZURE_STORAGE_ACCOUNT_ID")?;
    let [_, storage_host, ..] = settings.cloud()?;
    let server =
        config.url("storageAccountURI").map_or_else(|| format!("https://{account}.blob.{storage_host}"), str::to_owned);

    let builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(bucket_name(access.spec))
        .with_endpoint(server.clone())
        .with_client_options(transport::client_options(access, Some(&server))?)
        .with_retry(transport::retry())
        .with_http_connector(Connector { secrets: settings.secrets(), ..Connector::default() });
    let (builder, can_sign) = settings.authenticate(builder, account).await?;
    let mut bucket = access.bucket(builder.build()?, "az", Some(&server))?;
    bucket.signer = bucket.signer.filter(|_| can_sign);
    if let Some(bytes) = config.get("blockSizeInBytes") {
        bucket.part_bytes = bytes.parse()?;
    }
    Ok(bucket)
}

impl Settings<'_> {
    fn first(&self, names: &[&str]) -> Option<&str> {
        self.file.first(names).or_else(|| self.access.environment.first(names))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.first(&[name])
    }

    fn secrets(&self) -> Vec<String> {
        let names = ACCOUNT_KEY.iter().copied().chain([SAS_TOKEN, "AZURE_CLIENT_SECRET"]);
        names
            .chain(self.access.config().get("storageAccountKeyEnvVar"))
            .filter_map(|name| self.get(name))
            .map(str::to_owned)
            .collect()
    }

    fn cloud(&self) -> Result<[&'static str; 4]> {
        let Some(name) = self.get("AZURE_CLOUD_NAME").filter(|name| *name != "AzureCloud") else {
            return Ok(CLOUDS[0]);
        };
        let found = CLOUDS.into_iter().find(|[known, ..]| known.eq_ignore_ascii_case(name));
        found.with_context(|| format!("AZURE_CLOUD_NAME must be one of {}", CLOUDS.map(|[name, ..]| name).join(", ")))
    }

    /// Also says whether these credentials can sign URLs.
    async fn authenticate(
        &self,
        builder: MicrosoftAzureBuilder,
        account: &str,
    ) -> Result<(MicrosoftAzureBuilder, bool)> {
        let config = self.access.config();
        if !config.is_on("useAAD") {
            if let Some(key) = self.account_key()? {
                return Ok((builder.with_access_key(key), true));
            }
            if let Some(token) = self.get(SAS_TOKEN) {
                return Ok((builder.with_config(AzureConfigKey::SasKey, token), false));
            }
        }
        let Some(principal) = self.principal()? else {
            self.access.require_ambient("AZURE_STORAGE_KEY")?;
            return Ok((
                self.get("AZURE_CLIENT_ID").into_iter().fold(builder, MicrosoftAzureBuilder::with_client_id),
                true,
            ));
        };
        // As in Velero, a principal without useAAD is one that may list the account's keys, not read its blobs.
        if let Some(group) = config.get("resourceGroup").filter(|_| !config.is_on("useAAD")) {
            let key = self.fetch_account_key(&principal, group, account).await;
            let advice = || {
                format!("cannot fetch the key of storage account {account} (set config.useAAD to sign in without it)")
            };
            return Ok((builder.with_access_key(key.with_context(advice)?), true));
        }
        let Principal { authority, tenant, client, proof } = principal;
        let builder = builder.with_authority_host(authority).with_tenant_id(tenant).with_client_id(client);
        Ok(match proof {
            Proof::Secret(secret) => (builder.with_client_secret(secret), true),
            Proof::TokenFile(path) => (builder.with_federated_token_file(path), true),
        })
    }

    fn account_key(&self) -> Result<Option<&str>> {
        let key = match self.access.config().get("storageAccountKeyEnvVar") {
            Some(name) => Some(
                self.get(name)
                    .context("the credentials file lacks the setting that config.storageAccountKeyEnvVar names")?,
            ),
            None => self.first(ACCOUNT_KEY),
        };
        ensure!(
            key.is_none_or(|key| BASE64_STANDARD.decode(key).is_ok()),
            "the storage account key is not base64; copy it again"
        );
        Ok(key)
    }

    fn principal(&self) -> Result<Option<Principal<'_>>> {
        let proof = match (self.get("AZURE_CLIENT_SECRET"), self.get("AZURE_FEDERATED_TOKEN_FILE")) {
            (Some(secret), _) => Proof::Secret(secret),
            (None, Some(path)) => Proof::TokenFile(path),
            _ if self.first(&["AZURE_CLIENT_CERTIFICATE", "AZURE_CLIENT_CERTIFICATE_PATH"]).is_some() => {
                bail!(
                    "AZURE_CLIENT_CERTIFICATE is not supported; use a client secret, workload identity or the account key"
                )
            }
            _ => return Ok(None),
        };
        let required = |name| {
            self.get(name).filter(|id| is_word(id)).with_context(|| format!("the credentials lack a valid {name}"))
        };
        let [_, _, sign_in_host, _] = self.cloud()?;
        let authority = self.access.config().get("activeDirectoryAuthorityURI").or(self.get("AZURE_AUTHORITY_HOST"));
        let authority =
            authority.map_or_else(|| format!("https://{sign_in_host}"), |url| url.trim_end_matches('/').to_owned());
        ensure!(is_server_url(&authority), "AZURE_AUTHORITY_HOST is not a URL");
        Ok(Some(Principal {
            authority,
            tenant: required("AZURE_TENANT_ID")?,
            client: required("AZURE_CLIENT_ID")?,
            proof,
        }))
    }

    async fn fetch_account_key(&self, principal: &Principal<'_>, group: &str, account: &str) -> Result<String> {
        let subscription = self.access.config().get("subscriptionId").or(self.get("AZURE_SUBSCRIPTION_ID"));
        let subscription = subscription.context("neither config.subscriptionId nor AZURE_SUBSCRIPTION_ID is set")?;
        let [.., management_host] = self.cloud()?;
        let management = self.get("AZURE_RESOURCE_MANAGER_ENDPOINT").map(|url| url.trim_end_matches('/').to_owned());
        let management = management.unwrap_or_else(|| format!("https://{management_host}"));

        let http = reqwest::Client::builder().timeout(Duration::from_secs(30)).build()?;
        let sign_in = http.post(format!("{}/{}/oauth2/v2.0/token", principal.authority, principal.tenant));
        let sign_in =
            sign_in.header("content-type", "application/x-www-form-urlencoded").body(principal.form(&management)?);
        let token = self.ask(sign_in, "/access_token").await?;

        let mut url = url::Url::parse(&management)?;
        let resource = [
            "subscriptions",
            subscription,
            "resourceGroups",
            group,
            "providers",
            "Microsoft.Storage",
            "storageAccounts",
            account,
        ];
        url.path_segments_mut().ok().context("the management endpoint is not a URL")?.extend(resource).push("listKeys");
        url.set_query(Some("api-version=2023-05-01"));
        self.ask(http.post(url).bearer_auth(token).header("content-length", 0), "/keys/0/value").await
    }

    /// The string at `pointer` in the JSON reply.
    async fn ask(&self, request: reqwest::RequestBuilder, pointer: &str) -> Result<String> {
        let response = request.send().await?;
        let (status, body) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{status}: {}", transport::summarise(&body, &self.secrets()));
        let reply: Value = serde_json::from_str(&body).unwrap_or_default();
        Ok(reply.pointer(pointer).and_then(Value::as_str).context("Azure's reply is not what was expected")?.to_owned())
    }
}

impl Principal<'_> {
    fn form(&self, resource: &str) -> Result<String> {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").append_pair("client_id", self.client);
        form.append_pair("scope", &format!("{resource}/.default"));
        match self.proof {
            Proof::Secret(secret) => form.append_pair("client_secret", secret),
            Proof::TokenFile(path) => form
                .append_pair("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
                .append_pair("client_assertion", text::read(path)?.trim()),
        };
        Ok(form.finish())
    }
}
