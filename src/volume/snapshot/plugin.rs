//! Native disk snapshots, through the plugins that VolumeSnapshotLocations name.
//!
//! A stored snapshot names its location and provider, but never their settings: those come from the cluster that uses
//! it. A plugin is started only when a volume needs it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use crate::api::VolumeSnapshotLocation;
use crate::cluster::{Cluster, ResourceType};
use crate::platform::nodes::node_selector_terms;
use crate::plugin::{Host, Instance, VolumeInfo, VolumeSnapshotter, full_name};
use crate::run::Locations;
use crate::volume::record::DiskSnapshot;

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];

type Snapshotter = Arc<Instance<dyn VolumeSnapshotter>>;

/// A disk that one of the locations can snapshot.
pub(crate) struct Disk {
    snapshotter: Snapshotter,
    location: String,
    volume: String,
    id: String,
    zone: String,
    info: VolumeInfo,
}

pub(crate) struct Disks {
    host: Host,
    cluster: Cluster,
    locations: OnceCell<Vec<VolumeSnapshotLocation>>,
    /// By location. A failure is kept too, or each volume would wait for it again.
    opened: Mutex<BTreeMap<String, Result<Snapshotter, String>>>,
}

/// Whether a snapshot location's provider is the built-in one.
pub(crate) fn is_csi(provider: &str) -> bool {
    matches!(provider.trim(), "csi" | "velero.io/csi" | "ark.heptio.com/csi")
}

fn provider(location: &VolumeSnapshotLocation) -> String {
    let provider = location.spec.provider.trim();
    full_name(provider.strip_prefix("plugin:").unwrap_or(provider))
}

impl Disks {
    pub(crate) fn new(host: Host, cluster: &Cluster) -> Self {
        Self { host, cluster: cluster.clone(), locations: OnceCell::new(), opened: Mutex::default() }
    }

    async fn locations(&self) -> Result<&[VolumeSnapshotLocation]> {
        let load = || async {
            let all = Locations::load(&self.cluster, self.host.namespace()).await?.snapshot;
            anyhow::Ok(all.into_iter().filter(|location| !is_csi(&location.spec.provider)).collect())
        };
        Ok(self.locations.get_or_try_init(load).await?)
    }

    /// Whether any of these locations has a plugin for its provider.
    pub(crate) async fn any_of(&self, names: &[String]) -> Result<bool> {
        Ok(!names.is_empty() && self.locations().await?.iter().any(|location| names.contains(&location.name_any())))
    }

    async fn open(&self, location: &VolumeSnapshotLocation) -> Result<Snapshotter> {
        let (name, mut opened) = (location.name_any(), self.opened.lock().await);
        let result = match opened.get(&name) {
            Some(result) => result.clone(),
            None => self.start(location).await.map_err(|error| format!("snapshot location {name}: {error:#}")),
        };
        opened.insert(name, result.clone());
        result.map_err(anyhow::Error::msg)
    }

    async fn start(&self, location: &VolumeSnapshotLocation) -> Result<Snapshotter> {
        let (host, mut config) = (&self.host, location.spec.config.clone());
        let secret = location.spec.credential.as_ref();
        let keys = crate::store::plugin_credentials(&self.cluster, host.namespace(), secret, &mut config).await?;
        host.snapshotter(&provider(location), config, keys).await.map(Arc::new)
    }

    /// The disk behind a PersistentVolume, according to the first of the named locations that knows it.
    pub(crate) async fn find(&self, names: &[String], pv: &PersistentVolume) -> Result<Option<Disk>> {
        // Plugins get the object as the API server has it, with the fields that the type does not know.
        let (resource, volume) = (ResourceType::of::<PersistentVolume>(false), pv.name_any());
        let raw = self.cluster.get(&resource, "", &volume).await?;
        let raw = raw.with_context(|| format!("PersistentVolume {volume:?} does not exist"))?;
        for location in self.locations().await?.iter().filter(|location| names.contains(&location.name_any())) {
            let snapshotter = self.open(location).await?;
            let Some(id) = snapshotter.call(snapshotter.plugin.volume_id(&raw)).await? else { continue };
            let zone = zone(pv);
            let info = snapshotter.call(snapshotter.plugin.volume_info(&id, &zone)).await?;
            return Ok(Some(Disk { snapshotter, location: location.name_any(), volume, id, zone, info }));
        }
        Ok(None)
    }

    async fn snapshotter_of(&self, snapshot: &DiskSnapshot) -> Result<Snapshotter> {
        self.open(choose(self.locations().await?, snapshot)?).await
    }

    /// Fails unless there is a plugin to restore the snapshot with.
    pub(crate) async fn check(&self, snapshot: &DiskSnapshot) -> Result<()> {
        self.snapshotter_of(snapshot).await.map(drop)
    }

    /// Makes a disk from a snapshot, and gives its ID and `volume` pointed at it. Plugins wait here until the snapshot
    /// is ready, so it has a `limit` of its own.
    pub(crate) async fn restore(&self, from: &DiskSnapshot, volume: Value, limit: Duration) -> Result<(String, Value)> {
        let (snapshotter, info) = (self.snapshotter_of(from).await?, VolumeInfo::new(&from.volume_type, from.iops));
        let create = snapshotter.plugin.create_volume(&from.snapshot_id, &from.zone, &info);
        let limit_name = format!("{limit:?} (itemOperationTimeout)");
        let id = snapshotter.call_until(create, tokio::time::sleep(limit), &limit_name).await?;
        ensure!(!id.is_empty(), "plugin {} gave no ID for the new disk", snapshotter.name);
        let point = async {
            let volume = snapshotter.plugin.set_volume_id(volume, &id).await?;
            if volume["spec"].is_object() { Ok(volume) } else { Err("it returned no PersistentVolume".into()) }
        };
        let volume = snapshotter.call(point).await.with_context(|| format!("the new disk {id} is left unused"))?;
        Ok((id, volume))
    }

    pub(crate) async fn delete(&self, snapshot: &DiskSnapshot) -> Result<()> {
        let deleted = async {
            let snapshotter = self.snapshotter_of(snapshot).await?;
            snapshotter.call(snapshotter.plugin.delete_snapshot(&snapshot.snapshot_id)).await
        };
        deleted.await.with_context(|| format!("cannot delete disk snapshot {}", snapshot.snapshot_id))
    }
}

impl Disk {
    /// `tags` are the Backup's labels.
    pub(crate) async fn snapshot(&self, backup: &str, mut tags: BTreeMap<String, String>) -> Result<DiskSnapshot> {
        tags.insert("ark.heptio.com/backup".to_owned(), backup.to_owned());
        tags.insert("ark.heptio.com/pv".to_owned(), self.volume.clone());
        let Self { snapshotter, id, zone, .. } = self;
        let snapshot_id = snapshotter.call(snapshotter.plugin.create_snapshot(id, zone, &tags)).await?;
        ensure!(!snapshot_id.is_empty(), "plugin {} gave no ID for the snapshot", snapshotter.name);
        let VolumeInfo { volume_type, iops } = self.info.clone();
        let (location, provider) = (self.location.clone(), snapshotter.name.clone());
        Ok(DiskSnapshot { location, provider, snapshot_id, volume_type, zone: zone.clone(), iops })
    }
}

/// Only a location of the recorded name will do: asked to delete a snapshot, one in another region would find none and
/// report success. Ark 0.9 had one location, which had no name.
fn choose<'a>(all: &'a [VolumeSnapshotLocation], snapshot: &DiskSnapshot) -> Result<&'a VolumeSnapshotLocation> {
    let name = match (snapshot.location.as_str(), all) {
        ("", [only]) => return Ok(only),
        ("", _) => "default",
        (name, _) => name,
    };
    let wanted = if snapshot.provider.is_empty() { "PROVIDER" } else { &snapshot.provider };
    match all.iter().find(|location| location.name_any() == name) {
        Some(found) if snapshot.provider.is_empty() || provider(found) == wanted => Ok(found),
        Some(found) => bail!("snapshot location {name} has provider {}, but had {wanted}", provider(found)),
        None => {
            bail!("its snapshot location is missing; run `ark snapshot-location create {name} --provider {wanted}`")
        }
    }
}

/// From a label, or else from the node affinity, where each CSI driver has a zone key of its own.
fn zone(pv: &PersistentVolume) -> String {
    if let Some(zone) = ZONE_LABELS.iter().find_map(|label| pv.labels().get(*label)) {
        return zone.clone();
    }
    let zones: Vec<_> = node_selector_terms(pv)
        .iter()
        .flat_map(|term| term.match_expressions.iter().flatten())
        .filter(|rule| rule.operator == "In" && rule.key.ends_with("/zone"))
        .filter_map(|rule| Some((rule.key.as_str(), rule.values.as_ref()?.first()?.as_str())))
        .collect();
    // Google's regional disks are in two zones, which its plugin takes as one word.
    let regional: Vec<_> = zones.iter().filter(|(key, _)| *key == "topology.gke.io/zone").map(|zone| zone.1).collect();
    if regional.is_empty() { zones.first().map_or("", |zone| zone.1).to_owned() } else { regional.join("__") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_zone_is_found_wherever_drivers_put_it() {
        let zone = |pv: &Value| zone(&serde_json::from_value(pv.clone()).unwrap());
        let term = |key, zone| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [zone]}]});
        let with = |terms| zone(&json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}));
        assert_eq!(zone(&json!({"metadata": {"labels": {ZONE_LABELS[1]: "old"}}})), "old");
        assert_eq!(with([term("kubernetes.io/hostname", "n"), term("topology.ebs.csi.aws.com/zone", "a")]), "a");
        assert_eq!(with([term("topology.gke.io/zone", "a"), term("topology.gke.io/zone", "b")]), "a__b");
        assert_eq!(zone(&json!({})), "");
    }

    #[test]
    fn a_snapshot_is_never_looked_for_in_another_location() {
        let spec = serde_json::from_value(json!({"provider": "aws"})).unwrap();
        let all = [VolumeSnapshotLocation::new("east", spec)];
        let found = |location: &str, provider: &str| {
            let snapshot = DiskSnapshot { location: location.into(), provider: provider.into(), ..Default::default() };
            choose(&all, &snapshot).is_ok()
        };
        assert!(found("east", "velero.io/aws") && found("east", "") && found("", ""));
        assert!(!found("west", "velero.io/aws") && !found("east", "velero.io/gcp"));
    }
}
