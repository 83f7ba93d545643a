//! OpenShift admits a pod only under a SecurityContextConstraints (SCC) that its account or its creator may use. The
//! one that everybody may use, `restricted-v2`, allows only the IDs that the pod's namespace was given.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::{Namespace, PodSpec};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::cluster::{ApiError, Cluster};

/// The user and group of Ark's image.
pub(crate) const IMAGE_USER: i64 = 65532;
const GROUP: &str = "security.openshift.io";
const PLURAL: &str = "securitycontextconstraints";
const USERS: &str = "openshift.io/sa.scc.uid-range";
const GROUPS: &str = "openshift.io/sa.scc.supplemental-groups";

/// The first user and group that OpenShift gave a namespace. No other group may be a pod's `fsGroup`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AssignedIds {
    pub user: i64,
    pub group: i64,
}

impl AssignedIds {
    /// `None` in any other cluster.
    pub fn of(namespace: &Namespace) -> Option<Self> {
        // A range is START/SIZE or START-END, and there may be several.
        let start = |key: &str| namespace.annotations().get(key)?.split(['/', '-']).next()?.trim().parse().ok();
        let user = start(USERS)?;
        Some(Self { user, group: start(GROUPS).unwrap_or(user) })
    }

    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Option<Self>, ApiError> {
        Ok(cluster.api_all::<Namespace>().get(namespace).await?.as_ref().and_then(Self::of))
    }

    /// Puts them wherever a pod names the image's. An ID that an operator chose stays.
    pub fn replace_defaults(self, pod: &mut PodSpec) {
        let Some(context) = &mut pod.security_context else { return };
        let ids = [
            (&mut context.run_as_user, self.user),
            (&mut context.run_as_group, self.group),
            (&mut context.fs_group, self.group),
        ];
        for (id, assigned) in ids.into_iter().filter(|(id, _)| **id == Some(IMAGE_USER)) {
            *id = Some(assigned);
        }
    }
}

/// A SecurityContextConstraints, with only the fields that Ark reads by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Scc {
    metadata: ObjectMeta,
    allow_host_dir_volume_plugin: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    seccomp_profiles: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    users: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<String>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl k8s_openapi::Resource for Scc {
    const API_VERSION: &str = "security.openshift.io/v1";
    const GROUP: &str = GROUP;
    const KIND: &str = "SecurityContextConstraints";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = PLURAL;
    type Scope = k8s_openapi::ClusterResourceScope;
}

impl k8s_openapi::Metadata for Scc {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Scc {
    /// Asking needs no permission.
    pub async fn is_served(cluster: &Cluster) -> Result<bool, ApiError> {
        Ok(cluster.served_resources(GROUP).await?.iter().any(|resource| resource == PLURAL))
    }

    /// Of the built-in ones that allow a folder of the node, only `privileged` also allows a seccomp profile.
    fn suits_movers(&self) -> bool {
        self.allow_host_dir_volume_plugin && self.seccomp_profiles.as_ref().is_some_and(|all| !all.is_empty())
    }
}

/// Whether this is OpenShift, and the movers' account may use no SCC that would admit them.
///
/// A dry run cannot tell. Its creator's SCCs would count too, and a mover's pod is created by the Job controller.
pub(crate) async fn refuses_movers(cluster: &Cluster, namespace: &str, account: &str) -> Result<bool, ApiError> {
    if AssignedIds::read(cluster, namespace).await?.is_none() || !Scc::is_served(cluster).await? {
        return Ok(false);
    }
    let user = format!("system:serviceaccount:{namespace}:{account}");
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    for scc in cluster.api_all::<Scc>().list("").await?.into_iter().filter(Scc::suits_movers) {
        let is_named = scc.users.iter().flatten().any(|named| *named == user)
            || scc.groups.iter().flatten().any(|named| groups.contains(&named.as_str()));
        let spec = SubjectAccessReviewSpec {
            user: Some(user.clone()),
            groups: Some(groups.map(str::to_owned).into()),
            resource_attributes: Some(ResourceAttributes {
                verb: Some("use".to_owned()),
                group: Some(GROUP.to_owned()),
                resource: Some(PLURAL.to_owned()),
                name: Some(scc.name_any()),
                namespace: Some(namespace.to_owned()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        if is_named || cluster.api_all().create(&review).await?.status.is_some_and(|status| status.allowed) {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_namespace_has_the_first_id_of_each_range() {
        let of = |annotations| AssignedIds::of(&from_value(json!({"metadata": {"annotations": annotations}})).unwrap());
        assert_eq!(of(json!({USERS: "1000/10"})), Some(AssignedIds { user: 1000, group: 1000 }));
        assert_eq!(of(json!({USERS: "5-9", GROUPS: "70/3,90/3"})), Some(AssignedIds { user: 5, group: 70 }));
        assert_eq!([of(json!({})), of(json!({USERS: "many"}))], [None, None]);
    }

    #[test]
    fn only_the_ids_of_the_image_are_replaced() {
        let pod = |user, group| {
            from_value::<PodSpec>(json!({"securityContext": {"runAsUser": user, "runAsGroup": group}})).unwrap()
        };
        let mut mover = pod(0, IMAGE_USER);
        AssignedIds { user: 5, group: 70 }.replace_defaults(&mut mover);
        assert_eq!(mover, pod(0, 70));
    }
}
