//! Gives a restored entry its owner, attributes, mode and times.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::Path;

use jiff::Timestamp;
use rustic_core::repofile::Metadata;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::files::{SELINUX_LABEL, unix_permissions};

/// What gets the metadata. A descriptor is used where there is one: it is quicker, and `chmod` follows links.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Open(&'a File),
    Special(&'a Path),
    Link(&'a Path),
}

/// Applies all that it can and returns the first failure. The owner goes first, as changing it clears setuid
/// bits and file capabilities.
pub(super) fn apply(target: Target, meta: &Metadata) -> io::Result<()> {
    use Target::*;
    let mut outcome = Ok(());
    let mut step = |what: &str, result: io::Result<()>| {
        if let (Ok(()), Err(error)) = (&outcome, result) {
            outcome = Err(io::Error::new(error.kind(), format!("cannot set its {what}: {error}")));
        }
    };
    let owned = match target {
        Open(file) => fchown(file, meta.uid, meta.gid),
        Special(path) | Link(path) => lchown(path, meta.uid, meta.gid),
    };
    step("owner", owned);
    for attribute in meta.extended_attributes.iter().filter(|attribute| attribute.name != SELINUX_LABEL) {
        let (name, value) = (&attribute.name, attribute.value.as_deref().unwrap_or_default());
        let set = match target {
            Open(file) => xattr::FileExt::set_xattr(file, name, value),
            Special(path) | Link(path) => xattr::set(path, name, value),
        };
        step(&format!("attribute {name:?}"), set);
    }
    match (meta.mode.map(|mode| Permissions::from_mode(unix_permissions(mode))), target) {
        (Some(mode), Open(file)) => step("mode", file.set_permissions(mode)),
        (Some(mode), Special(path)) => step("mode", fs::set_permissions(path, mode)),
        _ => {}
    }
    if let Some(modified) = meta.mtime {
        let times =
            Timestamps { last_access: timespec(meta.atime.unwrap_or(modified)), last_modification: timespec(modified) };
        let set = match target {
            Open(file) => rustix::fs::futimens(file, &times),
            Special(path) | Link(path) => rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW),
        };
        step("times", set.map_err(Into::into));
    }
    outcome
}

/// Before 1970 the fraction of a `Timestamp` is negative, which the kernel refuses.
fn timespec(time: Timestamp) -> Timespec {
    let nanos = time.as_nanosecond();
    Timespec { tv_sec: nanos.div_euclid(1_000_000_000) as _, tv_nsec: nanos.rem_euclid(1_000_000_000) as _ }
}
