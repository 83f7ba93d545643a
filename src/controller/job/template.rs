//! A Job template: one of `jobs/`, or the operator's own.
//!
//! It is edited as a typed Job. Fields that the type does not know, such as those of a newer Kubernetes, are put back
//! afterwards. They are found by their position, so an edit may replace or append list items but not move them.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::batch::v1::Job;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct TemplateFile {
    pub name: &'static str,
    pub shipped: &'static str,
    /// The component label of its Jobs.
    pub component: &'static str,
}

pub(super) const RUN: TemplateFile =
    TemplateFile { name: "run.yaml", shipped: include_str!("../../../jobs/run.yaml"), component: "runner" };
pub(super) const MAINTENANCE: TemplateFile =
    TemplateFile { name: "upkeep.yaml", shipped: include_str!("../../../jobs/upkeep.yaml"), component: "upkeep" };
pub(super) const MOVER: TemplateFile =
    TemplateFile { name: "mover.yaml", shipped: include_str!("../../../jobs/mover.yaml"), component: "mover" };

impl TemplateFile {
    /// The Job of `custom`, or else of the shipped template, after `edit`.
    pub fn fill_in(self, custom: Option<&[u8]>, edit: impl FnOnce(&mut Job) -> Result<()>) -> Result<Value> {
        let (written, mut job) = parse(custom.unwrap_or(self.shipped.as_bytes()))
            .with_context(|| format!("the Job template {} is not valid", self.name))?;
        let known = serde_json::to_value(&job)?;
        edit(&mut job)?;
        let mut edited = serde_json::to_value(&job)?;
        restore_unknown_fields(&written, &known, &mut edited);
        Ok(edited)
    }
}

fn parse(file: &[u8]) -> Result<(Value, Job)> {
    let written: Value = serde_saphyr::from_str(&crate::text::decode(file)?)
        .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?;
    ensure!(written["kind"] == "Job", "its kind must be Job");
    let job = Job::deserialize(&written)?;
    let pod = job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    ensure!(pod.is_some_and(|pod| !pod.containers.is_empty()), "it has no container");
    Ok((written, job))
}

/// Copies into `edited` the fields that are in `written` and not in `known`, its round trip through the type.
fn restore_unknown_fields(written: &Value, known: &Value, edited: &mut Value) {
    match (written, edited) {
        (Value::Object(written), Value::Object(edited)) => {
            for (key, value) in written.iter().filter(|(_, value)| !value.is_null()) {
                match (known.get(key), edited.get_mut(key)) {
                    (None, None) => drop(edited.insert(key.clone(), value.clone())),
                    (Some(known), Some(edited)) => restore_unknown_fields(value, known, edited),
                    _ => {}
                }
            }
        }
        (Value::Array(written), Value::Array(edited)) => {
            for (index, (written, edited)) in written.iter().zip(edited).enumerate() {
                restore_unknown_fields(written, &known[index], edited);
            }
        }
        _ => {}
    }
}
