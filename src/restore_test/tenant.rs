//! Keeps a tenant from doing more in a scratch namespace than in its own.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{LimitRange, Namespace, Pod, ResourceQuota};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::json;

use super::scratch::{COMPONENT, ENFORCE};
use crate::api::labels;
use crate::cluster::WriteOptions;
use crate::json;
use crate::run::{self, Run, Tenancy};
use crate::wait::{Wait, poll};

type Map = BTreeMap<String, String>;

const ENFORCE_VERSION: &str = "pod-security.kubernetes.io/enforce-version";
/// How the annotations begin that say which nodes a namespace's pods may run on.
const PLACEMENT: [&str; 2] = ["scheduler.alpha.kubernetes.io/", "openshift.io/node-selector"];
/// How long the quota controller gets to notice a new quota.
const QUOTA_LAG: Duration = Duration::from_secs(60);

/// The labels and the annotations that a scratch namespace takes from the tenant's.
pub(super) async fn restrictions(run: &Run, tenancy: &Tenancy) -> Result<(Map, Map)> {
    let name = &tenancy.owner.namespace;
    let own = run.ark.api_all::<Namespace>().require(name).await?;
    let mut labels = own.labels().clone();
    if !labels.contains_key(ENFORCE) && is_restricted_by_default(run, name).await? {
        labels.insert(ENFORCE.to_owned(), "restricted".to_owned());
    }
    let mut annotations = own.annotations().clone();
    annotations.retain(|key, _| PLACEMENT.iter().any(|prefix| key.starts_with(prefix)));
    Ok((pod_security(labels), annotations))
}

/// A scratch namespace enforces `baseline` in any case.
fn pod_security(mut labels: Map) -> Map {
    let is_enforced = labels.get(ENFORCE).is_some_and(|level| level != "privileged");
    labels.retain(|key, _| is_enforced && (key == ENFORCE || key == ENFORCE_VERSION));
    labels
}

/// The cluster's default level is in no object, so a pod that only `restricted` refuses is tried in a dry run.
async fn is_restricted_by_default(run: &Run, namespace: &str) -> Result<bool> {
    let pod: Pod = json::typed(&json!({
        "metadata": {"generateName": "ark-"},
        "spec": {"containers": [{"name": "probe", "image": run.settings.helper_image}]},
    }))?;
    let dry_run = WriteOptions { dry_run: true, ..WriteOptions::default() };
    let tried = run.workloads.api::<Pod>(namespace).create_with(&pod, dry_run).await;
    Ok(tried.is_err_and(|error| error.message.contains("violates PodSecurity \"restricted")))
}

/// Gives a new scratch namespace the tenant's LimitRanges and quotas, and only then lets the tenant's user in.
pub(super) async fn admit(run: &Run, tenancy: &Tenancy, scratch: &str) -> Result<()> {
    let own = &tenancy.owner.namespace;
    let copy_of = |original: ObjectMeta| ObjectMeta {
        name: original.name,
        labels: Some(labels::map([(labels::COMPONENT, COMPONENT)])),
        ..ObjectMeta::default()
    };
    for LimitRange { metadata, spec } in run.ark.api::<LimitRange>(own).list("").await? {
        run.ark.api::<LimitRange>(scratch).get_or_create(&LimitRange { metadata: copy_of(metadata), spec }).await?;
    }
    let quotas = run.ark.api::<ResourceQuota>(scratch);
    for ResourceQuota { metadata, spec, .. } in run.ark.api::<ResourceQuota>(own).list("").await? {
        quotas.get_or_create(&ResourceQuota { metadata: copy_of(metadata), spec, status: None }).await?;
    }
    let look = || async {
        Ok(match quotas.list("").await?.into_iter().find(|quota| !is_enforced(quota)) {
            Some(quota) => Wait::Not(format!("{} has no status; check kube-controller-manager", quota.name_any())),
            None => Wait::Done(()),
        })
    };
    poll(&format!("the quotas of namespace {scratch}"), QUOTA_LAG, &run.cancel, look).await?;
    run::bind_tenant(&run.ark, &run.workloads, &tenancy.tenant, scratch).await
}

/// Admission goes by a quota's status.
fn is_enforced(quota: &ResourceQuota) -> bool {
    quota.spec.as_ref().is_none_or(|spec| spec.hard.is_none())
        || quota.status.as_ref().is_some_and(|status| status.hard.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scratch_namespace_takes_a_level_that_is_enforced_and_no_other_label() {
        let taken = |level| pod_security(labels::map([(ENFORCE, level), (ENFORCE_VERSION, "v1.30"), ("team", "a")]));
        assert_eq!(taken("restricted"), labels::map([(ENFORCE, "restricted"), (ENFORCE_VERSION, "v1.30")]));
        assert!(taken("privileged").is_empty());
        assert!(pod_security(labels::map([(ENFORCE_VERSION, "v1.0")])).is_empty());
    }
}
