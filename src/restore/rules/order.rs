//! The order in which types are restored.
//!
//! CRDs and namespaces come first, since nothing can be created without them. Then come the high priorities, the rest
//! alphabetically, and the low priorities. Admission webhooks, policies and APIServices, which can refuse other
//! objects, come after all of those.

use anyhow::{Result, ensure};

use crate::kinds::*;
use crate::related;

/// Dependencies precede their users. Accounts precede Secrets, or token Secrets would be deleted. Pods precede their
/// controllers, which then adopt them instead of making replacements, and precede LimitRanges and quotas, which could
/// refuse one that is older than they are. Those precede the controllers, whose new pods must keep to them.
const HIGH: &[&str] = &[
    STORAGE_CLASSES,
    "volumeattributesclasses.storage.k8s.io",
    "csidrivers.storage.k8s.io",
    "volumesnapshotclasses.snapshot.storage.k8s.io",
    SNAPSHOT_CONTENTS,
    "volumesnapshots.snapshot.storage.k8s.io",
    PVS,
    PVCS,
    CLUSTER_ROLES,
    ROLES,
    SERVICE_ACCOUNTS,
    CLUSTER_ROLE_BINDINGS,
    ROLE_BINDINGS,
    SECRETS,
    CONFIG_MAPS,
    PRIORITY_CLASSES,
    RUNTIME_CLASSES,
    NETWORK_POLICIES,
    PODS,
    ENDPOINTS,
    SERVICES,
    "limitranges",
    QUOTAS,
    REVISIONS,
    REPLICA_SETS,
    "clusterclasses.cluster.x-k8s.io",
];

/// These start reconciling at once, and would make what they do not find.
const LOW: &[&str] = &[
    VIRTUAL_MACHINES,
    VIRTUAL_MACHINE_INSTANCES,
    "virtualmachinepools.pool.kubevirt.io",
    "clusterbootstraps.run.tanzu.vmware.com",
    "clusters.cluster.x-k8s.io",
    "clusterresourcesets.addons.cluster.x-k8s.io",
    "apps.kappctrl.k14s.io",
    "packageinstalls.packaging.carvel.dev",
];

/// Types that can make the API server refuse other objects.
const ADMISSION: &[&str] = &[
    API_SERVICES,
    "mutatingadmissionpolicies.admissionregistration.k8s.io",
    "validatingadmissionpolicies.admissionregistration.k8s.io",
    "mutatingadmissionpolicybindings.admissionregistration.k8s.io",
    "validatingadmissionpolicybindings.admissionregistration.k8s.io",
    MUTATING_WEBHOOKS,
    VALIDATING_WEBHOOKS,
];

/// The parts of a restore, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Definitions,
    Namespaces,
    High,
    Rest,
    Low,
    Admission,
}

#[derive(Debug)]
pub(crate) struct Order {
    high: Vec<String>,
    low: Vec<String>,
}

impl Order {
    /// The order for `--restore-resource-priorities`, in which `-` parts high from low. No entries mean the default.
    pub(crate) fn new(priorities: &[String]) -> Result<Self> {
        if priorities.is_empty() {
            let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
            return Ok(Self { high: owned(HIGH), low: owned(LOW) });
        }
        let mut parts = priorities.splitn(2, |name| name == "-").map(<[String]>::to_vec);
        let mut order = Self { high: parts.next().unwrap_or_default(), low: parts.next().unwrap_or_default() };
        order.add_storage();
        order.add_quotas();
        let pvcs = order.rank(PVCS);
        let is_early = |resource: &String| related::uses_pvcs(resource) && order.rank(resource) < pvcs;
        ensure!(
            pvcs.0 == Tier::High && order.rank(PVS) < pvcs && !order.high.iter().any(is_early),
            "--restore-resource-priorities must have {PVCS} after {PVS} and before every workload, or pods would \
             start on empty volumes"
        );
        Ok(order)
    }

    /// Puts each storage type that was not listed first, or just after the one that it depends on.
    fn add_storage(&mut self) {
        let mut next = 0;
        for resource in [STORAGE_CLASSES, PVS, PVCS] {
            if self.rank(resource).0 == Tier::Rest {
                self.high.insert(next, resource.to_owned());
            }
            next = self.high.iter().position(|name| name == resource).map_or(next, |index| index + 1);
        }
    }

    /// Unless they were listed, quotas go just before the first controller.
    fn add_quotas(&mut self) {
        if self.rank(QUOTAS).0 == Tier::Rest {
            let controller = self.high.iter().position(|name| name != PODS && pod_spec(name).is_some());
            self.high.insert(controller.unwrap_or(self.high.len()), QUOTAS.to_owned());
        }
    }

    /// Sorts before the rank of every type that is restored later. Ties go alphabetically.
    pub(crate) fn rank(&self, resource: &str) -> (Tier, usize) {
        let within = |tier, names: &[String]| Some((tier, names.iter().position(|name| name == resource)?));
        match resource {
            CRDS => (Tier::Definitions, 0),
            NAMESPACES => (Tier::Namespaces, 0),
            _ => within(Tier::High, &self.high)
                .or_else(|| within(Tier::Low, &self.low))
                .or_else(|| Some((Tier::Admission, ADMISSION.iter().position(|name| *name == resource)?)))
                .unwrap_or((Tier::Rest, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(priorities: &[&str]) -> Result<Order> {
        Order::new(&priorities.iter().map(|name| name.to_string()).collect::<Vec<_>>())
    }

    fn assert_order(priorities: &[&str], expected: &[&str]) {
        let order = order(priorities).unwrap();
        let mut sorted = expected.to_vec();
        sorted.reverse();
        sorted.sort_by_key(|resource| (order.rank(resource), *resource));
        assert_eq!(sorted, expected);
    }

    #[test]
    fn admission_comes_after_everything_that_it_could_refuse() {
        let rest = [DEPLOYMENTS, "zebras.example.com", "clusters.cluster.x-k8s.io", VALIDATING_WEBHOOKS];
        assert_order(
            &[],
            &[&[CRDS, NAMESPACES, PVCS, SERVICE_ACCOUNTS, SECRETS, PODS, QUOTAS, REPLICA_SETS][..], &rest].concat(),
        );
    }

    #[test]
    fn a_dash_parts_high_from_low() {
        assert_order(
            &[SERVICES, "-", SERVICE_ACCOUNTS, CRDS],
            &[CRDS, NAMESPACES, PVS, PVCS, SERVICES, PODS, SECRETS, SERVICE_ACCOUNTS, API_SERVICES],
        );
    }

    #[test]
    fn pvcs_always_come_between_volumes_and_workloads() {
        assert_order(&[SECRETS, PVS, PODS], &[STORAGE_CLASSES, SECRETS, PVS, PVCS, PODS, QUOTAS, DEPLOYMENTS]);
        for priorities in [[PVCS, PVS], [PODS, PVCS], [PODS, PVS], ["-", PVCS], ["-", PVS]] {
            assert!(order(&priorities).is_err(), "{priorities:?}");
        }
    }
}
