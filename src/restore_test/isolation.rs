//! The NetworkPolicy of a test, and the probe of whether the cluster enforces it.
//!
//! The API server accepts a policy that nothing enforces. So, in a namespace of their own, one pod connects to another,
//! gets the test's policy, and must then fail to connect. The other pod stays, as the target of each pod's [`Gate`].

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::scratch::{COMPONENT, RESTORED_BY, Scratch};
use crate::api::labels;
use crate::cluster::{Ending, Involved};
use crate::json;
use crate::platform::openshift::IMAGE_USER;
use crate::platform::{nodes, pull_secrets};
use crate::restore::sandbox::{Gate, PROBE_PORT};
use crate::run::Run;
use crate::volume::{PodExt, PodPhase};
use crate::wait::{Wait, poll};

const POLICY: &str = "ark-restore-test";
/// Label on the probe's pods: their name.
const ROLE: &str = "ark.heptio.com/probe";
const CLIENT: &str = "client";
const TARGET: &str = "target";
/// How long the network plugin has to act on a new policy.
const ENFORCEMENT_LIMIT: Duration = Duration::from_secs(15);
/// One failure may be a lost packet.
const FAILURES_IN_A_ROW: u32 = 3;
const CONNECT: &str = r#"if nc -w 1 "$0" "$1" </dev/null; then echo open; else echo closed; fi"#;

/// Lets a namespace's pods reach only the test's other pods and DNS, and lets nothing else reach them.
pub(super) async fn cut_off(run: &Run, namespace: &str) -> Result<()> {
    apply_policy(run, namespace, json!({})).await
}

async fn apply_policy(run: &Run, namespace: &str, pods: Value) -> Result<()> {
    let inside = json!([{"namespaceSelector": {"matchLabels": {RESTORED_BY: run.uid}}}]);
    let ports = |port: u16| ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": port}));
    let openshift = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "openshift-dns"}}}]);
    let policy: NetworkPolicy = json::typed(&json!({
        "metadata": {"name": POLICY, "labels": {labels::COMPONENT: COMPONENT}},
        "spec": {
            "podSelector": pods,
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"from": inside}],
            // DNS may be served from anywhere, such as a cache on the node.
            "egress": [{"to": inside}, {"ports": ports(53)}, {"to": openshift, "ports": ports(5353)}],
        },
    }))?;
    run.ark.api(namespace).get_or_create(&policy).await?;
    Ok(())
}

/// The gate for the test's pods, or `None` if the policy is not enforced. An error means that it cannot be told.
pub(super) async fn probe(run: &Run, scratch: &Scratch, namespaces: &BTreeSet<String>) -> Result<Option<Gate>> {
    let namespace = &scratch.stem;
    scratch.create(namespace, Default::default(), Default::default(), &run.settings).await?;
    copy_pull_secrets(run, namespace).await?;
    let port = PROBE_PORT.to_string();
    let (listen, idle) = (["httpd", "-f", "-p", &port, "-h", "/tmp"], ["sleep", "2147483647"]);
    let (target, _) = tokio::try_join!(start(run, namespace, TARGET, &listen), start(run, namespace, CLIENT, &idle))?;

    poll("one probe pod to reach the other with no policy", ENFORCEMENT_LIMIT, &run.cancel, || async {
        let is_open = connects(run, namespace, &target).await?;
        Ok(if is_open { Wait::Done(()) } else { Wait::Not("something else blocks it".to_owned()) })
    })
    .await?;
    apply_policy(run, namespace, json!({"matchLabels": {ROLE: CLIENT}})).await?;
    let (since, mut failures) = (Instant::now(), 0);
    while failures < FAILURES_IN_A_ROW {
        if !connects(run, namespace, &target).await? {
            failures += 1;
        } else if since.elapsed() > ENFORCEMENT_LIMIT {
            return Ok(None);
        } else {
            failures = 0;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    let live = run.ark.api::<Pod>(namespace).require(TARGET).await?;
    if has_stopped(Some(&live)) {
        bail!("the probe's target stopped");
    }
    run.ark.api::<Pod>(namespace).delete(CLIENT).await?;
    refuse_other_policies(run, namespaces).await?;
    Ok(Some(gate(run, target)))
}

/// Does `work`, unless the target in `namespace` stops first: every gate would take that for being cut off.
pub(super) async fn while_target_runs<T>(
    run: &Run,
    namespace: Option<&str>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(namespace) = namespace else { return work.await };
    let pods = run.ark.api::<Pod>(namespace);
    let stopped = async {
        loop {
            // A request that fails says nothing of the pod.
            if pods.get(TARGET).await.is_ok_and(|live| has_stopped(live.as_ref())) {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        done = work => done,
        () = stopped => bail!("pod {namespace}/{TARGET} stopped, so new pods cannot prove their isolation; test again"),
    }
}

fn has_stopped(target: Option<&Pod>) -> bool {
    target.is_none_or(|pod| pod.phase() != PodPhase::Running || pod.metadata.deletion_timestamp.is_some())
}

pub(super) fn gate(run: &Run, target: String) -> Gate {
    let (image, pull_secrets) = (run.settings.helper_image.clone(), run.settings.helper_pull_secrets.clone());
    Gate { image, pull_secrets, target, is_user_assigned: false }
}

/// Policies add up, and some clusters put one of their own into every new namespace.
async fn refuse_other_policies(run: &Run, namespaces: &BTreeSet<String>) -> Result<()> {
    let lets_out = |policy: &NetworkPolicy| {
        let rules = policy.spec.iter().flat_map(|spec| spec.egress.iter().flatten());
        policy.name_any() != POLICY && rules.count() > 0
    };
    for namespace in namespaces {
        if let Some(other) = run.ark.api::<NetworkPolicy>(namespace).list("").await?.into_iter().find(lets_out) {
            bail!("something has added NetworkPolicy {} to {namespace}, which lets more traffic out", other.name_any());
        }
    }
    Ok(())
}

/// No workload runs in the probe's namespace, and no tenant has rights there, so it may have Ark's own.
async fn copy_pull_secrets(run: &Run, namespace: &str) -> Result<()> {
    for name in &run.settings.helper_pull_secrets {
        if let Some(secret) = run.ark.api::<Secret>(&run.namespace).get(name).await? {
            let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
            run.ark.api(namespace).get_or_create(&Secret { metadata, ..secret }).await?;
        }
    }
    Ok(())
}

/// Gives the pod's address once it runs.
async fn start(run: &Run, namespace: &str, name: &str, command: &[&str]) -> Result<String> {
    let size = json!({"cpu": "100m", "memory": "32Mi"});
    let mut pod: Pod = json::typed(&json!({
        "metadata": {"name": name, "labels": {labels::COMPONENT: COMPONENT, ROLE: name, "sidecar.istio.io/inject": "false"}},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": true, "runAsUser": IMAGE_USER, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe", "image": run.settings.helper_image, "imagePullPolicy": "IfNotPresent", "command": command,
                "resources": {"requests": size, "limits": size},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    }))?;
    nodes::require_linux(pod.spec.get_or_insert_default());
    pull_secrets::add(pod.spec.get_or_insert_default(), run.settings.helper_pull_secrets.clone());
    let (pods, limit) = (run.ark.api::<Pod>(namespace), run.settings.resource_timeout.get());
    let awaited = format!("probe pod {name} (--helper-image)");
    let started = poll(&awaited, limit, &run.cancel, || async {
        let live = match pods.get(name).await? {
            Some(live) => live,
            None => match pods.get_or_create(&pod).await {
                // A new namespace gets its default account a moment late.
                Err(error) if error.message.contains("serviceaccount") => return Ok(Wait::Not(error.to_string())),
                created => created?,
            },
        };
        let why = live.why_not_running();
        match live.status.as_ref().and_then(|status| status.pod_ip.clone()) {
            Some(address) if live.phase() == PodPhase::Running => Ok(Wait::Done(address)),
            _ if live.phase().is_finished() => bail!("probe pod {name} ended: {why}"),
            _ => Ok(Wait::Not(why)),
        }
    });
    let about = Involved { kind: "Pod", namespace: namespace.to_owned(), name: name.to_owned(), uid: String::new() };
    run.ark.quoting_events(started.await, &[about]).await
}

async fn connects(run: &Run, namespace: &str, target: &str) -> Result<bool> {
    let command = ["sh", "-c", CONNECT, target, &PROBE_PORT.to_string()].map(str::to_owned);
    let ran = run.ark.exec((namespace, CLIENT), "probe", &command, Duration::from_secs(60), &run.cancel).await;
    let said = [("open", true), ("closed", false)].into_iter().find(|(word, _)| ran.stdout.ends_with(word));
    let said = said.filter(|_| ran.ending == Ending::Succeeded).map(|(_, is_open)| is_open);
    said.with_context(|| format!("cannot run a command in the probe pod: {:?}", ran.ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_is_evicted_deleted_or_gone_has_stopped() {
        let pod = |metadata: Value, phase: &str| -> Pod {
            json::typed(&json!({"metadata": metadata, "status": {"phase": phase}})).unwrap()
        };
        assert!(!has_stopped(Some(&pod(json!({}), "Running"))));
        assert!(has_stopped(Some(&pod(json!({}), "Failed"))));
        assert!(has_stopped(Some(&pod(json!({"deletionTimestamp": "2026-01-02T03:04:05Z"}), "Running"))));
        assert!(has_stopped(None));
    }
}
