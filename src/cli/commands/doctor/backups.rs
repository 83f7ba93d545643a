//! Whether the stored backups are still there and whole, as the last syncs of their locations found them.

use anyhow::Result;

use super::finding::{Finding, some_of};
use crate::api::{Backup, BackupRepository};
use crate::cli::context::Context;
use crate::cli::objects::{Problem, list_all};

pub(super) async fn check(cx: &Context) -> Result<Vec<Finding>> {
    let (backups, repositories) = tokio::try_join!(list_all::<Backup>(cx), list_all::<BackupRepository>(cx))?;
    let problems = Problem::all(&backups, &repositories);
    let in_state = |state: &str| {
        let names: Vec<_> =
            problems.iter().filter(|problem| problem.state == state).map(|problem| problem.name.clone()).collect();
        (!names.is_empty()).then(|| some_of(&names, ", "))
    };
    let missing = in_state("Missing").map(|names| {
        let fix = format!(
            "if the bucket keeps versions, go back with {}, which stops backups and lock renewals meanwhile; or else \
             put their files back, or accept the loss with {}",
            cx.advice("backup-location set NAME --as-of TIME"),
            cx.advice("backup delete NAME")
        );
        Finding::failed(format!("missing from their location: {names}"), fix)
    });
    let damaged = in_state("Damaged").map(|names| {
        let fix = format!("take a new backup, run {}, and delete those that stay damaged", cx.advice("repo repair"));
        Finding::failed(format!("damaged: {names}"), fix)
    });
    let untrusted = in_state("Untrusted").map(|names| {
        let fix = format!("find out who wrote them; {} says why they are refused", cx.advice("backup get"));
        Finding::failed(format!("without a trusted signature: {names}"), fix)
    });
    let not_ready = in_state("NotReady").map(|names| {
        Finding::warning(
            format!("repositories that are NotReady: {names}"),
            format!("run {} for the cause", cx.advice("repo get")),
        )
    });
    let findings: Vec<_> = [missing, damaged, untrusted, not_ready].into_iter().flatten().collect();
    Ok(if findings.is_empty() { vec![Finding::ok("none is known to be missing or damaged")] } else { findings })
}
