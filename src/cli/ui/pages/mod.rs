//! One file for each page. `layout` is the frame around them, and `parts` and `plot` are what several of them draw.
//!
//! `maud` escapes every value that is spliced in, and nothing here opts out of that.

pub(super) mod action;
pub(super) mod activity;
pub(super) mod backup;
pub(super) mod backups;
mod contents;
pub(super) mod files;
pub(super) mod layout;
pub(super) mod object;
pub(super) mod overview;
mod parts;
mod plot;
pub(super) mod schedules;
