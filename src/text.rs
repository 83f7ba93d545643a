//! Text files, as editors and shells save them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;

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
pub(crate) fn of_config_map(config_map: &ConfigMap) -> Result<Vec<(&str, String)>> {
    let plain = config_map.data.iter().flatten().map(|(key, text)| (key, text.as_bytes()));
    let binary = config_map.binary_data.iter().flatten().map(|(key, bytes)| (key, &bytes.0[..]));
    plain.chain(binary).map(|(key, bytes)| Ok((&**key, decode(bytes).with_context(|| format!("key {key}"))?))).collect()
}
