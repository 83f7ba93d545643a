//! Child processes with a clean environment, captured output and a time limit.

use std::ffi::OsStr;
use std::fmt;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{eventually, lab_setting, patience};

/// A command to run. It inherits only `PATH`, and is given MinIO's keys so that nothing looks for ambient ones.
pub struct Cmd {
    command: Command,
    stdin: Vec<u8>,
}

impl Cmd {
    /// `program` with `words`, which are split at white space.
    pub fn new(program: impl AsRef<OsStr>, words: &str) -> Self {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).env_clear().env("HOME", lab_setting("LAB_DIR"));
        command.env("ARK_HELPER_IMAGE", "localhost/busybox:lab");
        for name in ["PATH", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_EC2_METADATA_DISABLED"] {
            command.env(name, lab_setting(name));
        }
        Self { command, stdin: Vec::new() }
    }

    /// Adds one argument as it is.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    /// Adds arguments as they are.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets the working folder.
    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Sets standard input, which is otherwise empty.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// Starts it in the background.
    #[track_caller]
    pub fn spawn(mut self) -> Process {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| NamedTempFile::new().unwrap());
        stdin.write_all(&self.stdin).unwrap();
        let stream = |file: &NamedTempFile| Stdio::from(file.reopen().unwrap());
        let command = &mut self.command;
        command.stdin(stream(&stdin)).stdout(stream(&stdout)).stderr(stream(&stderr)).process_group(0);
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        match command.spawn() {
            Ok(child) => Process { line, child, stdout, stderr },
            Err(error) => panic!("cannot start `{line}`: {error}"),
        }
    }

    /// Runs it, whatever its exit status.
    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs it, and insists on success.
    #[track_caller]
    pub fn ok(self) -> Output {
        let output = self.run();
        assert!(output.status.success(), "{output}");
        output
    }

    /// Runs it, and insists on an orderly failure: no signal and no panic.
    #[track_caller]
    pub fn fails(self) -> Output {
        let output = self.run();
        assert!(output.status.code().is_some_and(|code| code != 0), "expected a failure: {output}");
        assert!(!output.stderr.contains("panicked at"), "{output}");
        output
    }
}

/// A running command. Dropping it kills it and its children, and shows its output if the test is failing.
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals it, but not its children.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Whether it has yet to exit.
    pub fn running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has printed so far, on both streams.
    pub fn log(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    /// Waits until it has printed `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("`{}` to print {text:?}", self.line), || self.log().find(text).ok_or("no such line"));
    }

    /// Waits until it exits.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let start = Instant::now();
        while self.running() {
            assert!(start.elapsed() < patience(), "timed out waiting for `{}`", self.line);
            std::thread::sleep(Duration::from_millis(10));
        }
        let (line, status) = (self.line.clone(), self.child.wait().unwrap());
        Output { line, status, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- last output of `{}`\n{}", self.line, lines[lines.len().saturating_sub(60)..].join("\n"));
        }
        // Once it has been waited for, its ID may be another process's.
        if self.running() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

/// What a command did. It displays as the command line, the status and both streams.
pub struct Output {
    line: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Standard output, parsed.
    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_str(&self.stdout);
        assert!(parsed.is_ok(), "expected JSON: {self}");
        parsed.unwrap()
    }

    /// Insists that either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?}: {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({})\n{}{}", self.line, self.status, self.stdout, self.stderr)
    }
}
