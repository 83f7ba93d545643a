//! `ark backup describe`.

use anyhow::Result;
use kube::ResourceExt;

use super::get::expiry;
use crate::api::{Backup, BackupSpec, BackupStatus, SavedDump, condition, labels};
use crate::cli::commands::shared::{Describe, Details, describe_backup_spec, describe_status};
use crate::cli::context::Context;
use crate::cli::objects::{backups, runs};
use crate::cli::output::{self, Description};

pub(super) async fn run(cx: &Context, describe: &Describe, details: &Details) -> Result<()> {
    let backups = backups::select(cx, &describe.select).await?;
    if !describe.printed(&backups, &cx.scope())? {
        for backup in &backups {
            describe_one(backup, !cx.direct()).print();
            details.print(cx, backup).await?;
        }
    }
    Ok(())
}

fn describe_one(backup: &Backup, can_expire: bool) -> Description {
    let status = backup.status.clone().unwrap_or_default();
    let mut fields = Description::of(backup);
    describe_status(&mut fields, backup);
    fields.option("Archive size", (status.archive_bytes > 0).then(|| output::bytes(status.archive_bytes)));
    fields.field("Resource version", &status.resource_version).option("Expires", can_expire.then(|| expiry(backup)));
    fields.option("Locked until", status.locked_until.as_ref().map(|time| output::time(time.0)));
    let trusted = status.run.conditions.iter().find(|c| c.type_ == condition::TRUSTED);
    fields.option("Trusted", trusted.map(|c| format!("{}: {}", c.status, c.message)));
    let verified = status.run.conditions.iter().find(|c| c.type_ == condition::VERIFIED);
    fields.option("Verified", verified.map(|c| format!("{}: {}", c.status, c.message)));
    fields.option("Tested", status.test.as_ref().map(|test| format!("{}: {test}", backups::test_cell(test))));
    describe_volumes(&mut fields, &status);
    let has_ttl = can_expire && !backup.annotations().contains_key(labels::RETAINED);
    describe_backup_spec(fields.gap(), &BackupSpec { ttl: backup.spec.ttl.filter(|_| has_ttl), ..backup.spec.clone() });
    fields
}

fn describe_volumes(fields: &mut Description, status: &BackupStatus) {
    let counts = &status.volumes;
    let part = |done: u64, tried: u64| (tried > 0).then(|| format!("{done} of {tried} completed"));
    fields.option("File copies", part(counts.file_copies_completed, counts.file_copies_attempted));
    fields.option("CSI snapshots", part(counts.csi_snapshots_completed, counts.csi_snapshots_attempted));
    fields.option("Disk snapshots", part(counts.disk_snapshots_completed, counts.disk_snapshots_attempted));
    fields.option("PVCs with data", runs::pvcs_with_data(status));
    let unlisted = status.claims.total.saturating_sub(status.claims.items.len() as u64);
    let rest =
        (unlisted > 0 && !status.claims.items.is_empty()).then(|| format!("and {unlisted} more, which the log names"));
    fields.each("PVCs", status.claims.items.iter().map(ToString::to_string).chain(rest));
    let dumps = status.dumps.iter().map(|SavedDump { pod, snapshot_id, file, bytes, .. }| {
        format!("{pod}: {}, as /{file} in snapshot {snapshot_id:.8}", output::bytes(*bytes))
    });
    fields.each("Dumps", part(counts.dumps_completed, counts.dumps_attempted).into_iter().chain(dumps));
}
