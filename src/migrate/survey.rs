//! Reads what a namespace holds of Velero or of Ark.
//!
//! Objects are kept as they came. Velero's custom resources have no Rust types, and their unknown fields must be
//! reported. The others are parsed where they are used.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api;
use crate::cluster::{Cluster, ListOptions, ResourceType};

pub(super) const VELERO: &str = "velero.io";

/// In the order of creation: each refers only to those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub(crate) enum Kind {
    Secret,
    ConfigMap,
    BackupStorageLocation,
    VolumeSnapshotLocation,
    Schedule,
    Deployment,
}

impl Kind {
    /// `group` is the API group of the kinds that both programs define.
    pub(super) fn resource(self, group: &str) -> ResourceType {
        let version = match self {
            Self::Secret | Self::ConfigMap => "v1".to_owned(),
            Self::Deployment => "apps/v1".to_owned(),
            _ => format!("{group}/v1"),
        };
        ResourceType::from_kind(&version, &self.to_string())
    }
}

const KINDS: [Kind; 6] = [
    Kind::Secret,
    Kind::ConfigMap,
    Kind::BackupStorageLocation,
    Kind::VolumeSnapshotLocation,
    Kind::Schedule,
    Kind::Deployment,
];

/// It has no `Debug`: it holds Secrets.
#[derive(Default)]
pub(crate) struct Survey {
    pub(super) namespace: String,
    /// A kind that the cluster does not serve is absent.
    pub(super) objects: BTreeMap<Kind, Vec<DynamicObject>>,
}

impl Survey {
    pub(crate) async fn of_velero(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let survey = Self::read(cluster, VELERO, namespace).await?;
        ensure!(survey.has_crds(), "this cluster has no Velero: it does not serve {VELERO}/v1; check --kubecontext");
        if !survey.all(Kind::BackupStorageLocation).is_empty() || !survey.all(Kind::Schedule).is_empty() {
            return Ok(survey);
        }
        let elsewhere = list(cluster, Kind::BackupStorageLocation.resource(VELERO), "").await.ok().flatten();
        match elsewhere.as_ref().and_then(|locations| locations.first()) {
            Some(location) => bail!(
                "namespace {namespace} has no Velero locations or schedules; try --from-namespace {}",
                location.namespace().unwrap_or_default()
            ),
            None => bail!("namespace {namespace} has no Velero locations or schedules; check --from-namespace"),
        }
    }

    /// Empty where Ark is not installed yet.
    pub(crate) async fn of_ark(cluster: &Cluster, namespace: &str) -> Result<Self> {
        Self::read(cluster, api::GROUP, namespace).await
    }

    async fn read(cluster: &Cluster, group: &str, namespace: &str) -> Result<Self> {
        let mut survey = Self { namespace: namespace.to_owned(), ..Self::default() };
        for kind in KINDS {
            let found = list(cluster, kind.resource(group), namespace).await?;
            survey.objects.extend(found.map(|found| (kind, found)));
        }
        Ok(survey)
    }

    pub(crate) fn has_crds(&self) -> bool {
        self.objects.contains_key(&Kind::BackupStorageLocation)
    }

    pub(super) fn all(&self, kind: Kind) -> &[DynamicObject] {
        self.objects.get(&kind).map_or(&[], Vec::as_slice)
    }

    pub(super) fn find(&self, kind: Kind, name: &str) -> Option<&DynamicObject> {
        self.all(kind).iter().find(|object| object.metadata.name.as_deref() == Some(name))
    }

    /// The objects of a kind as its type, less any that are malformed.
    pub(super) fn parsed<K: DeserializeOwned>(&self, kind: Kind) -> impl Iterator<Item = K> {
        self.all(kind).iter().filter_map(parse)
    }

    pub(super) fn get<K: DeserializeOwned>(&self, kind: Kind, name: &str) -> Option<K> {
        parse(self.find(kind, name)?)
    }
}

pub(super) fn parse<K: DeserializeOwned>(object: &DynamicObject) -> Option<K> {
    serde_json::to_value(object).and_then(serde_json::from_value).ok()
}

/// The objects that are not being deleted. `None` if the type is not served.
async fn list(cluster: &Cluster, of: ResourceType, namespace: &str) -> Result<Option<Vec<DynamicObject>>> {
    let is_live = |object: &DynamicObject| object.metadata.deletion_timestamp.is_none();
    match cluster.dynamic_api(of, namespace).list_where(ListOptions::default(), is_live).await {
        Err(error) if error.is_not_found() => Ok(None),
        listed => listed.map(Some).with_context(|| format!("cannot read namespace {namespace}")),
    }
}
