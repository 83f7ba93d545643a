//! Events, which are often the only place where the kubelet or a provisioner says why something does not happen.

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, Pod};
use kube::{Resource, ResourceExt};
use tokio::sync::Semaphore;

use super::{Cluster, ListOptions, ResourceType};
use crate::api;

/// Events only explain a failure, so reporting it must not wait long for them.
const LIMIT: std::time::Duration = std::time::Duration::from_secs(5);
/// The API server has no cache of Events, so it decodes each of a namespace's once for every watch.
static WATCHES: Semaphore = Semaphore::const_new(8);

/// An object that Events may be about.
pub(crate) struct Involved {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    /// If it is known, it keeps out the Events of an earlier object of the same name.
    pub uid: String,
}

impl Involved {
    pub fn new<K: k8s_openapi::Resource + Resource>(object: &K) -> Self {
        let (namespace, uid) = (object.namespace().unwrap_or_default(), object.uid().unwrap_or_default());
        Self { kind: K::KIND, namespace, name: object.name_any(), uid }
    }

    /// A pod, and the PVCs that it names.
    pub fn pod_and_pvcs(pod: &Pod) -> Vec<Self> {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let pvcs = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref()).map(|pvc| Self {
            kind: <PersistentVolumeClaim as k8s_openapi::Resource>::KIND,
            namespace: pod.namespace().unwrap_or_default(),
            name: pvc.claim_name.clone(),
            uid: String::new(),
        });
        std::iter::once(Self::new(pod)).chain(pvcs).collect()
    }
}

impl Cluster {
    async fn events(&self, about: &Involved) -> Option<Vec<Event>> {
        let Involved { kind, namespace, name, uid } = about;
        let field_selector = format!("involvedObject.kind={kind},involvedObject.name={name}");
        let is_own = |event: &Event| uid.is_empty() || event.involved_object.uid.as_ref() == Some(uid);
        let (events, options) = (self.api(namespace), ListOptions { field_selector, ..ListOptions::default() });
        tokio::time::timeout(LIMIT, events.list_where(options, is_own)).await.ok()?.ok()
    }

    /// Returns once the kubelet reports that it has started a container, by when the pod's volumes are mounted. The pod's
    /// status says so up to a second later. Events can be lost or forbidden, and then this never returns.
    pub async fn container_started(&self, pod: &Involved, container: &str) {
        let _permit = WATCHES.acquire().await;
        let fields = format!(
            "reason=Started,involvedObject.uid={},involvedObject.fieldPath=spec.containers{{{container}}}",
            pod.uid
        );
        self.first_change(&ResourceType::of::<Event>(true), &pod.namespace, &fields, "").await;
    }

    /// How often `words` have been said of the object, unless its Events cannot be read.
    pub async fn count_events(&self, about: &Involved, words: &str) -> Option<i64> {
        let says = |event: &Event| event.message.as_ref().is_some_and(|message| message.contains(words));
        Some(self.events(about).await?.into_iter().filter(says).map(|event| i64::from(event.count.unwrap_or(1))).sum())
    }

    /// The object's last warning, or without one its last Event of any type.
    pub async fn last_event(&self, about: &Involved) -> Option<String> {
        let last = self.events(about).await?.into_iter().max_by_key(|event| {
            let time =
                event.last_timestamp.as_ref().map(|time| time.0).or(event.event_time.as_ref().map(|time| time.0));
            (event.type_.as_deref() == Some("Warning"), time)
        })?;
        Some(format!("{}: {}", last.reason.unwrap_or_default(), api::clip(last.message?.trim(), 600)))
    }

    /// Adds to the error of a wait what was last said about the objects that it waited for.
    pub async fn quoting_events<T>(&self, waited: Result<T>, about: &[Involved]) -> Result<T> {
        let Err(error) = waited else { return waited };
        let mut message = format!("{error:#}");
        for object in about {
            if let Some(event) = self.last_event(object).await {
                message.push_str(&format!("; the last Event of {} {} is {event}", object.kind, object.name));
            }
        }
        Err(anyhow!(message))
    }
}
