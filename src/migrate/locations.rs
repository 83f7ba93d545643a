//! Storage and snapshot locations, with the Secrets that they need.
//!
//! Velero's server finds credentials among its own files and variables. Ark's Jobs have neither, so each location
//! comes out naming its Secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::convert::convert_spec;
use super::planner::{Draft, Planner};
use super::secrets::value_of;
use super::survey::Kind;
use crate::api::{
    BackupStorageLocation, BackupStorageLocationSpec, Encryption, SecretKey, VolumeSnapshotLocation,
    VolumeSnapshotLocationSpec,
};

const USUAL_SECRET: (&str, &str) = ("cloud-credentials", "cloud");
const CREDENTIALS_FILE: &str = "credentialsFile";
const CUSTOMER_KEY_FILE: &str = "customerKeyEncryptionFile";
const CUSTOMER_KEY_SECRET: &str = "customerKeyEncryptionSecret";
/// Each provider, the variable that names its credentials file, and those that hold a key.
const PROVIDERS: [(&str, &str, &[&str]); 3] = [
    ("aws", "AWS_SHARED_CREDENTIALS_FILE", &["AWS_SECRET_ACCESS_KEY"]),
    ("gcp", "GOOGLE_APPLICATION_CREDENTIALS", &[]),
    ("azure", "AZURE_CREDENTIALS_FILE", &["AZURE_CLIENT_SECRET", "AZURE_STORAGE_ACCOUNT_ACCESS_KEY"]),
];

fn short(provider: &str) -> &str {
    provider.trim_start_matches("velero.io/")
}

fn is_built_in(provider: &str) -> bool {
    PROVIDERS.iter().any(|(name, ..)| *name == short(provider))
}

impl Planner<'_> {
    pub(super) fn storage_location(&mut self, source: &DynamicObject) -> Result<()> {
        let mut spec: BackupStorageLocationSpec = convert_spec(source)?;
        let mut remarks = Vec::new();
        let storage = &mut spec.object_storage;
        let at = format!("{} bucket {}/{}", short(&spec.provider), storage.bucket, storage.prefix.trim_matches('/'));
        remarks.push(at.trim_end_matches('/').to_owned());
        if let Some(secret) = &mut storage.ca_cert_ref {
            *secret = self.secret(&secret.name, &secret.key)?;
        }
        spec.credential = self.credential(&spec.provider, spec.credential.take(), &mut spec.config)?;
        self.customer_key(&mut spec.config)?;
        if !is_built_in(&spec.provider) {
            // Velero reads a bare name as one of its own.
            if !spec.provider.contains('/') {
                spec.provider = format!("velero.io/{}", spec.provider);
            }
            remarks.push("it needs its plugin".to_owned());
        } else if spec.credential.is_none() {
            spec.config.insert("useAmbientIdentity".to_owned(), "true".to_owned());
            remarks.push(format!(
                "it has no keys, so give Ark's accounts the cloud identity of ServiceAccount {} with \
                 `ark install --sa-annotations`",
                self.server.account()
            ));
        }
        if short(&spec.provider) == "aws" {
            remarks.extend(adapt_s3_tuning(&mut spec.config));
        }
        let arks_default =
            self.ark.parsed(Kind::BackupStorageLocation).find(|arks: &BackupStorageLocation| arks.spec.default);
        let was_default = self.default_location() == source.name_any();
        spec.default = was_default && arks_default.is_none();
        remarks
            .extend(arks_default.filter(|_| was_default).map(|arks| format!("{} stays the default", arks.name_any())));

        if crate::store::lacks_encryption_choice(&spec) {
            let (recipients, disabled) = (self.recipients.to_vec(), self.recipients.is_empty());
            spec.encryption = Some(Encryption { recipients, disabled, ..Encryption::default() });
            remarks
                .extend(disabled.then(|| "unencrypted, as in Velero; --recipient encrypts Ark's backups".to_owned()));
        }

        let errors = crate::store::validate(&spec);
        ensure!(errors.is_empty(), errors.join("; "));
        let object = BackupStorageLocation::new(&source.name_any(), spec);
        let draft = Draft { object, remarks, is_same: is_same_bucket, renameable: true };
        self.add(Kind::BackupStorageLocation, source, draft).map(drop)
    }

    pub(super) fn snapshot_location(&mut self, source: &DynamicObject) -> Result<()> {
        let mut spec: VolumeSnapshotLocationSpec = convert_spec(source)?;
        spec.credential = self.credential(&spec.provider, spec.credential.take(), &mut spec.config)?;
        let remarks =
            vec![format!("until the plugin for {} is added, a PVC that needs a snapshot is an error", spec.provider)];
        let is_same = |a: &VolumeSnapshotLocation, b: &VolumeSnapshotLocation| {
            short(&a.spec.provider) == short(&b.spec.provider) && a.spec.config == b.spec.config
        };
        let draft =
            Draft { object: VolumeSnapshotLocation::new(&source.name_any(), spec), remarks, is_same, renameable: true };
        self.add(Kind::VolumeSnapshotLocation, source, draft).map(drop)
    }

    /// The location that Velero gives to a backup that names none.
    pub(super) fn default_location(&self) -> String {
        let marked =
            self.velero.all(Kind::BackupStorageLocation).iter().find(|one| one.data["spec"]["default"] == true);
        let marked = marked.and_then(|location| location.metadata.name.as_deref());
        marked.or(self.server.flag("default-backup-storage-location")).unwrap_or("default").to_owned()
    }

    /// For a built-in provider, `None` means that Velero goes by the identity of its pod.
    fn credential(
        &mut self,
        provider: &str,
        named: Option<SecretKey>,
        config: &mut BTreeMap<String, String>,
    ) -> Result<Option<SecretKey>> {
        let file = config.remove(CREDENTIALS_FILE).filter(|path| !path.is_empty());
        // Not every plugin takes a location's own credential, so one that read the usual file goes on doing so.
        let by_variable = named.is_none() && file.is_none() && !is_built_in(provider);
        let found = match (named, file) {
            (Some(SecretKey { name, key }), _) => Some((name, key)),
            (None, Some(path)) => Some(self.mounted(CREDENTIALS_FILE, &path)?),
            (None, None) => self.servers_credential(short(provider))?,
        };
        let copy = found.map(|(name, key)| self.secret(&name, &key)).transpose()?;
        Ok(copy.filter(|copy| !by_variable || (copy.name.as_str(), copy.key.as_str()) != USUAL_SECRET))
    }

    fn servers_credential(&self, provider: &str) -> Result<Option<(String, String)>> {
        let known = PROVIDERS.iter().find(|(name, ..)| *name == provider);
        let in_secret = |secret: &str, key: &str| {
            let secret = self.velero.get(Kind::Secret, secret);
            secret.is_some_and(|secret| value_of(&secret, key).is_some_and(|value| !value.is_empty()))
        };
        for variable in known.map(|(.., keys)| *keys).unwrap_or_default() {
            if self.server.variable(variable).is_some()
                || self.server.variable_secrets().any(|s| in_secret(s, variable))
            {
                bail!(
                    "Velero takes its key from the variable {variable}; put a credentials file in a Secret, and name \
                     that with `velero backup-location set --credential`"
                );
            }
        }
        let variable = known.and_then(|(_, variable, _)| self.server.variable(variable));
        let path = variable.unwrap_or("/credentials/cloud");
        let found = match self.server.secret_at(path) {
            None if variable.is_some() => bail!("Velero reads its credentials from {path}, which is not from a Secret"),
            None if !self.server.exists => Some((USUAL_SECRET.0.to_owned(), USUAL_SECRET.1.to_owned())),
            found => found,
        };
        // Installers mount the Secret even when they were given no keys to put in it.
        Ok(found.filter(|(secret, key)| in_secret(secret, key)))
    }

    fn mounted(&self, setting: &str, path: &str) -> Result<(String, String)> {
        self.server.secret_at(path).with_context(|| format!("config.{setting} is a file that is not from a Secret"))
    }

    fn customer_key(&mut self, config: &mut BTreeMap<String, String>) -> Result<()> {
        let file = config.remove(CUSTOMER_KEY_FILE).filter(|path| !path.is_empty());
        let named = config.get(CUSTOMER_KEY_SECRET).and_then(|both| both.split_once('/'));
        let (name, key) = match (file, named) {
            (Some(path), _) => self.mounted(CUSTOMER_KEY_FILE, &path)?,
            (None, Some((name, key))) => (name.to_owned(), key.to_owned()),
            (None, None) => return Ok(()),
        };
        let SecretKey { name, key } = self.secret(&name, &key)?;
        config.insert(CUSTOMER_KEY_SECRET.to_owned(), format!("{name}/{key}"));
        Ok(())
    }
}

/// Settings of the AWS SDK that Ark refuses, and has an equal for.
fn adapt_s3_tuning(config: &mut BTreeMap<String, String>) -> Vec<String> {
    let mut remarks = Vec::new();
    // It is replaced rather than dropped, because a bucket with object lock needs some checksum.
    let unsupported = |name: &&mut String| ["CRC32", "CRC32C", "SHA1"].contains(&name.to_ascii_uppercase().as_str());
    if let Some(name) = config.get_mut("checksumAlgorithm").filter(unsupported) {
        "SHA256".clone_into(name);
        remarks.push("config.checksumAlgorithm becomes SHA256".to_owned());
    }
    if config.get("enableSharedConfig").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        config.remove("enableSharedConfig");
        remarks.push("config.enableSharedConfig is dropped, as Ark always reads profiles".to_owned());
    }
    remarks
}

fn is_same_bucket(a: &BackupStorageLocation, b: &BackupStorageLocation) -> bool {
    fn address(spec: &BackupStorageLocationSpec) -> [&str; 5] {
        let [url, account] = ["s3Url", "storageAccount"].map(|key| spec.config.get(key).map_or("", String::as_str));
        let storage = &spec.object_storage;
        [short(&spec.provider), &storage.bucket, &storage.prefix, url, account].map(|part| part.trim_matches('/'))
    }
    address(&a.spec) == address(&b.spec)
}
