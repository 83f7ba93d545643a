//! Runs shell scripts in the helper, so that a broken stream never passes for the end of their output.
//!
//! A script travels on standard input, since a command travels in a URL. Each step's output ends in a random mark, and
//! a stream that ends before the last mark is broken.

use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem::Finder;
use tokio_util::sync::CancellationToken;

use super::exec::Shell;
use crate::api::clip;

const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 256 << 10;
/// How much of a script's standard error is kept.
pub(crate) const ERROR_BYTES: usize = 256 << 10;
/// The paths in one script. Linux allows a command 2 MiB of arguments by default.
pub(crate) const SCRIPT_BYTES: usize = 256 << 10;

/// Runs `$0` with no variables but the path. BusyBox's `find` leaves 2 KiB for them in a command that it fills with names,
/// and a workload's pod has several for each Service in its namespace.
const BARE_SHELL: &str = r#"exec env -i "PATH=$PATH" sh -c "$0""#;

/// Shell text. File names are bytes, so it is too.
#[derive(Clone, Default)]
pub(crate) struct Script(Vec<u8>);

impl Script {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend(text.as_bytes());
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.0.extend(&other.0);
        self
    }

    /// Adds one word, which the shell does not interpret.
    pub fn word(&mut self, word: impl AsRef<Path>) -> &mut Self {
        self.text(" ").joined(word)
    }

    /// The same, as the end of the word before it.
    pub fn joined(&mut self, word: impl AsRef<Path>) -> &mut Self {
        self.text("'");
        for byte in word.as_ref().as_os_str().as_bytes() {
            self.0.extend(if *byte == b'\'' { br"'\''" } else { std::slice::from_ref(byte) });
        }
        self.text("'")
    }

    /// Adds a path in the volume, which no command takes for an option.
    pub fn path(&mut self, path: &Path) -> &mut Self {
        self.word(Path::new(".").join(path))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// A running script. Reading gives the output of the current step, and writing feeds its input.
pub(crate) struct Session {
    input: Box<dyn Write + Send>,
    output: Box<dyn Read + Send>,
    mark: Finder<'static>,
    buffer: Vec<u8>,
    /// What is in the buffer, and how much of that is known to be no part of a mark.
    filled: std::ops::Range<usize>,
    plain: usize,
    at_mark: bool,
    broken: Option<String>,
}

impl Shell {
    /// Runs `steps` in the volume, and again from the start for as long as the stream breaks. `exchange` must end each step.
    /// Gives the standard error too.
    pub fn run<T>(
        &self,
        steps: &[Script],
        stop: &CancellationToken,
        exchange: impl FnMut(&mut Session) -> Result<T>,
    ) -> Result<(T, String)> {
        self.run_on(&Script::default(), steps, stop, exchange)
    }

    /// The same, with `words` as each step's `"$@"`.
    pub fn run_on<T>(
        &self,
        words: &Script,
        steps: &[Script],
        stop: &CancellationToken,
        mut exchange: impl FnMut(&mut Session) -> Result<T>,
    ) -> Result<(T, String)> {
        let mut tries = 0;
        loop {
            ensure!(!stop.is_cancelled(), "the copy was stopped");
            let mark = format!("ark{:032x}", rand::random::<u128>());
            let script = self.wrap(words, steps, &mark);
            let load = format!(r#"eval "$(dd bs={} count=1 iflag=fullblock 2>/dev/null)""#, script.len());
            let mut session =
                Session::new(self.exec.start(&["sh", "-c", BARE_SHELL, &load].map(str::to_owned))?, &mark);
            let result = session.write_all(&script.0).and_then(|()| session.flush()).map_err(Into::into);
            let result = result.and_then(|()| Ok((exchange(&mut session)?, session.section()?)));
            let (Err(_), Some(cause)) = (&result, session.broken.take()) else { return result };
            drop(session);
            ensure!(!stop.is_cancelled(), "the copy was stopped");
            tries += 1;
            if tries == TRIES {
                bail!(
                    "the stream to the helper pod broke {TRIES} times: {cause}; check the connection, and that the \
                     helper image has BusyBox's commands"
                );
            }
            tracing::info!("the stream to the helper pod broke, and is opened again: {cause}");
            std::thread::sleep(FIRST_PAUSE * (1 << (tries - 1)));
        }
    }

    /// Runs a script that must succeed, and gives its output. `feed` writes its input.
    pub fn check(
        &self,
        script: &Script,
        stop: &CancellationToken,
        mut feed: impl FnMut(&mut Session) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let ((output, code), errors) = self.run(std::slice::from_ref(script), stop, |session| {
            feed(session)?;
            session.flush()?;
            let mut output = Vec::new();
            session.read_to_end(&mut output)?;
            Ok((output, session.end_step()?))
        })?;
        let is_full = ["No space left", "quota exceeded"].iter().any(|words| errors.contains(words));
        ensure!(code == 0 || !is_full, "the volume is full; restore into a larger volume");
        ensure!(code == 0, "a command in the helper pod ended with status {code}: {:?}", clip(errors.trim(), 600));
        Ok(output)
    }

    /// The braces make a script that was cut short a syntax error. The last `cat` keeps the stream open until all of
    /// the output has been read, and takes the input that a failed step has left.
    ///
    /// `dd` gathers the output into large writes. `tar` makes three for each small file, and the container runtime, the
    /// kubelet and the API server would otherwise pass on many small messages.
    fn wrap(&self, words: &Script, steps: &[Script], mark: &str) -> Script {
        let mut script = Script::new("{ export TZ=UTC0 LC_ALL=C; umask 077; set --");
        script.append(words).text("\n");
        let mut calls = String::new();
        for (number, step) in steps.iter().enumerate() {
            script.text(&format!("step{number}() {{ cd")).word(&self.folder).text(" || exit 126\n");
            script.append(step).text("\n}\n");
            calls += &format!("(step{number} \"$@\") >&3; printf %s \"{mark}$?{mark}\" >&3; ");
        }
        script.text("set -o pipefail; { set +o pipefail; exec 3>&1\n");
        script.text(&format!("errors=$({{ {calls} }} 2>&1 | {{ head -c {ERROR_BYTES}; cat >/dev/null; }})\n"));
        script.text(&format!("printf %s \"${{errors}}{mark}\"\n"));
        script.text("} | dd bs=64k iflag=fullblock status=none && cat >/dev/null; }");
        script
    }
}

impl Session {
    fn new((input, output): (Box<dyn Write + Send>, Box<dyn Read + Send>), mark: &str) -> Self {
        let (mark, buffer) = (Finder::new(mark).into_owned(), vec![0; BUFFER_BYTES]);
        Self { input, output, mark, buffer, filled: 0..0, plain: 0, at_mark: false, broken: None }
    }

    /// Passes over the rest of the step's output, and gives its exit status.
    pub fn end_step(&mut self) -> Result<u32> {
        self.finish_section(&mut io::sink())?;
        self.section()?.parse().context("the helper gave no exit status")
    }

    fn section(&mut self) -> Result<String> {
        let mut text = Vec::new();
        self.finish_section(&mut text)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    fn finish_section(&mut self, rest: &mut impl Write) -> io::Result<()> {
        io::copy(self, rest)?;
        self.filled.start += self.mark.needle().len();
        self.at_mark = false;
        Ok(())
    }

    fn noting<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.broken = Some(error.to_string()))
    }
}

impl BufRead for Session {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.plain == 0 && !self.at_mark {
            let held = &self.buffer[self.filled.clone()];
            let found = self.mark.find(held);
            self.at_mark = found.is_some();
            self.plain = found.unwrap_or(held.len().saturating_sub(self.mark.needle().len() - 1));
            if self.plain == 0 && !self.at_mark {
                self.buffer.copy_within(self.filled.clone(), 0);
                self.filled = 0..self.filled.len();
                let read = self.output.read(&mut self.buffer[self.filled.end..]);
                let read =
                    read.and_then(|count| if count > 0 { Ok(count) } else { Err(io::Error::other("it ended early")) });
                self.filled.end += self.noting(read)?;
            }
        }
        Ok(&self.buffer[self.filled.start..][..self.plain])
    }

    fn consume(&mut self, count: usize) {
        self.filled.start += count;
        self.plain -= count;
    }
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.input.write(bytes);
        self.noting(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.input.flush();
        self.noting(flushed)
    }
}
