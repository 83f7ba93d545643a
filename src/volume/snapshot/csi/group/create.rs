//! Taking a group snapshot, and then either keeping its handles or destroying it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::json;
use tokio::sync::Mutex;

use super::resources::{
    BEING_DELETED, CONTENT, DELETION_SECRET, FINALIZER, GroupApi, SNAPSHOT, error_of, handle_of, members_of,
};
use crate::cluster::{Api, Cluster, ListOptions};
use crate::json;
use crate::run::Run;
use crate::volume::helper_pod::Expiry;
use crate::volume::record::SnapshotGroup;
use crate::volume::report::together;
use crate::volume::snapshot::csi::content::{self, digest_of};
use crate::volume::snapshot::csi::create::{NewSnapshot, in_progress, new_metadata};
use crate::volume::snapshot::csi::resources::{self as single, DeletionPolicy, VolumeSnapshot, VolumeSnapshotContent};
use crate::wait::{Wait, poll};

/// Keeps a member's VolumeSnapshot for as long as its group exists.
const IN_GROUP: &str = "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection";
const UNIMPLEMENTED: &str = "code = Unimplemented";

/// Every PVC in the namespace that has the label is taken.
pub(crate) struct GroupSpec {
    pub namespace: String,
    pub label: (String, String),
    pub class: String,
}

/// A VolumeGroupSnapshot that a backup has asked for. It must end in `keep` or `destroy`.
pub(crate) struct NewGroup {
    api: GroupApi,
    metadata: ObjectMeta,
    pub name: String,
    content_name: String,
    /// Set in direct mode, if the user may have Jobs.
    expiry: Mutex<Option<Expiry>>,
}

/// Whether a group snapshot failed because its driver takes none.
pub(crate) fn is_unsupported(error: &anyhow::Error) -> bool {
    error.to_string().contains(UNIMPLEMENTED)
}

impl NewGroup {
    fn of(api: &GroupApi, group: DynamicObject) -> Self {
        // The snapshot controller creates the content before it writes this name in the status.
        let (name, content_name) = (group.name_any(), format!("groupsnapcontent-{}", group.uid().unwrap_or_default()));
        Self { api: api.clone(), metadata: group.metadata, name, content_name, expiry: Mutex::default() }
    }

    pub async fn create(run: &Run, GroupSpec { namespace, label: (key, value), class }: &GroupSpec) -> Result<Self> {
        let api = GroupApi::discover(&run.ark).await?.context("the cluster serves no VolumeGroupSnapshots")?;
        let mut metadata = new_metadata(run, "group");
        let expiry = Box::pin(Expiry::of_kind_if_direct(run, namespace, SNAPSHOT, &metadata)).await;
        metadata.owner_references = expiry.as_ref().and_then(|expiry| Some(vec![expiry.owner.clone()?]));
        let spec =
            json!({"volumeGroupSnapshotClassName": class, "source": {"selector": {"matchLabels": {key: value}}}});
        let created = api.of(SNAPSHOT, namespace).get_or_create(&api.manifest(SNAPSHOT, metadata, spec)).await?;
        Ok(Self { expiry: Mutex::new(expiry), ..Self::of(&api, created) })
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn groups(&self) -> Api<DynamicObject> {
        self.api.of(SNAPSHOT, self.namespace())
    }

    fn contents(&self) -> Api<DynamicObject> {
        self.api.of(CONTENT, "")
    }

    async fn members(&self) -> Result<Vec<VolumeSnapshot>> {
        let is_member = |snapshot: &VolumeSnapshot| {
            snapshot.owner_references().iter().any(|owner| Some(&owner.uid) == self.metadata.uid.as_ref())
        };
        Ok(self.api.cluster.api(self.namespace()).list_where(ListOptions::default(), is_member).await?)
    }

    /// Waits until the driver has taken it, and gives the snapshot of each member with the name of its PVC.
    pub async fn until_taken(&self, run: &Run, limit: Duration) -> Result<Vec<(String, NewSnapshot)>> {
        let awaited = format!("VolumeGroupSnapshot {} to be taken (--csi-snapshot-timeout)", self.name);
        poll(&awaited, limit, &run.cancel, || async {
            let Some(group) = self.groups().get(&self.name).await? else { bail!("{} was deleted", self.name) };
            let or = |error: &str, silent: &str| Wait::Not(if error.is_empty() { silent } else { error }.to_owned());
            let Some(content) = self.contents().get(&self.content_name).await? else {
                let silent =
                    "the snapshot controller has not responded; it needs the feature gate CSIVolumeGroupSnapshot";
                return Ok(or(error_of(&group), silent));
            };
            // Until it is kept, the snapshot must go with its VolumeGroupSnapshot, whoever deletes that.
            self.contents().patch(&content, |content| set_policy(content, DeletionPolicy::Delete)).await?;
            if handle_of(&content).is_empty() {
                let error = error_of(&content);
                ensure!(!error.contains(UNIMPLEMENTED), "its driver takes no group snapshots: {error}");
                let silent =
                    "the driver has not responded; its csi-snapshotter needs the feature gate CSIVolumeGroupSnapshot";
                return Ok(or(error, silent));
            }
            let record = record_of(&content);
            let member = |snapshot: &VolumeSnapshot| {
                let new = NewSnapshot::in_group(&run.ark, snapshot, &self.metadata, record.clone())?;
                Some((snapshot.spec.source.persistent_volume_claim_name.clone()?, new))
            };
            let members: Vec<_> = self.members().await?.iter().filter_map(member).collect();
            Ok(match members.len() >= record.members.len().max(1) {
                true => Wait::Done(members),
                false => or(error_of(&group), "the snapshot controller has not made a VolumeSnapshot for each PVC"),
            })
        })
        .await
    }

    /// Removes all of its objects and leaves the snapshots with the driver.
    pub async fn keep(&self) -> Result<()> {
        let retain = |content: &mut DynamicObject| {
            set_policy(content, DeletionPolicy::Retain);
            let digest = digest_of(json::text(&content.data, "spec/driver"), handle_of(content));
            content.labels_mut().insert(content::SNAPSHOT.to_owned(), digest);
        };
        let kept = self.contents().update(&self.content_name, retain).await.context("its group cannot be kept")?;
        ensure!(kept.metadata.deletion_timestamp.is_none(), "{} was deleted", self.name);
        let members = self.members().await?;
        self.release(&members, DeletionPolicy::Retain).await?;
        self.groups().delete_and_wait(&self.name).await?;
        self.remove_rest(&members).await
    }

    /// Deletes the snapshots themselves, whatever the class says. A driver that is still taking them does so afterwards.
    pub async fn destroy(&self) -> Result<()> {
        let doom = |content: &mut DynamicObject| {
            set_policy(content, DeletionPolicy::Delete);
            content.annotations_mut().insert(BEING_DELETED.to_owned(), "yes".to_owned());
            if content.metadata.deletion_timestamp.is_none() && !content.finalizers().iter().any(|it| it == FINALIZER) {
                content.finalizers_mut().push(FINALIZER.to_owned());
            }
        };
        // Before, since only the VolumeGroupSnapshot leads to the content; and after, since that may only just have appeared.
        self.contents().update_if_exists(&self.content_name, doom).await?;
        let members = self.members().await?;
        self.release(&members, DeletionPolicy::Delete).await?;
        self.groups().delete(&self.name).await?;
        self.contents().update_if_exists(&self.content_name, doom).await?;
        self.remove_rest(&members).await
    }

    /// Readies the members' contents to be deleted.
    async fn release(&self, members: &[VolumeSnapshot], policy: DeletionPolicy) -> Result<()> {
        let release = |content: &mut VolumeSnapshotContent| {
            content.spec.deletion_policy = policy;
            content.annotations_mut().insert(single::BEING_DELETED.to_owned(), "yes".to_owned());
            let digest = digest_of(&content.spec.driver, content.status.as_ref().map_or("", |it| &it.snapshot_handle));
            content.labels_mut().insert(content::SNAPSHOT.to_owned(), digest);
        };
        for name in members.iter().filter_map(VolumeSnapshot::content_name) {
            self.api.cluster.api_all().update_if_exists(name, release).await?;
        }
        Ok(())
    }

    /// The snapshot controller leaves retained contents, and the finalizer of a member that it had not finished with.
    async fn remove_rest(&self, members: &[VolumeSnapshot]) -> Result<()> {
        self.contents().delete(&self.content_name).await?;
        let snapshots = self.api.cluster.api::<VolumeSnapshot>(self.namespace());
        for member in members {
            let name = member.name_any();
            snapshots.delete(&name).await?;
            snapshots.update_if_exists(&name, |live| live.finalizers_mut().retain(|it| it != IN_GROUP)).await?;
            if let Some(content) = member.content_name() {
                self.api.cluster.api_all::<VolumeSnapshotContent>().delete(content).await?;
            }
        }
        if let Some(expiry) = self.expiry.lock().await.take() {
            expiry.remove().await;
        }
        Ok(())
    }
}

fn set_policy(content: &mut DynamicObject, policy: DeletionPolicy) {
    json::set(&mut content.data, "spec", "deletionPolicy", json!(policy));
}

fn record_of(content: &DynamicObject) -> SnapshotGroup {
    let mut annotations = content.annotations().clone();
    annotations.retain(|key, _| key.starts_with(DELETION_SECRET));
    let class = json::text(&content.data, "spec/volumeGroupSnapshotClassName").to_owned();
    SnapshotGroup { handle: handle_of(content).to_owned(), class, members: members_of(content), annotations }
}

/// Destroys the group snapshots that a run was still working on when it ended.
pub(crate) async fn remove_in_progress(cluster: &Cluster, run_uid: &str) -> Result<()> {
    let Some(api) = GroupApi::discover(cluster).await? else { return Ok(()) };
    let mut outcomes = Vec::new();
    for group in api.of(SNAPSHOT, "").list(&in_progress(run_uid)).await? {
        outcomes.push(NewGroup::of(&api, group).destroy().await);
    }
    together(outcomes)
}
