//! A stored file as a tenant gets it: checked, and decrypted as it is sent.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use sha2::{Digest, Sha256};

use crate::archive::Source;
use crate::store::StoredFile;
use crate::store::relay::LastUse;
use crate::threads::blocking;

const PIECE_BYTES: u64 = 256 << 10;

pub(super) const NO_IDENTITY: &str = "it is encrypted, and the cluster has no private key for it; the admin must set \
    one, with `ark backup-location set NAME --identity-secret SECRET=KEY`";

#[derive(Clone)]
pub(super) struct PlainFile {
    pub name: String,
    pub sha256: String,
    size: u64,
    source: Arc<Source>,
}

impl PlainFile {
    pub(super) async fn of_stored(file: &StoredFile) -> Result<Self> {
        let source = Source::from_file(file.spool(&std::env::temp_dir()).await?, file.keys())?;
        // The cause would advise a flag that is of no use to a tenant.
        source.reader().inspect_err(|error| tracing::warn!("{error:#}")).ok().context(NO_IDENTITY)?;
        Self::new(file.name().trim_end_matches(".age"), source).await
    }

    /// Reads all of it once, so that the client can tell a transfer that broke off by its length and hash.
    pub(super) async fn new(name: &str, source: Source) -> Result<Self> {
        let name = name.to_owned();
        blocking(move || {
            let (mut reader, mut hasher, mut size) = (source.reader()?, Sha256::new(), 0);
            while let Some(piece) = next_piece(&mut reader).with_context(|| format!("cannot read {name}"))? {
                hasher.update(&piece);
                size += piece.len() as u64;
            }
            Ok(Self { name, sha256: hex::encode(hasher.finalize()), size, source: Arc::new(source) })
        })
        .await
    }

    /// `used` hears of each piece that leaves.
    pub(super) fn respond(&self, used: Option<LastUse>) -> Response {
        let reader = match self.source.reader() {
            Ok(reader) => reader,
            Err(error) => return (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
        };
        let pieces = stream::try_unfold(reader, |mut reader: Box<dyn Read + Send>| {
            blocking(move || Ok(next_piece(&mut reader)?.map(|piece| (piece, reader))))
        });
        let pieces = pieces.inspect(move |_| used.iter().for_each(LastUse::note));
        ([(header::CONTENT_LENGTH, self.size.to_string())], Body::from_stream(pieces)).into_response()
    }
}

fn next_piece(reader: &mut impl Read) -> Result<Option<Bytes>> {
    let mut piece = Vec::new();
    reader.take(PIECE_BYTES).read_to_end(&mut piece)?;
    Ok((!piece.is_empty()).then(|| piece.into()))
}

/// A file that is held in memory, and is not encrypted.
pub(crate) fn in_memory(bytes: Bytes) -> Source {
    Source::new(bytes.len() as u64, None, move |offset, buffer| {
        bytes.get(offset as usize..).unwrap_or_default().read(buffer)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_is_sent_whole_with_its_length_and_hash() {
        let bytes = Bytes::from_iter((0..2 * PIECE_BYTES + 7).map(|at| (at % 251) as u8));
        let file = PlainFile::new("log.gz", in_memory(bytes.clone())).await.unwrap();
        assert_eq!(file.sha256, crate::archive::sha256(&bytes));
        let response = file.respond(None);
        assert_eq!(response.headers()[header::CONTENT_LENGTH], bytes.len().to_string().as_str());
        assert!(axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap() == bytes);
    }
}
