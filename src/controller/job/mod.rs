//! Launches `ark-run`, as a Job or as a child process, and follows it.
//!
//! A Job's name is derived from its object's UID, its verb and the round of work. So a second launch of the same
//! work, after a restart or by another leader, creates nothing.

mod process;
mod slots;
pub(super) mod state;
mod template;
mod verb;

use std::time::Duration;

use anyhow::Result;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use sha2::{Digest, Sha256};

pub(super) use self::process::Processes;
use self::state::{JobState, JobView};
pub(super) use self::template::Templates;
pub(crate) use self::template::samples;
pub(super) use self::verb::{Pool, Verb};
use super::context::{Context, refusal, until};
use super::object::{Key, Kind, Object, name_prefix};
use super::view::{Folder, View};
use crate::api::{self, labels};
use crate::cluster::Involved;

/// Annotation on a Job and its pod: the object that it works for, as `Kind/name`.
const OBJECT: &str = "ark.heptio.com/object";
/// Annotation on a `finalize` Job: why the run needs it.
const REASON: &str = "ark.heptio.com/reason";
/// A Job that is still without a pod after this long has probably been refused one.
const POD_EXPECTED_WITHIN: Duration = Duration::from_secs(10);

pub(super) enum Launcher {
    Jobs(Templates),
    Processes(Processes),
}

/// One piece of work for `ark-run`.
pub(super) struct Task<'a> {
    pub verb: Verb,
    pub object: &'a Object,
    /// Tells this request from earlier ones on the same object.
    pub round: String,
    /// The storage location that it needs; `None` if that may be any.
    pub location: Option<String>,
    pub options: api::JobOptions,
    /// For `finalize`: why the run needs it.
    pub reason: String,
}

/// How a task that has not recorded its result stands.
#[derive(Debug)]
pub(super) enum Standing {
    Queued,
    /// Launched, with whatever keeps it from starting.
    Launched(Option<String>),
    Failed(String),
}

impl<'a> Task<'a> {
    pub fn new(verb: Verb, object: &'a Object, location: Option<String>) -> Self {
        let location = location.filter(|name| !name.is_empty());
        Self { verb, object, round: String::new(), location, options: Default::default(), reason: String::new() }
    }

    /// At most 63 characters, since the name becomes a label value.
    pub fn job_name(&self, attempt: u32) -> String {
        let (verb, name) = (self.verb.as_str(), &self.object.key.name);
        let digest = Sha256::digest(format!("{}/{verb}/{}/{attempt}", self.object.uid(), self.round));
        let readable = format!("{verb}-{}", name.replace('.', "-"));
        format!("{}-{}", name_prefix(&readable, 46), hex::encode(&digest[..5]))
    }

    fn node(&self) -> &str {
        self.object.text("spec/node")
    }

    fn deadline(&self) -> Option<Duration> {
        let seconds = match self.verb {
            Verb::VolumeBackup | Verb::VolumeRestore => {
                // The run times a paused copy from when it lets it go on. Until then it may wait for other backups.
                let pause = if self.object.json["spec"]["paused"] == true { 24 * 3600 } else { 0 };
                self.object.json["spec"]["timeoutSeconds"].as_u64().map(|seconds| seconds.saturating_add(pause))
            }
            Verb::Finalize | Verb::Sync => Some(15 * 60),
            _ => self.options.timeout.map(|timeout| timeout.get().as_secs_f64().ceil() as u64),
        };
        seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs)
    }
}

impl Context {
    /// Sees to it that a task whose result is outstanding has a Job.
    pub async fn drive(&mut self, task: &Task<'_>) -> Result<Standing> {
        let names: Vec<_> = (0..task.verb.tries()).map(|attempt| task.job_name(attempt)).collect();
        let same_work = |job: &JobView| job.verb == Some(task.verb) && job.object_uid == task.object.uid();
        let earlier = self.jobs_where(|name, job| same_work(job) && !names.iter().any(|ours| ours == name));
        for job in earlier {
            match self.job_state(&job) {
                Some(JobState::Running) => return Ok(Standing::Launched(None)),
                Some(JobState::Starting { .. }) => self.stop_job(&job).await?,
                _ => {}
            }
        }
        let (mut last_cause, mut with_folders) = (String::new(), true);
        let latest = names.iter().rposition(|name| self.job_state(name).is_some()).unwrap_or_default();
        for (attempt, name) in names.iter().enumerate() {
            match self.inspect_job(name).await? {
                // A stuck Job is deleted. Launching it again would go round in circles with its successor.
                None if attempt < latest => with_folders &= task.verb != Verb::Finalize,
                None => return self.launch(task, name, with_folders).await,
                Some(JobState::Starting { obstacle, .. }) => return Ok(Standing::Launched(obstacle)),
                Some(JobState::Running) => return Ok(Standing::Launched(None)),
                // The dead runner's node may still hold a folder's claim, and post hooks must not wait for that.
                Some(JobState::Stuck(cause)) if task.verb == Verb::Finalize && with_folders => {
                    (last_cause, with_folders) = (cause, false);
                }
                Some(JobState::Stuck(cause)) => return Ok(Standing::Failed(cause)),
                Some(JobState::Ended { cause, .. }) => last_cause = cause,
            }
        }
        Ok(Standing::Failed(last_cause))
    }

    async fn launch(&mut self, task: &Task<'_>, name: &str, with_folders: bool) -> Result<Standing> {
        let key = &task.object.key;
        if !self.admit(task) {
            return Ok(Standing::Queued);
        }
        let folders = if with_folders { self.folders(task.location.as_deref()).await? } else { Vec::new() };
        let environment = self.environment(task);
        let outcome = match &mut self.launcher {
            Launcher::Processes(processes) => processes.spawn(task, name, &self.namespace, environment).map(|entry| {
                self.observe(super::world::Change::Put(Kind::Job.named(name), Box::new(entry)));
            }),
            Launcher::Jobs(templates) => match templates.render(task, name, &self.namespace, environment, &folders) {
                Ok(job) => match self.create(Kind::Job, job).await {
                    Err(error) => match refusal(&error) {
                        Some((400 | 403 | 422, why)) => Err(anyhow::anyhow!("its Job was refused: {why}")),
                        _ => return Err(error),
                    },
                    Ok(_) => Ok(()),
                },
                Err(error) => Err(error),
            },
        };
        self.leave_line(key);
        Ok(match outcome {
            Ok(()) => {
                self.event(key, false, "Launched", &format!("launched {name}"));
                Standing::Launched(None)
            }
            Err(error) => Standing::Failed(format!("{error:#}")),
        })
    }

    fn environment(&self, task: &Task<'_>) -> Vec<(String, String)> {
        let mut environment = self.options.settings.to_env();
        let mut set = |name: &str, value: String| {
            environment.retain(|(other, _)| other != name);
            environment.push((name.to_owned(), value));
        };
        set("ARK_SUPERVISED", "true".to_owned());
        if task.verb == Verb::Finalize {
            set("ARK_KIND", task.object.key.kind.to_string());
            set("ARK_FAILURE_REASON", task.reason.clone());
        }
        environment
    }

    /// The folders of the `filesystem` locations that a task may need.
    async fn folders(&mut self, location: Option<&str>) -> Result<Vec<Folder>> {
        match location {
            Some(name) => drop(self.fetch(&Kind::Location.named(name)).await?),
            None => self.fetch_labelled(Kind::Location, "").await?,
        }
        // One claim that cannot be mounted would keep the Job from the locations that work.
        let wanted = self.world.locations().filter(|(name, view)| {
            location.map_or(view.phase != api::LocationPhase::Unavailable, |wanted| wanted == *name)
        });
        let mut folders: Vec<_> = wanted.filter_map(|(_, location)| location.folder.clone()).collect();
        folders.sort();
        folders.dedup();
        Ok(folders)
    }

    fn jobs_where(&self, wanted: impl Fn(&str, &JobView) -> bool) -> Vec<String> {
        self.world.jobs().filter(|(name, job)| wanted(name, job)).map(|(name, _)| name.to_owned()).collect()
    }

    pub fn job_state(&self, name: &str) -> Option<JobState> {
        let entry = self.world.get(&Kind::Job.named(name))?;
        let View::Job(job) = &entry.view else { return None };
        let timeout = self.options.job_start_timeout.get();
        Some(job.state(entry.created, &self.world.pods_of(name), timeout, self.began))
    }

    /// Like `job_state`, but bad news is checked with the API server, since Jobs and pods arrive on separate watches.
    pub async fn inspect_job(&mut self, name: &str) -> Result<Option<JobState>> {
        let cached = self.job_state(name);
        if matches!(self.launcher, Launcher::Processes(_)) {
            return Ok(cached);
        }
        if matches!(cached, Some(JobState::Stuck(_) | JobState::Ended { .. })) {
            self.fetch_labelled(Kind::Pod, &format!("{},job-name={name}", labels::VERB)).await?;
        }
        let mut state = self.job_state(name);
        let age = self.world.get(&Kind::Job.named(name)).map(|job| self.began.duration_since(job.created));
        let podless = self.world.pods_of(name).is_empty();
        match &mut state {
            Some(JobState::Stuck(cause)) if podless => *cause = format!("{cause}: {}", self.why_no_pod(name).await),
            // The kubelet says only there why it cannot make a pod's sandbox or mount its volumes.
            Some(JobState::Stuck(cause)) => {
                let pods = self
                    .world
                    .of_kind(Kind::Pod)
                    .filter(|(_, pod)| matches!(&pod.view, View::Pod(pod) if pod.job == name));
                let namespace = self.namespace.clone();
                let pod = pods.last().map(|(key, pod)| Involved {
                    kind: "Pod",
                    namespace,
                    name: key.name.clone(),
                    uid: pod.uid.clone(),
                });
                if let Some(pod) = pod
                    && let Some(event) = self.cluster.last_event(&pod).await
                {
                    *cause = format!("{cause}; the last Event of its pod is {event}");
                }
            }
            Some(JobState::Starting { obstacle, .. })
                if podless && age.is_some_and(|age| age.unsigned_abs() >= POD_EXPECTED_WITHIN) =>
            {
                *obstacle = Some(self.why_no_pod(name).await);
            }
            _ => {}
        }
        Ok(state)
    }

    /// A pod that a quota, a policy or a missing account refused leaves its only trace in an Event.
    async fn why_no_pod(&self, job: &str) -> String {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Event>(&());
        let events: Api<DynamicObject> = Api::namespaced_with(self.cluster.client(), &self.namespace, &resource);
        let params = ListParams::default().fields(&format!("involvedObject.name={job},reason=FailedCreate"));
        let events = events.list(&params).await.map(|list| list.items).unwrap_or_default();
        match events.last().and_then(|event| event.data["message"].as_str()) {
            Some(message) => format!("its pod was refused: {message}"),
            None => "no pod was created for it; on an API server with no nodes, use --runner process".to_owned(),
        }
    }

    /// Whether a Job that the cache lacks is certainly gone. A process may have outlived the last controller.
    pub async fn is_job_gone(&mut self, name: &str) -> Result<bool> {
        Ok(matches!(self.launcher, Launcher::Jobs(_)) && self.fetch(&Kind::Job.named(name)).await?.is_none())
    }

    pub async fn stop_job(&mut self, name: &str) -> Result<()> {
        match &mut self.launcher {
            Launcher::Processes(processes) => {
                processes.stop(name);
                Ok(())
            }
            Launcher::Jobs(_) => self.delete(&Kind::Job.named(name)).await,
        }
    }

    pub async fn stop_jobs_of(&mut self, object: &Object) -> Result<()> {
        for name in self.jobs_where(|_, job| job.object_uid == object.uid() && job.end.is_none()) {
            self.stop_job(&name).await?;
        }
        Ok(())
    }

    /// Deletes an object's Jobs that will never start or that outlive it, and sets timers for those still starting.
    pub async fn tend_jobs(&mut self, key: &Key) -> Result<()> {
        let uid = self.world.get(key).map(|entry| entry.uid.clone());
        // The garbage collector does this for real Jobs. A deletion ends by removing objects, and is let finish.
        let outlives = |job: &JobView| {
            job.is_process
                && Some(&job.object_uid) != uid.as_ref()
                && !matches!(job.verb, Some(Verb::Finalize | Verb::Delete))
        };
        let is_ours = |job: &JobView| job.object.as_ref() == Some(key) && job.end.is_none();
        // The run that called a copy off may have looked for its Job just before that was made.
        let called_off = matches!(self.world.view(key), Some(View::Mover { finished: true, cancel: true, .. }));
        for name in self.jobs_where(|_, job| is_ours(job) && (called_off || outlives(job))) {
            self.stop_job(&name).await?;
        }
        for name in self.jobs_where(|_, job| is_ours(job)) {
            match self.job_state(&name) {
                Some(JobState::Stuck(_)) => self.stop_job(&name).await?,
                Some(JobState::Starting { obstacle: None, give_up_at }) => {
                    self.wake(key, until(give_up_at).min(POD_EXPECTED_WITHIN));
                }
                Some(JobState::Starting { give_up_at, .. }) => self.wake(key, until(give_up_at)),
                _ => {}
            }
        }
        Ok(())
    }
}
