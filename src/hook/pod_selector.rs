//! Which pods a set of hooks in a spec applies to.

use serde_json::Value;

use crate::{
    api::HookScope,
    filter::{self, NameFilter, Selector},
    json,
};

#[derive(Clone)]
pub(super) struct PodSelector {
    namespaces: NameFilter,
    selector: Selector,
}

impl PodSelector {
    pub fn new(scope: &HookScope) -> Self {
        Self {
            namespaces: NameFilter::new(&scope.included_namespaces, &scope.excluded_namespaces),
            selector: Selector::new(scope.label_selector.as_ref(), &[]),
        }
    }

    pub fn covers(&self, pod: &Value) -> bool {
        self.namespaces.allows(json::namespace(pod)) && self.selector.matches(&filter::labels_of(pod))
    }
}

/// What is wrong with a set of hooks. `more` holds the mistakes in the hooks themselves.
pub(super) fn validate(scope: &HookScope, more: Vec<String>) -> Vec<String> {
    let mut errors = filter::validate_namespaces(&scope.included_namespaces, &scope.excluded_namespaces);
    errors.extend(filter::validate_selectors(scope.label_selector.as_ref(), &[]));
    let lower = |entries: &[String]| entries.iter().map(|entry| entry.to_lowercase()).collect::<Vec<_>>();
    let resources = NameFilter::new(&lower(&scope.included_resources), &lower(&scope.excluded_resources));
    let pods = ["pods", "pod", "po"];
    if pods.iter().any(|name| resources.excludes(name)) || !pods.iter().any(|name| resources.allows(name)) {
        errors.push("hooks run only in pods, which its resource lists leave out".to_owned());
    }
    errors.into_iter().chain(more).map(|error| format!("hook {:?}: {error}", scope.name)).collect()
}
