//! The process's own log.

use serde::{Deserialize, Serialize};
use tracing_subscriber::{filter::LevelFilter, prelude::*};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Trace,
    Debug,
    #[default]
    Info,
    #[value(alias = "warning")]
    #[serde(alias = "warning")]
    Warn,
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Sends the process's log to stdout, and opens it with the version. Libraries are held at `warn` or quieter:
/// below that some log request bodies.
pub(super) fn start(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Trace => LevelFilter::TRACE,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
    };
    let targets = tracing_subscriber::filter::Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        // It prints whole bodies that it cannot decode, and every failure that Ark reports or retries itself.
        .with_target("kube_client", LevelFilter::OFF)
        // These repeat, with whole responses, the failures to get credentials that Ark reports.
        .with_target("aws_", LevelFilter::OFF)
        .with_target("ark", level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_ansi(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // Not `init`, which panics if the program has a subscriber already.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(targets));
    tracing::info!(version = crate::VERSION, commit = crate::COMMIT, "starting");
}
