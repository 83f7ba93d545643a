//! The Config named `default`: its providers become the default locations. Its other fields override flags.

use anyhow::Result;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::events::EventType;
use serde::Serialize;

use crate::api::{self, BackupStorageLocation, Config, VolumeSnapshotLocation, labels};
use crate::cluster::ApiError;
use crate::controller::context::Context;
use crate::controller::metadata::Metadata;
use crate::controller::options::CONFIG_NAME;
use crate::controller::summary::Summarize;

/// The component label of a location that a Config provides.
const COMPONENT: &str = "config";

pub(super) async fn reconcile(cx: &mut Context, config: &mut Config) -> Result<()> {
    let refused = if config.name_any() == CONFIG_NAME {
        provide_locations(cx, config).await?
    } else {
        vec!["only the Config named default is honoured".to_owned()]
    };
    let (accepted, message) = (refused.is_empty(), refused.join("; "));
    let before = config.resource_version();
    let record = |config: &mut Config| {
        let reason = if accepted { "Accepted" } else { "Refused" };
        api::set_condition(
            &mut config.status.get_or_insert_default().conditions,
            "Accepted",
            accepted,
            reason,
            &message,
        );
    };
    cx.update_status(config, record).await?;
    if !accepted && before != config.resource_version() {
        cx.event(&config.key(), EventType::Warning, "Refused", &message);
    }
    Ok(())
}

/// Returns what is refused.
async fn provide_locations(cx: &mut Context, config: &Config) -> Result<Vec<String>> {
    let storage = &config.spec.backup_storage_provider;
    let mut refused = Vec::new();
    if !storage.restic_location.is_empty() {
        refused.push(
            "backupStorageProvider.resticLocation is not supported: volume data goes into the backup bucket; remove it"
                .to_owned(),
        );
    }
    let has_storage = !storage.provider.name.is_empty() || !storage.bucket.is_empty();
    let other_default = cx.cache.locations().any(|(name, location)| location.default && name != CONFIG_NAME);
    // Fields that a Config cannot express, such as encryption, stay as the operator set them.
    let edit = has_storage.then_some(|BackupStorageLocation { spec, .. }: &mut _| {
        let (bucket, prefix) = storage.bucket.trim_matches('/').split_once('/').unwrap_or((&storage.bucket, ""));
        (spec.object_storage.bucket, spec.object_storage.prefix) = (bucket.to_owned(), prefix.to_owned());
        (spec.provider, spec.config) = (storage.provider.name.clone(), storage.provider.config.clone());
        spec.default = !other_default;
    });
    let why = provide(cx, config, BackupStorageLocation::new(CONFIG_NAME, Default::default()), edit).await?;
    refused.extend(why.map(|why| format!("backupStorageProvider is not in force: {why}")));

    let provider = config.spec.persistent_volume_provider.clone().filter(|provider| !provider.name.is_empty());
    let edit = provider.map(|provider| {
        |VolumeSnapshotLocation { spec, .. }: &mut _| (spec.provider, spec.config) = (provider.name, provider.config)
    });
    let why = provide(cx, config, VolumeSnapshotLocation::new(CONFIG_NAME, Default::default()), edit).await?;
    refused.extend(why.map(|why| format!("persistentVolumeProvider is not in force: {why}")));
    Ok(refused)
}

/// Applies `edit` to the location `default`, or creates that from `blank`. With no edit, it deletes the location.
/// Returns the reason if that is refused.
async fn provide<K: Summarize + Serialize>(
    cx: &mut Context,
    config: &Config,
    mut blank: K,
    edit: Option<impl FnOnce(&mut K)>,
) -> Result<Option<String>> {
    let edit = edit.map(|edit| {
        |location: &mut K| {
            location.labels_mut().insert(labels::COMPONENT.to_owned(), COMPONENT.to_owned());
            *location.owner_references_mut() = vec![config.key().owner_reference(&config.uid().unwrap_or_default())];
            edit(location);
        }
    });
    let written = match (cx.read::<DeserializeGuard<K>>(CONFIG_NAME).await?, edit) {
        (None, None) => Ok(()),
        (Some(location), edit) if location.label(labels::COMPONENT) != Some(COMPONENT) => {
            return Ok(edit.map(|_| format!("a {} named default exists already; delete one of the two", K::KIND)));
        }
        (Some(_), None) => cx.delete::<K>(CONFIG_NAME).await,
        (None, Some(edit)) => {
            edit(&mut blank);
            cx.create(&blank).await.map(drop)
        }
        (Some(DeserializeGuard(Ok(mut location))), Some(edit)) => cx.update(&mut location, edit).await,
        (Some(DeserializeGuard(Err(malformed))), Some(_)) => {
            return Ok(Some(format!("the {} named default is malformed; delete it: {malformed}", K::KIND)));
        }
    };
    match written {
        Ok(()) => Ok(None),
        Err(ApiError { code: 400 | 422, message, .. }) => Ok(Some(message)),
        Err(error) => Err(error.into()),
    }
}
