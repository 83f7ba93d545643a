//! What became of one object.

use std::fmt::Display;

use crate::run::{Change, Outcome};

#[derive(Debug, Default)]
pub(super) struct ItemResult {
    pub(super) outcome: Outcome,
    pub(super) message: String,
    pub(super) changes: Vec<Change>,
    /// It has yet to be linked to some of its owners.
    pub(super) unlinked: bool,
}

impl ItemResult {
    pub(super) fn new(outcome: Outcome, message: impl Display) -> Self {
        Self { outcome, message: format!("{message:#}"), ..Self::default() }
    }
}
