//! A store of each kind, for as long as a test needs it.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, ObjectStore};
use serde_json::json;

use super::{Bucket, Cloud, Cmd, Lab, Process, eventually, fake_gcs, free_port, unique, wait_until};

const ACCOUNT: &str = "acct";
const ACCOUNT_KEY: [u8; 64] = [9; 64];

/// A server that ends when this is dropped. For S3 it is the lab's own.
pub struct Emulator {
    cloud: Cloud,
    endpoint: String,
    _process: Option<Process>,
}

impl Emulator {
    /// Starts one on loopback.
    pub fn start(cloud: Cloud) -> Self {
        match cloud {
            Cloud::S3 => Self { cloud, endpoint: String::new(), _process: None },
            Cloud::Azure => Self::azurite("http", "", &Lab::shared().scratch()),
            Cloud::Google => {
                let (process, endpoint) = fake_gcs::start();
                Self { cloud, endpoint, _process: Some(process) }
            }
        }
    }

    /// An Azurite that also takes Entra ID's tokens, which needs TLS: `public.crt` and `private.key` in `folder`.
    pub fn azurite_with_oauth(folder: &Path) -> Self {
        Self::azurite("https", "--oauth basic --cert public.crt --key private.key", folder)
    }

    fn azurite(scheme: &str, flags: &str, folder: &Path) -> Self {
        let port = free_port();
        let words = format!(
            "--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent {flags}"
        );
        let accounts = format!("{ACCOUNT}:{}", BASE64_STANDARD.encode(ACCOUNT_KEY));
        let process = Cmd::new("azurite-blob", &words).env("AZURITE_ACCOUNTS", accounts).dir(folder).spawn();
        Self {
            cloud: Cloud::Azure,
            endpoint: format!("{scheme}://127.0.0.1:{port}/{ACCOUNT}"),
            _process: Some(process),
        }
    }

    /// A new, empty bucket.
    pub fn bucket(&self) -> Bucket {
        static PRIVATE_KEY: LazyLock<String> =
            LazyLock::new(|| Cmd::new("openssl", "genpkey -algorithm RSA").ok().stdout);
        let (name, endpoint) = (unique("bucket"), self.endpoint.clone());
        let options = ClientOptions::new().with_allow_http(true).with_allow_invalid_certificates(true);
        let (access_key, secret_key, objects): (_, _, Arc<dyn ObjectStore>) = match self.cloud {
            Cloud::S3 => return Bucket::create(),
            Cloud::Azure => {
                wait_until("Azurite to make a container", || self.create_container(&name));
                let key = BASE64_STANDARD.encode(ACCOUNT_KEY);
                let objects = MicrosoftAzureBuilder::new().with_account(ACCOUNT).with_access_key(&key);
                let objects =
                    objects.with_endpoint(endpoint.clone()).with_container_name(&name).with_client_options(options);
                (ACCOUNT, key, Arc::new(objects.build().unwrap()))
            }
            Cloud::Google => {
                eventually("fake-gcs-server to make a bucket", || fake_gcs::create_bucket(&endpoint, &name));
                let key = json!({"client_email": "tests", "private_key_id": "1", "private_key": *PRIVATE_KEY});
                let objects = GoogleCloudStorageBuilder::new().with_service_account_key(key.to_string());
                let objects = objects.with_base_url(&endpoint).with_bucket_name(&name).with_client_options(options);
                ("ark@project.test", PRIVATE_KEY.clone(), Arc::new(objects.build().unwrap()))
            }
        };
        Bucket { cloud: self.cloud, name, endpoint, access_key: access_key.to_owned(), secret_key, objects }
    }

    /// Signs the request by hand, since neither Ark nor its library makes containers.
    fn create_container(&self, name: &str) -> bool {
        let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let headers = [format!("x-ms-date:{date}"), "x-ms-version:2021-08-06".to_owned()];
        let text =
            format!("PUT{}{}\n/{ACCOUNT}/{ACCOUNT}/{name}\nrestype:container", "\n".repeat(12), headers.join("\n"));
        let words = format!("dgst -sha256 -r -mac HMAC -macopt hexkey:{}", hex::encode(ACCOUNT_KEY));
        let mac = Cmd::new("openssl", &words).stdin(text).ok();
        let signature = BASE64_STANDARD.encode(hex::decode(&mac.stdout[..64]).unwrap());
        let authorization = format!("authorization: SharedKey {ACCOUNT}:{signature}");
        let request = Cmd::new("curl", &format!("-fsSk -X PUT {}/{name}?restype=container", self.endpoint));
        request.args(["-H", &headers[0], "-H", &headers[1], "-H", &authorization]).run().status.success()
    }
}
