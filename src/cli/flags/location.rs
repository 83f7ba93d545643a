//! The values of `--config`, `--credential` and `--cacert`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::values::{self, Pairs};
use crate::api::SecretKey;

/// Sets the given keys, and removes those given as empty. `checksumAlgorithm` is kept, since empty is a choice there.
pub(crate) fn edit_config(config: &mut BTreeMap<String, String>, edits: &[Pairs]) {
    for (key, value) in Pairs::merge(edits.to_vec()) {
        if value.is_empty() && key != "checksumAlgorithm" {
            config.remove(&key);
        } else {
            config.insert(key, value);
        }
    }
}

pub(crate) fn secret_key(text: &str) -> Result<SecretKey, String> {
    match text.split_once('=') {
        Some((name, key)) if !key.is_empty() => Ok(SecretKey { name: values::name(name)?, key: key.to_owned() }),
        _ => Err("expected the name of a Secret and one of its keys, such as cloud-credentials=cloud".to_owned()),
    }
}

pub(crate) fn certificates(path: &Path) -> Result<String> {
    let text = crate::text::read(path).context("--cacert needs a PEM file")?;
    ensure!(!text.contains("PRIVATE KEY"), "--cacert {path:?} holds a private key, which a location would publish");
    ensure!(text.contains("-----BEGIN CERTIFICATE-----"), "--cacert {path:?} holds no PEM certificate");
    Ok(BASE64_STANDARD.encode(text))
}
