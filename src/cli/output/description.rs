//! The layout of `describe`.

use std::collections::BTreeMap;
use std::fmt::Display;

use console::style;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::program_name::with_program_name;
use super::terminal::{clean, out};
use super::{table, units};

/// The fields of one object, each on a line with its value in a common column. Empty fields are left out.
pub(crate) struct Description {
    lines: Vec<String>,
}

impl Description {
    const INDENT: usize = 22;

    pub(crate) fn of(object: &impl ResourceExt) -> Self {
        let mut annotations = object.annotations().clone();
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let mut fields = Self { lines: Vec::new() };
        fields.field("Name", object.name_any()).field("Namespace", object.namespace().unwrap_or_default());
        fields.map("Labels", object.labels()).map("Annotations", &annotations);
        fields
    }

    pub(crate) fn field(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.each(name, Some(value.to_string()).filter(|value| !value.is_empty()))
    }

    pub(crate) fn option(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        self.each(name, value)
    }

    /// Values that share a line.
    pub(crate) fn list(&mut self, name: &str, values: &[String]) -> &mut Self {
        self.field(name, values.join(", "))
    }

    /// A pair of include and exclude lists, such as `all, except a, b`.
    pub(crate) fn filter(&mut self, name: &str, included: &[String], excluded: &[String]) -> &mut Self {
        let base = if included.is_empty() { "all".to_owned() } else { included.join(", ") };
        self.field(name, if excluded.is_empty() { base } else { format!("{base}, except {}", excluded.join(", ")) })
    }

    pub(crate) fn map(&mut self, name: &str, map: &BTreeMap<String, String>) -> &mut Self {
        self.each(name, map.iter().map(|(key, value)| format!("{key}={value}")))
    }

    pub(crate) fn time(&mut self, name: &str, time: Option<&Time>) -> &mut Self {
        self.each(name, time.map(|time| format!("{} ({})", units::time(time.0), units::relative(time.0))))
    }

    pub(crate) fn phase(&mut self, phase: &str) -> &mut Self {
        self.gap().line("Phase:", &table::phase(phase));
        self
    }

    /// Values that take a line each.
    pub(crate) fn each(&mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        let mut heading = format!("{name}:");
        for value in values {
            self.line(&std::mem::take(&mut heading), &clean(&with_program_name(&value.to_string())));
        }
        self
    }

    pub(crate) fn gap(&mut self) -> &mut Self {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.lines.push(String::new());
        }
        self
    }

    fn line(&mut self, heading: &str, value: &str) {
        self.lines
            .push(format!("{} {value}", style(format!("{:<width$}", clean(heading), width = Self::INDENT)).bold()));
    }

    pub(crate) fn print(&self) {
        out!("{}\n", self.lines.join("\n").trim_end());
    }
}
