//! A backup as it lies in a bucket.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;
use serde_json::Value;

use super::commit_record::{FileRecord, Record};
use super::signing::Signed;
use super::{Damage, File, Store, StoredFile, layout};
use crate::api::Backup;
use crate::archive::{self, Entry, ItemKey, Lookup, Reader, Source};
use crate::threads::blocking;

/// For the lists that Velero keeps beside an archive, compressed or not.
const MAX_FOREIGN_BYTES: u64 = 64 << 20;
/// The endings of the lists that a restore reads beside another program's archive.
const FOREIGN_LISTS: [&str; 3] = ["-podvolumebackups.json.gz", "-volumeinfo.json.gz", "-volumesnapshots.json.gz"];
const NOT_AS_SIGNED: &str = "to take what is there now for yours, pass --allow-unsigned";
const SALVAGE_ADVICE: &str = "restore another backup, or pass --salvage to restore the parts that are intact";

#[derive(Clone)]
pub(crate) struct StoredBackup {
    /// Its spec and final status.
    pub backup: Backup,
    store: Store,
    name: String,
    origin: Arc<Origin>,
    /// The checksum of its record or of another program's metadata, and what its signature proves.
    proof: Arc<(String, Signed)>,
    /// Set if only what was signed may be read. Another program's backup then has these files and no others.
    held_to: Option<Arc<[FileRecord]>>,
}

enum Origin {
    Ark { attempt: String, recipients: Vec<String>, files: std::collections::BTreeMap<String, FileRecord> },
    Foreign { folder: String, metadata: Value },
}

impl StoredBackup {
    pub(super) fn native(store: Store, record: Record) -> Self {
        let Record { name, attempt, recipients, files, backup, proof } = record;
        let origin = Arc::new(Origin::Ark { attempt, recipients, files });
        Self { backup, store, name, origin, proof: Arc::new(proof), held_to: None }
    }

    pub(super) fn of_another_program(
        store: Store,
        name: &str,
        folder: String,
        backup: Backup,
        metadata: Value,
    ) -> Self {
        let proof = Arc::new((archive::sha256(metadata.to_string().as_bytes()), Signed::No));
        let origin = Arc::new(Origin::Foreign { folder, metadata });
        Self { backup, store, name: name.to_owned(), origin, proof, held_to: None }
    }

    /// The location that it is in.
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn checksum(&self) -> &str {
        &self.proof.0
    }

    pub(super) fn signed(&self) -> &Signed {
        &self.proof.1
    }

    pub(super) fn held_to(&self, foreign_files: Vec<FileRecord>) -> Self {
        Self { held_to: Some(foreign_files.into()), ..self.clone() }
    }

    /// Whether only what was signed can be read from it.
    pub(crate) fn is_held(&self) -> bool {
        self.held_to.is_some()
    }

    /// Reads the files of another program's backup that a restore would.
    pub(super) async fn hash_foreign_files(&self) -> Result<Vec<FileRecord>> {
        let Some(archive) = self.beside(".tar.gz") else { return Ok(Vec::new()) };
        let mut files = vec![archive.hash().await?];
        for ending in FOREIGN_LISTS {
            if let Some(file) = self.beside(ending)
                && self.store.bucket.size(&file.key).await?.is_some()
            {
                files.push(file.hash().await?);
            }
        }
        Ok(files)
    }

    /// The attempt that committed it. A foreign backup has none.
    pub(crate) fn attempt(&self) -> Option<&str> {
        match &*self.origin {
            Origin::Ark { attempt, .. } => Some(attempt),
            Origin::Foreign { .. } => None,
        }
    }

    /// Whether Velero or Ark up to 0.10 wrote it.
    pub(crate) fn foreign(&self) -> bool {
        self.foreign_record().is_some()
    }

    /// The Backup object exactly as the other program stored it.
    pub(crate) fn foreign_record(&self) -> Option<&Value> {
        match &*self.origin {
            Origin::Ark { .. } => None,
            Origin::Foreign { metadata, .. } => Some(metadata),
        }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        matches!(&*self.origin, Origin::Ark { recipients, .. } if !recipients.is_empty())
    }

    /// `None` if the backup was made without such a file.
    pub(crate) fn locate(&self, file: File) -> Option<StoredFile> {
        match (&*self.origin, file) {
            (Origin::Ark { files, .. }, _) => self.recorded(files.get(file.role())?),
            (Origin::Foreign { .. }, File::Archive) => self.beside(".tar.gz"),
            (Origin::Foreign { .. }, File::Log) => self.beside("-logs.gz"),
            (Origin::Foreign { .. }, _) => None,
        }
    }

    /// Checked and decrypted, but still compressed.
    pub(crate) async fn read_file(&self, file: File) -> Result<Option<Box<dyn Read + Send>>> {
        let Some(stored) = self.locate(file) else { return Ok(None) };
        self.require_key()?;
        let read = async {
            match file {
                File::Archive => Source::from_file(stored.spool(&std::env::temp_dir()).await?, stored.keys())?.reader(),
                _ => stored.read().await,
            }
        };
        read.await.map(Some).with_context(|| self.label())
    }

    /// The file `<name>-<suffix>` of a foreign backup, decompressed.
    pub(crate) async fn read_foreign(&self, suffix: &str) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.beside(&format!("-{suffix}")) else { return Ok(None) };
        let Some(stored) = self.store.bucket.get(&file.key, MAX_FOREIGN_BYTES).await? else {
            return if file.expected.is_some() { Err(file.missing()) } else { Ok(None) };
        };
        file.compare(stored.len() as u64, &archive::sha256(&stored))?;
        let mut content = Vec::new();
        let read = MultiGzDecoder::new(&stored[..]).take(MAX_FOREIGN_BYTES + 1).read_to_end(&mut content);
        let size = read.with_context(|| format!("{} is damaged", file.name()))?;
        ensure!(size as u64 <= MAX_FOREIGN_BYTES, "{} expands past {} MiB", file.name(), MAX_FOREIGN_BYTES >> 20);
        Ok(Some(content))
    }

    /// Copies the archive to `scratch`, still encrypted, and checks all of it. Only that copy is read afterwards.
    pub(crate) async fn fetch(&self, scratch: &Path, salvage: bool) -> Result<Reader> {
        self.require_key()?;
        let fetched = if self.foreign() {
            self.fetch_gzip(scratch, salvage).await
        } else {
            self.fetch_framed(scratch, salvage).await
        };
        fetched.with_context(|| self.label())
    }

    /// Every key, sorted. Only the index is read, if there is one.
    pub(crate) async fn keys(&self) -> Result<Vec<ItemKey>> {
        if self.foreign() {
            let reader = self.fetch(&std::env::temp_dir(), false).await?;
            return blocking(move || reader.keys()).await;
        }
        let index = self.index().await?;
        blocking(move || archive::list_keys(&index)).await.with_context(|| self.label())
    }

    /// One object. Only the index and the frame that holds it are read, if there is an index.
    pub(crate) async fn read_item(&self, key: &ItemKey) -> Result<Option<Entry>> {
        let key = key.clone();
        if self.foreign() {
            let reader = self.fetch(&std::env::temp_dir(), false).await?;
            return blocking(move || reader.get(&key)).await;
        }
        let (index, archive) = (self.index().await?, self.required(File::Archive)?.remote().await?);
        blocking(move || archive::find_item(&index, &archive, &key)).await.with_context(|| self.label())
    }

    /// One object whose type is not known yet: `choose` picks that from the backup's. It reads as little as `read_item`.
    pub(crate) async fn look_up(
        &self,
        namespace: &str,
        name: &str,
        choose: impl FnOnce(&BTreeSet<String>) -> Option<String> + Send + 'static,
    ) -> Result<Lookup> {
        let (namespace, name) = (namespace.to_owned(), name.to_owned());
        if self.foreign() {
            let reader = self.fetch(&std::env::temp_dir(), false).await?;
            let resources: BTreeSet<_> = reader.resources().into_iter().map(|(resource, _)| resource).collect();
            let key = choose(&resources).map(|resource| ItemKey::new(resource, namespace, name));
            return Ok(Lookup {
                entry: blocking(move || key.map_or(Ok(None), |key| reader.get(&key))).await?,
                resources,
            });
        }
        let (index, archive) = tokio::try_join!(self.index(), async { self.required(File::Archive)?.remote().await })?;
        let found = blocking(move || archive::look_up(&index, &archive, (&namespace, &name), choose));
        found.await.with_context(|| self.label())
    }

    /// Checks the files other than the archive and its index against the record, and returns how many there are.
    pub(crate) async fn check_side_files(&self, scratch: &Path) -> Result<usize> {
        let Origin::Ark { files, .. } = &*self.origin else { return Ok(0) };
        let is_side = |role: &str| role != File::Archive.role() && role != File::Index.role();
        let side: Vec<_> =
            files.iter().filter(|(role, _)| is_side(role)).filter_map(|(_, file)| self.recorded(file)).collect();
        for file in &side {
            file.spool(scratch).await.with_context(|| self.label())?;
        }
        Ok(side.len())
    }

    /// The files that the commit record names.
    pub(super) fn recorded_files(&self) -> Vec<StoredFile> {
        let Origin::Ark { files, .. } = &*self.origin else { return Vec::new() };
        files.values().filter_map(|file| self.recorded(file)).collect()
    }

    /// Fails, without reading anything, if the backup is encrypted and no private key at hand opens it.
    pub(crate) fn require_key(&self) -> Result<()> {
        match &*self.origin {
            Origin::Ark { recipients, .. } if !recipients.is_empty() => {
                self.store.keys.require_one_of(recipients).with_context(|| self.label())
            }
            _ => Ok(()),
        }
    }

    async fn fetch_gzip(&self, scratch: &Path, salvage: bool) -> Result<Reader> {
        let (copy, intact) = self.required(File::Archive)?.spool_unchecked(scratch).await?;
        ensure!(intact.is_ok(), Damage(format!("its archive has changed since it was signed; {NOT_AS_SIGNED}")));
        let scratch = scratch.to_owned();
        let opened = blocking(move || Reader::open_gzip(BufReader::new(copy), &scratch, salvage)).await;
        opened.context("its archive is refused")
    }

    async fn fetch_framed(&self, scratch: &Path, salvage: bool) -> Result<Reader> {
        let (archive, index) = (self.required(File::Archive)?, self.required(File::Index)?);
        let (spooled, index_copy) = tokio::join!(archive.spool_unchecked(scratch), index.spool(scratch));
        let (copy, intact) = spooled?;
        let archive = Source::from_file(copy, archive.keys())?;
        let index = index_copy.and_then(|copy| Source::from_file(copy, index.keys()));
        if salvage {
            // The index has each frame's hash. Without it, any frame that unpacks would pass.
            ensure!(
                !self.is_held() || intact.is_ok() || index.is_ok(),
                Damage(format!("neither its archive nor its index is as it was signed; {NOT_AS_SIGNED}"))
            );
            return blocking(move || Reader::salvage(archive, index.ok().as_ref())).await;
        }
        let index = intact.and(index).map_err(|error| match error.downcast() {
            Ok(Damage(damage)) => anyhow!(Damage(format!("{damage}; {SALVAGE_ADVICE}"))),
            Err(other) => other,
        })?;
        blocking(move || Reader::open(archive, &index)).await.context("its archive is refused")
    }

    async fn index(&self) -> Result<Source> {
        self.require_key()?;
        let index = self.required(File::Index)?;
        Source::from_file(index.spool(&std::env::temp_dir()).await.with_context(|| self.label())?, index.keys())
    }

    fn required(&self, file: File) -> Result<StoredFile> {
        self.locate(file).with_context(|| format!("it has no {}", file.role()))
    }

    fn recorded(&self, file: &FileRecord) -> Option<StoredFile> {
        let Origin::Ark { attempt, recipients, .. } = &*self.origin else { return None };
        let key = layout::in_attempt(&self.name, attempt, &file.name);
        Some(StoredFile {
            store: self.store.clone(),
            key,
            encrypted: !recipients.is_empty(),
            expected: Some(file.clone()),
        })
    }

    /// A foreign backup's files are its name and an ending.
    fn beside(&self, ending: &str) -> Option<StoredFile> {
        let Origin::Foreign { folder, .. } = &*self.origin else { return None };
        let name = format!("{}{ending}", self.name);
        let expected = match &self.held_to {
            Some(files) => Some(files.iter().find(|file| file.name == name)?.clone()),
            None => None,
        };
        Some(StoredFile { store: self.store.clone(), key: format!("{folder}/{name}"), encrypted: false, expected })
    }

    fn label(&self) -> String {
        format!("cannot read backup {}", self.name)
    }
}
