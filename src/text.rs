//! Text files, as editors and shells save them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// UTF-8, with or without a byte order mark, or the UTF-16 that PowerShell's `>` writes. Lines end in `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "it is not text; save it as UTF-8");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(crate) fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let text = std::fs::read(path).map_err(anyhow::Error::from).and_then(|bytes| decode(&bytes));
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// A ConfigMap's values as text, by key. `kubectl` puts a file that is not UTF-8 under `binaryData`.
pub(crate) fn of_config_map(config_map: &Value) -> Result<Vec<(&str, String)>> {
    let entries = |field: &str| config_map[field].as_object().into_iter().flatten();
    let plain = entries("data").map(|(key, value)| (key, Ok(value.as_str().unwrap_or_default().as_bytes().to_vec())));
    let binary =
        entries("binaryData").map(|(key, value)| (key, BASE64_STANDARD.decode(value.as_str().unwrap_or_default())));
    let text = |bytes: Result<Vec<u8>, base64::DecodeError>| decode(&bytes?);
    plain.chain(binary).map(|(key, bytes)| Ok((&**key, text(bytes).with_context(|| format!("key {key}"))?))).collect()
}
