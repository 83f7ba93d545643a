//! `get` and `describe`, the same for every kind.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Result;
use console::style;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::context::Context;
use super::objects::{Kind, Objects, Select, title};
use super::output::{self, Format, NONE, Table, clean, note, out};
use super::program::hints;

/// A kind that has a table.
pub(super) trait Listed: Kind {
    /// The headings after NAME.
    const COLUMNS: &'static [&'static str];

    fn cells(&self) -> Vec<String>;

    /// What is wrong with the object, if that is too long for a column.
    fn trouble(&self) -> Option<String> {
        None
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Get {
    #[command(flatten)]
    pub(super) select: Select,
    /// How to print
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    /// Add a column with each object's labels
    #[arg(long)]
    show_labels: bool,
    /// Add a column for each of these labels
    #[arg(short = 'L', long, value_delimiter = ',', value_name = "LABELS")]
    label_columns: Vec<String>,
}

impl Get {
    pub(super) async fn run<K: Listed>(&self, cx: &Context) -> Result<()> {
        let objects = Objects::<K>::new(cx).await?;
        self.print(&objects.select(&self.select).await?, &objects.place())
    }

    pub(super) fn print<K: Listed>(&self, objects: &[K], place: &str) -> Result<()> {
        self.print_without(&[], objects, place)
    }

    /// `hidden` are the headings of columns that do not apply.
    pub(super) fn print_without<K: Listed>(&self, hidden: &[&str], objects: &[K], place: &str) -> Result<()> {
        self.print_table(hidden, &[], objects, place)
    }

    /// `added` are more columns, each a heading and the cells in the order of the objects.
    pub(super) fn print_table<K: Listed>(
        &self,
        hidden: &[&str],
        added: &[(&str, Vec<String>)],
        objects: &[K],
        place: &str,
    ) -> Result<()> {
        if self.output != Format::Table {
            return print_objects(self.output, &self.select, objects);
        }
        if objects.is_empty() {
            note!("No {}s found in {place}.", K::NOUN);
            return Ok(());
        }
        let extra: Vec<String> = self.label_columns.iter().map(|label| label.to_uppercase()).collect();
        let mut headings = [&["NAME"], K::COLUMNS].concat();
        headings.retain(|heading| !hidden.contains(heading));
        headings.extend(added.iter().map(|(heading, _)| heading));
        headings.extend(extra.iter().map(String::as_str).chain(self.show_labels.then_some("LABELS")));
        let mut table = Table::new(&headings);
        for (row, object) in objects.iter().enumerate() {
            let shown = K::COLUMNS.iter().zip(object.cells()).filter(|(heading, _)| !hidden.contains(heading));
            let mut cells: Vec<_> = [object.name_any()].into_iter().chain(shown.map(|(_, cell)| cell)).collect();
            cells.extend(added.iter().map(|(_, column)| column[row].clone()));
            cells.extend(self.label_columns.iter().map(|key| object.labels().get(key).cloned().unwrap_or_default()));
            cells.extend(self.show_labels.then(|| pairs(object.labels())));
            table.row(cells.into_iter().map(or_none).collect());
        }
        table.print();
        for object in objects {
            if let Some(trouble) = object.trouble().filter(|trouble| !trouble.is_empty()) {
                note!("{}: {}", title(object), clean(&trouble));
            }
        }
        Ok(())
    }
}

/// One name gives an object and anything else a List, whatever matches, so that scripts can rely on the shape.
fn print_objects<K: Kind>(format: Format, select: &Select, objects: &[K]) -> Result<()> {
    let mut objects = objects.to_vec();
    objects.iter_mut().for_each(|object| object.meta_mut().managed_fields = None);
    match objects.as_slice() {
        [object] if select.names.len() == 1 => output::print(format, object),
        _ => output::print(format, &serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects})),
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Describe {
    #[command(flatten)]
    pub(super) select: Select,
    /// Print the objects as `json` or `yaml` instead
    #[arg(short, long, value_enum, value_name = "FORMAT", hide_possible_values = true)]
    output: Option<Format>,
}

impl Describe {
    /// Deals with the cases that need no sheets, and says whether it did.
    pub(super) fn printed<K: Kind>(&self, objects: &[K], place: &str) -> Result<bool> {
        match self.output.filter(|format| *format != Format::Table) {
            Some(format) => print_objects(format, &self.select, objects)?,
            None if objects.is_empty() => note!("No {}s found in {place}.", K::NOUN),
            None => return Ok(false),
        }
        Ok(true)
    }
}

/// The formats that an object can be printed in.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Manifest {
    Json,
    Yaml,
}

impl From<Manifest> for Format {
    fn from(manifest: Manifest) -> Self {
        match manifest {
            Manifest::Json => Self::Json,
            Manifest::Yaml => Self::Yaml,
        }
    }
}

/// The fields of one object, each on a line with its value in a common column. Empty fields are left out.
pub(super) struct Sheet {
    lines: Vec<String>,
}

impl Sheet {
    const INDENT: usize = 22;

    pub(super) fn of<K: Kind>(object: &K) -> Self {
        let mut annotations = object.annotations().clone();
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let mut sheet = Self { lines: Vec::new() };
        sheet.field("Name", object.name_any()).field("Namespace", object.namespace().unwrap_or_default());
        sheet.map("Labels", object.labels()).map("Annotations", &annotations);
        sheet
    }

    pub(super) fn field(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.each(name, Some(value.to_string()).filter(|value| !value.is_empty()))
    }

    pub(super) fn option(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        self.each(name, value)
    }

    /// Values that share a line.
    pub(super) fn list(&mut self, name: &str, values: &[String]) -> &mut Self {
        self.field(name, values.join(", "))
    }

    /// A pair of include and exclude lists, such as `all, except a, b`.
    pub(super) fn filter(&mut self, name: &str, included: &[String], excluded: &[String]) -> &mut Self {
        let base = if included.is_empty() { "all".to_owned() } else { included.join(", ") };
        self.field(name, if excluded.is_empty() { base } else { format!("{base}, except {}", excluded.join(", ")) })
    }

    pub(super) fn map(&mut self, name: &str, map: &BTreeMap<String, String>) -> &mut Self {
        self.each(name, map.iter().map(|(key, value)| format!("{key}={value}")))
    }

    pub(super) fn time(&mut self, name: &str, time: Option<&Time>) -> &mut Self {
        self.each(name, time.map(|time| format!("{} ({})", output::time(time.0), output::relative(time.0))))
    }

    pub(super) fn phase(&mut self, phase: &str) -> &mut Self {
        self.gap().line("Phase:", &output::phase(phase));
        self
    }

    /// Values that take a line each.
    pub(super) fn each(&mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        let mut heading = format!("{name}:");
        for value in values {
            self.line(&std::mem::take(&mut heading), &clean(&hints(&value.to_string())));
        }
        self
    }

    pub(super) fn gap(&mut self) -> &mut Self {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.lines.push(String::new());
        }
        self
    }

    fn line(&mut self, heading: &str, value: &str) {
        self.lines
            .push(format!("{} {value}", style(format!("{:<width$}", clean(heading), width = Self::INDENT)).bold()));
    }

    pub(super) fn print(&self) {
        out!("{}\n", self.lines.join("\n").trim_end());
    }
}

pub(super) fn pairs(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// An empty cell would shift the columns for `awk`.
pub(super) fn or_none(cell: String) -> String {
    if cell.is_empty() { NONE.to_owned() } else { cell }
}

pub(super) fn timestamp(time: Option<&Time>) -> String {
    time.map(|time| output::time(time.0)).unwrap_or_default()
}

pub(super) fn relative(time: Option<&Time>) -> String {
    time.map(|time| output::relative(time.0)).unwrap_or_default()
}
