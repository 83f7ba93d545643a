//! Restoring an object that is not in the cluster.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::api_errors::{self, Refusal};
use super::desired_object::Desired;
use super::item_result::ItemResult;
use super::pass::Pass;
use super::restorer::Restorer;
use super::target_cluster::{DRY_RUN, WRITE};
use crate::api::{ExistingResourcePolicy, labels};
use crate::archive::ItemKey;
use crate::cluster::WriteOptions;
use crate::json::{at, list, set, text};
use crate::kinds::*;
use crate::related;
use crate::restore::plan::Item;
use crate::restore::rules::api_versions::Conversion;
use crate::restore::rules::sanitize::{drop_injected, drop_node_ports};
use crate::run::Outcome;
use crate::threads::lock;

/// The body of a create, and what is to be said about it once it has worked.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) body: Value,
    pub(super) warnings: Vec<String>,
}

impl Draft {
    pub(super) fn of(desired: &Desired) -> Self {
        Self { body: desired.object.clone(), warnings: desired.warnings.clone() }
    }
}

enum Posted {
    New(Value),
    /// Someone else was first.
    Taken(Value),
}

impl Restorer {
    pub(super) async fn missing(&self, desired: &Desired, item: Item, pass: &Pass) -> Result<ItemResult> {
        if let Some(done) = self.leave_to_controller(desired).await? {
            // The controller came while this object was being refused, and what it makes would be refused too.
            if pass.round.is_retry()
                && let Err(error) = self.target.create(desired.address(), &desired.object, DRY_RUN).await
                && Refusal::of(&error) != Refusal::Exists
            {
                return Err(error);
            }
            return Ok(done);
        }
        if let Some(done) = self.held_back(desired) {
            return Ok(done);
        }
        let mut draft = Draft::of(desired);
        match desired.resource() {
            PVS => {
                if let Some(reason) = self.draft_volume(desired, item, &mut draft).await? {
                    return Ok(ItemResult::new(Outcome::Skipped, reason));
                }
            }
            PVCS if self.filler.comes_with_its_pod(&desired.source) => {
                return Ok(ItemResult::new(
                    Outcome::Skipped,
                    "it is an ephemeral volume, and is restored with its pod",
                ));
            }
            PVCS => self.draft_pvc(desired, &mut draft).await?,
            resource if desired.is_copy() && desired.owners.is_empty() => {
                let shares =
                    pod_spec(resource).map(|spec| writable_shares(at(&desired.object, spec))).unwrap_or_default();
                let warn = |name| {
                    format!("its volume {name} is its original's disk or share; change that with a resource modifier")
                };
                draft.warnings.extend(shares.into_iter().map(warn));
            }
            _ => {}
        }
        if let Some(absent) = self.absent_prerequisite(desired) {
            self.note_created(desired, &draft);
            return Ok(ItemResult::new(Outcome::Created, format!("not checked: {absent} does not exist yet")));
        }
        match self.create(desired, draft, pass).await? {
            Ok(done) => Ok(done),
            Err(live) => self.existing(desired, live, item, pass).await,
        }
    }

    /// Beside a running controller, an archived pod would be one too many, or of a version that has been rolled away.
    pub(super) async fn leave_to_controller(&self, desired: &Desired) -> Result<Option<ItemResult>> {
        if !is_made_by_controller(desired.resource()) {
            return Ok(None);
        }
        let controller = self.running_controller(desired).await?;
        Ok(controller.map(|controller| {
            ItemResult::new(Outcome::Skipped, format!("{controller} is in the cluster and manages it"))
        }))
    }

    /// In a dry run, something that the API server looks for and that the real restore would have created by now.
    fn absent_prerequisite(&self, desired: &Desired) -> Option<ItemKey> {
        if !self.dry_run {
            return None;
        }
        let needed = related::prerequisites(&desired.key, &desired.object);
        needed.into_iter().find(|key| lock(&self.notes).new.contains(key))
    }

    pub(super) fn note_new(&self, key: &ItemKey) {
        let pods_need_it = related::is_pod_prerequisite(&key.resource);
        if matches!(&*key.resource, NAMESPACES | CRDS | PVS) || (self.dry_run && pods_need_it) {
            lock(&self.notes).new.insert(key.clone());
        }
    }

    fn note_created(&self, desired: &Desired, draft: &Draft) {
        self.note_new(&desired.key);
        draft.warnings.iter().for_each(|warning| self.warn(desired, warning));
        if self.dry_run && desired.resource() == PVCS {
            self.filler.pvc_restored(&desired.source, &draft.body, true);
        } else if self.dry_run {
            self.filler.workload_created(&desired.source, desired.resource(), &draft.body, &desired.owners);
        }
    }

    /// Creates the object with all that goes with it. The inner error is the object that turned out to hold the name.
    pub(super) async fn create(
        &self,
        desired: &Desired,
        mut draft: Draft,
        pass: &Pass,
    ) -> Result<Result<ItemResult, Value>> {
        // Under `recreate` an owner may yet be replaced, and would take its dependents with it.
        let link_now = self.policy != ExistingResourcePolicy::Recreate;
        let owners = if link_now { self.live_owners(desired).await? } else { Vec::new() };
        let unlinked = owners.len() < desired.owners.len();
        if !owners.is_empty() {
            set(&mut draft.body, "metadata", "ownerReferences", owners);
        }
        if desired.resource() == PODS {
            self.hooks.prepare_pod(&mut draft.body);
            self.transformer.sandbox.iter().for_each(|sandbox| sandbox.gate_first(&mut draft.body));
            self.filler.mark_if_dumped(&desired.source, &mut draft.body);
            self.filler.prepare_pod(&desired.source, &mut draft.body).await?;
        }
        let live = match self.post(desired, &mut draft).await? {
            Posted::New(live) => live,
            Posted::Taken(live) => return Ok(Err(live)),
        };
        self.note_created(desired, &draft);
        if !self.dry_run {
            self.complete(desired, live, pass).await?;
        }
        let version = desired.address().api_version;
        let note = match &desired.conversion {
            Conversion::None => String::new(),
            Conversion::Known { from } => format!("converted from {from} to {version}"),
            Conversion::Relabelled { from } => {
                self.warn(
                    desired,
                    format!("{from} is not served, so its fields were kept as they are under {version}; check them"),
                );
                String::new()
            }
        };
        Ok(Ok(ItemResult { unlinked, ..ItemResult::new(Outcome::Created, note) }))
    }

    /// Sends the create, and once more for each refusal that a smaller request gets past.
    async fn post(&self, desired: &Desired, draft: &mut Draft) -> Result<Posted> {
        let mut options =
            WriteOptions { dry_run: self.dry_run, field_manager: desired.fields.for_create().0, strict: true };
        loop {
            let error = match self.target.create(desired.address(), &draft.body, options).await {
                Ok(live) => return Ok(Posted::New(live)),
                Err(error) => error,
            };
            let refusal = Refusal::of(&error);
            if matches!(refusal, Refusal::Exists | Refusal::PortTaken)
                && let Some(live) = self.target.get(desired.address()).await?
            {
                let response_was_lost = api_errors::api(&error).is_some_and(|error| error.after_retry)
                    && Self::bears_label(desired, &live, labels::RESTORE_NAME);
                return Ok(if response_was_lost { Posted::New(live) } else { Posted::Taken(live) });
            }
            match refusal {
                Refusal::UnknownFields
                    if options.strict && !matches!(desired.conversion, Conversion::Relabelled { .. }) =>
                {
                    options.strict = false;
                    let message = error.to_string();
                    let fields = message.rsplit("strict decoding error: ").next().unwrap_or_default();
                    draft.warnings.push(format!("this cluster dropped what it does not know: {fields}"));
                }
                // A copy cannot have the ports that its original holds.
                Refusal::PortTaken
                    if desired.is_copy() && !self.transformer.preserve_node_ports && has_node_ports(&draft.body) =>
                {
                    drop_node_ports(&mut draft.body);
                    draft.warnings.push("its node ports are taken, so the copy was given new ones".to_owned());
                }
                Refusal::Invalid
                    if desired.resource() == PODS && drop_injected(&mut draft.body, &error.to_string()) =>
                {
                    self.run.report.info(format!("{}: what a webhook adds to every pod was left to it", desired.key));
                }
                _ => return Err(error),
            }
        }
    }

    /// What follows a create. The object exists by now, so only a CRD that cannot be used still counts as failed.
    async fn complete(&self, desired: &Desired, live: Value, pass: &Pass) -> Result<()> {
        if let (_, Some(record)) = desired.fields.for_create() {
            self.reinstate_field_owners(desired, record).await;
        }
        if desired.restores_status
            && let Err(error) = self.target.patch_status(desired.address(), &desired.status).await
        {
            self.warn(desired, error.context("its status was not restored"));
        }
        self.filler.workload_created(&desired.source, desired.resource(), &live, &desired.owners);
        match desired.resource() {
            PVCS => self.pvc_created(desired, &live),
            CRDS => return self.await_established(desired, live, pass.started).await,
            PODS => {
                self.filler.pod_created(&desired.source, &live);
                self.hooks.pod_created(&live);
            }
            QUOTAS => self.await_enforced(desired, &live, pass.started).await?,
            resource => self.hooks.workload_created(resource, &live, &desired.owners),
        }
        Ok(())
    }

    pub(super) async fn reinstate_field_owners(&self, desired: &Desired, record: &[Value]) {
        let patch = json!({"metadata": {"managedFields": record}});
        let patched = self.target.patch(desired.address(), &patch, WRITE).await;
        // A controller may already have replaced it.
        if let Err(error) =
            patched.context("its field owners were not restored, so the next server-side apply may conflict")
            && !api_errors::has_code(&error, 404)
        {
            self.warn(desired, error);
        }
    }
}

fn has_node_ports(service: &Value) -> bool {
    !at(service, "spec/healthCheckNodePort").is_null()
        || list(service, "spec/ports").iter().any(|port| !port["nodePort"].is_null())
}

/// The volumes of a pod spec that name a disk or share outright, and may write to it.
fn writable_shares(pod_spec: &Value) -> Vec<&str> {
    const SOURCES: [&str; 10] = [
        "nfs",
        "cephfs",
        "glusterfs",
        "iscsi",
        "fc",
        "rbd",
        "azureFile",
        "azureDisk",
        "awsElasticBlockStore",
        "gcePersistentDisk",
    ];
    let is_writable =
        |volume: &&Value| SOURCES.iter().any(|source| volume[source].is_object() && volume[source]["readOnly"] != true);
    list(pod_spec, "volumes").iter().filter(is_writable).map(|volume| text(volume, "name")).collect()
}
