//! Reporting what went wrong with volumes.

use std::fmt::Display;

use anyhow::{Result, ensure};

use super::record::VolumeKey;
use crate::run::{Outcome, Run};
use crate::store::Damage;

/// Adds an outcome for a volume to the run's report. After a cancel, errors are only its consequence and are dropped.
pub(super) fn report_volume(run: &Run, key: &VolumeKey, outcome: Outcome, message: impl Display) {
    let volume = match key {
        VolumeKey::Pvc { .. } => String::new(),
        VolumeKey::PodVolume { volume, .. } => format!("volume {volume}: "),
        VolumeKey::Dump { .. } => "dump: ".to_owned(),
    };
    if !run.cancel.is_cancelled() {
        run.report.item(&key.item(), outcome, format!("{volume}{message}"));
    }
}

/// Joins the errors of steps that were all tried. The result is [`Damage`] if any of them is.
pub(crate) fn together(outcomes: Vec<Result<()>>) -> Result<()> {
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let message = errors.iter().map(|error| format!("{error:#}")).collect::<Vec<_>>().join("; ");
    ensure!(!errors.iter().any(|error| error.is::<Damage>()), Damage(message));
    ensure!(errors.is_empty(), message);
    Ok(())
}
