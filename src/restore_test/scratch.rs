//! The namespaces of one test. Their names and labels follow from its UID.

use std::collections::BTreeMap;
use std::convert::Infallible;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use sha2::{Digest, Sha256};

use crate::api::labels;
use crate::cluster::{Api, Cluster};
use crate::run::Settings;

/// The component label of a test's namespaces and new PersistentVolumes.
pub(super) const COMPONENT: &str = "restore-test";
/// Label on the namespaces that a backup is restored into: the test's UID. Their pods may reach each other.
pub(super) const RESTORED_BY: &str = "ark.heptio.com/restore-test";
/// Annotation on a namespace: the time after which any test may remove it.
pub(super) const EXPIRES: &str = "ark.heptio.com/expires";
/// Annotation on a namespace: the namespace in the backup that it is a copy of.
pub(super) const COPY_OF: &str = "ark.heptio.com/copy-of";
/// Label on a namespace: its Pod Security level.
pub(super) const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const LONGEST_NAME: usize = 63;

pub(super) struct Scratch {
    pub api: Api<Namespace>,
    pub uid: String,
    /// The name of the probe's namespace, and the start of the others' names.
    pub stem: String,
}

impl Scratch {
    pub fn of(cluster: &Cluster, uid: &str) -> Self {
        let stem = format!("{}{}", labels::SCRATCH_PREFIX, hex::encode(&Sha256::digest(uid)[..5]));
        Self { api: cluster.api_all(), uid: uid.to_owned(), stem }
    }

    pub fn name_for(&self, source: &str) -> String {
        copy_name(&self.stem, source)
    }

    /// Whether a namespace, which may be gone, is one that this test restores into.
    pub fn owns(&self, namespace: &str) -> bool {
        namespace.strip_prefix(&self.stem).is_some_and(|rest| rest.starts_with('-'))
    }

    pub async fn list(&self) -> Result<Vec<Namespace>> {
        let selector = format!("{}={COMPONENT},{}={}", labels::COMPONENT, labels::RUN_UID, self.uid);
        let mut found = self.api.list(&selector).await?;
        // A label alone must not be enough to have a namespace deleted.
        found.retain(|namespace| namespace.name_any().starts_with(&self.stem));
        Ok(found)
    }

    pub async fn create(
        &self,
        name: &str,
        pod_security: BTreeMap<String, String>,
        mut annotations: BTreeMap<String, String>,
        settings: &Settings,
    ) -> Result<()> {
        let mut own = labels::map([
            (labels::COMPONENT, COMPONENT),
            (labels::RUN_UID, &self.uid),
            (labels::EXCLUDE_FROM_BACKUP, "true"),
            (&labels::velero_spelling(labels::EXCLUDE_FROM_BACKUP), "true"),
            // This also holds for the pods that a webhook changes or an operator makes.
            (ENFORCE, "baseline"),
        ]);
        own.extend(pod_security);
        own.extend(self.owns(name).then(|| (RESTORED_BY.to_owned(), self.uid.clone())));
        annotations.insert(EXPIRES.to_owned(), next_expiry(settings).to_string());
        let (name, annotations) = (Some(name.to_owned()), Some(annotations));
        let metadata = ObjectMeta { name, labels: Some(own), annotations, ..ObjectMeta::default() };
        let live = self.api.get_or_create(&Namespace { metadata, ..Namespace::default() }).await?;
        let is_own = live.labels().get(labels::RUN_UID) == Some(&self.uid);
        ensure!(is_own, "namespace {} exists, and is not this test's", live.name_any());
        Ok(())
    }

    pub async fn expire_at(&self, time: Timestamp) -> Result<()> {
        let set =
            |namespace: &mut Namespace| drop(namespace.annotations_mut().insert(EXPIRES.to_owned(), time.to_string()));
        for namespace in self.list().await? {
            self.api.update_if_exists(&namespace.name_any(), set).await?;
        }
        Ok(())
    }

    /// Keeps moving the expiry. In direct mode nothing else shows that the test is alive.
    pub async fn renew(&self, settings: &Settings) -> Infallible {
        loop {
            tokio::time::sleep(settings.heartbeat_timeout.get() / 3).await;
            if let Err(error) = self.expire_at(next_expiry(settings)).await {
                tracing::warn!("cannot renew the scratch namespaces: {error:#}");
            }
        }
    }
}

fn next_expiry(settings: &Settings) -> Timestamp {
    settings.heartbeat_timeout.after(Timestamp::now())
}

fn copy_name(stem: &str, source: &str) -> String {
    let name = format!("{stem}-{source}");
    if name.len() <= LONGEST_NAME {
        return name;
    }
    format!("{}-{}", &name[..name.floor_char_boundary(LONGEST_NAME - 7)], hex::encode(&Sha256::digest(source)[..3]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_legal_and_distinct() {
        let [a, b] = ["a", "b"].map(|last| copy_name("ark-test-0123456789", &("x".repeat(62) + last)));
        assert!(a != b && a.len() == 63 && labels::is_scratch_namespace(&a));
        assert!(!labels::is_scratch_namespace("ark-test-environment"));
    }
}
