//! The archive of a backup's objects. It knows nothing of clusters or buckets.

mod item;

pub(crate) use item::{Entry, ItemKey};
