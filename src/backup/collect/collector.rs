//! The state of a backup that is being collected, with the one way to read objects and the one way to save them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use tokio::sync::Mutex;

use crate::{
    action::BackupActions,
    archive::{self, Entry, ItemKey},
    backup::{
        namespaces::Namespaces,
        point_in_time::{Pin, VersionedReader},
        scope::Scope,
        strip_fields::strip_fields,
    },
    cluster::{ApiError, Discovery, ListOptions, RawObject, ResourceType},
    kinds::VIRTUAL_MACHINES,
    related,
    run::{Outcome, Run},
    store::ArchiveUpload,
    volume::Saver,
};

pub(super) struct Collector<'a> {
    pub run: &'a Run,
    pub scope: Scope,
    pub discovery: Discovery,
    pub reader: VersionedReader,
    pub actions: &'a BackupActions,
    pub is_dry_run: bool,
    pub state: Mutex<State<'a>>,
}

pub(super) struct State<'a> {
    pub upload: Option<&'a mut ArchiveUpload>,
    pub saver: &'a mut Saver,
    pub namespaces: Namespaces,
    /// Objects that could come up again, and whether each was saved.
    pub decided: HashMap<ItemKey, bool>,
    /// Objects still to fetch, each with the first that needed it.
    pub needed: BTreeMap<ItemKey, ItemKey>,
    /// PVCs and volumes that are being deleted. They are saved only if something that is saved needs them.
    pub deleting: BTreeSet<ItemKey>,
    pub pins: HashMap<String, Pin>,
    pub saved_types: HashSet<String>,
    pub compacted: BTreeSet<String>,
    /// Types whose lists were not found, and whether each has gone from discovery.
    pub withdrawn: HashMap<String, bool>,
    pub plugin_items: PluginItems,
}

/// Objects that actions have asked for, each with the one that it was asked for with.
#[derive(Default)]
pub(super) struct PluginItems {
    pub now: BTreeMap<ItemKey, ItemKey>,
    pub later: BTreeMap<ItemKey, ItemKey>,
    /// The operations have been waited for.
    pub finalizing: bool,
}

impl PluginItems {
    pub(super) fn holds_back(&self, key: &ItemKey) -> bool {
        self.later.contains_key(key)
    }
}

pub(super) fn failed(error: impl Into<anyhow::Error>) -> (Outcome, String) {
    (Outcome::Failed, format!("{:#}", error.into()))
}

impl Collector<'_> {
    /// Reports a failed read. With no API server, or no valid credentials, every other read would fail too.
    pub fn report_read_error(&self, what: impl std::fmt::Display, error: ApiError) -> Result<()> {
        if matches!(error.code, 0 | 401) && (error.is_transient() || error.code == 401) {
            return Err(error).with_context(|| format!("cannot read {what}"));
        }
        if error.code == 403 && self.is_dry_run && !self.run.direct {
            self.run.report.warn(format!("you may not read {what}; the backup has rights of its own"));
        } else {
            self.run.report.error(format!("{what} could not be read, and is not saved: {error}"));
        }
        Ok(())
    }

    async fn pin(&self, of: &ResourceType, namespace: &str) -> Result<Pin, ApiError> {
        // Only a list can be pinned, and a tenant may not list namespaces.
        if self.run.tenant.is_some() && !of.namespaced {
            return Ok(Pin::Present);
        }
        if let Some(pin) = self.state.lock().await.pins.get(&of.id()) {
            return Ok(*pin);
        }
        let pin = self.reader.pin(of, namespace).await?;
        self.state.lock().await.pins.insert(of.id(), pin);
        Ok(pin)
    }

    pub async fn get(&self, of: &ResourceType, namespace: &str, name: &str) -> Result<Option<RawObject>, ApiError> {
        let pin = self.pin(of, namespace).await?;
        let (object, pinned) = self.reader.get(of, pin, namespace, name).await?;
        self.note_pinned(of, pin, pinned).await;
        Ok(object)
    }

    async fn note_pinned(&self, of: &ResourceType, pin: Pin, pinned: bool) {
        if matches!(pin, Pin::At(_)) && !pinned {
            self.state.lock().await.compacted.insert(of.id());
        }
    }

    /// Hands each batch of a list to `take`. The inner error is the API server's, and the outer one is `take`'s.
    pub async fn list<F>(
        &self,
        of: &ResourceType,
        namespace: &str,
        label_selector: String,
        take: impl Fn(Vec<RawObject>) -> F,
    ) -> Result<Result<(), ApiError>>
    where
        F: Future<Output = Result<()>>,
    {
        let pin = match self.pin(of, namespace).await {
            Ok(pin) => pin,
            Err(error) => return Ok(Err(error)),
        };
        let mut list = self.run.workloads.list(of, namespace, ListOptions { label_selector, ..pin.options() });
        loop {
            match list.next_page().await {
                Ok(Some(objects)) => take(objects).await?,
                Ok(None) => break,
                Err(error) => return Ok(Err(error)),
            }
        }
        self.note_pinned(of, pin, list.pinned()).await;
        Ok(Ok(()))
    }

    /// The one way into the archive.
    pub async fn save(&self, state: &mut State<'_>, of: &ResourceType, objects: Vec<RawObject>) -> Result<()> {
        let (id, mut entries) = (of.id(), Vec::with_capacity(objects.len()));
        let can_be_needed = related::can_be_needed(&id, self.discovery.get(VIRTUAL_MACHINES).is_some());
        for object in objects {
            let key = ItemKey::new(&id, &object.namespace, &object.name);
            if state.decided.contains_key(&key) || state.plugin_items.holds_back(&key) {
                continue;
            }
            if object.deleting && related::outlives_deletion(&id) {
                state.deleting.insert(key);
                continue;
            }
            let object = match self.scope.skip_reason(&key, &object) {
                Some(reason) => Err((Outcome::Skipped, reason.to_owned())),
                None if self.actions.may_apply(&key) => Box::pin(self.act(state, &key, object)).await,
                None => Ok(object),
            };
            if object.is_ok() && state.plugin_items.holds_back(&key) {
                continue;
            }
            let entry = object.and_then(|object| state.admit(&key, object).map_err(failed));
            // An action can ask for an object of any type.
            if can_be_needed || !self.actions.is_empty() {
                state.decided.insert(key.clone(), entry.is_ok());
            }
            match entry {
                Ok(entry) => {
                    self.run.report.item(&key, Outcome::Saved, "");
                    entries.push(entry);
                }
                Err((outcome, why)) => self.run.report.item(&key, outcome, why),
            }
        }
        let Some(first) = entries.first() else { return Ok(()) };
        if state.saved_types.insert(id.clone()) {
            state.needed.extend(related::definition_of(&id).map(|crd| (crd, first.key.clone())));
        }
        let count = entries.len() as u64;
        self.run.progress.add_total(count);
        if let Some(upload) = &mut state.upload {
            upload.add(entries).await?;
        }
        self.run.progress.add_backed_up(count);
        Ok(())
    }
}

impl<'a> State<'a> {
    pub fn new(upload: Option<&'a mut ArchiveUpload>, saver: &'a mut Saver) -> Self {
        let (namespaces, decided, needed, deleting, pins, saved_types, compacted, withdrawn, plugin_items) =
            Default::default();
        Self {
            upload,
            saver,
            namespaces,
            decided,
            needed,
            deleting,
            pins,
            saved_types,
            compacted,
            withdrawn,
            plugin_items,
        }
    }

    /// Turns an object into an entry, and notes what follows from saving it.
    fn admit(&mut self, key: &ItemKey, object: RawObject) -> Result<Entry> {
        let mut value = related::has_needs(&key.resource).then(|| object.value()).transpose()?;
        let trimmed = value.as_mut().and_then(|value| strip_fields(&key.resource, value).then_some(value));
        let object = if let Some(value) = trimmed { object.changed_to(value) } else { object };
        let entry = Entry { key: key.clone(), json: object.json };
        if object.is_checked { archive::admit_checked(&entry) } else { archive::admit(&entry) }?;
        if let Some(value) = &value {
            for needed in related::needs(key, value) {
                self.needed.entry(needed).or_insert_with(|| key.clone());
            }
            self.saver.observe(key, value);
        }
        if !key.namespace.is_empty() && !self.namespaces.holding.contains(&key.namespace) {
            self.namespaces.holding.insert(key.namespace.clone());
        }
        Ok(entry)
    }
}
