//! Azure Blob Storage. The bucket is a container.

mod certificate;
mod entra;
mod locked_delete;
mod versions;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

use self::certificate::Certificate;
use self::entra::{Principal, Proof};
use self::locked_delete::LockedDelete;
use self::versions::AzureVersions;
use super::config::{AMBIENT, Key, Kind, Variables, is_server_url, is_word};
use super::open_args::{Access, bucket_name};
use super::rest::{Credentials, Rest};
use super::sign_in::Renewing;
use super::transport::{self, Connector};
use crate::store::bucket::Bucket;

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
const ENTRA_VARIABLES: &str =
    "AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, since useAAD takes no account key";
const AUTHORITY: &str = "AZURE_AUTHORITY_HOST";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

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

    let mut connector = Connector::new(access)?;
    connector.secrets = settings.secrets();
    let builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(bucket_name(access.spec))
        .with_endpoint(server.clone())
        .with_client_options(transport::client_options(Some(&server)))
        .with_retry(transport::retry())
        .with_http_connector(connector.clone());
    let (builder, can_sign) = settings.authenticate(builder, &connector, account).await?;
    let store = builder.build()?;
    let keys = Credentials::Azure { provider: store.credentials().clone(), account: account.to_owned() };
    let versions = AzureVersions(Rest::new(&connector, keys, format!("{server}/{}", bucket_name(access.spec)))?);
    let mut bucket = access.bucket(store, versions, "az", Some(&server))?;
    // Locks outlast the setting that made them.
    bucket.objects = Arc::new(LockedDelete(bucket.objects));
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
        connector: &Connector,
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
        let Some(principal) = self.principal(connector)? else {
            self.access.require_ambient(if config.is_on("useAAD") { ENTRA_VARIABLES } else { "AZURE_STORAGE_KEY" })?;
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
        Ok((builder.with_credentials(Renewing::provider(principal, connector)), true))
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

    fn proof(&self) -> Result<Option<Proof>> {
        if let Some(secret) = self.get("AZURE_CLIENT_SECRET") {
            return Ok(Some(Proof::Secret(secret.to_owned())));
        }
        let pem = match (self.get("AZURE_CLIENT_CERTIFICATE"), self.get("AZURE_CLIENT_CERTIFICATE_PATH")) {
            // Velero's guide writes it on one line.
            (Some(pem), _) => Some(pem.replace("\\n", "\n").into_bytes()),
            (None, Some(path)) => Some(std::fs::read(path).with_context(|| format!("cannot read {path}"))?),
            (None, None) => None,
        };
        if let Some(pem) = pem {
            let chain = self.get("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN");
            let send_chain = chain.is_some_and(|on| on == "1" || on.eq_ignore_ascii_case("true"));
            return Ok(Some(Proof::Certificate(Certificate::parse(&pem, send_chain)?)));
        }
        // The webhook gives every Job a token, but a client ID only if its account has a workload identity.
        let has_identity = self.access.environment.get("AZURE_CLIENT_ID").is_some()
            || self.file.get("AZURE_CLIENT_ID").is_some() && !self.access.config().is_on(AMBIENT);
        let path = self.file.get(TOKEN_FILE).or(self.access.environment.get(TOKEN_FILE).filter(|_| has_identity));
        Ok(path.map(|path| Proof::TokenFile(path.into())))
    }

    fn principal(&self, connector: &Connector) -> Result<Option<Principal>> {
        let Some(proof) = self.proof()? else { return Ok(None) };
        let required = |name| {
            self.get(name).filter(|id| is_word(id)).with_context(|| format!("the credentials lack a valid {name}"))
        };
        let [_, _, sign_in_host, _] = self.cloud()?;
        // The webhook names the cluster's cloud, which need not be the location's.
        let settings =
            if self.file.get("AZURE_CLOUD_NAME").is_some() { self.file.get(AUTHORITY) } else { self.get(AUTHORITY) };
        let authority = self.access.config().get("activeDirectoryAuthorityURI").or(settings);
        let authority =
            authority.map_or_else(|| format!("https://{sign_in_host}"), |url| url.trim_end_matches('/').to_owned());
        ensure!(is_server_url(&authority), "{AUTHORITY} is not a URL");
        Ok(Some(Principal {
            token_url: format!("{authority}/{}/oauth2/v2.0/token", required("AZURE_TENANT_ID")?),
            client: required("AZURE_CLIENT_ID")?.to_owned(),
            proof,
            http: connector.client().build()?,
            secrets: self.secrets(),
        }))
    }

    async fn fetch_account_key(&self, principal: &Principal, group: &str, account: &str) -> Result<String> {
        let subscription = self.access.config().get("subscriptionId").or(self.get("AZURE_SUBSCRIPTION_ID"));
        let subscription = subscription.context("neither config.subscriptionId nor AZURE_SUBSCRIPTION_ID is set")?;
        let [.., management_host] = self.cloud()?;
        let management = self.get("AZURE_RESOURCE_MANAGER_ENDPOINT").map(|url| url.trim_end_matches('/').to_owned());
        let management = management.unwrap_or_else(|| format!("https://{management_host}"));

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
        let keys = principal.post(&management, url).await?;
        Ok(keys["keys"][0]["value"].as_str().context("Azure's response holds no key")?.to_owned())
    }
}
