//! The patterns that pick objects from a backup, such as `secrets` or `deploy/shop/*`.

use anyhow::Result;

use crate::archive::ItemKey;
use crate::restore::plan::resource_names::{ItemPattern, Names};

pub(crate) fn names_of(keys: &[ItemKey]) -> Names {
    Names::new(keys.chunk_by(|a, b| a.resource == b.resource).map(|of_one_type| of_one_type[0].resource.as_str()))
}

/// The patterns of a command line. None means everything.
pub(crate) struct Patterns(Vec<ItemPattern>);

impl Patterns {
    pub(crate) fn new(typed: &[String], names: &Names) -> Result<Self> {
        let whole = |typed: &String| if typed.contains('/') { typed.clone() } else { format!("{typed}/*/*") };
        typed.iter().map(|typed| ItemPattern::new(&whole(typed), names)).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn allow(&self, key: &ItemKey) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.matches(key))
    }
}
