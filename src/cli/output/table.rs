//! Tables, and the cells that many of them have.

use std::collections::BTreeMap;

use console::{Style, measure_text_width};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::terminal::{clean, out};
use super::units;

/// Stands for a value that is not set.
const NONE: &str = "<none>";

/// Aligned columns, in the manner of `kubectl get`.
pub(crate) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(headings: &[&str]) -> Self {
        Self { rows: vec![headings.iter().map(|heading| (*heading).to_owned()).collect()] }
    }

    /// Adds a row of untrusted text. A cell under `STATUS` or `PHASE` takes the colour of its meaning.
    pub(crate) fn row(&mut self, cells: Vec<String>) -> &mut Self {
        let cells = cells.iter().zip(&self.rows[0]).map(|(cell, heading)| match heading.as_str() {
            "STATUS" | "PHASE" => phase(cell),
            _ => clean(cell).into_owned(),
        });
        self.rows.push(cells.collect());
        self
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let width =
            |column| self.rows.iter().filter_map(move |row| row.get(column)).map(|c: &String| measure_text_width(c));
        let widths: Vec<usize> = (0..self.rows[0].len()).map(|column| width(column).max().unwrap_or(0)).collect();
        let pad = |row: &Vec<String>| {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line.push_str(cell);
                line.push_str(&" ".repeat(width + 3 - measure_text_width(cell)));
            }
            line.trim_end().to_owned()
        };
        self.rows.iter().map(pad).collect()
    }

    pub(crate) fn print(&self) {
        out!("{}", self.lines().join("\n"));
    }
}

/// A phase, cleaned, in the colour of its meaning.
pub(crate) fn phase(text: &str) -> String {
    let style = match text.split(' ').next().unwrap_or_default() {
        "Completed" | "Available" | "Enabled" | "Ready" => Style::new().green(),
        "PartiallyFailed" | "Cancelled" | "Paused" | "Deleting" => Style::new().yellow(),
        "Failed" | "FailedValidation" | "Unavailable" | "NotReady" | "Damaged" | "Missing" => Style::new().red(),
        _ => Style::new(),
    };
    style.apply_to(clean(text)).to_string()
}

pub(crate) fn pairs_cell(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// An empty cell would shift the columns for `awk`.
pub(crate) fn or_none(cell: String) -> String {
    if cell.is_empty() { NONE.to_owned() } else { cell }
}

pub(crate) fn time_cell(time: Option<&Time>) -> String {
    time.map(|time| units::time(time.0)).unwrap_or_default()
}

pub(crate) fn relative_cell(time: Option<&Time>) -> String {
    time.map(|time| units::relative(time.0)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_display_width() {
        let mut table = Table::new(&["NAME", "AGE"]);
        table.row(vec!["名前名".into(), "1s".into()]).row(vec!["a\tb".into(), String::new()]);
        assert_eq!(table.lines(), ["NAME     AGE", "名前名   1s", r"a\tb"]);
    }
}
