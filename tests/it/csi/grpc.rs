//! Just enough of a gRPC server for the kubelet and the sidecars.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tonic::Status;

use super::messages::PluginInfo;
use crate::support::runtime;

/// Takes a method's name and its request. It may block.
type Handler = dyn Fn(&str, Bytes) -> Result<Vec<u8>, Status> + Send + Sync;

/// Serves until the tests end.
pub fn serve(socket: &Path, handler: Arc<Handler>) {
    let listener = {
        let _runtime = runtime().enter();
        tokio::net::UnixListener::bind(socket).unwrap()
    };
    runtime().spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handler = handler.clone();
            let service = hyper::service::service_fn(move |request| respond(handler.clone(), request));
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
        }
    });
}

/// Tells the kubelet that watches the folder of `socket` about a driver.
pub fn announce(socket: &Path, info: PluginInfo) {
    let registry = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || registry.incoming().flatten().for_each(|stream| drop(register(stream, &info))));
}

/// Responds to every call on a connection with `info`, which suits both calls of a registration. It speaks HTTP/2 by
/// hand, because the kubelet sends the socket's path as the authority, which hyper refuses.
fn register(mut stream: UnixStream, info: &PluginInfo) -> io::Result<()> {
    let [data, headers, settings, ping] = [0, 1, 4, 6];
    let (end_stream, ack, end_headers) = (1, 1, 4);
    let mut output = stream.try_clone()?;
    let mut send = |kind: u8, flags: u8, id: &[u8], payload: &[u8]| {
        output.write_all(&[&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], id, payload].concat())
    };
    stream.read_exact(&mut [0; 24])?;
    send(settings, 0, &[0; 4], &[])?;
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        stream.read_exact(&mut payload)?;
        let (kind, flags, id) = (head[3], head[4], &head[5..]);
        if kind == data && flags & end_stream != 0 {
            send(headers, end_headers, id, b"\x88\0\x0ccontent-type\x10application/grpc")?;
            send(data, 0, id, &framed(&info.encode_to_vec()))?;
            send(headers, end_headers | end_stream, id, b"\0\x0bgrpc-status\x010")?;
        } else if [settings, ping].contains(&kind) && flags & ack == 0 {
            send(kind, ack, id, if kind == ping { &payload } else { &[] })?;
        }
    }
}

/// A gRPC message is a flag, its length and its bytes.
fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

async fn respond(
    handler: Arc<Handler>,
    request: http::Request<Incoming>,
) -> Result<http::Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, hyper::Error> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let message = request.into_body().collect().await?.to_bytes().slice(5..);
    let (mut frames, mut trailers) = (Vec::new(), http::HeaderMap::new());
    let status = match tokio::task::spawn_blocking(move || handler(&method, message)).await.unwrap() {
        Ok(response) => {
            frames.push(Ok(Frame::data(framed(&response).into())));
            Status::ok("")
        }
        Err(status) => status,
    };
    status.add_header(&mut trailers).unwrap();
    frames.push(Ok(Frame::trailers(trailers)));
    let body = StreamBody::new(futures::stream::iter(frames));
    Ok(http::Response::builder().header("content-type", "application/grpc").body(body).unwrap())
}
