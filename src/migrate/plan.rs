//! The plan of a migration: a step for each of Velero's objects, and notes for the operator.

use serde::Serialize;

use super::config_maps::configures_velero;
use super::planner::Planner;
use super::secrets::is_repository_password;
use super::step::{Action, Step};
use super::survey::{Kind, Survey};
use super::velero_server::VeleroServer;
use crate::api::Schedule;

#[derive(Serialize)]
pub(crate) struct Plan {
    /// Velero's namespace.
    pub from: String,
    /// Ark's namespace.
    pub to: String,
    pub steps: Vec<Step>,
    /// What the operator has to know or do besides.
    pub notes: Vec<String>,
}

impl Plan {
    /// New backups are encrypted to the `recipients`, if there are any.
    pub(crate) fn new(velero: &Survey, ark: &Survey, recipients: &[String]) -> Self {
        let mut planner = Planner {
            velero,
            ark,
            recipients,
            server: VeleroServer::find(velero),
            steps: Vec::new(),
            notes: Vec::new(),
        };
        planner.copy_each(Kind::BackupStorageLocation, |_| true, Planner::storage_location);
        planner.copy_each(Kind::VolumeSnapshotLocation, |_| true, Planner::snapshot_location);
        planner.copy_each(Kind::Secret, is_repository_password, Planner::repository_password);
        planner.copy_each(Kind::ConfigMap, configures_velero, Planner::config_map);
        planner.copy_each(Kind::Schedule, |_| true, Planner::schedule);
        let Planner { mut steps, mut notes, server, .. } = planner;
        notes.extend(server.notes(!velero.all(Kind::VolumeSnapshotLocation).is_empty()));
        steps.sort_by_key(|step| step.kind);
        Self { from: velero.namespace.clone(), to: ark.namespace.clone(), steps, notes }
    }

    /// The Schedules that Ark will have, with their steps.
    pub(super) fn schedules(&self) -> impl Iterator<Item = (&Step, Schedule)> {
        self.steps.iter().filter(|step| step.kind == Kind::Schedule).filter_map(|step| Some((step, step.parse()?)))
    }

    pub(crate) fn count(&self, action: Action) -> usize {
        self.steps.iter().filter(|step| step.action == action).count()
    }
}
