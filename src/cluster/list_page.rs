//! Reads one page of a list on a task of its own, and hands its objects over in batches.
//!
//! The API server sends a page a few kilobytes at a time. Waking another thread for each piece would cost as much as
//! parsing it, whereas a task runs on the thread that serves the connection.

use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::client::Body;
use serde::{Deserialize, de::IgnoredAny};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{ApiError, RawObject, ResourceType, list_parser::Splitter, retry::timed};

const BATCH_BYTES: usize = 256 << 10;

/// A list response, without the content of its items.
#[derive(Deserialize)]
pub(super) struct Envelope {
    pub metadata: ListMeta,
    pub items: Option<Vec<IgnoredAny>>,
}

pub(super) enum Part {
    Objects(Vec<RawObject>),
    /// With the size of the page's average object, if it had any.
    End(ListMeta, Option<usize>),
}

pub(super) struct Page {
    parts: mpsc::Receiver<Result<Part, ApiError>>,
    _reader: AbortOnDropHandle<()>,
}

impl Page {
    pub fn read(of: ResourceType, body: Body) -> Self {
        let (sender, parts) = mpsc::channel(1);
        let reader = tokio::spawn(async move {
            let end = read(&of, body, &sender).await;
            sender.send(end).await.ok();
        });
        Self { parts, _reader: AbortOnDropHandle::new(reader) }
    }

    pub async fn next(&mut self) -> Result<Part, ApiError> {
        self.parts.recv().await.unwrap_or_else(|| Err(cut_off()))
    }
}

async fn read(of: &ResourceType, mut body: Body, out: &mpsc::Sender<Result<Part, ApiError>>) -> Result<Part, ApiError> {
    let (mut splitter, mut batch) = (Splitter::default(), Vec::new());
    let (mut items, mut bytes, mut bytes_sent) = (0, 0, 0);
    loop {
        let frame = timed(async { body.frame().await.transpose() }).await?;
        splitter.push(frame.as_ref().and_then(|frame| frame.data_ref()).map_or(&[][..], |data| data));
        if frame.is_some() && !splitter.is_worth_splitting() {
            continue;
        }
        let objects = splitter.split(|bytes| RawObject::parse_first(of, bytes));
        for object in objects.map_err(|error| ApiError::unreadable(&error))? {
            (items, bytes) = (items + 1, bytes + object.json.len());
            batch.push(object);
        }
        if !batch.is_empty() && (frame.is_none() || bytes - bytes_sent >= BATCH_BYTES) {
            bytes_sent = bytes;
            out.send(Ok(Part::Objects(std::mem::take(&mut batch)))).await.map_err(|_| cut_off())?;
        }
        if frame.is_none() {
            let envelope: Envelope = serde_json::from_slice(splitter.envelope()).map_err(|_| cut_off())?;
            return Ok(Part::End(envelope.metadata, bytes.checked_div(items)));
        }
    }
}

fn cut_off() -> ApiError {
    ApiError::no_response("a list was cut off")
}
