//! `ark doctor`: whether an installation can do its work, and how to mend it if not.
//!
//! `ark status` reads what has been recorded. These checks try things: they put questions to the authorizer and to
//! admission, start a pod, and have each location checked afresh. One that cannot be made counts as failed.

mod admission;
mod backups;
mod crds;
mod image;
mod installation;
mod locations;
mod rights;
mod server;

use std::time::Instant;

use anyhow::{Result, ensure};
use console::Style;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use self::installation::Installation;
use super::context::Context;
use super::output::{self, clean, count, out};
use super::program;
use super::view::Manifest;
use crate::api::Duration;
use crate::wait::{Wait, poll};

const CRDS: &str = "CRDs";
const RBAC: &str = "RBAC";
const POD_SECURITY: &str = "Pod Security";
const IMAGE: &str = "Image";
const SERVER: &str = "Server";
const LOCATIONS: &str = "Locations";
const BACKUPS: &str = "Backups";

/// How many entries of a list a finding spells out.
const NAMED: usize = 4;

/// Check that the installation can do its work, and say how to fix what cannot
///
/// It checks the CRDs, the accounts' rights, Pod Security, the image, the server, the locations and the backups. To do
/// so it runs one short Job and syncs each location. It exits with an error if a check fails or cannot be made.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark doctor")]
pub(super) struct Doctor {
    /// How long to wait for a pod to start, and for a location to be checked
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: Duration,
    /// Print JSON or YAML
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Manifest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Ok,
    /// Backups and restores work, but something else may not.
    Warning,
    Failed,
    /// It does not apply, or an earlier failure makes it pointless.
    Skipped,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    outcome: Outcome,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

impl Finding {
    fn new(outcome: Outcome, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check: "", outcome, message: message.into(), fix: fix.into() }
    }

    fn ok(message: impl Into<String>) -> Self {
        Self::new(Outcome::Ok, message, "")
    }

    fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Outcome::Warning, message, fix)
    }

    fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, message, fix)
    }

    fn print(&self) {
        let (word, style) = match self.outcome {
            Outcome::Ok => ("ok", Style::new().green()),
            Outcome::Warning => ("warning", Style::new().yellow()),
            Outcome::Failed => ("FAILED", Style::new().red().bold()),
            Outcome::Skipped => ("skipped", Style::new().dim()),
        };
        let shown = |text: &str| program::hints(&clean(text)).into_owned();
        out!("{} {:13} {}", style.apply_to(format!("{word:8}")), self.check, shown(&self.message));
        if !self.fix.is_empty() {
            out!("{:22} {} {}", "", Style::new().bold().apply_to("Fix:"), shown(&self.fix));
        }
    }
}

/// The findings so far. Checks can be slow, so a person sees each as it is made.
struct Report {
    findings: Vec<Finding>,
    live: bool,
}

impl Report {
    fn add(&mut self, check: &'static str, found: Result<Vec<Finding>>) {
        let unchecked = |error| {
            let fix = "run this as a cluster administrator, while the API server answers";
            vec![Finding::failed(format!("cannot be checked: {error:#}"), fix)]
        };
        for finding in found.unwrap_or_else(unchecked) {
            let finding = Finding { check, ..finding };
            if self.live {
                finding.print();
            }
            self.findings.push(finding);
        }
    }

    fn skip(&mut self, checks: &[&'static str], why: &str) {
        checks.iter().for_each(|check| self.add(check, Ok(vec![Finding::new(Outcome::Skipped, why, "")])));
    }

    fn failures(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.outcome == Outcome::Failed)
    }

    fn has_failed(&self, checks: &[&str]) -> bool {
        self.failures().any(|finding| checks.contains(&finding.check))
    }
}

impl Doctor {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(!cx.direct(), "doctor checks an installation, and --store needs none; try it with `ark backup get`");
        cx.refuse_keys()?;
        let mut report = Report { findings: Vec::new(), live: self.output.is_none() };
        self.examine(cx, &mut report).await?;
        let failures = report.failures().count();
        if let Some(format) = self.output {
            output::print(format.into(), &serde_json::json!({"healthy": failures == 0, "findings": report.findings}))?;
        }
        ensure!(failures == 0, "found {}; mend the first, and run this again", count(failures, "problem"));
        Ok(())
    }

    async fn examine(&self, cx: &Context, report: &mut Report) -> Result<()> {
        let (cluster, limit) = (cx.cluster().await?, self.timeout);
        let installation = Installation::read(cx).await?;
        let reinstall = installation.as_ref().map_or(cx.advice("install"), |found| found.reinstall.clone());
        report.add(CRDS, crds::check(&cluster, &reinstall).await);
        if let Some(installation) = &installation {
            report.add(RBAC, rights::check(installation).await);
            report.add(POD_SECURITY, admission::check(cx, installation).await);
            report.add(IMAGE, image::check(cx, installation, limit).await);
            // A server that is only starting is worth waiting for, unless something is known to hold it back.
            let patience = if report.failures().next().is_none() { limit } else { Duration::from_secs(0) };
            report.add(SERVER, server::check(cx, installation, patience).await);
        } else {
            report.skip(&[RBAC, POD_SECURITY, IMAGE], "there is no Deployment of Ark in this namespace");
            report.add(SERVER, server::check_outside(cx).await);
        }
        if report.has_failed(&[CRDS, RBAC, IMAGE, SERVER]) {
            report.skip(&[LOCATIONS], "the server's Jobs check them, so mend the above first");
        } else {
            report.add(LOCATIONS, locations::check(cx, installation.as_ref(), limit).await);
        }
        if report.has_failed(&[CRDS]) {
            report.skip(&[BACKUPS], "they cannot be read without their CRDs");
        } else {
            report.add(BACKUPS, backups::check(cx).await);
        }
        Ok(())
    }
}

/// Looks until waiting could not change the finding, which `look` tells with it, or until time is up.
async fn settled(limit: Duration, look: impl AsyncFn() -> Result<(Finding, bool)>) -> Result<Finding> {
    let (started, look) = (Instant::now(), &look);
    let once = || async move {
        let (finding, is_settled) = look().await?;
        Ok(if is_settled || started.elapsed() >= limit.get() {
            Wait::Done(finding)
        } else {
            Wait::Not(finding.message)
        })
    };
    // The last finding says more than the error for a wait would, so the limit is kept above.
    poll("a pod", std::time::Duration::MAX, &CancellationToken::new(), once).await
}

/// The first few entries of a list, and how many more there are.
fn some_of(entries: &[String], between: &str) -> String {
    match entries.split_at_checked(NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{}{between}and {} more", named.join(between), rest.len()),
        _ => entries.join(between),
    }
}
