//! Gives a volume's top folder the owner, mode and attributes that the snapshot records for it.

use std::ffi::OsString;
use std::io;

use crate::volume::repository::entry::FileMetadata;
use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::local::metadata::{Target, apply, is_refusal};
use crate::volume::repository::losses::Loss;
use crate::volume::repository::permissions::{differences, has_owner, losses_of};

/// New entries inherit this one.
const DEFAULT_ACL: &str = "system.posix_acl_default";

/// Removes the ACLs and user attributes that the saved folder did not have, and the ACL that files would inherit.
pub(crate) fn prepare(root: &Folder, saved: &FileMetadata) -> io::Result<()> {
    let Some(saved) = &saved.attributes else { return Ok(()) };
    let is_unwanted = |name: &OsString| {
        let is_users = ["user.", "system.posix_acl_"].iter().any(|kind| name.to_string_lossy().starts_with(kind));
        is_users && (name == DEFAULT_ACL || saved.iter().all(|(saved, _)| saved != name))
    };
    let names = Target::Open(&root.0).attributes()?.into_iter().map(|(name, _)| name);
    names.filter(is_unwanted).try_for_each(|name| match xattr::FileExt::remove_xattr(&root.0, name) {
        // The folder is then the storage system's, and so are its attributes.
        Err(error) if is_refusal(&error) => Ok(()),
        removed => removed,
    })
}

/// Touches the folder only where it differs: on many network shares nobody may change it. One that keeps another owner
/// also keeps its mode, which is what lets the workload in.
pub(crate) fn restore(root: &Folder, saved: &FileMetadata) -> io::Result<Vec<Loss>> {
    if saved.permissions.is_none() {
        return Ok(Vec::new());
    }
    let (target, mut wanted) = (Target::Open(&root.0), saved.clone());
    let attributes = target.attributes()?;
    wanted.attributes.iter_mut().for_each(|wanted| wanted.retain(|attribute| !attributes.contains(attribute)));
    let is_same = differences(saved, &root.stat()?).next().is_none() && wanted.attribute_names().next().is_none();
    if is_same {
        return Ok(Vec::new());
    }
    target.set_owner(saved)?;
    match root.stat()? {
        found if has_owner(saved, &found) => apply(target, &wanted),
        found => Ok(differences(saved, &found).chain(losses_of(wanted.attribute_names())).collect()),
    }
}
