//! Clusters: the shared one, and private ones.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use kube::config::{KubeConfigOptions, Kubeconfig};

use super::objects::Resource;
use super::{Cmd, Output, block_on, lab_setting, repo, unique};

/// A cluster, with an administrator's rights.
#[derive(Clone)]
pub struct Lab {
    dir: PathBuf,
    kubeconfig: PathBuf,
    client: kube::Client,
    pub(super) resources: Arc<Mutex<Vec<Resource>>>,
    pub(super) has_crds: Arc<OnceLock<()>>,
}

impl Lab {
    /// The cluster that all tests share. It may have no node, so do not count on pods running, or on their not running.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Lab> = LazyLock::new(|| Lab::in_dir(lab_setting("LAB_DIR").into()));
        &SHARED
    }

    /// A shared cluster in which pods run.
    pub fn node() -> &'static Self {
        static GIVEN: LazyLock<Option<Lab>> = LazyLock::new(|| {
            let kubeconfig = std::env::var_os("ARK_TEST_KUBECONFIG").filter(|path| !path.is_empty())?;
            Some(Lab::connect(lab_setting("LAB_DIR").into(), kubeconfig.into()))
        });
        GIVEN.as_ref().unwrap_or_else(|| {
            let lab = Self::shared();
            assert!(lab.dir.join("kubelet.yaml").exists(), "this test needs a node: its name must start with `node_`");
            lab
        })
    }

    /// A new, empty control plane with no node, for this test alone. It takes several seconds to start.
    pub fn private() -> PrivateLab {
        Self::private_with(true, "")
    }

    /// Like [`Lab::private`], optionally without kube-controller-manager, and with more API server flags.
    pub fn private_with(controllers: bool, api_flags: &str) -> PrivateLab {
        let dir = Path::new(&lab_setting("LAB_DIR")).join(unique("private"));
        script(&dir, "up --no-node")
            .env("LAB_OWNER", std::process::id().to_string())
            .env("LAB_WITHOUT", if controllers { "store" } else { "store controllers" })
            .env("LAB_API_FLAGS", api_flags)
            .env("GOMAXPROCS", std::env::var_os("GOMAXPROCS").unwrap_or_default())
            .ok();
        PrivateLab(Self::in_dir(dir))
    }

    fn in_dir(dir: PathBuf) -> Self {
        let kubeconfig = dir.join("kubeconfig");
        Self::connect(dir, kubeconfig)
    }

    fn connect(dir: PathBuf, kubeconfig: PathBuf) -> Self {
        let client = block_on(async {
            let file = Kubeconfig::read_from(&kubeconfig).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            config.default_retry = false;
            config.disable_compression = true;
            kube::Client::try_from(config).unwrap()
        });
        Self { dir, kubeconfig, client, resources: Arc::default(), has_crds: Arc::default() }
    }

    /// The same cluster with the rights of the user `name`, in requests and in commands.
    pub fn as_user(&self, name: &str) -> Self {
        let mut config: serde_json::Value =
            serde_saphyr::from_str(&std::fs::read_to_string(&self.kubeconfig).unwrap()).unwrap();
        for user in config["users"].as_array_mut().unwrap() {
            user["user"]["as"] = name.into();
        }
        let kubeconfig = self.scratch().join("kubeconfig");
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { resources: self.resources.clone(), ..Self::connect(self.dir.clone(), kubeconfig) }
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The administrator's client.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// A new folder that lasts as long as the lab.
    pub fn scratch(&self) -> PathBuf {
        let dir = self.dir.join("scratch").join(unique("dir"));
        std::fs::create_dir_all(&dir).unwrap();
        dir
    }

    /// The ID of the first process of node `lab-<number>`.
    pub fn node_process(&self, number: usize) -> String {
        std::fs::read_to_string(self.dir.join(format!("lab-{number}/pid"))).unwrap().trim().to_owned()
    }

    /// Any program, pointed at this cluster. `words` are split at white space.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, words: &str) -> Cmd {
        Cmd::new(program, words).env("KUBECONFIG", &self.kubeconfig)
    }

    /// `kubectl`. It costs far more CPU than [`Lab::get`] and its kin, so do not poll with it.
    pub fn kubectl(&self, words: &str) -> Cmd {
        self.command("kubectl", words)
    }

    /// `ark`.
    pub fn cli(&self, words: &str) -> Cmd {
        self.command(env!("CARGO_BIN_EXE_ark"), words)
    }

    /// `ark-run`.
    pub fn runner(&self, words: &str) -> Cmd {
        self.command(env!("CARGO_BIN_EXE_ark-run"), words)
    }

    /// Loads `localhost/postgres:lab` into the node, unless that is done.
    pub fn load_postgres(&self) {
        static LOADED: OnceLock<Output> = OnceLock::new();
        LOADED.get_or_init(|| self.loader("load").arg(Path::new(&lab_setting("LAB_TOOLS")).join("postgres.tar")).ok());
    }

    /// Loads `localhost/mariadb:lab` into the node.
    pub fn load_mariadb(&self) {
        self.loader("load").arg(Path::new(&lab_setting("LAB_TOOLS")).join("mariadb.tar")).ok();
    }

    fn loader(&self, words: &str) -> Cmd {
        let names = ["LAB_INSIDE", "ARK_TEST_LOAD", "HOME", "USER", "XDG_RUNTIME_DIR"];
        names
            .iter()
            .fold(script(&self.dir, words), |load, name| load.env(name, std::env::var_os(name).unwrap_or_default()))
    }

    /// Builds the image from the binaries under test and loads it into the node, unless that is done.
    pub fn load_image(&self) {
        static LOADED: OnceLock<()> = OnceLock::new();
        LOADED.get_or_init(|| {
            let binaries = Path::new(env!("CARGO_BIN_EXE_ark")).parent().unwrap();
            self.loader("image").arg(binaries).ok();
        });
    }
}

fn script(dir: &Path, words: &str) -> Cmd {
    Cmd::new(repo("tests/lab/lab"), words).env("LAB_DIR", dir).env("LAB_TOOLS", lab_setting("LAB_TOOLS"))
}

/// A control plane that is destroyed when this is dropped.
pub struct PrivateLab(Lab);

impl PrivateLab {
    /// Kills the API server, and returns once it is back.
    pub fn restart_api(&self) {
        script(&self.dir, "restart-api").ok();
    }

    /// `etcdctl`, pointed at this cluster's etcd.
    pub fn etcdctl(&self, words: &str) -> Cmd {
        let settings = std::fs::read_to_string(self.dir.join("env")).unwrap();
        let endpoint = settings.lines().find_map(|line| line.strip_prefix("LAB_ETCD=")).unwrap();
        Cmd::new("etcdctl", words).env("ETCDCTL_ENDPOINTS", endpoint)
    }
}

impl Deref for PrivateLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Drop for PrivateLab {
    fn drop(&mut self) {
        script(&self.dir, "down").run();
    }
}
