//! What is never restored, and why.

use serde_json::Value;

use super::kubevirt;
use crate::archive::ItemKey;
use crate::filter::{is_arks_own, labels_of};
use crate::json::{annotation, at, label, list, text};
use crate::kinds::*;

pub(crate) const DERIVED: &str = "Kubernetes maintains it";

/// Why no object of this type is restored. Asking for one by name fails validation.
pub(crate) fn whole_type(resource: &str) -> Option<&'static str> {
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    match (group, plural) {
        ("", "nodes" | "events")
        | ("events.k8s.io", "events")
        | ("storage.k8s.io", "csinodes" | "volumeattachments" | "csistoragecapacities")
        | ("resource.k8s.io", "resourceslices")
        | ("coordination.k8s.io", "leasecandidates")
        | ("internal.apiserver.k8s.io", "storageversions") => Some("it describes the old cluster"),
        ("certificates.k8s.io", "certificatesigningrequests" | "podcertificaterequests") => {
            Some("it would ask for a certificate again, under Ark's identity")
        }
        (
            "ark.heptio.com" | "velero.io",
            "backups"
            | "restores"
            | "restoretests"
            | "deletebackuprequests"
            | "downloadrequests"
            | "serverstatusrequests"
            | "podvolumebackups"
            | "podvolumerestores"
            | "datauploads"
            | "datadownloads"
            | "resticrepositories"
            | "backuprepositories",
        ) => Some("it would repeat a backup tool's own work"),
        _ => None,
    }
}

/// Why an object of Ark's own is not restored.
pub(crate) fn arks_own(key: &ItemKey, object: &Value, ark_namespace: &str) -> Option<&'static str> {
    if key.resource == "configs.ark.heptio.com" {
        return Some("it would give this cluster the old one's bucket to write to");
    }
    is_arks_own(key, &labels_of(object), ark_namespace).then_some("Ark made it for its own work")
}

/// Why this archived object is not restored, as far as it alone can tell.
pub(crate) fn object(key: &ItemKey, object: &Value) -> Option<&'static str> {
    if !at(object, "metadata/deletionTimestamp").is_null() {
        return Some("it was being deleted");
    }
    let reason = whole_type(&key.resource).or_else(|| finished(&key.resource, object));
    reason.or_else(|| derived(key, object)).or_else(|| kubevirt::skip(&key.resource, object))
}

pub(crate) fn finished(resource: &str, object: &Value) -> Option<&'static str> {
    let ended = match resource {
        PODS => matches!(text(object, "status/phase"), "Succeeded" | "Failed"),
        // A failed Job has no completion time, and one whose outcome is settled may still be stopping its pods.
        JOBS => {
            !at(object, "status/completionTime").is_null()
                || list(object, "status/conditions").iter().any(|condition| {
                    matches!(text(condition, "type"), "Complete" | "Failed" | "FailureTarget" | "SuccessCriteriaMet")
                        && condition["status"] == "True"
                })
        }
        _ => false,
    };
    ended.then_some("it had finished, and would run again")
}

/// Objects that Kubernetes writes for itself. An archived copy holds the old cluster's addresses and keys.
pub(crate) fn derived(key: &ItemKey, object: &Value) -> Option<&'static str> {
    let address = (key.namespace.as_str(), key.name.as_str());
    let derived = match key.resource.as_str() {
        PODS => annotation(object, "kubernetes.io/config.mirror").is_some(),
        "configmaps" => matches!(
            address,
            (_, "kube-root-ca.crt")
                | ("kube-public", "cluster-info")
                | ("kube-system", "extension-apiserver-authentication")
                | ("kube-system", "kube-apiserver-legacy-service-account-token-tracking")
        ),
        SECRETS => is_generated_token(&key.name, object),
        SERVICES => address == ("default", "kubernetes"),
        ENDPOINTS => {
            address == ("default", "kubernetes")
                || label(object, "endpoints.kubernetes.io/managed-by") == Some("endpoint-controller")
        }
        ENDPOINT_SLICES => {
            address == ("default", "kubernetes")
                || matches!(
                    label(object, "endpointslice.kubernetes.io/managed-by"),
                    Some("endpointslice-controller.k8s.io" | "endpointslicemirroring-controller.k8s.io")
                )
        }
        "ipaddresses.networking.k8s.io" => {
            label(object, "ipaddress.kubernetes.io/managed-by") == Some("ipallocator.k8s.io")
        }
        "servicecidrs.networking.k8s.io" => key.name == "kubernetes",
        LEASES => key.namespace == "kube-node-lease" || label(object, "apiserver.kubernetes.io/identity").is_some(),
        API_SERVICES => label(object, "kube-aggregator.kubernetes.io/automanaged").is_some(),
        FLOW_SCHEMAS | "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io" => {
            annotation(object, "apf.kubernetes.io/autoupdate-spec") == Some("true")
        }
        "resourceclaims.resource.k8s.io" => annotation(object, "resource.kubernetes.io/pod-claim-name").is_some(),
        _ => false,
    };
    derived.then_some(DERIVED)
}

fn is_generated_token(name: &str, secret: &Value) -> bool {
    secret["type"] == "kubernetes.io/service-account-token"
        && annotation(secret, "kubernetes.io/service-account.name").is_some_and(|account| is_token_of(account, name))
}

/// Whether `name` is one that Kubernetes before 1.24 gave to the token Secret of `account`.
///
/// The suffix has five characters from an alphabet without vowels, which tells it from a user's `web-token-admin`.
pub(crate) fn is_token_of(account: &str, name: &str) -> bool {
    let suffix = name.strip_prefix(account).and_then(|rest| rest.strip_prefix("-token-"));
    suffix
        .is_some_and(|suffix| suffix.len() == 5 && suffix.chars().all(|c| "bcdfghjklmnpqrstvwxz0123456789".contains(c)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn skipped(resource: &str, name: &str, value: Value) -> bool {
        object(&ItemKey::new(resource, "shop", name), &value).is_some()
    }

    #[test]
    fn a_job_is_skipped_once_it_has_ended_either_way() {
        let job = |kind, status| json!({"status": {"conditions": [{"type": kind, "status": status}]}});
        assert!(skipped(JOBS, "a", job("Failed", "True")));
        assert!(skipped(JOBS, "a", job("Complete", "True")));
        assert!(!skipped(JOBS, "a", job("Failed", "False")));
        assert!(!skipped(JOBS, "a", job("Suspended", "True")));
    }

    #[test]
    fn only_generated_tokens_are_skipped() {
        let token = json!({
            "type": "kubernetes.io/service-account-token",
            "metadata": {"annotations": {"kubernetes.io/service-account.name": "web"}},
        });
        assert!(skipped(SECRETS, "web-token-x7k2p", token.clone()));
        assert!(!skipped(SECRETS, "web-token-admin", token));
        assert!(!skipped(SECRETS, "web-token-x7k2p", json!({"type": "Opaque"})));
    }

    #[test]
    fn other_projects_backups_are_ordinary_objects() {
        assert!(whole_type("backups.velero.io").is_some());
        assert!(whole_type("restores.ark.heptio.com").is_some());
        assert!(whole_type("backups.postgresql.cnpg.io").is_none());
    }
}
