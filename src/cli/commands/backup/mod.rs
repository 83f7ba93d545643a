//! `ark backup`.

mod adopt;
mod cat;
mod create;
mod delete;
mod describe;
mod diff;
mod download;
mod dry_run;
mod export;
mod files;
mod get;
mod ls;
mod sign;
mod test;
mod verify;

use anyhow::Result;

use self::adopt::Adopt;
use self::cat::Cat;
use self::create::Create;
use self::delete::DeleteBackups;
use self::diff::Diff;
use self::download::Download;
use self::export::Export;
pub(crate) use self::get::expiry;
use self::ls::Ls;
use self::sign::Sign;
use self::test::Test;
use self::verify::Verify;
use crate::api::Backup;
use crate::cli::commands::shared::{Cancel, Describe, Details, Get, Logs};
use crate::cli::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Take a backup
    #[command(after_help = "Examples:\n  ark backup create shop --include-namespaces shop --wait\n  \
        ark backup create shop --include-namespaces shop --store ./backups\n  \
        ark backup create --from-schedule nightly")]
    Create(Box<Create>),
    /// List backups, newest first
    #[command(alias = "list", after_help = "Example:\n  ark backup get -l ark.heptio.com/schedule-name=nightly")]
    Get(Get),
    /// Show backups in detail
    #[command(after_help = "Example:\n  ark backup describe shop --details")]
    Describe {
        #[command(flatten)]
        describe: Describe,
        #[command(flatten)]
        details: Details,
    },
    /// Print a backup's log
    #[command(after_help = "Example:\n  ark backup logs -f shop")]
    Logs(Logs),
    Ls(Ls),
    Cat(Cat),
    Diff(Diff),
    /// List, print and download the files of a backup's volumes
    #[command(subcommand, after_help = "Example:\n  ark backup files ls shop shop/data")]
    Files(files::Command),
    /// Save a backup's archive to a file
    #[command(after_help = "Example:\n  ark backup download shop -o - | zstd -d | tar t")]
    Download(Download),
    /// Read a stored backup in full, and check it against its commit record and its signature
    #[command(after_help = "Example:\n  ark backup verify shop")]
    Verify(Verify),
    Test(Box<Test>),
    /// Stop running backups. Pending post hooks still run
    #[command(after_help = "Example:\n  ark backup cancel shop")]
    Cancel(Cancel),
    /// Delete backups with their stored files, snapshots and restores
    #[command(after_help = "Example:\n  ark backup delete shop --confirm")]
    Delete(DeleteBackups),
    /// Write copies of backups that Velero can restore. They hold objects, and no volume data
    #[command(after_help = "Examples:\n  ark backup export shop\n  ark backup export --all --to s3://velero/prod")]
    Export(Export),
    /// Let Ark expire and delete backups that Velero or an early Ark wrote
    #[command(after_help = "Example:\n  ark backup adopt --all")]
    Adopt(Adopt),
    /// Vouch for backups that have no trusted signature, as they are now, so that they restore with no flag
    #[command(after_help = "Example:\n  ark backup sign velero-nightly-20260101030000")]
    Sign(Sign),
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(cx).await,
            Self::Get(flags) => get::run(cx, &flags).await,
            Self::Describe { describe, details } => describe::run(cx, &describe, &details).await,
            Self::Logs(logs) => logs.run::<Backup>(cx).await,
            Self::Ls(ls) => ls.run(cx).await,
            Self::Cat(cat) => cat.run(cx).await,
            Self::Diff(diff) => diff.run(cx).await,
            Self::Files(command) => command.run(cx).await,
            Self::Download(download) => download.run(cx).await,
            Self::Verify(verify) => verify.run(cx).await,
            Self::Test(test) => Box::pin(test.run(cx)).await,
            Self::Cancel(cancel) => cancel.run::<Backup>(cx).await,
            Self::Delete(delete) => delete.run(cx).await,
            Self::Export(export) => export.run(cx).await,
            Self::Adopt(adopt) => adopt.run(cx).await,
            Self::Sign(sign) => sign.run(cx).await,
        }
    }
}
