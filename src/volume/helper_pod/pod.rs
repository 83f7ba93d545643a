//! A pod that does nothing but keep PVCs mounted, so that a mover or a stream can reach them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodSpec, ResourceRequirements, ServiceAccount,
    Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::container::{attach_volume, restricted_container, run_as_assigned};
use super::expiry::Expiry;
use super::limit_range::LimitRanges;
use super::placement::{self, COMPONENT, NAME};
use crate::api::labels;
use crate::cluster::{Api, ApiError, Cluster, Involved, ListOptions};
use crate::platform::{nodes, pull_secrets, windows};
use crate::run::Run;
use crate::volume::report::together;
use crate::volume::workload::{PodExt, PodPhase, PodSummary, PvcExt};
use crate::wait::{Wait, poll};

/// Enough to provision and attach a disk, on a node that has to be created first.
const START_LIMIT: Duration = Duration::from_secs(600);
/// Enough for the kubelet to try a pull four times.
const PULL_LIMIT: Duration = Duration::from_secs(90);
/// A pod that is merely slow is not worth a mention.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(15);

pub(crate) struct HelperPod {
    pods: Api<Pod>,
    namespace: String,
    first_name: String,
    /// An exec finds its container by the pod's name, and that of a deleted pod lives on for a moment. So a pod that is
    /// started again gets another name.
    removals: AtomicU32,
    manifest: Box<Pod>,
    /// The one node that it can go on.
    node: Option<String>,
    /// The PersistentVolumes of its PVCs that are bound.
    pvs: Vec<String>,
    stands_in_for_windows: bool,
    /// Set in direct mode while the pod may exist, if the user may have Jobs.
    expiry: Mutex<Option<Expiry>>,
}

impl HelperPod {
    /// The name of its first container, which mounts the PVCs.
    pub const CONTAINER: &str = "hold";

    /// It is scheduled like `stands_in_for`, and has its pull secrets.
    pub fn new(run: &Run, namespace: &str, pvcs: &[&PersistentVolumeClaim], stands_in_for: Option<&Pod>) -> Self {
        let name = format!("ark-helper-{:010x}", rand::random::<u64>() >> 24);
        let mut manifest = Box::new(manifest(&name, &run.settings.image, &run.uid, pvcs));
        if let Some(pod) = stands_in_for {
            placement::imitate(&mut manifest, pod);
            let workload = pod.spec.as_ref().and_then(|spec| spec.security_context.clone()).unwrap_or_default();
            let context = manifest.spec.get_or_insert_default().security_context.get_or_insert_default();
            // With SELinux a mount takes its pod's level, and the files must stay the workload's.
            if let Some(level) = workload.se_linux_options.and_then(|options| options.level) {
                context.se_linux_options.get_or_insert_default().level = Some(level);
            }
            // For an ephemeral container that works as the workload, and can have no groups of its own.
            let groups = workload.supplemental_groups.into_iter().flatten().chain(workload.fs_group);
            context.supplemental_groups = Some(groups.collect());
        }
        let (spec, workload) = (manifest.spec.get_or_insert_default(), stands_in_for.and_then(|pod| pod.spec.as_ref()));
        nodes::require_linux(spec);
        spec.image_pull_secrets = workload.and_then(|pod| pod.image_pull_secrets.clone());
        pull_secrets::add(spec, run.settings.helper_pull_secrets.clone());
        Self {
            pods: run.for_helper_pods().api(namespace),
            namespace: namespace.to_owned(),
            first_name: name,
            removals: AtomicU32::default(),
            manifest,
            node: None,
            pvs: pvcs.iter().map(|pvc| pvc.volume_name().to_owned()).filter(|name| !name.is_empty()).collect(),
            stands_in_for_windows: workload.is_some_and(windows::is_wanted_by),
            expiry: Mutex::default(),
        }
    }

    pub fn name(&self) -> String {
        match self.removals.load(Ordering::Relaxed) {
            0 => self.first_name.clone(),
            removals => format!("{}-{removals}", self.first_name),
        }
    }

    /// The name of the volume for the PVC at this index.
    pub fn volume_name(index: usize) -> String {
        format!("claim-{index}")
    }

    /// How long a helper pod or container may take to start.
    pub fn start_limit(run: &Run) -> Duration {
        START_LIMIT.min(run.settings.restic_timeout.get())
    }

    pub fn pin_to_node(&mut self, node: &str) {
        nodes::pin(self.manifest.spec.get_or_insert_default(), node);
        self.node = Some(node.to_owned());
    }

    /// Whether it can go on only one node, however full that is.
    pub fn is_pinned(&self) -> bool {
        self.node.is_some()
    }

    pub fn share_node_with(&mut self, other_helper: &str) {
        placement::join(&mut self.manifest, other_helper);
    }

    /// Asks for what `pod` asks for, so that a volume tied to one node lands where the pod fits.
    pub fn reserve_room_for(&mut self, pod: &Pod) {
        let containers = &mut self.manifest.spec.get_or_insert_default().containers;
        let image = containers[0].image.clone().unwrap_or_default();
        let sizes = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|it| it.resources.clone());
        for (index, size) in sizes.filter(|size| size.requests.is_some()).enumerate() {
            if index > 0 {
                containers.push(restricted_container(&format!("hold-{index}"), &image, "hold"));
            }
            containers[index].resources = Some(ResourceRequirements { claims: None, ..size });
        }
    }

    /// Returns the pod once it runs, which its phase may not show yet. The caller must `remove` it whatever this returns.
    pub async fn start(&self, run: &Run, limit: Duration) -> Result<PodSummary> {
        match Box::pin(self.start_adapted(run, limit, |_| {})).await {
            Err(refusal) if is_refusal(&refusal) => {
                let second = Box::pin(self.start_adapted(run, limit, run_as_assigned)).await;
                second.map_err(|error| if is_refusal(&error) { refusal } else { error })
            }
            started => started,
        }
    }

    /// The same, with a last change to the pod.
    pub async fn start_adapted(
        &self,
        run: &Run,
        limit: Duration,
        adapt: impl FnOnce(&mut PodSpec),
    ) -> Result<PodSummary> {
        Box::pin(self.refuse_windows(run)).await?;
        let (ranges, mut manifest) = (LimitRanges::read(&run.ark, &self.namespace).await?, self.manifest.clone());
        manifest.metadata.name = Some(self.name());
        let spec = manifest.spec.get_or_insert_default();
        let alone = spec.containers.len() == 1;
        spec.containers.iter_mut().for_each(|container| ranges.fit(container, alone));
        adapt(spec);
        // A pod gets the pull secrets of its account only if it names none itself.
        if spec.image_pull_secrets.is_some() {
            let account = run.ark.api::<ServiceAccount>(&self.namespace).get("default").await.unwrap_or_default();
            let secrets = account.and_then(|account| account.image_pull_secrets).unwrap_or_default();
            pull_secrets::add(spec, secrets.into_iter().map(|secret| secret.name));
        }
        manifest.owner_references_mut().extend(Box::pin(self.expiring_owner(run)).await);
        // A new namespace gets its default account a moment late, and pods are refused until then.
        let created = poll("the namespace's default service account", limit, &run.cancel, || async {
            match self.pods.get_or_create(&manifest).await {
                Err(error) if error.message.contains("serviceaccount \"default\" not found") => {
                    Ok(Wait::Not(error.to_string()))
                }
                created => Ok(Wait::Done(Box::new(created?))),
            }
        })
        .await?;
        run.ark.quoting_events(self.until_running(run, limit, &created).await, &Involved::pod_and_pvcs(&created)).await
    }

    async fn refuse_windows(&self, run: &Run) -> Result<()> {
        ensure!(!self.stands_in_for_windows, "its pod runs on Windows, and Ark copies files only on Linux");
        if let Some(node) = &self.node {
            return windows::refuse_node(&run.ark, node).await;
        }
        for pv in &self.pvs {
            windows::refuse_volume(&run.ark, pv).await?;
        }
        Ok(())
    }

    async fn expiring_owner(&self, run: &Run) -> Option<OwnerReference> {
        let mut expiry = self.expiry.lock().await;
        if expiry.is_none() {
            *expiry = Expiry::if_direct(run, &self.namespace, &*self.manifest).await;
        }
        expiry.as_ref()?.owner.clone()
    }

    async fn until_running(&self, run: &Run, limit: Duration, created: &Pod) -> Result<PodSummary> {
        let (namespace, name, since) = (&self.namespace, &self.name(), Instant::now());
        let waiting = run.progress.waiting_for(format!("pod {namespace}/{name}"));
        let summary = |pod: &Pod| PodSummary { is_helper: true, ..PodSummary::new(pod) };
        let reported = async {
            run.for_helper_pods().container_started(&Involved::new(created), Self::CONTAINER).await;
            let pod = self.pods.get(name).await.ok().flatten();
            pod.filter(|pod| pod.node().is_some() && !pod.phase().is_finished())
        };
        let awaited = format!("helper pod {name} to mount it");
        let seen = poll(&awaited, limit, &run.cancel, || async {
            let Some(pod) = self.pods.get(name).await? else { bail!("helper pod {name} was deleted") };
            let why = pod.why_not_running();
            match pod.phase() {
                PodPhase::Running => Ok(Wait::Done(summary(&pod))),
                PodPhase::Failed | PodPhase::Succeeded => bail!("helper pod {name} ended: {why}"),
                PodPhase::Pending | PodPhase::Unknown => {
                    waiting.because((since.elapsed() > ANNOUNCE_AFTER).then_some(why.as_str()));
                    still_starting(why, since)
                }
            }
        });
        tokio::select! {
            Some(pod) = reported => Ok(summary(&pod)),
            started = seen => started,
        }
    }

    /// Waits until it is gone, since a workload may need its volumes on another node.
    pub async fn remove(&self, run: &Run) {
        let name = self.name();
        self.removals.fetch_add(1, Ordering::Relaxed);
        if let Err(error) = self.pods.delete_and_wait(&name).await {
            run.report.warn(format!("helper pod {name} is left behind: {error:#}"));
        }
        if let Some(expiry) = self.expiry.lock().await.take() {
            expiry.remove().await;
        }
    }

    /// Deletes the namespace's helper pods that have ended by themselves. Their runs were killed, and could give them no
    /// [`Expiry`].
    pub async fn remove_ended(&self) {
        let helpers = ListOptions::labels(&selector());
        for pod in self.pods.list_where(helpers, |pod| pod.phase() == PodPhase::Succeeded).await.unwrap_or_default() {
            self.pods.delete(&pod.name_any()).await.ok();
        }
    }

    /// For a run whose runner died.
    pub async fn remove_all(cluster: &Cluster, run_uid: &str) -> Result<()> {
        let selector = format!("{}={run_uid},{}", labels::RUN_UID, selector());
        let mut outcomes = Vec::new();
        for pod in cluster.api_all::<Pod>().list(&selector).await? {
            let pods = cluster.api::<Pod>(&pod.namespace().unwrap_or_default());
            outcomes.push(pods.delete(&pod.name_any()).await.map_err(Into::into));
        }
        together(outcomes)
    }
}

/// A run that began before an upgrade gave its helper pods the second label.
fn selector() -> String {
    format!("{} in ({COMPONENT},holder)", labels::COMPONENT)
}

/// It sets no `fsGroup`, which would make the kubelet change the owner of every file.
fn manifest(name: &str, image: &str, run_uid: &str, pvcs: &[&PersistentVolumeClaim]) -> Pod {
    let (mut container, mut volumes) = (restricted_container(HelperPod::CONTAINER, image, "hold"), Vec::new());
    for (index, pvc) in pvcs.iter().enumerate() {
        let name = HelperPod::volume_name(index);
        attach_volume(&mut container, &name, pvc.is_block());
        let source = PersistentVolumeClaimVolumeSource { claim_name: pvc.name_any(), read_only: None };
        volumes.push(Volume { name, persistent_volume_claim: Some(source), ..Volume::default() });
    }
    let metadata = ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(labels::map([
            (labels::COMPONENT, COMPONENT),
            (labels::RUN_UID, run_uid),
            (NAME, name),
            ("sidecar.istio.io/inject", "false"),
        ])),
        annotations: Some(labels::map([
            ("linkerd.io/inject", "disabled"),
            ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        ])),
        ..ObjectMeta::default()
    };
    let spec = PodSpec {
        restart_policy: Some("Never".to_owned()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        // It has nothing to finish, so it goes at once. The kubelet still unmounts before a disk is detached.
        termination_grace_period_seconds: Some(0),
        containers: vec![container],
        volumes: Some(volumes),
        ..PodSpec::default()
    };
    Pod { metadata, spec: Some(spec), status: None }
}

/// Whether a helper pod failed to start because admission refused it.
pub(crate) fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(ApiError::is_refused_by_admission)
}

/// Ends a wait for a container whose image the node cannot pull. `why` is in the kubelet's words.
pub(crate) fn still_starting<T>(why: String, since: Instant) -> Result<Wait<T>> {
    let is_hopeless = ["InvalidImageName", "ErrImageNeverPull"].iter().any(|reason| why.contains(reason))
        || (why.contains("ImagePullBackOff") && since.elapsed() > PULL_LIMIT);
    if is_hopeless { bail!("its image cannot be pulled: {why}") } else { Ok(Wait::Not(why)) }
}
