//! The cache: a summary of every watched object, fed by the watches and by the controller's own reads and writes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::key::{Key, Kind};
use super::metadata::Metadata;
use super::summary::{JobSummary, LocationSummary, PodSummary, RunSummary, Summarize, Summary, TenantSummary};

/// What a watch or a child process reports to the cache.
pub(super) enum Change {
    Put(Key, Box<Entry>),
    Remove {
        key: Key,
        uid: String,
    },
    /// A kind is being listed again. What is not put again before `Listed` is gone.
    Listing(Kind),
    Listed(Kind),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub uid: String,
    pub created: Timestamp,
    pub summary: Summary,
    /// When this process first saw the present heartbeat. Using our own clock makes a runner's skew harmless.
    pub heartbeat_seen: Instant,
    /// A hash of the heartbeat.
    heartbeat: u64,
    /// A hash of the resource version, for kinds whose every change matters.
    digest: u64,
    /// The resource version; 0 while a new list has yet to confirm the object.
    version: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Entry {
    pub fn of(object: &impl Summarize) -> Self {
        let (summary, version) = (object.summary(), object.resource_version().unwrap_or_default());
        let is_complete =
            matches!(summary, Summary::Run(_) | Summary::VolumeCopy { .. } | Summary::Job(_) | Summary::Pod(_));
        Self {
            heartbeat: hash(object.heartbeat()),
            digest: if is_complete { 0 } else { hash(&version) },
            version: version.parse().unwrap_or(u64::MAX),
            ..Self::local(&object.uid().unwrap_or_default(), object.created_at(), summary)
        }
    }

    /// An entry for a child process, which has no API object.
    pub fn local(uid: &str, created: Timestamp, summary: Summary) -> Self {
        Self {
            uid: uid.to_owned(),
            created,
            summary,
            heartbeat_seen: Instant::now(),
            heartbeat: 0,
            digest: 0,
            version: u64::MAX,
        }
    }
}

/// What putting an entry did.
pub(super) enum Put {
    Unchanged,
    Added,
    Replaced(Summary),
}

#[derive(Default)]
pub(super) struct Cache {
    entries: BTreeMap<Key, Entry>,
}

impl Cache {
    pub fn put(&mut self, key: Key, mut new: Entry) -> Put {
        let Some(old) = self.entries.get_mut(&key).filter(|old| old.uid == new.uid) else {
            self.entries.insert(key, new);
            return Put::Added;
        };
        // A watch can lag behind what the controller has itself read or written.
        if new.version < old.version {
            return Put::Unchanged;
        }
        if new.heartbeat == old.heartbeat {
            new.heartbeat_seen = old.heartbeat_seen;
        }
        let unchanged = new.summary == old.summary && new.digest == old.digest;
        let old = std::mem::replace(old, new);
        if unchanged { Put::Unchanged } else { Put::Replaced(old.summary) }
    }

    /// Forgets an object. A pod is remembered for as long as its Job, since it knows why the Job failed.
    pub fn remove(&mut self, key: &Key) {
        let has_job = |pod: &PodSummary| self.entries.contains_key(&Kind::Job.named(&pod.job));
        let remember = matches!(self.summary(key), Some(Summary::Pod(pod)) if has_job(pod));
        match self.entries.get_mut(key) {
            Some(Entry { summary: Summary::Pod(pod), .. }) if remember => pod.mark_gone(),
            _ => drop(self.entries.remove(key)),
        }
        if key.kind == Kind::Job {
            self.entries
                .retain(|_, entry| !matches!(&entry.summary, Summary::Pod(pod) if pod.gone && pod.job == key.name));
        }
    }

    pub fn mark_unconfirmed(&mut self, kind: Kind) {
        self.entries.iter_mut().filter(|(key, _)| key.kind == kind).for_each(|(_, entry)| entry.version = 0);
    }

    pub fn unconfirmed(&self, kind: Kind) -> Vec<Key> {
        self.of_kind(kind).filter(|(_, entry)| entry.version == 0).map(|(key, _)| key.clone()).collect()
    }

    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn summary(&self, key: &Key) -> Option<&Summary> {
        self.get(key).map(|entry| &entry.summary)
    }

    /// Every object's key, oldest first.
    pub fn by_age(&self) -> Vec<Key> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| (entry.created, entry.version));
        entries.into_iter().map(|(key, _)| key.clone()).collect()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.range(kind.named("")..).take_while(move |(key, _)| key.kind == kind)
    }

    pub fn runs(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Entry, &RunSummary)> {
        self.of_kind(kind).filter_map(|(key, entry)| match &entry.summary {
            Summary::Run(run) => Some((key, entry, &**run)),
            _ => None,
        })
    }

    pub fn run(&self, key: &Key) -> Option<&RunSummary> {
        match self.summary(key)? {
            Summary::Run(run) => Some(run),
            _ => None,
        }
    }

    /// The storage location of a Backup or Restore, if the cache can tell.
    pub fn location_of(&self, key: &Key) -> Option<String> {
        let run = self.run(key)?;
        match key.kind {
            Kind::Restore | Kind::RestoreTest if run.location.is_empty() => {
                self.location_of(&Kind::Backup.named(&run.source))
            }
            _ => Some(run.location.clone()),
        }
    }

    pub fn locations(&self) -> impl Iterator<Item = (&str, &LocationSummary)> {
        self.of_kind(Kind::BackupStorageLocation).filter_map(|(key, entry)| match &entry.summary {
            Summary::Location(location) => Some((key.name.as_str(), location)),
            _ => None,
        })
    }

    pub fn tenant(&self, namespace: &str) -> Option<&TenantSummary> {
        match self.summary(&Kind::Tenant.named(namespace))? {
            Summary::Tenant(tenant) => Some(tenant),
            _ => None,
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = (&str, &JobSummary)> {
        self.of_kind(Kind::Job).filter_map(|(key, entry)| match &entry.summary {
            Summary::Job(job) => Some((key.name.as_str(), job)),
            _ => None,
        })
    }

    /// Whether a Job's work is over, although Kubernetes will never see it end.
    pub fn is_held_by_sidecar(&self, job: &str) -> bool {
        self.pods_of(job).iter().any(|pod| pod.held_by_sidecar)
    }

    pub fn pods_of(&self, job: &str) -> Vec<&PodSummary> {
        let pods = self.of_kind(Kind::Pod).filter_map(|(_, entry)| match &entry.summary {
            Summary::Pod(pod) if pod.job == job => Some(pod),
            _ => None,
        });
        pods.collect()
    }
}
