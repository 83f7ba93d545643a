//! Tenants: notes which namespace each stands for, and keeps a copy there for its users to read.

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::core::{DeserializeGuard, PartialObjectMeta};

use super::context::Context;
use crate::api::{self, Tenant, condition::READY, labels};
use crate::cluster::Patch;

/// The UID of a namespace, unless it is gone or going.
pub(super) async fn namespace_uid(cx: &Context, name: &str) -> Result<Option<String>> {
    let namespace = cx.cluster.api_all::<PartialObjectMeta<Namespace>>().get(name).await?;
    Ok(namespace.filter(|it| it.metadata.deletion_timestamp.is_none()).and_then(|it| it.uid()))
}

pub(super) async fn reconcile(cx: &mut Context, name: &str) -> Result<()> {
    let read = cx.cluster.api::<DeserializeGuard<Tenant>>(&cx.namespace).get(name).await?;
    let Some(tenant) = read.and_then(|tenant| tenant.0.ok()) else {
        cx.set_tenant(name, None);
        return remove_copy(cx, name).await;
    };
    let uid = namespace_uid(cx, name).await?;
    let (reason, message) = match uid {
        _ if name == cx.namespace => ("ArksNamespace", "Ark's own namespace cannot be a tenant's".to_owned()),
        None => ("NamespaceNotFound", format!("there is no namespace {name}; it is enabled once it exists")),
        _ if cx.is_served_by_another(name) => (
            "OtherInstallation",
            format!("another installation of Ark is in namespace {name}, or has enabled it; disable it there first"),
        ),
        Some(_) => (ENABLED, String::new()),
    };

    let mut wanted = tenant.clone();
    let status = wanted.status.get_or_insert_default();
    status.namespace_uid = uid.unwrap_or_default();
    api::set_condition(&mut status.conditions, READY, reason == ENABLED, reason, &message);
    status.conditions.iter_mut().for_each(|condition| condition.observed_generation = tenant.metadata.generation);
    // The copy comes first, since a user's `ark` looks for it as soon as the admin's has returned.
    if reason == ENABLED {
        write_copy(cx, &wanted).await?;
    } else {
        remove_copy(cx, name).await?;
    }
    let tenants = cx.cluster.api(&cx.namespace);
    let tenant = tenants.patch_with(&tenant, Patch::STATUS.if_unchanged(), |it| it.status = wanted.status).await?;
    cx.set_tenant(name, Some(tenant));
    Ok(())
}

const ENABLED: &str = "Enabled";

async fn write_copy(cx: &Context, tenant: &Tenant) -> Result<()> {
    let name = tenant.name_any();
    let copies = cx.cluster.api::<Tenant>(&name);
    let copy = match copies.get(&name).await? {
        Some(copy) => copies.patch(&copy, |copy| copy.spec = tenant.spec.clone()).await?,
        None => {
            let mut copy = Tenant::new(&name, tenant.spec.clone());
            *copy.labels_mut() = labels::map([(labels::COMPONENT, "tenant")]);
            *copy.annotations_mut() = labels::map([(labels::COPY, &cx.copy_reference(&name))]);
            copies.create(&copy).await?
        }
    };
    copies.patch_with(&copy, Patch::STATUS, |copy| copy.status.clone_from(&tenant.status)).await?;
    Ok(())
}

async fn remove_copy(cx: &Context, name: &str) -> Result<()> {
    let copies = cx.cluster.api::<PartialObjectMeta<Tenant>>(name);
    let copy = copies.get(name).await?;
    if copy.is_some_and(|copy| copy.annotations().get(labels::COPY) == Some(&cx.copy_reference(name))) {
        copies.delete(name).await?;
    }
    Ok(())
}
