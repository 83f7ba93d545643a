//! Sizes Ark's containers in a workload's namespace so that its LimitRanges admit them.

use anyhow::Result;
use serde_json::Value;

use super::objects::{Kind, Objects};
use super::quantity::amount;
use crate::cluster::Cluster;
use crate::json::{list, set, text};

/// The bounds that a namespace sets on a container, or on a pod.
#[derive(Default)]
pub(super) struct Bounds(Vec<Value>);

impl Bounds {
    pub(super) async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let ranges = Objects::new(cluster, Kind::LimitRange, namespace).list("").await?;
        Ok(Self(ranges.iter().flat_map(|range| list(range, "spec/limits")).cloned().collect()))
    }

    /// With `alone`, the container's size is its pod's too.
    pub(super) fn fit(&self, container: &mut Value, alone: bool) {
        for item in self.0.iter().filter(|item| item["type"] == "Container" || (alone && item["type"] == "Pod")) {
            let bounds = |side: &str| item[side].as_object().into_iter().flatten();
            let beyond = bounds("min").map(|bound| (bound, -1.0)).chain(bounds("max").map(|bound| (bound, 1.0)));
            for ((resource, bound), sign) in beyond {
                for side in ["resources/requests", "resources/limits"] {
                    let own = amount(text(container, &format!("{side}/{resource}")));
                    let is_beyond =
                        own.zip(amount(text(bound, ""))).is_some_and(|(own, bound)| (own - bound) * sign > 0.0);
                    // A container's bounds come with defaults, and a pod's do not.
                    if is_beyond || (own.is_none() && item["type"] == "Pod") {
                        set(container, side, resource, bound.clone());
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_is_raised_to_each_minimum_and_cut_to_each_maximum() {
        let sized = |size: Value| json!({"resources": {"requests": size, "limits": size}});
        let bounds = Bounds(vec![
            json!({"type": "Container", "min": {"memory": "128Mi", "cpu": "10m"}, "max": {"cpu": "50m"}}),
            json!({"type": "Pod", "max": {"ephemeral-storage": "1Gi"}}),
            json!({"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}}),
        ]);
        let mut container = sized(json!({"cpu": "100m", "memory": "64Mi"}));
        bounds.fit(&mut container, true);
        assert_eq!(container, sized(json!({"cpu": "50m", "memory": "128Mi", "ephemeral-storage": "1Gi"})));
    }
}
