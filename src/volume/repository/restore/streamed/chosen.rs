//! Puts chosen files back into a volume through a helper container. Every call blocks.

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use crate::volume::repository::restore::checks::{Restore, UnitSizes};
use crate::volume::repository::restore::chosen::{OTHER_TYPE, STAGING, note_leftover, require_all, usable};
use crate::volume::repository::shell::exec::Shell;
use crate::volume::repository::shell::listing::in_volume;
use crate::volume::repository::shell::probe::Probe;
use crate::volume::repository::shell::script::Script;

/// Only root can empty a folder that is read-only.
const REMOVE: &str = r#"
if [ -d "$staging" ] && [ ! -L "$staging" ]; then
    find "$staging" -type d ! -perm -700 -exec chmod u+rwx {} \;
    rm -rf "$staging" || exit
fi
"#;
/// Prints each path that it fails on, and the cause. What has been moved is gone from the staging folder, so it can be
/// run again. `mv` would move a file into the folder that a link leads to.
const MERGE: &str = r#"
is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }
merge() {
    chmod u+rwx "$1"
    for from in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        [ -e "$from" ] || [ -L "$from" ] || continue
        to=.${from#"$staging"}
        if is_folder "$from" && is_folder "$to"; then
            merge "$from"
        elif is_folder "$to" || { is_folder "$from" && { [ -e "$to" ] || [ -L "$to" ]; }; }; then
            printf '%s\000%s\000' "$to" "$other_type"
        else
            why=$({ [ ! -d "$to" ] || rm -f "$to"; } 2>&1 && mv -f "$from" "$to" 2>&1) || printf '%s\000%s\000' "$to" "$why"
        fi
    done
}
is_folder "$staging" || exit
merge "$staging"
sync -f .
"#;

/// Makes the checks. It changes nothing but what a killed restore has left, which would take up the space.
pub(crate) fn prepare(restore: &Restore, shell: &Shell) -> Result<()> {
    let stop = restore.snapshot.stop();
    run(shell, REMOVE, stop).with_context(|| format!("cannot remove the folder {STAGING} at the top of the volume"))?;
    let Probe { block_bytes, free, .. } = Probe::take(shell, stop)?;
    restore.check_replaceable(&UnitSizes { block: block_bytes, folder: block_bytes }, usable(free))
}

fn run(shell: &Shell, text: &str, stop: &CancellationToken) -> Result<Vec<u8>> {
    let mut script = Script::new(&format!("staging=./{STAGING} other_type="));
    shell.check(script.joined(OTHER_TYPE).text(text), stop, |_| Ok(()))
}

pub(crate) fn write(restore: &Restore, shell: &Shell) -> Result<()> {
    let (progress, stop) = (&restore.progress, restore.snapshot.stop());
    // The check of what the workload can read has to get in. A broken stream repeats the script.
    run(shell, &format!("{REMOVE}mkdir -m 755 \"$staging\""), stop)
        .with_context(|| format!("cannot make the folder {STAGING} at the top of the volume"))?;
    let staging = Shell { folder: format!("{}/{STAGING}", shell.folder), ..shell.clone() };
    let failures = require_all(super::write(restore, &staging), progress).and_then(|()| run(shell, MERGE, stop));
    // Also after a cancel.
    note_leftover(progress, run(shell, REMOVE, &CancellationToken::new()).map(drop));
    let failures = failures?;
    let mut fields = failures.split(|byte| *byte == 0);
    while let (Some(path), Some(cause)) = (fields.next(), fields.next()) {
        progress.fail(in_volume(path), String::from_utf8_lossy(cause));
    }
    Ok(())
}
