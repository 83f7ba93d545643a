//! Standard output, standard error and prompts.
//!
//! Results go to stdout and remarks to stderr, so a pipe sees only results. Text from objects, logs and archives is
//! written by other people: it passes through [`clean`] before it reaches a terminal.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::MultiProgress;

use super::program_name::with_program_name;

/// `println!` that survives a closed pipe, which must not end a run in direct mode.
macro_rules! out {
    () => { $crate::cli::output::terminal::line(format_args!("")) };
    ($($arg:tt)*) => { $crate::cli::output::terminal::line(format_args!($($arg)*)) };
}

/// `eprintln!` that survives a closed pipe.
macro_rules! note {
    ($($arg:tt)*) => { $crate::cli::output::terminal::remark(format_args!($($arg)*)) };
}

pub(crate) use {note, out};

/// Progress bars, which step aside for remarks. They are drawn on stderr, and only if that is a terminal.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

pub(crate) fn line(text: fmt::Arguments<'_>) {
    if let Err(error) = writeln!(io::stdout().lock(), "{text}") {
        let _ = STDOUT_ERROR.set(error);
    }
}

pub(crate) fn remark(text: fmt::Arguments<'_>) {
    let _ = BARS.suspend(|| writeln!(io::stderr().lock(), "{}", clean_lines(&with_program_name(&text.to_string()))));
}

/// Prints the error that ends the command.
pub(crate) fn fail(message: &str) {
    let _ = writeln!(
        io::stderr().lock(),
        "{} {}",
        console::style("error:").red().bold().for_stderr(),
        clean_lines(&with_program_name(message))
    );
}

/// Sends the library's warnings, such as those of retries, to stderr. `ARK_LOG_LEVEL` asks for more.
pub(crate) fn show_warnings() {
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
pub(crate) fn closed() -> bool {
    STDOUT_ERROR.get().is_some()
}

/// Fails if output was lost for any reason but a reader that had seen enough.
pub(crate) fn check_delivered() -> Result<()> {
    match STDOUT_ERROR.get() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write the output: {error}"),
        _ => Ok(()),
    }
}

/// Control characters drive terminals, and direction overrides make text read as something else.
pub(super) fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

pub(super) fn escape(
    text: &str,
    unsafe_char: impl Fn(char) -> bool,
    escape_char: impl Fn(char) -> String,
) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if unsafe_char(c) {
            escaped.push_str(&escape_char(c));
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// Makes text safe to show on one line.
pub(crate) fn clean(text: &str) -> Cow<'_, str> {
    escape(text, is_hazard, |c| c.escape_default().to_string())
}

/// Like [`clean`], but keeps line breaks and tabs.
pub(crate) fn clean_lines(text: &str) -> Cow<'_, str> {
    escape(text, |c| is_hazard(c) && !matches!(c, '\n' | '\t'), |c| c.escape_default().to_string())
}

/// Asks before something that cannot be undone.
pub(crate) fn confirm(question: impl fmt::Display) -> Result<()> {
    let question = question.to_string();
    ensure!(io::stdin().is_terminal(), "{question}\nThere is no terminal to ask on: pass --confirm to go ahead.");
    let _ = write!(io::stderr(), "{} [y/N] ", clean_lines(&question));
    let mut input = String::new();
    io::stdin().read_line(&mut input).context("cannot read from the terminal")?;
    ensure!(matches!(input.trim().to_lowercase().as_str(), "y" | "yes"), "not confirmed, so nothing was changed");
    Ok(())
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
}
