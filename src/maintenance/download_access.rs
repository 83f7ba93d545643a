//! Lets one user forward a port to the pod that serves a DownloadRequest, for as long as the request exists.

use anyhow::{Context, Result};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use super::installation::Installation;
use crate::api::{DownloadRequest, labels};

const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) async fn grant(installation: Installation<'_>, request: &DownloadRequest, pod: &str) -> Result<()> {
    let (role, binding) = access(request, pod);
    let created = async {
        // The Job may create these, and not read them.
        match installation.api::<Role>().create(&role).await {
            Err(error) if !error.is_already_exists() => return Err(error),
            _ => {}
        }
        match installation.api::<RoleBinding>().create(&binding).await {
            Err(error) if !error.is_already_exists() => Err(error),
            _ => Ok(()),
        }
    };
    created
        .await
        .with_context(|| format!("cannot let {:?} reach the Job; the admin must upgrade Ark", request.spec.user))
}

fn access(request: &DownloadRequest, pod: &str) -> (Role, RoleBinding) {
    // A Job that is launched again has another pod.
    let name = format!("{pod}-{}", request.uid().unwrap_or_default());
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        labels: Some(labels::map([(labels::COMPONENT, "download")])),
        owner_references: Some(Vec::from_iter(request.owner_ref(&()))),
        ..ObjectMeta::default()
    };
    let rule = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["pods/portforward".to_owned()]),
        resource_names: Some(vec![pod.to_owned()]),
        verbs: vec!["get".to_owned(), "create".to_owned()],
        ..PolicyRule::default()
    };
    let user = Subject {
        api_group: Some(RBAC.to_owned()),
        kind: "User".to_owned(),
        name: request.spec.user.clone(),
        namespace: None,
    };
    let role_ref = RoleRef { api_group: RBAC.to_owned(), kind: "Role".to_owned(), name };
    (
        Role { metadata: metadata.clone(), rules: Some(vec![rule]) },
        RoleBinding { metadata, role_ref, subjects: Some(vec![user]) },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_user_reaches_one_pod_until_the_request_goes() {
        let mut request = DownloadRequest::new("shop.log", Default::default());
        (request.spec.user, request.metadata.uid) = ("ann".to_owned(), Some("1".to_owned()));
        let (role, binding) = access(&request, "pod");
        let rule = json!({
            "apiGroups": [""], "resources": ["pods/portforward"], "resourceNames": ["pod"], "verbs": ["get", "create"]
        });
        assert_eq!(json!(role.rules), json!([rule]));
        assert_eq!(json!(binding.subjects), json!([{"apiGroup": RBAC, "kind": "User", "name": "ann"}]));
        assert_eq!(binding.role_ref.name, role.name_any());
        assert_eq!([&role.owner_references()[0].uid, &binding.owner_references()[0].uid], ["1", "1"]);
    }
}
