//! HorizontalPodAutoscalers from `autoscaling/v2beta1`, whose metrics were flat.

use serde_json::Value;

use crate::json::{each, rename, set, take};

pub(super) fn from_v2beta1(autoscaler: &mut Value) {
    each(autoscaler, "spec/metrics/*/object", |source| rename(source, "target", "describedObject"));
    for source in ["object", "pods", "resource", "containerResource", "external"] {
        each(autoscaler, &format!("spec/metrics/*/{source}"), nest);
    }
}

fn nest(source: &mut Value) {
    for (old, new) in [("metricName", "name"), ("selector", "selector"), ("metricSelector", "selector")] {
        if let Some(value) = take(source, old) {
            set(source, "metric", new, value);
        }
    }
    // An object metric always had a `targetValue`, which an average overrode, so the later entries decide the type.
    for (old, new, kind) in [
        ("targetValue", "value", "Value"),
        ("averageValue", "averageValue", "AverageValue"),
        ("targetAverageValue", "averageValue", "AverageValue"),
        ("targetAverageUtilization", "averageUtilization", "Utilization"),
    ] {
        if let Some(value) = take(source, old) {
            set(source, "", "target", serde_json::json!({"type": kind, new: value}));
        }
    }
}
