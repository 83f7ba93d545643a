//! Adds up the sizes of a volume's files, for the progress. The copy itself reports what cannot be read.

use std::ffi::OsStr;

use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::progress::Progress;

pub(crate) fn measure(root: &Folder, progress: &Progress, goes_on: impl Fn() -> bool) {
    let enter = |outer: &Folder, name: &OsStr| {
        let folder = outer.child(name).ok().filter(|_| !outer.is_storage_snapshot(name))?;
        Some((folder.entries().ok()?, folder))
    };
    let (mut stack, mut size) = (Vec::from_iter(enter(root, ".".as_ref())), 0_u64);
    let (_, estimate) = progress.bytes();
    while let Some((entries, folder)) = stack.last_mut().filter(|_| goes_on()) {
        let Some(Ok(entry)) = entries.next() else {
            stack.pop();
            continue;
        };
        match entry.metadata() {
            Ok(stat) if stat.is_dir() => {
                let below = enter(folder, &entry.file_name());
                stack.extend(below);
            }
            Ok(stat) if stat.is_file() => {
                size = size.saturating_add(stat.len());
                progress.set_total(size.max(estimate));
            }
            _ => {}
        }
    }
    progress.set_total(size);
}
