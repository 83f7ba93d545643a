//! The `ark` command.
//!
//! [`commands`] has the subcommands. They stand on [`flags`] for their arguments, [`objects`] for Ark's custom resources,
//! [`download`] for stored files, and [`output`] for all printing. With `--store`, the [`Context`] is in direct mode: the
//! same commands run the pipelines in this process and read the store themselves, and nothing is installed in the cluster.
//!
//! The exit code is 0 on full success, 2 for a command line that cannot be parsed, and otherwise 1.

mod commands;
mod context;
mod download;
mod files;
mod flags;
mod history;
mod objects;
mod output;
#[cfg(test)]
mod reference;
mod typos;
mod ui;
mod velero_syntax;

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::{CommandFactory, FromArgMatches};

use self::commands::Command;
use self::context::Context;

/// Back up and restore Kubernetes clusters
#[derive(clap::Parser)]
#[command(name = "ark", version = crate::VERSION, max_term_width = 120)]
#[command(after_help = "Example, with nothing installed in the cluster:\n  \
    ark backup create shop --include-namespaces shop --store ./backups\n  \
    ark restore create --from-backup shop --store ./backups")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: context::Globals,
}

fn command() -> clap::Command {
    velero_syntax::with_mirrors(Cli::command())
}

fn parse(args: Vec<std::ffi::OsString>) -> Result<Cli, clap::Error> {
    let mut command = output::program_name::help(command());
    let args = velero_syntax::normalize(&command, args);
    let matches =
        command.try_get_matches_from_mut(&args).map_err(|error| velero_syntax::with_choices(error, &command, &args))?;
    Cli::from_arg_matches(&matches)
}

fn execute(cli: Cli) -> Result<()> {
    // The server has a log of its own.
    if !matches!(cli.command, Command::Server(_)) {
        output::show_warnings();
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(Box::pin(cli.command.run(&Context::new(cli.globals), command)));
    runtime.block_on(download::close_relays());
    // Dropping it would wait for blocking work that a second Ctrl-C has abandoned.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result.and_then(|()| output::check_delivered())
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let cli = parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    match execute(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::fail(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
