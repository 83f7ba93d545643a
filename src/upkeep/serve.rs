//! Serves one stored file, as stored, at an unguessable path on the loopback address. In a pod, only a port-forward
//! reaches that.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use tokio::net::TcpListener;

use crate::store::StoredFile;

pub(super) struct Server {
    listener: TcpListener,
    path: String,
    file: StoredFile,
    size: u64,
}

impl Server {
    pub(super) async fn bind(file: StoredFile, size: u64) -> Result<Self> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on the loopback address")?;
        Ok(Self { listener, path: format!("/{:032x}", rand::random::<u128>()), file, size })
    }

    pub(super) fn url(&self) -> Result<String> {
        Ok(format!("http://{}{}", self.listener.local_addr()?, self.path))
    }

    pub(super) async fn run(self) -> Result<()> {
        let Self { listener, path, file, size } = self;
        let routes = axum::Router::new().route(&path, axum::routing::get(move || respond(file.clone(), size)));
        Ok(axum::serve(listener, routes).await?)
    }
}

async fn respond(file: StoredFile, size: u64) -> Response {
    match file.stream().await {
        Ok(bytes) => ([(header::CONTENT_LENGTH, size.to_string())], Body::from_stream(bytes)).into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
    }
}
