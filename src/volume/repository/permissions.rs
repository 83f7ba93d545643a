//! What owners, modes and ACLs allow, and which mode is safe without the first or the last. Nothing here touches a volume.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;

use super::entry::FileMetadata;
use super::losses::Loss;
use super::stat::Stat;

pub(crate) const ACCESS_ACL: &str = "system.posix_acl_access";
pub(crate) const SETUID: u32 = 0o4000;
pub(crate) const SETGID: u32 = 0o2000;
pub(crate) const READ: u32 = 4;
pub(crate) const SEARCH: u32 = 1;

/// The tags of an ACL's entries that the mode does not show.
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;

/// What root squash makes of root, unless the server says otherwise.
const NOBODY: u32 = 65534;

/// Of the owners and groups of a volume's top folder and then its entries, those that are most likely its workload's.
/// Root's say nothing, and a top folder of nobody's was probably made by a provisioner whose root was squashed.
pub(crate) fn main_owner(owners: &[(u32, u32)]) -> Option<(u32, u32)> {
    let is_provisioned = owners.first().is_some_and(|(uid, _)| *uid == NOBODY);
    owners.iter().skip(is_provisioned.into()).chain(owners).copied().find(|(uid, _)| *uid != 0)
}

/// Somebody other than root.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Account {
    /// Whether the saved entry gave it one right, such as [`READ`].
    pub fn had(&self, right: u32, saved: &FileMetadata) -> bool {
        let Some(mode) = saved.permissions else { return true };
        if saved.uid == Some(self.uid) {
            return (mode >> 6) & right != 0;
        }
        // With an ACL, the mode's group bits are the most that any of its entries grants.
        let (acl, mask) = (acl(saved), mode >> 3);
        let is_member = |gid: u32| gid == self.gid || self.groups.contains(&gid);
        let by_name =
            acl.iter().find(|entry| entry.tag == NAMED_USER && entry.id == self.uid).map(|entry| entry.rights);
        let by_group =
            acl.iter().filter(|entry| entry.tag == NAMED_GROUP && is_member(entry.id)).map(|entry| entry.rights);
        let by_group = by_group.chain(saved.gid.is_some_and(is_member).then(|| group_rights(&acl)));
        by_name.or(by_group.reduce(|one, other| one | other)).map_or(mode, |rights| rights & mask) & right != 0
    }
}

struct AclEntry {
    tag: u16,
    rights: u32,
    id: u32,
}

/// Linux stores a version, and then eight bytes for each entry.
fn acl(saved: &FileMetadata) -> Vec<AclEntry> {
    let value = saved.attributes.iter().flatten().find(|(name, _)| name == ACCESS_ACL);
    let (entries, _) = value.and_then(|(_, value)| value.get(4..)).unwrap_or_default().as_chunks::<8>();
    let parse = |&[tag_low, tag_high, rights, _, id @ ..]: &[u8; 8]| AclEntry {
        tag: u16::from_le_bytes([tag_low, tag_high]),
        rights: u32::from(rights & 7),
        id: u32::from_le_bytes(id),
    };
    entries.iter().map(parse).collect()
}

fn group_rights(acl: &[AclEntry]) -> u32 {
    acl.iter().find(|entry| entry.tag == OWNING_GROUP).map_or(7, |entry| entry.rights)
}

/// The mode for an entry that does not get its ACL. The saved one would give the group all that the ACL gave to anybody.
pub(crate) fn mode_without_acl(saved: &FileMetadata) -> Option<u32> {
    saved.permissions.map(|mode| mode & (!0o070 | (group_rights(&acl(saved)) << 3)))
}

/// Takes setuid and setgid out of `mode` where they would lend the rights of somebody else than they did.
pub(crate) fn mode_for_owner(mode: u32, saved: &FileMetadata, found: &Stat) -> u32 {
    let unless = |is_same: bool, bit: u32| if is_same { 0 } else { bit };
    mode & !unless(saved.uid == Some(found.uid), SETUID) & !unless(saved.gid == Some(found.gid), SETGID)
}

pub(crate) fn has_owner(saved: &FileMetadata, found: &Stat) -> bool {
    saved.uid.is_none_or(|uid| uid == found.uid) && saved.gid.is_none_or(|gid| gid == found.gid)
}

/// Goes by what is there, since some file systems accept a change and ignore it.
pub(crate) fn differences(saved: &FileMetadata, found: &Stat) -> impl Iterator<Item = Loss> + use<> {
    let has_mode =
        found.kind() == FileType::Symlink || saved.permissions.is_none_or(|mode| mode == found.permissions());
    (!has_owner(saved, found)).then_some(Loss::Owner).into_iter().chain((!has_mode).then_some(Loss::Mode))
}

/// What is lost with these attributes. POSIX and NFSv4 ACLs are those in the namespace `system`.
pub(crate) fn losses_of<'a>(names: impl IntoIterator<Item = &'a OsStr>) -> Vec<Loss> {
    let loss = |name: &OsStr| if name.as_bytes().starts_with(b"system.") { Loss::Acl } else { Loss::Attributes };
    let mut losses = Vec::from_iter(names.into_iter().map(loss));
    losses.sort_unstable();
    losses.dedup();
    losses
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// The owner and `user` may read and write, the group may do `group`, and others nothing.
    pub fn acl_for(user: u32, group: u16) -> Vec<u8> {
        let entries = [(1, 6, !0), (NAMED_USER, 6, user), (OWNING_GROUP, group, !0), (0x10, 6, !0), (0x20, 0, !0)];
        let bytes = |(tag, rights, id): (u16, u16, u32)| {
            [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
        };
        [2_u32.to_le_bytes().to_vec(), entries.map(bytes).concat()].concat()
    }

    fn saved(mode: u32, acl: Option<Vec<u8>>) -> FileMetadata {
        let attributes = acl.map(|acl| vec![(ACCESS_ACL.into(), acl)]);
        FileMetadata { uid: Some(1), gid: Some(2), permissions: Some(mode), attributes, ..FileMetadata::default() }
    }

    #[test]
    fn the_first_class_that_an_account_is_in_decides() {
        let reads = |uid, group, saved| Account { uid, gid: 9, groups: vec![group] }.had(READ, &saved);
        assert!(reads(1, 9, saved(0o400, None)) && !reads(1, 2, saved(0o044, None)));
        assert!(reads(5, 2, saved(0o040, None)) && !reads(5, 2, saved(0o404, None)));
        assert!(reads(5, 9, saved(0o004, None)) && !reads(5, 9, saved(0o440, None)));
        assert!(reads(5, 9, saved(0o660, Some(acl_for(5, 0)))) && !reads(5, 9, saved(0o600, Some(acl_for(5, 0)))));
        assert!(reads(6, 2, saved(0o660, Some(acl_for(5, 4)))) && !reads(6, 2, saved(0o660, Some(acl_for(5, 0)))));
    }

    #[test]
    fn without_its_acl_the_group_keeps_only_its_own_rights() {
        assert_eq!(mode_without_acl(&saved(0o2660, Some(acl_for(5, 4)))), Some(0o2640));
        assert_eq!(mode_without_acl(&saved(0o600, Some(acl_for(5, 4)))), Some(0o600));
        assert_eq!(mode_without_acl(&saved(0o664, None)), Some(0o664));
    }
}
