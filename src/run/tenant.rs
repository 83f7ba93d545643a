//! Gives a run that has an [`Owner`] the rights of that tenant, and no more.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    core::v1::Namespace,
    rbac::v1::{ClusterRole, PolicyRule, RoleBinding, RoleRef, Subject},
};
use kube::{ResourceExt, api::ObjectMeta};
use tokio_util::sync::CancellationToken;

use super::context::{Env, Tenancy};
use crate::{
    api::{Tenant, labels},
    cluster::Cluster,
    tenant::{self, Owner},
    wait::{Wait, poll},
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// How long the authorizer's cache may lag behind a new RoleBinding.
const AUTHORIZER_LAG: Duration = Duration::from_secs(30);

/// `env` for a run of `owner`, whose object is in Ark's `namespace`. On an error the run must not start.
pub(super) async fn enter(env: &Env, namespace: &str, owner: Owner, included_namespaces: &[String]) -> Result<Env> {
    check_namespaces(&owner, namespace, included_namespaces)?;
    let name = &owner.namespace;
    let workloads = impersonate(env, &owner)?;
    let tenant = env.ark.api::<Tenant>(namespace).get(name).await?.with_context(|| {
        format!("namespace {name} is not enabled as a tenant; an admin can run `ark tenant enable {name}`")
    })?;
    ensure!(is_alive(&env.ark, &owner).await?, "namespace {name} has been deleted since this was asked for");
    bind(&env.ark, &workloads, &tenant, name).await?;
    Ok(Env { workloads, tenant: Some(Arc::new(Tenancy { owner, tenant })), ..env.clone() })
}

/// The client for the post hooks that a dead run of `owner` left pending, or `None` if its namespace is gone.
///
/// Nothing may stay frozen, so the Tenant need not exist any more. Its RoleBinding then serves as it is.
pub(crate) async fn for_post_hooks(env: &Env, namespace: &str, owner: &Owner) -> Result<Option<Cluster>> {
    let workloads = impersonate(env, owner)?;
    if !is_alive(&env.ark, owner).await? {
        return Ok(None);
    }
    if let Ok(Some(tenant)) = env.ark.api::<Tenant>(namespace).get(&owner.namespace).await
        && let Err(error) = bind(&env.ark, &workloads, &tenant, &owner.namespace).await
    {
        tracing::warn!("{error:#}");
    }
    Ok(Some(workloads))
}

/// Gives the user of `tenant` its role in `namespace`, and returns once `workloads`, which is that user, has it.
pub(crate) async fn bind(ark: &Cluster, workloads: &Cluster, tenant: &Tenant, namespace: &str) -> Result<()> {
    let (name, role) = (tenant.name_any(), tenant.spec.cluster_role());
    let advice = format!("an admin can create it, or change spec.clusterRole of Tenant {name}");
    let found = ark.api_all::<ClusterRole>().get(role).await?;
    let rules = found.with_context(|| format!("ClusterRole {role} does not exist; {advice}"))?.rules;
    let right = one_right(&rules.unwrap_or_default(), namespace)
        .with_context(|| format!("ClusterRole {role} allows nothing; an admin can give it rules"))?;

    let (bindings, wanted) = (ark.api::<RoleBinding>(namespace), role_binding(&name, role));
    let mut live = bindings.get(tenant::ROLE_BINDING).await?;
    // The role of a binding cannot be changed.
    if live.as_ref().is_some_and(|live| live.role_ref != wanted.role_ref) {
        bindings.delete_and_wait(tenant::ROLE_BINDING).await?;
        live = None;
    }
    let live = match live {
        Some(live) => live,
        None => bindings.get_or_create(&wanted).await?,
    };
    ensure!(live.role_ref == wanted.role_ref, "something else writes RoleBinding {namespace}/{}", live.name_any());
    let repair = |live: &mut RoleBinding| {
        live.subjects.clone_from(&wanted.subjects);
        live.labels_mut().extend(wanted.labels().clone());
    };
    bindings.patch(&live, repair).await?;

    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(right), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let reviews = workloads.api_all::<SelfSubjectAccessReview>();
    let awaited = format!("RoleBinding {namespace}/{} to take effect", tenant::ROLE_BINDING);
    let look = || async {
        let is_allowed = reviews.create(&review).await?.status.is_some_and(|status| status.allowed);
        Ok(if is_allowed { Wait::Done(()) } else { Wait::Not("the API server still refuses its user".to_owned()) })
    };
    poll(&awaited, AUTHORIZER_LAG, &CancellationToken::new(), look).await
}

fn impersonate(env: &Env, owner: &Owner) -> Result<Cluster> {
    env.ark.impersonating(&tenant::user(&owner.namespace)).context("cannot act for a tenant")
}

/// Whether the namespace is still the one that `owner` stands for.
async fn is_alive(ark: &Cluster, owner: &Owner) -> Result<bool> {
    let live = ark.api_all::<Namespace>().get(&owner.namespace).await?;
    Ok(live.is_some_and(|live| live.uid().as_ref() == Some(&owner.uid) && live.metadata.deletion_timestamp.is_none()))
}

fn check_namespaces(owner: &Owner, ark_namespace: &str, included: &[String]) -> Result<()> {
    let name = &owner.namespace;
    ensure!(name != ark_namespace, "namespace {name} is Ark's own, and cannot be a tenant");
    ensure!(
        matches!(included, [only] if only == name),
        "includedNamespaces: it must name the tenant's namespace {name}, and no other"
    );
    Ok(())
}

fn role_binding(tenant_name: &str, role: &str) -> RoleBinding {
    let (name, labels) = (Some(tenant::ROLE_BINDING.to_owned()), Some(labels::map([(labels::COMPONENT, "tenant")])));
    let user = Subject { kind: "User".to_owned(), name: tenant::user(tenant_name), ..Subject::default() };
    RoleBinding {
        metadata: ObjectMeta { name, labels, ..ObjectMeta::default() },
        role_ref: RoleRef { api_group: RBAC.to_owned(), kind: "ClusterRole".to_owned(), name: role.to_owned() },
        subjects: Some(vec![Subject { api_group: Some(RBAC.to_owned()), ..user }]),
    }
}

/// Something that the rules allow, by which to tell that their binding has taken effect.
fn one_right(rules: &[PolicyRule], namespace: &str) -> Option<ResourceAttributes> {
    rules.iter().find_map(|rule| {
        Some(ResourceAttributes {
            namespace: Some(namespace.to_owned()),
            verb: Some(rule.verbs.first()?.clone()),
            group: Some(rule.api_groups.as_ref()?.first()?.clone()),
            resource: Some(rule.resources.as_ref()?.first()?.clone()),
            name: rule.resource_names.iter().flatten().next().cloned(),
            ..ResourceAttributes::default()
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json;

    #[test]
    fn a_tenants_run_names_its_own_namespace_alone() {
        let owner = Owner { namespace: "shop".to_owned(), uid: "1".to_owned() };
        let passes = |ark: &str, included: &str| {
            let included: Vec<_> = included.split_whitespace().map(str::to_owned).collect();
            check_namespaces(&owner, ark, &included).is_ok()
        };
        assert!(passes("ark", "shop"));
        assert!(!passes("shop", "shop"));
        for included in ["", "*", "shop*", "mail", "shop mail"] {
            assert!(!passes("ark", included), "{included:?}");
        }
    }

    #[test]
    fn a_binding_is_awaited_by_a_right_that_its_role_gives() {
        let rules: Vec<PolicyRule> = json::typed(&json!([
            {"nonResourceURLs": ["/healthz"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["a"], "verbs": ["patch"]},
        ]))
        .unwrap();
        assert_eq!(one_right(&rules[..1], "shop"), None);
        assert_eq!(
            serde_json::to_value(one_right(&rules, "shop")).unwrap(),
            json!({"namespace": "shop", "verb": "patch", "group": "", "resource": "secrets", "name": "a"})
        );
    }
}
