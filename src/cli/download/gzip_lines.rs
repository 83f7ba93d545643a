//! Reads stored logs and results, which are gzip files of lines.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context as _, Result};
use flate2::read::MultiGzDecoder;

use crate::run::Record;

/// The lines of a gzip file. Bytes that are not UTF-8 are replaced, not refused.
pub(crate) fn lines(gzip: impl Read) -> impl Iterator<Item = Result<String>> {
    let lines = BufReader::new(MultiGzDecoder::new(gzip)).split(b'\n');
    lines.map(|line| Ok(String::from_utf8_lossy(&line.context("the stored file is damaged")?).into_owned()))
}

/// The records of a results file.
pub(crate) fn records(gzip: impl Read) -> impl Iterator<Item = Result<Record>> {
    lines(gzip).map(|line| serde_json::from_str(&line?).context("the results file is damaged"))
}
