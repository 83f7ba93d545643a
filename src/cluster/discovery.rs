//! Which types the API server serves, and which of its APIs do not respond.
//!
//! kube's own discovery either fails outright on one dead aggregated API or passes it off as empty. A backup must
//! go on without it and name it.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList, APIResourceDiscovery};

use super::{
    ApiError, Cluster, ResourceType,
    request::{JSON, parse},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Discovery {
    /// Every version of every type, in the server's order of preference.
    served: Vec<ResourceType>,
    /// The APIs that do not respond, as group and version.
    pub down: Vec<(String, String)>,
}

impl Cluster {
    /// Asks afresh each time: a cached response would leave out a new kind in silence.
    pub async fn discover(&self) -> Result<Discovery, ApiError> {
        let (core, groups) = tokio::try_join!(self.discovery_root("/api"), self.discovery_root("/apis"))?;
        let lists: [APIGroupDiscoveryList; 2] = [parse(&core)?, parse(&groups)?];
        if lists.iter().any(|list| list.items.is_empty()) {
            return self.discover_each_group(parse(&groups)?).await;
        }
        Ok(Discovery::from_aggregated(lists))
    }

    async fn discovery_root(&self, path: &str) -> Result<Bytes, ApiError> {
        self.exchange(|| http::Request::get(path).header(header::ACCEPT, ACCEPT_AGGREGATED_DISCOVERY_V2), Bytes::new())
            .await
    }

    /// Servers before Kubernetes 1.27, and some proxies, have no aggregated discovery.
    async fn discover_each_group(&self, list: APIGroupList) -> Result<Discovery, ApiError> {
        let mut apis = vec![(String::new(), "v1".to_owned())];
        for group in list.groups {
            apis.extend(group.versions.into_iter().map(|version| (group.name.clone(), version.version)));
        }
        let ask = |(group, version): (String, String)| async move {
            let path = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
            (self.send(Method::GET, &path, JSON, "").await, group, version)
        };
        let mut responses = stream::iter(apis).map(ask).buffered(8);
        let mut discovery = Discovery::default();
        while let Some((response, group, version)) = responses.next().await {
            match response {
                Ok(body) => discovery.served.extend(from_resource_list(&group, &version, &parse(&body)?)),
                Err(error) if group.is_empty() => return Err(error),
                Err(_) => discovery.down.push((group, version)),
            }
        }
        Ok(discovery)
    }
}

fn from_resource_list(group: &str, version: &str, list: &APIResourceList) -> Vec<ResourceType> {
    let types = list.resources.iter().filter(|resource| !resource.name.contains('/')).map(|resource| ResourceType {
        group: group.to_owned(),
        version: version.to_owned(),
        plural: resource.name.clone(),
        kind: resource.kind.clone(),
        namespaced: resource.namespaced,
        singular: resource.singular_name.clone(),
        short_names: resource.short_names.clone().unwrap_or_default(),
        verbs: resource.verbs.clone(),
        has_status: list.resources.iter().any(|other| other.name.strip_suffix("/status") == Some(&resource.name)),
    });
    types.collect()
}

fn from_aggregated_resource(group: &str, version: &str, resource: APIResourceDiscovery) -> Option<ResourceType> {
    Some(ResourceType {
        group: group.to_owned(),
        version: version.to_owned(),
        plural: resource.resource?,
        kind: resource.response_kind?.kind?,
        namespaced: resource.scope.as_deref() == Some("Namespaced"),
        singular: resource.singular_resource.unwrap_or_default(),
        short_names: resource.short_names,
        verbs: resource.verbs,
        has_status: resource.subresources.iter().any(|sub| sub.subresource.as_deref() == Some("status")),
    })
}

impl Discovery {
    pub fn of(served: Vec<ResourceType>) -> Self {
        Self { served, down: Vec::new() }
    }

    fn from_aggregated(lists: [APIGroupDiscoveryList; 2]) -> Self {
        let mut discovery = Self::default();
        for group in lists.into_iter().flat_map(|list| list.items) {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for api in group.versions {
                let version = api.version.unwrap_or_default();
                if api.freshness.as_deref() == Some("Stale") {
                    discovery.down.push((name.clone(), version));
                    continue;
                }
                let types = api.resources.into_iter();
                discovery.served.extend(types.filter_map(|found| from_aggregated_resource(&name, &version, found)));
            }
        }
        discovery
    }

    /// Each type once, at the best version that has it. That need not be its group's preferred version.
    pub fn types(&self) -> impl Iterator<Item = &ResourceType> {
        let mut seen = std::collections::HashSet::new();
        self.served.iter().filter(move |served| seen.insert((&served.group, &served.plural)))
    }

    /// Every served version of `plural.group`, best first.
    pub fn versions<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a ResourceType> {
        let (plural, group) = id.split_once('.').unwrap_or((id, ""));
        self.served.iter().filter(move |served| served.plural == plural && served.group == group)
    }

    /// The best version of `plural.group`.
    pub fn get(&self, id: &str) -> Option<&ResourceType> {
        self.versions(id).next()
    }

    /// The type that a person means by a plural, singular, kind or short name, with or without `.group`.
    pub fn resolve(&self, name: &str) -> Option<&ResourceType> {
        let name = name.trim().to_lowercase();
        let (word, group) = name.split_once('.').map_or((&*name, None), |(word, group)| (word, Some(group)));
        let in_group = |served: &&ResourceType| {
            group.is_none_or(|group| {
                group == served.group || group.split_once('.') == Some((&*served.version, &*served.group))
            })
        };
        let mut candidates = self.served.iter().filter(in_group);
        let by_full_name = candidates
            .clone()
            .find(|served| served.plural == word || served.singular == word || served.kind.eq_ignore_ascii_case(word));
        by_full_name.or_else(|| candidates.find(|served| served.short_names.iter().any(|short| short == word)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn discovery() -> Discovery {
        let resource = |plural: &str, kind: &str, short: &str| json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced", "shortNames": [short]});
        let core =
            json!({"items": [{"versions": [{"version": "v1", "resources": [resource("events", "Event", "ev")]}]}]});
        let groups = json!({"items": [
            {"metadata": {"name": "x.io"}, "versions": [
                {"version": "v2", "resources": [resource("events", "Event", "xe")]},
                {"version": "v1", "resources": [resource("events", "Event", "xe"), resource("olds", "Old", "o")]},
            ]},
            {"metadata": {"name": "dead.io"}, "versions": [{"version": "v1", "freshness": "Stale"}]},
        ]});
        Discovery::from_aggregated([core, groups].map(|list| serde_json::from_value(list).unwrap()))
    }

    #[test]
    fn a_kind_missing_from_the_preferred_version_is_kept_and_a_dead_api_is_named() {
        let discovery = discovery();
        let types: Vec<_> = discovery.types().map(|found| format!("{} {}", found.id(), found.version)).collect();
        assert_eq!(types, ["events v1", "events.x.io v2", "olds.x.io v1"]);
        assert_eq!(discovery.down, [("dead.io".to_owned(), "v1".to_owned())]);
    }

    #[test]
    fn names_resolve_as_in_kubectl() {
        let discovery = discovery();
        let resolve = |name| discovery.resolve(name).map(ResourceType::id).unwrap_or_default();
        assert_eq!(["events", " Event", "ev"].map(resolve), ["events"; 3]);
        assert_eq!(["xe", "event.x.io", "events.v1.x.io"].map(resolve), ["events.x.io"; 3]);
        assert_eq!(resolve("events.y.io"), "");
    }

    #[test]
    fn an_unaggregated_list_gives_the_same_facts() {
        let entry =
            |name: &str| json!({"name": name, "kind": "Pod", "namespaced": true, "singularName": "", "verbs": []});
        let list = json!({"groupVersion": "v1", "resources": [entry("pods"), entry("pods/status")]});
        let types = from_resource_list("", "v1", &serde_json::from_value(list).unwrap());
        assert!(matches!(&types[..], [pods] if pods.id() == "pods" && pods.has_status));
    }
}
