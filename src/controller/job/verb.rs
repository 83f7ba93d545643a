//! How the controller treats each verb of `ark-run`: what it waits behind, and how often it is tried.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::controller) enum Verb {
    Backup,
    Restore,
    Finalize,
    Delete,
    Sync,
    Verify,
    Download,
    VolumeBackup,
    VolumeRestore,
    Maintain,
}

/// Jobs that share a limit. Pools are apart, so that a mover never waits behind the run that needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::controller) enum Pool {
    Runs,
    Upkeep,
    Node(String),
}

impl Verb {
    pub const ALL: [(Self, &str); 10] = [
        (Self::Backup, "backup"),
        (Self::Restore, "restore"),
        (Self::Finalize, "finalize"),
        (Self::Delete, "delete"),
        (Self::Sync, "sync"),
        (Self::Verify, "verify"),
        (Self::Download, "download"),
        (Self::VolumeBackup, "volume-backup"),
        (Self::VolumeRestore, "volume-restore"),
        (Self::Maintain, "maintain"),
    ];

    pub(super) fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|(_, name)| *name == text).map(|(verb, _)| verb)
    }

    pub(super) fn as_str(self) -> &'static str {
        Self::ALL.into_iter().find(|(verb, _)| *verb == self).map_or("", |(_, name)| name)
    }

    pub(super) fn pool(self, node: &str) -> Option<Pool> {
        match self {
            Self::Backup | Self::Restore => Some(Pool::Runs),
            Self::Delete | Self::Verify | Self::Maintain => Some(Pool::Upkeep),
            Self::VolumeBackup | Self::VolumeRestore => Some(Pool::Node(node.to_owned())),
            // Short, and somebody is waiting for them.
            Self::Finalize | Self::Sync | Self::Download => None,
        }
    }

    /// How many Jobs are launched in turn for one round. Work that claims its object cannot be repeated.
    pub(super) fn tries(self) -> u32 {
        match self {
            Self::Backup | Self::Restore | Self::VolumeBackup | Self::VolumeRestore => 1,
            _ => 3,
        }
    }

    pub(super) fn memory_advice(self) -> &'static str {
        match self {
            Self::Backup | Self::Restore => "raise it with --job-memory, or in the Job template run.yaml",
            Self::VolumeBackup | Self::VolumeRestore => {
                "raise it in the Job template mover.yaml, or the chart's jobs.resources.mover"
            }
            Self::Finalize => "raise it in the Job template",
            _ => "raise it in the Job template upkeep.yaml, or the chart's jobs.resources.upkeep",
        }
    }

    pub(super) fn deadline_advice(self) -> &'static str {
        match self {
            Self::Backup | Self::Restore => "raise it with --job-timeout",
            Self::VolumeBackup | Self::VolumeRestore => "raise it with --restic-timeout",
            _ => "check that the API server and the storage location answer",
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_controller_launches_exactly_the_verbs_that_the_runner_offers() {
        let runner = crate::runner::Verb::command();
        let offered: Vec<_> =
            runner.get_subcommands().filter(|verb| !verb.is_hide_set()).map(|verb| verb.get_name()).collect();
        assert_eq!(offered, Verb::ALL.map(|(_, name)| name));
    }
}
