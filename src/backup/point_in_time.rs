//! Reads the cluster as it is, or for a PointInTime backup as it was at one resource version.
//!
//! A resource version counts changes in one etcd. A type that lives in another store would take the number for one
//! of its own and could respond with data of any age, so each type is first shown to share the store.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;

use crate::{
    api::Consistency,
    cluster::{ApiError, Cluster, ListOptions, RawObject, ResourceType},
};

/// How a type is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pin {
    /// As it is now, which is all that was asked.
    Present,
    At(u64),
    /// As it is now, although a point in time was asked for.
    SeparateStore,
}

impl Pin {
    pub fn options(self) -> ListOptions {
        let at_version = if let Self::At(version) = self { version.to_string() } else { String::new() };
        ListOptions { at_version, ..ListOptions::default() }
    }
}

pub(super) struct VersionedReader {
    cluster: Cluster,
    /// It may list namespaces, which tells the main store's version.
    clock: Cluster,
    version: Option<u64>,
}

impl VersionedReader {
    pub async fn choose(cluster: &Cluster, clock: &Cluster, consistency: Consistency) -> Result<Self> {
        let version = match consistency {
            Consistency::PerResource => None,
            Consistency::PointInTime => {
                let version = main_store_version(clock).await.context("cannot choose a point in time")?;
                Some(version.context("this API server's resource versions are not numbers; drop PointInTime")?)
            }
        };
        Ok(Self { cluster: cluster.clone(), clock: clock.clone(), version })
    }

    pub fn is_present(&self) -> bool {
        self.version.is_none()
    }

    pub fn version(&self) -> String {
        self.version.map(|version| version.to_string()).unwrap_or_default()
    }

    pub async fn pin(&self, of: &ResourceType, namespace: &str) -> Result<Pin, ApiError> {
        let Some(chosen) = self.version else { return Ok(Pin::Present) };
        let before = main_store_version(&self.clock).await?;
        let own = self.cluster.probe(of, namespace).await?.version;
        let after = main_store_version(&self.clock).await?;
        Ok(if own.is_some() && before <= own && own <= after { Pin::At(chosen) } else { Pin::SeparateStore })
    }

    /// One object, and whether it was read at the version that `pin` asks for. A GET cannot ask for an exact
    /// version, but a list of one name can.
    pub async fn get(
        &self,
        of: &ResourceType,
        pin: Pin,
        namespace: &str,
        name: &str,
    ) -> Result<(Option<RawObject>, bool), ApiError> {
        if !matches!(pin, Pin::At(_)) {
            let json = self.cluster.get_raw(of, namespace, name).await?;
            return Ok((json.map(|json| RawObject::parse(of, &json)).transpose()?, false));
        }
        let escaped = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let options = ListOptions { field_selector: format!("metadata.name={escaped}"), ..pin.options() };
        let mut list = self.cluster.list(of, namespace, options);
        let object = list.next_page().await?.and_then(|mut objects| objects.pop());
        while list.next_page().await?.is_some() {}
        Ok((object, list.pinned()))
    }
}

async fn main_store_version(cluster: &Cluster) -> Result<Option<u64>, ApiError> {
    Ok(cluster.probe(&ResourceType::of::<Namespace>(false), "").await?.version)
}
