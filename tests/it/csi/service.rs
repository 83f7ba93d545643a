//! The driver's responses to the kubelet and the sidecars.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex};

use bytes::Bytes;
use prost::Message;
use tonic::Status;

use super::disk::{self, Disk};
use super::messages::*;
use super::{Node, Options, Reach};

/// Sizes are rounded up to this, so a snapshot is larger than its PVC asked for.
const SIZE_STEP: u64 = 64 << 20;
/// The ID of a snapshot in a group is the group's, this, and its volume's.
const OF: &str = "-of-";
pub const PASSWORD: &str = "open sesame";

pub struct Service {
    pub name: String,
    pub options: Options,
    pub store: PathBuf,
    pub volumes: Mutex<BTreeMap<String, Attached>>,
    pub switches: Mutex<Switches>,
    pub switched: Condvar,
}

pub struct Attached {
    pub disk: Disk,
    reply: Volume,
    /// The node of each path at which it is published.
    published: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Switches {
    /// What becomes of the calls of a method, and how many it has met.
    pub faults: BTreeMap<&'static str, (Fault, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Slow,
    Failing,
    Unimplemented,
}

fn decode<M: Message + Default>(request: Bytes) -> M {
    M::decode(request).unwrap()
}

fn capabilities(offered: &[(u64, bool)]) -> Vec<u8> {
    let offered = offered.iter().filter(|(_, is_offered)| *is_offered);
    Capabilities { all: offered.map(|&(value, _)| Capability { kind: Some(Number { value }) }).collect() }
        .encode_to_vec()
}

impl Service {
    pub fn call(&self, node: &Node, method: &str, request: Bytes) -> Result<Vec<u8>, Status> {
        self.meet_fault(method)?;
        let [controller, topology, volumes, snapshots, list, clones] = [1, 2, 1, 5, 6, 7];
        let [group_controller, groups] = [3, 1];
        Ok(match method {
            "GetPluginInfo" => Id { id: self.name.clone() }.encode_to_vec(),
            "GetPluginCapabilities" => capabilities(&[
                (controller, true),
                (topology, self.topology(node).is_some()),
                (group_controller, self.options.takes_groups),
            ]),
            "GroupControllerGetCapabilities" => capabilities(&[(groups, true)]),
            "ControllerGetCapabilities" => {
                capabilities(&[(volumes, true), (snapshots, true), (clones, true), (list, !self.options.cannot_list)])
            }
            "NodeGetInfo" => NodeInfo { id: node.name.clone(), topology: self.topology(node) }.encode_to_vec(),
            "Probe" | "NodeGetCapabilities" => Vec::new(),
            "CreateVolume" => {
                CreatedVolume { volume: Some(self.create_volume(node, decode(request))?) }.encode_to_vec()
            }
            "DeleteVolume" => self.delete_volume(decode(request)).map(|()| Vec::new())?,
            "NodePublishVolume" => self.publish(node, decode(request)).map(|()| Vec::new())?,
            "NodeUnpublishVolume" => {
                let Unpublish { volume, target } = decode(request);
                disk::unpublish(&node.process, &target);
                self.volumes.lock().unwrap().get_mut(&volume).map(|volume| volume.published.remove(&target));
                Vec::new()
            }
            "CreateSnapshot" => self.create_snapshot(node, decode(request))?.encode_to_vec(),
            "ListSnapshots" => {
                let ListSnapshots { id, secrets } = decode(request);
                self.authorize(&secrets)?;
                Snapshots { entries: self.find_snapshot(node, &id).into_iter().collect() }.encode_to_vec()
            }
            "DeleteSnapshot" => {
                let DeleteSnapshot { id, secrets } = decode(request);
                self.authorize(&secrets)?;
                if id.contains(OF) {
                    return Err(Status::invalid_argument("the snapshot is part of a group"));
                }
                fs::remove_file(self.snapshot_file(node, &id)).ok();
                Vec::new()
            }
            "CreateVolumeGroupSnapshot" => self.create_group(node, decode(request))?.encode_to_vec(),
            "GetVolumeGroupSnapshot" => self.find_group(node, decode(request))?.encode_to_vec(),
            "DeleteVolumeGroupSnapshot" => {
                let GroupRequest { id, members, secrets } = decode(request);
                self.authorize(&secrets)?;
                for member in members.iter().filter(|member| member.starts_with(&id)) {
                    fs::remove_file(self.snapshot_file(node, member)).ok();
                }
                Vec::new()
            }
            _ => return Err(Status::unimplemented(method)),
        })
    }

    fn meet_fault(&self, method: &str) -> Result<(), Status> {
        let mut switches = self.switches.lock().unwrap();
        let Some((fault, calls)) = switches.faults.get_mut(method) else { return Ok(()) };
        *calls += 1;
        match fault {
            Fault::Failing => return Err(Status::internal("the array is out of order")),
            Fault::Unimplemented => return Err(Status::unimplemented(method)),
            Fault::Slow => {}
        }
        drop(self.switched.wait_while(switches, |switches| switches.faults.contains_key(method)).unwrap());
        Ok(())
    }

    fn authorize(&self, secrets: &Map) -> Result<(), Status> {
        let is_allowed = !self.options.needs_secret || secrets.get("password").is_some_and(|given| given == PASSWORD);
        if is_allowed { Ok(()) } else { Err(Status::invalid_argument("the request has no password")) }
    }

    fn topology(&self, node: &Node) -> Option<Topology> {
        let (key, value) = match self.options.reach {
            Reach::Cluster => return None,
            Reach::Zone => ("topology.kubernetes.io/zone", &node.zone),
            Reach::Node => ("lab.example.com/node", &node.name),
        };
        Some(Topology { segments: [(key.to_owned(), value.clone())].into() })
    }

    fn snapshot_file(&self, node: &Node, id: &str) -> PathBuf {
        let place = if self.options.reach == Reach::Node { &node.name } else { "all" };
        self.store.join(format!("{id}@{place}.snapshot"))
    }

    fn find_snapshot(&self, node: &Node, id: &str) -> Option<OneSnapshot> {
        let bytes = fs::metadata(self.snapshot_file(node, id)).ok()?.len();
        let created_seconds = Some(Number { value: jiff::Timestamp::now().as_second() as u64 });
        let (group, volume) =
            id.split_once(OF).map(|(group, volume)| (group.into(), volume.into())).unwrap_or_default();
        let snapshot = Snapshot { bytes, id: id.to_owned(), volume, created_seconds, is_ready: true, group };
        Some(OneSnapshot { snapshot: Some(snapshot) })
    }

    /// The request's members are snapshots.
    fn find_group(&self, node: &Node, GroupRequest { id, members, secrets }: GroupRequest) -> Result<OneGroup, Status> {
        self.authorize(&secrets)?;
        let find = |member: &String| self.find_snapshot(node, member)?.snapshot.filter(|found| found.group == id);
        let snapshots: Vec<_> =
            members.iter().map(find).collect::<Option<_>>().ok_or(Status::not_found("no such group"))?;
        let created_seconds = snapshots[0].created_seconds.clone();
        Ok(OneGroup { group: Some(Group { id, snapshots, created_seconds, is_ready: true }) })
    }

    /// The request's members are volumes.
    fn create_group(&self, node: &Node, request: GroupRequest) -> Result<OneGroup, Status> {
        self.authorize(&request.secrets)?;
        let volumes = self.volumes.lock().unwrap();
        let members: Vec<_> = request.members.iter().map(|volume| format!("{}{OF}{volume}", request.id)).collect();
        let copies = request.members.iter().zip(&members);
        let copies = copies.map(|(volume, member)| (&volumes[volume].disk, self.snapshot_file(node, member)));
        Disk::copy_together(&copies.filter(|(_, file)| !file.exists()).collect::<Vec<_>>());
        self.find_group(node, GroupRequest { members, ..request })
    }

    /// A new snapshot is ready when it is asked for again.
    fn create_snapshot(&self, node: &Node, request: CreateSnapshot) -> Result<OneSnapshot, Status> {
        self.authorize(&request.secrets)?;
        let volumes = self.volumes.lock().unwrap();
        if let Some(known) = self.find_snapshot(node, &request.name) {
            return Ok(known);
        }
        let volume = volumes.get(&request.volume).ok_or(Status::not_found("no such volume"))?;
        volume.disk.copy_to(&self.snapshot_file(node, &request.name));
        let taken = self.find_snapshot(node, &request.name).and_then(|found| found.snapshot);
        Ok(OneSnapshot { snapshot: taken.map(|snapshot| Snapshot { is_ready: false, ..snapshot }) })
    }

    pub fn create_volume(&self, node: &Node, request: CreateVolume) -> Result<Volume, Status> {
        let (mut volumes, image) = (self.volumes.lock().unwrap(), self.store.join(format!("{}.disk", request.name)));
        if let Some(known) = volumes.get(&request.name) {
            return Ok(known.reply.clone());
        }
        match request.source.clone().unwrap_or_default() {
            Source { snapshot: Some(Id { id }), .. } => {
                self.find_snapshot(node, &id).ok_or(Status::not_found("no such snapshot"))?;
                crate::support::Cmd::new("cp", "--sparse=always").args([&self.snapshot_file(node, &id), &image]).ok();
            }
            Source { volume: Some(Id { id }), .. } => {
                volumes.get(&id).ok_or(Status::not_found("no such volume"))?.disk.copy_to(&image)
            }
            _ => {}
        }
        let bytes = request.required_bytes.map_or(1, |bytes| bytes.value).next_multiple_of(SIZE_STEP);
        let topology = request.requirements.and_then(|wanted| wanted.preferred.into_iter().next());
        let reply = Volume { bytes, id: request.name.clone(), source: request.source, topology };
        let disk = Disk::attach(image, bytes, request.access.iter().any(|access| access.block.is_some()));
        volumes.insert(request.name, Attached { disk, reply: reply.clone(), published: BTreeMap::new() });
        Ok(reply)
    }

    fn delete_volume(&self, Id { id }: Id) -> Result<(), Status> {
        let mut volumes = self.volumes.lock().unwrap();
        if volumes.get(&id).is_some_and(|volume| !volume.published.is_empty()) {
            return Err(Status::failed_precondition("the volume is in use"));
        }
        volumes.remove(&id).into_iter().for_each(|volume| volume.disk.delete());
        Ok(())
    }

    /// A volume that it does not know is an inline or a static one, and starts as `Options::format` leaves it.
    fn publish(&self, node: &Node, Publish { volume: id, target }: Publish) -> Result<(), Status> {
        let is_new = !self.volumes.lock().unwrap().contains_key(&id);
        self.create_volume(node, CreateVolume { name: id.clone(), ..CreateVolume::default() })?;
        let mut volumes = self.volumes.lock().unwrap();
        let volume = volumes.get_mut(&id).unwrap();
        if let (true, Some(format), Some(folder)) = (is_new, &self.options.format, &volume.disk.folder) {
            format(&id, folder);
        }
        let segments = |topology: Option<Topology>| topology.map(|topology| topology.segments);
        if volume.reply.topology.is_some() && segments(volume.reply.topology.clone()) != segments(self.topology(node)) {
            return Err(Status::failed_precondition("this node cannot reach the volume"));
        }
        if volume.published.values().any(|other| *other != node.name) {
            return Err(Status::failed_precondition("the volume is attached to another node"));
        }
        volume.disk.publish(&node.process, &target);
        volume.published.insert(target, node.name.clone());
        Ok(())
    }
}
