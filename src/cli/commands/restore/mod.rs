//! `ark restore`.

mod create;
mod delete;
mod describe;
mod get;

use anyhow::Result;

use self::create::Create;
use crate::api::Restore;
use crate::cli::commands::shared::{Cancel, DeleteRuns, Describe, Details, Get, Logs};
use crate::cli::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Restore a backup
    ///
    /// What exists already is left as it is, unless --existing-resource-policy says otherwise.
    #[command(after_help = "Examples:\n  ark restore create --from-backup shop --dry-run\n  \
        ark restore create --from-backup shop --namespace-mappings shop:shop-copy --wait\n  \
        ark restore create --from-schedule nightly --only secrets/shop/db --wait")]
    Create(Box<Create>),
    /// List restores, newest first
    #[command(alias = "list", after_help = "Example:\n  ark restore get")]
    Get(Get),
    /// Show restores in detail
    #[command(after_help = "Example:\n  ark restore describe shop-20260101030000 --details")]
    Describe {
        #[command(flatten)]
        describe: Describe,
        #[command(flatten)]
        details: Details,
    },
    /// Print a restore's log
    #[command(after_help = "Example:\n  ark restore logs -f shop-20260101030000")]
    Logs(Logs),
    /// Stop running restores. What they have created stays
    #[command(after_help = "Example:\n  ark restore cancel shop-20260101030000")]
    Cancel(Cancel),
    /// Delete restores with their logs and results. What they have created stays
    #[command(after_help = "Example:\n  ark restore delete shop-20260101030000 --confirm")]
    Delete(DeleteRuns),
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(cx).await,
            Self::Get(flags) => get::run(cx, &flags).await,
            Self::Describe { describe, details } => describe::run(cx, &describe, &details).await,
            Self::Logs(logs) => logs.run::<Restore>(cx).await,
            Self::Cancel(cancel) => cancel.run::<Restore>(cx).await,
            Self::Delete(deletion) => delete::run(cx, &deletion).await,
        }
    }
}
