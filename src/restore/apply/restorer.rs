//! What the steps of a restore share: its inputs, what it has learnt so far, and its ways to read the archive.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::sync::{OnceCell, mpsc};

use super::cluster_storage::Storage;
use super::desired_object::Transformer;
use super::plugins::Plugins;
use super::target_cluster::Target;
use crate::api::{ExistingResourcePolicy, RestoreSpec};
use crate::archive::{Entry, ItemKey, Reader};
use crate::hook::RestoreHooks;
use crate::kinds::NAMESPACES;
use crate::restore::plan::{Servers, Stage, Step};
use crate::run::Run;
use crate::threads::{batches, blocking, lock};
use crate::volume::Filler;

const BATCH_BYTES: usize = 256 << 10;

pub(in crate::restore) struct Restorer {
    pub(super) run: Run,
    pub(super) reader: Reader,
    pub(super) target: Target,
    pub(super) transformer: Arc<Transformer>,
    pub(super) policy: ExistingResourcePolicy,
    pub(super) dry_run: bool,
    pub(super) filler: Filler,
    pub(super) hooks: RestoreHooks,
    pub(super) plugins: Plugins,
    pub(super) servers: Servers,
    pub(super) storage: OnceCell<Storage>,
    /// The UIDs of owners that were looked up during this pass. `None` is an owner that is not there.
    pub(super) owners: Mutex<HashMap<ItemKey, Option<String>>>,
    pub(super) notes: Mutex<Notes>,
}

/// What earlier items tell later ones. It grows with namespaces, CRDs and volumes, never with other objects.
#[derive(Default)]
pub(super) struct Notes {
    /// Namespaces, CRDs and volumes that this restore has set out to create. In a dry run, what pods need too.
    pub(super) new: HashSet<ItemKey>,
    /// Namespaces that stayed Terminating, and why.
    pub(super) stuck: HashMap<String, String>,
    /// Types, with an `apiVersion`, that CRDs have just established and discovery may not show yet.
    pub(super) established: Vec<(String, String)>,
    /// PVCs that were given a new volume, and the name of the archived one.
    pub(super) reprovisioned: Vec<(ItemKey, String)>,
    /// PVCs whose outcome is a failure.
    pub(super) failed_pvcs: Vec<ItemKey>,
    /// What would start without its data, by its name in the archive, and why.
    pub(super) held: HashMap<ItemKey, String>,
    /// The restored servers that objects wait for.
    pub(super) awaited: BTreeSet<String>,
}

impl Restorer {
    pub(in crate::restore) fn new(
        run: &Run,
        spec: &RestoreSpec,
        reader: Reader,
        target: Target,
        transformer: Transformer,
        filler: Filler,
        plugins: Plugins,
    ) -> Self {
        Self {
            hooks: RestoreHooks::new(run, spec),
            run: run.clone(),
            policy: spec.existing_resource_policy,
            dry_run: spec.dry_run,
            servers: Servers::default(),
            storage: OnceCell::new(),
            owners: Mutex::default(),
            notes: Mutex::default(),
            reader,
            target,
            transformer: Arc::new(transformer),
            filler,
            plugins,
        }
    }

    /// For a rollback, which decides what to fill once it has read the archive.
    pub(in crate::restore) fn archive_and_filler(&mut self) -> (Reader, &mut Filler) {
        (self.reader.clone(), &mut self.filler)
    }

    /// Whether this restore creates the namespace, which therefore holds nothing yet.
    pub(super) fn is_new(&self, namespace: &str) -> bool {
        lock(&self.notes).new.contains(&ItemKey::new(NAMESPACES, "", namespace))
    }

    pub(super) async fn entry(&self, key: ItemKey) -> Result<Option<Entry>> {
        let reader = self.reader.clone();
        blocking(move || reader.get(&key)).await
    }

    /// An archived object, or null.
    pub(super) async fn archived(&self, key: ItemKey) -> Result<Value> {
        let entry = self.entry(key).await?;
        Ok(entry.and_then(|entry| crate::json::parse(&entry.json).ok()).unwrap_or_default())
    }

    pub(super) fn read(&self, step: &Step, stages: &[Stage]) -> BoxStream<'static, Result<(usize, Entry)>> {
        self.read_as(step, stages, Ok)
    }

    /// Reads a step's entries and prepares them on a thread of their own. It ends when the stream is dropped.
    pub(super) fn read_as<T: Send + 'static>(
        &self,
        step: &Step,
        stages: &[Stage],
        prepare: impl Fn(Vec<(usize, Entry)>) -> Result<Vec<T>> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let (sender, mut receiver) = mpsc::channel(1);
        let mut all = batches(step.entries(&self.reader, stages), BATCH_BYTES, |(_, entry)| entry.json.len());
        let reader = tokio::task::spawn_blocking(move || {
            all.try_for_each(|batch| sender.blocking_send(batch.and_then(&prepare)).ok())
        });
        // A reader that panicked must not pass for one that came to the end.
        let end = stream::once(async { Ok(reader.await.map(|_| Vec::new())?) });
        let prepared = stream::poll_fn(move |cx| receiver.poll_recv(cx)).chain(end);
        prepared.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
    }
}
