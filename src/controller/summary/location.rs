//! The summary of a BackupStorageLocation.

use jiff::Timestamp;

use crate::api;

#[derive(Debug, PartialEq)]
pub(in crate::controller) struct LocationSummary {
    pub read_only: bool,
    pub default: bool,
    pub phase: api::LocationPhase,
    pub folder: Option<Folder>,
    /// Set if Ark is to renew its locks.
    pub lock_period: Option<api::Duration>,
    /// What the last renewal achieved.
    pub locked_until: Option<Timestamp>,
}

/// Where a `filesystem` location keeps its files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::controller) enum Folder {
    Pvc(String),
    Path(String),
}

impl LocationSummary {
    pub(super) fn of(location: &api::BackupStorageLocation) -> Self {
        let spec = &location.spec;
        let is_folder = spec.provider.trim().to_ascii_lowercase().rsplit('/').next() == Some("filesystem");
        let folder = is_folder.then(|| match spec.config.get("path").filter(|path| !path.is_empty()) {
            Some(path) => Folder::Path(path.clone()),
            None => Folder::Pvc(spec.object_storage.bucket.trim().trim_matches('/').to_owned()),
        });
        let phase = location.status.as_ref().map(|status| status.phase).unwrap_or_default();
        let renewal = location.status.as_ref().and_then(|status| status.object_lock.as_ref());
        let current = renewal.filter(|it| Some(it.observed_generation) == location.metadata.generation);
        let locked_until = current.and_then(|it| Some(it.locked_until.as_ref()?.0));
        // Reading the past stops the renewals, which must not silence their alert.
        let suspended = spec.object_lock.as_ref().filter(|_| renewal.is_some() && spec.as_of.is_some());
        let (read_only, lock_period) = (spec.is_read_only(), spec.lock_period().or(suspended.map(|it| it.period())));
        Self { read_only, default: spec.default, phase, folder, lock_period, locked_until }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_counts_only_for_its_own_spec_and_is_still_due_while_the_past_is_read() {
        let mut location = api::BackupStorageLocation::new("default", Default::default());
        location.metadata.generation = Some(1);
        location.spec.object_lock = Some(Default::default());
        let renewal = location.status.get_or_insert_default().object_lock.get_or_insert_default();
        renewal.observed_generation = 1;
        renewal.locked_until = Some(api::now());
        assert!(LocationSummary::of(&location).locked_until.is_some());

        location.metadata.generation = Some(2);
        location.spec.as_of = Some(api::now());
        let summary = LocationSummary::of(&location);
        assert!(summary.locked_until.is_none() && summary.lock_period.is_some());
    }
}
