//! `delete`: removes a backup's snapshots, its files, its Restores and then its object; or one Restore and its files.
//!
//! Every step can be repeated, and the object goes last, so a deletion that crashed is finished by running it again.

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;

use super::delete_stored::{preflight, purge, purge_foreign};
use super::installation::{Installation, is_foreign};
use super::result::{describe, until_stopped};
use crate::api::{
    Backup, BackupStorageLocation, DEFAULT_NAMESPACE, DeleteBackupRequest, DeleteBackupRequestStatus, Leasable, Phase,
    RequestPhase, Restore, RestoreTest, RunObject, Tenant, labels,
};
use crate::run::{Env, Tenancy, advise};
use crate::store::{Remains, Store, StoredBackup};
use crate::tenant::Owner;
use crate::volume;

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let installation = Installation { env, namespace };
    let request: DeleteBackupRequest = installation.api().require(name).await?;
    let phase = request.status.as_ref().map(|status| status.phase).unwrap_or_default();
    ensure!(phase != RequestPhase::Processed, "request {name} has been processed; create a new one to try again");
    let tenant = match Owner::of(&request) {
        Some(owner) => {
            // With no Tenant it inherits nothing.
            let tenant = installation.api::<Tenant>().get(&owner.namespace).await?;
            Some(Tenancy { tenant: tenant.unwrap_or_else(|| Tenant::new(&owner.namespace, Default::default())), owner })
        }
        None => None,
    };
    let deletion = Deletion { installation, request: name, resumed: phase == RequestPhase::InProgress, tenant };
    let work = async {
        match (request.spec.backup_name.as_str(), request.spec.restore_name.as_str()) {
            (backup, "") if !backup.is_empty() => deletion.backup(backup).await,
            ("", restore) if !restore.is_empty() => deletion.restore(restore).await,
            _ => bail!("set exactly one of spec.backupName and spec.restoreName"),
        }
    };
    let outcome = until_stopped(env, work).await?;
    deletion.write_status(RequestPhase::Processed, outcome.as_ref().err().map(describe)).await?;
    outcome
}

/// Deletes a stored backup. A cluster is needed only if it has volume data.
pub(crate) async fn direct(store: &Store, env: Option<&Env>, name: &str) -> Result<()> {
    let remains = store.remains(name).await?;
    ensure!(!remains.backup.as_ref().is_some_and(StoredBackup::foreign), not_ours(name));
    ensure!(!remains.is_empty(), "there is no backup {name} in {}", store.name());
    let namespace = remains.backup.as_ref().and_then(|stored| stored.backup.namespace());
    let installation =
        env.map(|env| Installation { env, namespace: namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE) });
    let actions = preflight(store, installation, name, &remains).await?;
    purge(store, installation, name, &remains, actions).await
}

/// The same, for a user who has said that the backup may be another program's.
pub(crate) async fn direct_foreign(store: &Store, env: Option<&Env>, name: &str) -> Result<()> {
    let Some(stored) = store.find_backup(name).await.ok().flatten().filter(StoredBackup::foreign) else {
        return direct(store, env, name).await;
    };
    let env = env.context("it may have volume data, and deleting that needs its cluster's kubeconfig")?;
    purge_foreign(store, Installation { env, namespace: DEFAULT_NAMESPACE }, &stored).await
}

pub(crate) async fn direct_restore(store: &Store, name: &str) -> Result<()> {
    ensure!(store.remove_restore(name).await?, "there is no restore {name} in {}", store.name());
    Ok(())
}

fn not_ours(name: &str) -> String {
    format!(
        "backup {name} was written by Velero or an early Ark, and Ark leaves those unchanged; delete it with that \
         program, or with `ark backup delete {name} --foreign`"
    )
}

fn is_kept_by_admin(backup: &Backup) -> bool {
    let is_marked = |key| labels::is_set(backup.labels(), key) || labels::is_set(backup.annotations(), key);
    is_marked(labels::KEEP) && !is_marked(labels::KEPT_BY_TENANT)
}

fn has_no_archive(backup: &Backup) -> bool {
    matches!(backup.phase(), Phase::Failed | Phase::FailedValidation | Phase::Cancelled | Phase::Missing)
}

/// Whether the Restores that name this Backup are its own, and not those of another stored under the same name.
fn owns_name(backup: &Backup, remains: Option<&Remains>) -> bool {
    match remains {
        Some(remains) if remains.belong_to(backup.attempt()) => true,
        Some(Remains { backup: Some(stored), .. }) => stored.foreign() && is_foreign(backup),
        _ => !has_no_archive(backup),
    }
}

struct Deletion<'a> {
    installation: Installation<'a>,
    request: &'a str,
    /// An earlier process passed all the checks, so what is missing now was deleted by it.
    resumed: bool,
    /// Set if the request is a tenant's.
    tenant: Option<Tenancy>,
}

impl Deletion<'_> {
    /// To a tenant, another's object is one that does not exist.
    fn may_delete(&self, object: &impl kube::Resource) -> bool {
        self.tenant.as_ref().is_none_or(|it| it.owner.has(object, &it.tenant))
    }

    async fn backup(&self, name: &str) -> Result<()> {
        let found = self.installation.api::<Backup>().get(name).await?;
        let Some(backup) = found.filter(|backup| self.may_delete(backup)) else {
            return self.without_object(name).await;
        };
        let phase = backup.phase();
        ensure!(phase.is_final(), "backup {name} is {phase}; wait for it, or stop it with `ark backup cancel {name}`");
        ensure!(
            self.tenant.is_none() || !is_kept_by_admin(&backup),
            "an admin has marked backup {name} to be kept; ask them to remove its label {}",
            labels::KEEP
        );
        let is_ours = !is_foreign(&backup) || labels::is_set(backup.labels(), labels::ADOPTED);
        ensure!(is_ours || phase == Phase::Missing, not_ours(name));
        let stored = match self.find_remains(&backup).await {
            // A backup may have failed just because its location does not work, and its object should not be stuck.
            Err(error) if has_no_archive(&backup) => {
                tracing::warn!("deleting only the object of a backup that is {phase}: {error:#}");
                None
            }
            stored => Some(stored?),
        };
        let mut restores: Vec<Restore> = self.installation.api().list_readable().await?;
        let owns_name = owns_name(&backup, stored.as_ref().map(|(_, remains)| remains));
        restores.retain(|restore| owns_name && restore.spec.backup_name == name);
        let tests = self.installation.api::<RestoreTest>().list_if_served("").await?;
        if let Some(test) =
            tests.iter().find(|test| owns_name && test.spec.backup_name == name && !test.phase().is_final())
        {
            bail!("RestoreTest {} is reading backup {name}; wait for it, or delete it", test.name_any());
        }
        if let Some(running) = restores.iter().find(|restore| !restore.phase().is_final()) {
            bail!("restore {} is reading backup {name}; wait for it, or cancel it", running.name_any());
        }

        self.write_status(RequestPhase::InProgress, None).await?;
        if let Some((store, remains)) = stored.as_ref().filter(|_| is_ours) {
            self.stored_data(&backup, store, remains).await?;
            // Other clusters show it as Missing too, until they learn that its loss was accepted.
            if phase == Phase::Missing {
                store.record_deletion(&backup).await?;
            }
        }
        for restore in restores.iter().filter(|restore| self.may_delete(*restore)) {
            if let Some((store, _)) = &stored {
                store.remove_restore(&restore.name_any()).await?;
            }
            self.installation.remove(restore, false).await?;
        }
        let release =
            |backup: &mut Backup| backup.finalizers_mut().retain(|finalizer| finalizer != labels::OLD_GC_FINALIZER);
        if self.installation.api::<Backup>().get(name).await?.is_some() {
            self.installation.api().update(name, release).await?;
        }
        self.installation.remove(&backup, false).await
    }

    async fn find_remains(&self, backup: &Backup) -> Result<(Store, Remains)> {
        let location = self.installation.location_of(backup).await?;
        ensure!(
            !location.spec.is_read_only(),
            "location {0} is read-only; to delete from it, run `ark backup-location set {0} {1}`",
            location.name_any(),
            location.spec.flag_to_write()
        );
        self.search(&location, &backup.name_any()).await
    }

    async fn search(&self, location: &BackupStorageLocation, name: &str) -> Result<(Store, Remains)> {
        let store = self.installation.open(location).await?;
        let remains = store.remains(name).await?;
        Ok((store, remains))
    }

    async fn stored_data(&self, backup: &Backup, store: &Store, remains: &Remains) -> Result<()> {
        let (name, attempt) = (backup.name_any(), backup.attempt());
        if is_foreign(backup) {
            // The other program may have used the name again since this backup was adopted.
            let started = |backup: &Backup| backup.status.as_ref().map(|status| status.run.start_timestamp.clone());
            let adopted = |stored: &StoredBackup| stored.foreign() && started(&stored.backup) == started(backup);
            return match store.find_backup(&name).await?.filter(adopted) {
                Some(stored) => purge_foreign(store, self.installation, &stored).await,
                None => Ok(()),
            };
        }
        if attempt.is_empty() {
            return Ok(());
        }
        if !remains.belong_to(attempt) {
            // Whatever has this name now is another backup, which this one may have failed for.
            volume::discard(&self.installation.env.ark, store, &name, attempt).await?;
            return store.abandon_attempt(&name, attempt).await;
        }
        let actions = preflight(store, Some(self.installation), &name, remains).await?;
        self.installation
            .api()
            .update_status(&name, |backup: &mut Backup| backup.run_status_mut().phase = Some(Phase::Deleting))
            .await?;
        purge(store, Some(self.installation), &name, remains, actions).await
    }

    /// A backup that is damaged or half deleted is not mirrored, so it can only be asked for by name.
    async fn without_object(&self, name: &str) -> Result<()> {
        // Nothing says whose such files are.
        if self.tenant.is_some() {
            ensure!(self.resumed, "there is no Backup {name}; `ark backup get` lists them");
            return Ok(());
        }
        let (mut found, mut unsearched) = (false, None);
        let locations = self.installation.api::<BackupStorageLocation>().list_readable().await?;
        for location in locations.iter().filter(|location| !location.spec.is_read_only()) {
            match self.search(location, name).await {
                Ok((store, remains)) if remains.is_unrestorable() => {
                    let actions = preflight(&store, Some(self.installation), name, &remains).await?;
                    self.write_status(RequestPhase::InProgress, None).await?;
                    purge(&store, Some(self.installation), name, &remains, actions).await?;
                    found = true;
                }
                Ok(_) => {}
                Err(error) => unsearched = Some((location.name_any(), error)),
            }
        }
        if let Some((location, error)) = unsearched.filter(|_| !found) {
            bail!("there is no Backup {name}, and location {location} cannot be searched for its files: {error:#}");
        }
        ensure!(
            found || self.resumed,
            "there is no Backup {name}; if it is in a bucket, run `ark backup-location sync` first"
        );
        Ok(())
    }

    async fn restore(&self, name: &str) -> Result<()> {
        let found = self.installation.api::<Restore>().get(name).await?;
        let Some(restore) = found.filter(|restore| self.may_delete(restore)) else {
            ensure!(self.resumed, "there is no Restore {name}");
            return Ok(());
        };
        let phase = restore.phase();
        ensure!(
            phase.is_final(),
            "restore {name} is {phase}; wait for it, or stop it with `ark restore cancel {name}`"
        );
        self.write_status(RequestPhase::InProgress, None).await?;
        // A restore writes nothing to a read-only location.
        if let Some(location) = self.installation.location_of_restore(&restore).await?
            && !location.spec.is_read_only()
        {
            self.installation.open(&location).await?.remove_restore(name).await?;
        }
        self.installation.remove(&restore, false).await
    }

    async fn write_status(&self, phase: RequestPhase, error: Option<String>) -> Result<()> {
        let mut status = DeleteBackupRequestStatus { phase, ..Default::default() };
        if phase == RequestPhase::Processed {
            status.finish(error.map(|error| advise(self.tenant.as_ref().map(|it| &it.owner), &error)));
        }
        let write = |request: &mut DeleteBackupRequest| request.status = Some(status.clone());
        self.installation.api().update_status(self.request, write).await?;
        Ok(())
    }
}
