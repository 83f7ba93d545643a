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
/// Prints the three words that keep the next `find` from opening it again.
const WATCH: &str = r#"
exec 4<"$2"
inode=$(stat -L -c %i /proc/self/fd/4) || exit
echo "! -inum $inode"
for second in $(seq 0 "$1"); do
    [ "$second" = 0 ] || sleep 1
    case "$(stat -L -c %h /proc/self/fd/4) $(readlink /proc/self/fd/4)" in
    "0 "* | */.nfs* | */.fuse_hidden*) echo "$inode" && break ;;
    esac
done >&5 &
"#;

/// A temporary file is mostly gone before it can be opened, so `look` is repeated for the next one that gets its inode
/// number. `cat` waits for the loops in the background.
const LOOK_UNTIL_ALL_ARE_OPEN: &str = r#"
end=$(($(date +%s) + seconds))
set --
while set -- "$@" $(look "$@") && [ $# -lt $((3 * files)) ] && [ "$(date +%s)" -le $end ]; do :; done 5>&1 2>/dev/null | cat
"#;

/// Gives those of `inodes` whose files it saw being deleted. It looks for each, and then watches it, for `limit`.
pub(crate) fn watch(
    shell: &Shell,
    probe: &Probe,
    inodes: &[u64],
    limit: Duration,
    stop: &CancellationToken,
) -> Result<HashSet<u64>> {
    let mut deleted = HashSet::new();
    for inodes in inodes.chunks(FILES_AT_ONCE) {
        let mut script = Script::new(&format!("seconds={} files={}\n", limit.as_secs() + 1, inodes.len()));
        script.text("look() { find .");
        probe.views.iter().for_each(|name| _ = script.text(" -path").path(name.as_ref()).text(" -prune -o"));
        let any_inode = Vec::from_iter(inodes.iter().map(|inode| format!("-inum {inode}"))).join(" -o ");
        script.text(&format!(r#" -type f \( {any_inode} \) "$@" -exec sh -c"#)).word(WATCH);
        script.text(r" sh $seconds {} \; ; }").text(LOOK_UNTIL_ALL_ARE_OPEN);
        let (output, known) = (shell.check(&script, stop, |_| Ok(()))?, deleted.len());
        deleted.extend(String::from_utf8_lossy(&output).lines().filter_map(|line| line.parse::<u64>().ok()));
        // These are no temporary files, and a folder that has moved may hold thousands more.
        if deleted.len() == known {
            break;
        }
    }
    Ok(deleted)
}
