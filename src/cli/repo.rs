//! `ark repo`: the repositories that hold volume files.

use anyhow::Result;

use super::context::Context;
use super::view::{self, Get, Listed};
use crate::api::BackupRepository;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List volume repositories
    #[command(alias = "list", after_help = "Example:\n  ark repo get")]
    Get(Get),
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let Self::Get(get) = self;
        get.run::<BackupRepository>(cx).await
    }
}

impl Listed for BackupRepository {
    const COLUMNS: &'static [&'static str] = &["STATUS", "VOLUME NAMESPACE", "LOCATION", "LAST MAINTENANCE"];

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        vec![
            status.phase.to_string(),
            self.spec.volume_namespace.clone(),
            self.spec.backup_storage_location.clone(),
            view::relative(status.last_maintenance_time.as_ref()),
        ]
    }

    fn trouble(&self) -> Option<String> {
        self.status.as_ref().map(|status| status.message.clone())
    }
}
