//! How the controller treats each subcommand of `ark-run`: which limit it counts against, and how often it is tried.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub(in crate::controller) enum Subcommand {
    Backup,
    Restore,
    Test,
    Finalize,
    Delete,
    Sync,
    Verify,
    Download,
    VolumeBackup,
    VolumeRestore,
    Maintain,
}

/// Jobs that share a limit. Pools are separate, so that a mover never waits behind the run that needs it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::controller) enum Pool {
    Runs,
    /// One at a time, since each needs room for a copy of the workloads. No backup or restore waits for one.
    Tests,
    Maintenance,
    /// A mover holds its slot throughout its run's hooks, so nobody shares these with a tenant.
    Node {
        name: String,
        tenant: Option<String>,
    },
    /// All the work that a tenant asks for. Tenants also share one limit, which the admin's Jobs are outside of.
    Tenant(String),
}

impl Subcommand {
    pub fn pool(self, node: &str, tenant: Option<&str>) -> Option<Pool> {
        match self {
            Self::Backup | Self::Restore | Self::Test | Self::Delete | Self::Verify if tenant.is_some() => {
                tenant.map(|tenant| Pool::Tenant(tenant.to_owned()))
            }
            Self::Backup | Self::Restore => Some(Pool::Runs),
            Self::Test => Some(Pool::Tests),
            Self::Delete | Self::Verify | Self::Maintain => Some(Pool::Maintenance),
            Self::VolumeBackup | Self::VolumeRestore => {
                Some(Pool::Node { name: node.to_owned(), tenant: tenant.map(str::to_owned) })
            }
            // Short, and somebody is waiting for them.
            Self::Finalize | Self::Sync | Self::Download => None,
        }
    }

    /// How many Jobs are launched, one after another, for one task. Work that takes a lease cannot be repeated.
    pub fn tries(self) -> u32 {
        match self {
            Self::Backup | Self::Restore | Self::Test | Self::VolumeBackup | Self::VolumeRestore => 1,
            _ => 3,
        }
    }

    pub fn memory_advice(self) -> &'static str {
        match self {
            Self::Backup | Self::Restore | Self::Test => "raise it with --job-memory, or in the Job template run.yaml",
            Self::VolumeBackup | Self::VolumeRestore => {
                "raise it in the Job template mover.yaml, or the chart's jobs.resources.mover"
            }
            Self::Finalize => "raise it in the Job template",
            _ => "raise it in the Job template upkeep.yaml, or the chart's jobs.resources.upkeep",
        }
    }

    pub fn deadline_advice(self) -> &'static str {
        match self {
            Self::Backup | Self::Restore | Self::Test => "raise it with --job-timeout",
            Self::VolumeBackup | Self::VolumeRestore => "raise it with --restic-timeout",
            _ => "check that the API server and the storage location respond",
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_controller_launches_exactly_the_subcommands_that_the_runner_offers() {
        let runner = crate::runner::Subcommand::command();
        let offered: Vec<_> = runner
            .get_subcommands()
            .filter(|subcommand| !subcommand.is_hide_set())
            .map(|subcommand| subcommand.get_name())
            .collect();
        assert_eq!(offered, Vec::from_iter(Subcommand::iter().map(|subcommand| subcommand.to_string())));
    }
}
