//! The cache: a view of every watched object, fed by the watches and by the controller's own reads and writes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use tokio::time::Instant;

use super::job::state::{JobView, PodView};
use super::object::{Key, Kind, Object};
use super::view::{LocationView, RunView, View};

/// News for the cache.
pub(super) enum Change {
    Put(Key, Box<Entry>),
    Remove {
        key: Key,
        uid: String,
    },
    /// A kind is being listed afresh. What is not put again before `Listed` is gone.
    Listing(Kind),
    Listed(Kind),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub uid: String,
    pub created: Timestamp,
    pub view: View,
    /// When this process first saw the present heartbeat. Using our own clock makes a runner's skew harmless.
    pub heard: Instant,
    heartbeat: u64,
    /// Stands in for the fields that a view omits, for kinds whose every change matters.
    digest: u64,
    /// The resource version; 0 while a fresh list has yet to confirm the object.
    version: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Entry {
    pub fn of(object: &Object) -> Self {
        let view = View::of(object);
        let version = object.meta.resource_version.as_deref().unwrap_or_default();
        let is_slim = matches!(view, View::Run(_) | View::Mover { .. } | View::Job(_) | View::Pod(_));
        Self {
            heartbeat: hash(object.text("status/heartbeat")),
            digest: if is_slim { 0 } else { hash(version) },
            version: version.parse().unwrap_or(u64::MAX),
            ..Self::local(object.uid(), object.created(), view)
        }
    }

    /// An entry that no API object stands behind.
    pub fn local(uid: &str, created: Timestamp, view: View) -> Self {
        Self { uid: uid.to_owned(), created, view, heard: Instant::now(), heartbeat: 0, digest: 0, version: u64::MAX }
    }
}

/// What putting an entry did.
pub(super) enum Put {
    Unchanged,
    Added,
    Replaced(View),
}

#[derive(Default)]
pub(super) struct World {
    entries: BTreeMap<Key, Entry>,
}

impl World {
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
            new.heard = old.heard;
        }
        let unchanged = new.view == old.view && new.digest == old.digest;
        let old = std::mem::replace(old, new);
        if unchanged { Put::Unchanged } else { Put::Replaced(old.view) }
    }

    /// Forgets an object. A pod is remembered for as long as its Job, since it knows why the Job failed.
    pub fn remove(&mut self, key: &Key) {
        let has_job = |pod: &PodView| self.entries.contains_key(&Kind::Job.named(&pod.job));
        let remember = matches!(self.view(key), Some(View::Pod(pod)) if has_job(pod));
        match self.entries.get_mut(key) {
            Some(Entry { view: View::Pod(pod), .. }) if remember => pod.mark_gone(),
            _ => drop(self.entries.remove(key)),
        }
        if key.kind == Kind::Job {
            self.entries.retain(|_, entry| !matches!(&entry.view, View::Pod(pod) if pod.gone && pod.job == key.name));
        }
    }

    pub fn doubt(&mut self, kind: Kind) {
        self.entries.iter_mut().filter(|(key, _)| key.kind == kind).for_each(|(_, entry)| entry.version = 0);
    }

    pub fn unconfirmed(&self, kind: Kind) -> Vec<Key> {
        self.of_kind(kind).filter(|(_, entry)| entry.version == 0).map(|(key, _)| key.clone()).collect()
    }

    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn view(&self, key: &Key) -> Option<&View> {
        self.get(key).map(|entry| &entry.view)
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

    pub fn runs(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Entry, &RunView)> {
        self.of_kind(kind).filter_map(|(key, entry)| match &entry.view {
            View::Run(run) => Some((key, entry, &**run)),
            _ => None,
        })
    }

    pub fn run(&self, key: &Key) -> Option<&RunView> {
        match self.view(key)? {
            View::Run(run) => Some(run),
            _ => None,
        }
    }

    pub fn locations(&self) -> impl Iterator<Item = (&str, &LocationView)> {
        self.of_kind(Kind::Location).filter_map(|(key, entry)| match &entry.view {
            View::Location(location) => Some((key.name.as_str(), location)),
            _ => None,
        })
    }

    pub fn jobs(&self) -> impl Iterator<Item = (&str, &JobView)> {
        self.of_kind(Kind::Job).filter_map(|(key, entry)| match &entry.view {
            View::Job(job) => Some((key.name.as_str(), job)),
            _ => None,
        })
    }

    pub fn pods_of(&self, job: &str) -> Vec<&PodView> {
        let pods = self.of_kind(Kind::Pod).filter_map(|(_, entry)| match &entry.view {
            View::Pod(pod) if pod.job == job => Some(pod),
            _ => None,
        });
        pods.collect()
    }
}
