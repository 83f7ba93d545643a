//! A namespace for Ark's objects, with a bucket, in three degrees of installation.

use serde_json::{Value, json};

use super::accounts::program;
use super::{Accounts, Bucket, Cmd, Lab, Process, unique};

/// The image that [`Lab::load_image`] loads.
pub const IMAGE: &str = "localhost/ark:dev";

/// The phase of one of Ark's objects, or `""`.
pub fn phase(object: &Value) -> &str {
    object["status"]["phase"].as_str().unwrap_or_default()
}

/// Whether a run has ended.
pub fn is_final(object: &Value) -> bool {
    ["Completed", "PartiallyFailed", "Failed", "FailedValidation", "Cancelled"].contains(&phase(object))
}

/// Ark in a namespace of its own, whose location `default` is a new bucket.
pub struct Ark {
    /// The cluster.
    pub lab: Lab,
    /// The namespace.
    pub ns: String,
    /// The default location's bucket.
    pub bucket: Bucket,
    /// The server, if it runs as a process.
    pub server: Option<Process>,
    in_pods: bool,
    accounts: Accounts,
}

impl Lab {
    /// Installs Ark's CRDs, unless that is done.
    pub fn install_crds(&self) {
        self.has_crds.get_or_init(|| {
            let crds = ::ark::api::crds().into_iter().map(|crd| serde_json::to_value(crd).unwrap());
            let mut names = Vec::new();
            for mut crd in crds {
                let name = crd["metadata"]["name"].as_str().unwrap().to_owned();
                let (method, target) = match self.find("customresourcedefinitions", "", &name) {
                    Some(old) => {
                        crd["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
                        ("PUT", name.as_str())
                    }
                    None => ("POST", ""),
                };
                let (code, reply) =
                    self.request(method, &self.path("customresourcedefinitions", "", target), Some(&crd));
                assert!(code < 300 || code == 409, "{name}: {}", reply["message"]);
                names.push(name);
            }
            for name in names {
                self.wait_condition("customresourcedefinitions", "", &name, "Established");
            }
        });
    }

    /// Ark with no server: nothing runs until the test starts `ark-run`.
    pub fn ark(&self) -> Ark {
        self.ark_on(Bucket::create())
    }

    /// Like [`Lab::ark`], on an existing bucket.
    pub fn ark_on(&self, bucket: Bucket) -> Ark {
        self.install_crds();
        let ark = Ark::new(self, self.namespace("ark"), bucket, false);
        self.install_roles(&ark.ns);
        self.create(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "cloud-credentials", "namespace": ark.ns},
            "stringData": {"cloud": ark.bucket.credentials()},
        }));
        let mut spec = ark.bucket.location_spec();
        spec["default"] = true.into();
        ark.create("BackupStorageLocation", "default", spec);
        ark
    }

    /// Ark with `ark server --runner process` and more `flags`.
    pub fn ark_with_server(&self, flags: &str) -> Ark {
        let mut ark = self.ark();
        ark.server = Some(ark.server_command(0, flags).spawn());
        ark
    }

    /// Ark as `ark install` with more `flags` leaves it: the shipped image, RBAC and Jobs. It needs [`Lab::node`].
    pub fn ark_installed(&self, flags: &str) -> Ark {
        self.ark_installed_in(&unique("ark"), flags)
    }

    /// The same in a namespace that the test has prepared.
    pub fn ark_installed_in(&self, namespace: &str, flags: &str) -> Ark {
        self.install_crds();
        self.load_image();
        let ark = Ark::new(self, namespace.to_owned(), Bucket::create(), true);
        let keys = self.scratch().join("credentials");
        std::fs::write(&keys, ark.bucket.credentials()).unwrap();
        let config = format!("region=us-east-1,s3ForcePathStyle=true,s3Url={}", ark.bucket.endpoint);
        ark.cli(&format!("install --wait --image {IMAGE} --provider aws --bucket {} {flags}", ark.bucket.name))
            .args((!flags.contains("--recipient")).then_some("--no-encryption"))
            .args(["--backup-location-config", &config, "--secret-file"])
            .arg(keys)
            .ok();
        ark
    }
}

impl Ark {
    fn new(lab: &Lab, ns: String, bucket: Bucket, in_pods: bool) -> Self {
        Self {
            lab: lab.clone(),
            accounts: Accounts::new(lab, &ns, lab.kubeconfig()),
            ns,
            bucket,
            server: None,
            in_pods,
        }
    }

    /// `ark`, in this namespace.
    pub fn cli(&self, words: &str) -> Cmd {
        self.lab.cli(&format!("--namespace {} {words}", self.ns))
    }

    /// `ark-run <verb> <ns>/<name>`, under the account that its Job would have.
    pub fn runner(&self, verb: &str, name: &str) -> Cmd {
        self.accounts.apply(Cmd::new(program("ark-run"), &format!("{verb} {}/{name}", self.ns)))
    }

    /// `ark server --runner process` under the shipped roles, with its metrics on a loopback `port`, which may be 0.
    pub fn server_command(&self, port: u16, flags: &str) -> Cmd {
        let words =
            format!("--namespace {} server --runner process --metrics-address 127.0.0.1:{port} {flags}", self.ns);
        self.accounts.apply(Cmd::new(program("ark"), &words).args(["--helper-image", "localhost/busybox:lab"]))
    }

    /// Creates one of Ark's objects.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"name": name, "namespace": self.ns});
        self.lab.create(json!({"apiVersion": "ark.heptio.com/v1", "kind": kind, "metadata": metadata, "spec": spec}))
    }

    /// One of Ark's objects, by its bare plural, such as `backups`.
    #[track_caller]
    pub fn get(&self, plural: &str, name: &str) -> Value {
        self.lab.get(&format!("{plural}.ark.heptio.com"), &self.ns, name)
    }

    /// Waits until a run has a final phase.
    #[track_caller]
    pub fn wait_final(&self, plural: &str, name: &str) -> Value {
        self.lab.wait_for(&format!("{plural}.ark.heptio.com"), &self.ns, name, is_final)
    }

    /// Creates a Backup and gives it in its final phase. With no server, it runs `ark-run` itself.
    #[track_caller]
    pub fn backup(&self, name: &str, spec: Value) -> Value {
        self.run("Backup", name, spec)
    }

    /// Like [`Ark::backup`], for a Restore.
    #[track_caller]
    pub fn restore(&self, name: &str, spec: Value) -> Value {
        self.run("Restore", name, spec)
    }

    #[track_caller]
    fn run(&self, kind: &str, name: &str, spec: Value) -> Value {
        let verb = kind.to_lowercase();
        let plural = format!("{verb}s");
        self.create(kind, name, spec);
        if self.in_pods || self.server.is_some() {
            return self.wait_final(&plural, name);
        }
        let output = self.runner(&verb, name).run();
        let object = self.get(&plural, name);
        assert!(is_final(&object), "the runner left the phase {:?}: {output}", phase(&object));
        assert_eq!(output.status.success(), phase(&object) == "Completed", "{}: {output}", object["status"]);
        println!("{output}");
        object
    }

    /// What the pods in this namespace have logged.
    pub fn pod_logs(&self) -> String {
        let log = |pod: &Value| {
            let name = pod["metadata"]["name"].as_str().unwrap();
            let (_, log) = self.lab.request("GET", &(self.lab.path("pods", &self.ns, name) + "/log"), None);
            format!("---- pod {name} ({})\n{}\n", phase(pod), log.as_str().map_or(log.to_string(), str::to_owned))
        };
        self.lab.list("pods", &self.ns).iter().map(log).collect()
    }
}

impl Drop for Ark {
    /// Stops an installed server, and keeps the rest for whoever looks into a failure.
    fn drop(&mut self) {
        if self.in_pods {
            if std::thread::panicking() {
                eprintln!("{}", self.pod_logs());
            }
            self.lab.request("DELETE", &self.lab.path("deployments", &self.ns, ""), None);
            // Each policy that stays bound is evaluated for every later test's objects.
            let binding = self.lab.path("validatingadmissionpolicybindings", "", &format!("ark-tenants-{}", self.ns));
            self.lab.request("DELETE", &binding, None);
        }
    }
}
