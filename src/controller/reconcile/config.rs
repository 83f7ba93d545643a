//! The Config named `default`: its providers become the default locations, and its other fields override flags.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{self, labels};
use crate::controller::Options;
use crate::controller::context::{Context, refusal};
use crate::controller::object::{Kind, Object};
use crate::controller::view::View;
use crate::controller::world::World;
use crate::json::merge_patch;

const DEFAULT: &str = "default";

pub(in crate::controller) fn override_flags(flags: &Options, world: &World) -> Options {
    let mut options = flags.clone();
    let Some(View::Config(config)) = world.view(&Kind::Config.named(DEFAULT)) else { return options };
    // Go clients send 0s for a period that is not set.
    let set = |flag: &mut api::Duration, field: Option<api::Duration>| {
        *flag = field.filter(|period| !period.get().is_zero()).unwrap_or(*flag);
    };
    set(&mut options.backup_sync_period, config.backup_sync_period);
    set(&mut options.settings.restic_timeout, config.pod_volume_operation_timeout);
    set(&mut options.garbage_collection_frequency, config.gc_sync_period);
    if !config.resource_priorities.is_empty() {
        options.settings.restore_resource_priorities.clone_from(&config.resource_priorities);
    }
    options.restore_only |= config.restore_only_mode;
    options
}

pub(super) async fn reconcile(cx: &mut Context, object: &mut Object) -> Result<()> {
    let refused = if object.key.name == DEFAULT {
        provide_locations(cx, object).await?
    } else {
        vec!["only the Config named default is honoured".to_owned()]
    };
    let (accepted, message) = (refused.is_empty(), refused.join("; "));
    let before = object.meta.resource_version.clone();
    let record = |status: &mut api::ConfigStatus| {
        let reason = if accepted { "Accepted" } else { "Refused" };
        api::set_condition(&mut status.conditions, "Accepted", accepted, reason, &message);
    };
    cx.edit_status(object, record).await?;
    if !accepted && before != object.meta.resource_version {
        cx.event(&object.key, true, "Refused", &message);
    }
    Ok(())
}

/// Returns what is refused.
async fn provide_locations(cx: &mut Context, object: &Object) -> Result<Vec<String>> {
    let config = object.parse::<api::Config>()?.spec;
    let storage = &config.backup_storage_provider;
    let mut refused = Vec::new();
    if !storage.restic_location.is_empty() {
        refused.push(
            "backupStorageProvider.resticLocation is not supported: volume data goes into the backup bucket; remove it"
                .to_owned(),
        );
    }
    let has_storage = !storage.provider.name.is_empty() || !storage.bucket.is_empty();
    let other_default = cx.world.locations().any(|(name, location)| location.default && name != DEFAULT);
    let storage = has_storage.then(|| {
        let (bucket, prefix) = storage.bucket.trim_matches('/').split_once('/').unwrap_or((&storage.bucket, ""));
        let place = json!({"bucket": bucket, "prefix": prefix});
        let provider = &storage.provider;
        json!({"provider": provider.name, "config": provider.config, "objectStorage": place, "default": !other_default})
    });
    let volumes = config.persistent_volume_provider.filter(|provider| !provider.name.is_empty());
    let volumes = volumes.map(|provider| json!({"provider": provider.name, "config": provider.config}));
    for (kind, field, spec) in [
        (Kind::Location, "backupStorageProvider", storage),
        (Kind::SnapshotLocation, "persistentVolumeProvider", volumes),
    ] {
        let why = match provide(cx, object, kind, spec).await {
            Ok(true) => continue,
            Ok(false) => format!("a {kind} named default exists already; delete one of the two"),
            Err(error) => match refusal(&error) {
                Some((400 | 422, why)) => why.to_owned(),
                _ => return Err(error),
            },
        };
        refused.push(format!("{field} is not in force: {why}"));
    }
    Ok(refused)
}

/// Makes the location `default` follow the Config. Returns false if somebody else's has that name.
async fn provide(cx: &mut Context, config: &Object, kind: Kind, spec: Option<Value>) -> Result<bool> {
    let key = kind.named(DEFAULT);
    let is_ours = |location: &Object| location.label(labels::COMPONENT) == Some("config");
    let owners = json!([config.owner_reference()]);
    match (cx.fetch(&key).await?, spec) {
        (None, None) => {}
        (Some(location), spec) if !is_ours(&location) => return Ok(spec.is_none()),
        (Some(_), None) => cx.delete(&key).await?,
        (None, Some(spec)) => {
            let (resource, labels) = (kind.resource(), json!({labels::COMPONENT: "config"}));
            let metadata = json!({"name": DEFAULT, "labels": labels, "ownerReferences": owners});
            let location =
                json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec});
            cx.create(kind, location).await?;
        }
        (Some(mut location), Some(spec)) => {
            // Fields that a Config cannot express, such as encryption, stay as the operator set them.
            let mut wanted = location.json.clone();
            wanted["metadata"]["ownerReferences"] = owners;
            json_patch::merge(&mut wanted["spec"], &spec);
            wanted["spec"]["config"] = spec["config"].clone();
            if wanted != location.json {
                let patch = merge_patch(&location.json, &wanted);
                cx.update(&mut location, patch).await?;
            }
        }
    }
    Ok(true)
}
