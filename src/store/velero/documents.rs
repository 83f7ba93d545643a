//! What Velero keeps beside an archive, made from Ark's records.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::layout::COPY_OF;
use crate::api::{self, Backup, BackupSpec, BackupStatus, RunStatus, labels};
use crate::archive::velero_writer::{FORMAT_VERSION, ResourceList};

const EMPTY_LISTS: [&str; 4] =
    ["volumesnapshots.json.gz", "podvolumebackups.json.gz", "itemoperations.json.gz", "volumeinfo.json.gz"];

/// The content of `velero-backup.json`. Ark's spec and status spell these fields as Velero's do.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VeleroBackup {
    api_version: &'static str,
    kind: &'static str,
    metadata: ObjectMeta,
    spec: BackupSpec,
    status: VeleroStatus,
}

#[derive(Serialize)]
struct VeleroStatus {
    #[serde(flatten)]
    shared: BackupStatus,
    /// Written even if there are none.
    warnings: u64,
}

/// The fields that describe a backup truly to Velero. Those about volume data would not.
fn spec(spec: BackupSpec) -> BackupSpec {
    BackupSpec {
        included_namespaces: spec.included_namespaces,
        excluded_namespaces: spec.excluded_namespaces,
        included_resources: spec.included_resources,
        excluded_resources: spec.excluded_resources,
        include_cluster_resources: spec.include_cluster_resources,
        included_cluster_scoped_resources: spec.included_cluster_scoped_resources,
        excluded_cluster_scoped_resources: spec.excluded_cluster_scoped_resources,
        included_namespace_scoped_resources: spec.included_namespace_scoped_resources,
        excluded_namespace_scoped_resources: spec.excluded_namespace_scoped_resources,
        label_selector: spec.label_selector,
        or_label_selectors: spec.or_label_selectors,
        ordered_resources: spec.ordered_resources,
        storage_location: spec.storage_location,
        metadata: spec.metadata,
        ttl: spec.ttl,
        snapshot_volumes: Some(false),
        ..BackupSpec::default()
    }
}

fn status(backup: &Backup, more_warnings: usize, now: Timestamp) -> VeleroStatus {
    let BackupStatus { run, expiration, .. } = backup.status.clone().unwrap_or_default();
    let RunStatus { phase, start_timestamp, completion_timestamp, errors, warnings, progress, hook_status, .. } = run;
    // Velero deletes a backup as soon as it sees it expired, and keeps one that has no expiration.
    let marked = |key| labels::is_set(backup.labels(), key) || labels::is_set(backup.annotations(), key);
    let shared = BackupStatus {
        run: RunStatus {
            phase,
            start_timestamp,
            completion_timestamp,
            errors,
            progress,
            hook_status,
            ..RunStatus::default()
        },
        version: 1,
        format_version: FORMAT_VERSION.to_owned(),
        expiration: expiration.filter(|at| at.0 > now && !marked(labels::KEEP) && !marked(labels::RETAINED)),
        ..BackupStatus::default()
    };
    VeleroStatus { shared, warnings: warnings + more_warnings as u64 }
}

pub(super) fn metadata(backup: &Backup, attempt: &str, more_warnings: usize, now: Timestamp) -> VeleroBackup {
    let users = |map: &BTreeMap<String, String>| -> BTreeMap<_, _> {
        map.clone().into_iter().filter(|(key, _)| !key.starts_with(api::GROUP)).collect()
    };
    let (mut own_labels, mut annotations) = (users(backup.labels()), users(backup.annotations()));
    if let Some(schedule) = backup.labels().get(labels::SCHEDULE_NAME) {
        own_labels.insert(labels::velero_spelling(labels::SCHEDULE_NAME), schedule.clone());
    }
    annotations.insert(COPY_OF.to_owned(), attempt.to_owned());
    let (name, labels, annotations) = (Some(backup.name_any()), Some(own_labels), Some(annotations));
    VeleroBackup {
        api_version: "velero.io/v1",
        kind: "Backup",
        metadata: ObjectMeta { name, labels, annotations, ..ObjectMeta::default() },
        spec: spec(backup.spec.clone()),
        status: status(backup, more_warnings, now),
    }
}

/// An entry in a backup's list of volumes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    namespace: String,
    #[serde(rename = "claim")]
    pvc: String,
    pod: String,
    volume: String,
    dump: String,
    method: Method,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Method {
    NotSaved,
    Unusable,
    #[default]
    #[serde(other)]
    Saved,
}

/// Names each volume whose data a backup saved, from its list of volumes.
pub(super) fn left_behind(volumes: Option<impl Read>) -> Result<Vec<String>> {
    let Some(volumes) = volumes else { return Ok(Vec::new()) };
    let volumes: Vec<Volume> =
        serde_json::from_reader(BufReader::new(volumes)).context("the backup's list of volumes cannot be read")?;
    let name = |Volume { namespace, pvc, pod, volume, dump, .. }| match pvc.is_empty() {
        true if !dump.is_empty() => format!("the dump of pod {namespace}/{pod}"),
        true => format!("volume {volume} of pod {namespace}/{pod}"),
        false => format!("PVC {namespace}/{pvc}"),
    };
    Ok(volumes.into_iter().filter(|volume| volume.method == Method::Saved).map(name).collect())
}

/// Each file with the ending of its name.
pub(super) fn side_files(
    list: &ResourceList,
    results: Option<impl Read>,
    left_behind: &[String],
) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut problems = results.map(Problems::read).transpose()?.unwrap_or_default();
    let remark = |volume| format!("the data of {volume} is not in this copy; only Ark can restore it");
    problems.warnings.velero.extend(left_behind.iter().map(remark));
    let mut files = vec![("resource-list.json.gz", gzip(list)?), ("results.gz", gzip(&problems)?)];
    for suffix in EMPTY_LISTS {
        files.push((suffix, gzip(&[(); 0])?));
    }
    Ok(files)
}

fn gzip(document: &impl Serialize) -> Result<Vec<u8>> {
    let mut output = GzEncoder::new(Vec::new(), Compression::default());
    std::io::Write::write_all(&mut output, &serde_json::to_vec(document)?)?;
    Ok(output.finish()?)
}

#[derive(Default, Serialize)]
struct Problems {
    errors: Messages,
    warnings: Messages,
}

#[derive(Default, Serialize)]
struct Messages {
    velero: Vec<String>,
    cluster: Vec<String>,
    namespaces: BTreeMap<String, Vec<String>>,
}

/// A line of Ark's results file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    outcome: Severity,
    resource: String,
    namespace: String,
    name: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    #[serde(alias = "failed")]
    Error,
    Warning,
    #[default]
    #[serde(other)]
    None,
}

impl Problems {
    fn read(results: impl Read) -> Result<Self> {
        let mut problems = Self::default();
        for line in serde_json::Deserializer::from_reader(BufReader::new(MultiGzDecoder::new(results))).into_iter() {
            let Line { outcome, resource, namespace, name, message } = line.context("the results file is damaged")?;
            let messages = match outcome {
                Severity::Error => &mut problems.errors,
                Severity::Warning => &mut problems.warnings,
                Severity::None => continue,
            };
            match (resource.is_empty(), namespace.is_empty()) {
                (true, _) => messages.velero.push(message),
                (_, true) => messages.cluster.push(format!("{resource}/{name}: {message}")),
                _ => messages.namespaces.entry(namespace).or_default().push(format!("{resource}/{name}: {message}")),
            }
        }
        Ok(problems)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn converted(labels: Value, now: &str) -> Value {
        let backup = json!({
            "metadata": {"name": "b", "uid": "1", "labels": labels},
            "spec": {"includedNamespaces": ["shop"], "defaultVolumesToFsBackup": true, "consistency": "PointInTime"},
            "status": {"phase": "PartiallyFailed", "errors": 2, "attempt": "a1", "expiration": "2030-01-01T00:00:00Z"},
        });
        json!(metadata(&serde_json::from_value(backup).unwrap(), "a1", 1, now.parse().unwrap()))
    }

    #[test]
    fn the_copy_keeps_its_outcome_and_lists_no_volume_data() {
        let copy = converted(json!({labels::SCHEDULE_NAME: "daily", "team": "a"}), "2029-01-01T00:00:00Z");
        assert_eq!(copy["spec"], json!({"includedNamespaces": ["shop"], "snapshotVolumes": false}));
        assert_eq!(copy["metadata"]["labels"], json!({"velero.io/schedule-name": "daily", "team": "a"}));
        let status = json!({
            "phase": "PartiallyFailed", "errors": 2, "warnings": 1, "version": 1, "formatVersion": "1.1.0",
            "expiration": "2030-01-01T00:00:00Z",
        });
        assert_eq!(copy["status"], status);
    }

    #[test]
    fn velero_is_not_told_to_expire_what_ark_has_kept() {
        assert!(converted(json!({labels::KEEP: "true"}), "2029-01-01T00:00:00Z")["status"]["expiration"].is_null());
        assert!(converted(json!({}), "2031-01-01T00:00:00Z")["status"]["expiration"].is_null());
    }

    #[test]
    fn errors_and_volumes_left_behind_reach_veleros_results() {
        let volumes = json!([
            {"namespace": "shop", "claim": "data", "method": "files"},
            {"namespace": "shop", "claim": "logs", "method": "notSaved"},
        ]);
        let left = left_behind(Some(volumes.to_string().as_bytes())).unwrap();
        assert_eq!(left, ["PVC shop/data"]);
        let line = json!({"outcome": "failed", "resource": "pods", "namespace": "shop", "name": "db", "message": "no"});
        let files = side_files(&ResourceList::new(), Some(&gzip(&line).unwrap()[..]), &left).unwrap();
        let results: Value = serde_json::from_reader(MultiGzDecoder::new(&files[1].1[..])).unwrap();
        assert_eq!(results["errors"]["namespaces"], json!({"shop": ["pods/db: no"]}));
        assert!(results["warnings"]["velero"][0].as_str().unwrap().contains("PVC shop/data"));
    }
}
