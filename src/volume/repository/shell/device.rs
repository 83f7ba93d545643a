//! A raw block device in the helper, and what the helper can find out about it without sending its bytes.

use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

use super::exec::Shell;
use super::script::Script;

/// The name of the only file in a snapshot of a device.
pub(crate) const IMAGE: &str = "device";

/// Ranges are an offset and a length, in bytes.
///
/// The page cache may be stale if another node writes to the device, or a file system is mounted on it, so `part`
/// reads past it. `tr` finds zeros several times faster than a hash does. A range that cannot be read is not blank.
const FUNCTIONS: &str = r#"
set -o pipefail
flags=fullblock,skip_bytes,count_bytes
[ -b "$device" ] && direct=,direct
part() { dd if="$device" bs=512k skip="$1" count="$2" iflag=$flags$direct status=none; }
is_blank() {
    found=$(dd if="$device" bs=512k skip="$1" count="$2" iflag=$flags$3 status=none 2>/dev/null |
        tr -d '\0' 2>/dev/null | head -c 1 | wc -c) && [ "$found" = 0 ]
}
"#;

/// A regular file can stand in for the device.
const PROBE: &str = r#"
[ -e "$device" ] || { echo "$device does not exist" >&2; exit 1; }
if ! (: <"$device") 2>/dev/null || { [ -n "$writes" ] && ! (: <>"$device") 2>/dev/null; }; then
    echo "denied $(id -u)"; exit
fi
if [ -b "$device" ]; then blockdev --getsize64 "$device"; else stat -L -c %s "$device"; fi && stat -L -c '%u %g' "$device"
"#;

#[derive(Clone)]
pub(crate) struct Device {
    pub shell: Shell,
    pub path: String,
}

pub(crate) struct DeviceStat {
    pub size: u64,
    pub uid: u32,
    pub gid: u32,
}

impl Device {
    /// A script that starts with `$device`, `part` and `is_blank`, and goes on with `text`.
    pub fn script(&self, text: &str) -> Script {
        let mut script = Script::new("device=");
        script.joined(&self.path).text(FUNCTIONS).text(text);
        script
    }

    /// Runs such a script, which takes no input and must succeed.
    pub fn output(&self, text: &str, stop: &CancellationToken) -> Result<String> {
        Ok(String::from_utf8(self.shell.check(&self.script(text), stop, |_| Ok(()))?)?)
    }

    /// Fails unless the helper may read the device, and write to it if it `writes`.
    pub fn stat(&self, writes: bool, stop: &CancellationToken) -> Result<DeviceStat> {
        let output = self.output(&format!("writes={}{PROBE}", if writes { "yes" } else { "" }), stop)?;
        let parse = |size: &str, uid: &str, gid: &str| {
            Some(DeviceStat { size: size.parse().ok()?, uid: uid.parse().ok()?, gid: gid.parse().ok()? })
        };
        match output.split_whitespace().collect::<Vec<_>>()[..] {
            ["denied", "0"] => bail!("the helper cannot open the device, even as root; check that it is not read-only"),
            ["denied", user] => bail!(
                "the helper runs as user {user}, who may not open the device; let the namespace admit pods that run as \
                 root (Pod Security level baseline), or set the container runtime's device_ownership_from_security_context"
            ),
            [size, uid, gid] => parse(size, uid, gid),
            _ => None,
        }
        .with_context(|| format!("the helper gave no size for the device: {output:?}"))
    }
}
