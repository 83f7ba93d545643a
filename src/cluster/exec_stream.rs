//! A command in a container whose input and output carry bulk data, for threads that may block.
//!
//! kube's own `exec` passes all data through pipes of 1 KiB. This speaks the protocol itself: each WebSocket message
//! starts with the number of its channel.

use std::io::{self, BufWriter, Read, Write};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::{Sink, SinkExt, Stream, StreamExt};
use kube::api::AttachParams;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::sync::CancellationToken;

use super::{ApiError, Cluster, retry::retry};

pub(super) const STDIN: u8 = 0;
pub(super) const STDOUT: u8 = 1;
pub(super) const STATUS: u8 = 3;
pub(super) const MESSAGE_BYTES: usize = 128 << 10;
/// The kubelet sends 32 KiB at a time.
const QUEUED_OUTPUT: usize = 64;
const QUEUED_INPUT: usize = 4;
/// Load balancers cut a connection that is silent for a minute.
pub(super) const PING: Duration = Duration::from_secs(20);
/// With no data and no response to a ping for this long, the connection counts as broken.
const SILENCE: Duration = Duration::from_secs(600);

pub(crate) struct Input(mpsc::Sender<Bytes>, Handle);

pub(crate) struct Output {
    messages: mpsc::Receiver<io::Result<Bytes>>,
    current: Bytes,
    runtime: Handle,
}

impl Cluster {
    /// `pod` is a namespace and a name. The connection closes when the output is dropped, or `stop` fires.
    pub async fn exec_stream(
        &self,
        pod: (&str, &str),
        container: &str,
        command: &[String],
        stop: CancellationToken,
    ) -> Result<(BufWriter<Input>, Output), ApiError> {
        let params = AttachParams::default().container(container).stdin(true).stdout(true).stderr(false);
        let (sink, stream) = self.connect_exec(pod, command, &params).await?.into_stream().split();
        let ((to_send, unsent), (received, messages)) = (mpsc::channel(QUEUED_INPUT), mpsc::channel(QUEUED_OUTPUT));
        tokio::spawn(async move {
            tokio::select! {
                () = receive(stream, &received) => {}
                () = send(sink, unsent) => {}
                () = received.closed() => {}
                () = stop.cancelled() => {}
            }
        });
        let (input, runtime) = (Input(to_send, Handle::current()), Handle::current());
        Ok((BufWriter::with_capacity(MESSAGE_BYTES, input), Output { messages, current: Bytes::new(), runtime }))
    }

    pub(super) async fn connect_exec(
        &self,
        (namespace, name): (&str, &str),
        command: &[String],
        params: &AttachParams,
    ) -> Result<kube::client::Connection, ApiError> {
        let pods = kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        let connect = || async {
            self.client.connect(pods.exec(name, command, params).map_err(kube::Error::BuildRequest)?).await
        };
        retry(connect).await
    }
}

async fn send(mut sink: impl Sink<Message> + Unpin, mut unsent: mpsc::Receiver<Bytes>) {
    loop {
        let message = match tokio::time::timeout(PING, unsent.recv()).await {
            Ok(Some(bytes)) => Message::Binary(bytes),
            Ok(None) => return,
            Err(_) => Message::Ping(Bytes::new()),
        };
        if sink.send(message).await.is_err() {
            return;
        }
    }
}

async fn receive(
    mut stream: impl Stream<Item = Result<Message, Error>> + Unpin,
    received: &mpsc::Sender<io::Result<Bytes>>,
) {
    let failure = loop {
        match tokio::time::timeout(SILENCE, stream.next()).await {
            Ok(Some(Ok(Message::Binary(bytes)))) => match &bytes[..] {
                [STDOUT, _, ..] => drop(received.send(Ok(bytes.slice(1..))).await),
                [STATUS, status @ ..] if !status.is_empty() => {
                    let status: serde_json::Value = serde_json::from_slice(status).unwrap_or_default();
                    break status["message"].as_str().unwrap_or("the command ended early").to_owned();
                }
                _ => {}
            },
            Ok(Some(Ok(_))) => {}
            Ok(Some(Err(error))) => break error.to_string(),
            Ok(None) => break "the connection was closed".to_owned(),
            Err(_) => break format!("nothing arrived for {} minutes", SILENCE.as_secs() / 60),
        }
    };
    received.send(Err(io::Error::other(failure))).await.ok();
}

impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(MESSAGE_BYTES)];
        let sent = self.1.block_on(self.0.send([&[STDIN], part].concat().into()));
        sent.map(|()| part.len()).map_err(|_| io::Error::other("the connection was closed"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.runtime.block_on(self.messages.recv()).transpose()?.unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}
