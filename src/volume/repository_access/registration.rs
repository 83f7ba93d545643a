//! The BackupRepository objects, through which the server maintains and checks repositories.

use anyhow::Result;
use kube::ResourceExt;
use sha2::{Digest, Sha256};

use super::paths::{is_arks, repository_namespace};
use crate::api::{BackupRepository, BackupRepositorySpec, BackupRepositoryStatus, Duration, RepositoryAction, labels};
use crate::cluster::{Cluster, Patch};
use crate::run::Run;

const VOLUME_NAMESPACE: &str = "ark.heptio.com/volume-namespace";
const MAINTENANCE_FREQUENCY: Duration = Duration::from_secs(168 * 3600);

/// Makes sure that a repository has its object, and so gets maintained. Gives the object's name.
pub(crate) async fn register_repository(
    cluster: &Cluster,
    namespace: &str,
    location: &str,
    path: &str,
) -> Result<String> {
    let volume_namespace = repository_namespace(path);
    let name = format!("{volume_namespace}-{}", hex::encode(&Sha256::digest(format!("{location}/{path}"))[..4]));
    let spec = BackupRepositorySpec {
        volume_namespace: volume_namespace.to_owned(),
        backup_storage_location: location.to_owned(),
        restic_identifier: path.to_owned(),
        maintenance_frequency: Some(MAINTENANCE_FREQUENCY),
    };
    let mut wanted = BackupRepository::new(&name, spec);
    wanted.metadata.labels = Some(labels::map([
        (labels::COMPONENT, "repository"),
        (labels::STORAGE_LOCATION, &labels::value(location)),
        (VOLUME_NAMESPACE, volume_namespace),
    ]));
    let repositories = cluster.api(namespace);
    let live = repositories.get_or_create(&wanted).await?;
    if live.status.as_ref().is_none_or(|status| status.phase == Default::default()) {
        let ready = BackupRepositoryStatus::ready();
        // Only what `ready` sets is written, so the status of a concurrent check keeps its other fields.
        repositories.patch_with(&wanted, Patch::STATUS, |it| it.status = Some(ready)).await?;
    }
    Ok(name)
}

/// After a copy has met damage, has the server find out which backups it affects, and which are whole again.
pub(crate) async fn request_check(run: &Run, path: &str) {
    if !is_arks(path) {
        return;
    }
    let requested = async {
        let name = register_repository(&run.ark, &run.namespace, run.store.name(), path).await?;
        let request = |repository: &mut BackupRepository| {
            repository.annotations_mut().insert(RepositoryAction::Check.annotation(), run.attempt.clone());
        };
        anyhow::Ok(run.ark.api(&run.namespace).update_if_exists(&name, request).await?)
    };
    match requested.await {
        Ok(()) => run.report.info(format!("repository {path} has damage, so a check of it was asked for")),
        Err(error) => run.report.warn(format!("repository {path} has damage; run `ark repo check`: {error:#}")),
    }
}
