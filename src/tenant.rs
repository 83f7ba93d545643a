//! Whose an object is, and what it is called on either side.
//!
//! A tenant's objects never run. The controller makes a checked copy of each in Ark's namespace, named
//! `NAMESPACE.NAME` and labelled with its [`Owner`], and shows that copy's status on the original. So nothing in a
//! tenant's namespace is trusted, and only Ark's namespace says what belongs to whom.

use kube::{Resource, ResourceExt};

use crate::api::{Tenant, labels};

/// One life of a tenant's namespace. A namespace that is deleted and created again is another owner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner {
    pub namespace: String,
    pub uid: String,
}

impl Owner {
    /// The owner of an object in Ark's namespace, or of a stored backup. `None` is the admin.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let namespace = object.labels().get(labels::TENANT)?.clone();
        Some(Self { namespace, uid: object.labels().get(labels::TENANT_UID).cloned().unwrap_or_default() })
    }

    pub fn mark(&self, object: &mut impl Resource) {
        object.labels_mut().extend(labels::map([(labels::TENANT, &self.namespace), (labels::TENANT_UID, &self.uid)]));
    }

    /// Whether `object` is this owner's to see, restore and delete.
    pub fn has(&self, object: &impl Resource, tenant: &Tenant) -> bool {
        let inherits = tenant.spec.inheriting_namespace_uid == self.uid;
        let is_ours = |other: Self| other.namespace == self.namespace && (other.uid == self.uid || inherits);
        !self.uid.is_empty() && Self::of(object).is_some_and(is_ours)
    }

    /// What an object of the tenant's is called in Ark's namespace and in the bucket. An empty name stays empty.
    pub fn full_name(&self, name: &str) -> String {
        full_name(&self.namespace, name)
    }

    /// What the tenant calls it.
    pub fn short_name<'a>(&self, full: &'a str) -> &'a str {
        short_name(&self.namespace, full).unwrap_or(full)
    }
}

/// A namespace has no dot in its name, so two tenants never get the same one.
pub(crate) fn full_name(namespace: &str, name: &str) -> String {
    if name.is_empty() { String::new() } else { format!("{namespace}.{name}") }
}

pub(crate) fn short_name<'a>(namespace: &str, full: &'a str) -> Option<&'a str> {
    full.strip_prefix(namespace)?.strip_prefix('.')
}

/// The user that a tenant's runs read and write workloads as. Nobody can sign in as it, and unlike a ServiceAccount
/// it cannot be had by starting a pod.
pub(crate) fn user(namespace: &str) -> String {
    format!("ark:tenant:{namespace}")
}

/// The RoleBinding, in the tenant's namespace, that gives that user its role.
pub(crate) const ROLE_BINDING: &str = "ark-tenant";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Backup;

    fn owner(namespace: &str, uid: &str) -> Owner {
        Owner { namespace: namespace.to_owned(), uid: uid.to_owned() }
    }

    #[test]
    fn an_owner_has_its_own_objects_and_those_that_it_inherits() {
        let backup = |owner: Option<Owner>| {
            let mut backup = Backup::new("shop.daily", Default::default());
            owner.iter().for_each(|owner| owner.mark(&mut backup));
            backup
        };
        let all =
            [Some(owner("shop", "new")), Some(owner("shop", "old")), Some(owner("mail", "new")), None].map(backup);
        let seen = |inheriting: &str| {
            let mut tenant = Tenant::new("shop", Default::default());
            tenant.spec.inheriting_namespace_uid = inheriting.to_owned();
            all.each_ref().map(|backup| owner("shop", "new").has(backup, &tenant))
        };
        assert_eq!(seen(""), [true, false, false, false]);
        assert_eq!(seen("new"), [true, true, false, false]);
        assert_eq!(seen("old"), [true, false, false, false], "what an earlier namespace inherited stays with it");
    }

    #[test]
    fn names_of_two_tenants_never_meet() {
        assert_eq!(full_name("shop", "a.b"), "shop.a.b");
        assert_eq!(short_name("shop", "shop.a.b"), Some("a.b"));
        assert_eq!(short_name("shop", "shop-2.a"), None);
    }
}
