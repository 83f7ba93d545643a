//! The flags of `ark server`.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::api::{ConfigSpec, Duration};
use crate::run::Settings;

/// The name of the only Config that counts, and of the locations that it provides.
pub(super) const CONFIG_NAME: &str = "default";
pub(super) const RESTORE_ONLY: &str =
    "the server is in restore-only mode (--restore-only, or restoreOnlyMode in the Config)";

/// What the controller does. `ark install` takes these flags too, and passes them on.
#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Options {
    /// How many backups and restores run at once. Deletion, verification and maintenance share as many slots again
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_concurrent_jobs: u16,

    /// How many Jobs all tenants together run at once, beside those
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_tenant_jobs: u16,

    /// How long a Job's pod may take to be scheduled and to start
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive)]
    pub job_start_timeout: Duration,

    /// How often locations are synced and checked, unless they set their own periods; `0s` is never
    #[arg(long, value_name = "DURATION", default_value = "60m")]
    pub backup_sync_period: Duration,

    /// How often the deletion of an expired backup is tried, if it fails
    #[arg(long, value_name = "DURATION", default_value = "60m", value_parser = positive)]
    pub garbage_collection_frequency: Duration,

    /// Run no backups, schedules, deletions or garbage collection
    #[arg(long)]
    pub restore_only: bool,

    #[command(flatten)]
    pub settings: Settings,
}

impl Options {
    /// Overrides the flags with what the Config sets.
    pub(super) fn override_with(&mut self, config: &ConfigSpec) {
        // Go clients send 0s for a period that is not set.
        let set = |flag: &mut Duration, field| *flag = Duration::or_default(field, *flag);
        set(&mut self.backup_sync_period, config.backup_sync_period);
        set(&mut self.settings.restic_timeout, config.pod_volume_operation_timeout);
        set(&mut self.garbage_collection_frequency, config.gc_sync_period);
        if !config.resource_priorities.is_empty() {
            self.settings.restore_resource_priorities.clone_from(&config.resource_priorities);
        }
        self.restore_only |= config.restore_only_mode;
    }
}

/// How the controller's process runs. In a cluster, the Deployment sets these.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Hosting {
    /// How `ark-run` is started
    #[arg(long, value_enum, default_value_t = Runner::Job)]
    pub runner: Runner,

    /// A folder whose run.yaml, upkeep.yaml and mover.yaml replace the built-in Job templates
    #[arg(long, value_name = "DIR")]
    pub job_templates: Option<PathBuf>,

    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "ADDRESS", default_value = ":8085", value_parser = listen_address)]
    pub metrics_address: SocketAddr,

    /// Work only while holding the Lease named `ark`
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub leader_elect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Runner {
    /// As a Kubernetes Job
    Job,
    /// As a child process, for development and for API servers that have no nodes
    Process,
}

fn positive(text: &str) -> Result<Duration, String> {
    let duration: Duration = text.parse().map_err(|error| format!("{error}"))?;
    if duration.get().is_zero() { Err("it must be more than 0s".to_owned()) } else { Ok(duration) }
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    address
        .parse()
        .map_err(|_| "write a port with or without an IP address, such as :8085 or 127.0.0.1:8085".to_owned())
}
