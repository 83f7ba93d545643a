//! A command in a container that writes or reads one stream of data, of which no byte may go missing unnoticed.
//!
//! The exit status cannot vouch for that: an API server that loses the kubelet reports success. So a shell starts the
//! command, and prints a random word behind its output if it has succeeded. The shell is told that word on its input,
//! and starts nothing until then, so a connection that is opened twice runs the command once.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Bytes, BytesMut};
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::AttachParams;
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use super::Cluster;
use super::exec::{OUTPUT_LIMIT, announced, split_pid};
use super::exec_stream::{MESSAGE_BYTES, PING, STATUS, STDIN, STDOUT};

const STDERR: u8 = 2;
/// The channel on which another is closed.
const CLOSE: u8 = 255;
const START: &str = "read -r ark_end || exit";
/// The shell outlives the output, since the end of a connection can discard what a slow reader has yet to take.
const WRITER: &str = r#""$@" </dev/null || exit; printf %s "$ark_end"; read -r ark_end"#;
const READER: &str = r#""$@" || exit
if read -r ark_rest || [ -n "$ark_rest" ]; then printf ark-unread >&2; exit 1; fi; printf %s "$ark_end""#;
const UNREAD: &[u8] = b"ark-unread";
const CLOSED: &str = "the connection closed before the command ended";
const START_LIMIT: Duration = Duration::from_secs(120);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// What the command does with the data.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Writer,
    Reader,
}

/// A shell that is ready to run the command.
pub(crate) struct Pipe {
    pub pid: u32,
    sink: SplitSink<Socket, Message>,
    output: Output,
}

struct Output {
    stream: SplitStream<Socket>,
    /// The end of it, where the cause of a failure is.
    stderr: Vec<u8>,
    has_exited: bool,
}

impl Cluster {
    /// `pod` is a namespace and a name.
    pub async fn exec_pipe(&self, pod: (&str, &str), container: &str, command: &[String], role: Role) -> Result<Pipe> {
        let script = format!("{START}\n{}", if role == Role::Writer { WRITER } else { READER });
        let command = &announced(&script, command);
        let params = AttachParams::default().container(container).stdin(true).stdout(true).stderr(true);
        let connection = self.connect_exec(pod, command, &params).await?;
        ensure!(
            role == Role::Writer || connection.supports_stream_close(),
            "this cluster cannot end a command's input, which takes Kubernetes 1.30"
        );
        let (sink, stream) = connection.into_stream().split();
        let mut output = Output { stream, stderr: Vec::new(), has_exited: false };
        let pid = tokio::time::timeout(START_LIMIT, output.pid()).await;
        let pid = pid.unwrap_or_else(|_| Err(anyhow!("it printed nothing for {START_LIMIT:?}")));
        Ok(Pipe { pid: pid.context("it needs `sh` in its container, which did not start")?, sink, output })
    }
}

impl Pipe {
    /// Runs a [`Role::Writer`], and passes on its output in pieces that are not empty. Gives their size.
    pub async fn read_into(&mut self, pieces: &mpsc::Sender<Bytes>) -> Result<u64> {
        let mut end = self.start().await?;
        let Self { sink, output, .. } = self;
        let receive = async {
            let mut size = 0;
            while !end.is_reached() {
                let piece = end.pass(&output.next().await?);
                size += piece.len() as u64;
                ensure!(piece.is_empty() || pieces.send(piece).await.is_ok(), "its output is no longer wanted");
            }
            Ok(size)
        };
        let size = tokio::select! {
            size = receive => size?,
            () = pieces.closed() => bail!("its output is no longer wanted"),
            never = keep_alive(sink) => match never {},
        };
        sink.send(input(b"\n")).await.ok();
        Ok(size)
    }

    /// Runs a [`Role::Reader`] on `pieces`. Only an empty piece ends its input, so it never takes a part for the whole.
    pub async fn write_from(&mut self, pieces: &mut mpsc::Receiver<Bytes>) -> Result<()> {
        let mut end = self.start().await?;
        let Self { sink, output, .. } = self;
        let receive = async {
            while !end.is_reached() {
                end.pass(&output.next().await?);
            }
            Ok(())
        };
        let send = async {
            // If sending fails, the other half of the connection says why.
            loop {
                match tokio::time::timeout(PING, pieces.recv()).await {
                    Err(_) => drop(sink.send(Message::Ping(Bytes::new())).await),
                    Ok(None) => return anyhow!("its input broke off"),
                    Ok(Some(piece)) if piece.is_empty() => break,
                    Ok(Some(piece)) => {
                        let mut messages = futures::stream::iter(piece.chunks(MESSAGE_BYTES).map(input).map(Ok));
                        if sink.send_all(&mut messages).await.is_err() {
                            break;
                        }
                    }
                }
            }
            sink.send(Message::binary(vec![CLOSE, STDIN])).await.ok();
            match keep_alive(sink).await {}
        };
        tokio::select! {
            ended = receive => ended,
            error = send => Err(error),
        }
    }

    pub fn has_exited(&self) -> bool {
        self.output.has_exited
    }

    pub fn stderr(&self) -> String {
        let stderr = &self.output.stderr;
        String::from_utf8_lossy(stderr.strip_suffix(UNREAD).unwrap_or(stderr)).trim_end().to_owned()
    }

    async fn start(&mut self) -> Result<End> {
        let word = format!("{:032x}", rand::random::<u128>());
        self.sink.send(input(format!("{word}\n").as_bytes())).await.context("the connection broke")?;
        Ok(End { word, held: BytesMut::new() })
    }
}

fn input(bytes: &[u8]) -> Message {
    Message::binary([&[STDIN], bytes].concat())
}

async fn keep_alive(sink: &mut SplitSink<Socket, Message>) -> Infallible {
    loop {
        tokio::time::sleep(PING).await;
        sink.send(Message::Ping(Bytes::new())).await.ok();
    }
}

impl Output {
    async fn pid(&mut self) -> Result<u32> {
        let mut line = Vec::new();
        while !line.contains(&b'\n') && line.len() < OUTPUT_LIMIT {
            line.extend(self.next().await?);
        }
        Ok(split_pid(&String::from_utf8_lossy(&line)).context("it printed something other than its process ID")?.0)
    }

    /// The next piece of the standard output. Its end is an error, since a success is known before that.
    async fn next(&mut self) -> Result<Bytes> {
        loop {
            let message = self.stream.next().await.context(CLOSED)?;
            let Message::Binary(bytes) = message.context("the connection broke")? else { continue };
            match &bytes[..] {
                [STDOUT, _, ..] => return Ok(bytes.slice(1..)),
                [STDERR, text @ ..] => {
                    self.stderr.extend_from_slice(text);
                    self.stderr.drain(..self.stderr.len().saturating_sub(OUTPUT_LIMIT));
                }
                [STATUS, status @ ..] if !status.is_empty() => {
                    let (why, has_exited) = failure(status);
                    self.has_exited = has_exited;
                    ensure!(!self.stderr.ends_with(UNREAD), "it ended without reading all of its input");
                    bail!(why);
                }
                _ => {}
            }
        }
    }
}

/// Also says whether there is an exit code. The message is then left out: some runtimes quote the command line in it.
fn failure(status: &[u8]) -> (String, bool) {
    let status: Status = serde_json::from_slice(status).unwrap_or_default();
    let mut causes = status.details.and_then(|details| details.causes).into_iter().flatten();
    match causes.find(|cause| cause.reason.as_deref() == Some("ExitCode")).and_then(|cause| cause.message) {
        Some(code) => (format!("it exited with code {code}"), true),
        None => (status.message.unwrap_or_else(|| CLOSED.to_owned()), false),
    }
}

/// Finds the shell's last word in the output, by holding back as many bytes as that has.
struct End {
    word: String,
    held: BytesMut,
}

impl End {
    /// Gives what is now known to be the command's own output.
    fn pass(&mut self, bytes: &[u8]) -> Bytes {
        self.held.extend_from_slice(bytes);
        self.held.split_to(self.held.len().saturating_sub(self.word.len())).freeze()
    }

    fn is_reached(&self) -> bool {
        self.held == self.word.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_is_found_and_removed_however_the_output_is_cut() {
        for size in 1..12 {
            let (mut end, mut passed) = (End { word: "END".to_owned(), held: BytesMut::new() }, Vec::new());
            for piece in b"data, ENEND".chunks(size) {
                assert!(!end.is_reached());
                passed.extend(end.pass(piece));
            }
            assert!(end.is_reached() && passed == b"data, EN", "{size}");
        }
    }

    #[test]
    fn no_status_counts_as_success_or_quotes_the_command() {
        assert_eq!(failure(br#"{"status": "Success"}"#), (CLOSED.to_owned(), false));
        let exited =
            br#"{"message": "[mysql -psecret]", "details": {"causes": [{"reason": "ExitCode", "message": "2"}]}}"#;
        assert_eq!(failure(exited), ("it exited with code 2".to_owned(), true));
    }
}
