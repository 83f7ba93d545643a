//! Finds out whether the cluster admits movers at all.

use k8s_openapi::api::core::v1::{HostPathVolumeSource, Pod, PodSpec, Volume};
use kube::api::ObjectMeta;

use crate::api::labels;
use crate::cluster::WriteOptions;
use crate::platform::openshift;
use crate::run::Run;
use crate::volume::helper_pod::{restricted_container, run_as_root, volume_mount};

const ACCOUNT: &str = "ark-mover";

/// Asks whether Ark's namespace would admit a pod with what a mover needs most: root, and a folder of the node.
pub(crate) async fn are_refused(run: &Run) -> bool {
    let Some(why) = refusal(run).await else { return false };
    run.report.info(format!("files are streamed through helper pods, as movers are refused: {why}"));
    true
}

async fn refusal(run: &Run) -> Option<String> {
    let dry_run = WriteOptions { dry_run: true, ..WriteOptions::default() };
    match run.ark.api(&run.namespace).create_with(&like_a_mover(run), dry_run).await {
        Err(error) if error.is_refused_by_admission() && streams_instead(&error.message) => Some(error.message),
        _ => {
            let lacks_scc = openshift::refuses_movers(&run.ark, &run.namespace, ACCOUNT).await.unwrap_or_default();
            lacks_scc.then(|| format!("{ACCOUNT} may use no SecurityContextConstraints that admits them"))
        }
    }
}

/// Whether a refusal of movers makes runs stream. A quota or a LimitRange says nothing against them as such.
pub(crate) fn streams_instead(refusal: &str) -> bool {
    ["hostpath", "host path", "host-path", "podsecurity"].iter().any(|word| refusal.to_lowercase().contains(word))
}

fn like_a_mover(run: &Run) -> Pod {
    let mut container = restricted_container("ark", &run.settings.image, "hold");
    run_as_root(&mut container, &["DAC_READ_SEARCH"]);
    container.volume_mounts = Some(vec![volume_mount("volume")]);
    let folder = HostPathVolumeSource { path: run.settings.kubelet_dir.display().to_string(), type_: None };
    let spec = PodSpec {
        service_account_name: Some(ACCOUNT.to_owned()),
        containers: vec![container],
        volumes: Some(vec![Volume { name: "volume".to_owned(), host_path: Some(folder), ..Volume::default() }]),
        ..PodSpec::default()
    };
    let labels = Some(labels::map([(labels::COMPONENT, "mover")]));
    let metadata = ObjectMeta { generate_name: Some("ark-mover-".to_owned()), labels, ..ObjectMeta::default() };
    Pod { metadata, spec: Some(spec), status: None }
}
