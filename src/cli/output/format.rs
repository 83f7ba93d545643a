//! JSON and YAML output.

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::terminal::{escape, is_hazard, out};

/// How results are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    #[value(alias = "plaintext")]
    Table,
    Json,
    Yaml,
}

/// The formats that an object can be printed in.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ObjectFormat {
    Json,
    Yaml,
}

impl From<ObjectFormat> for Format {
    fn from(manifest: ObjectFormat) -> Self {
        match manifest {
            ObjectFormat::Json => Self::Json,
            ObjectFormat::Yaml => Self::Yaml,
        }
    }
}

/// Several objects, as kubectl prints them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a, T> {
    api_version: &'static str,
    items: &'a [T],
    kind: &'static str,
}

pub(crate) fn print_list(format: Format, items: &[impl Serialize]) -> Result<()> {
    print(format, &List { api_version: "v1", items, kind: "List" })
}

/// Prints a value as JSON, or else as YAML.
pub(crate) fn print(format: Format, value: &impl Serialize) -> Result<()> {
    let text = render(format, value)?;
    out!("{}", text.strip_suffix('\n').unwrap_or(&text));
    Ok(())
}

fn render(format: Format, value: &impl Serialize) -> Result<String> {
    let json = || -> Result<String> {
        let text = serde_json::to_string_pretty(value).context("cannot print JSON")?;
        // JSON allows C1 controls as they are. They can occur only inside strings, where `\u` means the same.
        Ok(escape(&text, |c| is_hazard(c) && c != '\n', |c| format!("\\u{:04x}", u32::from(c))).into_owned())
    };
    if format == Format::Json {
        return json();
    }
    let yaml = serde_saphyr::to_string(value).context("cannot print YAML")?;
    // JSON is YAML too, and can spell any character harmlessly.
    if yaml.contains(|c| is_hazard(c) && !matches!(c, '\n' | '\t')) { json() } else { Ok(yaml) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::output::clean_lines;

    const HOSTILE: &str = "a\u{1b}[2Jb\u{9b}c\u{202e}d\r\u{7f}";

    #[test]
    fn json_and_yaml_are_harmless_and_lose_nothing() {
        for text in [HOSTILE, "\u{202e}", "two\nlines\n", "no", "012"] {
            for format in [Format::Json, Format::Yaml] {
                let value = serde_json::json!({ "text": text });
                let printed = render(format, &value).unwrap();
                assert_eq!(clean_lines(&printed), printed);
                assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&printed).unwrap(), value, "{printed}");
            }
        }
    }
}
