//! `ark backup get`.

use anyhow::Result;
use kube::ResourceExt;

use crate::api::{Backup, Phase, labels};
use crate::cli::commands::shared::{Get, TableRow};
use crate::cli::context::Context;
use crate::cli::objects::{backups, runs};
use crate::cli::output;

pub(super) async fn run(cx: &Context, get: &Get) -> Result<()> {
    let mut backups = backups::select(cx, &get.select).await?;
    if get.select.names.is_empty() {
        backups.sort_by_key(|backup| std::cmp::Reverse(runs::started(backup)));
    }
    // Only a server expires backups.
    get.print_without(if cx.direct() { &["EXPIRES"] } else { &[] }, &backups, &cx.scope())
}

pub(crate) fn expiry(backup: &Backup) -> String {
    let kept = |key| labels::is_set(backup.labels(), key) || labels::is_set(backup.annotations(), key);
    let is_untrusted = runs::status_of(backup).distrust().is_some() && !kept(labels::ADOPTED);
    if kept(labels::KEEP) || is_untrusted || backup.phase() == Phase::Missing || backups::is_protected(backup) {
        "never".to_owned()
    } else if backup.annotations().contains_key(labels::RETAINED) {
        "by schedule".to_owned()
    } else {
        let status = backup.status.as_ref();
        let expiration = status.and_then(|status| status.expiration.as_ref());
        match status.and_then(|status| status.locked_until.as_ref()) {
            Some(lock) if expiration.is_some_and(|time| time.0 < lock.0) => {
                format!("{} (locked)", output::relative(lock.0))
            }
            _ => output::relative_cell(expiration),
        }
    }
}

impl TableRow for Backup {
    const COLUMNS: &'static [&'static str] =
        &["STATUS", "ITEMS", "ERRORS", "WARNINGS", "STARTED", "EXPIRES", "LOCATION", "TESTED", "PVCS WITH DATA"];

    fn cells(&self) -> Vec<String> {
        let status = runs::status_of(self);
        vec![
            runs::phase_of(self),
            runs::items_done(&status).to_string(),
            status.errors.to_string(),
            status.warnings.to_string(),
            output::time_cell(status.start_timestamp.as_ref()),
            expiry(self),
            self.spec.storage_location.clone(),
            backups::test_of(self).map(backups::test_cell).unwrap_or_default(),
            self.status.as_ref().and_then(runs::pvcs_with_data).unwrap_or_default(),
        ]
    }

    fn problem(&self) -> Option<String> {
        backups::loss(self)
    }
}
