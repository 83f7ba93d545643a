//! `ark doctor`: whether an installation can do its work, and how to fix it if not.
//!
//! `ark status` reads what has been recorded. These checks try things: they put questions to the authorizer and to
//! admission, start a pod, and have each location checked afresh. One that cannot be made counts as failed.

mod admission;
mod backups;
mod crds;
mod finding;
mod image;
mod installation;
mod locations;
mod platform;
mod pod_failure;
mod rbac;
mod server;
mod survey;
mod volumes;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::finding::{Finding, Outcome};
use self::installation::Installation;
use self::survey::Survey;
use crate::api::Duration;
use crate::cli::context::Context;
use crate::cli::output::{self, ObjectFormat, count};

const CRDS: &str = "CRDs";
const RBAC: &str = "RBAC";
const POD_SECURITY: &str = "Pod Security";
const IMAGE: &str = "Image";
const SERVER: &str = "Server";
const LOCATIONS: &str = "Locations";
const BACKUPS: &str = "Backups";
const PLATFORM: &str = "Platform";
const VOLUMES: &str = "Volumes";

/// Check that the installation can do its work, and say how to fix what cannot
///
/// It checks the CRDs, the accounts' permissions, Pod Security, the image, the server, the locations, the backups, the
/// platform and the volumes. To do so it runs one short Job, syncs each location, and asks each CSI driver about a
/// snapshot that does not exist. It exits with an error if a check fails or cannot be made.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark doctor")]
pub(crate) struct Doctor {
    /// How long to wait for a pod to start, and for a location to be checked
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: Duration,
    /// Print JSON or YAML
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
}

/// The findings so far. Checks can be slow, so a person sees each as it is made.
struct Report {
    findings: Vec<Finding>,
    live: bool,
}

/// What `--output` prints.
#[derive(Serialize)]
struct Summary {
    findings: Vec<Finding>,
    healthy: bool,
}

impl Report {
    fn add(&mut self, check: &'static str, found: Result<Vec<Finding>>) {
        let unchecked = |error| {
            let fix = "run this as a cluster administrator, while the API server responds";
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
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(!cx.direct(), "doctor checks an installation, and --store needs none; try it with `ark backup get`");
        cx.refuse_keys()?;
        let mut report = Report { findings: Vec::new(), live: self.output.is_none() };
        self.examine(cx, &mut report).await?;
        let failures = report.failures().count();
        if let Some(format) = self.output {
            output::print(format.into(), &Summary { findings: report.findings, healthy: failures == 0 })?;
        }
        ensure!(failures == 0, "found {}; fix the first, and run this again", count(failures, "problem"));
        Ok(())
    }

    async fn examine(&self, cx: &Context, report: &mut Report) -> Result<()> {
        let (cluster, limit) = (cx.cluster().await?, self.timeout);
        let installation = Installation::read(cx).await?;
        let reinstall = installation.as_ref().map_or(cx.advice("install"), |found| found.reinstall.clone());
        report.add(CRDS, crds::check(&cluster, &reinstall).await);
        if let Some(installation) = &installation {
            report.add(RBAC, rbac::check(installation).await);
            report.add(POD_SECURITY, admission::check(cx, installation).await);
            report.add(IMAGE, image::check(cx, installation, limit).await);
            // A server that is only starting is worth waiting for, unless something is known to hold it back.
            let wait = if report.failures().next().is_none() { limit } else { Duration::from_secs(0) };
            report.add(SERVER, server::check(cx, installation, wait).await);
        } else {
            report.skip(&[RBAC, POD_SECURITY, IMAGE], "there is no Deployment of Ark in this namespace");
            report.add(SERVER, server::check_outside(cx).await);
        }
        if report.has_failed(&[CRDS, RBAC, IMAGE, SERVER]) {
            report.skip(&[LOCATIONS], "the server's Jobs check them, so fix the above first");
        } else {
            report.add(LOCATIONS, locations::check(cx, installation.as_ref(), limit).await);
        }
        if report.has_failed(&[CRDS]) {
            report.skip(&[BACKUPS], "they cannot be read without their CRDs");
        } else {
            report.add(BACKUPS, backups::check(cx).await);
        }
        match Survey::read(&cluster).await {
            Ok(survey) => {
                report.add(PLATFORM, platform::check(installation.as_ref(), &survey).await);
                report.add(VOLUMES, volumes::check(&cluster, cx.namespace(), &survey, limit.get()).await);
            }
            Err(error) => {
                report.add(PLATFORM, Err(error));
                report.skip(&[VOLUMES], "they cannot be listed");
            }
        }
        Ok(())
    }
}
