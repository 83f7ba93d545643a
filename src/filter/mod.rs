//! Which objects a run is about. Everything here is pure, and shared by backup and restore.

mod names;
mod own;
mod selector;
mod slips;
mod syntax;

pub(crate) use names::{NameFilter, ResourceFilter, is_glob, validate_namespaces, validate_resources};
pub(crate) use own::{is_arks_own, is_arks_own_type};
pub(crate) use selector::{Selector, labels_of, parse_selector, validate_selectors};
pub(crate) use slips::slips;
pub(crate) use syntax::{validate_labels, validate_name};
