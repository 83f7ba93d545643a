//! Reads an entry's extended attributes, and sets its owner, attributes, mode and times.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::Path;

use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use rustix::io::Errno;

use crate::volume::repository::entry::{Attributes, FileMetadata};
use crate::volume::repository::losses::Loss;
use crate::volume::repository::permissions::{self, ACCESS_ACL, SETGID, SETUID};
use crate::volume::repository::stat::Stat;

/// The label belongs to the mount it was made for; on another it would lock the workload out.
const SELINUX_LABEL: &str = "security.selinux";

/// What has the metadata. A descriptor is used where there is one: it is quicker, and `chmod` follows links.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Open(&'a File),
    Special(&'a Path),
    Link(&'a Path),
}

impl Target<'_> {
    /// By name, in order.
    pub fn attributes(self) -> io::Result<Attributes> {
        let listed = match self {
            Self::Open(file) => xattr::FileExt::list_xattr(file),
            Self::Special(path) | Self::Link(path) => xattr::list(path),
        };
        let mut names: Vec<_> = match listed {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => return Ok(Vec::new()),
            names => names?.filter(|name| name != SELINUX_LABEL).collect(),
        };
        names.sort_unstable();
        let value = |name: &OsStr| match self {
            Self::Open(file) => xattr::FileExt::get_xattr(file, name),
            Self::Special(path) | Self::Link(path) => xattr::get(path, name),
        };
        names.into_iter().filter_map(|name| Some(value(&name).transpose()?.map(|value| (name, value)))).collect()
    }

    fn stat(self) -> io::Result<Stat> {
        let found = match self {
            Self::Open(file) => file.metadata(),
            Self::Special(path) | Self::Link(path) => fs::symlink_metadata(path),
        };
        Ok(Stat::of(&found?))
    }

    /// Where the owner is refused, it still tries the group.
    pub fn set_owner(self, meta: &FileMetadata) -> io::Result<()> {
        let set = |uid| match self {
            Self::Open(file) => is_done("owner", fchown(file, uid, meta.gid)),
            Self::Special(path) | Self::Link(path) => is_done("owner", lchown(path, uid, meta.gid)),
        };
        if set(meta.uid)? { Ok(()) } else { set(None).map(drop) }
    }

    /// Gives the names of those that were refused. The ACL goes last, as it may take away the right to set others.
    fn set_attributes(self, meta: &FileMetadata) -> io::Result<Vec<&OsStr>> {
        let mut wanted = Vec::from_iter(meta.attributes.iter().flatten().filter(|(name, _)| name != SELINUX_LABEL));
        wanted.sort_by_key(|(name, _)| name == ACCESS_ACL);
        let mut refused = Vec::new();
        for (name, value) in wanted {
            let set = match self {
                Self::Open(file) => xattr::FileExt::set_xattr(file, name, value),
                Self::Special(path) | Self::Link(path) => xattr::set(path, name, value),
            };
            if !is_done(format_args!("attribute {name:?}"), set)? {
                refused.push(&**name);
            }
        }
        Ok(refused)
    }

    fn set_mode(self, mut mode: u32, meta: &FileMetadata) -> io::Result<()> {
        if mode & (SETUID | SETGID) != 0 {
            mode = permissions::mode_for_owner(mode, meta, &self.stat()?);
        }
        let set = match self {
            Self::Open(file) => file.set_permissions(Permissions::from_mode(mode)),
            Self::Special(path) => fs::set_permissions(path, Permissions::from_mode(mode)),
            Self::Link(_) => Ok(()),
        };
        is_done("mode", set).map(drop)
    }

    /// Says whether that was allowed.
    fn set_times(self, meta: &FileMetadata) -> io::Result<bool> {
        let Some(modified) = meta.modified else { return Ok(true) };
        let times = Timestamps {
            last_access: timespec(meta.accessed.unwrap_or(modified)),
            last_modification: timespec(modified),
        };
        let set = match self {
            Self::Open(file) => rustix::fs::futimens(file, &times),
            Self::Special(path) | Self::Link(path) => {
                rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
            }
        };
        is_done("times", set.map_err(Into::into))
    }
}

/// Applies all that the volume allows, and gives the rest. The owner goes first, as changing it clears setuid bits and
/// file capabilities.
pub(crate) fn apply(target: Target, meta: &FileMetadata) -> io::Result<Vec<Loss>> {
    target.set_owner(meta)?;
    let refused = target.set_attributes(meta)?;
    let lacks_acl = refused.contains(&OsStr::new(ACCESS_ACL));
    if let Some(mode) = if lacks_acl { permissions::mode_without_acl(meta) } else { meta.permissions } {
        target.set_mode(mode, meta)?;
    }
    let mut losses = permissions::losses_of(refused);
    losses.extend((!target.set_times(meta)?).then_some(Loss::Times));
    losses.extend(permissions::differences(meta, &target.stat()?));
    Ok(losses)
}

/// Whether a file system says that it does not allow or cannot hold something, and not that it is broken or full. An
/// owner that an NFSv4 server or a user namespace does not know is "invalid".
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    let refusals = [Errno::PERM, Errno::ACCESS, Errno::NOTSUP, Errno::NOSYS, Errno::INVAL, Errno::TOOBIG, Errno::RANGE];
    Errno::from_io_error(error).is_some_and(|errno| refusals.contains(&errno))
}

/// `false` if setting `what` was refused.
fn is_done(what: impl Display, result: io::Result<()>) -> io::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(error) if is_refusal(&error) => Ok(false),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot set its {what}: {error}"))),
    }
}

/// Before 1970 the fraction of a `Timestamp` is negative, which the kernel refuses.
fn timespec(time: Timestamp) -> Timespec {
    let nanos = time.as_nanosecond();
    Timespec { tv_sec: nanos.div_euclid(1_000_000_000) as _, tv_nsec: nanos.rem_euclid(1_000_000_000) as _ }
}
