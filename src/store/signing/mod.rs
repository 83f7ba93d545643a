//! Who wrote a backup. docs/signatures.md has the rules as users see them.
//!
//! Whoever can write to the bucket can add, change and remove anything in it. So a key is trusted only for a reason
//! that lies outside: it is in our `keyring`, the location names it, or an age identity has made an `endorsement` of
//! it. What the bucket shows can make a reader stricter, and never makes it trust.
//!
//! `trust` decides, `check` gathers what it needs, and `begin` gets a writer ready to sign.

mod begin;
mod check;
mod endorsement;
mod key;
mod keyring;
mod setup;
mod signer_file;
#[cfg(test)]
mod tests;
mod trust;

pub(crate) use self::endorsement::Endorser;
pub(crate) use self::key::SigningKey;
pub(super) use self::key::{Signed, Signer};
pub(crate) use self::keyring::{KeyHome, Keyring};
pub(super) use self::setup::{Setup, check_trusted_key};
pub(super) use self::signer_file::Listed;
pub(crate) use self::trust::Verdict;
