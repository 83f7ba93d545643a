//! Finding, registering and unlocking the repositories of a storage location.

mod local_passwords;
mod open;
mod passwords;
mod paths;
mod registration;

pub(crate) use self::open::lacks_password;
pub(super) use self::open::{Access, NEEDS_BUILT_IN_STORE, open_to_read};
pub(crate) use self::passwords::NoPassword;
pub(super) use self::passwords::Passwords;
pub(crate) use self::paths::{find_repositories, repository_namespace};
pub(super) use self::paths::{is_arks, is_kopias};
pub(crate) use self::registration::register_repository;
pub(super) use self::registration::request_check;
