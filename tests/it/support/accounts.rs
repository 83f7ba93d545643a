//! The shipped accounts and roles, for servers and runners that tests start as processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use super::{Cmd, Lab, repo, unique};

const ACCOUNTS: [&str; 4] = ["ark-server", "ark-runner", "ark-store", "ark-mover"];

/// A folder of kubeconfigs, one for each account in a namespace.
#[derive(Clone)]
pub struct Accounts(PathBuf);

impl Lab {
    /// Creates all of `manifests/rbac.yaml` for `namespace`.
    pub(super) fn install_roles(&self, namespace: &str) {
        let manifest = include_str!("../../../manifests/rbac.yaml").replace("heptio-ark", namespace);
        serde_saphyr::from_multiple(&manifest).unwrap().into_iter().for_each(|object| drop(self.create(object)));
    }
}

impl Accounts {
    /// Each goes where the administrator's `kubeconfig` leads, and impersonates its account.
    pub fn new(lab: &Lab, namespace: &str, kubeconfig: &Path) -> Self {
        let (folder, mut config) =
            (lab.scratch(), serde_saphyr::from_str::<Value>(&fs::read_to_string(kubeconfig).unwrap()).unwrap());
        for account in ACCOUNTS {
            for user in config["users"].as_array_mut().unwrap() {
                user["user"]["as"] = format!("system:serviceaccount:{namespace}:{account}").into();
            }
            fs::write(folder.join(account), config.to_string()).unwrap();
        }
        Self(folder)
    }

    /// Makes a command from [`program`] use these accounts.
    pub fn apply(&self, command: Cmd) -> Cmd {
        command.env("KUBECONFIG", self.0.join(ACCOUNTS[0])).env("LAB_RUNNER", env!("CARGO_BIN_EXE_ark-run"))
    }
}

/// `ark`, or beside it the `ark-run` that picks an account by its verb. A server starts the one that lies beside it.
pub(super) fn program(name: &str) -> PathBuf {
    static FOLDER: LazyLock<&Path> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let [ark, runner] = [(); 2].map(|()| folder.join(unique("new")));
        fs::hard_link(env!("CARGO_BIN_EXE_ark"), &ark).unwrap();
        std::os::unix::fs::symlink(repo("tests/lab/ark-run"), &runner).unwrap();
        for (new, name) in [(ark, "ark"), (runner, "ark-run")] {
            fs::rename(&new, folder.join(name)).unwrap();
            // Renaming a link over another to the same file leaves both.
            fs::remove_file(new).ok();
        }
        folder
    });
    FOLDER.join(name)
}
