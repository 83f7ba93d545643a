//! Asks a mounted volume what another user may read.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Access, AtFlags, Gid, Uid, accessat};
use rustix::io::Errno;
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::permissions::Account;

/// To Linux each thread has a user of its own. This one starts no other, which would inherit it, and then ends.
pub(crate) fn first_denied(root: &Folder, account: &Account, paths: &[PathBuf]) -> Result<Option<usize>> {
    let ask = || {
        assume(account).with_context(|| format!("the mover needs SETUID and SETGID to try as user {}", account.uid))?;
        let answer = |path: &PathBuf| accessat(&root.0, path, Access::READ_OK, AtFlags::empty());
        Ok(paths.iter().position(|path| matches!(answer(path), Err(Errno::ACCESS | Errno::PERM))))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, ask).context("a thread could not start")?;
        thread.join().map_err(|_| anyhow!("the check panicked"))?
    })
}

fn assume(account: &Account) -> rustix::io::Result<()> {
    // The kernel takes the highest ID for "leave it as it is".
    if [account.uid, account.gid].iter().chain(&account.groups).any(|id| *id == u32::MAX) {
        return Err(Errno::INVAL);
    }
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    set_thread_groups(&Vec::from_iter(account.groups.iter().map(|gid| Gid::from_raw(*gid))))?;
    set_thread_res_gid(gid, gid, gid)?;
    set_thread_res_uid(uid, uid, uid)
}
