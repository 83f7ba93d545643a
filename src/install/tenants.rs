//! What an installation has outside its namespace for tenants: the admission policy, and objects in their namespaces.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::ResourceExt;
use kube::api::{DynamicObject, PartialObjectMeta};

use super::manifest::custom_resources;
use super::stop::empty_if_not_served;
use crate::api::{Tenant, labels};
use crate::cluster::{Cluster, ListOptions, ResourceType};
use crate::tenant::ROLE_BINDING;

/// Clusters before Kubernetes 1.30 do not.
pub(crate) async fn serves_admission_policies(cluster: &Cluster) -> Result<bool> {
    let served = cluster.served_resources("admissionregistration.k8s.io").await?;
    Ok(served.iter().any(|resource| resource == "validatingadmissionpolicies"))
}

/// Whether the policy of `manifests/tenants.yaml` is there, with its binding.
pub(crate) async fn has_admission_policy(cluster: &Cluster, namespace: &str) -> Result<bool> {
    let name = format!("ark-tenants-{namespace}");
    let policy = cluster.api_all::<ValidatingAdmissionPolicy>().get(&name).await?;
    Ok(policy.is_some() && cluster.api_all::<ValidatingAdmissionPolicyBinding>().get(&name).await?.is_some())
}

/// The namespace of the installation that keeps this object in a tenant's namespace.
pub(crate) fn installation_of(object: &impl ResourceExt) -> Option<&str> {
    Some(object.annotations().get(labels::COPY)?.split_once('/')?.0)
}

/// The namespaces that are or were an installation's tenants, and Ark's objects in them.
pub(super) struct Tenants {
    pub namespaces: BTreeSet<String>,
    /// Each type with a namespace that has objects of it.
    objects: Vec<(ResourceType, String)>,
}

impl Tenants {
    pub async fn find(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let enabled = cluster.api::<PartialObjectMeta<Tenant>>(namespace).list_if_served("").await?;
        let mut namespaces: BTreeSet<String> = enabled.iter().map(ResourceExt::name_any).collect();
        let (mut objects, mut taken) = (Vec::new(), BTreeSet::from([namespace.to_owned()]));
        for resource in custom_resources() {
            let field_selector = format!("metadata.namespace!={namespace}");
            let elsewhere = ListOptions { field_selector, ..ListOptions::default() };
            let pick = |object: DynamicObject| Some((object.namespace()?, installation_of(&object) == Some(namespace)));
            let found = cluster.dynamic_api(resource.clone(), "").list_map(elsewhere, pick).await;
            for (home, is_ours) in BTreeSet::from_iter(empty_if_not_served(found)?) {
                if is_ours {
                    namespaces.insert(home.clone());
                } else if matches!(resource.kind.as_str(), "Tenant" | "BackupStorageLocation") {
                    // It is another installation's tenant, or its home.
                    taken.insert(home.clone());
                }
                objects.push((resource.clone(), home));
            }
        }
        namespaces.retain(|name| !taken.contains(name));
        objects.retain(|(_, home)| namespaces.contains(home));
        objects.dedup();
        Ok(Self { namespaces, objects })
    }

    /// Only for when the server has stopped: it would put the copies back.
    pub async fn remove(&self, cluster: &Cluster) -> Result<()> {
        // The bindings go first, since a second try finds their namespaces by the objects.
        for namespace in &self.namespaces {
            cluster.api::<RoleBinding>(namespace).delete(ROLE_BINDING).await?;
        }
        for (resource, namespace) in &self.objects {
            cluster.dynamic_api(resource.clone(), namespace).delete_all("").await?;
        }
        Ok(())
    }
}
