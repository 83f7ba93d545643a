//! One object of an installation, of any of the kinds that Ark installs.

use std::fmt;

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use kube::api::{DynamicObject, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{self, BackupStorageLocation, DEFAULT_NAMESPACE, VolumeSnapshotLocation};
use crate::cluster::{Api, Cluster, ResourceType};
use crate::platform::openshift::Scc;

const FILES: [&str; 4] = [
    include_str!("../../manifests/namespace.yaml"),
    include_str!("../../manifests/rbac.yaml"),
    include_str!("../../manifests/tenants.yaml"),
    include_str!("../../manifests/deployment.yaml"),
];
const MOVER_SCC: &str = include_str!("../../manifests/openshift/scc.yaml");

/// It has no `Debug`: it may be a Secret. The first kinds are read from `manifests/`, and the others are built in code.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Manifest {
    Namespace(Namespace),
    ServiceAccount(ServiceAccount),
    Role(Role),
    RoleBinding(RoleBinding),
    ClusterRole(ClusterRole),
    ClusterRoleBinding(ClusterRoleBinding),
    Policy(Box<ValidatingAdmissionPolicy>),
    PolicyBinding(Box<ValidatingAdmissionPolicyBinding>),
    Deployment(Box<Deployment>),
    #[serde(skip_deserializing)]
    Scc(Box<Scc>),
    #[serde(skip_deserializing)]
    Crd(Box<CustomResourceDefinition>),
    #[serde(skip_deserializing)]
    Secret(Secret),
    #[serde(skip_deserializing)]
    Location(Box<BackupStorageLocation>),
    #[serde(skip_deserializing)]
    SnapshotLocation(Box<VolumeSnapshotLocation>),
}

impl Manifest {
    fn identity(&self) -> (ResourceType, &ObjectMeta) {
        fn of<K: Resource<DynamicType = ()>>(object: &K) -> (ResourceType, &ObjectMeta) {
            (ResourceType::of::<K>(object.meta().namespace.is_some()), object.meta())
        }
        match self {
            Self::Namespace(object) => of(object),
            Self::ServiceAccount(object) => of(object),
            Self::Role(object) => of(object),
            Self::RoleBinding(object) => of(object),
            Self::ClusterRole(object) => of(object),
            Self::ClusterRoleBinding(object) => of(object),
            Self::Policy(object) => of(&**object),
            Self::PolicyBinding(object) => of(&**object),
            Self::Deployment(object) => of(&**object),
            Self::Scc(object) => of(&**object),
            Self::Crd(object) => of(&**object),
            Self::Secret(object) => of(object),
            Self::Location(object) => of(&**object),
            Self::SnapshotLocation(object) => of(&**object),
        }
    }

    pub(super) fn name(&self) -> &str {
        self.identity().1.name.as_deref().unwrap_or_default()
    }

    /// For requests that are the same for every kind.
    pub(super) fn api(&self, cluster: &Cluster) -> Api<DynamicObject> {
        let (resource, metadata) = self.identity();
        cluster.dynamic_api(resource, metadata.namespace.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.identity().0.kind, self.name())
    }
}

pub(crate) fn crds() -> Vec<Manifest> {
    api::crds().into_iter().map(|crd| Manifest::Crd(Box::new(crd))).collect()
}

pub(super) fn custom_resources() -> impl Iterator<Item = ResourceType> {
    api::crds().into_iter().map(|crd| ResourceType::from_kind(&format!("{}/v1", api::GROUP), &crd.spec.names.kind))
}

/// The objects of `manifests/`, moved to `namespace`, in the order of creation.
pub(super) fn shipped(namespace: &str) -> Result<Vec<Manifest>> {
    let read = |file| -> Result<Vec<Manifest>> {
        let mut documents = Value::Array(serde_saphyr::from_multiple(file)?);
        replace_namespace(&mut documents, namespace);
        Ok(serde_json::from_value(documents)?)
    };
    let files: Result<Vec<_>> = FILES.into_iter().map(read).collect();
    Ok(files.context("a built-in manifest is not valid")?.concat())
}

/// What only OpenShift needs.
pub(super) fn mover_scc(namespace: &str) -> Result<Manifest> {
    let mut document = serde_saphyr::from_str(MOVER_SCC).context("the built-in SCC is not valid")?;
    replace_namespace(&mut document, namespace);
    Ok(Manifest::Scc(serde_json::from_value(document)?))
}

/// The namespace is also in the subjects of bindings, and at the end of cluster-scoped names.
fn replace_namespace(value: &mut Value, namespace: &str) {
    match value {
        Value::String(text) => *text = text.replace(DEFAULT_NAMESPACE, namespace),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_namespace(item, namespace)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_namespace(field, namespace)),
        _ => {}
    }
}

/// The keys of each object are in alphabetical order, as `kubectl` prints them.
pub(crate) fn to_yaml(objects: &[Manifest]) -> Result<String> {
    let document = |object| Ok(format!("---\n{}", serde_saphyr::to_string(&serde_json::to_value(object)?)?));
    objects.iter().map(document).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_crds_are_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/crds.yaml");
        let wanted = format!("# Generated from src/api by `make generate`.\n{}", to_yaml(&crds()).unwrap());
        if std::env::var_os("ARK_GENERATE").is_some() {
            std::fs::write(path, &wanted).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == wanted, "manifests/crds.yaml is stale; run `make generate`");
    }

    #[test]
    fn two_installations_share_no_object() {
        let paths = |namespace: &str| {
            let objects = shipped(namespace).unwrap();
            assert!(!to_yaml(&objects).unwrap().contains(DEFAULT_NAMESPACE));
            Vec::from_iter(objects.iter().map(|object| object.identity().0.path(namespace, object.name())))
        };
        let (first, second) = (paths("one"), paths("2"));
        assert!(first.len() > 10 && first.iter().all(|path| !second.contains(path)));
    }

    #[test]
    fn the_types_know_every_field_of_the_shipped_manifests() {
        let written: Vec<Value> = FILES.iter().flat_map(|file| serde_saphyr::from_multiple(file).unwrap()).collect();
        assert_eq!(serde_json::to_value(shipped(DEFAULT_NAMESPACE).unwrap()).unwrap(), Value::from(written));
        let written: Value = serde_saphyr::from_str(MOVER_SCC).unwrap();
        assert_eq!(serde_json::to_value(mover_scc(DEFAULT_NAMESPACE).unwrap()).unwrap(), written);
    }
}
