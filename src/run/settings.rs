//! The settings of a run. `ark server` takes them as flags and hands them to its Jobs as `ARK_*` variables.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::logging::{self, LogFormat, LogLevel};
use crate::{ErrorKind, api::Duration, plugin, store};

const PREFIX: &str = "ARK_";
const MINUTE: u64 = 60;
const HOUR: u64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum RunKind {
    #[serde(alias = "backup")]
    Backup,
    #[serde(alias = "restore")]
    Restore,
    #[serde(alias = "test")]
    RestoreTest,
}

/// Defaults and limits for the pipelines. Each field is also an `ARK_*` variable and a flag of `ark server`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
#[command(about = None, long_about = None)]
#[serde(default)]
#[non_exhaustive]
pub struct Settings {
    /// The location for backups that name none, unless a location is marked as the default
    #[arg(long, value_name = "NAME", default_value_t = Self::default().default_backup_storage_location)]
    pub default_backup_storage_location: String,

    /// How long a backup without a ttl is kept
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().default_backup_ttl)]
    pub default_backup_ttl: Duration,

    /// Copy the files of every volume, unless a backup or pod opts out
    #[arg(long)]
    pub default_volumes_to_fs_backup: bool,

    /// Resource types to restore first, in order; those after a "-" entry go last
    #[arg(long, value_name = "RESOURCES", value_delimiter = ',', allow_hyphen_values = true)]
    pub restore_resource_priorities: Vec<String>,

    /// How long to wait for something in the cluster, such as a CRD, a webhook or a terminating namespace
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().resource_timeout)]
    pub resource_timeout: Duration,

    /// How long the file copy of one volume may take
    #[arg(long, visible_alias = "fs-backup-timeout", value_name = "DURATION")]
    #[arg(default_value_t = Self::default().restic_timeout)]
    pub restic_timeout: Duration,

    /// How many volumes are copied at once on one node. Each tenant has as many slots again
    #[arg(long, value_name = "N", default_value_t = Self::default().max_movers_per_node)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub max_movers_per_node: u16,

    /// How many volumes one backup or restore copies at once on all nodes together, those next in line included
    #[arg(long, value_name = "N", default_value_t = Self::default().max_movers_per_run)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub max_movers_per_run: u16,

    /// How long a backup or restore may run, unless its spec.job.timeout says otherwise
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().job_timeout)]
    pub job_timeout: Duration,

    /// How often a runner shows that it is alive
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().heartbeat_period)]
    pub heartbeat_period: Duration,

    /// How long a runner may be silent before it counts as dead
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().heartbeat_timeout)]
    pub heartbeat_timeout: Duration,

    /// How long the API server may be silent before a request is sent again
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().api_timeout)]
    pub api_timeout: Duration,

    /// The most requests a second that one run sends to the API server; 0 leaves it to adapt to the server's load
    #[arg(long, value_name = "N", default_value_t = Self::default().client_qps)]
    pub client_qps: u32,

    /// How many requests may go at once before --client-qps holds them back
    #[arg(long, value_name = "N", default_value_t = Self::default().client_burst)]
    pub client_burst: u32,

    /// The image of the pods that stream volume files where no mover can run. It needs BusyBox's commands
    #[arg(long, value_name = "IMAGE", default_value_t = Self::default().helper_image)]
    pub helper_image: String,

    /// Pull secrets for helper pods, which each workload's namespace must hold. The server adds those of its own pods
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub helper_pull_secrets: Vec<String>,

    /// The Ark image, for Jobs and helper pods
    #[arg(long, default_value_t = Self::default().image)]
    pub image: String,

    /// The kubelet's root folder on the nodes
    #[arg(long, value_name = "DIR", default_value_os_t = Self::default().kubelet_dir)]
    pub kubelet_dir: PathBuf,

    /// Where the PVCs of filesystem locations are mounted
    #[arg(long, value_name = "DIR", default_value_os_t = Self::default().stores_dir)]
    pub stores_dir: PathBuf,

    /// The folder of plugin executables
    #[arg(long, value_name = "DIR", default_value_os_t = Self::default().plugin_dir)]
    pub plugin_dir: PathBuf,

    /// How long a plugin may take over one call
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().plugin_timeout)]
    pub plugin_timeout: Duration,

    /// Plugin images, which every Job but a mover runs as init containers
    #[arg(long = "plugins", value_name = "IMAGES", value_delimiter = ',', value_parser = plugin::images::parse)]
    #[serde(skip)]
    pub(crate) plugin_images: Vec<String>,

    /// Plugins that run in this process, beside those in `plugin_dir`.
    #[arg(skip)]
    #[serde(skip)]
    pub plugins: plugin::Plugins,

    #[arg(long, value_enum, ignore_case = true, default_value_t, help = "The least severe messages to log")]
    pub(crate) log_level: LogLevel,

    #[arg(long, value_enum, ignore_case = true, default_value_t, help = "The form of log lines")]
    pub(crate) log_format: LogFormat,

    /// Files of age private keys, for a run by hand.
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub identity: Vec<PathBuf>,

    /// The kubeconfig context, where it is not the current one.
    #[arg(skip)]
    #[serde(skip_serializing)]
    #[serde(rename = "kubecontext")]
    pub(crate) context: Option<String>,

    /// Where a mover's Job has mounted the volume.
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub(crate) volume_mount: Option<PathBuf>,

    /// A controller watches this process, and knows better than it why it was told to end.
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub(crate) supervised: bool,

    /// For `finalize`: Backup, Restore or RestoreTest, since one of each may have the name.
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub(crate) kind: Option<RunKind>,

    /// For `finalize`: why the runner is taken for dead.
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub(crate) failure_reason: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_backup_storage_location: "default".into(),
            default_backup_ttl: Duration::from_secs(720 * HOUR),
            default_volumes_to_fs_backup: false,
            restore_resource_priorities: Vec::new(),
            resource_timeout: Duration::from_secs(10 * MINUTE),
            restic_timeout: Duration::from_secs(HOUR),
            max_movers_per_node: 2,
            max_movers_per_run: 64,
            job_timeout: Duration::from_secs(12 * HOUR),
            heartbeat_period: Duration::from_secs(15),
            // Longer than a runner rides out an API server that is away.
            heartbeat_timeout: Duration::from_secs(5 * MINUTE),
            // Longer than the API server's own limit of 60s.
            api_timeout: Duration::from_secs(70),
            client_qps: 0,
            client_burst: 100,
            helper_image: "docker.io/library/busybox:1.37".into(),
            helper_pull_secrets: Vec::new(),
            image: "localhost/ark:dev".into(),
            kubelet_dir: "/var/lib/kubelet".into(),
            stores_dir: "/stores".into(),
            plugin_dir: "/plugins".into(),
            plugin_timeout: Duration::from_secs(5 * MINUTE),
            plugin_images: Vec::new(),
            plugins: plugin::Plugins::default(),
            log_level: LogLevel::default(),
            log_format: LogFormat::default(),
            identity: Vec::new(),
            context: None,
            volume_mount: None,
            supervised: false,
            kind: None,
            failure_reason: String::new(),
        }
    }
}

impl Settings {
    /// The defaults, overridden by whichever `ARK_*` variables are set.
    pub fn from_env() -> Result<Self, crate::Error> {
        let text = |(key, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((key.into_string().ok()?, value.into_string().ok()?))
        };
        Self::from_vars(std::env::vars_os().filter_map(text).collect())
            .map_err(|error| ErrorKind::InvalidSettings.because(error))
    }

    fn from_vars(mut vars: Vec<(String, String)>) -> anyhow::Result<Self> {
        vars.retain(|(_, value)| !value.is_empty());
        // envy does not always say which variable was wrong, so each is tried alone first.
        for var in &vars {
            let alone = envy::prefixed(PREFIX).from_iter::<_, Self>([var.clone()]);
            alone.map_err(|error| anyhow!("{error}")).with_context(|| format!("the variable {} is wrong", var.0))?;
        }
        let settings: Self = envy::prefixed(PREFIX).from_iter(vars)?;
        settings.check()?;
        Ok(settings)
    }

    /// Refuses values under which no run could succeed.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let times = [
            ("default-backup-ttl", self.default_backup_ttl),
            ("resource-timeout", self.resource_timeout),
            ("restic-timeout", self.restic_timeout),
            ("job-timeout", self.job_timeout),
            ("heartbeat-period", self.heartbeat_period),
            ("api-timeout", self.api_timeout),
            ("plugin-timeout", self.plugin_timeout),
        ];
        for (name, time) in times {
            anyhow::ensure!(!time.get().is_zero(), "the setting {name} must be more than 0s");
        }
        anyhow::ensure!(
            self.max_movers_per_node > 0 && self.max_movers_per_run > 0,
            "the settings max-movers-per-node and max-movers-per-run must be more than 0"
        );
        anyhow::ensure!(
            self.heartbeat_timeout > self.heartbeat_period,
            "heartbeat-timeout must be longer than heartbeat-period, or every runner would count as dead"
        );
        Ok(())
    }

    /// The variables that give a Job these settings.
    pub(crate) fn to_env(&self) -> Vec<(String, String)> {
        let Ok(Value::Object(fields)) = serde_json::to_value(self) else { return Vec::new() };
        let text = |value: Value| match value {
            Value::String(text) => text,
            Value::Array(entries) => entries.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","),
            other => other.to_string(),
        };
        let vars = fields.into_iter().map(|(name, value)| (format!("{PREFIX}{}", name.to_uppercase()), text(value)));
        vars.filter(|(_, value)| !value.is_empty()).collect()
    }

    pub(crate) fn start_logging(&self) {
        logging::start(self.log_level, self.log_format);
    }

    pub(crate) fn plugin_host(&self) -> plugin::Host {
        let debug = matches!(self.log_level, LogLevel::Debug | LogLevel::Trace);
        plugin::Host::new(self.plugin_dir.clone(), self.plugins.clone(), self.plugin_timeout.get(), debug)
    }

    pub(crate) fn store_options(&self) -> store::Options {
        store::Options {
            stores_dir: self.stores_dir.clone(),
            identity_files: self.identity.clone(),
            plugins: self.plugin_host(),
            ..store::Options::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_reach_a_job_unchanged() {
        let settings = Settings {
            restore_resource_priorities: vec!["secrets".into(), "-".into(), "pods".into()],
            default_volumes_to_fs_backup: true,
            restic_timeout: Duration::from_secs(90),
            log_format: LogFormat::Json,
            ..Settings::default()
        };
        assert_eq!(Settings::from_vars(settings.to_env()).unwrap(), settings);
        assert_eq!(Settings::from_vars(Settings::default().to_env()).unwrap(), Settings::default());
    }

    #[test]
    fn a_bad_variable_is_named() {
        let error = Settings::from_vars(vec![("ARK_JOB_TIMEOUT".into(), "1d".into())]).unwrap_err();
        assert!(format!("{error:#}").contains("ARK_JOB_TIMEOUT is wrong: \"1d\" is not a duration"), "{error:#}");
    }
}
