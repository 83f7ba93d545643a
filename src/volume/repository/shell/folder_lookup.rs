//! Finds a snapshot's folders by path, in the order of a listing.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// It remembers the way to the last folder, which is most of the way to the next. `F` stands for a folder.
pub(crate) struct FolderLookup<F, S> {
    root: Option<F>,
    subfolders: S,
    above: Vec<(PathBuf, HashMap<OsString, F>)>,
}

impl<F: Clone, S: Fn(&F) -> Result<HashMap<OsString, F>>> FolderLookup<F, S> {
    pub fn new(root: Option<F>, subfolders: S) -> Self {
        Self { root, subfolders, above: Vec::new() }
    }

    pub fn find(&mut self, path: &Path) -> Result<Option<F>> {
        self.above.retain(|(above, _)| path.starts_with(above));
        let (mut found, mut way) = (self.root.clone(), PathBuf::new());
        for (depth, name) in path.iter().enumerate() {
            let Some(folder) = &found else { break };
            if depth == self.above.len() {
                self.above.push((way.clone(), (self.subfolders)(folder)?));
            }
            found = self.above[depth].1.get(name).cloned();
            way.push(name);
        }
        Ok(found)
    }
}
