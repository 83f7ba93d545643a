//! The container that a volume's files are streamed through. It runs while its run sends heartbeats, and no longer.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::cluster::{ApiError, Cluster};
use crate::json::{remove, set};
use crate::run::Run;
use crate::volume::mount::Pod;
use crate::volume::repo::{Exec, Mount, Remote};
use crate::volume::user::User;

const COMMAND_LIMIT: Duration = Duration::from_secs(30);
/// The `baseline` Pod Security level allows all of these.
const READING: [&str; 1] = ["DAC_OVERRIDE"];
const WRITING: [&str; 5] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD"];
/// `$1` is the heartbeat's file, and `$2` how many seconds it may stay the same.
const WAIT: &str = r#"trap exit TERM; idle=0
while [ $idle -lt $2 ]; do
    sleep 1; read -r now 2>/dev/null <"$1"
    [ "$now" = end ] && break
    if [ "$now" = "$last" ]; then idle=$((idle + 1)); else idle=0; last=$now; fi
done"#;

/// What a helper is to do, and for whom.
#[derive(Clone)]
pub(in crate::volume) struct Purpose {
    pub(in crate::volume) writes: bool,
    pub(in crate::volume) user: User,
}

/// Who a helper runs as. Each is tried in turn, until one is admitted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RunAs {
    Root,
    Workload,
    /// OpenShift gives each namespace its users, and refuses others.
    Assigned,
}

impl RunAs {
    pub(super) const ALL: [Self; 3] = [Self::Root, Self::Workload, Self::Assigned];

    /// Turns a container from `volume::helper` into one that runs the helper image, and watches `heartbeat`.
    pub(super) fn apply(self, container: &mut Value, run: &Run, purpose: &Purpose, heartbeat: &str) {
        let idle = run.settings.heartbeat_timeout.get().as_secs().max(1).to_string();
        set(container, "", "image", run.settings.helper_image.as_str());
        set(container, "", "command", json!(["sh", "-c", WAIT, "ark-helper", heartbeat, idle]));
        match self {
            Self::Root => {
                set(container, "securityContext", "runAsNonRoot", false);
                set(container, "securityContext", "runAsUser", 0);
                let capabilities = if purpose.writes { &WRITING[..] } else { &READING };
                set(container, "securityContext/capabilities", "add", json!(capabilities));
            }
            Self::Workload => {
                for (field, id) in [("runAsUser", purpose.user.uid), ("runAsGroup", purpose.user.gid)] {
                    id.into_iter().for_each(|id| set(container, "securityContext", field, id));
                }
            }
            Self::Assigned => remove(container, "securityContext", &["runAsUser"]),
        }
    }
}

pub(in crate::volume) fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(ApiError::is_refused_by_admission)
}

#[derive(Clone)]
struct Container {
    cluster: Cluster,
    namespace: String,
    pod: String,
    name: String,
    stop: CancellationToken,
    runtime: Handle,
}

impl Container {
    /// Gives the output, which is empty if it failed.
    async fn run(&self, command: &[&str]) -> String {
        let command: Vec<_> = command.iter().map(|word| (*word).to_owned()).collect();
        self.cluster.exec((&self.namespace, &self.pod), &self.name, &command, COMMAND_LIMIT, &self.stop).await.stdout
    }

    async fn beat(&self, heartbeat: &str, word: &str) {
        self.run(&["sh", "-c", r#"echo "$2" >"$1""#, "sh", heartbeat, word]).await;
    }
}

impl Exec for Container {
    fn start(&self, command: &[String]) -> Result<(Box<dyn Write + Send>, Box<dyn Read + Send>)> {
        let started = self.cluster.exec_stream((&self.namespace, &self.pod), &self.name, command, self.stop.clone());
        let started = self.runtime.block_on(self.stop.run_until_cancelled(started)).context("the copy was stopped")?;
        let (input, output) = started.with_context(|| format!("cannot run a command in pod {}", self.pod))?;
        Ok((Box::new(input), Box::new(output)))
    }
}

/// A running helper container.
pub(in crate::volume) struct Helper {
    container: Container,
    heartbeat: &'static str,
    pub(super) is_root: bool,
    _beating: DropGuard,
}

impl Helper {
    pub(super) fn new(run: &Run, pod: &Pod, name: &str, heartbeat: &'static str, who: RunAs) -> Self {
        let (cluster, namespace, stop) = (run.cluster.clone(), pod.namespace.clone(), CancellationToken::new());
        let container = Container {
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
        Self { _beating: container.stop.clone().drop_guard(), container, heartbeat, is_root: who == RunAs::Root }
    }

    /// One of its pod's volumes, for work that `stop` ends.
    pub(super) fn mount(&self, volume: &str, stop: &CancellationToken) -> Mount {
        let exec = Arc::new(Container { stop: stop.clone(), ..self.container.clone() });
        Mount::Remote(Remote { exec, folder: folder(volume) })
    }

    /// The owners and groups of a volume's top folder, and of the first entries that can be seen in it.
    pub(super) async fn owners(&self, volume: &str) -> Vec<(u32, u32)> {
        let list = r#"find "$1" -maxdepth 1 | head -n 100 | while read -r path; do stat -c '%u %g' "$path"; done"#;
        let listed = self.container.run(&["sh", "-c", list, "sh", &folder(volume)]).await;
        let numbers = |(uid, gid): (&str, &str)| uid.parse().ok().zip(gid.parse().ok());
        listed.lines().filter_map(|line| line.split_once(' ').and_then(numbers)).collect()
    }

    /// Has it end now. If that fails, it ends for lack of heartbeats.
    pub(in crate::volume) async fn end(self) {
        self.container.beat(self.heartbeat, "end").await;
    }
}

/// Where a helper mounts a volume of its pod.
pub(in crate::volume) fn folder(volume: &str) -> String {
    format!("/volumes/{volume}")
}
