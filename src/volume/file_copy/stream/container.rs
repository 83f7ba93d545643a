//! The container that a volume's files are streamed through. It runs while its run sends heartbeats, and no longer.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Container;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::cluster::Cluster;
use crate::run::Run;
use crate::volume::helper_pod::{mount_path, run_as_root};
use crate::volume::repository::{Device, Exec, Mount, Shell};
use crate::volume::workload::{PodSummary, User};

const COMMAND_LIMIT: Duration = Duration::from_secs(30);
/// The `baseline` Pod Security level allows all of these.
const READING: [&str; 1] = ["DAC_OVERRIDE"];
const WRITING: [&str; 6] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETUID"];
/// `$1` is the heartbeat's file, and `$2` how many seconds it may stay the same.
const WAIT: &str = r#"trap exit TERM; idle=0
while [ $idle -lt $2 ]; do
    sleep 1; read -r now 2>/dev/null <"$1"
    [ "$now" = end ] && break
    if [ "$now" = "$last" ]; then idle=$((idle + 1)); else idle=0; last=$now; fi
done"#;

/// What a helper is to do, and for whom.
#[derive(Clone)]
pub(crate) struct Purpose {
    pub writes: bool,
    pub user: User,
    /// The volume has denied root, as a share does that squashes it.
    pub avoids_root: bool,
}

impl Purpose {
    /// Each is tried in turn, until one is admitted.
    pub(super) fn candidates(&self) -> impl Iterator<Item = RunAs> + use<> {
        [RunAs::Root, RunAs::Workload, RunAs::Assigned].into_iter().skip(self.avoids_root.into())
    }
}

/// Who a helper runs as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RunAs {
    Root,
    Workload,
    /// OpenShift gives each namespace its users, and refuses others.
    Assigned,
}

impl RunAs {
    /// Turns a restricted container into one that runs the helper image, and watches the file `heartbeat`.
    pub(super) fn apply(self, container: &mut Container, run: &Run, purpose: &Purpose, heartbeat: &str) {
        let idle = run.settings.heartbeat_timeout.get().as_secs().max(1).to_string();
        container.image = Some(run.settings.helper_image.clone());
        container.command = Some(["sh", "-c", WAIT, "ark-helper", heartbeat, &idle].map(str::to_owned).into());
        container.volume_mounts.iter_mut().flatten().for_each(|mount| mount.read_only = Some(!purpose.writes));
        let context = container.security_context.get_or_insert_default();
        match self {
            // With the workload's group, it can try whether the workload can read what it has written.
            Self::Root if purpose.writes => {
                context.run_as_group = purpose.user.gid;
                run_as_root(container, &WRITING);
            }
            Self::Root => run_as_root(container, &READING),
            Self::Workload => {
                context.run_as_user = purpose.user.uid.or(context.run_as_user);
                context.run_as_group = purpose.user.gid;
            }
            Self::Assigned => context.run_as_user = None,
        }
    }
}

/// Runs commands in a container.
#[derive(Clone)]
struct RunningContainer {
    cluster: Cluster,
    namespace: String,
    pod: String,
    name: String,
    stop: CancellationToken,
    runtime: Handle,
}

impl RunningContainer {
    /// Gives the output, which is empty if it failed.
    async fn run(&self, command: &[&str]) -> String {
        let command: Vec<_> = command.iter().map(|word| (*word).to_owned()).collect();
        self.cluster.exec((&self.namespace, &self.pod), &self.name, &command, COMMAND_LIMIT, &self.stop).await.stdout
    }

    async fn beat(&self, heartbeat: &str, word: &str) {
        self.run(&["sh", "-c", r#"echo "$2" >"$1""#, "sh", heartbeat, word]).await;
    }
}

impl Exec for RunningContainer {
    fn start(&self, command: &[String]) -> Result<(Box<dyn Write + Send>, Box<dyn Read + Send>)> {
        let started = self.cluster.exec_stream((&self.namespace, &self.pod), &self.name, command, self.stop.clone());
        let started = self.runtime.block_on(self.stop.run_until_cancelled(started)).context("the copy was stopped")?;
        let (input, output) = started.with_context(|| format!("cannot run a command in pod {}", self.pod))?;
        Ok((Box::new(input), Box::new(output)))
    }
}

/// A running helper container.
pub(crate) struct HelperContainer {
    container: RunningContainer,
    heartbeat: &'static str,
    /// Those of its pod's volumes that are raw block devices.
    devices: Vec<String>,
    pub is_root: bool,
    _beating: DropGuard,
}

impl HelperContainer {
    pub(super) fn new(run: &Run, pod: &PodSummary, name: &str, heartbeat: &'static str, who: RunAs) -> Self {
        let (cluster, namespace, stop) = (pod.cluster(run).clone(), pod.namespace.clone(), CancellationToken::new());
        let container = RunningContainer {
            cluster,
            namespace,
            pod: pod.name.clone(),
            name: name.to_owned(),
            stop,
            runtime: Handle::current(),
        };
        let (beating, period) = (container.clone(), run.settings.heartbeat_period.get());
        tokio::spawn(container.stop.clone().run_until_cancelled_owned(async move {
            for count in 0_u64.. {
                tokio::time::sleep(period).await;
                beating.beat(heartbeat, &count.to_string()).await;
            }
        }));
        let devices = pod.volumes.iter().filter(|it| it.is_device).map(|it| it.name.clone()).collect();
        Self {
            _beating: container.stop.clone().drop_guard(),
            container,
            heartbeat,
            devices,
            is_root: who == RunAs::Root,
        }
    }

    pub fn is_device(&self, volume: &str) -> bool {
        self.devices.iter().any(|device| device == volume)
    }

    /// One of its pod's volumes, for work that `stop` ends.
    pub(super) fn mount(&self, volume: &str, stop: &CancellationToken) -> Mount {
        let exec = Arc::new(RunningContainer { stop: stop.clone(), ..self.container.clone() });
        match self.is_device(volume) {
            true => Mount::Device(Device { shell: Shell { exec, folder: "/".to_owned() }, path: mount_path(volume) }),
            false => Mount::Streamed(Shell { exec, folder: mount_path(volume) }),
        }
    }

    /// The owners and groups of a volume's top folder, and of the first entries that can be seen in it.
    pub(super) async fn owners(&self, volume: &str) -> Vec<(u32, u32)> {
        let list = r#"find "$1" -maxdepth 1 | head -n 100 | while read -r path; do stat -c '%u %g' "$path"; done"#;
        let listed = self.container.run(&["sh", "-c", list, "sh", &mount_path(volume)]).await;
        let numbers = |(uid, gid): (&str, &str)| uid.parse().ok().zip(gid.parse().ok());
        listed.lines().filter_map(|line| line.split_once(' ').and_then(numbers)).collect()
    }

    /// Has it end now. If that fails, it ends for lack of heartbeats.
    pub async fn end(self) {
        self.container.beat(self.heartbeat, "end").await;
    }
}
