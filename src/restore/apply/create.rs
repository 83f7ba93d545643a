//! Restoring an object that is not in the cluster.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Restorer;
use super::item::Done;
use super::pass::Pass;
use super::refusal::{self, Refusal};
use super::shape::Wanted;
use super::storage::writable_shares;
use super::target::{PLAIN, TRIAL};
use crate::api::{ExistingResourcePolicy, labels};
use crate::archive::ItemKey;
use crate::cluster::WriteOptions;
use crate::json::{at, list, set, text};
use crate::kinds::*;
use crate::restore::convert::Conversion;
use crate::restore::object::fixes::{drop_injected, drop_node_ports};
use crate::restore::plan::Item;
use crate::run::Outcome;
use crate::threads::lock;

/// The body of a create, and what is to be said about it once it has worked.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) body: Value,
    pub(super) warnings: Vec<String>,
}

impl Draft {
    pub(super) fn of(wanted: &Wanted) -> Self {
        Self { body: wanted.object.clone(), warnings: wanted.warnings.clone() }
    }
}

enum Posted {
    New(Value),
    /// Someone else was first.
    Taken(Value),
}

impl Restorer {
    pub(super) async fn missing(&self, wanted: &Wanted, item: Item, pass: &Pass) -> Result<Done> {
        if let Some(done) = self.leave_to_controller(wanted).await? {
            // The controller came while this object was being refused, and what it makes would be refused too.
            if pass.round.is_retry()
                && let Err(error) = self.target.create(wanted.address(), &wanted.object, TRIAL).await
                && Refusal::of(&error) != Refusal::Exists
            {
                return Err(error);
            }
            return Ok(done);
        }
        if let Some(done) = self.held_back(wanted) {
            return Ok(done);
        }
        let mut draft = Draft::of(wanted);
        match wanted.resource() {
            VOLUMES => {
                if let Some(reason) = self.draft_volume(wanted, item, &mut draft).await? {
                    return Ok(Done::new(Outcome::Skipped, reason));
                }
            }
            CLAIMS => self.draft_claim(wanted, &mut draft).await?,
            resource if wanted.is_copy() && wanted.owners.is_empty() => {
                let shares =
                    pod_spec(resource).map(|spec| writable_shares(at(&wanted.object, spec))).unwrap_or_default();
                let warn = |name| {
                    format!("its volume {name} is its original's disk or share; change that with a resource modifier")
                };
                draft.warnings.extend(shares.into_iter().map(warn));
            }
            _ => {}
        }
        if let Some(absent) = self.absent_prerequisite(wanted) {
            self.note_created(wanted, &draft);
            return Ok(Done::new(Outcome::Created, format!("not checked: {absent} does not exist yet")));
        }
        match self.create(wanted, draft, pass).await? {
            Ok(done) => Ok(done),
            Err(live) => self.existing(wanted, live, item, pass).await,
        }
    }

    /// Beside a running controller, an archived pod would be one too many, or of a version that has been rolled away.
    pub(super) async fn leave_to_controller(&self, wanted: &Wanted) -> Result<Option<Done>> {
        if !is_made_by_controller(wanted.resource()) {
            return Ok(None);
        }
        let controller = self.running_controller(wanted).await?;
        Ok(controller
            .map(|controller| Done::new(Outcome::Skipped, format!("{controller} is in the cluster and manages it"))))
    }

    /// In a dry run, something that the API server looks for and that the real restore would have created by now.
    fn absent_prerequisite(&self, wanted: &Wanted) -> Option<ItemKey> {
        if !self.dry_run {
            return None;
        }
        let mut needed = vec![ItemKey::new(NAMESPACES, "", &wanted.key.namespace)];
        if wanted.resource() == PODS {
            needed.push(ItemKey::new(ACCOUNTS, &wanted.key.namespace, text(&wanted.object, "spec/serviceAccountName")));
            needed.push(ItemKey::new(PRIORITY_CLASSES, "", text(&wanted.object, "spec/priorityClassName")));
            needed.push(ItemKey::new(RUNTIME_CLASSES, "", text(&wanted.object, "spec/runtimeClassName")));
        }
        needed.into_iter().find(|key| lock(&self.notes).new.contains(key))
    }

    pub(super) fn note_new(&self, key: &ItemKey) {
        let pods_need_it = matches!(&*key.resource, ACCOUNTS | PRIORITY_CLASSES | RUNTIME_CLASSES);
        if matches!(&*key.resource, NAMESPACES | CRDS | VOLUMES) || (self.dry_run && pods_need_it) {
            lock(&self.notes).new.insert(key.clone());
        }
    }

    fn note_created(&self, wanted: &Wanted, draft: &Draft) {
        self.note_new(&wanted.key);
        draft.warnings.iter().for_each(|warning| self.warn(wanted, warning));
        if self.dry_run && wanted.resource() == CLAIMS {
            self.filler.claim_restored(&wanted.source, &draft.body, true);
        }
    }

    /// Creates the object with all that goes with it. The inner error is the object that turned out to hold the name.
    pub(super) async fn create(&self, wanted: &Wanted, mut draft: Draft, pass: &Pass) -> Result<Result<Done, Value>> {
        // Under `recreate` an owner may yet be replaced, and would take its dependents with it.
        let link_now = self.policy != ExistingResourcePolicy::Recreate;
        let owners = if link_now { self.live_owners(wanted).await? } else { Vec::new() };
        let unlinked = owners.len() < wanted.owners.len();
        if !owners.is_empty() {
            set(&mut draft.body, "metadata", "ownerReferences", owners);
        }
        if wanted.resource() == PODS {
            self.hooks.prepare_pod(&mut draft.body);
            self.filler.prepare_pod(&wanted.source, &mut draft.body).await?;
        }
        let live = match self.post(wanted, &mut draft).await? {
            Posted::New(live) => live,
            Posted::Taken(live) => return Ok(Err(live)),
        };
        self.note_created(wanted, &draft);
        if !self.dry_run {
            self.complete(wanted, live, pass).await?;
        }
        let version = wanted.address().api_version;
        let note = match &wanted.conversion {
            Conversion::None => String::new(),
            Conversion::Known { from } => format!("converted from {from} to {version}"),
            Conversion::Relabelled { from } => {
                self.warn(
                    wanted,
                    format!("{from} is not served, so its fields were kept as they are under {version}; check them"),
                );
                String::new()
            }
        };
        Ok(Ok(Done { unlinked, ..Done::new(Outcome::Created, note) }))
    }

    /// Sends the create, and once more for each refusal that a smaller request gets past.
    async fn post(&self, wanted: &Wanted, draft: &mut Draft) -> Result<Posted> {
        let mut options =
            WriteOptions { dry_run: self.dry_run, field_manager: wanted.fields.for_create().0, strict: true };
        loop {
            let error = match self.target.create(wanted.address(), &draft.body, options).await {
                Ok(live) => return Ok(Posted::New(live)),
                Err(error) => error,
            };
            let refusal = Refusal::of(&error);
            if matches!(refusal, Refusal::Exists | Refusal::PortTaken)
                && let Some(live) = self.target.get(wanted.address()).await?
            {
                let reply_was_lost = refusal::api(&error).is_some_and(|error| error.after_retry)
                    && Self::bears_label(wanted, &live, labels::RESTORE_NAME);
                return Ok(if reply_was_lost { Posted::New(live) } else { Posted::Taken(live) });
            }
            match refusal {
                Refusal::UnknownFields
                    if options.strict && !matches!(wanted.conversion, Conversion::Relabelled { .. }) =>
                {
                    options.strict = false;
                    let message = error.to_string();
                    let fields = message.rsplit("strict decoding error: ").next().unwrap_or_default();
                    draft.warnings.push(format!("this cluster dropped what it does not know: {fields}"));
                }
                // A copy cannot have the ports that its original holds.
                Refusal::PortTaken
                    if wanted.is_copy() && !self.shaper.preserve_node_ports && has_node_ports(&draft.body) =>
                {
                    drop_node_ports(&mut draft.body);
                    draft.warnings.push("its node ports are taken, so the copy was given new ones".to_owned());
                }
                Refusal::Invalid if wanted.resource() == PODS && drop_injected(&mut draft.body, &error.to_string()) => {
                    self.run.report.info(format!("{}: what a webhook adds to every pod was left to it", wanted.key));
                }
                _ => return Err(error),
            }
        }
    }

    /// What follows a create. The object exists by now, so only a CRD that cannot be used still counts as failed.
    async fn complete(&self, wanted: &Wanted, live: Value, pass: &Pass) -> Result<()> {
        if let (_, Some(record)) = wanted.fields.for_create() {
            self.reinstate_field_owners(wanted, record).await;
        }
        if wanted.restores_status
            && let Err(error) = self.target.patch_status(wanted.address(), &wanted.status).await
        {
            self.warn(wanted, error.context("its status was not restored"));
        }
        match wanted.resource() {
            CLAIMS => self.claim_created(wanted, &live),
            CRDS => return self.await_established(wanted, live, pass.started).await,
            PODS => {
                self.filler.pod_created(&wanted.source, &live);
                self.hooks.pod_created(&live);
            }
            QUOTAS => self.await_enforced(wanted, live, pass.started).await?,
            resource => self.hooks.workload_created(resource, &live, &wanted.owners),
        }
        Ok(())
    }

    pub(super) async fn reinstate_field_owners(&self, wanted: &Wanted, record: &[Value]) {
        let patch = json!({"metadata": {"managedFields": record}});
        let patched = self.target.patch(wanted.address(), &patch, PLAIN).await;
        // A controller may already have replaced it.
        if let Err(error) =
            patched.context("its field owners were not restored, so the next server-side apply may conflict")
            && !refusal::has_code(&error, 404)
        {
            self.warn(wanted, error);
        }
    }
}

fn has_node_ports(service: &Value) -> bool {
    !at(service, "spec/healthCheckNodePort").is_null()
        || list(service, "spec/ports").iter().any(|port| !port["nodePort"].is_null())
}
