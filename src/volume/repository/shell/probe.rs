//! What the helper finds at the top of a volume before a copy.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::exec::Shell;
use super::script::Script;
use crate::volume::repository::local::folder::{MEMORY_FILE_SYSTEMS, SNAPSHOT_FOLDERS};
use crate::volume::repository::stat::Space;

/// A filer shows each snapshot as another file system, or with the inode of the folder that it is of.
const IS_SNAPSHOT_VIEW: &str = r#"
is_view() {
    [ -d "./$1" ] && [ ! -L "./$1" ] || return 1
    for inner in "./$1" "./$1"/*; do
        [ -d "$inner" ] && [ ! -L "$inner" ] || continue
        [ "$(stat -c %d "$inner")" != "$(stat -c %d .)" ] || [ "$(stat -c %i "$inner")" = "$(stat -c %i .)" ] && return
    done
    return 1
}
"#;
/// A fresh ext4 file system has a `lost+found`, which only root can look into.
const OLD_ENTRIES: &str = r#"
count=0
for name in * .[!.]* ..?*; do
    [ -e "./$name" ] || [ -L "./$name" ] || continue
    case "/$views" in *"/$name/"*) continue ;; esac
    case "/lost+found/$names" in *"/$name/"*) [ -d "./$name" ] && [ -z "$(ls -A "./$name")" ] && continue ;; esac
    printf '%s/' "$name"
    count=$((count + 1))
    [ $count -lt 3 ] || break
done
"#;

pub(crate) struct Probe {
    /// By the node's clock, and rounded down.
    pub time: Timestamp,
    pub is_root: bool,
    /// There a write through `mmap` changes no time stamp.
    pub is_in_memory: bool,
    pub block_bytes: u64,
    pub free: Space,
    /// The folders in which the storage system shows its own snapshots.
    pub views: Vec<OsString>,
    /// The first few entries that a fresh volume would not have.
    pub old_entries: Vec<OsString>,
}

impl Probe {
    pub fn take(shell: &Shell, stop: &CancellationToken) -> Result<Self> {
        let mut script = Script::new(IS_SNAPSHOT_VIEW);
        // A folder that may be entered and not listed would pass for an empty one.
        script.text("true <. || exit\n");
        script.text("echo $(date +%s) $(id -u) $(stat -f -c '%t %S %b %a %c %d' .)\nviews=\nnames=\nfor name in");
        SNAPSHOT_FOLDERS.iter().for_each(|name| _ = script.word(name));
        script.text("; do names=\"$names$name/\"; is_view \"$name\" && views=\"$views$name/\"; done\necho \"$views\"");
        let output = shell.check(script.text(OLD_ENTRIES).text("true"), stop, |_| Ok(()))?;
        Self::parse(&output).context("the helper image's `date`, `id` or `stat` is not like BusyBox's")
    }

    fn parse(output: &[u8]) -> Option<Self> {
        let mut lines = output.splitn(3, |byte| *byte == b'\n');
        let words: Vec<_> = str::from_utf8(lines.next()?).ok()?.split(' ').collect();
        let [time, user, kind, block_bytes, blocks, free_blocks, inodes, free_inodes] = words[..] else { return None };
        let mut names = || {
            let names = lines.next()?.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
            Some(names.map(|name| OsString::from_vec(name.to_vec())).collect())
        };
        let block_bytes: u64 = block_bytes.parse().ok()?;
        // A file system that has no fixed size, or no fixed number of inodes, says zero.
        let free = |all: &str, free: &str| if all == "0" { Some(u64::MAX) } else { free.parse().ok() };
        Some(Self {
            time: Timestamp::from_second(time.parse().ok()?).ok()?,
            is_root: user == "0",
            is_in_memory: MEMORY_FILE_SYSTEMS.contains(&(u64::from_str_radix(kind, 16).ok()? as u32)),
            block_bytes: block_bytes.max(1),
            free: Space {
                bytes: free(blocks, free_blocks)?.saturating_mul(block_bytes),
                inodes: free(inodes, free_inodes)?,
            },
            views: names()?,
            old_entries: names()?,
        })
    }

    /// The start of a `find` over the volume's top entries, without the storage system's own.
    pub fn find_top_entries(&self) -> Script {
        let mut script = Script::new("find . -mindepth 1 -maxdepth 1");
        self.views.iter().for_each(|name| _ = script.text(" ! -name").word(name));
        script
    }
}
