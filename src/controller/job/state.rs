//! What became of a Job, and why. A pure function of the summaries of the Job and its pods.

use std::time::Duration;

use jiff::Timestamp;

use super::Subcommand;
use crate::api;
use crate::controller::summary::{JobEnd, JobSummary, PodSummary};

/// The exit code of a runner that found the lease on its object held by another.
const LEASE_TAKEN: i32 = crate::runner::EXIT_TAKEN as i32;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::controller) enum JobState {
    Starting {
        obstacle: Option<String>,
        give_up_at: Timestamp,
    },
    Running,
    /// It will not start, and has to be deleted.
    Stuck(String),
    /// `had_lease` is false when its runner cannot have held the object's lease.
    Ended {
        cause: String,
        had_lease: bool,
    },
}

impl JobSummary {
    pub fn state(&self, created: Timestamp, pods: &[&PodSummary], start_timeout: Duration, now: Timestamp) -> JobState {
        let started = self.is_process || pods.iter().any(|pod| pod.started);
        match &self.end {
            // Older clusters mark a Job failed while its pod is still shutting down.
            Some(JobEnd::PastDeadline | JobEnd::Failed { .. }) if pods.iter().any(|pod| pod.alive && pod.started) => {
                JobState::Running
            }
            Some(end) => self.ending(end, pods),
            None if pods.iter().any(|pod| pod.held_by_sidecar && pod.exit_code == Some(0)) => {
                self.ending(&JobEnd::Succeeded, pods)
            }
            None if pods.iter().any(|pod| pod.held_by_sidecar) => {
                self.ending(&JobEnd::Failed { message: String::new(), exit_code: None }, pods)
            }
            None if started => JobState::Running,
            None => starting(created, pods.first().copied(), start_timeout, now),
        }
    }

    fn ending(&self, end: &JobEnd, pods: &[&PodSummary]) -> JobState {
        let failure = pods.iter().find_map(|pod| pod.failure.clone());
        let obstacle = pods.iter().find_map(|pod| pod.obstacle.as_ref());
        let mut exit_code = pods.iter().find_map(|pod| pod.exit_code);
        let cause = match end {
            JobEnd::Succeeded => "the runner ended without recording a result".to_owned(),
            JobEnd::PastDeadline => {
                let deadline = api::Duration::from_secs(self.deadline_seconds);
                let advice =
                    obstacle.map_or(self.subcommand.map_or("", Subcommand::deadline_advice), |stuck| &stuck.message);
                format!("the Job ran past its deadline of {deadline} (DeadlineExceeded); {advice}")
            }
            JobEnd::Failed { message, exit_code: code } if self.is_process => {
                exit_code = *code;
                message.clone()
            }
            JobEnd::Failed { .. } => failure.unwrap_or_else(|| "the runner's pod was deleted or evicted".to_owned()),
        };
        JobState::Ended { cause, had_lease: exit_code != Some(LEASE_TAKEN) }
    }
}

fn starting(created: Timestamp, pod: Option<&PodSummary>, timeout: Duration, now: Timestamp) -> JobState {
    let obstacle = pod.and_then(|pod| pod.obstacle.as_ref());
    let timeout_at = api::Duration::from(timeout).after(created);
    let scheduled_at = pod.and_then(|pod| pod.scheduled_at).unwrap_or(created);
    let time_limit = obstacle.and_then(|obstacle| obstacle.time_limit);
    let give_up_at =
        time_limit.map_or(timeout_at, |limit| api::Duration::from(limit).after(scheduled_at).min(timeout_at));
    let obstacle = obstacle.map(|obstacle| obstacle.message.clone());
    if now < give_up_at {
        return JobState::Starting { obstacle, give_up_at };
    }
    let late = format!("the Job did not start within {} (--job-start-timeout)", api::Duration::from(timeout));
    JobState::Stuck(match obstacle {
        Some(obstacle) if give_up_at < timeout_at => obstacle,
        Some(obstacle) => format!("{late}: {obstacle}"),
        None => late,
    })
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;
    use crate::api::labels;
    use crate::controller::summary::{Summarize, Summary};

    fn state(end: Option<JobEnd>, pod_status: Value, age_seconds: i64) -> JobState {
        let container =
            json!({"name": "ark", "env": [{"name": "ARK_SUPERVISED"}], "resources": {"limits": {"memory": "128Mi"}}});
        let pod = json!({"metadata": {"name": "p", "labels": {labels::SUBCOMMAND: "volume-restore"}}, "spec": {"containers": [{"name": "a-proxy"}, container]}, "status": pod_status});
        let Summary::Pod(pod) = serde_json::from_value::<Pod>(pod).unwrap().summary() else { unreachable!() };
        let job =
            JobSummary { subcommand: Some(Subcommand::Backup), deadline_seconds: 60, end, ..JobSummary::default() };
        let now = Timestamp::from_second(age_seconds).unwrap();
        job.state(Timestamp::UNIX_EPOCH, &[&pod], Duration::from_secs(300), now)
    }

    fn container(phase: &str, state: Value) -> Value {
        json!({"phase": phase, "containerStatuses": [{"name": "ark", "image": "ark:1", "state": state}]})
    }

    fn failed() -> Option<JobEnd> {
        Some(JobEnd::Failed { message: "backoff limit".into(), exit_code: None })
    }

    #[test]
    fn a_failed_job_names_its_cause() {
        let ended = |state| container("Failed", json!({"terminated": state}));
        let disruption = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
        for (end, pod, expected) in [
            (
                failed(),
                ended(json!({"reason": "OOMKilled", "exitCode": 137})),
                "(OOMKilled) at its limit of 128Mi; raise it in the Job template mover.yaml",
            ),
            (failed(), ended(json!({"exitCode": 1, "message": "first\nlast\n"})), "code 1: last"),
            (failed(), json!({"phase": "Failed", "reason": "Evicted", "message": "disk"}), "(Evicted): disk"),
            (failed(), json!({"phase": "Failed", "conditions": [disruption]}), "evicted (PreemptionByScheduler)"),
            (Some(JobEnd::PastDeadline), ended(json!({"exitCode": 1})), "--job-timeout"),
        ] {
            let state = state(end, pod, 10);
            assert!(
                matches!(&state, JobState::Ended { cause, had_lease: true } if cause.contains(expected)),
                "{state:?}"
            );
        }
    }

    #[test]
    fn a_runner_that_found_the_lease_taken_is_told_apart() {
        let pod = container("Failed", json!({"terminated": {"exitCode": LEASE_TAKEN}}));
        assert!(matches!(state(failed(), pod, 10), JobState::Ended { had_lease: false, .. }));
    }

    #[test]
    fn a_failed_job_is_not_over_while_its_pod_runs() {
        assert_eq!(state(failed(), container("Running", json!({"running": {}})), 10), JobState::Running);
    }

    #[test]
    fn a_job_is_over_when_its_runner_is_whatever_a_sidecar_does() {
        let with = |runner: Value, proxy: Value| {
            let statuses = json!([{"name": "a-proxy", "state": proxy}, {"name": "ark", "state": runner}]);
            state(None, json!({"phase": "Running", "containerStatuses": statuses}), 10)
        };
        let (running, exited) = (|| json!({"running": {}}), |code| json!({"terminated": {"exitCode": code}}));
        assert_eq!(with(running(), exited(0)), JobState::Running);
        for (code, expected) in [(0, "without recording a result"), (2, "exited with code 2")] {
            assert!(matches!(with(exited(code), running()), JobState::Ended { cause, .. } if cause.contains(expected)));
        }
    }

    #[test]
    fn each_obstacle_gets_its_own_time_limit() {
        let waiting = |reason| container("Pending", json!({"waiting": {"reason": reason}}));
        let plugin = json!({"image": "plugin:1", "state": {"waiting": {"reason": "ErrImagePull"}}});
        let unschedulable = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/1"}]});
        for (pod, time_limit, expected) in [
            (waiting("InvalidImageName"), 0, "ark:1 cannot be pulled"),
            (waiting("ImagePullBackOff"), 60, "ark:1 cannot be pulled"),
            (json!({"initContainerStatuses": [plugin]}), 60, "plugin:1 cannot be pulled"),
            (unschedulable, 300, "unschedulable: 0/1"),
            (waiting("ContainerCreating"), 300, "--job-start-timeout"),
        ] {
            assert!(matches!(state(None, pod.clone(), time_limit - 1), JobState::Starting { .. }), "{pod}");
            assert!(matches!(state(None, pod, time_limit), JobState::Stuck(cause) if cause.contains(expected)));
        }
    }
}
