//! Removes an installation, and nothing that holds stored data or that another installation needs.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::manifest::{Manifest, crds, custom_resources, mover_scc, shipped};
use super::server::{self, APP_NAME};
use super::stop::{await_pods_gone, empty_if_not_served, refuse_while_running, remove_run_finalizers};
use super::tenants::Tenants;
use crate::api::labels;
use crate::cluster::{Cluster, ListOptions, ResourceType};
use crate::platform::openshift::Scc;
use crate::wait::{Wait, poll};

/// What an uninstall will do, decided before anything is deleted.
pub(crate) struct Removal {
    namespace: String,
    /// The objects of `manifests/` that exist.
    installed: Vec<Manifest>,
    tenants: Tenants,
    /// The namespace and the CRDs, as far as they exist and are to be deleted.
    deleted_last: Vec<Manifest>,
    pub keeps_namespace: Option<String>,
    pub keeps_crds: Option<String>,
}

impl Removal {
    pub async fn plan(cluster: &Cluster, namespace: &str) -> Result<Self> {
        if let Some(deployment) = server::deployment(cluster, namespace).await? {
            server::refuse_if_managed_by_helm(&deployment, "uninstall")?;
        }
        refuse_while_running(cluster, namespace).await?;
        let (mut installed, mut deleted_last, mut keeps_namespace) = (Vec::new(), Vec::new(), None);
        let scc = Scc::is_served(cluster).await?.then(|| mover_scc(namespace)).transpose()?;
        for object in scc.into_iter().chain(shipped(namespace)?) {
            let live = object.api(cluster).get(object.name()).await?;
            installed.extend(live.filter(|live| live.labels().contains_key(labels::COMPONENT)).map(|_| object));
        }
        // The namespace goes before the CRDs, since its deletion stalls while discovery lists a kind that is gone.
        if let Some(live) = cluster.api_all::<Namespace>().get(namespace).await? {
            keeps_namespace = why_keep_namespace(cluster, &live).await?;
            deleted_last.extend(keeps_namespace.is_none().then_some(Manifest::Namespace(live)));
        }
        let tenants = Tenants::find(cluster, namespace).await?;
        let keeps_crds = why_keep_crds(cluster, namespace, &tenants).await?;
        for crd in crds().into_iter().filter(|_| keeps_crds.is_none()) {
            deleted_last.extend(crd.api(cluster).get(crd.name()).await?.map(|_| crd));
        }
        Ok(Self { namespace: namespace.to_owned(), installed, tenants, deleted_last, keeps_namespace, keeps_crds })
    }

    pub fn is_empty(&self) -> bool {
        self.installed.is_empty() && self.deleted_last.is_empty() && self.tenant_count() == 0
    }

    /// How many other namespaces lose their Ark objects.
    pub fn tenant_count(&self) -> usize {
        self.tenants.namespaces.len()
    }

    /// Deletes, and tells `report` of each object that is gone.
    pub async fn execute(&self, cluster: &Cluster, limit: Duration, report: impl Fn(&Manifest)) -> Result<()> {
        let namespace = &self.namespace;
        // In reverse, the Deployment goes first. A server that still ran would put its finalizers back.
        for object in self.installed.iter().rev() {
            object.api(cluster).delete(object.name()).await?;
            if matches!(object, Manifest::Deployment(_)) {
                await_pods_gone(cluster, namespace, &server::selector()).await?;
            }
            report(object);
        }
        self.tenants.remove(cluster).await?;
        remove_run_finalizers(cluster, namespace).await?;
        if self.keeps_namespace.is_some() {
            for resource in custom_resources() {
                cluster.dynamic_api(resource, namespace).delete_all("").await?;
            }
            cluster.api::<Job>(namespace).delete_all(labels::COMPONENT).await?;
            cluster.api::<Lease>(namespace).delete_all(labels::COMPONENT).await?;
        }
        for object in &self.deleted_last {
            delete_and_wait(cluster, object, limit).await?;
            report(object);
        }
        Ok(())
    }
}

async fn why_keep_namespace(cluster: &Cluster, live: &Namespace) -> Result<Option<String>> {
    if live.labels().get(APP_NAME).is_none_or(|app| app != "ark") {
        return Ok(Some("Ark did not create it".to_owned()));
    }
    let pvcs = cluster.api::<PersistentVolumeClaim>(&live.name_any()).list("").await?;
    Ok(pvcs.first().map(|pvc| format!("its PVC {} may hold backups", pvc.name_any())))
}

async fn why_keep_crds(cluster: &Cluster, namespace: &str, tenants: &Tenants) -> Result<Option<String>> {
    let servers = (ResourceType::of::<Deployment>(true), server::selector());
    for (resource, label_selector) in [servers].into_iter().chain(custom_resources().map(|it| (it, String::new()))) {
        let field_selector = format!("metadata.namespace!={namespace}");
        let elsewhere = ListOptions { label_selector, field_selector, ..ListOptions::default() };
        let found =
            empty_if_not_served(cluster.dynamic_api(resource, "").list_map(elsewhere, |it| it.namespace()).await)?;
        if let Some(other) = found.iter().find(|other| !tenants.namespaces.contains(*other)) {
            return Ok(Some(format!("namespace {other} uses them too")));
        }
    }
    Ok(None)
}

async fn delete_and_wait(cluster: &Cluster, object: &Manifest, limit: Duration) -> Result<()> {
    let api = object.api(cluster);
    api.delete(object.name()).await?;
    poll(&format!("{object} to go"), limit, &CancellationToken::new(), || async {
        let live = api.get(object.name()).await?;
        Ok(live.map_or(Wait::Done(()), |_| Wait::Not("it is still being deleted; run this again".to_owned())))
    })
    .await
}
