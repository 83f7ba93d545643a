//! Virtual machines, under KubeVirt's own schemas. The test makes what KubeVirt's controllers would; no guest runs.

use super::*;

const MACHINES: &str = "virtualmachines";
const FIRMWARE_UUID: &str = "5d307ca9-b3ef-428c-8861-06e72d69f223";

fn install_crds(lab: &Lab) {
    let schemas = read(Path::new(&lab_setting("LAB_TOOLS")).join("kubevirt-schemas.go"));
    let schema = |name: &str| {
        let (_, rest) = schemas.split_once(&format!("\"{name}\": `")).unwrap();
        let yaml = rest.split_once("\n`,").unwrap().0;
        serde_saphyr::from_str::<Value>(&format!("{yaml}\n")).unwrap()["openAPIV3Schema"].take()
    };
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let spec = schema("datavolumetemplatespec")["properties"]["spec"].take();
    let data_volume = json!({"type": "object", "properties": {"spec": spec, "status": open}});
    for (kind, group, version, scope) in [
        ("VirtualMachine", "kubevirt.io", "v1", "Namespaced"),
        ("VirtualMachineInstance", "kubevirt.io", "v1", "Namespaced"),
        ("VirtualMachineClusterInstancetype", "instancetype.kubevirt.io", "v1beta1", "Cluster"),
        ("VirtualMachinePreference", "instancetype.kubevirt.io", "v1beta1", "Namespaced"),
        ("DataVolume", "cdi.kubevirt.io", "v1beta1", "Namespaced"),
    ] {
        let (singular, name) = (kind.to_lowercase(), format!("{}s.{group}", kind.to_lowercase()));
        let schema = if kind == "DataVolume" { data_volume.clone() } else { schema(&singular) };
        let version = json!({
            "name": version, "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": schema},
        });
        lab.create(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": singular + "s"}, "versions": [version]},
        }));
        lab.wait_condition("customresourcedefinitions", "", &name, "Established");
    }
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
}

/// A running machine `vm`, of which only the VirtualMachine has a label.
fn start_machine(lab: &Lab, driver: &Driver, ns: &str) {
    let create = |api: &str, kind: &str, name: &str, owners: Value, mut object: Value| {
        (object["apiVersion"], object["kind"]) = (api.into(), kind.into());
        (object["metadata"]["name"], object["metadata"]["ownerReferences"]) = (name.into(), owners);
        object["metadata"]["namespace"] = if kind.contains("Cluster") { Value::Null } else { ns.into() };
        lab.create(object)
    };
    let (types, size) = ("instancetype.kubevirt.io/v1beta1", json!({"cpu": {"guest": 2}, "memory": {"guest": "1Gi"}}));
    create(types, "VirtualMachineClusterInstancetype", ns, Value::Null, json!({"spec": size}));
    create(types, "VirtualMachinePreference", "linux", Value::Null, json!({"spec": {}}));
    for name in ["cloud-init", "keys", "unrelated"] {
        create("v1", "Secret", name, Value::Null, json!({}));
    }
    let guest = json!({
        "domain": {
            "firmware": {"uuid": FIRMWARE_UUID},
            "devices": {"interfaces": [{"name": "default", "macAddress": "02:00:00:00:00:01", "masquerade": {}}]},
        },
        "volumes": [
            {"name": "root", "dataVolume": {"name": "root"}},
            {"name": "extra", "persistentVolumeClaim": {"claimName": "extra", "hotpluggable": true}},
            {"name": "init", "cloudInitNoCloud": {"secretRef": {"name": "cloud-init"}}},
        ],
        "accessCredentials": [
            {"sshPublicKey": {"source": {"secret": {"secretName": "keys"}}, "propagationMethod": {"noCloud": {}}}},
        ],
    });
    let import = json!({"source": {"http": {"url": "http://images.invalid/root.qcow2"}}, "pvc": driver.pvc_spec()});
    let spec = json!({
        "runStrategy": "Always", "instancetype": {"name": ns}, "template": {"spec": guest},
        "preference": {"name": "linux", "kind": "VirtualMachinePreference"},
        "dataVolumeTemplates": [{"metadata": {"name": "root"}, "spec": import}],
    });
    let machine = json!({"metadata": {"labels": {"app": "vm"}}, "spec": spec});
    let machine = owned_by(&create("kubevirt.io/v1", "VirtualMachine", "vm", Value::Null, machine));
    create("apps/v1", "ControllerRevision", "vm-size", machine.clone(), json!({"revision": 0, "data": {"spec": size}}));
    let status = json!({"instancetypeRef": {"name": ns, "controllerRevisionRef": {"name": "vm-size"}}});
    lab.patch_status(MACHINES, ns, "vm", status);
    let root = create("cdi.kubevirt.io/v1beta1", "DataVolume", "root", machine.clone(), json!({"spec": import}));
    lab.patch_status("datavolumes", ns, "root", json!({"phase": "Succeeded"}));
    for (name, owners) in [("root", owned_by(&root)), ("extra", Value::Null), (STATE, machine.clone())] {
        create("v1", "PersistentVolumeClaim", name, owners, json!({"spec": driver.pvc_spec()}));
    }
    let instance = create("kubevirt.io/v1", "VirtualMachineInstance", "vm", machine, json!({"spec": guest}));

    // KubeVirt mounts a hot-plugged disk from the node, and not through the launcher pod's spec.
    let volumes = ["root", STATE].map(|pvc| json!({"name": &pvc[..4], "persistentVolumeClaim": {"claimName": pvc}}));
    let mut volumes = Vec::from(volumes);
    volumes.push(json!({"name": "plugged", "hostPath": {"path": driver.folder(ns, "extra")}}));
    let mut launcher = pod(ns, LAUNCHER, volumes.into());
    let freezer = |state: &str| json!(["sh", "-c", format!("printf {state} | tee /root/disk.img /plugged/disk.img")]);
    launcher["metadata"]["labels"] = json!({"kubevirt.io": "virt-launcher"});
    launcher["metadata"]["annotations"] = json!({
        "pre.hook.backup.velero.io/container": "compute", "pre.hook.backup.velero.io/command": freezer("frozen").to_string(),
        "post.hook.backup.velero.io/container": "compute", "post.hook.backup.velero.io/command": freezer("thawed").to_string(),
    });
    launcher["spec"]["containers"][0]["name"] = "compute".into();
    create("v1", "Pod", LAUNCHER, owned_by(&instance), launcher);
    shell(lab, ns, LAUNCHER, "printf keys >/pers/tpm");
}

const LAUNCHER: &str = "virt-launcher-vm-x7k2p";
const STATE: &str = "persistent-state-for-vm-b4n9q";

#[test]
fn node_csi_a_virtual_machine_is_frozen_brings_what_it_needs_and_is_cloned_with_a_new_identity() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let driver = Driver::start(lab, Options { binds_at_once: true, ..Options::default() });
    let (ns, copy) = (lab.namespace("guests"), unique("copy"));
    install_crds(lab);
    start_machine(lab, &driver, &ns);
    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store).ok();
    direct(&format!("backup create b --include-namespaces {ns} --selector app=vm --snapshot-move-data=false"));
    assert_eq!(shell(lab, &ns, LAUNCHER, "cat /root/disk.img"), "thawed");
    lab.delete_namespace(&ns);
    remove(lab, "virtualmachineclusterinstancetypes", "", &ns);

    for target in [&ns, &copy] {
        direct(&format!("restore create --from-backup b --only {MACHINES}/{ns}/vm --namespace-mappings {ns}:{target}"));
        let names =
            |resource| Vec::from_iter(lab.list(resource, target).iter().map(|it| it["metadata"]["name"].clone()));
        assert_eq!(names("secrets"), ["cloud-init", "keys"]);
        assert_eq!(
            (names("virtualmachinepreferences"), names("controllerrevisions")),
            (vec![json!("linux")], vec![json!("vm-size")])
        );
        assert_eq!((names("pods"), names("virtualmachineinstances")), (vec![], vec![]));
        let files = [("root", "disk.img"), ("extra", "disk.img"), (STATE, "tpm")];
        assert_eq!(files.map(|(pvc, file)| read(driver.folder(target, pvc).join(file))), ["frozen", "frozen", "keys"]);

        let (disk, data_volume) = (lab.get(PVCS, target, "root"), lab.get("datavolumes", target, "root"));
        assert_eq!(disk["metadata"]["annotations"]["cdi.kubevirt.io/storage.populatedFor"], "root");
        assert_eq!(data_volume["metadata"]["annotations"]["cdi.kubevirt.io/storage.prePopulated"], "root");
        let machine = lab.get(MACHINES, target, "vm");
        assert_eq!(disk["metadata"]["ownerReferences"], owned_by(&data_volume));
        assert_eq!(data_volume["metadata"]["ownerReferences"], owned_by(&machine));
        assert_eq!(machine["spec"]["instancetype"]["revisionName"], "vm-size");
        let domain = &machine["spec"]["template"]["spec"]["domain"];
        assert_eq!(domain["firmware"]["uuid"].as_str().unwrap() == FIRMWARE_UUID, *target == ns);
        assert_eq!(domain["devices"]["interfaces"][0]["macAddress"].is_string(), *target == ns);
    }
    assert_eq!(lab.get("virtualmachineclusterinstancetypes", "", &ns)["spec"]["cpu"]["guest"], 2);
    [ns, copy].iter().for_each(|namespace| lab.delete("namespaces", "", namespace));
    // Their schemas are large, and would slow down the API server for the tests that follow.
    for name in ["virtualmachines.kubevirt.io", "virtualmachineinstances.kubevirt.io"] {
        lab.delete("customresourcedefinitions", "", name);
    }
}
