//! Which objects a run is about. Everything here is pure, and shared by backup and restore.

mod ark_objects;
mod include_exclude;
mod label_selector;
mod name_syntax;
mod typos;

pub(crate) use ark_objects::{is_arks_own, is_arks_own_type};
pub(crate) use include_exclude::{NameFilter, ResourceFilter, is_glob, validate_namespaces, validate_resources};
pub(crate) use label_selector::{Selector, labels_of, parse_selector, validate_selectors};
pub(crate) use name_syntax::{validate_labels, validate_name};
pub(crate) use typos::typo_distance;
