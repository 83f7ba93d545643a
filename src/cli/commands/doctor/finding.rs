//! What a check found, and how to fix it.

use std::time::Instant;

use anyhow::Result;
use console::Style;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::api::Duration;
use crate::cli::output::{self, clean, out, with_program_name};
use crate::wait::{Wait, poll};

/// How many entries of a list a finding spells out.
const NAMED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Ok,
    /// Backups and restores work, but something else may not.
    Warning,
    Failed,
    /// It does not apply, or an earlier failure makes it pointless.
    Skipped,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) check: &'static str,
    pub(super) outcome: Outcome,
    pub(super) message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) fix: String,
}

impl Finding {
    pub(super) fn new(outcome: Outcome, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check: "", outcome, message: message.into(), fix: fix.into() }
    }

    pub(super) fn ok(message: impl Into<String>) -> Self {
        Self::new(Outcome::Ok, message, "")
    }

    pub(super) fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Outcome::Warning, message, fix)
    }

    pub(super) fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, message, fix)
    }

    pub(super) fn print(&self) {
        let (word, style) = match self.outcome {
            Outcome::Ok => ("ok", Style::new().green()),
            Outcome::Warning => ("warning", Style::new().yellow()),
            Outcome::Failed => ("FAILED", Style::new().red().bold()),
            Outcome::Skipped => ("skipped", Style::new().dim()),
        };
        let shown = |text: &str| with_program_name(&clean(text)).into_owned();
        out!("{} {:13} {}", style.apply_to(format!("{word:8}")), self.check, shown(&self.message));
        if !self.fix.is_empty() {
            out!("{:22} {} {}", "", Style::new().bold().apply_to("Fix:"), shown(&self.fix));
        }
    }
}

/// Looks until waiting could not change the finding, which `look` tells with it, or until time is up.
pub(super) async fn poll_finding(limit: Duration, look: impl AsyncFn() -> Result<(Finding, bool)>) -> Result<Finding> {
    let (started, look) = (Instant::now(), &look);
    let once = || async move {
        let (finding, is_final) = look().await?;
        Ok(if is_final || started.elapsed() >= limit.get() { Wait::Done(finding) } else { Wait::Not(finding.message) })
    };
    // The last finding says more than the error for a wait would, so the limit is kept above.
    poll("a pod", std::time::Duration::MAX, &CancellationToken::new(), once).await
}

/// The first few entries of a list, and how many more there are.
pub(super) fn some_of(entries: &[String], between: &str) -> String {
    output::abbreviate(entries, NAMED, between)
}
