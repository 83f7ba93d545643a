//! The safety backups of a rollback, which its own process takes, so that they need no free Job slot.
//!
//! The first is of the running namespace, and is the one that an undo names. The second follows the stop, uploads what
//! was written in between, and has the volumes at rest, so an undo takes its files. A run that finishes an interrupted
//! rollback takes a second one too, which no undo reads, so that nothing written in the meantime is lost either.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::inventory::Inventory;
use super::journal::backup_uid;
use crate::api::{Backup, BackupSpec, Duration, Phase, RestoreSpec, labels};
use crate::archive::Reader;
use crate::backup::Pipeline;
use crate::restore::signature;
use crate::run::{Env, Locations, Run};
use crate::store::{File, Store, StoredBackup};
use crate::volume::SavedVolumes;

const STOPPED: &str = "-stopped-";
const RESUMED: &str = "-resumed-";

/// A safety backup that has been read back.
pub(super) struct Saved {
    pub name: String,
    pub reader: Reader,
    pub objects: Inventory,
    pub volumes: SavedVolumes,
}

/// Where safety backups go.
pub(super) struct Safety {
    run: Run,
    spec: RestoreSpec,
    namespace: String,
    store: Store,
}

impl Safety {
    /// Beside `target`, or in the default location if that one's is read-only. A tenant's go to its own location.
    pub async fn open(run: &Run, spec: &RestoreSpec, namespace: &str, target: &StoredBackup) -> Result<Self> {
        let mut store = run.store.clone();
        if run.direct && target.locate(File::Archive).is_some_and(|archive| archive.keys().is_some()) {
            store = store.encrypting_to_identities();
        } else if !run.direct && (store.read_only() || run.tenant.is_some()) {
            let locations = Locations::load(&run.ark, &run.namespace).await?;
            let mut name = locations.default_name(&run.settings);
            if let Some(tenancy) = &run.tenant {
                name = tenancy.location(name);
            }
            let name = name.map_err(|error| anyhow!(error))?;
            let location = locations.usable(&name).map_err(|errors| anyhow!(errors.join("; ")))?;
            store = Store::connect(&run.ark, location, &run.settings.store_options()).await?;
        }
        ensure!(
            !store.read_only(),
            "location {} is read-only, so no safety backup can be taken; make {} writable",
            store.name(),
            if run.tenant.is_some() { "it" } else { "the default location" }
        );
        Ok(Self { run: run.clone(), spec: spec.clone(), namespace: namespace.to_owned(), store })
    }

    /// `types` are the namespaced types to save, or empty for all, and `claims` the PVCs whose files to save.
    pub async fn take_first(&self, types: &[String], claims: &[&str]) -> Result<Saved> {
        let name = format!("safety-{}-{:04x}", now(), rand::random::<u16>());
        let name = match &self.run.tenant {
            Some(tenancy) => tenancy.owner.full_name(&name),
            None => format!("{}-{name}", self.namespace),
        };
        self.take(&name, false, types, claims).await
    }

    pub async fn take_second(
        &self,
        first: &str,
        has_written: bool,
        types: &[String],
        claims: &[&str],
    ) -> Result<Saved> {
        let name = format!("{first}{}{}", if has_written { RESUMED } else { STOPPED }, now());
        self.take(&name, true, types, claims).await
    }

    async fn take(&self, name: &str, is_second: bool, types: &[String], claims: &[&str]) -> Result<Saved> {
        let run = &self.run;
        let waiting = run.progress.waiting_for(format!("safety backup {name}"));
        waiting.because(Some(if is_second { "it saves what was written until the stop" } else { "it is being taken" }));
        let spec = BackupSpec {
            included_namespaces: vec![self.namespace.clone()],
            included_namespace_scoped_resources: types.to_vec(),
            storage_location: if run.direct { String::new() } else { self.store.name().to_owned() },
            // Only files can be put back into a PVC that exists.
            snapshot_volumes: Some(false),
            ttl: run
                .tenant
                .as_ref()
                .and_then(|it| ttl_within(it.tenant.spec.limits.ttl, run.settings.default_backup_ttl)),
            ..BackupSpec::default()
        };
        let mut backup = Backup::new(name, spec);
        backup.metadata.namespace = Some(run.namespace.clone());
        *backup.labels_mut() = labels::map([(labels::SAFETY_BACKUP_OF, &self.namespace)]);
        *backup.annotations_mut() = labels::map([(labels::MANUAL, "true"), (labels::SAFETY_CLAIMS, &claims.join(","))]);
        if let Some(tenancy) = &run.tenant {
            tenancy.owner.mark(&mut backup);
        }
        let pipeline = Pipeline::from_env(Env {
            ark: run.ark.clone(),
            workloads: run.workloads.clone(),
            tenant: run.tenant.clone(),
            settings: Arc::clone(&run.settings),
            cancel: run.cancel.clone(),
            terminated: CancellationToken::new(),
        });
        // With one pipeline's future inside another's, the compiler could no longer prove that a restore is `Send`.
        let ended = if run.direct {
            backup.metadata.uid = Some(backup_uid(&run.uid, is_second));
            let updates = watch::Sender::new(backup.clone());
            pipeline.direct(backup, self.store.clone(), updates).boxed().await?
        } else {
            run.ark.api::<Backup>(&run.namespace).get_or_create(&backup).await?;
            pipeline.execute(&run.namespace, name).boxed().await?
        };
        let status = ended.status.unwrap_or_default().run;
        let causes = [&status.failure_reason].into_iter().chain(&status.validation_errors).chain(&status.problems);
        let causes: Vec<_> = causes.map(String::as_str).filter(|cause| !cause.is_empty()).take(3).collect();
        ensure!(
            status.phase() == Phase::Completed,
            "safety backup {name} ended {}: {}",
            status.phase(),
            causes.join("; ")
        );
        run.report.info(format!("safety backup {name} is Completed"));
        self.read(name).await?.with_context(|| format!("safety backup {name} has vanished"))
    }

    /// Reading it proves that an undo has the key to it, and accepts its signature.
    pub async fn read(&self, name: &str) -> Result<Option<Saved>> {
        let read = async {
            // The name may come from the Lease, which a tenant can write.
            let found = self.store.find_backup(name).await?.filter(|stored| self.run.may_read(&stored.backup));
            let Some(stored) = found.filter(|stored| is_safety_backup(stored, &self.namespace)) else {
                return Ok(None);
            };
            let stored = signature::check(&self.run, &self.spec, &stored).boxed().await?;
            let reader = stored.fetch(self.run.report.scratch(), false).await?;
            let objects = Inventory::of_archive(&reader, &self.namespace).await?;
            let volumes = SavedVolumes::read(&stored, Some(&reader), &self.namespace).await?;
            anyhow::Ok(Some(Saved { name: name.to_owned(), reader, objects, volumes }))
        };
        Box::pin(read).await.with_context(|| format!("cannot read safety backup {name}"))
    }
}

/// A tenant's limit, if the default is beyond it.
fn ttl_within(limit: Option<Duration>, default: Duration) -> Option<Duration> {
    limit.filter(|limit| limit.get() < default.get())
}

fn now() -> String {
    Timestamp::now().strftime("%Y%m%d%H%M%S").to_string()
}

pub(super) fn is_safety_backup(stored: &StoredBackup, namespace: &str) -> bool {
    stored.backup.phase() == Phase::Completed
        && stored.backup.labels().get(labels::SAFETY_BACKUP_OF).is_some_and(|of| of == namespace)
}

/// The last backup that was taken after `first` with the workloads stopped and nothing else changed.
pub(super) async fn second_of(run: &Run, first: &str, namespace: &str) -> Result<Option<StoredBackup>> {
    let store = &run.store;
    for name in store.backup_names_from(&format!("{first}{STOPPED}")).await?.iter().rev() {
        let found = store.find_backup(name).await?.filter(|stored| run.may_read(&stored.backup));
        if let Some(stored) = found.filter(|stored| is_safety_backup(stored, namespace)) {
            return Ok(Some(stored));
        }
    }
    Ok(None)
}
