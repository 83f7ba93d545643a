//! A volume has one writer. A restore holds a Lease beside the claim or pod that it fills, until the restore ends.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::objects::{Kind, Objects};
use super::{copy, together};
use crate::api::labels;
use crate::cluster::Cluster;
use crate::json::{self, label, text};
use crate::run::Run;

const COMPONENT: &str = "volume-lease";
const DURATION: Duration = Duration::from_secs(120);
const RENEW: Duration = Duration::from_secs(30);

pub(super) struct Lease {
    held: Held,
    _renewals: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Held {
    cluster: Cluster,
    namespace: String,
    name: String,
    run_uid: String,
}

impl Lease {
    /// `owner` is a live object of the core `kind`. It fails at once if another restore has the lease.
    pub(super) async fn acquire(run: &Run, kind: &str, owner: &Value) -> Result<Self> {
        let (namespace, name) = (json::namespace(owner).to_owned(), format!("ark-restore-{}", json::uid(owner)));
        let held = Held { cluster: run.cluster.clone(), namespace, name, run_uid: run.uid.clone() };
        let mut wanted = json!({
            "metadata": {
                "name": held.name,
                "labels": {labels::COMPONENT: COMPONENT, labels::RUN_UID: run.uid},
                "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": json::name(owner), "uid": json::uid(owner)}],
            },
            "spec": {
                "holderIdentity": format!("{}/{}", run.namespace, run.name),
                "leaseDurationSeconds": DURATION.as_secs(),
                "renewTime": MicroTime(Timestamp::now()),
            },
        });
        let found = held.leases().ensure(wanted.clone()).await?;
        if !held.owns(&found) {
            let (holder, renewed) = (text(&found, "spec/holderIdentity"), text(&found, "spec/renewTime").parse());
            let is_alive = renewed.is_ok_and(|renewed: Timestamp| renewed + DURATION > Timestamp::now());
            ensure!(!is_alive, "restore {holder} is writing to it; wait for that one to end");
            // Its runner is gone, but its mover may not be.
            let (home, old_run) = (holder.split('/').next().unwrap_or_default(), label(&found, labels::RUN_UID));
            copy::stop_all(&run.cluster, home, old_run.unwrap_or_default()).await?;
            wanted["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"].clone();
            held.leases().patch(&held.name, wanted).await.context("another restore has just taken it over")?;
        }
        let renewed = held.clone();
        let renewals = tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW).await;
                renewed.renew().await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
            }
        });
        Ok(Self { held, _renewals: AbortOnDropHandle::new(renewals) })
    }

    /// Fails unless this restore still holds it.
    pub(super) async fn confirm(&self) -> Result<()> {
        self.held.find().await.map(drop)
    }

    pub(super) async fn release(self) -> Result<()> {
        let Self { held, .. } = self;
        match held.leases().get(&held.name).await? {
            Some(lease) if held.owns(&lease) => held.leases().delete(&held.name).await,
            _ => Ok(()),
        }
    }
}

impl Held {
    fn leases(&self) -> Objects {
        Objects::new(&self.cluster, Kind::Lease, &self.namespace)
    }

    fn owns(&self, lease: &Value) -> bool {
        label(lease, labels::RUN_UID) == Some(&self.run_uid)
    }

    async fn find(&self) -> Result<Value> {
        let lease = self.leases().get(&self.name).await?.filter(|lease| self.owns(lease));
        lease.with_context(|| format!("this restore has lost its Lease {}/{}", self.namespace, self.name))
    }

    async fn renew(&self) -> Result<()> {
        let metadata = json!({"resourceVersion": self.find().await?["metadata"]["resourceVersion"]});
        let renewal = json!({"metadata": metadata, "spec": {"renewTime": MicroTime(Timestamp::now())}});
        self.leases().patch(&self.name, renewal).await
    }
}

/// For a run whose runner died, once its movers are gone.
pub(super) async fn release_all(cluster: &Cluster, run_uid: &str) -> Result<()> {
    let (leases, mut outcomes) = (Objects::new(cluster, Kind::Lease, ""), Vec::new());
    for lease in leases.list(&format!("{}={COMPONENT},{}={run_uid}", labels::COMPONENT, labels::RUN_UID)).await? {
        outcomes.push(leases.beside(&lease).delete(json::name(&lease)).await);
    }
    together(outcomes)
}
