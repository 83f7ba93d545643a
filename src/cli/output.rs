//! Everything the CLI prints.
//!
//! Results go to stdout and remarks to stderr, so a pipe sees only results. Text from objects, logs and archives is
//! written by other people: it passes through [`clean`] before it reaches a terminal.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context as _, Result, bail, ensure};
use console::{Style, measure_text_width};
use indicatif::MultiProgress;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::program::hints;

/// `println!` that survives a closed pipe, which must not end a run in direct mode.
macro_rules! out {
    () => { $crate::cli::output::line(format_args!("")) };
    ($($arg:tt)*) => { $crate::cli::output::line(format_args!($($arg)*)) };
}

/// `eprintln!` that survives a closed pipe.
macro_rules! note {
    ($($arg:tt)*) => { $crate::cli::output::remark(format_args!($($arg)*)) };
}

pub(super) use {note, out};

/// Stands for a value that is not set.
pub(super) const NONE: &str = "<none>";

/// Progress bars, which step aside for remarks. They are drawn on stderr, and only if that is a terminal.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static STDOUT_FAULT: OnceLock<io::Error> = OnceLock::new();

pub(super) fn line(text: fmt::Arguments<'_>) {
    if let Err(error) = writeln!(io::stdout().lock(), "{text}") {
        let _ = STDOUT_FAULT.set(error);
    }
}

pub(super) fn remark(text: fmt::Arguments<'_>) {
    let _ = BARS.suspend(|| writeln!(io::stderr().lock(), "{}", clean_lines(&hints(&text.to_string()))));
}

/// Prints the error that ends the command.
pub(super) fn fail(message: &str) {
    let _ = writeln!(
        io::stderr().lock(),
        "{} {}",
        console::style("error:").red().bold().for_stderr(),
        clean_lines(&hints(message))
    );
}

/// Sends the library's warnings, such as those of retries, to stderr. `ARK_LOG_LEVEL` asks for more.
pub(super) fn show_warnings() {
    struct Remarks;

    impl Write for Remarks {
        fn write(&mut self, text: &[u8]) -> io::Result<usize> {
            note!("{}", String::from_utf8_lossy(text).trim_end());
            Ok(text.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    // A run's own problems are listed when it ends. Other crates stay silent: kube logs bodies it cannot decode.
    let filter =
        std::env::var("ARK_LOG_LEVEL").map_or("ark=warn,ark::run=off".to_owned(), |level| format!("ark={level}"));
    let format = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false);
    let _ = format.with_env_filter(filter).with_writer(|| Remarks).try_init();
}

/// Whether stdout takes no more, so that a long listing can stop early.
pub(super) fn closed() -> bool {
    STDOUT_FAULT.get().is_some()
}

/// Fails if output was lost for any reason but a reader that had seen enough.
pub(super) fn check_delivered() -> Result<()> {
    match STDOUT_FAULT.get() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write the output: {error}"),
        _ => Ok(()),
    }
}

/// Control characters drive terminals, and direction overrides make text read as something else.
fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

fn escape(text: &str, unsafe_char: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if unsafe_char(c) {
            escaped.push_str(&spell(c));
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// Makes text safe to show on one line.
pub(super) fn clean(text: &str) -> Cow<'_, str> {
    escape(text, is_hazard, |c| c.escape_default().to_string())
}

/// Like [`clean`], but keeps line breaks and tabs.
pub(super) fn clean_lines(text: &str) -> Cow<'_, str> {
    escape(text, |c| is_hazard(c) && !matches!(c, '\n' | '\t'), |c| c.escape_default().to_string())
}

/// How results are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    #[value(alias = "plaintext")]
    Table,
    Json,
    Yaml,
}

/// Prints a value as JSON, or else as YAML.
pub(super) fn print(format: Format, value: &impl Serialize) -> Result<()> {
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

/// Aligned columns, in the manner of `kubectl get`.
pub(super) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new(headings: &[&str]) -> Self {
        Self { rows: vec![headings.iter().map(|heading| (*heading).to_owned()).collect()] }
    }

    /// Adds a row of untrusted text. A cell under `STATUS` or `PHASE` takes the colour of its meaning.
    pub(super) fn row(&mut self, cells: Vec<String>) -> &mut Self {
        let cells = cells.iter().zip(&self.rows[0]).map(|(cell, heading)| match heading.as_str() {
            "STATUS" | "PHASE" => phase(cell),
            _ => clean(cell).into_owned(),
        });
        self.rows.push(cells.collect());
        self
    }

    pub(super) fn lines(&self) -> Vec<String> {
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

    pub(super) fn print(&self) {
        out!("{}", self.lines().join("\n"));
    }
}

/// A phase, cleaned, in the colour of its meaning.
pub(super) fn phase(text: &str) -> String {
    let style = match text.split(' ').next().unwrap_or_default() {
        "Completed" | "Available" | "Enabled" | "Ready" => Style::new().green(),
        "PartiallyFailed" | "Cancelled" | "Paused" | "Deleting" => Style::new().yellow(),
        "Failed" | "FailedValidation" | "Unavailable" | "NotReady" | "Damaged" | "Missing" => Style::new().red(),
        _ => Style::new(),
    };
    style.apply_to(clean(text)).to_string()
}

/// Asks before something that cannot be undone.
pub(super) fn confirm(question: impl fmt::Display) -> Result<()> {
    let question = question.to_string();
    ensure!(io::stdin().is_terminal(), "{question}\nThere is no terminal to ask on: pass --confirm to go ahead.");
    let _ = write!(io::stderr(), "{} [y/N] ", clean_lines(&question));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "not confirmed, so nothing was changed");
    Ok(())
}

/// How long ago a moment was, such as `3h12m`.
pub(super) fn age(moment: Timestamp) -> String {
    span(Timestamp::now().duration_since(moment))
}

/// A moment relative to now, such as `in 29d` or `3h12m ago`.
pub(super) fn relative(moment: Timestamp) -> String {
    let ahead = moment.duration_since(Timestamp::now());
    if ahead.is_positive() { format!("in {}", span(ahead)) } else { format!("{} ago", span(ahead.abs())) }
}

/// A length of time in its two largest units.
pub(super) fn span(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let units = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let mut text = String::new();
    for (count, unit) in units.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0) {
        let _ = write!(text, "{count}{unit}");
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// A moment in UTC, to the second.
pub(super) fn time(moment: Timestamp) -> String {
    moment.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// A size such as `1.50 MiB`.
pub(super) fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

/// A count with its noun, such as `1 error` or `2 errors`.
pub(super) fn count(number: impl fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2Jb\u{9b}c\u{202e}d\r\u{7f}";

    #[test]
    fn escapes_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(clean(HOSTILE), r"a\u{1b}[2Jb\u{9b}c\u{202e}d\r\u{7f}");
        assert_eq!(clean("größe \"名前\" a\\b"), "größe \"名前\" a\\b");
        assert_eq!(clean("a\nb"), r"a\nb");
        assert_eq!(clean_lines("a\n\tb\u{7}"), "a\n\tb\\u{7}");
    }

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

    #[test]
    fn columns_align_by_display_width() {
        let mut table = Table::new(&["NAME", "AGE"]);
        table.row(vec!["名前名".into(), "1s".into()]).row(vec!["a\tb".into(), String::new()]);
        assert_eq!(table.lines(), ["NAME     AGE", "名前名   1s", r"a\tb"]);
    }

    #[test]
    fn spans_keep_two_units() {
        for (seconds, text) in [(-5, "0s"), (59, "59s"), (3725, "1h2m"), (86_460, "1d"), (2_591_999, "29d23h")] {
            assert_eq!(span(SignedDuration::from_secs(seconds)), text);
        }
    }
}
