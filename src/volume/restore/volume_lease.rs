//! A volume has one writer. A restore holds a Kubernetes Lease beside the PVC or pod that it fills.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use tokio_util::task::AbortOnDropHandle;

use crate::api::labels;
use crate::cluster::{Api, Cluster, Patch};
use crate::run::Run;
use crate::volume::file_copy::mover;
use crate::volume::report::together;

const COMPONENT: &str = "volume-lease";
const DURATION_SECONDS: u16 = 120;
const RENEW_EVERY: Duration = Duration::from_secs(30);

pub(crate) struct VolumeLease {
    object: LeaseObject,
    _renewals: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct LeaseObject {
    leases: Api<Lease>,
    namespace: String,
    name: String,
    run_uid: String,
}

impl VolumeLease {
    /// `owner` is the live PVC or pod. It fails at once if another restore has the Lease.
    pub async fn acquire(run: &Run, owner: &impl Resource<DynamicType = ()>) -> Result<Self> {
        let namespace = owner.namespace().unwrap_or_default();
        let name = format!("ark-restore-{}", owner.uid().unwrap_or_default());
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some(labels::map([(labels::COMPONENT, COMPONENT), (labels::RUN_UID, &run.uid)])),
            owner_references: Some(Vec::from_iter(owner.owner_ref(&()))),
            ..ObjectMeta::default()
        };
        let spec = LeaseSpec {
            holder_identity: Some(format!("{}/{}", run.namespace, run.name)),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        let wanted = Lease { metadata, spec: Some(spec) };
        let object = LeaseObject { leases: run.ark.api(&namespace), namespace, name, run_uid: run.uid.clone() };
        let found = object.leases.get_or_create(&wanted).await?;
        if !object.is_own(&found) {
            object.take_over(run, &found, wanted).await?;
        }
        let renewed = object.clone();
        let renewals = tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                renewed.renew().await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
            }
        });
        Ok(Self { object, _renewals: AbortOnDropHandle::new(renewals) })
    }

    /// Fails unless this restore still holds it.
    pub async fn confirm(&self) -> Result<()> {
        self.object.require_own().await.map(drop)
    }

    pub async fn release(self) -> Result<()> {
        let Self { object, .. } = self;
        if object.leases.get(&object.name).await?.is_some_and(|lease| object.is_own(&lease)) {
            object.leases.delete(&object.name).await?;
        }
        Ok(())
    }

    /// For a run whose runner died, once its movers are gone.
    pub async fn release_all(cluster: &Cluster, run_uid: &str) -> Result<()> {
        let selector = format!("{}={COMPONENT},{}={run_uid}", labels::COMPONENT, labels::RUN_UID);
        let mut outcomes = Vec::new();
        for lease in cluster.api_all::<Lease>().list(&selector).await? {
            let leases = cluster.api::<Lease>(&lease.namespace().unwrap_or_default());
            outcomes.push(leases.delete(&lease.name_any()).await.map_err(Into::into));
        }
        together(outcomes)
    }
}

impl LeaseObject {
    fn is_own(&self, lease: &Lease) -> bool {
        lease.labels().get(labels::RUN_UID) == Some(&self.run_uid)
    }

    /// Fails unless the other restore's Lease has expired.
    async fn take_over(&self, run: &Run, found: &Lease, wanted: Lease) -> Result<()> {
        let LeaseSpec { holder_identity, renew_time, .. } = found.spec.clone().unwrap_or_default();
        let (restore, duration) = (holder_identity.unwrap_or_default(), Duration::from_secs(DURATION_SECONDS.into()));
        let is_alive = renew_time.is_some_and(|renewed| renewed.0 + duration > Timestamp::now());
        ensure!(!is_alive, "restore {restore} is writing to it; wait for that one to end");
        // Its runner is gone, but its mover may not be.
        let old_run = found.labels().get(labels::RUN_UID).map_or("", String::as_str);
        match run.tenant {
            // A tenant can write a Lease that names any run.
            Some(_) => mover::stop_writing_to(run, old_run, &self.namespace).await?,
            None => mover::stop_all(&run.ark, restore.split('/').next().unwrap_or_default(), old_run).await?,
        }
        let take = |lease: &mut Lease| (lease.metadata.labels, lease.spec) = (wanted.metadata.labels, wanted.spec);
        let taken = self.leases.patch_with(found, Patch::OBJECT.if_unchanged(), take).await;
        taken.map(drop).context("another restore has just taken it over")
    }

    async fn require_own(&self) -> Result<Lease> {
        let lease = self.leases.get(&self.name).await?.filter(|lease| self.is_own(lease));
        lease.with_context(|| format!("this restore has lost its Lease {}/{}", self.namespace, self.name))
    }

    async fn renew(&self) -> Result<()> {
        let renew =
            |lease: &mut Lease| lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        self.leases.patch_with(&self.require_own().await?, Patch::OBJECT.if_unchanged(), renew).await?;
        Ok(())
    }
}
