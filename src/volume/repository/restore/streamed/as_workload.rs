//! Asks a helper's volume what the workload's user may read.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use crate::volume::repository::permissions::Account;
use crate::volume::repository::shell::exec::Shell;
use crate::volume::repository::shell::probe::Probe;
use crate::volume::repository::shell::script::Script;

/// It opens each path, because BusyBox's `test -r` goes by the mode alone.
const OPEN_EACH: &str = r#"index=0
for path; do
    if ! true 2>/dev/null <"$path"; then
        case $({ true <"$path"; } 2>&1) in *"Permission denied" | *"not permitted") echo $index; break ;; esac
    fi
    index=$((index + 1))
done"#;

/// The helper has the workload's groups, and its user too unless it is root. Given no namespace, `nsenter` only changes
/// the user; BusyBox's `su` would need an account for it.
pub(crate) fn first_denied(
    shell: &Shell,
    probe: &Probe,
    stop: &CancellationToken,
    account: &Account,
    paths: &[PathBuf],
) -> Result<Option<usize>> {
    let mut script = Script::new(&if probe.is_root { format!("nsenter -S {} ", account.uid) } else { String::new() });
    script.text("sh -c").word(OPEN_EACH).text(" sh");
    paths.iter().for_each(|path| _ = script.word(path));
    let ask = || {
        let output = String::from_utf8(shell.check(&script, stop, |_| Ok(()))?)?;
        anyhow::Ok(output.lines().next().map(str::parse::<usize>).transpose()?)
    };
    ask().with_context(|| format!("the helper could not try as user {}", account.uid))
}
