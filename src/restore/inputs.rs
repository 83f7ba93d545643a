//! What a Restore refers to: its backup, and its modifiers and mappings.
//!
//! The locations themselves are searched, so a new cluster can restore before its first sync.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::modifiers::{Changes, SETTINGS_LABEL};
use crate::api::{Backup, Phase, Restore, RestoreSpec, labels};
use crate::cluster::ApiError;
use crate::run::{Env, Locations, Tenancy};
use crate::store::{Store, StoredBackup, Verdict};
use crate::volume;

pub(crate) struct Source {
    pub(crate) store: Store,
    pub(crate) stored: StoredBackup,
    pub(crate) warnings: Vec<String>,
    /// It is a schedule's latest, in a location that holds none of its backups that a restore accepts.
    is_refused: bool,
}

pub(crate) enum Problem {
    /// The spec refers to something that is missing or wrong.
    Invalid(String),
    /// It could not be found out.
    Unreachable(anyhow::Error),
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        Self::Unreachable(error.into())
    }
}

fn invalid(error: anyhow::Error) -> Problem {
    Problem::Invalid(format!("{error:#}"))
}

pub(super) async fn in_store(env: &Env, store: Store, restore: &Restore) -> Result<Source, Problem> {
    let (spec, namespace) = (&restore.spec, restore.namespace().unwrap_or_default());
    // A run that is cancelled here ends as soon as it has started.
    env.cancel.run_until_cancelled(store.share_keys_with(&env.ark, &namespace)).await.transpose()?;
    choose(spec, Vec::from_iter(search(env, store, spec).await?), Vec::new())
}

pub(super) async fn in_locations(env: &Env, restore: &Restore, locations: &Locations) -> Result<Source, Problem> {
    let names = match named_location(env, restore).await? {
        Some(name) => {
            locations.usable(&name).map_err(|errors| Problem::Invalid(errors.join("; ")))?;
            vec![name]
        }
        None => match &env.tenant {
            Some(tenancy) => locations_of(env, tenancy, locations).await?,
            None => locations.storage.iter().map(ResourceExt::name_any).collect(),
        },
    };
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for name in names {
        match search_location(env, locations, &name, &restore.spec).await {
            Ok(source) => found.extend(source),
            Err(error) => failures.push(format!("cannot search location {name}: {error:#}")),
        }
    }
    choose(&restore.spec, found, failures)
}

/// The tenant's location, and those that hold its earlier backups. It hears nothing of the others.
async fn locations_of(env: &Env, tenancy: &Tenancy, locations: &Locations) -> Result<Vec<String>, Problem> {
    let backups = env.ark.api::<Backup>(&tenancy.tenant.namespace().unwrap_or_default());
    let mut own = backups.list(&format!("{}={}", labels::TENANT, tenancy.owner.namespace)).await?;
    own.retain(|backup| tenancy.has(backup) && locations.get(&backup.spec.storage_location).is_some());
    let mut names: BTreeSet<_> = own.into_iter().map(|backup| backup.spec.storage_location).collect();
    names.extend(tenancy.location(locations.default_name(&env.settings)).ok());
    Ok(Vec::from_iter(names))
}

/// To a tenant, another's backup is one that does not exist.
fn is_visible(env: &Env, backup: &Backup) -> bool {
    env.tenant.as_ref().is_none_or(|tenancy| tenancy.has(backup))
}

/// The location that the Restore's label, or else the Backup object, points at.
async fn named_location(env: &Env, restore: &Restore) -> Result<Option<String>, Problem> {
    let (chosen, name) = (restore.labels().get(labels::STORAGE_LOCATION), &restore.spec.backup_name);
    if chosen.is_some() || name.is_empty() {
        return Ok(chosen.cloned());
    }
    let backup = env.ark.api::<Backup>(&restore.namespace().unwrap_or_default()).get(name).await?;
    let backup = backup.filter(|backup| is_visible(env, backup));
    match backup.as_ref().map(Backup::phase) {
        Some(Phase::Completed | Phase::PartiallyFailed) => {
            Ok(backup.map(|backup| backup.spec.storage_location).filter(|name| !name.is_empty()))
        }
        Some(Phase::Deleting) => Err(Problem::Invalid(format!("backup {name} is being deleted"))),
        Some(phase @ Phase::InProgress) => {
            Err(Problem::Invalid(format!("backup {name} is still {phase}; wait for it to end")))
        }
        // The object may be a failed attempt to reuse the name of a good stored backup, or one that is being synced.
        _ => Ok(None),
    }
}

async fn search_location(env: &Env, locations: &Locations, name: &str, spec: &RestoreSpec) -> Result<Option<Source>> {
    let location = locations.usable(name).map_err(|errors| anyhow!(errors.join("; ")))?;
    search(env, Store::connect(&env.ark, location, &env.settings.store_options()).await?, spec).await
}

async fn search(env: &Env, store: Store, spec: &RestoreSpec) -> Result<Option<Source>> {
    if !spec.backup_name.is_empty() {
        let stored = store.find_backup(&spec.backup_name).await?.filter(|stored| is_visible(env, &stored.backup));
        return Ok(stored.map(|stored| Source { store, stored, warnings: Vec::new(), is_refused: false }));
    }
    let listing = store.list_backups().await?;
    let unreadable = listing.unreadable.iter().filter(|backup| backup.name.starts_with(&spec.schedule_name));
    let mut warnings: Vec<_> = unreadable
        .map(|backup| format!("backup {} may be later, but cannot be read: {}", backup.name, backup.cause))
        .collect();
    let damage = volume::damage::of_backups(&store, &listing).await?;
    let verdicts = if spec.allow_unsigned { Default::default() } else { store.verdicts(&listing).await? };
    let mut own = listing.backups;
    own.retain(|stored| is_visible(env, &stored.backup));
    own.retain(|stored| {
        stored.backup.phase() == Phase::Completed && is_of_schedule(&stored.backup, &spec.schedule_name)
    });
    own.sort_by_key(|stored| start(&stored.backup));
    let is_refused = |stored: &StoredBackup| verdicts.get(&stored.backup.name_any()).is_none_or(Verdict::is_refused);
    // If all are refused, the restore says why the latest is.
    if !spec.allow_unsigned
        && let Some(latest) = own.iter().rposition(|stored| !is_refused(stored))
    {
        let later = own[latest + 1..].iter().map(|stored| stored.backup.name_any());
        warnings.extend(later.map(|name| format!("backup {name} is later, but was passed over as it is not trusted")));
        own.retain(|stored| !is_refused(stored));
    }
    // If all are damaged, the latest still gives back what is whole.
    let good = own.iter().rposition(|stored| !damage.contains_key(&stored.backup.name_any()));
    for later in own.drain(good.map_or(own.len(), |index| index + 1)..) {
        warnings
            .push(format!("backup {} is later, but was passed over because it is damaged", later.backup.name_any()));
    }
    let is_refused = !spec.allow_unsigned && own.last().is_some_and(is_refused);
    Ok(own.pop().map(|stored| Source { store, stored, warnings, is_refused }))
}

fn is_of_schedule(backup: &Backup, schedule: &str) -> bool {
    let keys = [labels::SCHEDULE_NAME, "velero.io/schedule-name", "ark-schedule"];
    keys.iter().any(|key| backup.labels().get(*key) == Some(&labels::value(schedule)))
}

/// Times are whole seconds, and a schedule's names sort in time too.
fn start(backup: &Backup) -> (Option<jiff::Timestamp>, String) {
    let started = backup.status.as_ref().and_then(|status| status.run.start_timestamp.as_ref());
    (started.or(backup.metadata.creation_timestamp.as_ref()).map(|time| time.0), backup.name_any())
}

fn choose(spec: &RestoreSpec, found: Vec<Source>, failures: Vec<String>) -> Result<Source, Problem> {
    let name = &spec.backup_name;
    // Two locations on one bucket show the same backup twice, which is no ambiguity.
    if !name.is_empty() && found.windows(2).any(|pair| pair[0].stored.backup.uid() != pair[1].stored.backup.uid()) {
        let names: Vec<_> = found.iter().map(|source| source.store.name()).collect();
        let (names, label) = (names.join(", "), labels::STORAGE_LOCATION);
        return Err(Problem::Invalid(format!(
            "locations {names} each hold a backup {name}; choose one with the label {label}"
        )));
    }
    let Some(mut source) = found.into_iter().max_by_key(|source| (!source.is_refused, start(&source.stored.backup)))
    else {
        return Err(match (failures.is_empty(), name.is_empty()) {
            (false, _) => Problem::Unreachable(anyhow!(failures.join("; "))),
            (true, false) => {
                Problem::Invalid(format!("no location holds a backup {name}; `ark backup get` lists them"))
            }
            (true, true) => Problem::Invalid(format!(
                "schedule {} has no Completed backup; `ark backup get` lists them",
                spec.schedule_name
            )),
        });
    };
    let name = source.stored.backup.name_any();
    match source.stored.backup.phase() {
        Phase::Completed => {}
        Phase::PartiallyFailed => {
            source.warnings.push(format!("backup {name} is PartiallyFailed; `ark backup describe` says what it lacks"))
        }
        phase => return Err(Problem::Invalid(format!("backup {name} is {phase}, and cannot be restored"))),
    }
    source.warnings.extend(failures);
    Ok(source)
}

/// The modifiers that the Restore names, the mappings in its namespace, and whatever `files` hold.
///
/// A tenant's modifiers are in its own namespace. The admin's mappings hold for every restore.
pub(super) async fn changes(env: &Env, restore: &Restore, files: &[PathBuf]) -> Result<Changes, Problem> {
    let namespace = restore.namespace().unwrap_or_default();
    let config_maps = env.ark.api::<ConfigMap>(&namespace);
    let mut changes = Changes::default();
    if let Some(name) = restore.spec.resource_modifier.as_ref().map(|modifier| &modifier.name) {
        let (cluster, namespace) = match &env.tenant {
            Some(tenancy) => (&env.workloads, &tenancy.owner.namespace),
            None => (&env.ark, &namespace),
        };
        let found = cluster.api::<ConfigMap>(namespace).get(name).await?;
        let missing =
            || Problem::Invalid(format!("resourceModifier: there is no ConfigMap {name} in namespace {namespace}"));
        changes.add_modifiers(&found.ok_or_else(missing)?).map_err(invalid)?;
    }
    for selector in [SETTINGS_LABEL.to_owned(), labels::velero_spelling(SETTINGS_LABEL)] {
        let found = match config_maps.list(&selector).await {
            // In direct mode the user may have no rights in Ark's namespace, which need not even exist.
            Err(ApiError { code: 403, .. }) => continue,
            found => found.context("cannot look for mappings of storage classes and images")?,
        };
        found.iter().try_for_each(|config_map| changes.add_settings(config_map).map(drop)).map_err(invalid)?;
    }
    files.iter().try_for_each(|file| changes.add_file(file)).map_err(invalid)?;
    Ok(changes)
}
