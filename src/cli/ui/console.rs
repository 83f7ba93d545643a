//! What the pages share. They run on threads that may block.

use std::io::BufRead;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Deserialize;
use tokio::runtime::Handle;

use super::activity::Activity;
use super::cache::Cache;
use super::catalog::{Catalog, PvcLists, identity};
use super::program::Program;
use crate::api::Backup;
use crate::archive::{Entry, ItemKey};
use crate::cli::context::Context;
use crate::cli::download::Contents;
use crate::cli::files::{FileInfo, FileKind, VolumeFiles, Volumes};
use crate::cli::history::{self, History, Query};
use crate::cli::objects::{Select, backups};
use crate::run::{Change, Record};

const READ_LIMIT: Duration = Duration::from_secs(600);
/// Of a log or a list of problems.
pub(super) const MAX_LINES: usize = 200_000;
/// How long what is in a stored backup, which never changes, is kept. Its keys and credentials do change.
const STORED: Duration = Duration::from_secs(600);
const LIVE: Duration = Duration::from_secs(5);

pub(super) struct Console {
    pub cx: Arc<Context>,
    pub program: Program,
    /// The kubeconfig's.
    pub context: Option<String>,
    pub read_only: bool,
    pub activity: Activity,
    runtime: Handle,
    catalog: Cache<Catalog>,
    pvc_lists: Arc<PvcLists>,
    indexes: Cache<Index>,
    objects: Cache<Entry>,
    histories: Cache<History>,
    volume_lists: Cache<Volumes>,
    volumes: Cache<VolumeFiles>,
    folders: Cache<Vec<FileInfo>>,
    logs: Cache<Vec<String>>,
    problems: Cache<Vec<Record>>,
    diffs: Cache<(Timestamp, Vec<Difference>)>,
}

/// The objects in a backup.
pub(super) struct Index {
    contents: Contents,
    pub keys: Vec<ItemKey>,
}

/// An entry of `ark backup diff -o json`.
#[derive(Deserialize)]
pub(super) struct Difference {
    #[serde(flatten)]
    pub key: ItemKey,
    pub difference: String,
    #[serde(default)]
    pub changes: Vec<Change>,
}

impl Console {
    pub(super) fn new(cx: Context, program: Program, context: Option<String>, read_only: bool) -> Self {
        Self {
            cx: Arc::new(cx),
            program,
            context,
            read_only,
            activity: Activity::default(),
            runtime: Handle::current(),
            catalog: Cache::new("Reading the list of backups", 1, LIVE),
            indexes: Cache::new("Reading the backup's index", 3, STORED),
            pvc_lists: Arc::default(),
            objects: Cache::new("Fetching the object", 8, STORED),
            histories: Cache::new("Searching the backups", 4, 2 * LIVE),
            volume_lists: Cache::new("Fetching the list of volumes", 4, STORED),
            volumes: Cache::new("Opening the volume", 3, STORED),
            folders: Cache::new("Listing the folder", 4, STORED),
            logs: Cache::new("Fetching the log", 3, LIVE),
            problems: Cache::new("Fetching the backup's problems", 3, STORED),
            diffs: Cache::new("Comparing the backup with the cluster", 2, 2 * LIVE),
        }
    }

    pub(super) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        limited(&self.runtime, work)
    }

    /// Drops what an action may have changed.
    pub(super) fn forget(&self) {
        self.catalog.clear();
        self.diffs.clear();
        self.histories.clear();
    }

    pub(super) fn catalog(&self) -> Result<Arc<Catalog>> {
        let lists = self.pvc_lists.clone();
        self.cached(&self.catalog, "", async move |cx| Catalog::read(cx, &lists).await)
    }

    /// One that is new or still runs is looked up afresh.
    pub(super) fn backup(&self, name: &str) -> Result<Backup> {
        match self.catalog()?.backup(name).filter(|backup| backup.phase().is_final()) {
            Some(backup) => Ok(backup.clone()),
            None => {
                self.wait(backups::select(&self.cx, &Select::named(name)))?.pop().context("there is no such backup")
            }
        }
    }

    pub(super) fn index(&self, backup: &Backup) -> Result<Arc<Index>> {
        let name = backup.name_any();
        self.cached(&self.indexes, &identity(backup), async move |cx| {
            let contents = Contents::open(cx, &name).await?;
            Ok(Index { keys: contents.keys().await?, contents })
        })
    }

    pub(super) fn object(&self, backup: &Backup, key: &ItemKey) -> Result<Arc<Entry>> {
        let (index, name, key) = (self.index(backup)?, backup.name_any(), key.clone());
        self.cached(&self.objects, &format!("{} {key:?}", identity(backup)), async move |_| {
            index.contents.get(&key).await?.with_context(|| format!("backup {name:?} holds no {key}"))
        })
    }

    pub(super) fn history(&self, query: Query) -> Result<Arc<History>> {
        self.cached(&self.histories, &format!("{query:?}"), async move |cx| history::of(cx, &query).await)
    }

    pub(super) fn volumes(&self, backup: &Backup) -> Result<Arc<Volumes>> {
        let name = backup.name_any();
        self.cached(&self.volume_lists, &identity(backup), async move |cx| Volumes::of(cx, &name).await)
    }

    pub(super) fn volume(&self, backup: &Backup, name: &str) -> Result<Arc<VolumeFiles>> {
        let (volumes, name) = (self.volumes(backup)?, name.to_owned());
        let key = format!("{} {name:?}", identity(backup));
        self.cached(&self.volumes, &key, async move |cx| volumes.open(cx, &name).await)
    }

    /// Folders first.
    pub(super) fn folder(&self, backup: &Backup, volume: &str, path: &Path) -> Result<Arc<Vec<FileInfo>>> {
        let (files, path) = (self.volume(backup, volume)?, path.to_owned());
        self.cached(&self.folders, &format!("{} {volume:?} {path:?}", identity(backup)), async move |_| {
            let mut entries = files.list(&path).await?;
            entries.sort_by_key(|entry| entry.kind != FileKind::Folder);
            Ok(entries)
        })
    }

    pub(super) fn log(&self, backup: &Backup) -> Result<Arc<Vec<String>>> {
        self.printed(&self.logs, backup, &["logs"], |output| {
            let lines = output.split(b'\n').take(MAX_LINES);
            lines.map(|line| Ok(String::from_utf8_lossy(&line?).into_owned())).collect()
        })
    }

    /// All errors and warnings, of which the status has only the first.
    pub(super) fn problems(&self, backup: &Backup) -> Result<Arc<Vec<Record>>> {
        self.printed(&self.problems, backup, &["logs", "--results"], |output| {
            let records = serde_json::Deserializer::from_reader(output).into_iter::<Record>();
            let is_problem = |record: &Record| record.outcome.is_error() || record.outcome.is_warning();
            let problems = records.filter(|record| record.as_ref().map_or(true, is_problem)).take(MAX_LINES);
            let mut problems = problems.collect::<Result<Vec<_>, _>>()?;
            problems.sort_by_key(|record| !record.outcome.is_error());
            Ok(problems)
        })
    }

    /// With the time of the comparison.
    pub(super) fn diff(&self, backup: &Backup) -> Result<Arc<(Timestamp, Vec<Difference>)>> {
        let now = Timestamp::now();
        self.printed(&self.diffs, backup, &["diff", "-o", "json"], move |output| {
            Ok((now, serde_json::from_reader(output)?))
        })
    }

    /// The output of `ark backup WORDS NAME`.
    fn printed<V: Send + Sync + 'static>(
        &self,
        cache: &Cache<V>,
        backup: &Backup,
        words: &[&str],
        parse: impl FnOnce(&mut dyn BufRead) -> Result<V> + Send + 'static,
    ) -> Result<Arc<V>> {
        let (program, name) = (self.program.clone(), backup.name_any());
        let words: Vec<_> = [&["backup"], words, &[name.as_str()]].concat().into_iter().map(str::to_owned).collect();
        cache.get(&identity(backup), move || program.read(&words, parse))
    }

    fn cached<V: Send + Sync + 'static>(
        &self,
        cache: &Cache<V>,
        key: &str,
        read: impl AsyncFnOnce(&Context) -> Result<V> + Send + 'static,
    ) -> Result<Arc<V>> {
        let (cx, runtime) = (self.cx.clone(), self.runtime.clone());
        cache.get(key, move || limited(&runtime, read(&cx)))
    }
}

fn limited<T>(runtime: &Handle, work: impl Future<Output = Result<T>>) -> Result<T> {
    let work = Box::pin(work);
    let ended = runtime.block_on(async { tokio::time::timeout(READ_LIMIT, work).await });
    ended.ok().with_context(|| format!("gave up after {READ_LIMIT:?} of reading"))?
}
