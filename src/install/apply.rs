//! Writes an installation to the cluster, and waits for it to work.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::manifests::{CONTAINER, Plan, flag_name};
use super::{collection, collection_of, deployment_path, get, list, path_of, refuse_if_helms, server_selector, title};
use crate::api::{GROUP, labels};
use crate::cluster::Cluster;
use crate::json::text;
use crate::wait::{Wait, poll};

const MANAGER: &str = "fieldManager=ark-install";
const CRD_LIMIT: Duration = Duration::from_secs(60);

fn locations_path(namespace: &str) -> String {
    collection(&format!("{GROUP}/v1"), "BackupStorageLocation", namespace)
}

pub(crate) async fn is_installed(cluster: &Cluster, namespace: &str) -> Result<bool> {
    let has_server = get(cluster, &deployment_path(namespace)).await?.is_some();
    Ok(has_server || !list(cluster, &locations_path(namespace)).await?.is_empty())
}

pub(crate) async fn has_default_location(cluster: &Cluster, namespace: &str) -> Result<bool> {
    Ok(get(cluster, &format!("{}/default", locations_path(namespace))).await?.is_some())
}

/// Keeps the image and flags of an earlier installation, except where the plan names its own.
pub(crate) async fn carry_over(cluster: &Cluster, plan: &mut Plan) -> Result<()> {
    let Some(deployment) = get(cluster, &deployment_path(&plan.namespace)).await? else { return Ok(()) };
    refuse_if_helms(&deployment, "upgrade")?;
    let container = deployment.pointer(CONTAINER).unwrap_or(&Value::Null);
    ensure!(
        deployment["metadata"]["labels"][labels::COMPONENT] == "server",
        "namespace {} has a Deployment named ark that this program did not install; delete it, or choose another --namespace",
        plan.namespace
    );
    plan.image = plan.image.take().or_else(|| container["image"].as_str().map(str::to_owned));
    let replaced: Vec<&str> = plan.server_args.iter().chain(&plan.dropped_args).map(|arg| flag_name(arg)).collect();
    let mut kept = Vec::new();
    let mut keeping = true;
    for arg in container["args"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        // A value written apart from its flag shares the flag's fate.
        keeping = if arg.starts_with("--") { !replaced.contains(&flag_name(arg)) } else { keeping };
        kept.extend(keeping.then(|| arg.to_owned()));
    }
    plan.server_args = join_values(&[kept, plan.server_args.clone()].concat());
    Ok(())
}

fn join_values(args: &[String]) -> Vec<String> {
    args.chunk_by(|_, next| !next.starts_with("--")).map(|flag| flag.join("=")).collect()
}

/// Creates or updates each object, and tells `report` what became of it.
pub(crate) async fn apply(cluster: &Cluster, objects: &[Value], report: impl Fn(&str, &str)) -> Result<()> {
    let (crds, others): (Vec<_>, Vec<_>) =
        objects.iter().partition(|object| object["kind"] == "CustomResourceDefinition");
    for batch in [crds, others] {
        for object in &batch {
            let outcome = put(cluster, object).await.with_context(|| format!("cannot install {}", title(object)))?;
            report(&title(object), outcome);
        }
        for crd in batch.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            await_served(cluster, crd).await?;
        }
    }
    Ok(())
}

async fn put(cluster: &Cluster, object: &Value) -> Result<&'static str> {
    let path = path_of(object);
    let old = get(cluster, &path).await?;
    ensure!(
        old.as_ref().is_none_or(|old| old["metadata"]["deletionTimestamp"].is_null()),
        "it is being deleted; try again once it is gone"
    );
    let is_ours_alone = matches!(
        text(object, "kind"),
        "CustomResourceDefinition" | "Deployment" | "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding"
    );
    let (method, url, content_type, body) = match &old {
        _ if is_ours_alone => {
            (Method::PATCH, format!("{path}?force=true&{MANAGER}"), "application/apply-patch+yaml", object.clone())
        }
        None => (Method::POST, format!("{}?{MANAGER}", collection_of(object)), "application/json", object.clone()),
        Some(old) => {
            (Method::PATCH, format!("{path}?{MANAGER}"), "application/merge-patch+json", amendment(old, object))
        }
    };
    let new: Value = serde_json::from_slice(&cluster.send(method, &url, content_type, body.to_string()).await?)?;
    Ok(match old {
        None => "created",
        Some(old) if old["metadata"]["resourceVersion"] == new["metadata"]["resourceVersion"] => "unchanged",
        Some(_) => "updated",
    })
}

/// A merge patch for an object that the operator may have added to. Leaving out `--recipient` on an upgrade, say,
/// must not switch encryption off.
fn amendment(old: &Value, new: &Value) -> Value {
    let mut patch = new.clone();
    if let Some(labels) = patch.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        // This label marks a namespace that `ark uninstall` may delete.
        labels.remove("app.kubernetes.io/name");
    }
    if let Some(spec) = patch.get_mut("spec").and_then(Value::as_object_mut) {
        spec.remove("default");
        // One choice about encryption takes the place of the other.
        if let Some(encryption) = spec.get_mut("encryption").and_then(Value::as_object_mut) {
            let other = if encryption.contains_key("disabled") { "recipients" } else { "disabled" };
            encryption.insert(other.to_owned(), Value::Null);
        }
        if let Some(config) = spec.get_mut("config").and_then(Value::as_object_mut) {
            for key in old["spec"]["config"].as_object().into_iter().flat_map(|old| old.keys()) {
                config.entry(key).or_insert(Value::Null);
            }
        }
    }
    patch
}

/// Discovery lists a CRD a moment after it is Established, and the server checks discovery.
async fn await_served(cluster: &Cluster, crd: &Value) -> Result<()> {
    let check = || async {
        let group = get(cluster, &format!("/apis/{GROUP}/v1")).await?.unwrap_or_default();
        let mut served = group["resources"].as_array().into_iter().flatten();
        let is_served = served.any(|resource| resource["name"] == crd["spec"]["names"]["plural"]);
        Ok(if is_served { Wait::Done(()) } else { Wait::Not("discovery does not list it".to_owned()) })
    };
    poll(&format!("{} to be served", title(crd)), CRD_LIMIT, &CancellationToken::new(), check).await
}

pub(crate) async fn await_server(cluster: &Cluster, namespace: &str, limit: Duration) -> Result<()> {
    let pods = format!("{}?labelSelector={}", collection("v1", "Pod", namespace), server_selector());
    let check = || async {
        let deployment = get(cluster, &deployment_path(namespace)).await?.context("the Deployment has been deleted")?;
        let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
        let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(|count| &status[count]);
        if status["observedGeneration"] == deployment["metadata"]["generation"] && counts == [wanted; 3] {
            return Ok(Wait::Done(()));
        }
        let container = deployment.pointer(CONTAINER).unwrap_or(&Value::Null);
        let is_current =
            |pod: &&Value| ["image", "args"].iter().all(|at| pod["spec"]["containers"][0][at] == container[at]);
        if let Some(why) = list(cluster, &pods).await?.iter().filter(is_current).find_map(why_hopeless) {
            bail!("the server cannot start: {why}");
        }
        Ok(Wait::Not(format!("see `kubectl -n {namespace} describe deployment,pod`")))
    };
    poll("the server to be ready", limit, &CancellationToken::new(), check).await
}

fn why_hopeless(pod: &Value) -> Option<String> {
    let status = &pod["status"]["containerStatuses"][0];
    match text(status, "state/waiting/reason") {
        "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => Some(format!(
            "the image {} cannot be pulled; pass one that the nodes can reach with --image",
            text(pod, "spec/containers/0/image")
        )),
        "CrashLoopBackOff" => {
            Some(text(status, "lastState/terminated/message").lines().last().unwrap_or("it keeps crashing").to_owned())
        }
        _ => None,
    }
}

/// Has the default location checked afresh, since its Secret may have changed, and waits for the verdict.
pub(crate) async fn await_location(cluster: &Cluster, namespace: &str, limit: Duration) -> Result<()> {
    let path = format!("{}/default", locations_path(namespace));
    let read = async || get(cluster, &path).await?.context("the location default has been deleted");
    let token = format!("install-{:08x}", rand::random::<u32>());
    let patch = json!({"metadata": {"annotations": {labels::SYNC: token}}}).to_string();
    cluster.send(Method::PATCH, &path, "application/merge-patch+json", patch).await?;
    let check = || async {
        let location = read().await?;
        let answered = location["status"]["lastSyncRequest"] == location["metadata"]["annotations"][labels::SYNC];
        Ok(if answered { Wait::Done(()) } else { Wait::Not(format!("see `kubectl -n {namespace} get jobs,pods`")) })
    };
    poll("the location default to be checked", limit, &CancellationToken::new(), check).await?;
    let status = &read().await?["status"];
    ensure!(
        status["phase"] == "Available",
        "Ark is installed, but its location is unavailable: {}",
        text(status, "message")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_replaces_the_config_and_keeps_the_choice_of_default() {
        let old = json!({"spec": {"config": {"s3Url": "x", "region": "a"}, "default": false}});
        let new = json!({"spec": {"config": {"region": "b"}, "default": true}});
        assert_eq!(amendment(&old, &new), json!({"spec": {"config": {"region": "b", "s3Url": null}}}));
    }

    #[test]
    fn a_flag_edited_in_by_hand_keeps_its_value() {
        let args = ["--z", "--log-level", "debug", "--a=2"].map(String::from);
        assert_eq!(join_values(&args), ["--z", "--log-level=debug", "--a=2"]);
    }
}
