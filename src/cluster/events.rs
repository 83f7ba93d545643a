//! Events, which are often the only place where the kubelet or a provisioner says why something does not happen.

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use serde_json::Value;

use super::Cluster;
use crate::{api, json};

/// Cleaning up must not wait long for a courtesy.
const LIMIT: std::time::Duration = std::time::Duration::from_secs(5);

/// An object that Events may be about.
pub(crate) struct Involved {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    /// If it is known, it keeps out the Events of an earlier object of the same name.
    pub uid: String,
}

impl Involved {
    pub fn of(kind: &'static str, object: &Value) -> Self {
        let [namespace, name, uid] = [json::namespace, json::name, json::uid].map(|field| field(object).to_owned());
        Self { kind, namespace, name, uid }
    }

    /// A pod, and the claims that it names.
    pub fn pod_and_claims(pod: &Value) -> Vec<Self> {
        let claims = json::list(pod, "spec/volumes").iter();
        let claims =
            claims.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()).map(|name| Self {
                kind: "PersistentVolumeClaim",
                namespace: json::namespace(pod).to_owned(),
                name: name.to_owned(),
                uid: String::new(),
            });
        std::iter::once(Self::of("Pod", pod)).chain(claims).collect()
    }
}

impl Cluster {
    /// The object's last warning, or without one its last Event of any type.
    pub async fn last_event(&self, about: &Involved) -> Option<String> {
        let Involved { kind, namespace, name, uid } = about;
        let params = ListParams::default().fields(&format!("involvedObject.kind={kind},involvedObject.name={name}"));
        let events = tokio::time::timeout(LIMIT, self.api::<Event>(namespace).list(&params)).await.ok()?.ok()?;
        let own = events.into_iter().filter(|event| uid.is_empty() || event.involved_object.uid.as_ref() == Some(uid));
        let last = own.max_by_key(|event| {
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
