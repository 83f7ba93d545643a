//! What Velero's Deployment tells: its flags, the Secrets that it mounts, and its plugins.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;
use serde_json::Value;

use super::survey::{Kind, Survey};
use crate::controller::Options;
use crate::json::{list, text};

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

/// Without a Deployment, it answers as a server with no settings would.
pub(super) struct Server<'a> {
    pod: &'a Value,
    container: &'a Value,
    flags: BTreeMap<String, String>,
}

impl<'a> Server<'a> {
    pub(super) fn find(velero: &'a Survey) -> Self {
        let pods = velero.all(Kind::Deployment).iter().map(|deployment| &deployment["spec"]["template"]["spec"]);
        let mut containers = pods.flat_map(|pod| list(pod, "containers").iter().map(move |one| (pod, one)));
        let is_server = |container: &Value| {
            let line = words(container);
            let program = line.first().is_some_and(|program| program.ends_with("velero"));
            (program || container["name"] == "velero") && line.contains(&"server")
        };
        let (pod, container) = containers.find(|(_, one)| is_server(one)).unwrap_or((&Value::Null, &Value::Null));
        Self { pod, container, flags: flags(&words(container)) }
    }

    pub(super) fn exists(&self) -> bool {
        !self.container.is_null()
    }

    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.flags.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.flag(name).is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }

    pub(super) fn variable(&self, name: &str) -> Option<&'a Value> {
        list(self.container, "env").iter().find(|variable| variable["name"] == name)
    }

    /// The Secrets whose keys all become variables.
    pub(super) fn variable_secrets(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        list(self.container, "envFrom").iter().filter_map(|source| source["secretRef"]["name"].as_str())
    }

    /// The Secret and key that the server sees as the file `path`.
    pub(super) fn secret_at(&self, path: &str) -> Option<(String, String)> {
        list(self.container, "volumeMounts").iter().find_map(|mount| {
            let below = Path::new(path).strip_prefix(text(mount, "mountPath")).ok()?.to_str()?;
            let file = if below.is_empty() { text(mount, "subPath") } else { below };
            let volume = list(self.pod, "volumes").iter().find(|volume| volume["name"] == mount["name"])?;
            let renamed = list(volume, "secret/items").iter().find(|item| item["path"] == file);
            let key = renamed.map_or(file, |item| text(item, "key"));
            Some((volume["secret"]["secretName"].as_str()?.to_owned(), key.to_owned()))
        })
    }

    pub(super) fn account(&self) -> &'a str {
        self.pod["serviceAccountName"].as_str().unwrap_or("velero")
    }

    /// What the operator should know of the server's settings. `snapshots` says whether it takes native ones.
    pub(super) fn notes(&self, snapshots: bool) -> Vec<String> {
        if !self.exists() {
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
        for image in list(self.pod, "initContainers").iter().map(|container| text(container, "image")) {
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

fn words(container: &Value) -> Vec<&str> {
    [list(container, "command"), list(container, "args")].into_iter().flatten().filter_map(Value::as_str).collect()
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
