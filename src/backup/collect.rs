//! Streams the selected objects into the archive, then whatever they need.
//!
//! A type or object that cannot be read is reported and the rest goes on. Only the archive failing, or the API
//! server going away for good, ends the backup.

mod acted;
mod homes;
mod needed;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use super::{
    moment::{Moment, Pin},
    namespaces::{Namespaces, few_names},
    prepare,
    scope::Scope,
    trim::trim,
};
use crate::{
    action::BackupActions,
    api::{Backup, BackupSpec},
    archive::{self, Entry, ItemKey},
    cluster::{ApiError, Discovery, ListOptions, PARALLEL_LISTS, RawObject, ResourceType},
    hook,
    kinds::{CLAIMS, PODS, VOLUMES},
    related,
    run::{Locations, Outcome, Run},
    store::ArchiveSink,
    volume::Saver,
    wait::{Wait, poll},
};

const DISCOVERY_LAG: std::time::Duration = std::time::Duration::from_secs(1);

struct Collector<'a> {
    run: &'a Run,
    scope: Scope,
    discovery: Discovery,
    moment: Moment,
    actions: &'a BackupActions,
    state: Mutex<State<'a>>,
}

struct State<'a> {
    sink: &'a mut ArchiveSink,
    saver: &'a mut Saver,
    namespaces: Namespaces,
    /// Objects that could come up again, and whether each was saved.
    decided: HashMap<ItemKey, bool>,
    /// Objects still to fetch, each with the first that needed it.
    needed: BTreeMap<ItemKey, ItemKey>,
    /// Claims and volumes that are being deleted. They are saved only if something that is saved needs them.
    deleting: BTreeSet<ItemKey>,
    pins: HashMap<String, Pin>,
    saved_types: HashSet<String>,
    compacted: BTreeSet<String>,
    /// Types whose lists were not found, and whether each has gone from discovery.
    withdrawn: HashMap<String, bool>,
    asked: acted::Asked,
}

/// Gives the resource version of a PointInTime backup.
pub(super) async fn collect(
    run: &Run,
    backup: &Backup,
    locations: &Locations,
    sink: &mut ArchiveSink,
    saver: &mut Saver,
) -> Result<String> {
    let discovery = run.until_cancelled(async { Ok(run.cluster.discover().await?) }).await;
    let discovery = discovery.context("cannot learn which types the API server has")?;
    let spec = with_policy_filters(&backup.spec, saver.scoped_lists())?;
    let scope = Scope::new(&spec, &discovery, &run.namespace, locations.key_secrets());
    // Before all else, because a pod that a dead backup left frozen is an outage.
    for namespace in few_names(&scope.namespaces).unwrap_or(&[String::new()]) {
        hook::settle_abandoned(run, namespace).await;
    }
    let actions = &run.until_cancelled(BackupActions::load(run, backup, &discovery)).await?;
    let collected = run.until_cancelled(async {
        let moment = Moment::choose(&run.cluster, spec.consistency).await?;
        let (namespaces, decided, needed, deleting, pins, saved_types, compacted, withdrawn, asked) =
            Default::default();
        let state = State {
            sink,
            saver,
            namespaces,
            decided,
            needed,
            deleting,
            pins,
            saved_types,
            compacted,
            withdrawn,
            asked,
        };
        let collector = Collector { run, scope, discovery, moment, actions, state: Mutex::new(state) };
        collector.collect(&spec).await?;
        Ok(collector.moment.version())
    });
    let collected = collected.await;
    actions.abandon().await;
    collected
}

/// A resource policy can hold scoped filters too. Where the Backup has a pair of its own, that wins.
fn with_policy_filters(spec: &BackupSpec, policy: Option<&BackupSpec>) -> Result<BackupSpec> {
    let mut spec = spec.clone();
    let Some(policy) = policy.filter(|policy| prepare::has_scoped_filters(policy)).cloned() else { return Ok(spec) };
    anyhow::ensure!(
        !prepare::has_classic_filters(&spec),
        "the resource policy has an includeExcludePolicy, which cannot be mixed with includedResources, \
         excludedResources or includeClusterResources"
    );
    if spec.included_cluster_scoped_resources.is_empty() && spec.excluded_cluster_scoped_resources.is_empty() {
        spec.included_cluster_scoped_resources = policy.included_cluster_scoped_resources;
        spec.excluded_cluster_scoped_resources = policy.excluded_cluster_scoped_resources;
    }
    if spec.included_namespace_scoped_resources.is_empty() && spec.excluded_namespace_scoped_resources.is_empty() {
        spec.included_namespace_scoped_resources = policy.included_namespace_scoped_resources;
        spec.excluded_namespace_scoped_resources = policy.excluded_namespace_scoped_resources;
    }
    let errors = prepare::validate(&spec);
    anyhow::ensure!(errors.is_empty(), "the resource policy's includeExcludePolicy is wrong: {}", errors.join("; "));
    Ok(spec)
}

impl Collector<'_> {
    async fn collect(&self, spec: &BackupSpec) -> Result<()> {
        self.report_blind_spots();
        let types = self.scope.types(&self.discovery);
        self.read_namespaces().await?;
        self.save_ordered(spec, &types).await?;

        let places = self.state.lock().await.namespaces.places();
        // What is empty now may not have been at the point in time.
        let places = if self.moment.is_present() { places.skipping_empty_types() } else { places };
        // The futures are collected first: a closure over references, held across an await, is not `Send`.
        let lists = places.plan(&self.run.cluster, &types).await;
        let lists: Vec<_> = lists.into_iter().map(|(of, namespace)| self.save_listed(of, namespace)).collect();
        stream::iter(lists).buffer_unordered(PARALLEL_LISTS).try_collect::<()>().await?;

        self.save_account_bindings(&types).await?;
        self.save_needed().await?;
        self.save_asked().await?;
        self.save_namespaces().await?;
        // An action on a namespace may have asked for more.
        self.save_asked().await?;
        self.report_deleting().await;
        self.report_unpinned().await;
        Ok(())
    }

    fn report_blind_spots(&self) {
        let report = &self.run.report;
        for (group, version) in &self.discovery.down {
            let down = format!("the API {group}/{version} does not answer");
            match self.scope.misses_group(group, &self.discovery) {
                true => report.error(format!(
                    "{down}, so its objects are not saved; see `kubectl describe apiservice {version}.{group}`, or \
                     exclude \"*.{group}\""
                )),
                false => report.warn(format!("{down}; it holds nothing that this backup is to save")),
            }
        }
        if self.scope.names_only_unknown_types(&self.discovery) {
            report.error("none of the included resources exists; check their names with `kubectl api-resources`");
        }
        self.scope.surprises(&self.discovery).into_iter().for_each(|surprise| report.warn(surprise));
    }

    async fn report_unpinned(&self) {
        let state = self.state.lock().await;
        let separate =
            state.pins.iter().filter(|(id, pin)| **pin == Pin::SeparateStore && state.saved_types.contains(*id));
        for id in separate.map(|(id, _)| id).collect::<BTreeSet<_>>() {
            self.run
                .report
                .warn(format!("{id} lives in a separate store, so it was not read at the same point in time"));
        }
        if !state.compacted.is_empty() {
            self.run.report.error(format!(
                "the point in time was compacted away, so these were read later than the rest: {}; back up less at \
                 once, or raise the API server's --etcd-compaction-interval",
                Vec::from_iter(state.compacted.iter().cloned()).join(", ")
            ));
        }
    }

    /// Reports a failed read. With no API server, or no valid credentials, every other read would fail too.
    fn unread(&self, what: impl std::fmt::Display, error: ApiError) -> Result<()> {
        if matches!(error.code, 0 | 401) && (error.is_passing() || error.code == 401) {
            return Err(error).with_context(|| format!("cannot read {what}"));
        }
        self.run.report.error(format!("{what} could not be read, and is not saved: {error}"));
        Ok(())
    }

    async fn pin(&self, of: &ResourceType, namespace: &str) -> Result<Pin, ApiError> {
        if let Some(pin) = self.state.lock().await.pins.get(&of.id()) {
            return Ok(*pin);
        }
        let pin = self.moment.pin(of, namespace).await?;
        self.state.lock().await.pins.insert(of.id(), pin);
        Ok(pin)
    }

    async fn get(&self, of: &ResourceType, namespace: &str, name: &str) -> Result<Option<RawObject>, ApiError> {
        let pin = self.pin(of, namespace).await?;
        let (object, pinned) = self.moment.get(of, pin, namespace, name).await?;
        self.note_pinned(of, pin, pinned).await;
        Ok(object)
    }

    async fn note_pinned(&self, of: &ResourceType, pin: Pin, pinned: bool) {
        if matches!(pin, Pin::At(_)) && !pinned {
            self.state.lock().await.compacted.insert(of.id());
        }
    }

    /// Hands each batch of a list to `take`. The inner error is the API server's, and the outer one is `take`'s.
    async fn list<F>(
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
        let mut list = self.run.cluster.list(of, namespace, ListOptions { label_selector, ..pin.options() });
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

    async fn save_listed(&self, of: &ResourceType, namespace: &str) -> Result<()> {
        let take = |objects| self.save_selected(of, objects);
        let Err(error) = self.list(of, namespace, self.scope.selector.for_server(), take).await? else {
            return Ok(());
        };
        let what = if namespace.is_empty() { of.id() } else { format!("{} in namespace {namespace}", of.id()) };
        if error.is_not_found() && self.is_withdrawn(of).await {
            self.run.report.info(format!("{what} is no longer served"));
            return Ok(());
        }
        self.unread(what, error)
    }

    /// Whether a type's CRD was deleted, and its objects with it. Discovery learns of that a moment after lists do.
    async fn is_withdrawn(&self, of: &ResourceType) -> bool {
        if let Some(known) = self.state.lock().await.withdrawn.get(&of.id()) {
            return *known;
        }
        let look = || async {
            let now = self.run.cluster.discover().await?;
            Ok(if now.down.is_empty() && now.get(&of.id()).is_none() { Wait::Done(()) } else { Wait::Not(of.id()) })
        };
        let is_withdrawn = poll("discovery", DISCOVERY_LAG, &self.run.cancel, look).await.is_ok();
        self.state.lock().await.withdrawn.insert(of.id(), is_withdrawn);
        is_withdrawn
    }

    async fn save_selected(&self, of: &ResourceType, mut objects: Vec<RawObject>) -> Result<()> {
        let mut state = self.state.lock().await;
        objects.retain(|object| {
            self.scope.selector.matches(&object.labels)
                && (!of.namespaced || state.namespaces.covers(&self.scope, &object.namespace))
        });
        self.save(&mut state, of, objects).await
    }

    async fn save_ordered(&self, spec: &BackupSpec, types: &[ResourceType]) -> Result<()> {
        for (resource, list) in &spec.ordered_resources {
            let Some(of) =
                self.discovery.resolve(resource).and_then(|named| types.iter().find(|of| of.id() == named.id()))
            else {
                self.run.report.warn(format!("orderedResources names {resource}, which this backup does not list"));
                continue;
            };
            for (namespace, name) in prepare::ordered_names(list) {
                let key = ItemKey::new(of.id(), namespace, name);
                let addressable = of.namespaced != namespace.is_empty();
                match if addressable { self.get(of, namespace, name).await } else { Ok(None) } {
                    Ok(Some(object)) => {
                        self.save_selected(of, vec![object]).await?;
                        self.state.lock().await.decided.entry(key).or_default();
                    }
                    Ok(None) => {
                        self.run.report.item(&key, Outcome::Warning, "it is in orderedResources, but does not exist")
                    }
                    Err(error) => self.unread(key, error)?,
                }
            }
        }
        Ok(())
    }

    /// The one way into the archive.
    async fn save(&self, state: &mut State<'_>, of: &ResourceType, objects: Vec<RawObject>) -> Result<()> {
        let (id, mut entries) = (of.id(), Vec::with_capacity(objects.len()));
        for object in objects {
            let key = ItemKey::new(&id, &object.namespace, &object.name);
            if state.decided.contains_key(&key) || state.asked.holds_back(&key) {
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
            if object.is_ok() && state.asked.holds_back(&key) {
                continue;
            }
            let entry = object.and_then(|object| state.admit(&key, object).map_err(acted::failed));
            // An action can ask for an object of any type.
            if related::can_be_needed(&id) || !self.actions.is_empty() {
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
        state.sink.add(entries).await?;
        self.run.progress.add_backed_up(count);
        Ok(())
    }
}

impl State<'_> {
    /// Turns an object into an entry, and notes what follows from saving it.
    fn admit(&mut self, key: &ItemKey, object: RawObject) -> Result<Entry> {
        let mut value = related::has_needs(&key.resource).then(|| object.value()).transpose()?;
        let trimmed = value.as_mut().and_then(|value| trim(&key.resource, value).then_some(value));
        let object = if let Some(value) = trimmed { object.changed_to(value) } else { object };
        let entry = Entry { key: key.clone(), json: object.json };
        if object.is_checked { archive::admit_checked(&entry) } else { archive::admit(&entry) }?;
        if let Some(value) = &value {
            for needed in related::needs(key, value) {
                self.needed.entry(needed).or_insert_with(|| key.clone());
            }
            if [PODS, CLAIMS, VOLUMES].contains(&&*key.resource) {
                self.saver.observe(key, value);
            }
        }
        if !key.namespace.is_empty() && !self.namespaces.holding.contains(&key.namespace) {
            self.namespaces.holding.insert(key.namespace.clone());
        }
        Ok(entry)
    }
}
