//! The commands that the console has started, with their output so far.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, Signal, kill_process};

use super::actions::Commands;
use super::program::Program;
use crate::api::clip;
use crate::cli::output::progress_lines;
use crate::threads::lock;

/// How many commands are remembered once they have ended, and how many may run at once.
const REMEMBERED: usize = 30;
const AT_ONCE: usize = 8;
/// Of each command's output. The end of it is kept.
const OUTPUT_BYTES: usize = 16 << 20;
const LINE_BYTES: usize = 4096;
const LAST_LINES: usize = 10;
/// After this long, a dry run says too little of the cluster to act on.
const PLAN_LIFE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Default)]
pub(super) struct Activity {
    /// Oldest first.
    executions: Mutex<Vec<Arc<Execution>>>,
}

pub(super) struct Execution {
    pub id: usize,
    pub commands: Commands,
    pub is_dry_run: bool,
    pub started: Timestamp,
    pub state: Mutex<State>,
    /// The execution that carries out this dry run.
    pub confirmed: Mutex<Option<usize>>,
    process: Pid,
}

#[derive(Default)]
pub(super) struct State {
    pub lines: VecDeque<String>,
    pub dropped: usize,
    bytes: usize,
    /// Done, total and a summary.
    pub progress: Option<(u64, u64, String)>,
    /// When it ended, and whether with full success.
    pub end: Option<(Timestamp, bool)>,
}

impl State {
    fn add(&mut self, line: &str) {
        if let Some(progress) = progress_lines::parse(line) {
            self.progress = Some(progress);
            return;
        }
        let line = clip(line, LINE_BYTES);
        self.bytes += line.len() + 1;
        self.lines.push_back(line);
        while self.bytes > OUTPUT_BYTES
            && let Some(first) = self.lines.pop_front()
        {
            self.bytes -= first.len() + 1;
            self.dropped += 1;
        }
    }
}

impl Execution {
    pub(super) fn words(&self) -> &[String] {
        if self.is_dry_run { &self.commands.dry_run } else { &self.commands.real }
    }

    pub(super) fn end(&self) -> Option<(Timestamp, bool)> {
        lock(&self.state).end
    }

    pub(super) fn last_lines(&self) -> String {
        let lines = &lock(&self.state).lines;
        Vec::from_iter(lines.iter().skip(lines.len().saturating_sub(LAST_LINES)).map(String::as_str)).join("\n")
    }

    /// Fails unless this is a dry run that may be carried out.
    pub(super) fn ensure_confirmable(&self) -> Result<()> {
        let (ended, succeeded) = self.end().filter(|_| self.is_dry_run).context("this is no finished dry run")?;
        ensure!(succeeded, "the dry run failed");
        ensure!(Timestamp::now().duration_since(ended) < PLAN_LIFE, "the dry run is too old to act on; run it again");
        Ok(())
    }

    fn follow(&self, mut child: Child, output: impl BufRead, on_end: impl FnOnce()) {
        for line in output.split(b'\n').map_while(Result::ok) {
            lock(&self.state).add(&String::from_utf8_lossy(&line));
        }
        let status = child.wait();
        on_end();
        let mut state = lock(&self.state);
        match &status {
            Ok(status) if status.code().is_some() => {}
            Ok(status) => state.add(&format!("error: the command ended with {status}")),
            Err(error) => state.add(&format!("error: cannot tell how the command ended: {error}")),
        }
        state.end = Some((Timestamp::now(), status.is_ok_and(|status| status.success())));
    }
}

impl Activity {
    /// Newest first.
    pub(super) fn all(&self) -> Vec<Arc<Execution>> {
        lock(&self.executions).iter().rev().cloned().collect()
    }

    pub(super) fn find(&self, id: &str) -> Option<Arc<Execution>> {
        self.all().into_iter().find(|execution| execution.id.to_string() == id)
    }

    pub(super) fn running(&self) -> usize {
        self.all().iter().filter(|execution| execution.end().is_none()).count()
    }

    /// Does to each running command what Ctrl-C would.
    pub(super) fn interrupt(&self) {
        for execution in self.all().iter().filter(|execution| execution.end().is_none()) {
            kill_process(execution.process, Signal::INT).ok();
        }
    }

    pub(super) fn dry_run(&self, program: &Program, commands: Commands) -> Result<usize> {
        self.start(program, commands, true, || ())
    }

    /// Carries out a dry run, once however often it is asked for. `on_end` is called before the end shows.
    pub(super) fn confirm(
        &self,
        program: &Program,
        dry_run: &Execution,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Result<usize> {
        let mut confirmed = lock(&dry_run.confirmed);
        if let Some(id) = *confirmed {
            return Ok(id);
        }
        dry_run.ensure_confirmable()?;
        Ok(*confirmed.insert(self.start(program, dry_run.commands.clone(), false, on_end)?))
    }

    fn start(
        &self,
        program: &Program,
        commands: Commands,
        is_dry_run: bool,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Result<usize> {
        ensure!(self.running() < AT_ONCE, "{AT_ONCE} commands are running already; wait for one to end");
        // One pipe keeps both streams in the order that a terminal would show.
        let (output, input) = std::io::pipe()?;
        let words = if is_dry_run { &commands.dry_run } else { &commands.real };
        let child = program.command(words).stdout(input.try_clone()?).stderr(input).spawn();
        let child = child.context("cannot run ark; if it was upgraded, start `ark ui` again")?;

        let mut executions = lock(&self.executions);
        let id = executions.last().map_or(1, |last| last.id + 1);
        let (started, process) = (Timestamp::now(), Pid::from_child(&child));
        let (state, confirmed) = Default::default();
        let execution = Arc::new(Execution { id, commands, is_dry_run, started, state, confirmed, process });
        if executions.len() >= REMEMBERED
            && let Some(at) = executions.iter().position(|old| old.end().is_some())
        {
            executions.remove(at);
        }
        executions.push(execution.clone());
        std::thread::spawn(move || execution.follow(child, BufReader::new(output), on_end));
        Ok(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_long_output_is_kept_and_progress_is_set_apart() {
        let mut state = State::default();
        (0..5000).for_each(|_| state.add(&"x".repeat(2 * LINE_BYTES)));
        state.add("progress 3/4: 3 of 4 items");
        state.add("last");
        assert!(state.bytes <= OUTPUT_BYTES && state.dropped + state.lines.len() == 5001);
        assert_eq!(state.lines.back().unwrap(), "last");
        assert_eq!(state.progress, Some((3, 4, "3 of 4 items".to_owned())));
    }
}
