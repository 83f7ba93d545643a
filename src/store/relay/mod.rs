//! Reading a location through a download Job, for a user who has no route to it or may not see its credentials.
//!
//! The Job only passes on stored bytes and listings. Checking and decrypting stay with the reader, so the Job needs no
//! private key, and a location that is encrypted stays so. Two GET requests, below an unguessable path, do it all:
//!
//! | Request | Response |
//! |---|---|
//! | `file?key=K[&start=N&end=N][&head=1]` | The bytes, with the whole file's size in a header |
//! | `list?key=FOLDER[&after=K]` | A line of JSON for each file below, with its key and size |
//!
//! A file that is not there is 404, and any other failure 502 with the cause.

mod client;
mod protocol;
mod server;

pub(crate) use self::client::Route;
pub(super) use self::client::bucket;
pub(crate) use self::server::{LastUse, routes};
