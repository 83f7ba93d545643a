//! Sizes Ark's containers in a workload's namespace so that its LimitRanges admit them.

use std::cmp::Ordering;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, LimitRange, LimitRangeItem};

use crate::cluster::Cluster;
use crate::volume::workload::parse_amount;

/// The bounds that a namespace sets on a container, or on a pod.
#[derive(Default)]
pub(crate) struct LimitRanges(Vec<LimitRangeItem>);

impl LimitRanges {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let ranges = cluster.api::<LimitRange>(namespace).list("").await?;
        Ok(Self(ranges.into_iter().filter_map(|range| range.spec).flat_map(|spec| spec.limits).collect()))
    }

    /// With `alone`, the container's size is its pod's too.
    pub fn fit(&self, container: &mut Container, alone: bool) {
        let resources = container.resources.get_or_insert_default();
        for item in self.0.iter().filter(|item| item.type_ == "Container" || (alone && item.type_ == "Pod")) {
            let minimums = item.min.iter().flatten().map(|bound| (bound, Ordering::Less));
            let maximums = item.max.iter().flatten().map(|bound| (bound, Ordering::Greater));
            for ((resource, bound), beyond) in minimums.chain(maximums) {
                for amounts in [&mut resources.requests, &mut resources.limits] {
                    let own = amounts.as_ref().and_then(|amounts| parse_amount(&amounts.get(resource)?.0));
                    let order = own.zip(parse_amount(&bound.0)).map(|(own, bound)| own.total_cmp(&bound));
                    // A container's bounds come with defaults, and a pod's do not.
                    if order == Some(beyond) || (own.is_none() && item.type_ == "Pod") {
                        amounts.get_or_insert_default().insert(resource.clone(), bound.clone());
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_container_is_raised_to_each_minimum_and_cut_to_each_maximum() {
        let sized =
            |size: Value| from_value::<Container>(json!({"resources": {"requests": size, "limits": size}})).unwrap();
        let items = [
            json!({"type": "Container", "min": {"memory": "128Mi", "cpu": "10m"}, "max": {"cpu": "50m"}}),
            json!({"type": "Pod", "max": {"ephemeral-storage": "1Gi"}}),
            json!({"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}}),
        ];
        let bounds = LimitRanges(items.map(|item| from_value(item).unwrap()).into());
        let mut container = sized(json!({"cpu": "100m", "memory": "64Mi"}));
        bounds.fit(&mut container, true);
        assert_eq!(container, sized(json!({"cpu": "50m", "memory": "128Mi", "ephemeral-storage": "1Gi"})));
    }
}
