//! After owners, modes or ACLs were lost: whether the workload can still read what it could read before.
//!
//! The saved metadata says what it could read. Only the volume can say what it can read now, since a server may map
//! users to others: an EFS access point lets everybody in as the owner.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::checks::Restore;
use crate::store::Damage;
use crate::volume::repository::entry::{Entry, Kind};
use crate::volume::repository::options::Workload;
use crate::volume::repository::permissions::{Account, READ, SEARCH, main_owner};
use crate::volume::repository::shell::script::SCRIPT_BYTES;
use crate::volume::repository::snapshot::{Entries, Snapshot, owners};

/// The paths that the volume is asked about at a time.
const BATCH: usize = 2048;

/// Fails the first such entry that is closed to the workload. `first_denied` gives the index of the first path that an
/// account may not open.
pub(crate) fn check(
    Restore { snapshot, options, progress }: &Restore,
    first_denied: impl Fn(&Account, &[PathBuf]) -> Result<Option<usize>>,
) -> Result<()> {
    if !progress.has_lost_access() {
        return Ok(());
    }
    let search = || {
        let Some(account) = account_of(&options.workload, &owners(&**snapshot)?) else { return Ok(None) };
        let found = find_denied(&**snapshot, &account, |paths| first_denied(&account, paths))?;
        anyhow::Ok(found.map(|path| (account.uid, path)))
    };
    match search() {
        Ok(None) => {}
        Ok(Some((uid, path))) => progress.fail(
            &path,
            format_args!(
                "its content is back, but without its owner, mode or ACL the workload's user {uid} cannot read it, and \
                 perhaps others; restore onto a volume that keeps those, or a share that maps all users to one"
            ),
        ),
        Err(error) if snapshot.stop().is_cancelled() => return Err(error),
        Err(error) => progress.leave_unchecked(format!("{error:#}")),
    }
    Ok(())
}

/// The owners of the saved files say what the workload's pod does not. `None` for root, who has just written them.
pub(super) fn account_of(workload: &Workload, owners: &[(u32, u32)]) -> Option<Account> {
    let uid = workload.uid.or(main_owner(owners).map(|(uid, _)| uid)).filter(|uid| *uid != 0)?;
    let gid = workload.gid.or(owners.iter().find(|(owner, _)| *owner == uid).map(|(_, gid)| *gid));
    Some(Account { uid, gid: gid.unwrap_or_default(), groups: workload.groups.clone() })
}

fn find_denied(
    snapshot: &dyn Snapshot,
    account: &Account,
    first_denied: impl Fn(&[PathBuf]) -> Result<Option<usize>>,
) -> Result<Option<PathBuf>> {
    let (mut stack, mut batch, mut bytes) = (Vec::<(PathBuf, Entries)>::new(), Vec::new(), 0);
    let mut next = Some((PathBuf::from("."), snapshot.root().clone()));
    loop {
        if let Some((path, entry)) = next.take() {
            if let Some(opened) = path_to_open(&path, &entry, account) {
                bytes += opened.as_os_str().len();
                batch.push(opened);
            }
            if entry.kind == Kind::Folder && account.had(SEARCH, &entry.meta) {
                stack.extend(unless_damaged(snapshot.list(&entry))?.map(|entries| (path, entries)));
            }
        }
        if batch.len() >= BATCH || bytes >= SCRIPT_BYTES || (stack.is_empty() && !batch.is_empty()) {
            if let Some(denied) = first_denied(&batch)?.and_then(|index| batch.get(index)) {
                // As other messages name it: without the dots at either end.
                let name = PathBuf::from_iter(denied.components().skip(1));
                return Ok(Some(if name.as_os_str().is_empty() { ".".into() } else { name }));
            }
            (batch, bytes) = (Vec::new(), 0);
        }
        let Some((folder, entries)) = stack.last_mut() else { return Ok(None) };
        match entries.next().map(unless_damaged).transpose()?.flatten() {
            Some(entry) => next = entry.safe_name().ok().map(|name| folder.join(name)).map(|path| (path, entry)),
            None => drop(stack.pop()),
        }
    }
}

/// `None` unless the account could read the saved entry. To open `folder/.` takes the rights to list and to enter it.
fn path_to_open(path: &Path, entry: &Entry, account: &Account) -> Option<PathBuf> {
    match entry.kind {
        _ if !account.had(READ, &entry.meta) => None,
        Kind::File => Some(path.to_owned()),
        Kind::Folder if account.had(SEARCH, &entry.meta) => Some(path.join(".")),
        _ => None,
    }
}

/// Damage has been reported by now.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is::<Damage>() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_say_who_the_workload_is_only_where_its_pod_does_not() {
        let ids = |uid, gid, owners: &[_]| {
            account_of(&Workload { uid, gid, groups: Vec::new() }, owners).map(|account| (account.uid, account.gid))
        };
        let owners = [(0, 0), (5, 6), (7, 8)];
        assert_eq!(ids(None, None, &owners), Some((5, 6)));
        assert_eq!(ids(None, None, &[(65534, 65534), (0, 0), (5, 6)]), Some((5, 6)));
        assert_eq!(ids(None, None, &[(65534, 1), (0, 0)]), Some((65534, 1)));
        assert_eq!(ids(Some(7), None, &owners), Some((7, 8)));
        assert_eq!(ids(Some(7), Some(1), &owners), Some((7, 1)));
        assert_eq!(ids(Some(0), None, &owners), None);
        assert_eq!(ids(None, None, &owners[..1]), None);
    }
}
