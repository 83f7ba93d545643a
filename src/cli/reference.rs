//! Generates docs/reference from the command line and the CRDs, and tests what the manual says of both.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::{Arg, Command};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};

use super::velero_syntax;

const NOTICE: &str = "<!-- Written by `make generate`. Change the source, not this file. -->";

fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Every command that help shows, with the words that lead to it.
fn commands() -> Vec<(String, Command)> {
    fn walk(path: String, command: &Command, all: &mut Vec<(String, Command)>) {
        all.push((path.clone(), command.clone()));
        for child in children(command, path == "ark") {
            walk(format!("{path} {}", child.get_name()), child, all);
        }
    }
    let mut root = super::command();
    root.build();
    let mut all = Vec::new();
    walk("ark".to_owned(), &root, &mut all);
    all
}

fn children(command: &Command, is_root: bool) -> impl Iterator<Item = &Command> {
    let shown = move |child: &&Command| {
        !(child.is_hide_set() || child.get_name() == "help" || is_root && velero_syntax::is_mirror(child))
    };
    command.get_subcommands().filter(shown)
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

fn flag_row(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let value = arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string).unwrap_or_default();
    let spelling = match arg.get_long() {
        None => value,
        Some(long) if !takes_value => format!("--{long}"),
        Some(long) if arg.is_require_equals_set() => format!("--{long}[={value}]"),
        Some(long) => format!("--{long} {value}"),
    };
    let short = arg.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
    let mut help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string).unwrap_or_default();
    let choices: Vec<String> =
        arg.get_possible_values().iter().map(|choice| format!("`{}`", choice.get_name())).collect();
    if takes_value && !choices.is_empty() && !arg.is_hide_possible_values_set() && !arg.is_require_equals_set() {
        write!(help, ": {}", choices.join(", ")).unwrap();
    }
    if let Some(default) = arg.get_default_values().first().filter(|_| takes_value) {
        write!(help, " [default: {}]", default.to_string_lossy()).unwrap();
    }
    format!("| {short}`{spelling}` | {} |\n", cell(&help))
}

fn examples(command: &Command) -> String {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    text.lines().filter_map(|line| line.strip_prefix("  ")).collect::<Vec<_>>().join("\n")
}

fn cli_page() -> String {
    let mut page = format!(
        "# Command reference\n\n{NOTICE}\n\n\
        Results go to standard output, and remarks and errors to standard error. The exit code is 0 on full success, 2 for \
        a command line that cannot be parsed, and otherwise 1. Colour is used only on a terminal, and not with `NO_COLOR` set.\n\n\
        `get`, `describe`, `create` and `delete` may come before the noun, as in `ark get backups`. A flag shown with \
        `[=BOOL]` has three states: absent, `--flag` and `--flag=false`. Durations are written like `90s`, `1h30m` or `720h`. \
        The flags of `ark` itself go with every command.\n"
    );
    for (path, command) in commands() {
        let is_root = path == "ark";
        let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
        let (summary, rest) = about.split_once("\n\n").unwrap_or((&about, ""));
        let level = "#".repeat(path.split(' ').count().max(2));
        writeln!(page, "\n{level} {path}\n\n{}", format!("{}. {rest}", summary.trim_end_matches('.')).trim_end())
            .unwrap();
        let link = |child: &Command| format!("[`{0}`](#{1}-{0})", child.get_name(), path.replace(' ', "-"));
        match children(&command, is_root).map(link).collect::<Vec<_>>().as_slice() {
            [] => writeln!(page, "\n```sh\n{}\n```", examples(&command)).unwrap(),
            links => writeln!(page, "\nCommands: {}.", links.join(", ")).unwrap(),
        }
        let own = |arg: &&Arg| !arg.is_hide_set() && arg.is_global_set() == is_root && arg.get_id() != "help";
        let rows: String = command.get_arguments().filter(own).map(flag_row).collect();
        if !rows.is_empty() {
            write!(page, "\n| Argument | Meaning |\n|---|---|\n{rows}").unwrap();
        }
    }
    page
}

fn items(schema: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    match &schema.items {
        Some(JSONSchemaPropsOrArray::Schema(items)) => Some(items),
        _ => None,
    }
}

fn type_name(schema: &JSONSchemaProps) -> String {
    if let Some(items) = items(schema) {
        return format!("list of {}", type_name(items));
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &schema.additional_properties {
        return format!("map of {}", type_name(values));
    }
    let rules = schema.x_kubernetes_validations.iter().flatten();
    let is_duration = rules.map(|rule| &rule.rule).chain(&schema.pattern).any(|pattern| pattern.contains("ns|us"));
    match (schema.type_.as_deref(), schema.format.as_deref()) {
        (_, Some("date-time")) => "time".to_owned(),
        (Some("string"), _) if is_duration => "duration".to_owned(),
        (name, _) => name.unwrap_or("string").to_owned(),
    }
}

fn field_rows(prefix: &str, schema: &JSONSchemaProps, rows: &mut String) {
    /// Kubernetes documents these, and `template` is a Backup's spec.
    const LEAVES: [&str; 6] = ["conditions", "labelSelector", "orLabelSelectors", "tolerations", "pod", "template"];
    for (name, field) in schema.properties.iter().flatten() {
        let path = format!("{prefix}{name}");
        let description = field.description.as_deref().unwrap_or_default();
        if !matches!(path.as_str(), "spec" | "status") {
            writeln!(rows, "| `{path}` | {} | {} |", type_name(field), cell(description)).unwrap();
        }
        if !LEAVES.contains(&name.as_str()) && !path.ends_with("job.resources") {
            let (suffix, inner) = items(field).map_or(("", field), |items| ("[]", items));
            field_rows(&format!("{path}{suffix}."), inner, rows);
        }
    }
}

fn api_page() -> String {
    let crds = crate::api::crds();
    let links: Vec<String> =
        crds.iter().map(|crd| format!("[{}](#{})", crd.spec.names.kind, crd.spec.names.kind.to_lowercase())).collect();
    let mut page = format!(
        "# API reference\n\n{NOTICE}\n\n\
        Every kind is namespaced and has the `apiVersion` `{}/v1`. The server acts on those in its own namespace \
        and in those of its [tenants](../tenants.md). \
        `kubectl explain` shows the same text.\n\nKinds: {}.\n",
        crate::api::GROUP,
        links.join(", ")
    );
    for crd in &crds {
        let schema = crd.spec.versions[0].schema.as_ref().unwrap().open_api_v3_schema.as_ref().unwrap();
        let mut rows = String::new();
        field_rows("", schema, &mut rows);
        let (kind, about) = (&crd.spec.names.kind, schema.description.as_deref().unwrap_or_default());
        write!(page, "\n## {kind}\n\n{about}\n\n| Field | Type | Meaning |\n|---|---|---|\n{rows}").unwrap();
    }
    page
}

#[test]
fn the_generated_reference_is_current() {
    for (path, page) in [("docs/reference/cli.md", cli_page()), ("docs/reference/api.md", api_page())] {
        if std::env::var_os("ARK_GENERATE").is_some() {
            std::fs::create_dir_all(repo("docs/reference")).unwrap();
            std::fs::write(repo(path), &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(repo(path)).is_ok_and(|saved| saved == page),
            "{path} is stale: run `make generate`"
        );
    }
}

/// The `ark` commands in a shell script, split into words. Quotes group, and the rest of a pipeline is dropped.
fn invocations(script: &str) -> Vec<Vec<String>> {
    let command = regex::Regex::new(r#"(?m)(?:^\s*|\(|^\$ )(ark (?:'[^'\n]*'|"[^"\n]*"|[^|<>#;&)\n'"])*)"#).unwrap();
    let word = regex::Regex::new(r#"(?:'[^']*'|"[^"]*"|\S)+"#).unwrap();
    let script = script.replace("\\\n", " ");
    let split = |line: &str| word.find_iter(line).map(|found| found.as_str().replace(['\'', '"'], "")).collect();
    command.captures_iter(&script).map(|found| split(&found[1])).collect()
}

fn parse_errors(source: &str, script: &str) -> Vec<String> {
    let check = |words: Vec<String>| {
        let error = super::parse(words.iter().map(Into::into).collect()).err().filter(clap::Error::use_stderr)?;
        Some(format!("{source}: `{}`: {error}", words.join(" ")))
    };
    invocations(script).into_iter().filter_map(check).collect()
}

#[test]
fn every_help_has_an_example_that_parses() {
    super::command().debug_assert();
    for (path, command) in commands() {
        let script = examples(&command);
        assert!(!invocations(&script).is_empty(), "`{path} --help` has no example");
        assert_eq!(parse_errors(&path, &script), [""; 0]);
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let folders = ["docs", "docs/reference", "docs/internals"].map(|folder| std::fs::read_dir(repo(folder)).unwrap());
    let pages = folders.into_iter().flatten().map(|entry| entry.unwrap().path()).chain([repo("README.md")]);
    let mut errors = Vec::new();
    for page in pages.filter(|path| path.is_file()) {
        let text = std::fs::read_to_string(&page).unwrap();
        let scripts = text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter(|block| block.starts_with("sh\n") || block.starts_with("console\n"));
        errors.extend(scripts.flat_map(|script| parse_errors(&page.display().to_string(), script)));
    }
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}
