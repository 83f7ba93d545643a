//! Ark never replays itself: what it makes for its own work is neither saved nor restored.

use std::collections::BTreeMap;

use crate::{
    api::{self, labels},
    archive::ItemKey,
};

/// Restoring one of these would run it again, or describe work that is long over.
const WORK_KINDS: [&str; 9] = [
    "backups",
    "restores",
    "restoretests",
    "deletebackuprequests",
    "downloadrequests",
    "podvolumebackups",
    "podvolumerestores",
    "backuprepositories",
    "resticrepositories",
];

/// Key Secrets that people and early releases create without Ark's label.
const KEY_SECRETS: [&str; 3] = ["cloud-credentials", "ark-repo-credentials", "ark-restic-credentials"];

/// Whether `plural.group` is one of Ark's run, request or repository kinds.
pub(crate) fn is_arks_own_type(resource: &str) -> bool {
    resource.split_once('.').is_some_and(|(plural, group)| group == api::GROUP && WORK_KINDS.contains(&plural))
}

pub(crate) fn is_arks_own(key: &ItemKey, labels: &BTreeMap<String, String>, ark_namespace: &str) -> bool {
    let key_secret = key.resource == "secrets"
        && [ark_namespace, api::DEFAULT_NAMESPACE].contains(&&*key.namespace)
        && KEY_SECRETS.contains(&&*key.name);
    key_secret || labels.contains_key(labels::COMPONENT) || is_arks_own_type(&key.resource)
}
