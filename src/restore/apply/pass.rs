//! A pass over the objects of one type: which of them it takes, and what they share.

use std::sync::Arc;

use tokio::time::Instant;

use super::skip_unchanged::Listing;
use crate::restore::plan::Stage;

pub(super) const REFUSED: [Stage; 2] = [Stage::Blocked, Stage::Awaiting];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    /// The only pass of a dry run.
    Preview,
    First,
    /// Everything that was refused.
    Again,
    /// Only what awaits a server.
    Awaiting,
    /// Everything that was refused, which fails if it is refused again.
    Last,
    /// Owner references.
    Links,
    /// Owner references, of which those that still find no owner are dropped.
    LastLinks,
}

impl Round {
    pub(super) fn stages(self) -> &'static [Stage] {
        match self {
            Self::Preview | Self::First => &[Stage::Due],
            Self::Again | Self::Last => &REFUSED,
            Self::Awaiting => &[Stage::Awaiting],
            Self::Links | Self::LastLinks => &[Stage::Unlinked],
        }
    }

    pub(super) fn is_retry(self) -> bool {
        matches!(self, Self::Again | Self::Awaiting | Self::Last)
    }
}

/// What the objects of a pass share.
pub(super) struct Pass {
    pub(super) round: Round,
    /// Waits count from here, so that many objects which wait for one thing wait for it once.
    pub(super) started: Instant,
    pub(super) listing: Arc<Listing>,
}
