//! Writes an installation to the cluster.
//!
//! Objects that are Ark's alone are replaced by server-side apply. Those that an operator may have added to are merged:
//! leaving out `--recipient` on an upgrade, say, must not switch encryption off.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::manifest::Manifest;
use super::server::APP_NAME;
use crate::api::{BackupStorageLocation, VolumeSnapshotLocation};
use crate::cluster::{Api, Cluster, Patch, WriteOptions};
use crate::wait::{Wait, poll};

const FIELD_MANAGER: &str = "ark-install";
const CRD_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Outcome {
    Created,
    Updated,
    Unchanged,
}

/// Creates or updates each object, and tells `report` what became of it.
pub(crate) async fn apply(cluster: &Cluster, objects: &[Manifest], report: impl Fn(&Manifest, Outcome)) -> Result<()> {
    let (crds, others): (Vec<_>, Vec<_>) = objects.iter().partition(|object| matches!(object, Manifest::Crd(_)));
    for batch in [crds, others] {
        for object in &batch {
            report(object, write(cluster, object).await?);
        }
        for object in batch {
            if let Manifest::Crd(crd) = object {
                await_served(cluster, crd).await?;
            }
        }
    }
    Ok(())
}

async fn write(cluster: &Cluster, object: &Manifest) -> Result<Outcome> {
    let api = object.api(cluster);
    let live = api.get(object.name()).await?;
    ensure!(
        live.as_ref().is_none_or(|live| live.metadata.deletion_timestamp.is_none()),
        "cannot install {object}: it is being deleted; try again once it is gone"
    );
    let written = match (object, &live) {
        (Manifest::Crd(_) | Manifest::Deployment(_) | Manifest::Role(_) | Manifest::RoleBinding(_), _)
        | (Manifest::ClusterRole(_) | Manifest::ClusterRoleBinding(_) | Manifest::Scc(_), _)
        | (Manifest::Policy(_) | Manifest::PolicyBinding(_), _) => api.apply(&cast(object)?, FIELD_MANAGER).await?,
        (_, None) => {
            let options = WriteOptions { field_manager: FIELD_MANAGER, ..WriteOptions::default() };
            api.create_with(&cast(object)?, options).await?
        }
        (Manifest::Namespace(new), Some(live)) => update(&api, live, |live| merge_namespace(live, new)).await?,
        (Manifest::ServiceAccount(new), Some(live)) => update(&api, live, |live| merge(live, new)).await?,
        (Manifest::Secret(new), Some(live)) => update(&api, live, |live| merge(live, new)).await?,
        (Manifest::Location(new), Some(live)) => update(&api, live, |live| merge_location(live, new)).await?,
        (Manifest::SnapshotLocation(new), Some(live)) => {
            update(&api, live, |live| merge_snapshot_location(live, new)).await?
        }
    };
    Ok(match live {
        None => Outcome::Created,
        Some(live) if live.resource_version() == written.resource_version() => Outcome::Unchanged,
        Some(_) => Outcome::Updated,
    })
}

/// The same object as another type.
fn cast<K: DeserializeOwned>(object: &impl Serialize) -> Result<K> {
    Ok(serde_json::from_value(serde_json::to_value(object)?)?)
}

/// Patches what `merged` changes. Both sides pass through `K`, so a field that it does not know is left alone.
async fn update<K: Serialize + DeserializeOwned>(
    api: &Api<DynamicObject>,
    live: &DynamicObject,
    merged: impl FnOnce(&K) -> Result<K>,
) -> Result<DynamicObject> {
    let (name, namespace) = (live.name_any(), live.namespace().unwrap_or_default());
    let live: K = cast(live)
        .with_context(|| format!("{namespace}/{name} is malformed; fix it or delete it, and run this again"))?;
    let merged = cast(&merged(&live)?)?;
    Ok(api.patch_with(&cast(&live)?, Patch::OBJECT.by(FIELD_MANAGER), |object| *object = merged).await?)
}

/// `live`, with every field that `new` sets.
fn merge<K: Serialize + DeserializeOwned>(live: &K, new: &K) -> Result<K> {
    let mut merged = serde_json::to_value(live)?;
    json_patch::merge(&mut merged, &serde_json::to_value(new)?);
    Ok(serde_json::from_value(merged)?)
}

/// A namespace that Ark did not create is not marked as Ark's.
fn merge_namespace(live: &Namespace, new: &Namespace) -> Result<Namespace> {
    let mut new = new.clone();
    new.labels_mut().remove(APP_NAME);
    merge(live, &new)
}

fn merge_location(live: &BackupStorageLocation, new: &BackupStorageLocation) -> Result<BackupStorageLocation> {
    let mut merged = merge(live, new)?;
    merged.spec.default = live.spec.default;
    replace_config(&mut merged.spec.config, &new.spec.config);
    // One choice about encryption replaces the other.
    if let (Some(merged), Some(new)) = (&mut merged.spec.encryption, &new.spec.encryption) {
        merged.disabled = new.disabled;
        if new.disabled {
            merged.recipients.clear();
        }
    }
    Ok(merged)
}

fn merge_snapshot_location(
    live: &VolumeSnapshotLocation,
    new: &VolumeSnapshotLocation,
) -> Result<VolumeSnapshotLocation> {
    let mut merged = merge(live, new)?;
    replace_config(&mut merged.spec.config, &new.spec.config);
    Ok(merged)
}

/// A provider's settings are given as a whole, or not at all.
fn replace_config(config: &mut BTreeMap<String, String>, new: &BTreeMap<String, String>) {
    if !new.is_empty() {
        config.clone_from(new);
    }
}

/// Discovery lists a CRD a moment after it is Established, and the server checks discovery.
async fn await_served(cluster: &Cluster, crd: &CustomResourceDefinition) -> Result<()> {
    let check = || async {
        let is_served = cluster.served_resources(crate::api::GROUP).await?.contains(&crd.spec.names.plural);
        Ok(if is_served { Wait::Done(()) } else { Wait::Not("discovery does not list it".to_owned()) })
    };
    poll(&format!("the CRD {} to be served", crd.name_any()), CRD_LIMIT, &CancellationToken::new(), check).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_upgrade_replaces_the_config_and_keeps_the_choice_of_default() {
        let location = |spec| BackupStorageLocation::new("default", serde_json::from_value(spec).unwrap());
        let live = location(json!({"config": {"s3Url": "x", "region": "a"}, "default": false}));
        let new = location(json!({"config": {"region": "b"}, "default": true}));
        assert_eq!(merge_location(&live, &new).unwrap(), location(json!({"config": {"region": "b"}})));
    }
}
