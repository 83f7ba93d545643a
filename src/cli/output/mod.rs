//! Everything that the commands print with.

pub(crate) mod changes;
mod description;
mod did_you_mean;
mod format;
pub(crate) mod program_name;
pub(crate) mod progress_lines;
mod table;
pub(crate) mod terminal;
mod units;

pub(crate) use self::description::Description;
pub(crate) use self::did_you_mean::did_you_mean;
pub(crate) use self::format::{Format, ObjectFormat, print, print_list};
pub(crate) use self::program_name::with_program_name;
pub(crate) use self::table::{Table, or_none, pairs_cell, phase, relative_cell, time_cell};
pub(crate) use self::terminal::{
    BARS, check_delivered, clean, clean_lines, closed, confirm, fail, note, out, show_warnings,
};
pub(crate) use self::units::{abbreviate, age, bytes, count, relative, span, time};
