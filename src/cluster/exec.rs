//! Runs a command in a container, and ends it if it takes too long.
//!
//! Kubernetes cannot signal an exec'd process, and closing the connection leaves it running. So where the image has
//! a shell, the command is started through one that first prints its process ID, and a second exec can kill it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use super::{Cluster, retry::retry};

/// How much of each output stream is kept.
pub(super) const OUTPUT_LIMIT: usize = 16 << 10;
const PID_MARK: &str = "ark-pid=";
/// Starts each script, so that [`KILL`] can find it and all that it starts.
const ANNOUNCE: &str = r#"echo "ark-pid=$$"; export ARK_EXEC="$$.""#;
/// The command is in `$@`, so the shell never interprets it.
const RUN: &str = r#"exec "$@""#;
/// runc makes each exec a process group, which takes the command's children along. crun does not, so there they are
/// found by their parents, and orphans by `ARK_EXEC`, with the shell's own commands alone. Each is stopped first, so
/// that it can start no more.
const KILL: &str = r#"kill -KILL "-$1" 2>/dev/null && exit
kill -STOP "$1" || exit
all=" $1 " more=1 mark="ARK_EXEC=$1."
is_marked() {
    while read -r line || [ "$line" ]; do case $line in *"$mark"*) return ;; esac; done <"/proc/$1/environ"
    return 1
}
while [ "$more" ]; do
    more=
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" || continue
        pid=${line%% *}
        set -- ${line##*) }
        case $all in *" $pid "*) continue ;; *" $2 "*) ;; *) is_marked "$pid" || continue ;; esac
        kill -STOP "$pid" && all="$all$pid " more=1
    done 2>/dev/null
done
kill -KILL $all"#;
const KILL_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub(crate) enum Ending {
    Succeeded,
    /// It failed, or could not be started in the container.
    Failed(String),
    /// It ran out of time or was stopped.
    Cut {
        killed: bool,
    },
    /// The connection failed, so it may or may not have run.
    Unknown(String),
}

pub(crate) struct Executed {
    pub stdout: String,
    pub stderr: String,
    pub ending: Ending,
}

impl Cluster {
    /// `pod` is a namespace and a name.
    pub async fn exec(
        &self,
        pod: (&str, &str),
        container: &str,
        command: &[String],
        limit: Duration,
        stop: &CancellationToken,
    ) -> Executed {
        let mut run = self.exec_once(pod, container, &announced(RUN, command), limit, stop).await;
        let Some((pid, stdout)) = split_pid(&run.stdout) else {
            // The shell's first act is to print, so a failure without that line means that there is no shell.
            let no_shell = matches!(run.ending, Ending::Failed(_));
            return if no_shell { self.exec_once(pod, container, command, limit, stop).await } else { run };
        };
        run.stdout = stdout;
        if let Ending::Cut { killed } = &mut run.ending {
            *killed = self.kill(pod, container, pid).await;
        }
        run
    }

    /// Kills a command and its children, and says whether that worked.
    pub async fn kill(&self, pod: (&str, &str), container: &str, pid: u32) -> bool {
        let kill = through_shell(KILL, &[pid.to_string()]);
        self.exec_once(pod, container, &kill, KILL_LIMIT, &CancellationToken::new()).await.ending == Ending::Succeeded
    }

    async fn exec_once(
        &self,
        (namespace, name): (&str, &str),
        container: &str,
        command: &[String],
        limit: Duration,
        stop: &CancellationToken,
    ) -> Executed {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let pods = kube::Api::<Pod>::namespaced(self.client(), namespace);
        let params = AttachParams::default().container(container).stdout(true).stderr(true);
        let ending = match stop.run_until_cancelled(retry(|| pods.exec(name, command, &params))).await {
            None => Ending::Cut { killed: true },
            Some(Err(error)) if error.is_transient() || error.code == 401 => Ending::Unknown(error.to_string()),
            Some(Err(error)) => Ending::Failed(error.to_string()),
            Some(Ok(mut process)) => {
                // The pipes are tiny, and a command blocks once either is full.
                let (out, err) = (drain(process.stdout(), &mut stdout), drain(process.stderr(), &mut stderr));
                let status = futures::future::OptionFuture::from(process.take_status());
                let ended = tokio::time::timeout(limit, async { tokio::join!(status, out, err).0.flatten() });
                match stop.run_until_cancelled(ended).await {
                    None | Some(Err(_)) => Ending::Cut { killed: false },
                    Some(Ok(None)) => Ending::Unknown("the connection closed before the command ended".into()),
                    Some(Ok(Some(status))) if status.status.as_deref() == Some("Success") => Ending::Succeeded,
                    Some(Ok(Some(status))) => Ending::Failed(status.message.unwrap_or_default()),
                }
            }
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Executed { stdout: text(&stdout), stderr: text(&stderr), ending }
    }
}

/// Runs `script` after [`ANNOUNCE`].
pub(super) fn announced(script: &str, arguments: &[String]) -> Vec<String> {
    through_shell(&format!("{ANNOUNCE}; {script}"), arguments)
}

fn through_shell(script: &str, arguments: &[String]) -> Vec<String> {
    ["sh", "-c", script, "sh"].into_iter().map(str::to_owned).chain(arguments.iter().cloned()).collect()
}

/// Process 1 is the container itself, and `kill -1` means everything, so neither counts.
pub(super) fn split_pid(stdout: &str) -> Option<(u32, String)> {
    let (line, rest) = stdout.split_once('\n').unwrap_or((stdout, ""));
    Some((line.strip_prefix(PID_MARK)?.parse().ok().filter(|pid| *pid > 1)?, rest.to_owned()))
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    let mut buffer = vec![0; 4096];
    while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..read.min(OUTPUT_LIMIT - kept.len())]);
    }
}
