//! Tests of the code's own structure: a module imports only from the rows below its own in the table of
//! `docs/architecture.md`, and no files import each other in a circle.

mod graph;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use graph::{Graph, Module};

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

/// Each of the library's files, by its path below `src`.
fn sources() -> Vec<(String, String)> {
    let src = root().join("src");
    let read =
        |file: PathBuf| (file.strip_prefix(&src).unwrap().display().to_string(), fs::read_to_string(file).unwrap());
    let all = files(src.clone()).into_iter().filter(|file| file.extension().is_some_and(|it| it == "rs")).map(read);
    all.filter(|(path, _)| !path.starts_with("bin/") && !path.starts_with("import_rules/")).collect()
}

#[test]
fn imports_point_down_the_table() {
    let (rows, Graph(imports)) = (rows(), Graph::with_tests(sources()));
    let top = |module: &Module| module.first().cloned();
    let modules: BTreeSet<_> = imports.keys().filter_map(top).collect();
    assert_eq!(modules, rows.keys().cloned().collect(), "docs/architecture.md must list each module of src");
    let edges = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    let upward = edges.filter(|(from, to)| top(from).zip(top(to)).is_some_and(|(a, b)| a != b && rows[&b] <= rows[&a]));
    let upward: Vec<_> = upward.map(|(from, to)| format!("{} imports {}", from.join("::"), to.join("::"))).collect();
    assert!(upward.is_empty(), "these go against the table in docs/architecture.md: {upward:#?}");
}

#[test]
fn the_paths_that_the_architecture_page_names_exist() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let paths: Vec<_> = page.split('`').filter(|word| word.ends_with(".rs") || word.ends_with('/')).collect();
    assert!(!paths.is_empty());
    paths.iter().for_each(|path| assert!(root().join("src").join(path).exists(), "{path}"));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circle = Graph::without_tests(sources()).circle();
    assert_eq!(circle, None, "move what these files share into a file of its own");
}

#[test]
fn a_circle_is_found_through_every_form_of_import() {
    let circle = |b: &str| {
        let sources = [
            ("lib.rs", "mod m; pub use m::A as Top;"),
            ("m/mod.rs", "mod a; mod b; pub(crate) use self::{a::A, b::B};"),
            ("m/a.rs", "use super::B; pub struct A(B);"),
            ("m/b.rs", b),
        ];
        Graph::without_tests(sources.map(|(path, text)| (path.to_owned(), text.to_owned())).into()).circle()
    };
    for b in [
        "use super::a::A; fn f(_: A) {}",
        "use crate::{Other, m::{self, a::{A as Renamed}}}; fn f(_: Renamed) {}",
        "use super::a; fn f(_: a::A) {}",
        "use super::a::*;",
        "fn f(_: crate::Top) {}",
        "fn f() { let _ = '\"'; ensure!(super::A::is_fine(), \"no\"); }",
    ] {
        assert_eq!(circle(b).as_deref(), Some("m::a -> m::b -> m::a"), "{b}");
    }
    for b in ["/// Like [`super::A`].\nfn f() { g(\"super::A\") }", "#[cfg(test)]\nmod tests { use crate::Top; }"] {
        assert_eq!(circle(b), None, "{b}");
    }
}
