//! Holds the code to the table of modules in `docs/architecture.md`: each may import only from the rows below its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The row of each module, from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.split("## The code").nth(1).unwrap().split("\n#").next().unwrap();
    let cells = table.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let names = |(row, cell): (usize, &str)| {
        Vec::from_iter(cell.split('`').skip(1).step_by(2).map(|name| (name.to_owned(), row)))
    };
    cells.enumerate().flat_map(names).collect()
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The first name of every path that starts with `crate::`.
fn imports(source: &str) -> BTreeSet<String> {
    let mut code = Regex::new("//.*").unwrap().replace_all(source, "").into_owned();
    let inner_group = Regex::new(r"(\bcrate::\{[^;]*)\{[^{};]*\}").unwrap();
    while inner_group.is_match(&code) {
        code = inner_group.replace_all(&code, "$1").into_owned();
    }
    let paths = Regex::new(r"\bcrate::(?:\{([^}]*)\}|(\w+))").unwrap();
    let paths = paths.captures_iter(&code).flat_map(|found| found.extract::<1>().1[0].split(','));
    paths.filter_map(|path| path.trim().split("::").next()).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[test]
fn imports_point_down_the_table() {
    let (rows, source) = (rows(), root().join("src"));
    let (mut modules, mut upward) = (BTreeSet::new(), Vec::new());
    for file in files(source.clone()) {
        let file = file.strip_prefix(&source).unwrap();
        let module = file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["bin", "layers", "lib"].contains(&module) {
            continue;
        }
        modules.insert(module.to_owned());
        for name in imports(&fs::read_to_string(source.join(file)).unwrap()) {
            let imported = match name.as_str() {
                "COMMIT" | "VERSION" => continue,
                "Error" => "error",
                "Settings" => "run",
                name => name,
            };
            if imported != module && rows.get(imported) <= rows.get(module) {
                upward.push(format!("{} imports {imported}", file.display()));
            }
        }
    }
    assert_eq!(modules, rows.into_keys().collect(), "docs/architecture.md must list each module of src");
    assert!(upward.is_empty(), "these go against the table in docs/architecture.md: {upward:#?}");
}

#[test]
fn every_form_of_import_is_seen() {
    let source = "use crate::{a::{b, c::{d}}, e,\n f::{g},\n}; // crate::h\n pub(crate) fn i() { crate::j::k() } use crate::l::{m};";
    assert_eq!(Vec::from_iter(imports(source)), ["a", "e", "f", "j", "l"]);
}
