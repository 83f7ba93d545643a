//! Buckets in the lab's MinIO, or in another [`super::Emulator`].

use std::sync::Arc;

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};

use super::{Cmd, Lab, block_on, lab_setting, unique};

/// The kinds of object store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cloud {
    /// MinIO.
    S3,
    /// Azurite.
    Azure,
    /// `fake-gcs-server`.
    Google,
}

impl Cloud {
    /// The config key of its address.
    pub fn endpoint_key(self) -> &'static str {
        match self {
            Self::S3 => "s3Url",
            Self::Azure => "storageAccountURI",
            Self::Google => "storeEndpoint",
        }
    }
}

/// A bucket and the keys to it.
#[derive(Clone)]
pub struct Bucket {
    /// Its kind.
    pub cloud: Cloud,
    /// Its name.
    pub name: String,
    /// The server's URL. Pods can reach MinIO's too.
    pub endpoint: String,
    /// The access key's ID, or the account.
    pub access_key: String,
    /// The secret key.
    pub secret_key: String,
    pub(super) objects: Arc<dyn ObjectStore>,
}

impl Bucket {
    /// A new, empty bucket.
    pub fn create() -> Self {
        Self::create_with(&[])
    }

    /// A new, empty bucket with versioning and object lock.
    pub fn with_object_lock() -> Self {
        Self::create_with(&["-H", "x-amz-bucket-object-lock-enabled: true"])
    }

    fn create_with(curl_args: &[&str]) -> Self {
        let (name, endpoint) = (unique("bucket"), lab_setting("LAB_S3"));
        let (access_key, secret_key) = (lab_setting("AWS_ACCESS_KEY_ID"), lab_setting("AWS_SECRET_ACCESS_KEY"));
        let objects = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            .with_bucket_name(&name)
            .with_access_key_id(&access_key)
            .with_secret_access_key(&secret_key);
        let objects = Arc::new(objects.build().unwrap());
        let bucket = Self { cloud: Cloud::S3, name, endpoint, access_key, secret_key, objects };
        bucket.curl("PUT", &bucket.name).args(curl_args).ok();
        bucket
    }

    /// A signed request to `<endpoint>/<path>`, for what `object_store` cannot do.
    pub fn curl(&self, method: &str, path: &str) -> Cmd {
        Cmd::new("curl", "-fsS --aws-sigv4 aws:amz:us-east-1:s3 -H x-amz-content-sha256:UNSIGNED-PAYLOAD -X")
            .args([method, "-u", &format!("{}:{}", self.access_key, self.secret_key)])
            .arg(format!("{}/{path}", self.endpoint))
    }

    /// The keys as a credentials file.
    pub fn credentials(&self) -> String {
        let Self { access_key: id, secret_key: secret, .. } = self;
        match self.cloud {
            Cloud::S3 => format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n"),
            Cloud::Azure => format!("AZURE_STORAGE_ACCOUNT={id}\nAZURE_STORAGE_KEY={secret}\n"),
            Cloud::Google => {
                let key = json!({"type": "service_account", "client_email": id, "private_key_id": "1", "private_key": secret});
                format!("{key:#}")
            }
        }
    }

    /// The bucket as a value for `--store`.
    pub fn url(&self) -> String {
        let Self { name, endpoint, .. } = self;
        let scheme = match self.cloud {
            Cloud::S3 => return format!("s3://{name}?s3Url={endpoint}&s3ForcePathStyle=true&region=us-east-1"),
            Cloud::Azure => "az",
            Cloud::Google => "gs",
        };
        let file = Lab::shared().scratch().join("credentials");
        std::fs::write(&file, self.credentials()).unwrap();
        format!("{scheme}://{name}?{}={endpoint}&credentialsFile={}", self.cloud.endpoint_key(), file.display())
    }

    /// The spec of a BackupStorageLocation whose keys are `cloud` in the Secret `cloud-credentials`.
    pub fn location_spec(&self) -> Value {
        let (provider, mut config) = match self.cloud {
            Cloud::S3 => ("aws", json!({"region": "us-east-1", "s3ForcePathStyle": "true"})),
            Cloud::Azure => ("azure", json!({})),
            Cloud::Google => ("gcp", json!({})),
        };
        config[self.cloud.endpoint_key()] = self.endpoint.as_str().into();
        json!({
            "provider": provider,
            "objectStorage": {"bucket": self.name},
            "config": config,
            "credential": {"name": "cloud-credentials", "key": "cloud"},
            "encryption": {"disabled": true},
        })
    }

    /// Every key, in order.
    pub fn keys(&self) -> Vec<String> {
        block_on(self.objects.list(None).map_ok(|meta| meta.location.to_string()).try_collect()).unwrap()
    }

    /// Every key but the records that deletions leave, and the signing keys' own files.
    pub fn data_keys(&self) -> Vec<String> {
        self.keys()
            .into_iter()
            .filter(|key| !key.contains("plugins/ark/deleted/") && !key.contains("plugins/ark/signers/"))
            .collect()
    }

    /// Flips one bit in the middle of a file.
    pub fn corrupt(&self, key: &str) {
        let mut content = self.get(key);
        let middle = content.len() / 2;
        content[middle] ^= 1;
        self.put(key, content);
    }

    /// A file's content.
    #[track_caller]
    pub fn get(&self, key: &str) -> Vec<u8> {
        block_on(async { self.objects.get(&Path::parse(key)?).await?.bytes().await }).unwrap().into()
    }

    /// Writes a file.
    pub fn put(&self, key: &str, content: impl Into<Vec<u8>>) {
        block_on(self.objects.put(&Path::parse(key).unwrap(), content.into().into())).unwrap();
    }

    /// Removes a file.
    pub fn delete(&self, key: &str) {
        block_on(self.objects.delete(&Path::parse(key).unwrap())).unwrap();
    }
}
