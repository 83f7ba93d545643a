//! Plugins, through the example executable and through the library's traits.

mod actions;
mod disk_snapshots;
mod library;
mod node;
mod store;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::*;

fn example() -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_ark")).with_file_name("examples/plugin");
    assert!(path.exists(), "{} is missing; run `cargo build --example plugin`", path.display());
    path
}

/// Ark with the example plugin, a folder for that plugin's data, and a namespace to back up.
struct Fixture {
    ark: Ark,
    lab: &'static Lab,
    plugins: PathBuf,
    data: PathBuf,
    ns: String,
}

impl Fixture {
    fn new() -> Self {
        let lab = Lab::shared();
        let fixture =
            Self { ark: lab.ark(), lab, plugins: lab.scratch(), data: lab.scratch(), ns: lab.namespace("plug") };
        std::os::unix::fs::symlink(example(), fixture.plugins.join("example")).unwrap();
        fixture
    }

    fn with_plugins(&self, command: Cmd) -> Cmd {
        command.env("ARK_PLUGIN_DIR", &self.plugins).env("EXAMPLE_DOCUMENTS", &self.data)
    }

    /// Creates a Backup of the namespace, a Restore or a DeleteBackupRequest, and gives the command that runs it.
    fn runner(&self, subcommand: &str, name: &str, mut spec: Value) -> Cmd {
        let kind = match subcommand {
            "backup" => "Backup",
            "restore" => "Restore",
            _ => "DeleteBackupRequest",
        };
        if subcommand == "backup" {
            spec["includedNamespaces"] = json!([self.ns]);
        }
        self.ark.create(kind, name, spec);
        self.with_plugins(self.ark.runner(subcommand, name))
    }

    /// Restores the backup `from` into a new namespace, which it gives with the command.
    fn restore_runner(&self, name: &str, from: &str, mut spec: Value) -> (String, Cmd) {
        let copy = unique("copy");
        (spec["backupName"], spec["namespaceMapping"]) = (from.into(), json!({&self.ns: copy}));
        (copy, self.runner("restore", name, spec))
    }

    fn add(&self, kind: &str, name: &str, labels: Value) {
        let metadata = json!({"name": name, "namespace": self.ns, "labels": labels});
        self.lab.create(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}));
    }

    /// The names of the data folder's files that start with `prefix`.
    fn files(&self, prefix: &str) -> Vec<String> {
        let names = std::fs::read_dir(&self.data).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with(prefix)).collect()
    }
}

#[test]
fn a_folder_is_listed_and_what_is_no_plugin_is_named() {
    let fixture = Fixture::new();
    let list = || fixture.ark.cli("plugin get --plugin-dir").arg(&fixture.plugins).env("ARK_PLUGIN_TIMEOUT", "5s");
    std::fs::write(fixture.plugins.join("README"), "not executable").unwrap();
    list().ok().says("example.com/folder").says("VolumeSnapshotter").says("RestoreItemActionV2");

    let other = fixture.plugins.join("other");
    let with = |script: &str| {
        // Written by a child, so that no thread of this process can fork while holding the file open.
        Cmd::new("sh", "-c")
            .args(["cat >\"$0\"", other.to_str().unwrap()])
            .stdin(format!("#!/bin/sh\n{script}\n"))
            .ok();
        std::fs::set_permissions(&other, std::fs::Permissions::from_mode(0o755)).unwrap();
    };
    for (script, cause) in [
        ("echo hello", "it is not a plugin"),
        ("echo '1|1|unix|/none|grpc'", "protocol version \"1\""),
        (&format!("exec '{}'", example().display()), "both example and other hold"),
        ("exec sleep 600", "did not announce its address within 5s"),
        ("echo no licence >&2; exit 3", "(exit status: 3) after printing: no licence"),
    ] {
        with(script);
        list().fails().says("other").says(cause);
    }
    // It may have held an action, without which the backup would not be the one that was asked for.
    fixture.runner("backup", "b", json!({})).fails().says("no licence");
    assert_eq!(phase(&fixture.ark.get("backups", "b")), "Failed");
    Cmd::new(example(), "").fails().says("plugin folder");
}
