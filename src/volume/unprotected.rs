//! Which of a cluster's claims a backup would hold no data for.

use anyhow::Result;
use serde_json::Value;

use super::csi::Classes;
use super::mount::{Pod, PodVolume};
use super::objects::{Kind, Objects};
use super::plan::{Method, Rules, Snapshotter};
use super::policy::Policies;
use crate::api::BackupSpec;
use crate::cluster::Cluster;
use crate::filter::NameFilter;
use crate::json::{self, text};

/// The bound claims in a backup's namespaces that would get neither a file copy nor a CSI snapshot, as `namespace/name`.
/// `policies` is the ConfigMap that the spec names.
pub(crate) async fn claims(cluster: &Cluster, spec: &BackupSpec, policies: Option<&Value>) -> Result<Vec<String>> {
    let rules = Rules::new(spec, policies.map(Policies::from_config_map).transpose()?.unwrap_or_default());
    let (namespaces, all) =
        (NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces), Objects::new(cluster, Kind::Claim, ""));
    let is_covered =
        |claim: &Value| namespaces.allows(json::namespace(claim)) && text(claim, "status/phase") == "Bound";
    let (claims, mut classes, mut unprotected) =
        (all.list_where("", is_covered).await?, Classes::default(), Vec::new());
    for in_namespace in claims.chunk_by(|one, next| json::namespace(one) == json::namespace(next)) {
        let pods = all.of(Kind::Pod).beside(&in_namespace[0]).list("").await?;
        let volumes: Vec<_> = pods.iter().flat_map(|pod| Pod::new(pod).volumes).collect();
        for claim in in_namespace {
            let disk = all.of(Kind::Volume).get(text(claim, "spec/volumeName")).await?.unwrap_or_default();
            let uses: Vec<&PodVolume> =
                volumes.iter().filter(|it| it.claim.as_deref() == Some(json::name(claim))).collect();
            let class = classes.for_claim(cluster, claim, &disk).await.ok().flatten();
            let method = rules.for_claim(claim, &disk, &uses, class.map_or(Snapshotter::None, |_| Snapshotter::Csi));
            if matches!(method, Method::Skip(_) | Method::Unsaved(_) | Method::Impossible(_)) {
                unprotected.push(format!("{}/{}", json::namespace(claim), json::name(claim)));
            }
        }
    }
    Ok(unprotected)
}
