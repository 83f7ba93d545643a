//! `ark` itself, aimed where this process is.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;

use crate::cli::context::shell_word;
use crate::cli::output::{progress_lines, with_program_name};

#[derive(Clone)]
pub(super) struct Program {
    path: PathBuf,
    globals: Vec<OsString>,
    /// Flags that only this machine's own reading has a use for. An action that a Job runs refuses them.
    for_reading: Vec<OsString>,
}

/// The arguments that give a flag a value, whatever that starts with.
pub(super) fn flag(long: &str, value: &str) -> Vec<String> {
    match value.starts_with('-') {
        true => vec![format!("--{long}={value}")],
        false => vec![format!("--{long}"), value.to_owned()],
    }
}

/// The global flags that a command line, or the environment, gives.
fn globals(root: &clap::Command, matches: &ArgMatches, is_wanted: impl Fn(&str) -> bool) -> Vec<OsString> {
    let mut words = Vec::new();
    for arg in root.get_arguments().filter(|arg| arg.is_global_set() && arg.get_long().is_some_and(&is_wanted)) {
        let (id, Some(long)) = (arg.get_id().as_str(), arg.get_long()) else { continue };
        if matches.value_source(id).is_none_or(|source| source == ValueSource::DefaultValue) {
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            if !arg.get_action().takes_values() {
                words.push(format!("--{long}").into());
            } else if arg.is_require_equals_set() || value.as_encoded_bytes().starts_with(b"-") {
                words.push([OsStr::new(&format!("--{long}=")), value].into_iter().collect());
            } else {
                words.extend([format!("--{long}").into(), value.to_owned()]);
            }
        }
    }
    words
}

impl Program {
    /// It is held to `context`, or a later `kubectl config use-context` would aim it at a cluster that no page shows.
    pub(super) fn new(root: &clap::Command, matches: &ArgMatches, context: Option<&str>, direct: bool) -> Result<Self> {
        let is_for_reading = |long: &str| !direct && long == "identity";
        let for_reading = globals(root, matches, is_for_reading);
        let mut globals = globals(root, matches, |long| !is_for_reading(long));
        if !globals.iter().any(|word| word.as_encoded_bytes().starts_with(b"--kubecontext")) {
            globals.extend(context.into_iter().flat_map(|name| flag("kubecontext", name)).map(OsString::from));
        }
        Ok(Self { path: std::env::current_exe().context("cannot find this program's file")?, globals, for_reading })
    }

    /// What to type for the same.
    pub(super) fn line(&self, words: &[impl AsRef<str>]) -> String {
        let own = words.iter().map(|word| shell_word(word.as_ref()));
        let all: Vec<_> = own.chain(self.globals.iter().map(|word| shell_word(&word.to_string_lossy()))).collect();
        format!("{}{}", with_program_name("`ark ").trim_start_matches('`'), all.join(" "))
    }

    /// In a process group of its own, so that Ctrl-C on the console does not cancel a restore.
    pub(super) fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(words).args(&self.globals).stdin(Stdio::null()).process_group(0);
        command.env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE").env(progress_lines::VARIABLE, "1");
        command
    }

    /// Runs a command that only reads, and gives its output to `parse`, which may stop early.
    pub(super) fn read<T>(&self, words: &[String], parse: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
        let mut remarks = tempfile::tempfile().context("cannot create a temporary file; set TMPDIR")?;
        let started =
            self.command(words).args(&self.for_reading).stdout(Stdio::piped()).stderr(remarks.try_clone()?).spawn();
        let mut child = started.with_context(|| format!("cannot run {}", self.path.display()))?;
        let parsed = parse(&mut BufReader::new(child.stdout.take().context("it has no output")?));
        let status = child.wait()?;
        let mut said = Vec::new();
        remarks.rewind()?;
        remarks.take(8 << 10).read_to_end(&mut said)?;
        let said = String::from_utf8_lossy(&said);
        let said = said.trim().trim_start_matches("error: ");
        ensure!(
            status.success(),
            if said.is_empty() { format!("the command ended with {status}") } else { said.to_owned() }
        );
        parsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn global_flags_are_passed_on_and_the_consoles_own_are_not() {
        let line = "ark -n ops ui --port 1 --store=-odd --identity a --identity b --no-encryption --colorized=false";
        let root = crate::cli::command();
        let matches = root.clone().try_get_matches_from(line.split(' ')).unwrap();
        let through_server = Program::new(&root, &matches, None, false).unwrap();
        assert_eq!(through_server.for_reading, ["--identity", "a", "--identity", "b"]);
        assert!(!through_server.line(&["rollback"]).contains("--identity"));
        let program = Program::new(&root, &matches, None, true).unwrap();
        assert_eq!(
            program.line(&["backup", "get", "it's"]),
            "ark backup get 'it'\\''s' --namespace ops '--store=-odd' --no-encryption --identity a --identity b \
             '--colorized=false'"
        );
    }
}
