//! `ark backup delete`.

use anyhow::Result;
use kube::ResourceExt;

use crate::api::{Backup, BackupSpec, DeleteBackupRequestSpec};
use crate::cli::commands::shared::DeleteRuns;
use crate::cli::context::Context;
use crate::cli::objects::{Select, backups, missing, runs};
use crate::cli::output::note;
use crate::maintenance;

#[derive(clap::Args)]
pub(crate) struct DeleteBackups {
    #[command(flatten)]
    deletion: DeleteRuns,
    /// Also delete backups that Velero or an early Ark wrote
    #[arg(long)]
    foreign: bool,
}

impl DeleteBackups {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let Self { deletion, foreign } = self;
        deletion.check(cx)?;
        let selected = select_even_unlisted(cx, &deletion.delete.targets.select).await?;
        let one = async |backup: &Backup| {
            let backup_name = backup.name_any();
            if cx.direct() {
                let (store, env) = (cx.store().await?, cx.env().await.ok());
                if env.is_some() {
                    backups::share_keys(cx, &store).await;
                }
                return match foreign {
                    true => maintenance::delete::direct_foreign(&store, env.as_ref(), &backup_name).await,
                    false => maintenance::delete::direct(&store, env.as_ref(), &backup_name).await,
                };
            }
            if foreign && backups::is_protected(backup) {
                backups::adopt(cx, backup).await?;
            }
            deletion.request(cx, backup, DeleteBackupRequestSpec { backup_name, ..Default::default() }).await
        };
        for backup in selected.iter().filter(|backup| runs::status_of(*backup).distrust().is_some()) {
            let name = backup.name_any();
            note!("warning: backup {name:?} is not trusted, so its snapshots will stay unless you sign it first");
        }
        deletion.delete.each(&selected, "The stored files and snapshots go too.", one).await
    }
}

/// A stored backup that is damaged or half deleted is not listed, and must still be deletable by its name.
async fn select_even_unlisted(cx: &Context, select: &Select) -> Result<Vec<Backup>> {
    if select.names.is_empty() {
        return backups::select(cx, select).await;
    }
    let listed = backups::select(cx, &Select::default()).await?;
    let find = |name: &String| {
        listed.iter().find(|backup| backup.name_any() == *name).cloned().unwrap_or_else(|| {
            note!("warning: {}", missing::<Backup>(name, &cx.scope(), listed.iter().map(Backup::name_any)));
            Backup::new(name, BackupSpec::default())
        })
    };
    Ok(select.names.iter().map(find).collect())
}
