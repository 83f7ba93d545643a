//! The disks of KubeVirt's guests. Its launcher pod's hooks freeze a guest, but a hot-plugged disk is not among that
//! pod's volumes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::archive::ItemKey;
use crate::kinds::{PODS, PVCS};
use crate::related;
use crate::volume::record::VolumeKey;
use crate::volume::workload::PodSummary;

/// The PVCs of each guest, by the pattern that its launcher pod's name has.
#[derive(Default)]
pub(super) struct Guests(BTreeMap<ItemKey, Vec<VolumeKey>>);

impl Guests {
    pub fn observe_instance(&mut self, key: &ItemKey, instance: &Value) {
        let needed = related::needs(key, instance);
        let pvcs = needed.iter().filter(|it| it.resource == PVCS).map(|it| VolumeKey::pvc(&it.namespace, &it.name));
        if let Some(launcher) = needed.iter().find(|it| it.resource == PODS) {
            self.0.entry(launcher.clone()).or_default().extend(pvcs);
        }
    }

    /// For each of those PVCs, the index of its launcher among `pods`.
    pub fn launchers(&self, pods: &[PodSummary]) -> BTreeMap<VolumeKey, usize> {
        let pvcs_of =
            |pod: &PodSummary| self.0.get(&related::pattern_of(&ItemKey::new(PODS, &pod.namespace, &pod.name))?);
        let each = pods.iter().enumerate().filter_map(|(index, pod)| Some((index, pvcs_of(pod)?)));
        each.flat_map(|(index, pvcs)| pvcs.iter().map(move |pvc| (pvc.clone(), index))).collect()
    }
}
