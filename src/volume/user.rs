//! Who a workload is to the files of a volume, for a helper that may not be root.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::json::{at, list, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct User {
    /// `None` if only the workload's image says.
    pub(super) uid: Option<u64>,
    pub(super) gid: Option<u64>,
    pub(super) groups: BTreeSet<u64>,
    pub(super) fs_group: Option<u64>,
}

impl User {
    /// The user of the first container that mounts the volume.
    pub(super) fn of(pod: &Value, volume: &str) -> Self {
        let mut containers = list(pod, "spec/containers").iter().chain(list(pod, "spec/initContainers"));
        let container = containers.find(|it| list(it, "volumeMounts").iter().any(|mount| mount["name"] == volume));
        let (container, shared) = (container.unwrap_or(&Value::Null), at(pod, "spec/securityContext"));
        let status = list(pod, "status/containerStatuses").iter().find(|it| it["name"] == text(container, "name"));
        let running = at(status.unwrap_or(&Value::Null), "user/linux");
        let id = |declared: &str, found: &str| {
            [&container["securityContext"][declared], &shared[declared], &running[found]]
                .iter()
                .find_map(|id| id.as_u64())
        };
        let (groups, fs_group) =
            ([shared, running].map(|it| list(it, "supplementalGroups")), shared["fsGroup"].as_u64());
        let groups = groups.into_iter().flatten().filter_map(Value::as_u64).chain(fs_group).collect();
        Self { uid: id("runAsUser", "uid").filter(|uid| *uid != 0), gid: id("runAsGroup", "gid"), groups, fs_group }
    }

    /// Fills the gaps from the owners and groups of the volume's files. Root's say nothing.
    pub(super) fn or_owner(mut self, owners: &[(u32, u32)]) -> Self {
        let owner = owners.iter().find(|(uid, _)| *uid != 0);
        self.uid = self.uid.or(owner.map(|(uid, _)| (*uid).into()));
        self.gid = self.gid.or(owner.map(|(_, gid)| (*gid).into()));
        let groups = || owners.iter().map(|(_, gid)| u64::from(*gid)).filter(|gid| *gid != 0);
        self.groups.extend(groups());
        // Root owns the top folder of a volume that `fsGroup` has opened to its workload.
        self.fs_group =
            self.fs_group.or(owners.first().filter(|(uid, gid)| *uid == 0 && *gid != 0).and(groups().next()));
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_container_goes_before_its_pod_the_pod_before_the_image_and_the_files_come_last() {
        let pod = json!({
            "spec": {
                "securityContext": {"runAsUser": 1, "fsGroup": 7},
                "containers": [{"name": "proxy"}, {"name": "db", "securityContext": {"runAsUser": 2}, "volumeMounts": [{"name": "data"}]}],
            },
            "status": {"containerStatuses": [{"name": "db", "user": {"linux": {"uid": 2, "gid": 3, "supplementalGroups": [8]}}}]},
        });
        let user = User { uid: Some(2), gid: Some(3), groups: [7, 8].into(), fs_group: Some(7) };
        assert_eq!(User::of(&pod, "data"), user);
        let owner = User { uid: Some(5), gid: Some(6), groups: [6, 9].into(), fs_group: Some(9) };
        assert_eq!(User::of(&json!({}), "data").or_owner(&[(0, 9), (5, 6)]), owner);
    }
}
