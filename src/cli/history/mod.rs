//! What became of one object from backup to backup, as data. Nothing here prints.
//!
//! [`search`] looks the object up in each backup and in the cluster, and [`timeline`] decides what that means.

mod coverage;
mod search;
mod timeline;
mod types;

use anyhow::Result;

pub(crate) use self::types::{Event, History, Query, Version};
use super::context::Context;

/// It fails if the object is nowhere to be found. A backup that cannot be read is named in the result.
pub(crate) async fn of(cx: &Context, query: &Query) -> Result<History> {
    let found = Box::pin(search::everywhere(cx, query)).await?;
    let versions = timeline::versions(&found.key, &found.sightings, found.served.as_ref(), query.show_secrets)?;
    Ok(History { object: found.key, versions, unreadable: found.unreadable, live_unknown: found.live_unknown })
}
