//! `get`, the same for every kind.

use anyhow::Result;
use kube::ResourceExt;

use crate::cli::context::Context;
use crate::cli::objects::{Kind, Objects, Select, title};
use crate::cli::output::{self, Format, Table, clean, note, or_none};

/// A kind that has a table.
pub(crate) trait TableRow: Kind {
    /// The headings after NAME.
    const COLUMNS: &'static [&'static str];

    fn cells(&self) -> Vec<String>;

    /// What is wrong with the object, if that is too long for a column.
    fn problem(&self) -> Option<String> {
        None
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Get {
    #[command(flatten)]
    pub(crate) select: Select,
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
    pub(crate) async fn run<K: TableRow>(&self, cx: &Context) -> Result<()> {
        let objects = Objects::<K>::new(cx).await?;
        self.print(&objects.select(&self.select).await?, &objects.scope())
    }

    pub(crate) fn print<K: TableRow>(&self, objects: &[K], scope: &str) -> Result<()> {
        self.print_without(&[], objects, scope)
    }

    /// `hidden` are the headings of columns that do not apply.
    pub(crate) fn print_without<K: TableRow>(&self, hidden: &[&str], objects: &[K], scope: &str) -> Result<()> {
        self.print_table(hidden, &[], objects, scope)
    }

    /// `added` are more columns, each a heading and the cells in the order of the objects.
    pub(crate) fn print_table<K: TableRow>(
        &self,
        hidden: &[&str],
        added: &[(&str, Vec<String>)],
        objects: &[K],
        scope: &str,
    ) -> Result<()> {
        if self.output != Format::Table {
            return print_objects(self.output, &self.select, objects);
        }
        if objects.is_empty() {
            note!("No {}s found in {scope}.", K::NOUN);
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
            cells.extend(self.show_labels.then(|| output::pairs_cell(object.labels())));
            table.row(cells.into_iter().map(or_none).collect());
        }
        table.print();
        for object in objects {
            if let Some(problem) = object.problem().filter(|problem| !problem.is_empty()) {
                note!("{}: {}", title(object), clean(&problem));
            }
        }
        Ok(())
    }
}

/// One name gives an object and anything else a List, whatever matches, so that scripts can rely on the shape.
pub(super) fn print_objects<K: Kind>(format: Format, select: &Select, objects: &[K]) -> Result<()> {
    let mut objects = objects.to_vec();
    objects.iter_mut().for_each(|object| object.meta_mut().managed_fields = None);
    match objects.as_slice() {
        [object] if select.names.len() == 1 => output::print(format, object),
        _ => output::print_list(format, &objects),
    }
}
