//! The log and results of a Restore from a read-only location, which are kept in ConfigMaps that go with the Restore.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use crate::api::{self, Restore, labels};
use crate::cluster::Cluster;
use crate::run::{Outcome, Record};
use crate::threads::blocking;

const KEY: &str = "lines.gz";
/// A ConfigMap holds 1 MiB. The rest is for what the encoder has yet to write out when a file is cut.
const MAX_BYTES: usize = 768 << 10;
const CUT: &str = "the rest was too long to keep, since the location is read-only";

fn name(restore: &Restore, is_results: bool) -> String {
    format!("ark-restore-{}-{}", if is_results { "results" } else { "log" }, restore.uid().unwrap_or_default())
}

/// `log` and `results` are gzip files.
pub(super) async fn keep(cluster: &Cluster, restore: &Restore, log: &Path, results: &Path) -> Result<()> {
    let cut_log = format!("time={} level=warn msg={CUT:?}", api::now().0);
    let cut_results = Record { outcome: Outcome::Warning, message: CUT.to_owned(), ..Record::default() };
    for (is_results, path, ending) in [(false, log, cut_log), (true, results, serde_json::to_string(&cut_results)?)] {
        let path = path.to_owned();
        let bytes = blocking(move || fit(&path, &ending)).await?;
        let metadata = ObjectMeta {
            name: Some(name(restore, is_results)),
            labels: Some(labels::map([(labels::COMPONENT, "restore-log")])),
            owner_references: Some(Vec::from_iter(restore.owner_ref(&()))),
            ..ObjectMeta::default()
        };
        let binary_data = Some([(KEY.to_owned(), ByteString(bytes))].into());
        let config_map = ConfigMap { metadata, binary_data, immutable: Some(true), ..ConfigMap::default() };
        cluster.api::<ConfigMap>(&restore.namespace().unwrap_or_default()).get_or_create(&config_map).await?;
    }
    Ok(())
}

/// The gzip file, if the Restore `namespace/restore` has kept one.
pub(crate) async fn read(
    cluster: &Cluster,
    namespace: &str,
    restore: &str,
    is_results: bool,
) -> Result<Option<Vec<u8>>> {
    let Some(restore) = cluster.api::<Restore>(namespace).get(restore).await? else { return Ok(None) };
    let found = cluster.api::<ConfigMap>(namespace).get(&name(&restore, is_results)).await?;
    Ok(found.and_then(|config_map| config_map.binary_data?.remove(KEY)).map(|bytes| bytes.0))
}

/// The file's first lines, as many as fit, and then `ending` if those are not all.
fn fit(path: &Path, ending: &str) -> Result<Vec<u8>> {
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut kept = GzEncoder::new(Vec::new(), Compression::default());
    for line in BufReader::new(GzDecoder::new(file)).lines() {
        let line = line?;
        if kept.get_ref().len() + line.len() > MAX_BYTES {
            writeln!(kept, "{ending}")?;
            break;
        }
        writeln!(kept, "{line}")?;
    }
    Ok(kept.finish()?)
}

#[cfg(test)]
mod tests {
    use std::io::read_to_string;

    use super::*;

    #[test]
    fn a_long_file_is_cut_at_a_line_and_says_so() {
        for (count, is_cut) in [(10, false), (100_000, true)] {
            let text: String = (0..count).map(|_| format!("{:032x}\n", rand::random::<u128>())).collect();
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut encoder = GzEncoder::new(file.reopen().unwrap(), Compression::fast());
            encoder.write_all(text.as_bytes()).unwrap();
            encoder.finish().unwrap();
            let kept = fit(file.path(), "cut").unwrap();
            let lines = read_to_string(GzDecoder::new(&kept[..])).unwrap();
            assert!(kept.len() < 1 << 20 && text.starts_with(lines.trim_end_matches("cut\n")));
            assert_eq!((lines.ends_with("\ncut\n"), lines == text), (is_cut, !is_cut));
        }
    }
}
