//! `ark backup sign`: vouches for backups that have no trusted signature.

use anyhow::Result;
use kube::ResourceExt;

use crate::api::{Backup, condition};
use crate::cli::context::Context;
use crate::cli::objects::{Targets, backups, runs, title};
use crate::cli::output::{self, clean, count, note, out};

#[derive(clap::Args)]
pub(crate) struct Sign {
    #[command(flatten)]
    targets: Targets,
    /// Do not ask first
    #[arg(long)]
    confirm: bool,
}

impl Sign {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let mut backups = backups::select(cx, &self.targets.select).await?;
        if self.targets.select.names.is_empty() {
            backups.retain(|backup| backups::ensure_stored(backup).is_ok() && !is_trusted(backup));
            for backup in backups.iter().filter(|backup| looks_forged(backup)) {
                note!("warning: {} is left out; to sign it, name it", with_verdict(backup));
            }
            backups.retain(|backup| !looks_forged(backup));
        }
        if backups.is_empty() {
            note!("No backup that matches is left to sign.");
            return Ok(());
        }
        if !self.confirm {
            backups.iter().for_each(|backup| note!("{}", with_verdict(backup)));
            let what = count(backups.len(), "backup");
            output::confirm(format_args!("Vouch for {what}? A restore applies what it holds as cluster-admin."))?;
        }
        if !cx.direct() {
            backups.iter().try_for_each(backups::ensure_stored)?;
        }
        let location = |backup: &Backup| if cx.direct() { String::new() } else { backup.spec.storage_location.clone() };
        backups.sort_by_key(location);
        // A location's list of signed backups is one file, so it is written once.
        for backups in backups.chunk_by(|one, other| location(one) == location(other)) {
            let names: Vec<_> = backups.iter().map(ResourceExt::name_any).collect();
            let (store, _) = backups::stored(cx, &names[0]).await?;
            backups::share_keys(cx, &store).await;
            let (key, warnings) = store.sign(&names).await?;
            warnings.iter().for_each(|warning| note!("warning: {}", clean(warning)));
            for backup in backups {
                out!("Signed {} with {key}.", title(backup));
            }
        }
        if !cx.direct() {
            note!("The Backups show it after the next sync, or {}.", cx.advice("backup-location sync"));
        }
        Ok(())
    }
}

fn is_trusted(backup: &Backup) -> bool {
    runs::status_of(backup).conditions.iter().any(|c| c.type_ == condition::TRUSTED && c.status == "True")
}

fn looks_forged(backup: &Backup) -> bool {
    let reasons = ["WrongSignature", "UntrustedKey"];
    runs::status_of(backup)
        .conditions
        .iter()
        .any(|c| c.type_ == condition::TRUSTED && reasons.contains(&c.reason.as_str()))
}

fn with_verdict(backup: &Backup) -> String {
    let verdict = runs::status_of(backup).conditions.into_iter().find(|c| c.type_ == condition::TRUSTED);
    let verdict = verdict.map(|c| format!(" ({})", clean(&c.message))).unwrap_or_default();
    format!("{}{verdict}", title(backup))
}
