//! The BackupRepository kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::Duration;
use super::run::{condition, set_condition};

api_struct! {
    /// Whose volumes the repository holds, and where.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "BackupRepository", namespaced)]
    #[kube(status = "BackupRepositoryStatus", derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "A restic repository with the volume files of one namespace.")]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Last Maintenance", type_ = "date", json_path = ".status.lastMaintenanceTime"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct BackupRepositorySpec {
        /// The namespace whose volumes it holds.
        pub volume_namespace: String,
        /// The location that holds it.
        pub backup_storage_location: String,
        /// Its folder, below the location's prefix.
        pub restic_identifier: String,
        /// How often it is pruned and checked. Defaults to 168h.
        pub maintenance_frequency: Option<Duration>,
    }
}

api_enum! {
    /// Whether a repository can be used.
    pub enum RepositoryPhase {
        /// Not opened yet.
        New = "New",
        /// It works.
        Ready = "Ready",
        /// It could not be opened, or needs a repair.
        NotReady = "NotReady",
    }
}

api_struct! {
    /// The state of a repository.
    pub struct BackupRepositoryStatus {
        /// New, Ready or NotReady.
        pub phase: RepositoryPhase,
        /// The Ready condition.
        pub conditions: Vec<Condition>,
        /// Why it is NotReady.
        pub message: String,
        /// When it was last pruned and checked.
        pub last_maintenance_time: Option<Time>,
        /// The last three rounds of maintenance, oldest first.
        pub recent_maintenance: Vec<Maintenance>,
        /// The result of the latest request for each action.
        pub requests: Vec<RepositoryRequest>,
    }
}

api_enum! {
    /// What can be asked of a repository. A new token in the annotation `ark.heptio.com/<action>` asks for it.
    pub enum RepositoryAction {
        /// Compare the snapshots, the index and the list of packs.
        Check = "check",
        /// The same, and read every pack.
        CheckData = "check-data",
        /// Rebuild the index, and copy what is whole out of damaged packs.
        Repair = "repair",
        /// Free the room that no backup needs, and repair on the way.
        Prune = "prune",
    }
}

impl RepositoryAction {
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Repair | Self::Prune)
    }

    pub(crate) fn annotation(self) -> String {
        format!("{}/{self}", super::GROUP)
    }
}

api_struct! {
    /// A check or repair that has ended.
    pub struct RepositoryRequest {
        /// What was asked for: check, check-data, repair or prune.
        pub action: RepositoryAction,
        /// The token of the annotation.
        pub request: String,
        /// Whether a check found no damage, or a repair left none that it could put right.
        pub succeeded: bool,
        /// What was found.
        pub message: String,
        /// When it ended.
        pub completion_timestamp: Option<Time>,
    }
}

api_struct! {
    /// One round of pruning and checking.
    pub struct Maintenance {
        /// Succeeded or Failed.
        pub result: String,
        /// Why it failed.
        pub message: String,
        /// When it started.
        pub start_timestamp: Option<Time>,
        /// When it ended.
        pub complete_timestamp: Option<Time>,
    }
}

impl BackupRepository {
    /// The actions that were asked for and have no result yet, with their tokens.
    pub(crate) fn pending_requests(&self) -> Vec<(RepositoryAction, String)> {
        let results = self.status.iter().flat_map(|status| &status.requests);
        let pending = |action: RepositoryAction| {
            let token = self.metadata.annotations.as_ref()?.get(&action.annotation())?;
            let is_done = results.clone().any(|result| result.action == action && result.request == *token);
            (!is_done).then(|| (action, token.clone()))
        };
        let all =
            [RepositoryAction::Check, RepositoryAction::CheckData, RepositoryAction::Repair, RepositoryAction::Prune];
        all.into_iter().filter_map(pending).collect()
    }

    /// When maintenance is next due. A failed round is tried again within the hour.
    pub(crate) fn maintenance_due_at(&self) -> Option<jiff::Timestamp> {
        const WEEK: Duration = Duration::from_secs(168 * 3600);
        let every = self.spec.maintenance_frequency.filter(|every| !every.get().is_zero()).unwrap_or(WEEK).get();
        let last = self.status.as_ref().and_then(|status| status.recent_maintenance.last());
        let failed = last.is_some_and(|round| round.result != "Succeeded");
        let since =
            last.and_then(|round| round.complete_timestamp.as_ref()).or(self.metadata.creation_timestamp.as_ref());
        since?.0.checked_add(if failed { every.min(std::time::Duration::from_secs(3600)) } else { every }).ok()
    }
}

impl BackupRepositoryStatus {
    /// The status of a repository that has taken its first snapshot.
    pub(crate) fn ready() -> Self {
        let mut status = Self::default();
        status.set_health(None);
        status
    }

    pub(crate) fn set_health(&mut self, failure: Option<&str>) {
        self.phase = if failure.is_some() { RepositoryPhase::NotReady } else { RepositoryPhase::Ready };
        self.message = super::clip(failure.unwrap_or_default(), 1024);
        set_condition(&mut self.conditions, condition::READY, failure.is_none(), self.phase.as_str(), &self.message);
    }

    /// Notes a request that has just ended.
    pub(crate) fn record_request(&mut self, action: RepositoryAction, request: &str, succeeded: bool, message: &str) {
        self.requests.retain(|old| old.action != action);
        let (request, message) = (request.to_owned(), super::clip(message, 8192));
        self.requests.push(RepositoryRequest {
            action,
            request,
            succeeded,
            message,
            completion_timestamp: Some(super::now()),
        });
    }

    /// Notes a round of maintenance that has just ended.
    pub(crate) fn record_maintenance(&mut self, started: Time, failure: Option<&str>) {
        self.set_health(failure);
        if failure.is_none() {
            self.last_maintenance_time = Some(super::now());
        }
        self.recent_maintenance.push(Maintenance {
            result: if failure.is_some() { "Failed" } else { "Succeeded" }.to_owned(),
            message: self.message.clone(),
            start_timestamp: Some(started),
            complete_timestamp: Some(super::now()),
        });
        self.recent_maintenance.drain(..self.recent_maintenance.len().saturating_sub(3));
    }
}
