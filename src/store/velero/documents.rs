//! What Velero keeps beside an archive, made from Ark's records.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::COPY_OF;
use crate::api::{self, Backup, labels};
use crate::archive::velero::{FORMAT_VERSION, ResourceList};

/// The fields of a Backup's spec that describe it truly to Velero. Those about volume data would not.
const SPEC_FIELDS: [&str; 15] = [
    "includedNamespaces",
    "excludedNamespaces",
    "includedResources",
    "excludedResources",
    "includeClusterResources",
    "includedClusterScopedResources",
    "excludedClusterScopedResources",
    "includedNamespaceScopedResources",
    "excludedNamespaceScopedResources",
    "labelSelector",
    "orLabelSelectors",
    "orderedResources",
    "storageLocation",
    "metadata",
    "ttl",
];
const STATUS_FIELDS: [&str; 6] = ["phase", "startTimestamp", "completionTimestamp", "errors", "progress", "hookStatus"];
const EMPTY_LISTS: [&str; 4] =
    ["volumesnapshots.json.gz", "podvolumebackups.json.gz", "itemoperations.json.gz", "volumeinfo.json.gz"];

/// The content of `velero-backup.json`.
pub(super) fn metadata(backup: &Backup, attempt: &str, more_warnings: usize, now: Timestamp) -> Result<Value> {
    let pick = |all: Value, fields: &[&str]| -> Value {
        fields.iter().filter_map(|field| Some((*field, all.get(field)?.clone()))).collect()
    };
    let ended = backup.status.clone().unwrap_or_default();
    let mut spec = pick(serde_json::to_value(&backup.spec)?, &SPEC_FIELDS);
    spec["snapshotVolumes"] = false.into();
    let mut status = pick(serde_json::to_value(&ended)?, &STATUS_FIELDS);
    (status["version"], status["formatVersion"]) = (1.into(), FORMAT_VERSION.into());
    status["warnings"] = (ended.run.warnings + more_warnings as u64).into();
    // Velero deletes a backup as soon as it sees it expired, and keeps one that has no expiration.
    let marked = |key| labels::is_set(backup.labels(), key) || labels::is_set(backup.annotations(), key);
    let expiration = ended.expiration.filter(|at| at.0 > now && !marked(labels::KEEP) && !marked(labels::RETAINED));
    if let Some(expiration) = expiration {
        status["expiration"] = json!(expiration);
    }

    let users = |map: &BTreeMap<String, String>| -> BTreeMap<_, _> {
        map.clone().into_iter().filter(|(key, _)| !key.starts_with(api::GROUP)).collect()
    };
    let (mut own_labels, mut annotations) = (users(backup.labels()), users(backup.annotations()));
    if let Some(schedule) = backup.labels().get(labels::SCHEDULE_NAME) {
        own_labels.insert(labels::velero_spelling(labels::SCHEDULE_NAME), schedule.clone());
    }
    annotations.insert(COPY_OF.to_owned(), attempt.to_owned());
    let metadata = json!({"name": backup.name_any(), "labels": own_labels, "annotations": annotations});
    Ok(json!({"apiVersion": "velero.io/v1", "kind": "Backup", "metadata": metadata, "spec": spec, "status": status}))
}

/// Names each volume whose data a backup saved, from its list of volumes.
pub(super) fn left_behind(volumes: Option<impl Read>) -> Result<Vec<String>> {
    let Some(volumes) = volumes else { return Ok(Vec::new()) };
    let volumes: Vec<Value> =
        serde_json::from_reader(BufReader::new(volumes)).context("the backup's list of volumes cannot be read")?;
    let name = |volume: &Value| {
        let text = |field: &str| volume[field].as_str().unwrap_or_default();
        match text("claim") {
            "" => format!("volume {} of pod {}/{}", text("volume"), text("namespace"), text("pod")),
            claim => format!("claim {}/{claim}", text("namespace")),
        }
    };
    let saved = volumes.iter().filter(|volume| volume["method"] != "notSaved" && volume["method"] != "unusable");
    Ok(saved.map(name).collect())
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
        files.push((suffix, gzip(&json!([]))?));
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
    outcome: String,
    resource: String,
    namespace: String,
    name: String,
    message: String,
}

impl Problems {
    fn read(results: impl Read) -> Result<Self> {
        let mut problems = Self::default();
        for line in serde_json::Deserializer::from_reader(BufReader::new(MultiGzDecoder::new(results))).into_iter() {
            let Line { outcome, resource, namespace, name, message } = line.context("the results file is damaged")?;
            let messages = match outcome.as_str() {
                "failed" | "error" => &mut problems.errors,
                "warning" => &mut problems.warnings,
                _ => continue,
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
    use super::*;

    fn converted(labels: Value, now: &str) -> Value {
        let backup = json!({
            "metadata": {"name": "b", "uid": "1", "labels": labels},
            "spec": {"includedNamespaces": ["shop"], "defaultVolumesToFsBackup": true, "consistency": "PointInTime"},
            "status": {"phase": "PartiallyFailed", "errors": 2, "attempt": "a1", "expiration": "2030-01-01T00:00:00Z"},
        });
        metadata(&serde_json::from_value(backup).unwrap(), "a1", 1, now.parse().unwrap()).unwrap()
    }

    #[test]
    fn the_copy_keeps_its_outcome_and_claims_no_volume_data() {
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
        assert_eq!(left, ["claim shop/data"]);
        let line = json!({"outcome": "failed", "resource": "pods", "namespace": "shop", "name": "db", "message": "no"});
        let files = side_files(&ResourceList::new(), Some(&gzip(&line).unwrap()[..]), &left).unwrap();
        let results: Value = serde_json::from_reader(MultiGzDecoder::new(&files[1].1[..])).unwrap();
        assert_eq!(results["errors"]["namespaces"], json!({"shop": ["pods/db: no"]}));
        assert!(results["warnings"]["velero"][0].as_str().unwrap().contains("claim shop/data"));
    }
}
