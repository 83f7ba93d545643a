//! Carries out the [`Step`] for one object of a tenant's.

use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, Preconditions};
use kube::core::DeserializeGuard;
use tokio::time::Instant;

use super::confine::Rules;
use super::context::Context;
use super::enable::namespace_uid;
use super::kinds::{self, Copied};
use super::step::{Copy, Original, Stage, Step, decide};
use super::turns::Name;
use crate::api::{self, labels};
use crate::cluster::{Api, ApiError, Patch, ResourceType};
use crate::controller::key::Kind;
use crate::controller::metadata::Metadata;
use crate::controller::tenant_limits::{MOST_OBJECTS, too_many};
use crate::tenant::{self, Owner};

/// One `kubectl apply` may bring a namespace's Tenant, or an installation's first location, just after the object.
const GRACE: Duration = Duration::from_secs(3);

struct Pair<K> {
    originals: Api<K>,
    copies: Api<K>,
    /// What the original's annotation says of the copy.
    reference: String,
    /// Set if the namespace is enabled.
    rules: Option<Rules>,
}

pub(super) async fn reconcile<K: Copied>(cx: &mut Context, name: &Name) -> Result<()> {
    let full_name = tenant::full_name(&name.namespace, &name.name);
    let [originals, copies] = [&name.namespace, &cx.namespace].map(|it| cx.cluster.api::<DeserializeGuard<K>>(it));
    let (original, copy) = tokio::try_join!(originals.get(&name.name), copies.get(&full_name))?;
    let (original, copy) = match (original, copy) {
        (None, None) => {
            cx.forget(name);
            return Ok(());
        }
        (Some(DeserializeGuard(Err(invalid))), _) => return refuse_malformed::<K>(cx, name, &invalid.error).await,
        (_, Some(DeserializeGuard(Err(_)))) => return Ok(()),
        (original, copy) => (original.and_then(|it| it.0.ok()), copy.and_then(|it| it.0.ok())),
    };
    let copy_of = copy.as_ref().and_then(|copy| copy.annotation(labels::COPY_OF));
    let is_linked = copy_of.is_some() && copy_of == original.as_ref().and_then(|it| it.meta().uid.as_deref());

    let tenant = cx.tenants.get(&name.namespace);
    let uid = tenant.filter(|it| it.is_ready()).and_then(|it| Some(it.status.as_ref()?.namespace_uid.clone()));
    // The namespace may have been created anew since its Tenant was looked at.
    let is_current = uid.is_some() && (is_linked || uid == namespace_uid(cx, &name.namespace).await?);
    let rules = tenant.zip(uid).filter(|_| is_current).map(|(tenant, uid)| Rules {
        owner: Owner { namespace: name.namespace.clone(), uid },
        tenant: tenant.clone(),
        job_timeout: cx.job_timeout,
    });
    let pair = Pair {
        originals: cx.cluster.api(&name.namespace),
        copies: cx.cluster.api(&cx.namespace),
        reference: cx.copy_reference(&full_name),
        rules,
    };
    let seen = copy.as_ref().map(|copy| pair.facts_of_copy(copy, name, is_linked));
    let step = decide(original.as_ref().map(|it| pair.facts_of_original(it)), seen, pair.rules.is_some());
    cx.open.remove(name);
    pair.act(cx, name, step, original, copy).await
}

impl<K: Copied> Pair<K> {
    fn facts_of_original(&self, original: &K) -> Original {
        let names_copy = original.annotation(labels::COPY) == Some(&self.reference);
        // A Schedule is its users' own, whatever becomes of its copy.
        let is_settled = original.has_status() && K::KIND != Kind::Schedule;
        Original { names_copy, follows_copy: names_copy && is_settled, is_refused: is_settled }
    }

    fn facts_of_copy(&self, copy: &K, name: &Name, is_linked: bool) -> Copy {
        let is_tenants = Owner::of(copy).is_some_and(|owner| owner.namespace == name.namespace);
        Copy {
            is_tenants,
            is_owned: self.rules.as_ref().is_some_and(|rules| rules.owner.has(copy, &rules.tenant)),
            is_linked: is_linked && is_tenants,
            was_linked: copy.annotation(labels::COPY_OF).is_some(),
            stage: copy.stage(),
        }
    }

    async fn act(&self, cx: &mut Context, name: &Name, step: Step, original: Option<K>, copy: Option<K>) -> Result<()> {
        let (original, copy) = match (step, original, copy) {
            (Step::Follow, Some(original), Some(copy)) => (original, copy),
            (Step::CreateOriginal, _, Some(copy)) if copy.deleted_at().is_none() => {
                let mut original = kinds::original_of(&copy, &name.name);
                original.annotations_mut().insert(labels::COPY.to_owned(), self.reference.clone());
                (self.originals.create(&original).await?, copy)
            }
            (Step::CreateCopy, Some(original), _) if original.deleted_at().is_none() => {
                match self.create_copy(&original, cx.open_like(name), cx.copies_like(name)).await? {
                    Ok(copy) => (original, copy),
                    Err(errors) => return self.refuse(&original, &errors).await,
                }
            }
            (Step::NameTaken, Some(original), _) => {
                let error = format!("the name {} is taken, here or in Ark's namespace; choose another", name.name);
                return self.refuse(&original, &[error]).await;
            }
            (Step::NotEnabled, Some(original), _) => return self.say_not_enabled(cx, name, &original).await,
            (Step::DeleteCopy, _, Some(copy)) => return delete(&self.copies, &copy).await,
            (Step::DeleteOriginal, Some(original), _) => return delete(&self.originals, &original).await,
            _ => return Ok(()),
        };
        if copy.is_open() {
            cx.open.insert(name.clone());
        }
        self.follow(original, copy).await
    }

    /// The copy, or why there can be none.
    async fn create_copy(&self, original: &K, open: usize, all: usize) -> Result<Result<K, Vec<String>>> {
        if open >= K::MOST_OPEN {
            let (most, kind) = (K::MOST_OPEN, K::KIND);
            return Ok(Err(vec![format!("a tenant may have {most} unfinished {kind} objects; wait, or delete some")]));
        }
        if all >= MOST_OBJECTS {
            return Ok(Err(vec![too_many(K::KIND)]));
        }
        let copy = match self.rules.as_ref().map(|rules| kinds::copy_of(original, rules)) {
            Some(Ok(copy)) => copy,
            refused => return Ok(Err(refused.and_then(Result::err).unwrap_or_default())),
        };
        match self.copies.create(&copy).await {
            Err(ApiError { code: 400 | 403 | 413 | 422, message, .. }) => Ok(Err(vec![message])),
            created => Ok(Ok(created?)),
        }
    }

    async fn follow(&self, original: K, copy: K) -> Result<()> {
        let Some(owner) = Owner::of(&copy) else { return Ok(()) };
        let mut wanted = copy.clone();
        match &self.rules {
            Some(rules) if kinds::is_outdated(&copy, &original) => match kinds::copy_of(&original, rules) {
                Ok(new) => kinds::update(&mut wanted, new),
                // It stays, so that the admin's alerts tell of a schedule that has stopped.
                Err(errors) if K::KIND == Kind::Schedule => {
                    wanted.annotations_mut().insert(labels::REFUSED.to_owned(), api::clip(&errors.join("\n"), 4096));
                }
                Err(errors) => {
                    let copy =
                        self.copies.patch_with(&copy, Patch::STATUS.if_unchanged(), |it| it.refuse(&errors)).await?;
                    self.originals.patch_with(&original, Patch::STATUS, |it| it.show_status(&copy, &owner)).await?;
                    return Ok(());
                }
            },
            None if K::KIND == Kind::Schedule => {
                let blank = K::blank("");
                self.originals.patch_with(&original, Patch::STATUS, |it| it.show_status(&blank, &owner)).await?;
                return delete(&self.copies, &copy).await;
            }
            _ => {}
        }
        wanted.annotations_mut().insert(labels::COPY_OF.to_owned(), original.uid().unwrap_or_default());
        let mut shown = original.clone();
        shown.pass_on(&mut wanted, self.rules.as_ref());
        let copy = self.copies.patch_with(&copy, Patch::OBJECT.if_unchanged(), |copy| *copy = wanted).await?;

        shown.annotations_mut().insert(labels::COPY.to_owned(), self.reference.clone());
        kinds::show_metadata(&mut shown, &copy, &owner);
        // The spec goes first, since the API server freezes it with the first status of a run that has started.
        if shown.stage() == Stage::Waiting && copy.stage() != Stage::Waiting {
            shown.show_spec(&copy, &owner);
        }
        let original = self.originals.patch_with(&original, Patch::OBJECT.if_unchanged(), |it| *it = shown).await?;
        self.originals.patch_with(&original, Patch::STATUS.if_unchanged(), |it| it.show_status(&copy, &owner)).await?;
        Ok(())
    }

    async fn refuse(&self, original: &K, errors: &[String]) -> Result<()> {
        // With both a status and this annotation, it would be taken for one whose copy has gone.
        let unlink = |it: &mut K| _ = it.annotations_mut().remove(labels::COPY);
        let original = self.originals.patch_with(original, Patch::OBJECT.if_unchanged(), unlink).await?;
        self.originals.patch_with(&original, Patch::STATUS.if_unchanged(), |it| it.refuse(errors)).await?;
        Ok(())
    }

    async fn say_not_enabled(&self, cx: &mut Context, name: &Name, original: &K) -> Result<()> {
        let namespace = &name.namespace;
        // A change to its Tenant brings it back. A manual run needs no server.
        if cx.tenants.contains_key(namespace)
            || cx.is_served_by_another(namespace)
            || original.is_marked(labels::MANUAL)
        {
            return Ok(());
        }
        let left = GRACE.saturating_sub(cx.strays.entry(name.clone()).or_insert_with(Instant::now).elapsed());
        if !left.is_zero() {
            cx.wake(name.clone(), left);
            return Ok(());
        }
        let message = format!(
            "namespace {namespace} is not enabled, so nothing runs here; an admin enables it with `ark tenant enable \
             {namespace}`, or creates this object in Ark's own namespace"
        );
        let original = self.originals.patch(original, |it| _ = it.annotations_mut().remove(labels::COPY)).await?;
        self.originals.patch_with(&original, Patch::STATUS.if_unchanged(), |it| it.say_not_enabled(&message)).await?;
        Ok(())
    }
}

/// Fails with a conflict if the object has changed since it was seen.
async fn delete<K: Copied>(api: &Api<K>, object: &K) -> Result<()> {
    let preconditions = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
    if object.deleted_at().is_none() {
        api.delete_with(&object.name_any(), &DeleteParams::background().preconditions(preconditions)).await?;
    }
    Ok(())
}

/// An object that does not fit its type can only be edited as JSON.
async fn refuse_malformed<K: Copied>(cx: &Context, name: &Name, error: &str) -> Result<()> {
    let api = cx.cluster.dynamic_api(ResourceType::of::<K>(true), &name.namespace);
    let object = api.get(&name.name).await?.filter(|_| cx.tenants.contains_key(&name.namespace));
    let Some(object) = object.filter(|object| object.data["status"].is_null()) else { return Ok(()) };
    let mut refused = K::blank(&name.name);
    refused.refuse(&[format!("the object is malformed: {error}")]);
    let status = serde_json::to_value(refused)?["status"].take();
    api.patch_with(&object, Patch::STATUS.if_unchanged(), |it: &mut DynamicObject| it.data["status"] = status).await?;
    Ok(())
}
