//! Watches files by inode number until they are deleted.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::exec::Shell;
use super::probe::Probe;
use super::script::Script;

/// Each takes two processes in the helper.
const FILES_AT_ONCE: usize = 32;

/// An open file keeps its inode number to itself. NFS and FUSE clients rename a deleted file while it is open.
const WATCH: &str = r#"
exec 4<"$2"
inode=$(stat -L -c %i /proc/self/fd/4) || exit
for second in $(seq 0 "$1"); do
    [ "$second" = 0 ] || sleep 1
    case "$(stat -L -c %h /proc/self/fd/4) $(readlink /proc/self/fd/4)" in
    "0 "* | */.nfs* | */.fuse_hidden*) echo "$inode" && break ;;
    esac
done &
"#;

/// Gives those of `inodes` whose files it saw being deleted within `limit`.
pub(crate) fn watch(
    shell: &Shell,
    probe: &Probe,
    inodes: &[u64],
    limit: Duration,
    stop: &CancellationToken,
) -> Result<HashSet<u64>> {
    let mut deleted = HashSet::new();
    for inodes in inodes.chunks(FILES_AT_ONCE) {
        let mut script = Script::new("find .");
        probe.views.iter().for_each(|name| _ = script.text(" -path").path(name.as_ref()).text(" -prune -o"));
        let any_inode = Vec::from_iter(inodes.iter().map(|inode| format!("-inum {inode}"))).join(" -o ");
        script.text(&format!(r" -type f \( {any_inode} \) -exec sh -c")).word(WATCH);
        // `cat` waits for the loops in the background.
        script.text(&format!(r" sh {} {{}} \; | cat", limit.as_secs() + 1));
        let output = shell.check(&script, stop, |_| Ok(()))?;
        deleted.extend(String::from_utf8_lossy(&output).lines().filter_map(|line| line.parse::<u64>().ok()));
    }
    Ok(deleted)
}
