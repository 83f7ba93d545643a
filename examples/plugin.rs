//! A plugin executable with one plugin of each kind, all of which keep their data in plain folders.
//!
//! ```sh
//! cargo build --example plugin
//! mkdir plugins && cp target/debug/examples/plugin plugins/
//! ark plugin get --plugin-dir plugins
//! ```

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ark::plugin::{
    BackupItemAction, BackupOutput, Body, Config, DeleteItemAction, ItemRef, ObjectStore, Plugins, Progress,
    RestoreItemAction, RestoreOutput, Result, Scope, VolumeInfo, VolumeSnapshotter, async_trait,
};
use futures::StreamExt;
use serde_json::Value;
use tokio::fs;
use tokio_util::io::{ReaderStream, StreamReader};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let documents = Documents(std::env::var_os("EXAMPLE_DOCUMENTS").unwrap_or("/documents".into()).into());
    Plugins::default()
        .object_store("example.com/folder", |config| Ok(Folder(root(config)?.join(&config["bucket"]))))
        .volume_snapshotter("example.com/files", |config| Ok(Files(root(config)?)))
        .backup_action("example.com/documents", documents.clone())
        .restore_action("example.com/documents", documents.clone())
        .delete_action("example.com/documents", documents)
        .serve()
        .await
}

fn root(config: &Config) -> Result<PathBuf> {
    Ok(config.get("root").ok_or("the location needs the config key root")?.into())
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

async fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// A bucket that is one flat folder.
struct Folder(PathBuf);

impl Folder {
    fn path(&self, key: &str) -> PathBuf {
        self.0.join(key.replace('%', "%25").replace('/', "%2F"))
    }
}

#[async_trait]
impl ObjectStore for Folder {
    async fn put(&self, key: &str, body: Body) -> Result<()> {
        let draft = tempfile::NamedTempFile::new_in(&self.0)?;
        tokio::io::copy(&mut StreamReader::new(body), &mut fs::File::from_std(draft.reopen()?)).await?;
        Ok(draft.persist(self.path(key)).map(drop)?)
    }

    async fn get(&self, key: &str) -> Result<Body> {
        Ok(ReaderStream::with_capacity(fs::File::open(self.path(key)).await?, 64 << 10).boxed())
    }

    async fn exists(&self, key: &str) -> Result<bool> {
        Ok(self.path(key).try_exists()?)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for file in std::fs::read_dir(&self.0)? {
            keys.push(file?.file_name().to_string_lossy().replace("%2F", "/").replace("%25", "%"));
        }
        keys.retain(|key| key.starts_with(prefix));
        Ok(keys)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        remove(&self.path(key)).await
    }
}

/// A block store whose disks and snapshots are files.
struct Files(PathBuf);

impl Files {
    async fn copy(&self, id: &str, kind: &str) -> Result<String> {
        let copy = format!("{kind}-{:08x}", rand::random::<u32>());
        fs::copy(self.path(id)?, self.0.join(&copy)).await?;
        Ok(copy)
    }

    fn path(&self, id: &str) -> Result<PathBuf> {
        Ok(self.0.join(Path::new(id).file_name().ok_or("that is not an ID")?))
    }
}

#[async_trait]
impl VolumeSnapshotter for Files {
    async fn volume_id(&self, volume: &Value) -> Result<Option<String>> {
        let ours = text(volume, "/spec/csi/driver") == "files.example.com";
        Ok(ours.then(|| text(volume, "/spec/csi/volumeHandle").to_owned()))
    }

    async fn volume_info(&self, _id: &str, _zone: &str) -> Result<VolumeInfo> {
        Ok(VolumeInfo::new("disk", 0))
    }

    async fn create_snapshot(&self, id: &str, _zone: &str, _tags: &BTreeMap<String, String>) -> Result<String> {
        self.copy(id, "snapshot").await
    }

    async fn create_volume(&self, snapshot_id: &str, _zone: &str, info: &VolumeInfo) -> Result<String> {
        self.copy(snapshot_id, &info.volume_type).await
    }

    async fn set_volume_id(&self, mut volume: Value, id: &str) -> Result<Value> {
        volume["spec"]["csi"]["volumeHandle"] = id.into();
        Ok(volume)
    }

    async fn delete_snapshot(&self, snapshot_id: &str) -> Result<()> {
        remove(&self.path(snapshot_id)?).await
    }
}

/// An application that keeps a document outside the cluster for each ConfigMap labelled `example.com/document`, and
/// a Secret of the same name. It works on a document for as long as `<name>.busy` exists.
#[derive(Clone)]
struct Documents(PathBuf);

const SAVED_AS: &str = "example.com/saved-as";

impl Documents {
    fn scope() -> Result<Scope> {
        let mut scope = Scope::resources(["configmaps"]);
        scope.label_selector = "example.com/document".into();
        Ok(scope)
    }

    fn secret(item: &Value) -> ItemRef {
        ItemRef::new("secrets", text(item, "/metadata/namespace"), text(item, "/metadata/name"))
    }

    fn saved(&self, item: &Value) -> Result<PathBuf> {
        let name = item["metadata"]["annotations"][SAVED_AS].as_str().and_then(|name| Path::new(name).file_name());
        Ok(self.0.join(name.ok_or("its document was not saved")?))
    }

    fn busy(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.busy"))
    }

    fn state(&self, name: &str) -> Result<Progress> {
        Ok(if self.busy(name).try_exists()? {
            Progress::Running(format!("{name} is busy"))
        } else {
            Progress::Completed
        })
    }
}

#[async_trait]
impl BackupItemAction for Documents {
    async fn applies_to(&self) -> Result<Scope> {
        Self::scope()
    }

    async fn execute(&self, mut item: Value, backup: &Value) -> Result<BackupOutput> {
        let name = text(&item, "/metadata/name").to_owned();
        eprintln!("saving document {name} in process {}", std::process::id());
        // Ark reads a busy one again once it is done, and then the phase is Finalizing.
        if self.busy(&name).try_exists()? && text(backup, "/status/phase") != "Finalizing" {
            let itself = ItemRef::new("configmaps", text(&item, "/metadata/namespace"), &name);
            let mut output = BackupOutput::new(item);
            (output.operation_id, output.post_operation_items) = (Some(name), vec![itself]);
            return Ok(output);
        }
        item["metadata"]["annotations"][SAVED_AS] = format!("{name}@{}", text(backup, "/metadata/name")).into();
        fs::write(self.saved(&item)?, fs::read(self.0.join(&name)).await?).await?;
        let mut output = BackupOutput::new(item);
        output.additional_items.push(Self::secret(&output.item));
        Ok(output)
    }

    async fn progress(&self, name: &str, _backup: &Value) -> Result<Progress> {
        self.state(name)
    }

    async fn cancel(&self, name: &str, _backup: &Value) -> Result<()> {
        remove(&self.busy(name)).await
    }
}

#[async_trait]
impl RestoreItemAction for Documents {
    async fn applies_to(&self) -> Result<Scope> {
        Self::scope()
    }

    async fn execute(&self, mut item: Value, archived: &Value, _restore: &Value) -> Result<RestoreOutput> {
        let name = text(&item, "/metadata/name").to_owned();
        fs::copy(self.saved(archived)?, self.0.join(&name)).await?;
        item["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(SAVED_AS));
        let mut output = RestoreOutput::new(item);
        (output.additional_items, output.wait_for_items) =
            (vec![Self::secret(archived)], Some(Duration::from_secs(60)));
        output.operation_id = Some(name);
        Ok(output)
    }

    async fn progress(&self, name: &str, _restore: &Value) -> Result<Progress> {
        self.state(name)
    }

    async fn cancel(&self, name: &str, _restore: &Value) -> Result<()> {
        remove(&self.busy(name)).await
    }
}

#[async_trait]
impl DeleteItemAction for Documents {
    async fn applies_to(&self) -> Result<Scope> {
        Self::scope()
    }

    async fn execute(&self, item: Value, _backup: &Value) -> Result<()> {
        match self.saved(&item) {
            Ok(copy) => remove(&copy).await,
            Err(_) => Ok(()),
        }
    }
}
