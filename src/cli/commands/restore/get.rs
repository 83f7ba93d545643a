//! `ark restore get`.

use anyhow::Result;

use crate::api::Restore;
use crate::cli::commands::shared::{Get, TableRow};
use crate::cli::context::Context;
use crate::cli::objects::{restores, runs};
use crate::cli::output;

pub(super) async fn run(cx: &Context, get: &Get) -> Result<()> {
    let mut restores = restores::select(cx, &get.select).await?;
    if get.select.names.is_empty() {
        restores.sort_by_key(|restore| std::cmp::Reverse(runs::started(restore)));
    }
    get.print(&restores, &cx.scope())
}

impl TableRow for Restore {
    const COLUMNS: &'static [&'static str] = &["BACKUP", "STATUS", "ITEMS", "ERRORS", "WARNINGS", "STARTED", "DRY RUN"];

    fn cells(&self) -> Vec<String> {
        let status = runs::status_of(self);
        vec![
            self.spec.backup_name.clone(),
            runs::phase_of(self),
            runs::items_done(&status).to_string(),
            status.errors.to_string(),
            status.warnings.to_string(),
            output::time_cell(status.start_timestamp.as_ref()),
            self.spec.dry_run.to_string(),
        ]
    }
}
