//! The summary of a Job, or of a child process that stands in for one.

use k8s_openapi::api::batch::v1::Job;

use crate::api::labels;
use crate::controller::job::{Pool, Subcommand};
use crate::controller::key::Key;
use crate::controller::metadata::Metadata;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::controller) struct JobSummary {
    pub subcommand: Option<Subcommand>,
    pub object: Option<Key>,
    pub object_uid: String,
    pub pool: Option<Pool>,
    /// Why a `finalize` was launched.
    pub reason: String,
    pub deadline_seconds: u64,
    /// A child process, which has no pod.
    pub is_process: bool,
    pub end: Option<JobEnd>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::controller) enum JobEnd {
    Succeeded,
    PastDeadline,
    Failed { message: String, exit_code: Option<i32> },
}

impl JobSummary {
    pub(super) fn of(job: &Job) -> Self {
        let conditions = job.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default();
        let holding = |type_: &str| conditions.iter().find(|it| it.type_ == type_ && it.status == "True");
        let end = match holding("Failed") {
            Some(failed) if failed.reason.as_deref() == Some("DeadlineExceeded") => Some(JobEnd::PastDeadline),
            Some(failed) => {
                Some(JobEnd::Failed { message: failed.message.clone().unwrap_or_default(), exit_code: None })
            }
            None => holding("Complete").map(|_| JobEnd::Succeeded),
        };
        let subcommand = job.label(labels::SUBCOMMAND).and_then(|name| name.parse::<Subcommand>().ok());
        // A mover that an older server launched has only the second.
        let named = || job.spec.as_ref()?.template.spec.as_ref()?.node_name.as_deref();
        let node = job.annotation(labels::NODE).or_else(named);
        let tenant = job.label(labels::TENANT);
        let deadline = job.spec.as_ref().and_then(|spec| spec.active_deadline_seconds);
        Self {
            subcommand,
            object: job.annotation(labels::OBJECT).and_then(Key::parse),
            object_uid: job.label(labels::OWNER_UID).unwrap_or_default().to_owned(),
            pool: subcommand.and_then(|subcommand| subcommand.pool(node.unwrap_or_default(), tenant)),
            reason: job.annotation(labels::FINALIZE_REASON).unwrap_or_default().to_owned(),
            deadline_seconds: deadline.unwrap_or_default().unsigned_abs(),
            is_process: false,
            end,
        }
    }
}
