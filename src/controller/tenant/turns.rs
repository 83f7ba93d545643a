//! A work queue in which namespaces take turns.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt;

use crate::controller::key::Kind;

/// An object in a tenant's namespace, together with its copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name {
    pub namespace: String,
    pub kind: Kind,
    pub name: String,
}

impl Name {
    pub fn new(namespace: &str, kind: Kind, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), kind, name: name.to_owned() }
    }

    pub fn of_tenant(namespace: &str) -> Self {
        Self::new(namespace, Kind::Tenant, namespace)
    }

    /// It sorts before every name in the namespace.
    pub fn first_in(namespace: &str) -> Self {
        Self::new(namespace, Kind::Config, "")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

/// Each name is in it once.
#[derive(Default)]
pub(super) struct Turns {
    namespaces: VecDeque<String>,
    queues: HashMap<String, VecDeque<Name>>,
    queued: HashSet<Name>,
}

impl Turns {
    pub fn push(&mut self, name: Name) {
        if self.queued.insert(name.clone()) {
            let queue = self.queues.entry(name.namespace.clone()).or_default();
            self.namespaces.extend(queue.is_empty().then(|| name.namespace.clone()));
            queue.push_back(name);
        }
    }

    pub fn pop(&mut self) -> Option<Name> {
        let (namespace, mut queue) = self.queues.remove_entry(&self.namespaces.pop_front()?)?;
        let name = queue.pop_front()?;
        if !queue.is_empty() {
            self.namespaces.push_back(namespace.clone());
            self.queues.insert(namespace, queue);
        }
        self.queued.take(&name)
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_with_many_objects_holds_up_no_other() {
        let mut turns = Turns::default();
        for (namespace, name) in [("a", "1"), ("a", "2"), ("a", "1"), ("a", "3"), ("b", "1")] {
            turns.push(Name::new(namespace, Kind::Backup, name));
        }
        let order: Vec<_> = std::iter::from_fn(|| turns.pop()).map(|it| it.namespace + &it.name).collect();
        assert_eq!(order, ["a1", "b1", "a2", "a3"]);
        assert!(turns.is_empty());
    }
}
