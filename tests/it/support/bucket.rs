//! Buckets in the lab's MinIO.

use std::sync::Arc;

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};

use super::{Cmd, block_on, lab_setting, unique};

/// A bucket and the keys to it.
#[derive(Clone)]
pub struct Bucket {
    /// Its name.
    pub name: String,
    /// MinIO's URL, which pods can reach too.
    pub endpoint: String,
    /// The access key's ID.
    pub access_key: String,
    /// The secret key.
    pub secret_key: String,
    objects: Arc<dyn ObjectStore>,
}

impl Bucket {
    /// A new, empty bucket.
    pub fn create() -> Self {
        let (name, endpoint) = (unique("bucket"), lab_setting("LAB_S3"));
        let (access_key, secret_key) = (lab_setting("AWS_ACCESS_KEY_ID"), lab_setting("AWS_SECRET_ACCESS_KEY"));
        let objects = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            .with_bucket_name(&name)
            .with_access_key_id(&access_key)
            .with_secret_access_key(&secret_key);
        let bucket = Self { name, endpoint, access_key, secret_key, objects: Arc::new(objects.build().unwrap()) };
        bucket.curl("PUT", &bucket.name).ok();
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
        format!("[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n", self.access_key, self.secret_key)
    }

    /// The bucket as a value for `--store`.
    pub fn url(&self) -> String {
        format!("s3://{}?s3Url={}&s3ForcePathStyle=true&region=us-east-1", self.name, self.endpoint)
    }

    /// The spec of a BackupStorageLocation whose keys are `cloud` in the Secret `cloud-credentials`.
    pub fn location_spec(&self) -> Value {
        json!({
            "provider": "aws",
            "objectStorage": {"bucket": self.name},
            "config": {"region": "us-east-1", "s3Url": self.endpoint, "s3ForcePathStyle": "true"},
            "credential": {"name": "cloud-credentials", "key": "cloud"},
            "encryption": {"disabled": true},
        })
    }

    /// Every key, in order.
    pub fn keys(&self) -> Vec<String> {
        block_on(self.objects.list(None).map_ok(|meta| meta.location.to_string()).try_collect()).unwrap()
    }

    /// Every key but the records that deletions leave.
    pub fn data_keys(&self) -> Vec<String> {
        self.keys().into_iter().filter(|key| !key.contains("plugins/ark/deleted/")).collect()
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
