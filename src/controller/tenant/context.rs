//! What the tenants' loop remembers, and which work a change leads to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Event;
use tokio::time::Instant;

use super::turns::{Name, Turns};
use super::watch::{Change, Metadata};
use crate::api::{self, Tenant, labels};
use crate::cluster::Cluster;
use crate::controller::key::Kind;
use crate::tenant::{self, Owner};

/// The lists that say whose a namespace is. Nothing is decided while one of them is under way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    OurTenants,
    Everywhere(Kind),
}

#[derive(Clone, Copy, Default)]
struct Exists {
    original: bool,
    copy: bool,
}

pub(super) struct Context {
    pub cluster: Cluster,
    /// Ark's.
    pub namespace: String,
    pub job_timeout: api::Duration,
    pub tenants: HashMap<String, Tenant>,
    pub changed: Turns,
    /// What a list brought, or a change to its Tenant. It waits for `changed`, which somebody is watching.
    pub listed: Turns,
    pub timers: FuturesUnordered<BoxFuture<'static, Name>>,
    /// The objects that count against their kind's limit.
    pub open: BTreeSet<Name>,
    /// Since when an object has been known to be in a namespace that is not enabled.
    pub strays: HashMap<Name, Instant>,
    objects: BTreeMap<Name, Exists>,
    /// The locations and Tenants of other installations. They serve the namespaces that these are in.
    others: BTreeSet<Name>,
    unlisted: BTreeSet<List>,
}

impl Context {
    pub fn new(cluster: Cluster, namespace: String, job_timeout: api::Duration) -> Self {
        let (tenants, changed, listed, timers, open, strays, objects, others) = Default::default();
        let unlisted =
            [List::OurTenants, List::Everywhere(Kind::Tenant), List::Everywhere(Kind::BackupStorageLocation)].into();
        Self {
            cluster,
            namespace,
            job_timeout,
            tenants,
            changed,
            listed,
            timers,
            open,
            strays,
            objects,
            others,
            unlisted,
        }
    }

    pub fn has_work(&self) -> bool {
        self.unlisted.is_empty() && !(self.changed.is_empty() && self.listed.is_empty())
    }

    pub fn wake(&mut self, name: Name, delay: Duration) {
        self.timers.push(tokio::time::sleep(delay).map(|()| name).boxed());
    }

    /// What the annotation [`labels::COPY`] says of an object whose copy has this name.
    pub fn copy_reference(&self, full_name: &str) -> String {
        format!("{}/{full_name}", self.namespace)
    }

    /// Whether another installation serves an object, as far as its namespace tells.
    pub fn is_anothers(&self, name: &Name) -> bool {
        self.is_served_by_another(&name.namespace) && !self.objects.get(name).is_some_and(|exists| exists.copy)
    }

    pub fn is_served_by_another(&self, namespace: &str) -> bool {
        self.others.range(Name::first_in(namespace)..).next().is_some_and(|other| other.namespace == namespace)
    }

    pub fn open_like(&self, name: &Name) -> usize {
        let of_kind = self.open.range(Name::new(&name.namespace, name.kind, "")..);
        of_kind.take_while(|other| (&other.namespace, other.kind) == (&name.namespace, name.kind)).count()
    }

    pub fn copies_like(&self, name: &Name) -> usize {
        let from_first = self.objects.range(Name::new(&name.namespace, name.kind, "")..);
        let of_kind =
            from_first.take_while(|(other, _)| (&other.namespace, other.kind) == (&name.namespace, name.kind));
        of_kind.filter(|(_, exists)| exists.copy).count()
    }

    pub fn forget(&mut self, name: &Name) {
        self.objects.remove(name);
        self.open.remove(name);
        self.strays.remove(name);
    }

    pub fn set_tenant(&mut self, namespace: &str, tenant: Option<Tenant>) {
        let old = match tenant {
            Some(mut tenant) => {
                tenant.metadata.managed_fields = None;
                self.tenants.insert(namespace.to_owned(), tenant)
            }
            None => self.tenants.remove(namespace),
        };
        let [old, new] = [old.as_ref(), self.tenants.get(namespace)].map(|it| it.map(|it| (&it.spec, &it.status)));
        if old != new {
            let names = self.objects.range(Name::first_in(namespace)..).map(|(name, _)| name);
            names.take_while(|name| name.namespace == namespace).for_each(|name| self.listed.push(name.clone()));
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Tenant(event) => self.apply_to_tenants(*event),
            Change::Namespace(event) => {
                if let Event::Apply(namespace) | Event::InitApply(namespace) | Event::Delete(namespace) = *event
                    && self.tenants.contains_key(&namespace.name_any())
                {
                    self.changed.push(Name::of_tenant(&namespace.name_any()));
                }
            }
            Change::Object(kind @ (Kind::Tenant | Kind::BackupStorageLocation), event) => {
                self.apply_to_others(kind, *event);
            }
            Change::Object(kind, event) => self.apply_to_objects(kind, *event),
        }
    }

    fn apply_to_tenants(&mut self, event: Event<DeserializeGuard<Tenant>>) {
        let (name, tenant) = match event {
            Event::Init => {
                self.unlisted.insert(List::OurTenants);
                // Those that the list does not bring again are found to be gone.
                return self.tenants.keys().for_each(|name| self.changed.push(Name::of_tenant(name)));
            }
            Event::InitDone => return self.unlisted.retain(|list| *list != List::OurTenants),
            Event::Apply(tenant) | Event::InitApply(tenant) => (tenant.name_any(), tenant.0.ok()),
            Event::Delete(tenant) => (tenant.name_any(), None),
        };
        self.set_tenant(&name, tenant);
        self.changed.push(Name::of_tenant(&name));
    }

    fn apply_to_others(&mut self, kind: Kind, event: Event<Metadata>) {
        let (object, exists) = match event {
            Event::Init => {
                self.unlisted.insert(List::Everywhere(kind));
                return self.others.retain(|other| other.kind != kind);
            }
            Event::InitDone => return self.unlisted.retain(|list| *list != List::Everywhere(kind)),
            Event::Apply(object) | Event::InitApply(object) => (object, true),
            Event::Delete(object) => (object, false),
        };
        let name = Name::new(&object.namespace().unwrap_or_default(), kind, &object.name_any());
        if name.namespace == self.namespace {
            return;
        }
        let is_our_copy = object.annotations().get(labels::COPY) == Some(&self.copy_reference(&name.namespace));
        if is_our_copy || self.tenants.contains_key(&name.namespace) {
            self.changed.push(Name::of_tenant(&name.namespace));
        }
        if exists && !is_our_copy {
            self.others.insert(name);
        } else {
            self.others.remove(&name);
        }
    }

    fn apply_to_objects(&mut self, kind: Kind, event: Event<Metadata>) {
        let (object, exists, is_listed) = match event {
            // A deletion may have been missed.
            Event::Init => {
                return self.objects.keys().filter(|it| it.kind == kind).for_each(|it| self.listed.push(it.clone()));
            }
            Event::InitDone => return,
            Event::InitApply(object) => (object, true, true),
            Event::Apply(object) => (object, true, false),
            Event::Delete(object) => (object, false, false),
        };
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let is_copy = namespace == self.namespace;
        let name = if is_copy {
            let Some(owner) = Owner::of(&object) else { return };
            let Some(short) = tenant::short_name(&owner.namespace, &name) else { return };
            Name::new(&owner.namespace, kind, short)
        } else {
            Name::new(&namespace, kind, &name)
        };
        if name.namespace == self.namespace {
            return;
        }
        let known = self.objects.entry(name.clone()).or_default();
        *if is_copy { &mut known.copy } else { &mut known.original } = exists;
        if !known.copy && !known.original {
            return self.forget(&name);
        }
        if is_listed { self.listed.push(name) } else { self.changed.push(name) }
    }
}
