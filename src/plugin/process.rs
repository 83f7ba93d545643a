//! One running plugin executable: the go-plugin handshake, its output, and why a call to it failed.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use bytes::Bytes;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::grpc::{Channel, Requests, Responses, decode, single};
use super::log::{self, Log};
use super::protocol;
use crate::threads::lock;

const START_LIMIT: Duration = Duration::from_secs(60);
/// Time for a process whose connection broke to show that it has exited.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: u64 = 64 << 10;

/// All that it takes to start a plugin, or to start it again.
#[derive(Clone)]
pub(super) struct Launch {
    pub path: PathBuf,
    pub environment: Vec<(&'static str, OsString)>,
    pub debug: bool,
    pub limit: Duration,
    pub log: Log,
}

/// Dropping it kills the process.
pub(super) struct Process {
    channel: Channel,
    child: Running,
}

struct Running {
    child: tokio::sync::Mutex<Child>,
    /// The line that best explains an exit.
    exit_cause: Arc<Mutex<String>>,
    output_closed: CancellationToken,
    /// Holds its socket.
    _folder: TempDir,
}

#[derive(Debug, PartialEq)]
enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl Launch {
    pub(super) fn program(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(super) async fn start(&self) -> Result<Process> {
        let limit = self.limit.min(START_LIMIT);
        let started = timeout(limit, self.connect()).await;
        let started = started.unwrap_or_else(|_| Err(anyhow!("it did not announce its address within {limit:?}")));
        started.with_context(|| format!("cannot start the plugin {}", self.path.display()))
    }

    async fn connect(&self) -> Result<Process> {
        let folder = tempfile::Builder::new().prefix("ark-plugin-").tempdir()?;
        let mut child = self.command(folder.path()).spawn()?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("it has no output")?;
        let (exit_cause, output_closed) = Default::default();
        let child = Running { child: child.into(), exit_cause, output_closed, _folder: folder };
        self.relay(BufReader::new(stderr), child.exit_cause.clone(), child.output_closed.clone());

        let mut stdout = BufReader::new(stdout);
        let Some(first_line) = read_line(&mut stdout).await else {
            bail!(child.exit_description().await.unwrap_or_else(|| "it closed its output without a handshake".into()));
        };
        let channel = match handshake(&first_line)? {
            Address::Unix(path) => Channel::over(UnixStream::connect(path).await?).await?,
            Address::Tcp(address) => Channel::over(TcpStream::connect(address).await?).await?,
        };
        self.relay(stdout, Arc::default(), CancellationToken::new());
        self.relay_redirected(channel.clone());
        Ok(Process { channel, child })
    }

    fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.path);
        command.args(["--log-level", if self.debug { "debug" } else { "info" }]);
        command.env(protocol::COOKIE.0, protocol::COOKIE.1).env("PLUGIN_PROTOCOL_VERSIONS", protocol::PROTOCOL_VERSION);
        // Older plugins know only TMPDIR, and those that listen on TCP want a range of ports.
        command.env("PLUGIN_UNIX_SOCKET_DIR", folder).env("TMPDIR", folder);
        command.env("PLUGIN_MIN_PORT", "10000").env("PLUGIN_MAX_PORT", "25000");
        command.envs(self.environment.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    fn relay(
        &self,
        mut output: BufReader<impl AsyncRead + Send + Unpin + 'static>,
        exit_cause: Arc<Mutex<String>>,
        output_closed: CancellationToken,
    ) {
        let (log, program) = (self.log.clone(), self.program());
        tokio::spawn(async move {
            while let Some(line) = read_line(&mut output).await {
                log.line(&program, &line);
                let mut kept = lock(&exit_cause);
                // A stack trace follows the line that says why.
                let is_cause = kept.starts_with("panic:") || kept.starts_with("fatal error:");
                if !is_cause && !line.trim().is_empty() {
                    *kept = log::read(&line).1;
                }
            }
            output_closed.cancel();
        });
    }

    /// After the handshake, go-plugin diverts what the program prints into a stream. Unread, it would block the plugin.
    fn relay_redirected(&self, channel: Channel) {
        let (log, program) = (self.log.clone(), self.program());
        tokio::spawn(async move {
            let printed = channel.call("/plugin.GRPCStdio/StreamStdio", single(&())).await;
            let Ok(mut printed) = printed else { return };
            while let Ok(Some(chunk)) = printed.message().await {
                let chunk: protocol::Stdio = decode(chunk).unwrap_or_default();
                String::from_utf8_lossy(&chunk.data).lines().for_each(|line| log.line(&program, line));
            }
        });
    }
}

async fn read_line(output: &mut BufReader<impl AsyncRead + Unpin>) -> Option<String> {
    let mut line = Vec::new();
    output.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok().filter(|count| *count > 0)?;
    Some(String::from_utf8_lossy(&line).into_owned())
}

/// Reads `core version|protocol version|network|address|grpc`.
fn handshake(line: &str) -> Result<Address> {
    let fields: Vec<_> = line.trim().split('|').collect();
    let ["1", version, network, address, rest @ ..] = &fields[..] else {
        bail!("it is not a plugin: its first line is {:?}", crate::api::clip(line.trim(), 80));
    };
    let wanted = protocol::PROTOCOL_VERSION;
    ensure!(*version == wanted, "it speaks protocol version {version:?}, and Ark speaks {wanted}");
    ensure!(rest.first() == Some(&"grpc"), "it does not speak gRPC");
    match (*network, address.parse::<SocketAddr>()) {
        ("unix", _) => Ok(Address::Unix(address.into())),
        ("tcp", Ok(address)) if address.ip().is_loopback() => Ok(Address::Tcp(address)),
        _ => bail!("it must listen on a Unix socket or a loopback address, not on {network:?} {address:?}"),
    }
}

impl Running {
    /// How the process ended, if it has.
    async fn exit_description(&self) -> Option<String> {
        let status = timeout(EXIT_GRACE, async { self.child.lock().await.wait().await }).await.ok()?.ok()?;
        timeout(EXIT_GRACE, self.output_closed.cancelled()).await.ok();
        Some(match lock(&self.exit_cause).as_str() {
            "" => format!("it ended ({status})"),
            cause => format!("it ended ({status}) after printing: {}", crate::api::clip(cause, 200)),
        })
    }
}

impl Process {
    pub(super) fn is_alive(&self) -> bool {
        let exited = self.child.child.try_lock().is_ok_and(|mut child| !matches!(child.try_wait(), Ok(None)));
        !exited && !self.channel.is_closed()
    }

    /// A call with one response.
    pub(super) async fn unary(&self, path: &str, requests: Requests) -> Result<Bytes> {
        let mut responses = self.call(path, requests).await?;
        let response = self.next(&mut responses).await?.context("it sent no response")?;
        // The status comes last.
        self.next(&mut responses).await.map(|_| response)
    }

    pub(super) async fn call(&self, path: &str, requests: Requests) -> Result<Responses> {
        let responses = self.channel.call(path, requests).await;
        self.explain(responses).await
    }

    pub(super) async fn next(&self, responses: &mut Responses) -> Result<Option<Bytes>> {
        let response = responses.message().await;
        self.explain(response).await
    }

    /// An error that the plugin sent has no source. One with a source is the connection's.
    async fn explain<T>(&self, result: Result<T, Status>) -> Result<T> {
        let status = match result {
            Ok(value) => return Ok(value),
            Err(status) => status,
        };
        if (std::error::Error::source(&status).is_some() || !self.is_alive())
            && let Some(how) = self.child.exit_description().await
        {
            bail!(how);
        }
        match status.message() {
            "" => bail!("{}", status.code()),
            message => bail!("{message}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_grpc_server_of_version_2_is_accepted() {
        assert_eq!(handshake("1|2|unix|/tmp/p|grpc|\n").unwrap(), Address::Unix("/tmp/p".into()));
        assert!(matches!(handshake("1|2|tcp|127.0.0.1:1234|grpc\r\n"), Ok(Address::Tcp(_))));
        for (line, cause) in [
            ("Usage: tool", "not a plugin"),
            ("1|1|unix|/tmp/p|grpc", "version \"1\""),
            ("1|2|unix|/tmp/p|netrpc", "gRPC"),
            ("1|2|unix|/tmp/p", "gRPC"),
            ("1|2|tcp|192.0.2.1:80|grpc", "loopback"),
        ] {
            assert!(handshake(line).unwrap_err().to_string().contains(cause), "{line}");
        }
    }
}
