//! The `ark` command.
