//! Reads what became of a Job, and why, from the Job and its pods.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{OBJECT, Pool, REASON, Verb};
use crate::api::{self, labels};
use crate::controller::context::after;
use crate::controller::object::{Key, Object};
use crate::json::{list, text};

/// The exit code of a runner that found its object claimed by another.
const LOST_CLAIM: i64 = crate::runner::EXIT_TAKEN as i64;
/// How long a pod may keep failing to pull its image or to make its container.
const RETRYING_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::controller) struct JobView {
    pub verb: Option<Verb>,
    pub object: Option<Key>,
    pub object_uid: String,
    pub pool: Option<Pool>,
    /// Why a `finalize` was launched.
    pub reason: String,
    pub deadline_seconds: u64,
    /// A child process, which has no pod.
    pub is_process: bool,
    pub end: Option<JobEnd>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::controller) enum JobEnd {
    Succeeded,
    PastDeadline,
    Failed { message: String, exit_code: Option<i64> },
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::controller) struct PodView {
    pub job: String,
    pub object: Option<Key>,
    /// Its container has run.
    pub started: bool,
    /// It may still be running.
    pub alive: bool,
    pub gone: bool,
    scheduled_at: Option<Timestamp>,
    obstacle: Option<Obstacle>,
    death: Option<String>,
    exit_code: Option<i64>,
}

#[derive(Debug, PartialEq)]
struct Obstacle {
    message: String,
    /// How long it may last, where that is shorter than the start timeout.
    patience: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::controller) enum JobState {
    Starting {
        obstacle: Option<String>,
        give_up_at: Timestamp,
    },
    Running,
    /// It will not start, and has to be deleted.
    Stuck(String),
    /// `claimed` is false when its runner cannot have claimed the object.
    Ended {
        cause: String,
        claimed: bool,
    },
}

fn condition<'a>(object: &'a Object, kind: &str, status: &str) -> Option<&'a Value> {
    object.json["status"]["conditions"].as_array()?.iter().find(|item| item["type"] == kind && item["status"] == status)
}

impl JobView {
    pub fn of(job: &Object) -> Self {
        let verb = job.label(labels::VERB).and_then(Verb::parse);
        let end = match condition(job, "Failed", "True") {
            Some(failed) if failed["reason"] == "DeadlineExceeded" => Some(JobEnd::PastDeadline),
            Some(failed) => Some(JobEnd::Failed { message: text(failed, "message").to_owned(), exit_code: None }),
            None => condition(job, "Complete", "True").map(|_| JobEnd::Succeeded),
        };
        Self {
            verb,
            object: job.annotation(OBJECT).and_then(Key::parse),
            object_uid: job.label(labels::OWNER_UID).unwrap_or_default().to_owned(),
            pool: verb.and_then(|verb| verb.pool(job.text("spec/template/spec/nodeName"))),
            reason: job.annotation(REASON).unwrap_or_default().to_owned(),
            deadline_seconds: job.json["spec"]["activeDeadlineSeconds"].as_u64().unwrap_or_default(),
            is_process: false,
            end,
        }
    }

    pub fn state(&self, created: Timestamp, pods: &[&PodView], start_timeout: Duration, now: Timestamp) -> JobState {
        let started = self.is_process || pods.iter().any(|pod| pod.started);
        match &self.end {
            // Older clusters mark a Job failed while its pod is still shutting down.
            Some(JobEnd::PastDeadline | JobEnd::Failed { .. }) if pods.iter().any(|pod| pod.alive && pod.started) => {
                JobState::Running
            }
            Some(end) => self.ending(end, pods),
            None if started => JobState::Running,
            None => starting(created, pods.first().copied(), start_timeout, now),
        }
    }

    fn ending(&self, end: &JobEnd, pods: &[&PodView]) -> JobState {
        let death = pods.iter().find_map(|pod| pod.death.clone());
        let obstacle = pods.iter().find_map(|pod| pod.obstacle.as_ref());
        let mut exit_code = pods.iter().find_map(|pod| pod.exit_code);
        let cause = match end {
            JobEnd::Succeeded => "the runner ended without recording a result".to_owned(),
            JobEnd::PastDeadline => {
                let deadline = api::Duration::from_secs(self.deadline_seconds);
                let advice = obstacle.map_or(self.verb.map_or("", Verb::deadline_advice), |stuck| &stuck.message);
                format!("the Job ran past its deadline of {deadline} (DeadlineExceeded); {advice}")
            }
            JobEnd::Failed { message, exit_code: code } if self.is_process => {
                exit_code = *code;
                message.clone()
            }
            JobEnd::Failed { .. } => death.unwrap_or_else(|| "the runner's pod was deleted or evicted".to_owned()),
        };
        JobState::Ended { cause, claimed: exit_code != Some(LOST_CLAIM) }
    }
}

fn starting(created: Timestamp, pod: Option<&PodView>, timeout: Duration, now: Timestamp) -> JobState {
    let obstacle = pod.and_then(|pod| pod.obstacle.as_ref());
    let timeout_at = after(created, timeout);
    let scheduled_at = pod.and_then(|pod| pod.scheduled_at).unwrap_or(created);
    let patience = obstacle.and_then(|obstacle| obstacle.patience);
    let give_up_at = patience.map_or(timeout_at, |patience| after(scheduled_at, patience).min(timeout_at));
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

impl PodView {
    pub fn of(pod: &Object) -> Self {
        let containers = list(&pod.json, "status/containerStatuses");
        let main = containers.iter().find(|status| status["name"] == "ark").or(containers.first());
        let state = main.map_or(&Value::Null, |status| &status["state"]);
        let inits = || list(&pod.json, "status/initContainerStatuses").iter();
        let failed_init =
            inits().find(|init| init["state"]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0));
        let job = pod.meta.owner_references.iter().flatten().find(|owner| owner.kind == "Job");
        Self {
            job: job.map_or(pod.label("job-name").unwrap_or_default(), |owner| &owner.name).to_owned(),
            object: pod.annotation(OBJECT).and_then(Key::parse),
            started: state["running"].is_object() || state["terminated"].is_object(),
            alive: !matches!(pod.text("status/phase"), "Succeeded" | "Failed"),
            gone: false,
            scheduled_at: pod.text("status/startTime").parse().ok(),
            obstacle: unschedulable(pod).or_else(|| inits().chain(main).find_map(obstacle)),
            death: failed_init.map(init_failure).or_else(|| death(pod, &state["terminated"])),
            exit_code: state["terminated"]["exitCode"].as_i64(),
        }
    }

    pub fn mark_gone(&mut self) {
        (self.alive, self.gone) = (false, true);
    }
}

fn unschedulable(pod: &Object) -> Option<Obstacle> {
    let why = text(condition(pod, "PodScheduled", "False")?, "message");
    Some(Obstacle { message: format!("the runner's pod is unschedulable: {why}"), patience: None })
}

fn init_failure(container: &Value) -> String {
    let (image, ended) = (text(container, "image"), &container["state"]["terminated"]);
    let last_words = text(ended, "message").lines().last().unwrap_or(text(ended, "reason"));
    format!(
        "the init container of image {image} exited with code {}: {}",
        ended["exitCode"],
        api::clip(last_words, 400)
    )
}

fn obstacle(container: &Value) -> Option<Obstacle> {
    let waiting = &container["state"]["waiting"];
    let (reason, detail) = (text(waiting, "reason"), text(waiting, "message"));
    let patience = match reason {
        "ErrImageNeverPull" | "InvalidImageName" => Duration::ZERO,
        "ErrImagePull" | "ImagePullBackOff" | "CreateContainerConfigError" | "CreateContainerError" => RETRYING_LIMIT,
        _ => return None,
    };
    let message = if reason.contains("Image") {
        format!("the image {} cannot be pulled ({reason}): {detail}", text(container, "image"))
    } else {
        format!("the runner's container cannot be created ({reason}): {detail}")
    };
    Some(Obstacle { message, patience: Some(patience) })
}

fn death(pod: &Object, terminated: &Value) -> Option<String> {
    if terminated["reason"] == "OOMKilled" {
        let limit = pod.text("spec/containers/0/resources/limits/memory");
        let advice = pod.label(labels::VERB).and_then(Verb::parse).map_or("raise it", Verb::memory_advice);
        return Some(format!("the runner ran out of memory (OOMKilled) at its limit of {limit}; {advice}"));
    }
    if !pod.text("status/reason").is_empty() {
        let (reason, message) = (pod.text("status/reason"), pod.text("status/message"));
        return Some(format!("the runner's pod was stopped by its node ({reason}): {message}"));
    }
    if let Some(disruption) = condition(pod, "DisruptionTarget", "True") {
        let (reason, message) = (text(disruption, "reason"), text(disruption, "message"));
        return Some(format!("the runner's pod was evicted ({reason}): {message}"));
    }
    if pod.meta.deletion_timestamp.is_some() {
        return Some("the runner's pod was deleted".to_owned());
    }
    let code = terminated["exitCode"].as_i64().filter(|code| *code != 0)?;
    let last_words = text(terminated, "message").lines().rfind(|line| !line.trim().is_empty());
    Some(match last_words {
        _ if code == 137 => "the runner was killed (SIGKILL), perhaps for want of memory".to_owned(),
        Some(line) => format!("the runner exited with code {code}: {}", api::clip(line, 400)),
        None => format!("the runner exited with code {code}"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::object::Kind;

    fn state(end: Option<JobEnd>, pod_status: Value, age_seconds: i64) -> JobState {
        let container = json!({"resources": {"limits": {"memory": "128Mi"}}});
        let pod = json!({"metadata": {"name": "p", "labels": {labels::VERB: "volume-restore"}}, "spec": {"containers": [container]}, "status": pod_status});
        let pod = PodView::of(&Object::new(Kind::Pod, serde_json::from_value(pod).unwrap()));
        let job = JobView { verb: Some(Verb::Backup), deadline_seconds: 60, end, ..JobView::default() };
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
    fn a_dead_job_names_its_cause() {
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
                matches!(&state, JobState::Ended { cause, claimed: true } if cause.contains(expected)),
                "{state:?}"
            );
        }
    }

    #[test]
    fn a_runner_that_lost_the_claim_is_told_apart() {
        let pod = container("Failed", json!({"terminated": {"exitCode": LOST_CLAIM}}));
        assert!(matches!(state(failed(), pod, 10), JobState::Ended { claimed: false, .. }));
    }

    #[test]
    fn a_failed_job_is_not_over_while_its_pod_runs() {
        assert_eq!(state(failed(), container("Running", json!({"running": {}})), 10), JobState::Running);
    }

    #[test]
    fn each_obstacle_gets_its_own_patience() {
        let waiting = |reason| container("Pending", json!({"waiting": {"reason": reason}}));
        let plugin = json!({"image": "plugin:1", "state": {"waiting": {"reason": "ErrImagePull"}}});
        let unschedulable = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/1"}]});
        for (pod, patience, expected) in [
            (waiting("InvalidImageName"), 0, "ark:1 cannot be pulled"),
            (waiting("ImagePullBackOff"), 60, "ark:1 cannot be pulled"),
            (json!({"initContainerStatuses": [plugin]}), 60, "plugin:1 cannot be pulled"),
            (unschedulable, 300, "unschedulable: 0/1"),
            (waiting("ContainerCreating"), 300, "--job-start-timeout"),
        ] {
            assert!(matches!(state(None, pod.clone(), patience - 1), JobState::Starting { .. }), "{pod}");
            assert!(matches!(state(None, pod, patience), JobState::Stuck(cause) if cause.contains(expected)));
        }
    }
}
