//! Serves one stored file, a location's, or a tenant's backups, at an unguessable path on the loopback address. In a
//! pod, only a port-forward reaches that.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::future::LocalBoxFuture;
use http::{StatusCode, header};
use tokio::net::TcpListener;

use super::download_browse;
use super::download_plain::PlainFile;
use super::download_tenant::Holdings;
use crate::store::relay::{self, LastUse};
use crate::store::{Store, StoredFile};

/// A client that was killed deletes no request, and the Job may hold a location's PVC.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Server<'a> {
    listener: TcpListener,
    path: String,
    routes: Router,
    /// Set if it ends once it is idle.
    used: Option<LastUse>,
    /// What the routes leave to this task.
    work: LocalBoxFuture<'a, ()>,
}

impl<'a> Server<'a> {
    pub(super) async fn of_file(file: StoredFile, size: u64) -> Result<Self> {
        let respond = axum::routing::get(move || respond(file.clone(), size));
        Self::bind(|path| Router::new().route(path, respond), None).await
    }

    pub(super) async fn of_location(store: &Store) -> Result<Self> {
        let used = LastUse::now();
        Self::bind(|path| relay::routes(store, path, &used), Some(used.clone())).await
    }

    pub(super) async fn of_plain_file(file: PlainFile) -> Result<Self> {
        let respond = axum::routing::get(move || std::future::ready(file.respond(None)));
        Self::bind(|path| Router::new().route(path, respond), None).await
    }

    pub(super) async fn of_tenant(holdings: Holdings<'a>) -> Result<Self> {
        let used = LastUse::now();
        let (route, work) = download_browse::route(holdings, used.clone());
        Ok(Self { work, ..Self::bind(|path| Router::new().route(path, route), Some(used)).await? })
    }

    async fn bind(routes: impl FnOnce(&str) -> Router, used: Option<LastUse>) -> Result<Self> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on the loopback address")?;
        let path = format!("/{:032x}", rand::random::<u128>());
        Ok(Self { listener, routes: routes(&path), path, used, work: Box::pin(std::future::pending::<()>()) })
    }

    pub(super) fn url(&self) -> Result<String> {
        Ok(format!("http://{}{}", self.listener.local_addr()?, self.path))
    }

    pub(super) async fn run(self) -> Result<()> {
        let Self { listener, routes, used, work, .. } = self;
        // A small response leaves in several writes, which must not wait for each other's acknowledgement.
        let serving = axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes).into_future();
        let Some(used) = used else { return Ok(serving.await?) };
        tokio::select! {
            served = serving => Ok(served?),
            () = work => Ok(()),
            () = used.until_idle_for(IDLE_LIMIT) => Ok(()),
        }
    }
}

async fn respond(file: StoredFile, size: u64) -> Response {
    match file.stream().await {
        Ok(bytes) => ([(header::CONTENT_LENGTH, size.to_string())], Body::from_stream(bytes)).into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
    }
}
