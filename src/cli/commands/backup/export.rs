//! `ark backup export`: copies of backups that Velero can restore.

use anyhow::{Result, ensure};
use kube::ResourceExt;

use crate::api::{Backup, labels};
use crate::cli::context::Context;
use crate::cli::objects::{Targets, backups, title};
use crate::cli::output::{clean, note, out};
use crate::store::{File, Options, Store};

#[derive(clap::Args)]
pub(crate) struct Export {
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
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(cx.recipients().is_empty(), "Velero cannot read an encrypted backup; leave --recipient out");
        let mut backups = backups::select(cx, &self.targets.select).await?;
        if self.targets.select.names.is_empty() {
            backups.retain(|backup| backups::ensure_stored(backup).is_ok() && !backups::is_foreign(backup));
        }
        ensure!(!backups.is_empty(), "no stored backup of Ark's matches in {}", cx.scope());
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
        let (origin, mut stored) = backups::stored(cx, &backup.name_any()).await?;
        backups::share_keys(cx, &origin).await;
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
        let target = target.unwrap_or(&origin);
        let exported = target.export(&stored).await?;
        let (title, folder) = (title(backup), format!("backups/{} in {:?}", backup.name_any(), target.name()));
        if exported.written {
            out!("Exported {title} to {folder}.");
        } else {
            out!("The copy of {title} is at {folder} already.");
        }
        for volume in &exported.left_behind {
            note!("warning: the data of {} is not in the copy; only Ark can restore it", clean(volume));
        }
        Ok(())
    }
}
