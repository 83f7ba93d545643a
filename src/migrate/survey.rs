//! Reads what a namespace holds of Velero or of Ark.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::VELERO;
use crate::api;
use crate::cluster::{Cluster, ListOptions, ResourceType};
use crate::json::{self, text};

/// In the order of creation: each refers only to those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Kind {
    Secret,
    ConfigMap,
    BackupStorageLocation,
    VolumeSnapshotLocation,
    Schedule,
    BackupRepository,
    Deployment,
}

impl Kind {
    /// `program` is the API group of the kinds that both programs define.
    pub(super) fn resource(self, program: &str) -> ResourceType {
        let version = match self {
            Self::Secret | Self::ConfigMap => "v1".to_owned(),
            Self::Deployment => "apps/v1".to_owned(),
            _ => format!("{program}/v1"),
        };
        ResourceType::from_kind(&version, &format!("{self:?}"))
    }
}

const SHARED: [Kind; 6] = [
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
    pub(super) objects: BTreeMap<Kind, Vec<Value>>,
}

impl Survey {
    pub(crate) async fn of_velero(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let kinds = [&SHARED[..], &[Kind::BackupRepository]].concat();
        let survey = Self::read(cluster, VELERO, namespace, &kinds).await?;
        ensure!(survey.has_crds(), "this cluster has no Velero: it does not serve {VELERO}/v1; check --kubecontext");
        if !survey.all(Kind::BackupStorageLocation).is_empty() || !survey.all(Kind::Schedule).is_empty() {
            return Ok(survey);
        }
        let elsewhere = objects(cluster, &Kind::BackupStorageLocation.resource(VELERO), "").await.ok().flatten();
        match elsewhere.as_ref().and_then(|locations| locations.first()) {
            Some(location) => bail!(
                "namespace {namespace} has no Velero locations or schedules; try --from-namespace {}",
                text(location, "metadata/namespace")
            ),
            None => bail!("namespace {namespace} has no Velero locations or schedules; check --from-namespace"),
        }
    }

    /// Empty where Ark is not installed yet.
    pub(crate) async fn of_ark(cluster: &Cluster, namespace: &str) -> Result<Self> {
        Self::read(cluster, api::GROUP, namespace, &SHARED).await
    }

    async fn read(cluster: &Cluster, program: &str, namespace: &str, kinds: &[Kind]) -> Result<Self> {
        let mut survey = Self { namespace: namespace.to_owned(), ..Self::default() };
        for kind in kinds {
            let found = objects(cluster, &kind.resource(program), namespace).await?;
            survey.objects.extend(found.map(|found| (*kind, found)));
        }
        Ok(survey)
    }

    pub(crate) fn has_crds(&self) -> bool {
        self.objects.contains_key(&Kind::BackupStorageLocation)
    }

    pub(super) fn all(&self, kind: Kind) -> &[Value] {
        self.objects.get(&kind).map_or(&[], Vec::as_slice)
    }

    pub(super) fn find(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.all(kind).iter().find(|object| json::name(object) == name)
    }
}

/// `None` if the type is not served.
async fn objects(cluster: &Cluster, of: &ResourceType, namespace: &str) -> Result<Option<Vec<Value>>> {
    let (mut pages, mut found) = (cluster.list(of, namespace, ListOptions::default()), Vec::new());
    loop {
        let page = match pages.next_page().await {
            Err(error) if error.is_not_found() => return Ok(None),
            page => page.with_context(|| format!("cannot list {} in namespace {namespace}", of.id()))?,
        };
        let Some(page) = page else { return Ok(Some(found)) };
        for object in page.iter().filter(|object| !object.deleting) {
            found.push(object.value()?);
        }
    }
}
