//! What in this cluster would get in the way of Ark's pods: OpenShift, a service mesh, Windows nodes, full nodes and a
//! private registry. Each concerns only some volumes, or slows the work down, so each is a warning.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, PodSpec, Secret};
use kube::ResourceExt;
use kube::api::PartialObjectMeta;

use super::admission;
use super::finding::{Finding, some_of};
use super::installation::{Installation, MOVER, RUN, TEMPLATES, job_pod};
use super::survey::{Room, Survey};
use crate::api::labels;
use crate::cli::objects::server::server_pod;
use crate::cluster::ListOptions;
use crate::platform::{openshift, pull_secrets, windows};

/// Without an installation there are no pods of Ark's to ask about.
pub(super) async fn check(installation: Option<&Installation>, survey: &Survey) -> Result<Vec<Finding>> {
    let mut findings = Vec::from_iter(windows_nodes(survey));
    if let Some(installation) = installation {
        let mover = installation.job(MOVER).and_then(job_pod);
        findings.extend(mover.and_then(|mover| full_nodes(survey, mover)));
        findings.extend(mover_scc(installation, mover).await?);
        findings.extend(sidecars(installation).await?);
        findings.extend(missing_pull_secrets(installation, survey).await?);
    }
    if findings.is_empty() {
        findings.push(Finding::ok("nothing about the nodes or namespaces is known to hinder Ark's pods"));
    }
    Ok(findings)
}

fn windows_nodes(survey: &Survey) -> Option<Finding> {
    let nodes = survey.nodes.values().filter(|node| node.is_windows);
    let idle = survey.volumes.iter().filter(|volume| volume.is_for_windows).map(|volume| volume.pvc.clone());
    let pvcs = Vec::from_iter(BTreeSet::from_iter(nodes.flat_map(|node| node.pvcs.iter().cloned()).chain(idle)));
    let message = format!("the files of PVCs on Windows nodes cannot be copied: {}", some_of(&pvcs, ", "));
    (!pvcs.is_empty()).then(|| Finding::warning(message, format!("for each, {}", windows::ADVICE)))
}

fn full_nodes(survey: &Survey, mover: &PodSpec) -> Option<Finding> {
    let needed = Room::taken_by(mover);
    let nodes = survey.nodes.iter().filter(|(_, node)| !node.is_windows && !node.pvcs.is_empty());
    let full: Vec<_> =
        nodes.filter_map(|(name, node)| Some(format!("{name} ({})", node.free.lacks(needed)?))).collect();
    (!full.is_empty()).then(|| {
        Finding::warning(
            format!(
                "nodes with PVCs are too full for a mover, which would wait and then fail: {}",
                some_of(&full, ", ")
            ),
            format!("make room on them, or lower the requests in a {MOVER} in the ConfigMap {TEMPLATES}"),
        )
    })
}

async fn mover_scc(installation: &Installation, mover: Option<&PodSpec>) -> Result<Option<Finding>> {
    let Installation { cluster, namespace, reinstall, .. } = installation;
    let Some(account) = mover.map(|pod| pod.service_account_name.as_deref().unwrap_or("default")) else {
        return Ok(None);
    };
    Ok(openshift::refuses_movers(cluster, namespace, account).await?.then(|| {
        Finding::warning(
            format!("OpenShift refuses movers, since {account} may use no SecurityContextConstraints that admits them"),
            format!("run {reinstall}, or apply manifests/openshift/scc.yaml"),
        )
    }))
}

/// Admission is asked, since each mesh has its own labels and may inject by default. A sidecar that is an init
/// container starts first and ends by itself, and so is no trouble.
async fn sidecars(installation: &Installation) -> Result<Option<Finding>> {
    let Some(job) = installation.job(RUN) else { return Ok(None) };
    let Ok(admitted) = admission::dry_run(installation, job).await? else { return Ok(None) };
    let names = |pod: Option<&PodSpec>| -> BTreeSet<_> {
        pod.iter().flat_map(|pod| &pod.containers).map(|container| container.name.clone()).collect()
    };
    let added = Vec::from_iter(&names(admitted.spec.as_ref()) - &names(job_pod(job)));
    Ok((!added.is_empty()).then(|| {
        Finding::warning(
            format!(
                "Jobs get the sidecar {}, so each is deleted with its log as soon as its work ends",
                added.join(", ")
            ),
            format!("turn injection off in namespace {}, or have the mesh use native sidecars", installation.namespace),
        )
    }))
}

async fn missing_pull_secrets(installation: &Installation, survey: &Survey) -> Result<Option<Finding>> {
    // A running server also has the pull secrets of its account.
    let servers: Vec<Pod> = installation.pods().list(&format!("{}=server", labels::COMPONENT)).await?;
    let templates = [server_pod(&installation.deployment), installation.job(RUN).and_then(job_pod)];
    let own = servers.iter().map(|pod| pod.spec.as_ref()).chain(templates).flatten().flat_map(pull_secrets::shareable);
    let names = Vec::from_iter(BTreeSet::from_iter(own.chain(installation.settings.helper_pull_secrets.clone())));
    let mut lacking: BTreeSet<_> = survey.volumes.iter().map(|volume| volume.namespace.clone()).collect();
    for name in &names {
        let named = ListOptions { field_selector: format!("metadata.name={name}"), ..ListOptions::default() };
        let secrets = installation.cluster.api_all::<PartialObjectMeta<Secret>>();
        for namespace in secrets.list_map(named, |secret| secret.namespace()).await? {
            lacking.remove(&namespace);
        }
    }
    Ok((!names.is_empty() && !lacking.is_empty()).then(|| {
        let (names, lacking) = (names.join(" or "), some_of(&Vec::from_iter(lacking), ", "));
        Finding::warning(
            format!("helper pods may be unable to pull their image, as namespaces with PVCs have no Secret {names}: {lacking}"),
            "create it in each, unless the workloads' own pull secrets reach that registry",
        )
    }))
}
