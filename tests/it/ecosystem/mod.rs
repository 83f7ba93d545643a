//! Ark through other people's programs: Helm and kubectl.

mod chart;
mod clone;
mod kubectl;
mod node;

use serde_json::{Value, json};

use crate::support::*;

/// `kubectl wait`, for one of Ark's objects.
#[track_caller]
fn await_condition(lab: &Lab, namespace: &str, condition: &str, object: &str) {
    lab.kubectl(&format!("-n {namespace} wait --timeout 2m --for=condition={condition} {object}")).ok();
}

/// `scripts/release assemble`, which packs the chart with `image` as its default. Gives the package.
fn packaged_chart(lab: &Lab, image: &str) -> std::path::PathBuf {
    let dist = lab.scratch();
    Cmd::new(repo("scripts/release"), "assemble").arg(image).arg(&dist).ok();
    dist.join(format!("ark-{}.tgz", ark::VERSION))
}

fn yaml(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

fn shipped(path: &str) -> String {
    std::fs::read_to_string(repo(path)).unwrap()
}
