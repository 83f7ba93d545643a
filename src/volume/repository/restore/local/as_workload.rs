//! Works on a mounted volume as another user. To Linux each thread has a user of its own.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Access, AtFlags, Gid, Uid, accessat};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::permissions::Account;

pub(crate) fn first_denied(root: &Folder, account: &Account, paths: &[PathBuf]) -> Result<Option<usize>> {
    let answer = |path: &PathBuf| accessat(&root.0, path, Access::READ_OK, AtFlags::empty());
    as_user(account, || Ok(paths.iter().position(|path| matches!(answer(path), Err(Errno::ACCESS | Errno::PERM)))))
}

/// Does `work` on a thread that then ends. It must start no other, which would inherit the user.
pub(crate) fn as_user<T: Send>(account: &Account, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let run = || {
        assume(account).with_context(|| format!("the mover needs SETUID and SETGID to try as user {}", account.uid))?;
        work()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, run).context("a thread could not start")?;
        thread.join().map_err(|_| anyhow!("the check panicked"))?
    })
}

/// Turns the threads of the current pool into that user for good. They keep the mover's group, by which a `filesystem`
/// location lets it in.
pub(crate) fn assume_in_pool(account: &Account) -> Result<()> {
    let account = Account { groups: [&account.groups[..], &[getegid().as_raw()]].concat(), ..account.clone() };
    let assumed: rustix::io::Result<()> = rayon::broadcast(|_| assume(&account)).into_iter().collect();
    assumed.with_context(|| format!("cannot write as user {}", account.uid))
}

fn assume(account: &Account) -> rustix::io::Result<()> {
    // The kernel takes the highest ID for "leave it as it is".
    if [account.uid, account.gid].iter().chain(&account.groups).any(|id| *id == u32::MAX) {
        return Err(Errno::INVAL);
    }
    if geteuid().as_raw() == account.uid {
        return Ok(());
    }
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    set_thread_groups(&Vec::from_iter(account.groups.iter().map(|gid| Gid::from_raw(*gid))))?;
    set_thread_res_gid(gid, gid, gid)?;
    set_thread_res_uid(uid, uid, uid)
}
