//! `ark backup export` and `ark backup adopt`: backups that pass to Velero, and from it.

use anyhow::{Context as _, Result, bail, ensure};
use kube::ResourceExt;
use serde_json::json;

use super::backup::ensure_stored;
use super::context::Context;
use super::objects::{Objects, Targets, title};
use super::output::{self, clean, count, note, out};
use crate::api::{Backup, labels};
use crate::store::{File, Options, Store};

#[derive(clap::Args)]
pub(super) struct Export {
    #[command(flatten)]
    targets: Targets,
    /// A folder or an `s3://`, `gs://` or `az://` URL to write to [default: where the backup is]
    #[arg(long, value_name = "URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// Export encrypted backups too. Velero has no encryption, so their Secrets are then stored in the clear
    #[arg(long)]
    decrypt: bool,
}

impl Export {
    /// A failure does not spare the rest.
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(cx.recipients().is_empty(), "Velero cannot read an encrypted backup; leave --recipient out");
        let mut backups = cx.backups(&self.targets.select).await?;
        if self.targets.select.names.is_empty() {
            backups.retain(|backup| ensure_stored(backup).is_ok() && !is_foreign(backup));
        }
        ensure!(!backups.is_empty(), "no stored backup of Ark's matches in {}", cx.place());
        let target = match &self.to {
            Some(url) => Some(Store::from_url(url, &Options::default()).await?),
            None => None,
        };
        let mut failures = Vec::new();
        for backup in &backups {
            if let Err(error) = self.one(cx, backup, target.as_ref()).await {
                failures.push(format!("cannot export {}: {error:#}", title(backup)));
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }

    async fn one(&self, cx: &Context, backup: &Backup, target: Option<&Store>) -> Result<()> {
        let (home, mut stored) = cx.stored_backup(&backup.name_any()).await?;
        ensure!(
            self.decrypt || !stored.locate(File::Archive).is_some_and(|archive| archive.name().ends_with(".age")),
            "it is encrypted, and its copy would not be; pass --decrypt to store its Secrets in the clear"
        );
        // The object knows of marks, such as "keep", that were added after the backup was stored.
        stored.backup.labels_mut().extend(backup.labels().clone());
        stored
            .backup
            .annotations_mut()
            .extend(backup.annotations().get_key_value(labels::KEEP).map(|(k, v)| (k.clone(), v.clone())));
        let target = target.unwrap_or(&home);
        let exported = target.export(&stored).await?;
        let (title, place) = (title(backup), format!("backups/{} in {:?}", backup.name_any(), target.name()));
        if exported.written {
            out!("Exported {title} to {place}.");
        } else {
            out!("The copy of {title} is at {place} already.");
        }
        for volume in &exported.left_behind {
            note!("warning: the data of {} is not in the copy; only Ark can restore it", clean(volume));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Adopt {
    #[command(flatten)]
    targets: Targets,
    /// Do not ask first
    #[arg(long)]
    confirm: bool,
}

impl Adopt {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(
            !cx.direct(),
            "nothing expires with --store; to delete such a backup, use `ark backup delete --foreign`"
        );
        let mut backups = cx.backups(&self.targets.select).await?;
        if let Some(own) = backups.iter().find(|backup| !is_foreign(backup) && !self.targets.select.names.is_empty()) {
            bail!("Ark wrote {}, so it needs no adopting", title(own));
        }
        backups.retain(is_protected);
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
            adopt(cx, backup).await?;
            out!("Adopted {}.", title(backup));
        }
        Ok(())
    }
}

fn is_foreign(backup: &Backup) -> bool {
    backup.labels().contains_key(labels::FOREIGN)
}

/// Whether another program wrote it, and nobody has told Ark that it may remove it.
pub(super) fn is_protected(backup: &Backup) -> bool {
    is_foreign(backup) && !labels::is_set(backup.labels(), labels::ADOPTED)
}

pub(super) async fn adopt(cx: &Context, backup: &Backup) -> Result<()> {
    let label = json!({"metadata": {"labels": {labels::ADOPTED: "true"}}});
    let patched = Objects::<Backup>::new(cx).await?.patch(&backup.name_any(), label).await;
    patched.map(drop).with_context(|| format!("cannot adopt {}", title(backup)))
}
