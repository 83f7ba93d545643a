//! What a backup would do for its volumes, as a dry run shows it.

use super::planner::Plan;
use super::task::Work;
use crate::run::Run;

#[derive(Default)]
pub(crate) struct Preview {
    pub volumes: Vec<PlannedVolume>,
    /// Each hook that would run, with its pod.
    pub hooks: Vec<String>,
}

/// A volume or dump whose data would be saved.
pub(crate) struct PlannedVolume {
    pub name: String,
    /// How, in a word.
    pub verb: &'static str,
    pub reason: String,
}

impl Preview {
    pub(super) fn of(run: &Run, Plan { groups, choices, duplicates, .. }: &Plan) -> Self {
        let tasks = groups.iter().flat_map(|group| &group.tasks).map(|task| match task.work {
            Work::CopyPodVolume(_) | Work::CopyPvc(_) => (&task.key, "copy"),
            Work::CsiSnapshot { moves: true, .. } => (&task.key, "move"),
            Work::CsiSnapshot { .. } | Work::DiskSnapshot { .. } => (&task.key, "snapshot"),
        });
        let volumes = tasks.chain(duplicates.iter().map(|(key, _)| (key, "copy"))).map(|(key, verb)| {
            let reason = choices.get(key).map(|choice| choice.reason.clone()).unwrap_or_default();
            PlannedVolume { name: key.to_string(), verb, reason }
        });
        let hooks = groups.iter().flat_map(|group| &group.hooks).flat_map(|pod| pod.preview(run));
        Self { volumes: volumes.collect(), hooks: hooks.collect() }
    }
}
