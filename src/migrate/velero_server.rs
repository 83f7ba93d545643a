//! What Velero's Deployment tells: its flags, the Secrets that it mounts, and its plugins.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, PodSpec};

use super::survey::{Kind, Survey};
use crate::controller::Options;

/// Flags whose effect the plan writes into each location or schedule.
const IN_OBJECTS: [&str; 7] = [
    "default-backup-storage-location",
    "default-backup-ttl",
    "default-item-operation-timeout",
    "default-snapshot-move-data",
    "default-volume-snapshot-locations",
    "default-volumes-to-fs-backup",
    "default-volumes-to-restic",
];
/// The images whose object stores Ark has built in, and CSI, which was a plugin until Velero 1.14.
const BUILT_IN: [&str; 4] = ["plugin-for-aws", "plugin-for-gcp", "plugin-for-microsoft-azure", "plugin-for-csi"];

/// Without a Deployment, it is a server with no settings.
#[derive(Default)]
pub(super) struct VeleroServer {
    pub exists: bool,
    pod: PodSpec,
    container: Container,
    flags: BTreeMap<String, String>,
}

impl VeleroServer {
    pub(super) fn find(velero: &Survey) -> Self {
        let is_server = |container: &&Container| {
            let line = words(container);
            let program = line.first().is_some_and(|program| program.ends_with("velero"));
            (program || container.name == "velero") && line.contains(&"server")
        };
        let found = velero.parsed(Kind::Deployment).find_map(|deployment: Deployment| {
            let pod = deployment.spec?.template.spec?;
            let container = pod.containers.iter().find(is_server)?.clone();
            Some(Self { exists: true, flags: flags(&words(&container)), pod, container })
        });
        found.unwrap_or_default()
    }

    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.flags.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.flag(name).is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }

    /// The value of an environment variable. It is empty if the variable is set from another source.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        let variable = self.container.env.as_ref()?.iter().find(|variable| variable.name == name)?;
        Some(variable.value.as_deref().unwrap_or_default())
    }

    /// The Secrets whose keys all become variables.
    pub(super) fn variable_secrets(&self) -> impl Iterator<Item = &str> {
        self.container.env_from.iter().flatten().filter_map(|source| Some(source.secret_ref.as_ref()?.name.as_str()))
    }

    /// The Secret and key that the server sees as the file `path`.
    pub(super) fn secret_at(&self, path: &str) -> Option<(String, String)> {
        self.container.volume_mounts.iter().flatten().find_map(|mount| {
            let below = Path::new(path).strip_prefix(&mount.mount_path).ok()?.to_str()?;
            let file = if below.is_empty() { mount.sub_path.as_deref().unwrap_or_default() } else { below };
            let secret = self.pod.volumes.as_ref()?.iter().find(|volume| volume.name == mount.name)?.secret.as_ref()?;
            let key = secret.items.iter().flatten().find(|item| item.path == file).map_or(file, |item| &item.key);
            Some((secret.secret_name.clone()?, key.to_owned()))
        })
    }

    pub(super) fn account(&self) -> &str {
        self.pod.service_account_name.as_deref().unwrap_or("velero")
    }

    /// What the operator should know of the server's settings. `snapshots` says whether it takes native ones.
    pub(super) fn notes(&self, snapshots: bool) -> Vec<String> {
        if !self.exists {
            return vec![
                "Velero's Deployment was not found, so its default flags and the Secret cloud-credentials are assumed."
                    .to_owned(),
            ];
        }
        let ark = Options::augment_args(clap::Command::new("server"));
        let is_arks = |flag: &str| {
            let mut all = ark.get_arguments();
            all.any(|arg| arg.get_long() == Some(flag) || arg.get_all_aliases().is_some_and(|all| all.contains(&flag)))
        };
        let (mut same, mut lacking) = (Vec::new(), Vec::new());
        for (flag, value) in self.flags.iter().filter(|(_, value)| !value.is_empty()) {
            match (flag.as_str(), value.as_str()) {
                ("features", "EnableCSI") | ("plugin-dir", _) | (_, "false") => {}
                _ if is_arks(flag) => same.push(format!("--{flag}={value}")),
                _ if IN_OBJECTS.contains(&flag.as_str()) => {}
                // The value of a flag that Ark does not know could be anything.
                _ => lacking.push(format!("--{flag}")),
            }
        }
        let mut notes = Vec::new();
        if !same.is_empty() {
            notes.push(format!("To give Ark's server the same settings, run `ark install {}`.", same.join(" ")));
        }
        if !lacking.is_empty() {
            notes.push(format!("These flags of Velero's server have no counterpart: {}.", lacking.join(", ")));
        }
        for image in self.pod.init_containers.iter().flatten().filter_map(|container| container.image.as_ref()) {
            match BUILT_IN.iter().find(|name| image.contains(**name)) {
                None => notes.push(format!("To keep Velero's plugin, run `ark plugin add {image}`.")),
                Some(name) if snapshots && !name.ends_with("csi") => {
                    notes.push(format!("For native disk snapshots, run `ark plugin add {image}`."));
                }
                Some(_) => {}
            }
        }
        notes
    }
}

fn words(container: &Container) -> Vec<&str> {
    container.command.iter().chain(&container.args).flatten().map(String::as_str).collect()
}

/// Reads `--a=b`, `--a b` and a bare `--a`, which is `true`.
fn flags(words: &[&str]) -> BTreeMap<String, String> {
    let (mut flags, mut words) = (BTreeMap::new(), words.iter().copied().peekable());
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else { continue };
        let (flag, value) = flag.split_once('=').unwrap_or_else(|| {
            (flag, words.next_if(|next| !next.starts_with("--") && *next != "server").unwrap_or("true"))
        });
        flags.insert(flag.to_owned(), value.to_owned());
    }
    flags
}
