//! `ark restore delete`.

use anyhow::Result;
use kube::ResourceExt;

use crate::api::{DeleteBackupRequestSpec, Restore};
use crate::cli::commands::shared::DeleteRuns;
use crate::cli::context::Context;
use crate::cli::objects::restores;
use crate::maintenance;

pub(super) async fn run(cx: &Context, deletion: &DeleteRuns) -> Result<()> {
    deletion.check(cx)?;
    let selected = restores::select(cx, &deletion.delete.targets.select).await?;
    let one = async |restore: &Restore| {
        let restore_name = restore.name_any();
        if cx.direct() {
            return maintenance::delete::direct_restore(&cx.store().await?, &restore_name).await;
        }
        deletion.request(cx, restore, DeleteBackupRequestSpec { restore_name, ..Default::default() }).await
    };
    deletion.delete.each(&selected, "The restored objects stay.", one).await
}
