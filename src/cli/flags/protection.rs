//! `--lock-mode`, `--lock-period` and `--as-of`, which describe `--store` or the location that a command writes.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::{BackupStorageLocationSpec, Duration, LockMode};

/// A value, or `none` to remove it.
#[derive(Clone, Copy)]
struct OrNone<T>(Option<T>);

#[derive(clap::Args)]
pub(crate) struct Protection {
    /// Lock stored files, in the mode `governance` or `compliance`, which nobody can lift. `none` stops locking
    #[arg(long, global = true, value_name = "MODE", value_parser = lock_mode)]
    lock_mode: Option<OrNone<LockMode>>,
    /// The least time that each lock has left to run [default: 720h]
    #[arg(long, global = true, value_name = "DURATION")]
    lock_period: Option<Duration>,
    /// Read a versioned bucket as it was at a time such as `2026-01-02T03:04:05Z`, and write nothing. `none` ends that
    #[arg(long, global = true, value_name = "TIME", value_parser = time)]
    as_of: Option<OrNone<Timestamp>>,
}

impl Protection {
    pub(crate) fn is_given(&self) -> bool {
        self.lock_mode.is_some() || self.lock_period.is_some() || self.as_of.is_some()
    }

    /// Changes what the flags name, and keeps the rest.
    pub(crate) fn apply(&self, spec: &mut BackupStorageLocationSpec) {
        match self.lock_mode {
            Some(OrNone(None)) => spec.object_lock = None,
            Some(OrNone(mode)) => spec.object_lock.get_or_insert_default().mode = mode,
            None => {}
        }
        if self.lock_period.is_some() {
            spec.object_lock.get_or_insert_default().period = self.lock_period;
        }
        if let Some(OrNone(time)) = self.as_of {
            spec.as_of = time.map(Time);
        }
    }
}

fn lock_mode(text: &str) -> Result<OrNone<LockMode>, String> {
    if text == "none" {
        return Ok(OrNone(None));
    }
    text.parse().map(|mode| OrNone(Some(mode))).map_err(|_| "expected governance, compliance or none".to_owned())
}

/// To the second, as a location holds it.
fn time(text: &str) -> Result<OrNone<Timestamp>, String> {
    if text == "none" {
        return Ok(OrNone(None));
    }
    let time = text.parse::<Timestamp>().and_then(|time| Timestamp::from_second(time.as_second()));
    time.map(|time| OrNone(Some(time)))
        .map_err(|_| "expected a time with its zone, such as 2026-01-02T03:04:05Z or 2026-01-02T04:04+01:00".to_owned())
}
