//! Resolves the resource names that users type against an archive, which needs no cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use globset::{Glob, GlobMatcher};
use serde_json::Value;

use crate::archive::ItemKey;
use crate::filter::typo_distance;
use crate::json::{list, name, text};
use crate::kinds::is_custom;
use crate::restore::rules::api_versions::successor;

const SHORT_NAMES: [(&str, &str); 24] = [
    ("cj", "cronjobs"),
    ("cm", "configmaps"),
    ("crd", "customresourcedefinitions"),
    ("crds", "customresourcedefinitions"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("ep", "endpoints"),
    ("ev", "events"),
    ("hpa", "horizontalpodautoscalers"),
    ("ing", "ingresses"),
    ("limits", "limitranges"),
    ("netpol", "networkpolicies"),
    ("ns", "namespaces"),
    ("pc", "priorityclasses"),
    ("pdb", "poddisruptionbudgets"),
    ("po", "pods"),
    ("pv", "persistentvolumes"),
    ("pvc", "persistentvolumeclaims"),
    ("quota", "resourcequotas"),
    ("rs", "replicasets"),
    ("sa", "serviceaccounts"),
    ("sc", "storageclasses"),
    ("sts", "statefulsets"),
    ("svc", "services"),
];

/// The types that an archive holds, and the other names that they go by.
#[derive(Debug, Default)]
pub(crate) struct Names {
    resources: BTreeSet<String>,
    aliases: Vec<(String, String)>,
}

impl Names {
    pub(crate) fn new<'a>(resources: impl IntoIterator<Item = &'a str>) -> Self {
        Self { resources: resources.into_iter().map(str::to_owned).collect(), aliases: Vec::new() }
    }

    /// Learns the singular and short names of an archived CRD, which the target may not have yet.
    pub(crate) fn learn(&mut self, crd: &Value) {
        let names = &crd["spec"]["names"];
        for alias in list(names, "shortNames").iter().chain([&names["singular"], &names["kind"]]) {
            self.aliases.push((text(alias, "").to_ascii_lowercase(), name(crd).to_owned()));
        }
    }

    /// The archived type that `typed` names: a plural, singular or short name, with or without its group.
    pub(crate) fn resolve(&self, typed: &str) -> Option<&str> {
        let typed = typed.trim().to_ascii_lowercase();
        let (word, group) = typed.split_once('.').unwrap_or((&typed, ""));
        let short = SHORT_NAMES.iter().find(|(short, _)| *short == word).map(|(_, plural)| *plural);
        let ies = word.strip_suffix('y').map(|stem| format!("{stem}ies"));
        let plurals =
            [Some(word.to_owned()), short.map(str::to_owned), Some(format!("{word}s")), Some(format!("{word}es")), ies];
        let is_named = |resource: &str| {
            let (plural, own_group) = resource.split_once('.').unwrap_or((resource, ""));
            let alias = self.aliases.iter().any(|(alias, owner)| alias == word && owner == resource);
            (alias || plurals.iter().flatten().any(|candidate| candidate == plural))
                && (group.is_empty() || own_group == group || own_group.starts_with(&format!("{group}.")))
        };
        let named = self.resources.iter().filter(|resource| is_named(resource) || is_named(successor(resource)));
        // As with kubectl, Kubernetes' own `services` come before another project's.
        named.min_by_key(|resource| (**resource != typed, is_custom(resource), resource.len())).map(String::as_str)
    }
}

/// A `resource/namespace/name` or `resource/name` glob.
#[derive(Debug)]
pub(crate) struct ItemPattern {
    written: String,
    name: String,
    parts: [GlobMatcher; 3],
}

impl ItemPattern {
    pub(crate) fn new(written: &str, names: &Names) -> Result<Self> {
        let key = parse_key(written)?;
        let resource = names.resolve(&key.resource).unwrap_or(&key.resource);
        let glob = |part: &str| {
            Glob::new(part).map(|glob| glob.compile_matcher()).with_context(|| format!("{written:?} is not a glob"))
        };
        Ok(Self {
            written: written.to_owned(),
            name: key.name.clone(),
            parts: [glob(successor(resource))?, glob(&key.namespace)?, glob(&key.name)?],
        })
    }

    pub(crate) fn matches(&self, key: &ItemKey) -> bool {
        let [resource, namespace, name] = &self.parts;
        resource.is_match(successor(&key.resource)) && namespace.is_match(&key.namespace) && name.is_match(&key.name)
    }

    /// How far an object is from a match, if a typo in its name or a wrong namespace is all that parts them.
    pub(super) fn distance(&self, key: &ItemKey) -> Option<(usize, bool)> {
        let [resource, namespace, _] = &self.parts;
        let typos = resource.is_match(&key.resource).then(|| typo_distance(&self.name, &key.name))??;
        Some((typos, !namespace.is_match(&key.namespace)))
    }

    pub(crate) fn written(&self) -> &str {
        &self.written
    }
}

/// Splits `resource/namespace/name` or `resource/name`.
pub(crate) fn parse_key(written: &str) -> Result<ItemKey> {
    let parts: Vec<_> = written.trim().split('/').collect();
    ensure!(
        matches!(parts.len(), 2 | 3) && !parts.contains(&""),
        "{written:?} names no object: write resource/namespace/name, or resource/name if it has no namespace"
    );
    let namespace = if parts.len() == 3 { parts[1] } else { "" };
    Ok(ItemKey::new(parts[0], namespace, parts[parts.len() - 1]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_resolve_as_kubectl_would_have_them() {
        let mut names =
            Names::new(["services", "services.serving.knative.dev", "deployments.extensions", "mice.zoo.dev"]);
        names.learn(&serde_json::json!({"metadata": {"name": "mice.zoo.dev"}, "spec": {"names": {"kind": "Mouse"}}}));
        for (typed, resource) in [
            ("SVC", Some("services")),
            ("service.serving", Some("services.serving.knative.dev")),
            ("deployments.apps", Some("deployments.extensions")),
            ("mouse", Some("mice.zoo.dev")),
            ("pods", None),
        ] {
            assert_eq!(names.resolve(typed), resource, "{typed}");
        }
    }

    #[test]
    fn a_pattern_without_a_namespace_matches_only_cluster_objects() {
        let names = Names::new(["secrets"]);
        let key = ItemKey::new("secrets", "shop", "db");
        assert!(ItemPattern::new("secret/*/d?", &names).unwrap().matches(&key));
        assert!(!ItemPattern::new("secrets/db", &names).unwrap().matches(&key));
        assert!(ItemPattern::new("secrets", &names).is_err());
    }
}
