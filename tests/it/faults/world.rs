//! What the cases share: an application, intact backups of it, and the requests that undisturbed runs make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use base64::prelude::*;
use rand::prelude::*;
use serde_json::{Value, json};

use super::plan::{Plan, Trace, Work};
use super::proxy::Upstream;
use crate::support::*;

/// Planted in the application's Secrets. It may appear in the archive and nowhere else.
pub const MARKER: &str = "planted-marker-5f3759df";

/// A bucket's files, by key.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn files(bucket: &Bucket) -> Files {
    bucket.keys().into_iter().map(|key| (key.clone(), bucket.get(&key))).collect()
}

/// A namespace of objects that no case changes.
pub struct App {
    pub lab: Lab,
    pub ns: String,
    pub contents: Contents,
}

impl App {
    const GROUP: &str = "faults.example.com";
    const RESOURCES: [&str; 5] = ["configmaps", "secrets", "roles", "services", "gadgets.faults.example.com"];

    /// `bulk` is the number of Secrets that are filled with a megabyte of noise.
    pub fn install(lab: &Lab, bulk: usize) -> Self {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({"metadata": {"name": format!("gadgets.{}", Self::GROUP)}, "spec": {
            "group": Self::GROUP, "scope": "Namespaced", "names": {"plural": "gadgets", "kind": "Gadget"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        }});
        lab.request("POST", &lab.path("customresourcedefinitions", "", ""), Some(&crd));

        let ns = lab.namespace("app");
        let create = |api_version: &str, kind: &str, name: &str, mut object: Value| {
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
            (object["metadata"]["name"], object["metadata"]["namespace"]) = (name.into(), ns.as_str().into());
            lab.create(object)
        };
        let gadget =
            create("faults.example.com/v1", "Gadget", "owner", json!({"spec": {"serial": i64::MAX, "home": ns}}));
        let owner = json!({"apiVersion": gadget["apiVersion"], "kind": "Gadget", "name": "owner", "uid": gadget["metadata"]["uid"]});
        create("v1", "ConfigMap", "owned", json!({"metadata": {"ownerReferences": [owner]}}));
        for index in 0..11 {
            create("v1", "ConfigMap", &format!("page-{index}"), json!({"data": {"index": index.to_string()}}));
        }
        create("v1", "Secret", "password", json!({"stringData": {"password": MARKER}}));
        create("v1", "Service", "web", json!({"spec": {"ports": [{"port": 80}]}}));
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
        create("rbac.authorization.k8s.io/v1", "Role", "app:reader", json!({"rules": rules}));
        for index in 0..bulk {
            let mut noise = vec![0; 1_000_000];
            StdRng::seed_from_u64(index as u64).fill_bytes(&mut noise);
            create("v1", "Secret", &format!("bulk-{index}"), json!({"data": {"noise": BASE64_STANDARD.encode(noise)}}));
        }
        Self { lab: lab.clone(), contents: lab.contents(&ns, &Self::RESOURCES), ns }
    }

    pub fn backup_spec(&self) -> Value {
        json!({"includedNamespaces": [self.ns], "includedResources": Self::RESOURCES})
    }

    #[track_caller]
    pub fn assert_restored_in(&self, namespace: &str) {
        assert_same(&self.lab.contents(namespace, &Self::RESOURCES), &self.contents);
    }
}

pub struct World {
    pub lab: Lab,
    pub api: Upstream,
    pub app: App,
    pub identity_file: PathBuf,
    large_app: OnceLock<App>,
    rival_app: OnceLock<App>,
    earlier: [OnceLock<Files>; 2],
    stores: [OnceLock<Emulator>; 3],
    traces: [[OnceLock<Trace>; 4]; 3],
}

impl World {
    pub fn new(lab: &Lab) -> Self {
        lab.install_crds();
        let identity_file = lab.scratch().join("identity");
        Cmd::new("age-keygen", "-o").arg(&identity_file).ok();
        Self {
            lab: lab.clone(),
            api: Upstream::api(lab.kubeconfig()),
            app: App::install(lab, 0),
            identity_file,
            large_app: OnceLock::new(),
            rival_app: OnceLock::new(),
            earlier: Default::default(),
            stores: Default::default(),
            traces: Default::default(),
        }
    }

    pub fn bucket(&self, cloud: Cloud) -> Bucket {
        self.stores[cloud as usize].get_or_init(|| Emulator::start(cloud)).bucket()
    }

    pub fn app_for(&self, work: Work) -> &App {
        if work == Work::LargeBackup { self.large_app.get_or_init(|| App::install(&self.lab, 9)) } else { &self.app }
    }

    /// A different application, in a second cluster.
    pub fn rival_app(&self) -> &App {
        self.rival_app.get_or_init(|| App::install(Lab::shared(), 0))
    }

    pub fn encrypt(&self, ark: &Ark) {
        let identity = std::fs::read_to_string(&self.identity_file).unwrap();
        let recipient = identity.split_whitespace().find(|word| word.starts_with("age1")).unwrap();
        ark.lab.patch("secrets", &ark.ns, "cloud-credentials", json!({"stringData": {"identity": identity}}));
        let encryption = json!({"disabled": null, "recipients": [recipient], "identity": {"name": "cloud-credentials", "key": "identity"}});
        ark.lab.patch("backupstoragelocations", &ark.ns, "default", json!({"spec": {"encryption": encryption}}));
    }

    /// The files of a backup named `earlier`, with which every case's bucket starts.
    pub fn earlier(&self, encrypted: bool) -> &Files {
        self.earlier[usize::from(encrypted)].get_or_init(|| {
            let ark = self.lab.ark();
            if encrypted {
                self.encrypt(&ark);
            }
            let backup = ark.backup("earlier", self.app.backup_spec());
            assert_eq!(phase(&backup), "Completed", "{}", backup["status"]);
            files(&ark.bucket)
        })
    }

    pub fn trace(&self, plan: Plan, record: impl FnOnce() -> Trace) -> &Trace {
        self.traces[plan.cloud as usize][plan.work as usize].get_or_init(record)
    }
}
