//! A type of object that the API server serves, at one version.

use kube::core::{ApiResource, GroupVersionKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// RBAC names may hold nearly anything, `?` and `#` included.
pub(super) const URL_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ResourceType {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub plural: String,
    pub kind: String,
    pub namespaced: bool,
    pub singular: String,
    pub short_names: Vec<String>,
    pub verbs: Vec<String>,
    /// Whether status is a subresource.
    pub has_status: bool,
}

impl ResourceType {
    /// A built-in type, without asking the server. Only what addresses an object is filled in.
    pub fn of<K: kube::Resource<DynamicType = ()>>(namespaced: bool) -> Self {
        Self {
            group: K::group(&()).into(),
            version: K::version(&()).into(),
            plural: K::plural(&()).into(),
            kind: K::kind(&()).into(),
            namespaced,
            ..Self::default()
        }
    }

    /// A type whose plural follows from its kind by the usual rules. It is addressed in whichever namespace is given.
    pub fn from_kind(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let ApiResource { group, version, kind, plural, .. } =
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Self { group, version, plural, kind, namespaced: true, ..Self::default() }
    }

    /// `plural.group`, or the bare plural in the core group. Archives and filters know a type by this name.
    pub fn id(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn supports(&self, verb: &str) -> bool {
        self.verbs.iter().any(|served| served == verb)
    }

    /// The URL path of an object. An empty name gives the collection, and an empty namespace all namespaces.
    pub fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let mut path = format!("/{root}/{}", self.api_version());
        if self.namespaced && !namespace.is_empty() {
            path += &format!("/namespaces/{}", utf8_percent_encode(namespace, URL_PART));
        }
        path += &format!("/{}", self.plural);
        if !name.is_empty() {
            path += &format!("/{}", utf8_percent_encode(name, URL_PART));
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{core::v1::Namespace, rbac::v1::Role};

    use super::*;

    #[test]
    fn names_stay_text_in_a_path() {
        let roles = ResourceType::of::<Role>(true);
        assert_eq!(roles.path("a", "x:y?z #"), "/apis/rbac.authorization.k8s.io/v1/namespaces/a/roles/x%3Ay%3Fz%20%23");
        assert_eq!(roles.path("", ""), "/apis/rbac.authorization.k8s.io/v1/roles");
        assert_eq!(ResourceType::of::<Namespace>(false).path("ignored", "a"), "/api/v1/namespaces/a");
    }
}
