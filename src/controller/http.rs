//! Serves `/metrics`, `/readyz` and `/healthz`.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::{StatusCode, header};
use axum::routing::get;

use super::health::Health;
use super::metrics::Metrics;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn serve(address: SocketAddr, metrics: Arc<Metrics>, health: Arc<Health>) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another --metrics-address"))?;
    let probe = |check: fn(&Health) -> Result<(), String>| {
        let health = health.clone();
        get(async move || match check(&health) {
            Ok(()) => (StatusCode::OK, "ok".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        })
    };
    let scrape = get(async move || match metrics.encode() {
        Ok(text) => Ok(([(header::CONTENT_TYPE, OPENMETRICS)], text)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    });
    let routes = axum::Router::new().route("/metrics", scrape);
    let routes = routes.route("/readyz", probe(Health::ready)).route("/healthz", probe(Health::live));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
