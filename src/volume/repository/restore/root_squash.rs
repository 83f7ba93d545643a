//! Who writes to a share that squashes root. There root can give no file away, and may not be let in at all, so only
//! files that the workload's user has made are sure to serve the workload.
//!
//! This is settled before anything is deleted, since neither of the two could remove what the other has begun.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::checks::Restore;
use super::local::as_workload::as_user;
use super::readable::account_of;
use crate::volume::repository::local::folder::{DISK_FILE_SYSTEMS, Folder};
use crate::volume::repository::options::Mount;
use crate::volume::repository::permissions::Account;
use crate::volume::repository::shell::exec::{Exec, Shell};
use crate::volume::repository::shell::script::Script;
use crate::volume::repository::snapshot::owners;

/// The same trial as [`prefers`] makes, with the file `$1` and the user `$2`.
const TRIAL: &str = r#"
as_user='true >"$0-own" || exit
[ "$(stat -c %u "$0-own")" = "$(stat -c %u "$0")" ] || echo workload
rm -f "$0-own"'
{ true >"$1" && chown "$2" "$1"; } || nsenter -S "$2" sh -c "$as_user" "$1"
rm -f "$1"
true"#;

/// Gives the workload's user if it is to write in place of root. A helper then runs its commands as that user.
///
/// On a share it creates and removes empty files to find out. A disk is not touched.
pub(super) fn choose_writer(restore: &mut Restore) -> Result<Option<Account>> {
    if matches!(&restore.options.mount, Mount::Local(folder) if Folder::root(folder).is_ok_and(|root| root.is_on_own_disk()))
    {
        return Ok(None);
    }
    // Damage is left for the restore to name.
    let owners = owners(&*restore.snapshot).unwrap_or_default();
    let Some(account) = account_of(&restore.options.workload, &owners) else { return Ok(None) };
    let name = format!(".ark-{:016x}", rand::random::<u64>());
    match &mut restore.options.mount {
        Mount::Local(folder) if prefers(folder, &name, &account) => {}
        Mount::Streamed(shell) if helper_prefers(shell, &name, &account, restore.snapshot.stop())? => {
            shell.exec = Arc::new(AsUser(shell.exec.clone(), account.uid));
        }
        _ => return Ok(None),
    }
    tracing::info!("the volume squashes root, so it is written as user {}", account.uid);
    Ok(Some(account))
}

/// Root makes a file and tries to give it away. Failing that, the workload's user makes one too, and compares their
/// owners: a share that takes every user for the same, such as an EFS access point, is left to root.
fn prefers(folder: &Path, name: &str, account: &Account) -> bool {
    let root = Folder::root(folder).ok();
    let differs = || {
        let (top, own) = (Folder::root(folder)?, format!("{name}-own"));
        top.create(own.as_ref())?;
        let [own_owner, roots_owner] =
            [&own, name].map(|name| fs::symlink_metadata(top.entry(name.as_ref())).ok().map(|stat| stat.uid()));
        fs::remove_file(top.entry(own.as_ref()))?;
        Ok(own_owner != roots_owner)
    };
    let give_away = |root: &Folder| fchown(root.create(name.as_ref())?, Some(account.uid), None);
    let is_privileged = root.as_ref().is_some_and(|root| give_away(root).is_ok());
    let prefers = !is_privileged && as_user(account, differs).unwrap_or_default();
    if let Some(root) = root {
        fs::remove_file(root.entry(name.as_ref())).ok();
    }
    prefers
}

fn helper_prefers(shell: &Shell, name: &str, account: &Account, stop: &CancellationToken) -> Result<bool> {
    let disks = DISK_FILE_SYSTEMS.map(|kind| format!("{kind:x}")).join("|");
    let mut script = Script::new("[ $(id -u) = 0 ] || exit 0\ncase $(stat -f -c %t");
    script.word(&shell.folder).text(&format!(") in {disks}) exit 0 ;; esac\nset --"));
    script.word(Path::new(&shell.folder).join(name)).text(&format!(" {}{TRIAL}", account.uid));
    // Root may be unable to enter the volume.
    let outside = Shell { folder: "/".to_owned(), ..shell.clone() };
    Ok(outside.check(&script, stop, |_| Ok(()))? == b"workload\n")
}

/// The helper has the workload's groups already.
pub(crate) struct AsUser(pub Arc<dyn Exec>, pub u32);

impl Exec for AsUser {
    fn start(&self, command: &[String]) -> Result<(Box<dyn Write + Send>, Box<dyn Read + Send>)> {
        self.0.start(&[&["nsenter".to_owned(), "-S".to_owned(), self.1.to_string()], command].concat())
    }
}
