//! The flags of `velero install` that Ark spells differently or does not act on.

use clap::{Arg, Command};

use crate::cli::flags;

/// Ark's argument, and Velero's name for it.
const ALIASES: [(&str, &str); 3] = [
    ("kubelet_dir", "kubelet-root-dir"),
    ("restic_timeout", "pod-volume-operation-timeout"),
    ("max_concurrent_jobs", "concurrent-backups"),
];

/// Why, and the flags that it goes for.
const REFUSED: [(&str, &str); 10] = [
    ("installing again always updates, so leave it out", "apply"),
    ("volume files always go into restic repositories, so leave it out", "uploader-type"),
    ("pass --snapshot-move-data to each backup or schedule", "default-snapshot-move-data"),
    ("set spec.maintenanceFrequency on the BackupRepository", "default-repo-maintain-frequency"),
    ("a schedule always waits for its next tick, so leave it out", "schedule-skip-immediately"),
    ("each kind of Job has its own account; annotate them with --sa-annotations", "service-account-name"),
    (
        "it tunes a part that Ark does not have, so leave it out",
        "disable-informer-cache item-block-worker-count csi-snapshot-early-frequent-polling backup-repository-configmap",
    ),
    (
        "the work is done in Jobs; set this in their templates, in the ConfigMap ark-job-templates",
        "pod-labels pod-annotations server-priority-class-name velero-pod-cpu-request velero-pod-cpu-limit \
         velero-pod-mem-request velero-pod-mem-limit",
    ),
    (
        "there is no node agent; movers are Jobs, set up by mover.yaml in the ConfigMap ark-job-templates",
        "privileged-node-agent use-node-agent-windows node-agent-configmap node-agent-disable-host-path \
         node-agent-priority-class-name node-agent-pod-cpu-request node-agent-pod-cpu-limit \
         node-agent-pod-mem-request node-agent-pod-mem-limit",
    ),
    (
        "maintenance Jobs are set up by upkeep.yaml in the ConfigMap ark-job-templates",
        "keep-latest-maintenance-jobs repo-maintenance-job-configmap maintenance-job-cpu-request \
         maintenance-job-cpu-limit maintenance-job-mem-request maintenance-job-mem-limit",
    ),
];

/// Adds them to a command that has the server's flags.
pub(crate) fn add_flags(command: Command) -> Command {
    let refused = REFUSED.into_iter().flat_map(|(why, names)| {
        names.split_whitespace().map(move |name| {
            let arg = Arg::new(name).long(name).hide(true).num_args(0..=1).default_missing_value("");
            arg.value_parser(flags::refused(why))
        })
    });
    ALIASES.into_iter().fold(command, |command, (id, alias)| command.mut_arg(id, |arg| arg.alias(alias))).args(refused)
}
