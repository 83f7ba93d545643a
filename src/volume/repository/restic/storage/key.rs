//! Creates and opens a repository's master key, through `rustic_core`.
//!
//! A key file and a config only work as a pair. So a new pair is made in memory and stored as one file, the seed, from
//! which whoever opens the repository copies it into place. The seed stays, and replaces a pair that is lost or damaged.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use rustic_core::repofile::MasterKey;
use rustic_core::{
    BytesList, ConfigOptions, Credentials, ErrorKind, FileType, Id, KeyOptions, ReadBackend, RepositoryBackends,
    RepositoryOptions, RusticError, RusticResult, WriteBackend,
};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::lock::{Lock, Purpose};
use crate::store::{Damage, explain};
use crate::threads::{blocking, lock};
use crate::volume::repository::restic::format::cipher::Cipher;
use crate::volume::repository::results::WrongPassword;
use crate::volume::repository::storage::{Storage, WELL_KNOWN_PASSWORD};
use crate::wait::{Wait, poll};

const SEED: &str = "ark-seed.json";
const CONFIG: &str = "config";
const KEYS: &str = "keys";
/// Longer than the lock of a process that died while it created the repository.
const CREATION_LIMIT: Duration = Duration::from_secs(300);

pub(crate) struct Key {
    pub cipher: Cipher,
    /// The repository's own secret for cutting files, so that the sizes of blobs do not give a known file away.
    pub chunker_seed: u64,
    pub version: u32,
}

/// A key file and a config, by their paths.
type Pair = BTreeMap<String, Bytes>;

/// Writes a seed unless the repository exists.
///
/// Several movers may get here at once, and a store may ignore or refuse a conditional write. So they take a lock too.
async fn create(storage: &Storage, password: &str) -> Result<()> {
    let exists = || async {
        let (config, seed) = tokio::try_join!(get(storage, CONFIG), get(storage, SEED))?;
        anyhow::Ok(config.or(seed).is_some())
    };
    poll("another mover to create the volume repository", CREATION_LIMIT, &storage.stop, || async {
        if exists().await? {
            return Ok(Wait::Done(()));
        }
        let lock = Lock::announce(storage.objects.clone(), Purpose::Create).await?;
        let created = async {
            if lock.sees(&[Purpose::Create]).await? {
                return Ok(false);
            }
            if !exists().await? {
                put_seed(storage, password.to_owned()).await?;
            }
            anyhow::Ok(true)
        };
        let created = created.await;
        lock.release().await;
        if created? {
            return Ok(Wait::Done(()));
        }
        // Two that saw each other must not come back together.
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..1000))).await;
        Ok(Wait::Not("it holds the lock".to_owned()))
    })
    .await
}

async fn put_seed(storage: &Storage, password: String) -> Result<()> {
    let is_random = storage.has_random_password;
    let pair = blocking(move || new_pair(&password, is_random)).await?;
    let seed: BTreeMap<_, _> =
        pair.into_iter().map(|(path, content)| (path, BASE64_STANDARD.encode(content))).collect();
    let (path, seed) = (Path::from(SEED), Bytes::from(serde_json::to_vec(&seed)?));
    let conditional = storage.objects.put_opts(&path, seed.clone().into(), PutMode::Create.into()).await;
    if conditional.is_err() && get(storage, SEED).await?.is_none() {
        storage.objects.put(&path, seed.into()).await.map_err(|error| explain("write", SEED, error))?;
    }
    Ok(())
}

/// `rustic_core` has one cost for every password, so the key file is made here.
fn new_pair(password: &str, is_random: bool) -> Result<Pair> {
    let (files, master) = (Arc::<InMemory>::default(), MasterKey::new());
    let credentials = Credentials::Masterkey(master.clone());
    let created = files.repository()?.init(&credentials, &KeyOptions::default(), &ConfigOptions::default());
    created.map_err(|error| anyhow!("cannot make a key: {}", message(&error)))?;

    let (salt, mut derived) = (rand::random::<[u8; 64]>(), [0; 64]);
    let params =
        scrypt::Params::new(log_cost(password, is_random), 8, 1).ok().context("scrypt refuses its parameters")?;
    scrypt::scrypt(password.as_bytes(), &salt, &params, &mut derived).ok().context("cannot derive a key")?;
    let file = serde_json::to_vec(&KeyFile {
        kdf: "scrypt",
        n: 1 << params.log_n(),
        r: params.r(),
        p: params.p(),
        salt: BASE64_STANDARD.encode(salt),
        data: BASE64_STANDARD.encode(Cipher::from_bytes(derived).seal(serde_json::to_vec(&master)?)?),
    })?;
    let mut pair = lock(&files.0).clone();
    pair.insert(format!("{KEYS}/{}", hex::encode(Sha256::digest(&file))), file.into());
    Ok(pair)
}

#[derive(Serialize)]
struct KeyFile {
    kdf: &'static str,
    #[serde(rename = "N")]
    n: u32,
    r: u32,
    p: u32,
    salt: String,
    data: String,
}

/// The cost of scrypt only slows the guessing of a password that a person chose. That one takes 128 MiB at each opening.
/// A public one needs no guessing, and 256 random bits cannot be guessed.
fn log_cost(password: &str, is_random: bool) -> u8 {
    if is_random || password == WELL_KNOWN_PASSWORD { 10 } else { 17 }
}

/// Opens the repository with the first password that fits. If it does not exist and `may_create`, it gets the first.
pub(crate) async fn open(storage: &Storage, passwords: &[String], may_create: bool) -> Result<Key> {
    let pairs = stored_pairs(storage).await?;
    if let Some(password) = passwords.first().filter(|_| may_create && pairs.is_empty()) {
        create(storage, password).await?;
    }
    let mut failure = anyhow!(Damage("its key or config file is missing".to_owned()));
    for pair in &pairs {
        match unlock(pair, passwords).await {
            Ok(key) => return Ok(key),
            Err(error) => failure = error,
        }
    }
    let seed = get(storage, SEED).await?.and_then(|seed| decode_seed(&seed));
    let Some(seed) = seed.filter(|seed| !pairs.contains(seed)) else { return Err(failure) };
    let key = unlock(&seed, passwords).await?;
    // A key file that another password opens may have taken the seed's place on purpose, so that pair stays.
    let is_replaced = failure.is::<WrongPassword>() && !pairs.iter().any(|pair| pair.keys().eq(seed.keys()));
    if is_replaced {
        return Err(failure);
    }
    // Backwards, so that `config` lands after `keys/`: its presence tells restic that the repository is whole.
    for (path, content) in seed.into_iter().rev().filter(|_| !storage.read_only) {
        let written = storage.objects.put(&Path::from(path.as_str()), content.into()).await;
        written.map_err(|error| explain("write", &path, error))?;
    }
    Ok(key)
}

/// Each key file with the config. Only one of them may fit it, if two movers once created the repository together.
async fn stored_pairs(storage: &Storage) -> Result<Vec<Pair>> {
    let keys = storage.objects.list(Some(&Path::from(KEYS))).map_ok(|file| file.location.to_string());
    let keys = async { keys.try_collect::<Vec<_>>().await.map_err(|error| explain("list", KEYS, error)) };
    let (Some(config), keys) = tokio::try_join!(get(storage, CONFIG), keys)? else { return Ok(Vec::new()) };
    let mut pairs = Vec::new();
    for path in keys {
        let key = get(storage, &path).await?;
        pairs.extend(key.map(|key| Pair::from([(CONFIG.to_owned(), config.clone()), (path, key)])));
    }
    Ok(pairs)
}

fn decode_seed(seed: &[u8]) -> Option<Pair> {
    let files: BTreeMap<String, String> = serde_json::from_slice(seed).ok()?;
    let decode = |(path, content): (String, String)| {
        let is_of_pair = path == CONFIG || path.strip_prefix("keys/").is_some_and(|id| id.parse::<Id>().is_ok());
        Some((is_of_pair.then_some(path)?, BASE64_STANDARD.decode(content).ok()?.into()))
    };
    files.into_iter().map(decode).collect()
}

async fn get(storage: &Storage, path: &str) -> Result<Option<Bytes>> {
    let read = async { storage.objects.get(&Path::from(path)).await?.bytes().await };
    match read.await.map_err(|error| explain("read", path, error)) {
        Err(error) if error.is::<Damage>() => Ok(None),
        read => read.map(Some),
    }
}

async fn unlock(pair: &Pair, passwords: &[String]) -> Result<Key> {
    let (files, passwords) = (Arc::new(InMemory(Mutex::new(pair.clone()))), passwords.to_vec());
    blocking(move || {
        for password in passwords {
            let opened = match files.repository()?.open(&Credentials::Password(password)) {
                Err(error) if error.is_incorrect_password() => continue,
                opened => opened.ok().context(Damage("its key or config file is corrupt".to_owned()))?,
            };
            let chunker_seed = opened.config().poly().ok().context("its config has no chunker polynomial")?;
            return Ok(Key { cipher: Cipher::new(opened.key())?, chunker_seed, version: opened.config().version });
        }
        bail!(WrongPassword)
    })
    .await
}

/// The usual rendering of these errors is a page long.
fn message(error: &RusticError) -> String {
    let line = error.display_log();
    line.trim_start_matches("Error: ").split(" (kind: ").next().unwrap_or_default().to_owned()
}

/// A repository that holds nothing but a pair.
#[derive(Default)]
struct InMemory(Mutex<Pair>);

impl InMemory {
    fn repository(self: &Arc<Self>) -> Result<rustic_core::Repository<()>> {
        let backends = RepositoryBackends::new(self.clone(), None);
        let repository = rustic_core::Repository::new(&RepositoryOptions::default().no_cache(true), &backends);
        repository.map_err(|error| anyhow!(message(&error)))
    }
}

impl ReadBackend for InMemory {
    fn location(&self) -> String {
        "memory".to_owned()
    }

    fn list_with_size(&self, kind: FileType) -> RusticResult<Vec<(Id, u32)>> {
        let listed = |(path, content): (&String, &Bytes)| {
            let id = match path.strip_prefix(kind.dirname())? {
                "" => Id::default(),
                name => name.trim_start_matches('/').parse().ok()?,
            };
            Some((id, content.len().try_into().ok()?))
        };
        Ok(lock(&self.0).iter().filter_map(listed).collect())
    }

    fn read_full(&self, kind: FileType, id: &Id) -> RusticResult<Bytes> {
        let content = lock(&self.0).get(&self.warmup_path(kind, id)).cloned();
        content.ok_or_else(|| RusticError::new(ErrorKind::Backend, "no such file"))
    }

    fn read_partial(&self, _: FileType, _: &Id, _: bool, _: u32, _: u32) -> RusticResult<Bytes> {
        Err(RusticError::new(ErrorKind::Backend, "it holds no packs"))
    }

    fn warmup_path(&self, kind: FileType, id: &Id) -> String {
        if kind == FileType::Config { CONFIG.to_owned() } else { format!("{KEYS}/{}", id.to_hex().as_str()) }
    }
}

impl WriteBackend for InMemory {
    fn write_bytes(&self, kind: FileType, id: &Id, _: bool, content: BytesList) -> RusticResult<()> {
        lock(&self.0).insert(self.warmup_path(kind, id), content.into_vec().concat().into());
        Ok(())
    }

    fn remove(&self, kind: FileType, id: &Id, _: bool) -> RusticResult<()> {
        lock(&self.0).remove(&self.warmup_path(kind, id));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_password_that_could_be_guessed_is_costly_to_try() {
        let cases = [("correct horse", false, 1 << 17), (WELL_KNOWN_PASSWORD, false, 1024), ("5e8c", true, 1024)];
        for (password, is_random, cost) in cases {
            let pair = new_pair(password, is_random).unwrap();
            let (_, file) = pair.iter().find(|(path, _)| path.starts_with(KEYS)).unwrap();
            assert_eq!(serde_json::from_slice::<serde_json::Value>(file).unwrap()["N"], cost);
            assert_eq!(unlock(&pair, &[password.to_owned()]).await.unwrap().version, 2);
            assert!(unlock(&pair, &["wrong".to_owned()]).await.err().unwrap().is::<WrongPassword>());
        }
    }
}
