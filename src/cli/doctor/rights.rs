//! Whether each service account has the rights that `manifests/rbac.yaml` gives it.
//!
//! The API server's authorizer is asked, and no role is read, so rights count however they were granted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use super::installation::{Installation, MOVER, RUN, UPKEEP};
use super::{Finding, some_of};
use crate::api;
use crate::cluster::{ResourceType, WriteOptions};
use crate::install::Plan;
use crate::json::text;

const PARALLEL_REVIEWS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
struct Right {
    verb: String,
    group: String,
    /// With its subresource, if any, as in a rule.
    resource: String,
    everywhere: bool,
}

pub(super) async fn check(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation { cluster, namespace, reinstall, .. } = installation;
    let shipped = Plan { namespace: namespace.clone(), ..Plan::default() }.objects()?;
    let (mut findings, mut sound) = (Vec::new(), Vec::new());
    for (shipped_name, rights) in rights_by_account(&shipped) {
        let name = account_in_use(installation, &shipped_name).unwrap_or(&shipped_name);
        let fix = match name == shipped_name {
            true => format!("run {reinstall}, which puts Ark's accounts, roles and bindings back"),
            false => format!("give {name} the roles that manifests/rbac.yaml gives {shipped_name}"),
        };
        let account = cluster.get(&ResourceType::of::<ServiceAccount>(true), namespace, name).await;
        if account.with_context(|| format!("cannot read the account {name}"))?.is_none() {
            findings.push(Finding::failed(format!("the account {name} does not exist"), fix));
            continue;
        }
        let reviews: Vec<_> = rights.into_iter().map(|right| refused(installation, name, right)).collect();
        let lacking: Vec<_> = stream::iter(reviews).buffered(PARALLEL_REVIEWS).try_collect().await?;
        match spell(lacking.into_iter().flatten()).as_slice() {
            [] => sound.push(name.to_owned()),
            lacking => findings.push(Finding::failed(format!("{name} may not {}", some_of(lacking, "; ")), fix)),
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok(format!("{} have the rights that they need", sound.join(", "))));
    }
    Ok(findings)
}

/// An edited Deployment or template may name another account in place of a shipped one.
fn account_in_use<'a>(installation: &'a Installation, shipped: &str) -> Option<&'a str> {
    let workload = match shipped {
        "ark-server" => &installation.deployment,
        "ark-runner" => installation.job(RUN)?,
        "ark-store" => installation.job(UPKEEP)?,
        "ark-mover" => installation.job(MOVER)?,
        _ => return None,
    };
    Some(workload["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap_or("default"))
}

/// Gives the right back if the account lacks it.
async fn refused(installation: &Installation, account: &str, right: Right) -> Result<Option<Right>> {
    let namespace = installation.namespace.as_str();
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((&right.resource, ""));
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:{namespace}:{account}"),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
        "resourceAttributes": {
            "verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource,
            "namespace": if right.everywhere { "" } else { namespace },
        },
    }});
    let reviews = ResourceType::of::<SubjectAccessReview>(false);
    let answer = installation.cluster.create(&reviews, "", &review, WriteOptions::default()).await?;
    Ok((answer["status"]["allowed"] != true).then_some(right))
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn rights_by_account(objects: &[Value]) -> BTreeMap<String, Vec<Right>> {
    let cluster_admin = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let mut accounts = BTreeMap::<String, Vec<Right>>::new();
    for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
        let named = &binding["roleRef"];
        let role =
            objects.iter().find(|role| role["kind"] == named["kind"] && role["metadata"]["name"] == named["name"]);
        let rules = role.map_or(&cluster_admin, |role| &role["rules"]).as_array().into_iter().flatten();
        let account = text(binding, "subjects/0/name").to_owned();
        let everywhere = binding["kind"] == "ClusterRoleBinding";
        accounts.entry(account).or_default().extend(rules.flat_map(|rule| rights_of(rule, everywhere)));
    }
    accounts
}

fn rights_of(rule: &Value, everywhere: bool) -> Vec<Right> {
    let mut rights = Vec::new();
    for group in strings(&rule["apiGroups"]) {
        // A role that lists Ark's types one by one is as good as the wildcard.
        let resources = match strings(&rule["resources"]).map(str::to_owned).collect::<Vec<_>>() {
            all if group == api::GROUP && all == ["*"] => own_resources(),
            named => named,
        };
        for resource in resources {
            let applies = |verb: &&str| !resource.ends_with("/status") || ["get", "update", "patch"].contains(verb);
            let verbs = strings(&rule["verbs"]).filter(applies);
            rights.extend(verbs.map(|verb| Right {
                verb: verb.to_owned(),
                group: group.to_owned(),
                resource: resource.clone(),
                everywhere,
            }));
        }
    }
    rights
}

fn own_resources() -> Vec<String> {
    let plurals = api::crds().into_iter().map(|crd| crd.spec.names.plural);
    plurals.flat_map(|plural| [format!("{plural}/status"), plural]).collect()
}

/// Such as `create, delete jobs`, one entry for each resource.
fn spell(rights: impl Iterator<Item = Right>) -> Vec<String> {
    let mut verbs = BTreeMap::<_, BTreeSet<String>>::new();
    for right in rights {
        verbs.entry((right.resource, right.everywhere)).or_default().insert(right.verb);
    }
    let entry = |((resource, everywhere), verbs): ((String, bool), BTreeSet<String>)| {
        let verbs = Vec::from_iter(verbs).join(", ");
        match (resource.as_str(), everywhere) {
            ("*", true) => "act as cluster-admin".to_owned(),
            (_, true) => format!("{verbs} {resource} in all namespaces"),
            (_, false) => format!("{verbs} {resource}"),
        }
    };
    verbs.into_iter().map(entry).collect()
}
