//! Hands schedules from Velero to Ark, and back.
//!
//! The program that takes over is started before the other is paused, so no moment is without a schedule. A mark on
//! Velero's Schedule says that a migration paused it: only those are ever resumed.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::plan::Plan;
use super::survey::{Kind, Survey, VELERO};
use crate::api::Schedule;
use crate::cluster::{Api, Cluster};
use crate::json;

/// Annotation on a Schedule of Velero's: the namespace of the Ark that took it over.
const SWITCHED_TO: &str = "ark.heptio.com/switched-to";

#[derive(Debug, PartialEq)]
pub(crate) struct Handover {
    pub schedule: String,
    /// The location that Ark's schedule writes to.
    pub location: String,
}

/// The schedules that run in Velero and that Ark has a copy of.
pub(crate) fn pending(velero: &Survey, plan: &Plan) -> Vec<Handover> {
    let runs = |name: &str| velero.find(Kind::Schedule, name).is_some_and(|source| !is_paused(source));
    let handovers = plan
        .schedules()
        .filter(|(step, _)| runs(&step.source))
        .map(|(step, copy)| Handover { schedule: step.name.clone(), location: copy.spec.template.storage_location });
    handovers.collect()
}

/// The schedules that were handed to the Ark in namespace `ark`.
pub(crate) fn switched<'a>(velero: &'a Survey, ark: &str) -> Vec<&'a str> {
    let schedules = velero.all(Kind::Schedule).iter();
    let switched = schedules.filter(|schedule| schedule.annotations().get(SWITCHED_TO).is_some_and(|to| to == ark));
    switched.filter_map(|schedule| schedule.metadata.name.as_deref()).collect()
}

pub(crate) async fn to_ark(cluster: &Cluster, velero: &str, ark: &str, name: &str) -> Result<()> {
    cluster.api::<Schedule>(ark).update(name, |schedule| schedule.spec.paused = false).await?;
    let pause = |schedule: &mut DynamicObject| {
        schedule.annotations_mut().insert(SWITCHED_TO.to_owned(), ark.to_owned());
        set_paused(schedule, true);
    };
    let both = || format!("schedule {name} now runs in both programs");
    let written = veleros_schedules(cluster, velero).update(name, pause).await.with_context(both)?;
    ensure!(is_paused(&written), "{}: Velero before 1.10 cannot pause it, so delete it there", both());
    Ok(())
}

pub(crate) async fn to_velero(cluster: &Cluster, velero: &str, ark: &Survey, name: &str) -> Result<()> {
    let veleros = veleros_schedules(cluster, velero);
    veleros.update(name, |schedule| set_paused(schedule, false)).await.context("Velero's schedule is still paused")?;
    if ark.find(Kind::Schedule, name).is_some() {
        let arks = cluster.api::<Schedule>(&ark.namespace);
        arks.update(name, |schedule| schedule.spec.paused = true).await.context("Ark's schedule still runs")?;
    }
    // The mark goes last, so that running this again finishes what broke off.
    veleros.update(name, |schedule| drop(schedule.annotations_mut().remove(SWITCHED_TO))).await?;
    Ok(())
}

fn veleros_schedules(cluster: &Cluster, namespace: &str) -> Api<DynamicObject> {
    cluster.dynamic_api(Kind::Schedule.resource(VELERO), namespace)
}

fn is_paused(schedule: &DynamicObject) -> bool {
    schedule.data["spec"]["paused"] == true
}

fn set_paused(schedule: &mut DynamicObject, paused: bool) {
    json::set(&mut schedule.data, "spec", "paused", paused);
}
