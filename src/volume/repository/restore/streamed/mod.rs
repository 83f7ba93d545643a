//! Restores into a volume through a helper container. Every call blocks.
//!
//! ```text
//! probe ── clear ── send content (tar, dd) ── send links and metadata ── list, and compare with the snapshot
//! ```

mod as_workload;
pub(super) mod chosen;
mod compare;
mod send;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use self::compare::compare;
use self::send::Sender;
use super::checks::{Restore, UnitSizes};
use super::readable;
use crate::volume::repository::entry::FileMetadata;
use crate::volume::repository::options::ExistingFiles;
use crate::volume::repository::permissions::{SETGID, SETUID, mode_without_acl};
use crate::volume::repository::shell::exec::Shell;
use crate::volume::repository::shell::probe::Probe;
use crate::volume::repository::shell::script::Script;
use crate::volume::repository::stat::Space;

/// Makes the checks, and changes nothing.
pub(crate) fn prepare(restore: &Restore, shell: &Shell) -> Result<()> {
    let stop = restore.snapshot.stop();
    let probe = Probe::take(shell, stop)?;
    if restore.check_existing(&probe.old_entries)? && restore.options.existing_files == ExistingFiles::Replace {
        let space = space_when_empty(shell, &probe, stop).context("cannot measure the volume")?;
        restore.check_replaceable(&UnitSizes { block: probe.block_bytes, folder: probe.block_bytes }, space)?;
    }
    Ok(())
}

fn space_when_empty(shell: &Shell, probe: &Probe, stop: &CancellationToken) -> Result<Space> {
    let script = Script::new("echo $(du -skx . | cut -f1) $(find . -xdev | wc -l)");
    let output = String::from_utf8(shell.check(&script, stop, |_| Ok(()))?)?;
    let (kibibytes, entries) = output.trim().split_once(' ').context("`du` printed no size")?;
    let bytes = probe.free.bytes.saturating_add(kibibytes.parse::<u64>()?.saturating_mul(1024));
    Ok(Space { bytes, inodes: probe.free.inodes.saturating_add(entries.parse()?) })
}

pub(crate) fn write(restore: &Restore, shell: &Shell) -> Result<()> {
    let (snapshot, progress, stop) = (&*restore.snapshot, &*restore.progress, restore.snapshot.stop());
    // Time may have passed since the first look.
    let probe = Probe::take(shell, stop)?;
    let has_files = restore.check_existing(&probe.old_entries)?;
    probe.views.iter().for_each(|name| progress.skip(name.as_ref()));
    let is_empty = !has_files || clear(shell, &probe, stop)?;
    // In a file that could not be removed, what should be a hole would keep the old bytes.
    let (sparse, failed) = (restore.options.sparse && is_empty, Default::default());
    let sender = Sender { shell, snapshot, skipped: &probe.views, sparse, is_root: probe.is_root, progress, failed };
    sender.send_content()?;
    sender.send_metadata()?;
    // Network file systems report a full disk only now.
    shell
        .check(set_top(&snapshot.root().meta, &probe).text("sync -f ."), stop, |_| Ok(()))
        .context("cannot flush the volume")?;
    compare(&sender, &probe)?;
    readable::check(restore, |account, paths| as_workload::first_denied(shell, &probe, stop, account, paths))
}

/// Says whether the volume is empty now. What stays is named by the comparison.
fn clear(shell: &Shell, probe: &Probe, stop: &CancellationToken) -> Result<bool> {
    // Only root can empty a folder that is read-only, and not on a share that squashes root.
    let unlock = r#"find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \; ; "#;
    let mut script = Script::new("export remove=");
    script.joined(format!(r#"{unlock}rm -rf "$@""#)).text("\n");
    for mut find in [
        probe.find_top_entries().text(" ! -name lost+found").clone(),
        Script::new("find lost+found -mindepth 1 -maxdepth 1"),
    ] {
        script.append(find.text(r#" -exec sh -c 'eval "$remove"' sh {} +"#)).text("\n");
    }
    shell.check(script.text("true"), stop, |_| Ok(()))?;
    Ok(Probe::take(shell, stop)?.old_entries.is_empty())
}

/// Touches the folder only where it differs: on many network shares nobody may change it. If root cannot give it its
/// owner, it also keeps its mode, which is what lets the workload in.
fn set_top(top: &FileMetadata, probe: &Probe) -> Script {
    let (Some(uid), Some(gid), Some(mode)) = (top.uid, top.gid, mode_without_acl(top)) else {
        return Script::default();
    };
    let has_owner = format!(r#"[ "$(stat -c %u:%g .)" = {uid}:{gid} ]"#);
    let set_mode = |mode: u32| format!(r#"[ "$(stat -c %a .)" = {mode:o} ] || chmod 0{mode:04o} ."#);
    let otherwise = if probe.is_root { "true".to_owned() } else { set_mode(mode & !(SETUID | SETGID)) };
    Script::new(&format!(
        "{has_owner} || chown {uid}:{gid} .\nif {has_owner}; then {}; else {otherwise}; fi\n",
        set_mode(mode)
    ))
}
