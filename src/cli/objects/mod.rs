//! Ark's own objects, as the commands find, read and change them.

mod api;
pub(crate) mod backups;
mod damaged;
mod kind;
pub(crate) mod locations;
pub(crate) mod restores;
pub(crate) mod runs;
pub(crate) mod schedules;
mod select;
pub(crate) mod server;
pub(crate) mod signing_key;

pub(crate) use self::api::{Objects, list_all};
pub(crate) use self::damaged::Problem;
pub(crate) use self::kind::{Kind, missing, refuse_copy, title};
pub(crate) use self::select::{Select, Targets};
pub(crate) use self::server::ServerState;
