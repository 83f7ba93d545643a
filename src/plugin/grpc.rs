//! gRPC to a plugin. Messages pass through already encoded, so that one copy of the client serves every method.

use std::task::{Context, Poll};

use anyhow::{Context as _, Result};
use bytes::{Buf, BufMut, Bytes};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Request, Status, Streaming};

use super::protocol;

pub(super) type Requests = BoxStream<'static, Vec<u8>>;
pub(super) type Responses = Streaming<Bytes>;

pub(super) fn single(request: &impl Message) -> Requests {
    stream::iter([request.encode_to_vec()]).boxed()
}

pub(super) fn decode<A: Message + Default>(response: Bytes) -> Result<A> {
    A::decode(response).context("its response cannot be read")
}

#[derive(Clone)]
pub(super) struct Channel(SendRequest<tonic::body::Body>);

impl Channel {
    pub(super) async fn over(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// On the wire, every kind of call is a stream each way.
    pub(super) async fn call(&self, path: &str, requests: Requests) -> Result<Responses, Status> {
        let path = path.parse().map_err(|_| Status::invalid_argument("the method's name is not valid"))?;
        let mut client = tonic::client::Grpc::with_origin(self.clone(), http::Uri::from_static("http://localhost"))
            .max_decoding_message_size(protocol::MAX_MESSAGE_BYTES);
        Ok(client.streaming(Request::new(requests), path, Encoded).await?.into_inner())
    }
}

impl tonic::codegen::Service<http::Request<tonic::body::Body>> for Channel {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let mut sender = self.0.clone();
        Box::pin(async move { sender.send_request(request).await })
    }
}

struct Encoded;

impl Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, frame: &mut EncodeBuf<'_>) -> Result<(), Status> {
        frame.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, frame: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(frame.copy_to_bytes(frame.remaining())))
    }
}
