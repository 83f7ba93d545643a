//! Adds up the sizes of a volume's files. It passes over what cannot be read, which the copy itself reports.

use std::ffi::OsStr;
use std::path::Path;

use super::folder::Folder;

/// For each entry, the size of all the files up to it.
pub(crate) fn sizes_so_far(root: &Folder) -> impl Iterator<Item = u64> {
    let enter = |outer: &Folder, name: &OsStr| {
        let folder = outer.child(name).ok().filter(|_| !outer.is_storage_snapshot(name))?;
        Some((folder.entries().ok()?, folder))
    };
    let (mut stack, mut size) = (Vec::from_iter(enter(root, ".".as_ref())), 0_u64);
    std::iter::from_fn(move || {
        loop {
            let (entries, folder) = stack.last_mut()?;
            let Some(Ok(entry)) = entries.next() else {
                stack.pop();
                continue;
            };
            match entry.metadata() {
                Ok(stat) if stat.is_dir() => {
                    let below = enter(folder, &entry.file_name());
                    stack.extend(below);
                }
                Ok(stat) if stat.is_file() => size = size.saturating_add(stat.len()),
                _ => {}
            }
            return Some(size);
        }
    })
}

/// Whether a volume has at most these entries and bytes. It looks no further than that.
pub(crate) fn is_within(volume: &Path, entries: usize, bytes: u64) -> bool {
    Folder::root(volume)
        .is_ok_and(|root| sizes_so_far(&root).enumerate().all(|(seen, size)| seen < entries && size <= bytes))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_volume_is_within_its_own_size_and_no_less() {
        let volume = tempfile::tempdir().unwrap();
        fs::create_dir(volume.path().join("folder")).unwrap();
        ["one", "folder/two"].iter().for_each(|name| fs::write(volume.path().join(name), "12345").unwrap());
        let limits = [(3, 10), (2, 10), (3, 9)];
        assert_eq!(limits.map(|(entries, bytes)| is_within(volume.path(), entries, bytes)), [true, false, false]);
        assert!(!is_within(&volume.path().join("missing"), 3, 10));
    }
}
