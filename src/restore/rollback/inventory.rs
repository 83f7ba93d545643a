//! What a namespace holds, in a backup or in the cluster, reduced to what a rollback decides by.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

use super::readiness::{self, Readiness};
use crate::api::labels;
use crate::archive::{ItemKey, Reader};
use crate::cluster::{Cluster, ListOptions, PARALLEL_LISTS, ResourceType};
use crate::filter::labels_of;
use crate::json::{self, annotation, at, label, list, text};
use crate::kinds::*;
use crate::related;
use crate::restore::compare::{hash, normalize};
use crate::restore::rules::api_versions::successor;
use crate::restore::rules::{finalizers, skip, stopped};
use crate::threads::blocking;
use crate::volume::AWAITS_DATA;

pub(super) const SCALED_OBJECTS: &str = "scaledobjects.keda.sh";
const AUTOSCALERS: &str = "horizontalpodautoscalers.autoscaling";

#[derive(Debug, Default)]
pub(super) struct Owner {
    pub uid: String,
    pub kind: String,
    pub name: String,
    pub is_controller: bool,
    /// Whether its API group is another project's.
    pub is_custom: bool,
}

/// A workload that a rollback has stopped is described as it was before.
#[derive(Debug, Default)]
pub(super) struct Object {
    pub uid: String,
    pub kind: String,
    pub created: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub owners: Vec<Owner>,
    /// Equal for two objects that a restore would find the same.
    pub meaning: u64,
    /// Why no restore would bring it back.
    pub not_restored: Option<&'static str>,
    pub is_deleting: bool,
    pub is_finished: bool,
    pub has_operators_finalizer: bool,
    /// It has the label of a workload that a rollback has stopped.
    pub was_stopped: bool,
    /// And nobody has started it since.
    pub is_stopped: bool,
    pub readiness: Readiness,
    pub replicas: Option<i64>,
    /// A StatefulSet that deletes the PVCs of the pods that it no longer needs.
    pub deletes_claims: bool,
    /// The PVCs that its pods mount. A StatefulSet's are patterns.
    pub claims: Vec<ItemKey>,
    /// The ConfigMaps and Secrets that its pods read only as they start.
    pub environment: Vec<ItemKey>,
    pub is_bound: bool,
    /// A PVC that a restore left empty or half filled.
    pub is_incomplete: bool,
    /// The Argo CD or Flux object that applies it.
    pub applied_by: Option<String>,
    /// The kind and name of an autoscaler's workload.
    pub scales: Option<(String, String)>,
}

impl Object {
    fn new(key: &ItemKey, mut object: Value) -> Self {
        let resource = key.resource.as_str();
        let was_stopped = label(&object, labels::STOPPED).is_some() && stopped::TYPES.contains(&resource);
        let is_stopped = was_stopped && stopped::is_stopped(resource, &object);
        stopped::start(resource, &mut object);
        let is_deleting = !at(&object, "metadata/deletionTimestamp").is_null();
        let scale_target = Some(at(&object, "spec/scaleTargetRef"))
            .filter(|target| target.is_object() && matches!(resource, AUTOSCALERS | SCALED_OBJECTS));
        let summary = Self {
            uid: json::uid(&object).to_owned(),
            kind: text(&object, "kind").to_owned(),
            created: text(&object, "metadata/creationTimestamp").parse().ok(),
            labels: labels_of(&object),
            owners: list(&object, "metadata/ownerReferences").iter().map(Owner::new).collect(),
            meaning: 0,
            // A PVC that was being deleted was saved because it was in use, and comes back.
            not_restored: skip::object(key, &object).filter(|_| resource != PVCS),
            is_deleting,
            is_finished: skip::finished(resource, &object).is_some(),
            has_operators_finalizer: finalizers::has_operators_finalizer(resource, &object),
            was_stopped,
            is_stopped,
            readiness: readiness::of(resource, &object),
            replicas: at(&object, "spec/replicas").as_i64(),
            deletes_claims: at(&object, stopped::CLAIM_RETENTION)["whenScaled"] == "Delete",
            claims: related::named_pvcs(key, &object),
            environment: environment(key, &object),
            is_bound: resource == PVCS && text(&object, "status/phase") == "Bound",
            is_incomplete: resource == PVCS && annotation(&object, AWAITS_DATA).is_some(),
            applied_by: applied_by(&object),
            scales: scale_target.map(|target| {
                (target["kind"].as_str().unwrap_or("Deployment").to_owned(), text(target, "name").to_owned())
            }),
        };
        Self { meaning: hash(&normalize(resource, object, false)), ..summary }
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.is_controller)
    }

    pub fn mounts(&self, pvc: &ItemKey) -> bool {
        related::is_among(pvc, &self.claims)
    }

    pub fn is_excluded_from_backups(&self) -> bool {
        is_excluded_from_backups(&self.labels)
    }
}

pub(super) fn is_excluded_from_backups(own: &BTreeMap<String, String>) -> bool {
    labels::is_set(own, labels::EXCLUDE_FROM_BACKUP)
        || labels::is_set(own, &labels::velero_spelling(labels::EXCLUDE_FROM_BACKUP))
}

impl Owner {
    fn new(reference: &Value) -> Self {
        Self {
            uid: text(reference, "uid").to_owned(),
            kind: text(reference, "kind").to_owned(),
            name: text(reference, "name").to_owned(),
            is_controller: reference["controller"] == true,
            is_custom: text(reference, "apiVersion").contains('.'),
        }
    }
}

fn environment(key: &ItemKey, object: &Value) -> Vec<ItemKey> {
    let Some(spec) = pod_spec(&key.resource).map(|path| at(object, path)) else { return Vec::new() };
    let mut found = Vec::new();
    for container in list(spec, "containers") {
        for source in list(container, "env").iter().map(|it| &it["valueFrom"]).chain(list(container, "envFrom")) {
            for (resource, field) in [
                (CONFIG_MAPS, "configMapRef"),
                (CONFIG_MAPS, "configMapKeyRef"),
                (SECRETS, "secretRef"),
                (SECRETS, "secretKeyRef"),
            ] {
                found.extend(source[field]["name"].as_str().map(|name| ItemKey::new(resource, &key.namespace, name)));
            }
        }
    }
    found
}

/// Goes by the marks with which Argo CD and Flux track what they have applied.
fn applied_by(object: &Value) -> Option<String> {
    let is_argos = list(object, "metadata/managedFields").iter().any(|entry| entry["manager"] == "argocd-controller");
    let application = annotation(object, "argocd.argoproj.io/tracking-id")
        .and_then(|id| id.split(':').next())
        .or(label(object, "argocd.argoproj.io/instance"))
        .or(label(object, "app.kubernetes.io/instance").filter(|_| is_argos));
    let flux = |kind: &str, prefix: &str| {
        let part = |name: &str| label(object, &format!("{prefix}.toolkit.fluxcd.io/{name}"));
        Some(format!("Flux's {kind} {}/{}", part("namespace").unwrap_or_default(), part("name")?))
    };
    application
        .map(|name| format!("Argo CD's Application {name}"))
        .or_else(|| flux("HelmRelease", "helm"))
        .or_else(|| flux("Kustomization", "kustomize"))
}

#[derive(Debug, Default)]
pub(super) struct Inventory {
    objects: BTreeMap<ItemKey, Object>,
    by_uid: HashMap<String, ItemKey>,
}

impl Inventory {
    pub async fn of_archive(reader: &Reader, namespace: &str) -> Result<Self> {
        let (reader, namespace) = (reader.clone(), namespace.to_owned());
        blocking(move || {
            let mut inventory = Self::default();
            for (archived, _) in reader.resources() {
                let resource = successor(&archived);
                if skip::whole_type(resource).is_some() {
                    continue;
                }
                for entry in reader.entries(&archived) {
                    let entry = entry?;
                    if entry.key.namespace == namespace {
                        inventory.add(ItemKey::new(resource, &namespace, entry.key.name), &entry.json);
                    }
                }
            }
            Ok(inventory)
        })
        .await
    }

    /// A type that this user may not list counts as empty, unless it is `required`.
    pub async fn of_cluster(
        cluster: &Cluster,
        namespace: &str,
        types: &[ResourceType],
        required: impl Fn(&str) -> bool + Sync,
    ) -> Result<Self> {
        let lists: Vec<_> = types.iter().map(|of| Self::of_type(cluster, namespace, of, required(&of.id()))).collect();
        let parts: Vec<Self> = stream::iter(lists).buffer_unordered(PARALLEL_LISTS).try_collect().await?;
        let mut all = Self::default();
        for part in parts {
            all.objects.extend(part.objects);
            all.by_uid.extend(part.by_uid);
        }
        Ok(all)
    }

    async fn of_type(cluster: &Cluster, namespace: &str, of: &ResourceType, is_required: bool) -> Result<Self> {
        let (mut pages, mut inventory) = (cluster.list(of, namespace, ListOptions::default()), Self::default());
        loop {
            match pages.next_page().await {
                Ok(Some(page)) => {
                    for raw in page {
                        inventory.add(ItemKey::new(of.id(), namespace, raw.name), &raw.json);
                    }
                }
                Err(error) if !error.is_not_found() && (is_required || error.code != 403) => {
                    return Err(error).with_context(|| format!("cannot list {} in namespace {namespace}", of.id()));
                }
                _ => return Ok(inventory),
            }
        }
    }

    /// An object that cannot be parsed still counts as being there.
    fn add(&mut self, key: ItemKey, json: &[u8]) {
        let object = Object::new(&key, json::parse(json).unwrap_or_default());
        if !object.labels.contains_key(labels::COMPONENT) {
            self.by_uid.insert(object.uid.clone(), key.clone());
            self.objects.insert(key, object);
        }
    }

    pub fn get(&self, key: &ItemKey) -> Option<&Object> {
        self.objects.get(key)
    }

    pub fn iter(&self) -> std::collections::btree_map::Iter<'_, ItemKey, Object> {
        self.objects.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// Whether a restore of this backup brings the object back.
    pub fn restores(&self, key: &ItemKey) -> bool {
        self.get(key).is_some_and(|object| object.not_restored.is_none())
    }

    /// This backup's workloads that ran, that no owner would replace, and that `live` lacks.
    pub fn vanished(&self, live: &Self) -> Vec<&ItemKey> {
        let ran = self.iter().filter(|(key, saved)| {
            saved.readiness == Readiness::Ready && saved.owners.is_empty() && self.restores(key)
        });
        ran.map(|(key, _)| key).filter(|key| live.get(key).is_none_or(|now| now.is_deleting)).collect()
    }

    pub fn by_uid(&self, uid: &str) -> Option<(&ItemKey, &Object)> {
        self.objects.get_key_value(self.by_uid.get(uid)?)
    }

    /// An object and then its controllers, as far as they are in the namespace.
    pub fn chain(&self, key: &ItemKey) -> Vec<(&ItemKey, &Object)> {
        // Owner references can form a circle.
        const DEEPEST: usize = 16;
        let first = self.objects.get_key_value(key);
        std::iter::successors(first, |(_, object)| self.by_uid(&object.controller()?.uid)).take(DEEPEST).collect()
    }

    /// Objects in the namespace `shop`, each as `resource/name` and its fields. Its UID is that name too.
    #[cfg(test)]
    pub fn of(objects: Value) -> Self {
        let mut inventory = Self::default();
        for (path, object) in objects.as_object().unwrap() {
            let ((resource, name), mut object) = (path.split_once('/').unwrap(), object.clone());
            json::set(&mut object, "metadata", "uid", path.as_str());
            json::set_default(&mut object, "metadata", "creationTimestamp", "2026-01-02T00:00:00Z");
            inventory.add(ItemKey::new(resource, "shop", name), object.to_string().as_bytes());
        }
        inventory
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_that_is_gone_or_going_is_missed() {
        let deleting = json!({"metadata": {"deletionTimestamp": "2026-01-02T00:00:00Z"}});
        let target = Inventory::of(json!({
            "deployments.apps/there": {}, "deployments.apps/gone": {}, "deployments.apps/going": {},
            "deployments.apps/never-restored": deleting, "configmaps/no-workload": {},
            "replicasets.apps/owned": {"metadata": {"ownerReferences": [{"uid": "1", "controller": true}]}},
        }));
        let live = Inventory::of(json!({"deployments.apps/there": {}, "deployments.apps/going": deleting}));
        assert_eq!(Vec::from_iter(target.vanished(&live).into_iter().map(|key| &*key.name)), ["going", "gone"]);
    }
}
