//! Ark's custom resources, in the group `ark.heptio.com/v1`.
//!
//! Kinds and fields are Velero's, plus Ark's own. Every field is optional to the API server, so that validation
//! can report all that is wrong with a spec at once. The structs are `#[non_exhaustive]`: start from
//! `Default::default()` and set the fields you need.

#[macro_use]
mod macros;

mod backup;
mod config;
mod crd;
mod duration;
mod hook;
pub(crate) mod labels;
mod lease;
mod location;
mod repository;
mod request;
mod restore;
mod restore_test;
mod rollback;
mod run;
mod schedule;
mod tenant;
mod volume;

pub use backup::*;
pub use config::*;
pub use crd::crds;
pub use duration::{Duration, DurationError};
pub use hook::*;
pub(crate) use lease::Leasable;
pub use location::*;
pub use repository::*;
pub use request::*;
pub use restore::*;
pub use restore_test::*;
pub use rollback::*;
pub use run::*;
pub use schedule::*;
pub use tenant::*;
pub use volume::*;

/// The API group of every Ark kind.
pub const GROUP: &str = "ark.heptio.com";

/// Where Ark lives unless told otherwise.
pub const DEFAULT_NAMESPACE: &str = "heptio-ark";
