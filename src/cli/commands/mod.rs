//! One file or folder for each subcommand of `ark`. What several of them have, such as `get`, is in [`shared`].

mod backup;
mod backup_location;
mod doctor;
mod history;
mod install;
mod key;
mod migrate;
mod plugin;
mod repo;
mod restore;
mod rollback;
mod schedule;
mod server;
mod shared;
mod snapshot_location;
mod status;
mod tenant;
mod uninstall;
mod version;

use anyhow::{Result, bail};

pub(crate) use self::backup::expiry;
pub(crate) use self::status::is_whole;
use crate::cli::context::Context;
use crate::cli::output::out;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Take, inspect, verify and delete backups
    #[command(subcommand, alias = "backups")]
    #[command(after_help = "Example:\n  ark backup create shop --include-namespaces shop --wait")]
    Backup(backup::Command),
    /// Bring objects and volume data back from a backup
    #[command(subcommand, alias = "restores", after_help = "Example:\n  ark restore create --from-backup shop --wait")]
    Restore(restore::Command),
    Rollback(rollback::Rollback),
    /// Take backups on a timetable
    #[command(subcommand, alias = "schedules")]
    #[command(after_help = "Example:\n  ark schedule create nightly --schedule '0 3 * * *' --keep-daily 7")]
    Schedule(schedule::Command),
    /// Let teams back up and restore their own namespaces
    #[command(subcommand, alias = "tenants", after_help = "Example:\n  ark tenant enable shop")]
    Tenant(tenant::Command),
    /// Manage the buckets and folders that hold backups
    #[command(subcommand, aliases = ["backup-locations", "bsl"], after_help = "Example:\n  ark backup-location get")]
    BackupLocation(backup_location::Command),
    /// Manage the providers of volume snapshots
    #[command(subcommand, aliases = ["snapshot-locations", "vsl"], after_help = "Example:\n  ark snapshot-location get")]
    SnapshotLocation(snapshot_location::Command),
    /// List the repositories that hold volume files
    #[command(subcommand, alias = "repos", after_help = "Example:\n  ark repo get")]
    Repo(repo::Command),
    /// Manage the plugins that Jobs run
    #[command(subcommand, alias = "plugins", after_help = "Example:\n  ark plugin get")]
    Plugin(plugin::Command),
    /// Make encryption keys, and manage the signing key
    #[command(subcommand, after_help = "Example:\n  ark key generate -o ark.key")]
    Key(key::Command),
    History(history::History),
    Status(status::Status),
    Ui(crate::cli::ui::Ui),
    Doctor(doctor::Doctor),
    Install(Box<install::Install>),
    Uninstall(uninstall::Uninstall),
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
    Client(Unsupported),
    #[command(hide = true)]
    Debug(Unsupported),
}

/// A command that Velero has and Ark has not.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(super) struct Unsupported {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    _rest: Vec<String>,
}

impl Command {
    /// The words of a command that needs Ark's own namespace.
    fn for_admins(&self) -> Option<&'static str> {
        Some(match self {
            Self::Key(key::Command::Generate { .. } | key::Command::Public { .. }) => return None,
            Self::Key(_) => "key",
            Self::BackupLocation(_) => "backup-location",
            Self::SnapshotLocation(_) => "snapshot-location",
            Self::Repo(_) => "repo",
            Self::Plugin(_) => "plugin",
            Self::Doctor(_) => "doctor",
            Self::Migrate(_) => "migrate",
            Self::Backup(backup::Command::Sign(_)) => "backup sign",
            Self::Backup(backup::Command::Adopt(_)) => "backup adopt",
            Self::Backup(backup::Command::Export(_)) => "backup export",
            _ => return None,
        })
    }

    /// `root` is the whole command line, for completion.
    pub(super) async fn run(self, cx: &Context, root: fn() -> clap::Command) -> Result<()> {
        let writes_location = matches!(
            self,
            Self::Install(_)
                | Self::BackupLocation(backup_location::Command::Create(_) | backup_location::Command::Set(_))
        );
        if cx.protection().is_given() && !cx.direct() && !writes_location {
            bail!(
                "--as-of, --lock-mode and --lock-period go with --store; in a cluster, pass them to `ark backup-location set NAME`"
            );
        }
        if let Some(words) = self.for_admins()
            && cx.tenant().await.is_ok_and(|tenant| tenant.is_some())
        {
            bail!("`ark {words}` is for Ark's admin, in Ark's own namespace, and {} is a tenant's", cx.scope());
        }
        match self {
            Self::Backup(command) => command.run(cx).await,
            Self::Restore(command) => command.run(cx).await,
            Self::Rollback(rollback) => Box::pin(rollback.run(cx)).await,
            Self::Schedule(command) => command.run(cx).await,
            Self::Tenant(command) => command.run(cx).await,
            Self::BackupLocation(command) => command.run(cx).await,
            Self::SnapshotLocation(command) => command.run(cx).await,
            Self::Repo(command) => command.run(cx).await,
            Self::Plugin(command) => command.run(cx).await,
            Self::Key(command) => command.run(cx).await,
            Self::Migrate(migrate) => migrate.run(cx).await,
            Self::History(history) => history.run(cx).await,
            Self::Status(status) => status.run(cx).await,
            Self::Ui(ui) => ui.run(root()).await,
            Self::Doctor(doctor) => doctor.run(cx).await,
            Self::Install(install) => install.run(cx).await,
            Self::Uninstall(uninstall) => uninstall.run(cx).await,
            Self::Server(server) => server.run(cx).await,
            Self::Version(version) => version.run(cx).await,
            Self::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut root(), "ark", &mut script);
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
