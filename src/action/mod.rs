//! Plugins' item actions: which apply to an object, and what follows from calling them.
//!
//! Actions run in the order of their names, each on what the one before made of the object. They are called one at a
//! time, so that a crash or a hang fails the object that caused it and no other.

mod backup;
mod delete;
mod operations;
mod restore;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

pub(crate) use self::backup::{ActionResult, BackupActions};
pub(crate) use self::delete::DeleteActions;
pub(crate) use self::restore::RestoreActions;
use crate::archive::ItemKey;
use crate::cluster::Discovery;
use crate::filter::{self, NameFilter, ResourceFilter, Selector};
use crate::plugin::{self, Instance, ItemRef, Scope};

struct Action<T: ?Sized> {
    instance: Arc<Instance<T>>,
    matcher: Matcher,
}

/// A [`Scope`], ready to be matched.
struct Matcher {
    namespaces: NameFilter,
    resources: ResourceFilter,
    selector: Selector,
}

impl Matcher {
    fn new(scope: &Scope, discovery: &Discovery) -> Result<Self> {
        let labels = Some(scope.label_selector.trim()).filter(|labels| !labels.is_empty());
        let labels = labels.map(filter::parse_selector).transpose().map_err(|error| anyhow!(error))?;
        Ok(Self {
            namespaces: NameFilter::new(&scope.included_namespaces, &scope.excluded_namespaces),
            resources: ResourceFilter::new(&scope.included_resources, &scope.excluded_resources, discovery),
            selector: Selector::new(labels.as_ref(), &[]),
        })
    }

    /// An action that names any namespace does not apply to cluster-scoped objects.
    fn covers(&self, key: &ItemKey) -> bool {
        self.resources.allows(&key.resource)
            && if key.namespace.is_empty() {
                self.namespaces.allows_all()
            } else {
                self.namespaces.allows(&key.namespace)
            }
    }

    fn matches(&self, key: &ItemKey, item: &Value) -> bool {
        self.covers(key) && self.selector.matches(&filter::labels_of(item))
    }
}

impl<T: ?Sized> Action<T> {
    async fn new(
        instance: Arc<Instance<T>>,
        scope: impl Future<Output = plugin::Result<Scope>>,
        discovery: &Discovery,
    ) -> Result<Self> {
        let matcher = Matcher::new(&instance.call(scope).await?, discovery);
        let matcher =
            matcher.with_context(|| format!("plugin {} has a label selector that is not valid", instance.name))?;
        Ok(Self { instance, matcher })
    }
}

/// Fails unless what an action returned can be taken for an object.
fn check_object(plugin: &str, item: &Value) -> Result<()> {
    let has = |pointer| item.pointer(pointer).is_some_and(Value::is_string);
    ensure!(
        has("/apiVersion") && has("/kind") && has("/metadata/name"),
        "plugin {plugin} returned an object without an apiVersion, a kind or a name"
    );
    Ok(())
}

/// Removes an annotation that is an action's word to Ark, and gives its value.
fn take_annotation(item: &mut Value, name: &str) -> Option<Value> {
    item.pointer_mut("/metadata/annotations")?.as_object_mut()?.remove(name)
}

fn key_of(item: &ItemRef) -> ItemKey {
    ItemKey::new(&item.resource, &item.namespace, &item.name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_action_that_names_a_namespace_sees_no_cluster_objects() {
        let matcher = |scope: Scope| Matcher::new(&scope, &Discovery::default());
        let (pod, node) = (ItemKey::new("pods", "shop", "web"), ItemKey::new("nodes", "", "n"));
        let all = matcher(Scope::default()).unwrap();
        assert!(all.covers(&pod) && all.covers(&node));
        let some = matcher(Scope { excluded_namespaces: vec!["other".into()], ..Scope::default() }).unwrap();
        assert!(some.covers(&pod) && !some.covers(&node));
        let labelled = matcher(Scope { label_selector: "app in (web)".into(), ..Scope::resources(["Pods"]) }).unwrap();
        assert!(labelled.matches(&pod, &json!({"metadata": {"labels": {"app": "web"}}})));
        assert!(!labelled.matches(&pod, &json!({})));
        assert!(matcher(Scope { label_selector: "app in web".into(), ..Scope::default() }).is_err());
    }
}
