//! Whether backups have somewhere to go.
//!
//! The server checks each location afresh. Its Job has the cluster's keys and network, which this machine may lack.

use anyhow::Result;
use kube::ResourceExt;

use super::finding::Finding;
use super::installation::Installation;
use crate::api::{
    BackupStorageLocation, BackupStorageLocationSpec, BackupStorageLocationStatus, Duration, LocationPhase,
};
use crate::cli::context::Context;
use crate::cli::objects::{Objects, locations};
use crate::run::Locations;

pub(super) async fn check(cx: &Context, installation: Option<&Installation>, limit: Duration) -> Result<Vec<Finding>> {
    let objects = Objects::<BackupStorageLocation>::new(cx).await?;
    let all = Locations { storage: objects.list().await?, snapshot: Vec::new() };
    if all.storage.is_empty() {
        return Ok(vec![Finding::failed("there is none", format!("run {}", cx.advice("backup-location create")))]);
    }
    let server_period = installation.and_then(|found| found.sync_period);
    let checks = all.storage.iter().map(|location| check_one(cx, &objects, location, server_period, limit));
    let mut findings = futures::future::join_all(checks).await;
    let settings = installation.map(|found| found.settings.clone()).unwrap_or_default();
    let choose = format!("run {}", cx.advice("backup-location set NAME --default"));
    findings.extend(match all.default_name(&settings).map(|name| all.get(&name)) {
        Err(_) => Some(Finding::failed("several are marked as the default", choose)),
        Ok(None) => Some(Finding::warning("none is the default, so each backup must name one", choose)),
        Ok(Some(default)) if default.spec.is_read_only() => {
            let words = format!("backup-location set {} {}", default.name_any(), default.spec.flag_to_write());
            let fix = format!("unless you are recovering from it, run {}", cx.advice(&words));
            Some(Finding::warning("the default is read-only, so it takes no backups", fix))
        }
        Ok(Some(_)) => None,
    });
    Ok(findings)
}

async fn check_one(
    cx: &Context,
    objects: &Objects<BackupStorageLocation>,
    location: &BackupStorageLocation,
    server_period: Option<Duration>,
    limit: Duration,
) -> Finding {
    let (name, spec) = (location.name_any(), &location.spec);
    // A sync would mirror the backups of a location whose owner has turned that off, and they could then expire.
    let (status, when) = if spec.backup_sync_period.or(server_period).is_some_and(|period| period.get().is_zero()) {
        (Ok(location.status.clone().unwrap_or_default()), " when last checked (its sync is off)")
    } else {
        (locations::recheck(objects, location, limit).await, "")
    };
    match status {
        Err(error) => Finding::failed(
            format!("{name} was not checked: {error:#}"),
            format!("see {}, or raise --timeout", cx.kubectl("get jobs,pods")),
        ),
        Ok(BackupStorageLocationStatus { phase: LocationPhase::Available, message, .. }) if message.is_empty() => {
            Finding::ok(format!("{name} is Available{when}{}", encryption(spec)))
        }
        Ok(BackupStorageLocationStatus { phase: LocationPhase::Available, message, .. }) => Finding::warning(
            format!("{name} is Available{when}, but: {message}"),
            format!("fix or delete what it names, then run {}", cx.advice(&format!("backup-location sync {name}"))),
        ),
        Ok(status) => {
            let secret = spec.credential.as_ref().map_or("cloud-credentials", |secret| &secret.name);
            let set = cx.advice(&format!("backup-location set {name}"));
            Finding::failed(
                format!("{name} is {}{when}: {}", status.phase, status.message),
                format!("fix the bucket, the keys in the Secret {secret}, or the settings with {set}"),
            )
        }
    }
}

fn encryption(spec: &BackupStorageLocationSpec) -> &'static str {
    match spec.encryption.as_ref().filter(|encryption| !encryption.disabled) {
        None => ", and not encrypted",
        Some(keys) if keys.identity.is_none() => ", and encrypted; to restore or verify, set its --identity-secret",
        Some(_) => ", and encrypted",
    }
}
