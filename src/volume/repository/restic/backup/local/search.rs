//! Lists again the folders that have changed since they were last listed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::volume::repository::local::folder::{Folder, is_gone};
use crate::volume::repository::restic::backup::unsaved::Search;
use crate::volume::repository::stat::{Stat, TICK, was_settled};

/// By [`Stat::id`].
#[derive(Default)]
pub(crate) struct ListedFolders(HashMap<u64, Listed>);

struct Listed {
    changed: Option<Timestamp>,
    subfolders: Vec<OsString>,
}

/// A folder as it is just before its listing.
pub(crate) struct BeforeListing {
    pub stat: Stat,
    /// Its change time, unless that is so recent that another change might not move it.
    changed: Option<Timestamp>,
}

impl BeforeListing {
    pub fn of(folder: &Folder) -> io::Result<Self> {
        let (now, stat) = (Timestamp::now(), folder.stat()?);
        Ok(Self { changed: stat.ctime.filter(|_| was_settled(stat.ctime, now, TICK)), stat })
    }
}

impl ListedFolders {
    pub fn note(&mut self, before: &BeforeListing, subfolders: Vec<OsString>) {
        self.0.insert(before.stat.id(), Listed { changed: before.changed, subfolders });
    }

    /// Shows `search` the entries of each folder that has changed. Says whether there was none.
    pub fn search(&mut self, root: &Folder, search: &mut Search) -> io::Result<bool> {
        let (top, mut listed, mut moved) = (root.child(".".as_ref())?, false, false);
        let mut subfolders_of = |folder: &Folder, path: &Path| {
            let before = BeforeListing::of(folder)?;
            let is_current = |known: &&Listed| known.changed.is_some() && known.changed == before.stat.ctime;
            if let Some(known) = self.0.get(&before.stat.id()).filter(is_current) {
                return io::Result::Ok(known.subfolders.clone());
            }
            let subfolders = list_again(folder, path, search)?;
            listed = true;
            self.note(&before, subfolders.clone());
            Ok(subfolders)
        };
        let mut stack = vec![(subfolders_of(&top, "".as_ref())?, top, PathBuf::new())];
        while let Some((subfolders, outer, path)) = stack.last_mut() {
            let Some(name) = subfolders.pop() else {
                stack.pop();
                continue;
            };
            let path = path.join(&name);
            match outer.child(&name).and_then(|folder| Ok((subfolders_of(&folder, &path)?, folder, path))) {
                Ok(below) => stack.push(below),
                // The pass has reported a folder that cannot be read.
                Err(error) => moved |= is_gone(&error),
            }
        }
        Ok(!listed && !moved)
    }
}

/// Gives the subfolders.
fn list_again(folder: &Folder, path: &Path, search: &mut Search) -> io::Result<Vec<OsString>> {
    let mut subfolders = Vec::new();
    for entry in folder.entries()? {
        let entry = entry?;
        let (Ok(found), name) = (entry.metadata(), entry.file_name()) else { continue };
        if !folder.is_storage_snapshot(&name) {
            search.check(&Stat::of(&found), false, || path.join(&name));
            subfolders.extend(found.is_dir().then_some(name));
        }
    }
    Ok(subfolders)
}
