//! The backups and repositories that are damaged or missing.

use kube::ResourceExt;
use serde::Serialize;

use super::kind::Kind;
use super::{backups, runs};
use crate::api::{Backup, BackupRepository, RepositoryPhase};

#[derive(Serialize)]
pub(crate) struct Problem {
    pub(crate) kind: &'static str,
    pub(crate) name: String,
    pub(crate) state: String,
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn all(backups: &[Backup], repositories: &[BackupRepository]) -> Vec<Self> {
        let backups = backups.iter().filter_map(|backup| {
            Some(Self {
                kind: Backup::NOUN,
                name: backup.name_any(),
                state: runs::phase_of(backup),
                message: backups::loss(backup)?,
            })
        });
        let repositories = repositories.iter().filter_map(|repository| {
            let status = repository.status.clone().filter(|status| status.phase == RepositoryPhase::NotReady)?;
            Some(Self {
                kind: BackupRepository::NOUN,
                name: repository.name_any(),
                state: status.phase.to_string(),
                message: status.message,
            })
        });
        backups.chain(repositories).collect()
    }
}
