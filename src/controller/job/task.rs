//! One piece of work for `ark-run`.

use std::time::Duration;

use kube::ResourceExt;
use sha2::{Digest, Sha256};

use super::{Pool, Subcommand};
use crate::api;
use crate::controller::key::{Key, name_prefix};
use crate::controller::summary::Summarize;
use crate::tenant::Owner;

pub(in crate::controller) struct Task {
    pub subcommand: Subcommand,
    pub object: Key,
    pub object_uid: String,
    /// The namespace of the tenant whose object it is.
    pub tenant: Option<String>,
    /// Tells this request from earlier ones on the same object.
    pub round: String,
    /// The storage location that it needs; `None` if that may be any.
    pub location: Option<String>,
    pub options: api::JobOptions,
    /// For `finalize`: why the run needs it.
    pub reason: String,
    /// For a mover: the volume to copy.
    pub copy: api::VolumeCopy,
}

impl Task {
    pub fn new(subcommand: Subcommand, object: &impl Summarize, location: Option<String>) -> Self {
        Self {
            subcommand,
            object: object.key(),
            object_uid: object.uid().unwrap_or_default(),
            tenant: Owner::of(object).map(|owner| owner.namespace),
            round: String::new(),
            location: location.filter(|name| !name.is_empty()),
            options: api::JobOptions::default(),
            reason: String::new(),
            copy: api::VolumeCopy::default(),
        }
    }

    /// The same for the same work, so that launching it again after a restart, or by another leader, creates nothing.
    /// It has at most 63 characters, since it becomes a label value.
    pub fn job_name(&self, attempt: u32) -> String {
        let (subcommand, name) = (self.subcommand, &self.object.name);
        let digest = Sha256::digest(format!("{}/{subcommand}/{}/{attempt}", self.object_uid, self.round));
        let readable = format!("{subcommand}-{}", name.replace('.', "-"));
        format!("{}-{}", name_prefix(&readable, 46), hex::encode(&digest[..5]))
    }

    /// The arguments of `ark-run`.
    pub(super) fn args(&self, namespace: &str) -> Vec<String> {
        vec![self.subcommand.to_string(), format!("{namespace}/{}", self.object.name)]
    }

    pub(super) fn pool(&self) -> Option<Pool> {
        self.subcommand.pool(&self.copy.node, self.tenant.as_deref())
    }

    /// Whether it goes ahead in its pool. A tenant has few slots, and its restore is not to wait for all its backups.
    pub(super) fn is_urgent(&self) -> bool {
        self.copy.urgent || (self.tenant.is_some() && self.subcommand == Subcommand::Restore)
    }

    /// `None` leaves the deadline to the Job template.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let seconds = match self.subcommand {
            Subcommand::VolumeBackup | Subcommand::VolumeRestore => {
                // The run times a paused copy from when it resumes it. Until then it may wait for other backups.
                let pause = if self.copy.paused { 24 * 3600 } else { 0 };
                Some(self.copy.timeout_seconds).filter(|set| *set > 0).map(|seconds| seconds.saturating_add(pause))
            }
            Subcommand::Finalize | Subcommand::Sync => Some(15 * 60),
            _ => self.options.timeout.map(|timeout| timeout.get().as_secs_f64().ceil() as u64),
        };
        seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs)
    }
}
