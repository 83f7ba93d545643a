//! Hands schedules from Velero to Ark, and back.
//!
//! The program that takes over is started before the other is paused, so no moment is without a schedule. A mark on
//! Velero's Schedule says that a migration paused it: only those are ever resumed.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::survey::{Kind, Survey};
use super::{Action, Plan, VELERO};
use crate::api;
use crate::cluster::{Cluster, WriteOptions};
use crate::json::{self, annotation, text};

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
    let copies = plan.steps.iter().filter(|step| step.kind == Kind::Schedule && step.action != Action::LeaveOut);
    let runs = |name: &str| velero.find(Kind::Schedule, name).is_some_and(|source| source["spec"]["paused"] != true);
    let handovers = copies.filter(|step| runs(&step.source)).map(|step| Handover {
        schedule: step.name.clone(),
        location: text(&step.object, "spec/template/storageLocation").to_owned(),
    });
    handovers.collect()
}

/// The schedules that were handed to the Ark in namespace `ark`.
pub(crate) fn switched<'a>(velero: &'a Survey, ark: &str) -> Vec<&'a str> {
    let schedules = velero.all(Kind::Schedule).iter();
    schedules.filter(|schedule| annotation(schedule, SWITCHED_TO) == Some(ark)).map(json::name).collect()
}

pub(crate) async fn to_ark(cluster: &Cluster, velero: &str, ark: &str, name: &str) -> Result<()> {
    patch(cluster, api::GROUP, ark, name, json!({"spec": {"paused": false}})).await?;
    let pause = json!({"metadata": {"annotations": {SWITCHED_TO: ark}}, "spec": {"paused": true}});
    let both = || format!("schedule {name} now runs in both programs");
    let paused = patch(cluster, VELERO, velero, name, pause).await.with_context(both)?;
    ensure!(paused["spec"]["paused"] == true, "{}: Velero before 1.10 cannot pause it, so delete it there", both());
    Ok(())
}

pub(crate) async fn to_velero(cluster: &Cluster, velero: &str, ark: &Survey, name: &str) -> Result<()> {
    patch(cluster, VELERO, velero, name, json!({"spec": {"paused": false}})).await?;
    if ark.find(Kind::Schedule, name).is_some() {
        patch(cluster, api::GROUP, &ark.namespace, name, json!({"spec": {"paused": true}})).await?;
    }
    // The mark goes last, so that running this again finishes what broke off.
    patch(cluster, VELERO, velero, name, json!({"metadata": {"annotations": {SWITCHED_TO: null}}})).await.map(drop)
}

async fn patch(cluster: &Cluster, program: &str, namespace: &str, name: &str, patch: Value) -> Result<Value> {
    let (of, options) = (Kind::Schedule.resource(program), WriteOptions { field_manager: "ark", ..Default::default() });
    let patched = cluster.patch(&of, namespace, name, &patch, options).await;
    patched.with_context(|| format!("cannot change Schedule {name} in namespace {namespace}"))
}
