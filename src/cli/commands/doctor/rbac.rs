//! Whether each service account has the permissions that `manifests/rbac.yaml` gives it.
//!
//! The API server's authorizer is asked, and no role is read, so permissions count however they were granted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;

use super::finding::{Finding, some_of};
use super::installation::{Installation, MAINTENANCE, MOVER, RUN, job_pod};
use crate::api;
use crate::cli::objects::server::server_pod;
use crate::install::{Manifest, Plan, has_admission_policy};

const PARALLEL_REVIEWS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
struct Permission {
    verb: String,
    group: String,
    /// With its subresource, if any, as in a rule.
    resource: String,
    everywhere: bool,
}

pub(super) async fn check(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation { cluster, namespace, reinstall, .. } = installation;
    let shipped = Plan { namespace: namespace.clone(), ..Plan::default() }.objects()?;
    let (mut findings, mut complete) = (Vec::new(), Vec::new());
    for (shipped_name, permissions) in permissions_by_account(&shipped) {
        let name = account_in_use(installation, &shipped_name).unwrap_or(&shipped_name);
        let fix = match name == shipped_name {
            true => format!("run {reinstall}, which puts Ark's accounts, roles and bindings back"),
            false => format!("give {name} the roles that manifests/rbac.yaml gives {shipped_name}"),
        };
        if cluster.api::<ServiceAccount>(namespace).get(name).await?.is_none() {
            findings.push(Finding::failed(format!("the account {name} does not exist"), fix));
            continue;
        }
        let reviews: Vec<_> =
            permissions.into_iter().map(|permission| refused(installation, name, permission)).collect();
        let lacking: Vec<_> = stream::iter(reviews).buffered(PARALLEL_REVIEWS).try_collect().await?;
        match describe(lacking.into_iter().flatten()).as_slice() {
            [] => complete.push(name.to_owned()),
            lacking => findings.push(Finding::failed(format!("{name} may not {}", some_of(lacking, "; ")), fix)),
        }
    }
    let tenants = cluster.api::<PartialObjectMeta<api::Tenant>>(namespace).list_if_served("").await?;
    if !tenants.is_empty() && !has_admission_policy(cluster, namespace).await? {
        let message = "the admission policy is missing, so whoever may create a tenant's Backup can read its Secrets";
        findings.push(Finding::failed(message, format!("run {reinstall}, on Kubernetes 1.30 or later")));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(format!("{} have the permissions that they need", complete.join(", "))));
    }
    Ok(findings)
}

/// An edited Deployment or template may name another account in place of a shipped one.
fn account_in_use<'a>(installation: &'a Installation, shipped: &str) -> Option<&'a str> {
    let pod = match shipped {
        "ark-server" => server_pod(&installation.deployment),
        "ark-runner" => job_pod(installation.job(RUN)?),
        "ark-store" => job_pod(installation.job(MAINTENANCE)?),
        "ark-mover" => job_pod(installation.job(MOVER)?),
        _ => None,
    };
    Some(pod?.service_account_name.as_deref().unwrap_or("default"))
}

/// Gives the permission back if the account lacks it.
async fn refused(installation: &Installation, account: &str, permission: Permission) -> Result<Option<Permission>> {
    let namespace = installation.namespace.as_str();
    let (resource, subresource) = permission.resource.split_once('/').unwrap_or((&permission.resource, ""));
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{account}")),
        groups: Some(groups.map(str::to_owned).into()),
        resource_attributes: Some(ResourceAttributes {
            verb: Some(permission.verb.clone()),
            group: Some(permission.group.clone()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: (!permission.everywhere).then(|| namespace.to_owned()),
            ..ResourceAttributes::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let review = installation.cluster.api_all().create(&SubjectAccessReview { spec, ..Default::default() }).await?;
    Ok((!review.status.is_some_and(|status| status.allowed)).then_some(permission))
}

fn permissions_by_account(manifests: &[Manifest]) -> BTreeMap<String, Vec<Permission>> {
    let roles = manifests.iter().filter_map(|manifest| match manifest {
        Manifest::Role(role) => Some((("Role", role.name_any()), &role.rules)),
        Manifest::ClusterRole(role) => Some((("ClusterRole", role.name_any()), &role.rules)),
        _ => None,
    });
    let rules: BTreeMap<_, _> = roles.collect();
    // The one role that Ark binds without shipping it.
    let all = Some(vec!["*".to_owned()]);
    let cluster_admin = Some(vec![PolicyRule {
        api_groups: all.clone(),
        resources: all,
        verbs: vec!["*".into()],
        ..Default::default()
    }]);

    let mut accounts = BTreeMap::<String, Vec<Permission>>::new();
    for manifest in manifests {
        let (subjects, role, everywhere) = match manifest {
            Manifest::RoleBinding(binding) => (&binding.subjects, &binding.role_ref, false),
            Manifest::ClusterRoleBinding(binding) => (&binding.subjects, &binding.role_ref, true),
            _ => continue,
        };
        let rules = rules.get(&(role.kind.as_str(), role.name.clone())).copied().unwrap_or(&cluster_admin);
        for subject in subjects.iter().flatten() {
            let granted = rules.iter().flatten().flat_map(|rule| permissions_of(rule, everywhere));
            accounts.entry(subject.name.clone()).or_default().extend(granted);
        }
    }
    accounts
}

fn permissions_of(rule: &PolicyRule, everywhere: bool) -> Vec<Permission> {
    let mut permissions = Vec::new();
    for group in rule.api_groups.iter().flatten() {
        // A role that lists Ark's types one by one is as good as the wildcard.
        let resources = match rule.resources.clone().unwrap_or_default() {
            all if group == api::GROUP && all == ["*"] => own_resources(),
            named => named,
        };
        for resource in resources {
            let applies = |verb: &&str| !resource.ends_with("/status") || ["get", "update", "patch"].contains(verb);
            let verbs = rule.verbs.iter().map(String::as_str).filter(applies);
            permissions.extend(verbs.map(|verb| Permission {
                verb: verb.to_owned(),
                group: group.to_owned(),
                resource: resource.clone(),
                everywhere,
            }));
        }
    }
    permissions
}

fn own_resources() -> Vec<String> {
    let plurals = api::crds().into_iter().map(|crd| crd.spec.names.plural);
    plurals.flat_map(|plural| [format!("{plural}/status"), plural]).collect()
}

/// Such as `create, delete jobs`, one entry for each resource.
fn describe(permissions: impl Iterator<Item = Permission>) -> Vec<String> {
    let mut verbs = BTreeMap::<_, BTreeSet<String>>::new();
    for permission in permissions {
        verbs.entry((permission.resource, permission.everywhere)).or_default().insert(permission.verb);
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
