//! `ark backup adopt`: lets Ark expire and delete backups that another program wrote.

use anyhow::{Result, bail, ensure};

use crate::api::Backup;
use crate::cli::context::Context;
use crate::cli::objects::{Targets, backups, title};
use crate::cli::output::{self, count, note, out};

#[derive(clap::Args)]
pub(crate) struct Adopt {
    #[command(flatten)]
    targets: Targets,
    /// Do not ask first
    #[arg(long)]
    confirm: bool,
}

impl Adopt {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(
            !cx.direct(),
            "nothing expires with --store; to delete such a backup, use `ark backup delete --foreign`"
        );
        let mut backups = backups::select(cx, &self.targets.select).await?;
        if let Some(own) =
            backups.iter().find(|backup| !backups::is_foreign(backup) && !self.targets.select.names.is_empty())
        {
            bail!("Ark wrote {}, so it needs no adopting", title(own));
        }
        backups.retain(backups::is_protected);
        if backups.is_empty() {
            note!("No backup that matches is left to adopt.");
            return Ok(());
        }
        if !self.confirm {
            let expiration = |backup: &Backup| Some(backup.status.as_ref()?.expiration.as_ref()?.0);
            let expired = backups.iter().filter_map(expiration).filter(|at| *at < jiff::Timestamp::now()).count();
            output::confirm(format_args!(
                "Let Ark expire and delete {} that another program wrote? Past their time already: {expired}.",
                count(backups.len(), "backup")
            ))?;
        }
        for backup in &backups {
            backups::adopt(cx, backup).await?;
            out!("Adopted {}.", title(backup));
        }
        Ok(())
    }
}
