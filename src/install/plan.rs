//! What to install: the shipped manifests, changed by the flags of `ark install` and by what is installed already.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Container, Secret};
use kube::ResourceExt;
use kube::api::{ObjectMeta, PartialObjectMeta};

use super::manifest::{Manifest, mover_scc, shipped};
use super::server;
use crate::api::{self, BackupStorageLocation, VolumeSnapshotLocation, labels};
use crate::cluster::Cluster;

pub(super) const DEFAULT_LOCATION: &str = "default";

#[derive(Default)]
pub(crate) struct Plan {
    pub namespace: String,
    pub image: Option<String>,
    /// The cluster serves SecurityContextConstraints.
    pub is_openshift: bool,
    /// The cluster does not serve ValidatingAdmissionPolicies.
    pub lacks_admission_policies: bool,
    /// Flags of `ark server`, each as `--name` or `--name=value`.
    pub server_args: Vec<String>,
    /// Names of flags that were switched off, and so are not carried over from an earlier installation.
    pub dropped_args: Vec<String>,
    /// For the accounts that reach the bucket.
    pub account_annotations: BTreeMap<String, String>,
    /// The name, key and content of each Secret.
    pub secrets: Vec<(&'static str, &'static str, Vec<u8>)>,
    pub location: Option<api::BackupStorageLocationSpec>,
    pub snapshot_location: Option<api::VolumeSnapshotLocationSpec>,
}

impl Plan {
    /// Everything but the CRDs, in the order of creation.
    pub fn objects(&self) -> Result<Vec<Manifest>> {
        let mut objects = shipped(&self.namespace)?;
        objects.iter_mut().for_each(|object| self.customise(object));
        if self.lacks_admission_policies {
            objects.retain(|object| !matches!(object, Manifest::Policy(_) | Manifest::PolicyBinding(_)));
        }
        if self.is_openshift {
            objects.push(mover_scc(&self.namespace)?);
        }
        let metadata = |name: &str| ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(self.namespace.clone()),
            ..ObjectMeta::default()
        };
        for (name, key, content) in &self.secrets {
            let data = BTreeMap::from([((*key).to_owned(), ByteString(content.clone()))]);
            let mut secret = Secret { metadata: metadata(name), data: Some(data), ..Secret::default() };
            secret.labels_mut().insert(labels::COMPONENT.to_owned(), "key".to_owned());
            objects.push(Manifest::Secret(secret));
        }
        if let Some(spec) = self.location.clone() {
            let location = BackupStorageLocation { metadata: metadata(DEFAULT_LOCATION), spec, status: None };
            objects.push(Manifest::Location(Box::new(location)));
        }
        if let Some(spec) = self.snapshot_location.clone() {
            let location = VolumeSnapshotLocation { metadata: metadata(DEFAULT_LOCATION), spec, status: None };
            objects.push(Manifest::SnapshotLocation(Box::new(location)));
        }
        Ok(objects)
    }

    fn customise(&self, object: &mut Manifest) {
        match object {
            Manifest::ServiceAccount(account) if account.name_any() != "ark-server" => {
                account.metadata.annotations = Some(self.account_annotations.clone()).filter(|all| !all.is_empty());
            }
            Manifest::Deployment(deployment) => {
                let pod = deployment.spec.as_mut().and_then(|spec| spec.template.spec.as_mut());
                if let Some(container) = pod.and_then(|pod| pod.containers.first_mut()) {
                    self.customise_server(container);
                }
            }
            _ => {}
        }
    }

    fn customise_server(&self, container: &mut Container) {
        container.image = self.image.clone().or(container.image.take());
        let args = container.args.get_or_insert_default();
        args.retain(|arg| !self.server_args.iter().any(|own| flag_name(arg) == flag_name(own)));
        args.extend(self.server_args.iter().cloned());
        // In a fixed order, repeating a command does not restart the server.
        args.sort_by(|a, b| flag_name(a).cmp(flag_name(b)));
    }
}

pub(crate) async fn is_installed(cluster: &Cluster, namespace: &str) -> Result<bool> {
    if server::deployment(cluster, namespace).await?.is_some() {
        return Ok(true);
    }
    match cluster.api::<PartialObjectMeta<BackupStorageLocation>>(namespace).list("").await {
        Err(error) if error.is_not_found() => Ok(false),
        locations => Ok(!locations?.is_empty()),
    }
}

pub(crate) async fn has_default_location(cluster: &Cluster, namespace: &str) -> Result<bool> {
    Ok(cluster.api::<PartialObjectMeta<BackupStorageLocation>>(namespace).get(DEFAULT_LOCATION).await?.is_some())
}

/// Keeps the image and flags of an earlier installation, except where the plan names its own.
pub(crate) async fn carry_over(cluster: &Cluster, plan: &mut Plan) -> Result<()> {
    let Some(deployment) = server::deployment(cluster, &plan.namespace).await? else { return Ok(()) };
    server::refuse_if_managed_by_helm(&deployment, "upgrade")?;
    let container = server::container(&deployment).cloned().unwrap_or_default();
    ensure!(
        deployment.labels().get(labels::COMPONENT).is_some_and(|component| component == "server"),
        "namespace {} has a Deployment named ark that this program did not install; delete it, or choose another --namespace",
        plan.namespace
    );
    plan.image = plan.image.take().or(container.image);
    let replaced: Vec<&str> = plan.server_args.iter().chain(&plan.dropped_args).map(|arg| flag_name(arg)).collect();
    let mut kept = Vec::new();
    let mut keeping = true;
    for arg in container.args.iter().flatten() {
        // A value in an argument of its own is kept or dropped with its flag.
        keeping = if arg.starts_with("--") { !replaced.contains(&flag_name(arg)) } else { keeping };
        kept.extend(keeping.then(|| arg.to_owned()));
    }
    plan.server_args = join_values(&[kept, plan.server_args.clone()].concat());
    Ok(())
}

fn join_values(args: &[String]) -> Vec<String> {
    args.chunk_by(|_, next| !next.starts_with("--")).map(|flag| flag.join("=")).collect()
}

fn flag_name(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_edited_in_by_hand_keeps_its_value() {
        let args = ["--z", "--log-level", "debug", "--a=2"].map(String::from);
        assert_eq!(join_values(&args), ["--z", "--log-level=debug", "--a=2"]);
    }
}
