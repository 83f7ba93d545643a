//! Who a workload is to the files of a volume: for a helper that may not be root, and to check that it can read them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;

use super::pod::PodExt;
use crate::api::VolumeUser;
use crate::volume::repository::main_owner;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct User {
    /// `None` for root, and if only the workload's image says.
    pub uid: Option<i64>,
    /// Its pod asks for root. An image that starts as root often goes on as another user.
    pub is_root: bool,
    pub gid: Option<i64>,
    pub groups: BTreeSet<i64>,
    pub fs_group: Option<i64>,
}

impl User {
    /// The user of the first container that mounts the volume.
    pub fn of(pod: &Pod, volume: &str) -> Self {
        let container = pod.all_containers().find(|it| {
            it.volume_mounts.iter().flatten().any(|mount| mount.name == volume)
                || it.volume_devices.iter().flatten().any(|device| device.name == volume)
        });
        let own = container.and_then(|container| container.security_context.as_ref());
        let shared = pod.spec.as_ref().and_then(|spec| spec.security_context.as_ref());
        let status = container.and_then(|container| pod.container_statuses().find(|it| it.name == container.name));
        let running = status.and_then(|status| status.user.as_ref()?.linux.as_ref());

        let uid = own.and_then(|it| it.run_as_user).or(shared.and_then(|it| it.run_as_user));
        let gid = own.and_then(|it| it.run_as_group).or(shared.and_then(|it| it.run_as_group));
        let fs_group = shared.and_then(|it| it.fs_group);
        let groups = [shared.map(|it| &it.supplemental_groups), running.map(|it| &it.supplemental_groups)];
        Self {
            uid: uid.or(running.map(|it| it.uid)).filter(|uid| *uid != 0),
            is_root: uid == Some(0),
            gid: gid.or(running.map(|it| it.gid)),
            groups: groups.into_iter().flatten().flatten().flatten().copied().chain(fs_group).collect(),
            fs_group,
        }
    }

    pub fn to_api(&self) -> VolumeUser {
        let id = |id: &i64| u32::try_from(*id).ok();
        VolumeUser {
            run_as_user: if self.is_root { Some(0) } else { self.uid.as_ref().and_then(id) },
            run_as_group: self.gid.as_ref().and_then(id),
            supplemental_groups: self.groups.iter().filter_map(id).collect(),
        }
    }

    /// Fills the gaps from the owners and groups of the volume's files. Root's say nothing.
    pub fn or_owner(mut self, owners: &[(u32, u32)]) -> Self {
        let owner = main_owner(owners);
        self.uid = self.uid.or(owner.map(|(uid, _)| uid.into()));
        self.gid = self.gid.or(owner.map(|(_, gid)| gid.into()));
        let groups = || owners.iter().map(|(_, gid)| i64::from(*gid)).filter(|gid| *gid != 0);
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
        let user = User { uid: Some(2), gid: Some(3), groups: [7, 8].into(), fs_group: Some(7), is_root: false };
        assert_eq!(User::of(&serde_json::from_value(pod).unwrap(), "data"), user);
        let owner = User { uid: Some(5), gid: Some(6), groups: [6, 9].into(), fs_group: Some(9), is_root: false };
        assert_eq!(User::of(&Pod::default(), "data").or_owner(&[(0, 9), (5, 6)]), owner);
    }
}
