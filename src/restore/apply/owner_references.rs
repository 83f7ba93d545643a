//! Owner references, linked again to the UIDs that the owners have now.
//!
//! A reference is written only once its owner has been seen in the cluster: given a UID that it cannot find, the garbage
//! collector deletes the dependent. Dependents mostly come before their owners, so most links are patched in later.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::api_errors;
use super::desired_object::Desired;
use super::restorer::Restorer;
use super::target_cluster::WRITE;
use crate::archive::ItemKey;
use crate::json::{list, set, text};
use crate::kinds::NAMESPACES;
use crate::threads::lock;

/// Entries that the cache holds before it starts afresh.
const CACHE_LIMIT: usize = 10_000;
/// How often a link is tried on an object that others keep changing.
const ATTEMPTS: usize = 8;

impl Restorer {
    /// The archived references whose owners exist, with their present UIDs.
    pub(super) async fn live_owners(&self, desired: &Desired) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        for owner in &desired.owners {
            found.extend(self.live_owner(&desired.key.namespace, owner).await?);
        }
        Ok(found)
    }

    async fn live_owner(&self, namespace: &str, owner: &Value) -> Result<Option<Value>> {
        let Some(kind) = self.target.kind_of_reference(owner) else { return Ok(None) };
        // Such an owner is the original's, and its controller would take the test's object for its own.
        if !kind.namespaced && self.transformer.sandbox.is_some() {
            return Ok(None);
        }
        let name = text(owner, "name");
        let name = if kind.resource == NAMESPACES { self.transformer.mapping.target(name) } else { name };
        let key = ItemKey::new(&kind.resource, if kind.namespaced { namespace } else { "" }, name);
        let Some(uid) = self.uid(key).await? else { return Ok(None) };

        let mut owner = owner.clone();
        set(&mut owner, "", "uid", uid);
        set(&mut owner, "", "name", name);
        if let Some(preferred) =
            kind.served.first().filter(|_| !kind.served.iter().any(|version| owner["apiVersion"] == *version))
        {
            set(&mut owner, "", "apiVersion", preferred.as_str());
        }
        Ok(Some(owner))
    }

    async fn uid(&self, key: ItemKey) -> Result<Option<String>> {
        if let Some(uid) = lock(&self.owners).get(&key) {
            return Ok(uid.clone());
        }
        let live = match self.target.find(&key).await {
            // To a tenant, an owner that it may not read is not there.
            Err(error) if self.run.tenant.is_some() && api_errors::has_code(&error, 403) => None,
            found => found?,
        };
        let live = live.filter(|live| live["metadata"]["deletionTimestamp"].is_null());
        let uid = live.map(|live| text(&live, "metadata/uid").to_owned());
        let mut cache = lock(&self.owners);
        if cache.len() >= CACHE_LIMIT {
            cache.clear();
        }
        cache.insert(key, uid.clone());
        Ok(uid)
    }

    /// The controller that is in the cluster and looks after this object, as `Kind name`.
    ///
    /// A Deployment that has rolled since the backup has dropped the pod's ReplicaSet, so the search goes on through
    /// the archive to the controller's own controller.
    pub(super) async fn running_controller(&self, desired: &Desired) -> Result<Option<String>> {
        let describe = |owner: Value| format!("{} {}", text(&owner, "kind"), text(&owner, "name"));
        let Some(parent) = controller(&desired.owners) else { return Ok(None) };
        if let Some(live) = self.live_owner(&desired.key.namespace, parent).await? {
            return Ok(Some(describe(live)));
        }
        let Some(kind) = self.target.kind_of_reference(parent).filter(|_| !self.is_new(&desired.key.namespace)) else {
            return Ok(None);
        };
        let parent =
            self.archived(ItemKey::new(&kind.resource, &desired.source.namespace, text(parent, "name"))).await?;
        let Some(grandparent) = controller(list(&parent, "metadata/ownerReferences")) else { return Ok(None) };
        Ok(self.live_owner(&desired.key.namespace, grandparent).await?.map(describe))
    }

    /// Links the live object to those of its owners that exist. Returns whether that was all of them.
    pub(super) async fn link(&self, desired: &Desired) -> Result<bool> {
        let owners = self.live_owners(desired).await?;
        if owners.is_empty() {
            return Ok(false);
        }
        for _ in 0..ATTEMPTS {
            // Its controller may have replaced it since.
            let Some(live) = self.target.get(desired.address()).await? else { return Ok(true) };
            if let Some(references) = with_owners(list(&live, "metadata/ownerReferences"), &owners) {
                let version = &live["metadata"]["resourceVersion"];
                let patch = json!({"metadata": {"resourceVersion": version, "ownerReferences": references}});
                match self.target.patch(desired.address(), &patch, WRITE).await {
                    Err(error) if api_errors::has_code(&error, 409) || api_errors::has_code(&error, 404) => continue,
                    result => result?,
                };
            }
            return Ok(owners.len() == desired.owners.len());
        }
        bail!("it was changed by someone else {ATTEMPTS} times in a row")
    }
}

pub(super) fn controller(owners: &[Value]) -> Option<&Value> {
    owners.iter().find(|owner| owner["controller"] == true)
}

fn same_owner(a: &Value, b: &Value) -> bool {
    a["kind"] == b["kind"] && a["name"] == b["name"]
}

/// Whether `live` has a reference to each of `owners`, going by names.
pub(super) fn names_all(live: &Value, owners: &[Value]) -> bool {
    owners.iter().all(|owner| list(live, "metadata/ownerReferences").iter().any(|own| same_owner(own, owner)))
}

/// `current` with `owners` in it, or nothing if that is no change. A controller that has adopted the object keeps it.
fn with_owners(current: &[Value], owners: &[Value]) -> Option<Vec<Value>> {
    let mut references = current.to_vec();
    for owner in owners {
        let taken = owner["controller"] == true && controller(&references).is_some_and(|own| !same_owner(own, owner));
        if !taken && !references.iter().any(|own| own["uid"] == owner["uid"]) {
            references.retain(|own| !same_owner(own, owner));
            references.push(owner.clone());
        }
    }
    (references != current).then_some(references)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_reference_is_replaced_and_another_controller_is_respected() {
        let owner = |name, uid| [json!({"kind": "Shop", "name": name, "uid": uid, "controller": true})];
        assert_eq!(with_owners(&owner("a", "old"), &owner("a", "new")), Some(owner("a", "new").to_vec()));
        assert_eq!(with_owners(&owner("a", "new"), &owner("a", "new")), None);
        assert_eq!(with_owners(&owner("b", "other"), &owner("a", "new")), None);
    }
}
