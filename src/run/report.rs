//! What happened in a run: counts and first problems for the status, and the log and results for the store.
//!
//! The phase follows from what is recorded here, never from log lines. Both files spool to disk as gzip, so memory
//! does not grow with the number of items.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::Level;

use super::advice::advise;
use crate::{
    api::{self, RunStatus},
    archive::ItemKey,
    tenant::Owner,
    threads::lock,
};

/// With their lengths clipped, this many problems leave the status under 8 KiB.
const STATUS_PROBLEMS: usize = 10;
const PROBLEM_BYTES: usize = 480;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub(crate) enum Outcome {
    Saved,
    Created,
    Updated,
    Recreated,
    /// A rollback stopped it for a while.
    Stopped,
    /// A rollback removed it.
    Pruned,
    Unchanged,
    /// It exists, differs and was left alone. Counts as a warning.
    Differs,
    /// Left out on purpose.
    #[default]
    Skipped,
    /// Counts as an error.
    Failed,
    /// A remark that is not an item's outcome, though it may be about an item.
    Warning,
    /// The same, for an error.
    Error,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn is_error(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }

    pub fn is_warning(self) -> bool {
        matches!(self, Self::Differs | Self::Warning)
    }
}

/// One line of the results file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

/// One field that differs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Change {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new: Option<Value>,
}

impl Record {
    pub fn new(key: &ItemKey, outcome: Outcome, message: impl Display) -> Self {
        let ItemKey { resource, namespace, name } = key.clone();
        Self { outcome, resource, namespace, name, message: format!("{message:#}"), changes: Vec::new() }
    }

    /// The item, unless this is a remark about the whole run.
    pub fn key(&self) -> Option<ItemKey> {
        (!self.resource.is_empty()).then(|| ItemKey::new(&self.resource, &self.namespace, &self.name))
    }
}

impl Display for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.key() {
            Some(key) if self.message.is_empty() => write!(f, "{key}"),
            Some(key) => write!(f, "{key}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// The finished gzip files. They last as long as the [`Report`].
pub(crate) struct Files {
    pub log: PathBuf,
    pub results: PathBuf,
}

/// A gzip file that keeps its first write error for the end, so that reporting itself cannot fail.
struct Spool(io::Result<BufWriter<GzEncoder<File>>>);

impl Spool {
    fn create(path: &Path) -> io::Result<Self> {
        Ok(Self(Ok(BufWriter::new(GzEncoder::new(File::create(path)?, Compression::fast())))))
    }

    fn line(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        if let Ok(file) = &mut self.0
            && let Err(error) = write(file).and_then(|()| file.write_all(b"\n"))
        {
            self.0 = Err(error);
        }
    }

    fn close(&mut self) -> io::Result<()> {
        let file = std::mem::replace(&mut self.0, Err(io::Error::other("already closed")))?;
        file.into_inner()?.finish().map(drop)
    }
}

struct State {
    log: Spool,
    results: Spool,
    counts: BTreeMap<Outcome, u64>,
    errors: Vec<String>,
    warnings: Vec<String>,
    hooks: api::HookStatus,
}

#[derive(Clone)]
pub(crate) struct Report {
    state: Arc<Mutex<State>>,
    dir: Arc<tempfile::TempDir>,
    /// Names the object in the process's log, from whichever task a line comes.
    span: tracing::Span,
    /// The tenant that reads it.
    owner: Option<Owner>,
}

impl Report {
    pub fn new() -> Result<Self> {
        let advice = || format!("cannot write to {}; set TMPDIR to a writable folder", std::env::temp_dir().display());
        let dir = tempfile::Builder::new().prefix("ark-").tempdir().with_context(advice)?;
        let state = State {
            log: Spool::create(&dir.path().join("log.gz")).with_context(advice)?,
            results: Spool::create(&dir.path().join("results.gz")).with_context(advice)?,
            counts: BTreeMap::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            hooks: api::HookStatus::default(),
        };
        Ok(Self { state: Arc::new(Mutex::new(state)), dir: Arc::new(dir), span: tracing::Span::current(), owner: None })
    }

    pub(super) fn for_owner(self, owner: Option<Owner>) -> Self {
        Self { owner, ..self }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// A private folder that is removed when the run ends.
    pub fn scratch(&self) -> &Path {
        self.dir.path()
    }

    pub fn item(&self, key: &ItemKey, outcome: Outcome, message: impl Display) {
        self.record(Record::new(key, outcome, message));
    }

    /// An error that is no item's outcome. The run will not be Completed.
    pub fn error(&self, message: impl Display) {
        self.record(Record { outcome: Outcome::Error, message: format!("{message:#}"), ..Record::default() });
    }

    pub fn warn(&self, message: impl Display) {
        self.record(Record { outcome: Outcome::Warning, message: format!("{message:#}"), ..Record::default() });
    }

    /// A line for the log alone.
    pub fn info(&self, message: impl Display) {
        self.log(Level::INFO, &format!("{message:#}"));
    }

    pub fn hook_ran(&self, succeeded: bool) {
        let hooks = &mut self.lock().hooks;
        hooks.hooks_attempted += 1;
        hooks.hooks_failed += u64::from(!succeeded);
    }

    pub fn record(&self, mut record: Record) {
        if self.owner.is_some() {
            record.message = advise(self.owner.as_ref(), &record.message);
        }
        let outcome = record.outcome;
        let problem = (outcome.is_error() || outcome.is_warning()).then(|| record.to_string());
        match &problem {
            Some(text) => self.log(if outcome.is_error() { Level::ERROR } else { Level::WARN }, text),
            None => tracing::debug!(parent: &self.span, "{} {record}", outcome.as_str()),
        }
        let mut state = self.lock();
        *state.counts.entry(outcome).or_default() += 1;
        state.results.line(|file| Ok(serde_json::to_writer(file, &record)?));
        let (first, word) =
            if outcome.is_error() { (&mut state.errors, "error") } else { (&mut state.warnings, "warning") };
        if let Some(text) = problem.filter(|_| first.len() < STATUS_PROBLEMS) {
            first.push(api::clip(&format!("{word}: {text}"), PROBLEM_BYTES));
        }
    }

    fn log(&self, level: Level, message: &str) {
        // A line break in a name or in a hook's output must not forge a log line.
        let line = message.replace('\n', "\\n").replace('\r', "\\r");
        match level {
            Level::ERROR => tracing::error!(parent: &self.span, "{line}"),
            Level::WARN => tracing::warn!(parent: &self.span, "{line}"),
            _ => tracing::info!(parent: &self.span, "{line}"),
        }
        let (time, level) = (api::now().0, level.as_str().to_lowercase());
        self.lock().log.line(|file| write!(file, "time={time} level={level} msg={message:?}"));
    }

    /// How many items had each outcome.
    pub fn outcomes(&self) -> BTreeMap<String, u64> {
        let state = self.lock();
        let of_items = state.counts.iter().filter(|(outcome, _)| !matches!(outcome, Outcome::Warning | Outcome::Error));
        of_items.map(|(outcome, count)| (outcome.as_str().to_owned(), *count)).collect()
    }

    pub fn summarise(&self, status: &mut RunStatus) {
        let state = self.lock();
        let count = |kind: fn(Outcome) -> bool| state.counts.iter().filter(|(o, _)| kind(**o)).map(|(_, n)| n).sum();
        status.errors = count(Outcome::is_error);
        status.warnings = count(Outcome::is_warning);
        status.problems = state.errors.iter().chain(&state.warnings).take(STATUS_PROBLEMS).cloned().collect();
        status.hook_status = state.hooks.clone();
    }

    /// Adds to a status that another process began.
    pub fn add_to(&self, status: &mut RunStatus) {
        let mut own = RunStatus::default();
        self.summarise(&mut own);
        status.errors += own.errors;
        status.warnings += own.warnings;
        status.hook_status.hooks_attempted += own.hook_status.hooks_attempted;
        status.hook_status.hooks_failed += own.hook_status.hooks_failed;
        status.problems.splice(..0, own.problems);
        status.problems.truncate(STATUS_PROBLEMS);
    }

    /// Ends both files. Whatever is reported later reaches only the status and the process's log.
    pub fn close(&self) -> Result<Files> {
        let mut state = self.lock();
        let closed = state.log.close().and_then(|()| state.results.close());
        closed.with_context(|| format!("cannot write the log and results to {}", self.scratch().display()))?;
        Ok(Files { log: self.scratch().join("log.gz"), results: self.scratch().join("results.gz") })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn the_status_stays_small_and_the_results_have_everything() {
        let report = Report::new().unwrap();
        report.warn("first, but only a warning");
        for n in 0..100 {
            report.item(&ItemKey::new("pods", "shop", format!("p{n}")), Outcome::Failed, "é".repeat(5000));
        }
        let mut status = RunStatus::default();
        report.summarise(&mut status);
        status.finish(api::Phase::Failed, &"x".repeat(50_000));
        assert_eq!((status.errors, status.warnings), (100, 1));
        assert!(status.problems[0].starts_with("error: pods/shop/p0: é"));
        assert!(serde_json::to_vec(&status).unwrap().len() < 8 << 10);

        let mut results = String::new();
        let file = File::open(report.close().unwrap().results).unwrap();
        flate2::read::GzDecoder::new(file).read_to_string(&mut results).unwrap();
        assert_eq!(results.lines().count(), 101);
    }
}
