//! The `ark` command.
//!
//! Each noun has a module with its verbs. They stand on [`objects`] for the cluster, [`runs`] for Backups and
//! Restores, and [`output`] for all printing. With `--store`, the [`Context`] is in direct mode: the same commands
//! run the pipelines in this process and read the store themselves, and nothing is installed in the cluster.
//!
//! The exit code is 0 on full success, 2 for a command line that cannot be parsed, and otherwise 1.

mod argv;
mod backup;
mod context;
mod doctor;
mod doubt;
mod export;
mod files;
mod flags;
mod inspect;
mod install;
mod key;
mod location;
mod migrate;
mod objects;
mod output;
mod plugin;
mod program;
mod progress;
#[cfg(test)]
mod reference;
mod remove;
mod repo;
mod restore;
mod runs;
mod schedule;
mod server;
mod snapshot_location;
mod spec;
mod status;
mod suggest;
mod version;
mod view;

use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use clap::{CommandFactory, FromArgMatches};

use self::context::Context;
use self::output::out;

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

#[derive(clap::Subcommand)]
enum Command {
    /// Take, inspect, verify and delete backups
    #[command(subcommand, alias = "backups")]
    #[command(after_help = "Example:\n  ark backup create shop --include-namespaces shop --wait")]
    Backup(backup::Command),
    /// Bring objects and volume data back from a backup
    #[command(subcommand, alias = "restores", after_help = "Example:\n  ark restore create --from-backup shop --wait")]
    Restore(restore::Command),
    /// Take backups on a timetable
    #[command(subcommand, alias = "schedules")]
    #[command(after_help = "Example:\n  ark schedule create nightly --schedule '0 3 * * *' --keep-daily 7")]
    Schedule(schedule::Command),
    /// Manage the buckets and folders that hold backups
    #[command(subcommand, aliases = ["backup-locations", "bsl"], after_help = "Example:\n  ark backup-location get")]
    BackupLocation(location::Command),
    /// Manage the providers of volume snapshots
    #[command(subcommand, aliases = ["snapshot-locations", "vsl"], after_help = "Example:\n  ark snapshot-location get")]
    SnapshotLocation(snapshot_location::Command),
    /// List the repositories that hold volume files
    #[command(subcommand, alias = "repos", after_help = "Example:\n  ark repo get")]
    Repo(repo::Command),
    /// Manage the plugins that Jobs run
    #[command(subcommand, alias = "plugins", after_help = "Example:\n  ark plugin get")]
    Plugin(plugin::Command),
    /// Make encryption keys
    #[command(subcommand, after_help = "Example:\n  ark key generate -o ark.key")]
    Key(key::Command),
    Status(status::Status),
    Doctor(doctor::Doctor),
    Install(Box<install::Install>),
    Uninstall(install::Uninstall),
    Migrate(migrate::Migrate),
    Server(Box<server::Server>),
    Version(version::Version),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(ark completion bash)")]
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[command(subcommand, hide = true)]
    ChartHook(crate::install::Hook),
    #[command(hide = true)]
    Client(Absent),
    #[command(hide = true)]
    Debug(Absent),
}

/// A command that Velero has and Ark has not.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Absent {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    _rest: Vec<String>,
}

impl Command {
    async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Backup(command) => command.run(cx).await,
            Self::Restore(command) => command.run(cx).await,
            Self::Schedule(command) => command.run(cx).await,
            Self::BackupLocation(command) => command.run(cx).await,
            Self::SnapshotLocation(command) => command.run(cx).await,
            Self::Repo(command) => command.run(cx).await,
            Self::Plugin(command) => command.run(cx).await,
            Self::Key(command) => command.run(),
            Self::Migrate(migrate) => migrate.run(cx).await,
            Self::Status(status) => status.run(cx).await,
            Self::Doctor(doctor) => doctor.run(cx).await,
            Self::Install(install) => install.run(cx).await,
            Self::Uninstall(uninstall) => uninstall.run(cx).await,
            Self::Server(server) => server.run(cx).await,
            Self::Version(version) => version.run(cx).await,
            Self::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command(), "ark", &mut script);
                out!("{}", String::from_utf8_lossy(&script).trim_end());
                Ok(())
            }
            Self::ChartHook(hook) => hook.run(&cx.cluster().await?, cx.namespace()).await,
            Self::Client(_) => bail!("Ark has no `client` command: set ARK_NAMESPACE for a lasting namespace"),
            Self::Debug(_) => {
                bail!("Ark has no `debug` command: use `ark doctor`, `ark status`, `describe --details` and `logs`")
            }
        }
    }
}

fn command() -> clap::Command {
    argv::with_mirrors(Cli::command())
}

fn parse(args: Vec<std::ffi::OsString>) -> Result<Cli, clap::Error> {
    let mut command = program::help(command());
    let args = argv::normalize(&command, args);
    let matches =
        command.try_get_matches_from_mut(&args).map_err(|error| argv::with_choices(error, &command, &args))?;
    Cli::from_arg_matches(&matches)
}

fn execute(cli: Cli) -> Result<()> {
    // The server has a log of its own.
    if !matches!(cli.command, Command::Server(_)) {
        output::show_warnings();
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(Box::pin(cli.command.run(&Context::new(cli.globals))));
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
