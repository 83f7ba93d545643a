//! Finds plugins, in the plugin folder and among the library user's own.
//!
//! Only a running executable can say what it holds, so each search starts them all, and those that are not wanted end
//! with it. With no plugin folder, a search is one failed `readdir`.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use tempfile::NamedTempFile;

use super::client::{Executable, Remote, Wrap};
use super::grpc::{decode, single};
use super::instance::Instance;
use super::log::Log;
use super::process::Launch;
use super::protocol::{self, kind};
use super::registry::Opener;
use super::{BackupItemAction, Config, DeleteItemAction, Plugins, RestoreItemAction, VolumeSnapshotter};
use crate::api::DEFAULT_NAMESPACE;

/// Through these, the cloud SDKs find the file that Velero mounts from its default Secret.
const CREDENTIAL_VARIABLES: [&str; 4] = [
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AZURE_CREDENTIALS_FILE",
    "ALIBABA_CLOUD_CREDENTIALS_FILE",
];
/// Ends a loop of symbolic links.
const MAX_DEPTH: u32 = 8;

/// The default has no plugins.
#[derive(Clone, Default)]
pub(crate) struct Host {
    dir: PathBuf,
    pub(super) own: Plugins,
    pub(super) limit: Duration,
    debug: bool,
    /// Ark's namespace, where plugins look for their ConfigMaps.
    pub(super) namespace: String,
    log: Log,
}

/// The content of a location's credentials file.
pub(crate) struct Credentials {
    pub file: Vec<u8>,
    /// The location names the Secret, instead of relying on the default one.
    pub named: bool,
}

/// The item actions of one kind.
pub(crate) struct Actions<T: ?Sized> {
    /// In the order of their names.
    pub found: Vec<Arc<Instance<T>>>,
    /// The name and kind of each plugin that the search met and that Ark never calls.
    pub unsupported: Vec<(String, String)>,
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("dir", &self.dir).field("own", &self.own).finish_non_exhaustive()
    }
}

impl Host {
    /// `limit` is how long one call may take, and `debug` has executables log more.
    pub(crate) fn new(dir: PathBuf, own: Plugins, limit: Duration, debug: bool) -> Self {
        Self { dir, own, limit, debug, namespace: DEFAULT_NAMESPACE.to_owned(), log: Log::default() }
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// Sends what plugins print to `sink` from now on. That holds for those which a clone of this host has started too.
    pub(crate) fn log_to(&self, sink: impl Fn(String) + Send + 'static) {
        self.log.join(Box::new(sink));
    }

    pub(crate) async fn backup_actions(&self) -> Result<Actions<dyn BackupItemAction>> {
        self.actions(&[kind::BACKUP, kind::BACKUP_V2], (&self.own.backup_actions, |it| Arc::new(it))).await
    }

    pub(crate) async fn restore_actions(&self) -> Result<Actions<dyn RestoreItemAction>> {
        self.actions(&[kind::RESTORE, kind::RESTORE_V2], (&self.own.restore_actions, |it| Arc::new(it))).await
    }

    pub(crate) async fn delete_actions(&self) -> Result<Actions<dyn DeleteItemAction>> {
        self.actions(&[kind::DELETE], (&self.own.delete_actions, |it| Arc::new(it))).await
    }

    pub(crate) async fn snapshotter(
        &self,
        name: &str,
        config: Config,
        credentials: Option<Credentials>,
    ) -> Result<Instance<dyn VolumeSnapshotter>> {
        self.open((kind::SNAPSHOTTER, name), (&self.own.snapshotters, |it| Arc::new(it)), config, credentials).await
    }

    /// `kinds` has the older version first. Of two actions with one name the newer wins, and the user's own over both.
    async fn actions<T: ?Sized>(
        &self,
        kinds: &[&str],
        (own, wrap): (&BTreeMap<String, Arc<T>>, Wrap<T>),
    ) -> Result<Actions<T>> {
        let (mut found, mut unsupported) = (BTreeMap::new(), Vec::new());
        for remote in self.search(None).await? {
            if kinds.contains(&remote.kind.as_str()) {
                found.insert(remote.name.clone(), wrap(remote));
            } else if !kind::SUPPORTED.contains(&remote.kind.as_str()) {
                unsupported.push((remote.name, remote.kind));
            }
        }
        found.extend(own.clone());
        let instance = |(name, plugin): (String, _)| Arc::new(Instance::new(&name, plugin, self.limit, None));
        Ok(Actions { found: found.into_iter().map(instance).collect(), unsupported })
    }

    /// The name, kind and executable of each plugin in the folder, and whether Ark calls that kind.
    pub(crate) async fn describe(&self) -> Result<Vec<(String, String, String, bool)>> {
        let describe = |Remote { program, kind, name }| {
            let supported = kind::SUPPORTED.contains(&kind.as_str());
            (name, kind, program.launch.program(), supported)
        };
        Ok(self.search(None).await?.into_iter().map(describe).collect())
    }

    /// Every plugin in the folder, by name.
    pub(super) async fn search(&self, credentials: Option<&Path>) -> Result<Vec<Remote>> {
        let mut environment = vec![("VELERO_NAMESPACE", self.namespace.as_str().into())];
        environment.extend(credentials.iter().flat_map(|path| CREDENTIAL_VARIABLES.map(|name| (name, path.into()))));
        let launch = |path| {
            let (environment, log) = (environment.clone(), self.log.clone());
            Launch { path, environment, debug: self.debug, limit: self.limit, log }
        };
        let paths = executables(&self.dir, MAX_DEPTH);
        let paths = paths.with_context(|| format!("cannot read the plugin folder {}", self.dir.display()))?;
        let lists: Vec<_> = paths.into_iter().map(|path| list(Executable::new(launch(path)))).collect();
        let mut found = try_join_all(lists).await?.concat();
        found.sort_by(|a, b| (&a.name, &a.kind).cmp(&(&b.name, &b.kind)));
        if let Some([a, b]) =
            found.windows(2).find(|pair| (&pair[0].name, &pair[0].kind) == (&pair[1].name, &pair[1].kind))
        {
            let (first, second) = (a.program.launch.program(), b.program.launch.program());
            bail!("both {first} and {second} hold the {} plugin {}; remove one", a.kind, a.name);
        }
        Ok(found)
    }

    /// Opens a store or a snapshotter for one location. The user's own wins over an executable's.
    pub(super) async fn open<T: ?Sized>(
        &self,
        (kind, name): (&str, &str),
        (own, wrap): (&BTreeMap<String, Opener<T>>, Wrap<T>),
        mut config: Config,
        credentials: Option<Credentials>,
    ) -> Result<Instance<T>> {
        let file = credentials.as_ref().map(write_credentials).transpose()?;
        let path = file.as_ref().map(|file| file.path().to_owned());
        // Older plugins refuse this key, and Velero too sends it only for a Secret that the location names.
        let by_key = own.contains_key(name) || credentials.is_some_and(|credentials| credentials.named);
        if let Some(path) = path.as_ref().filter(|_| by_key) {
            config.insert("credentialsFile".to_owned(), path.to_string_lossy().into_owned());
        }
        if let Some(open) = own.get(name) {
            let plugin = open(&config).map_err(anyhow::Error::from_boxed).with_context(|| format!("plugin {name}"))?;
            return Ok(Instance::new(name, plugin, self.limit, file));
        }
        let mut found = self.search(path.as_deref()).await?;
        found.retain(|remote| remote.kind == kind);
        let known: Vec<_> = own.keys().chain(found.iter().map(|remote| &remote.name)).cloned().collect();
        let remote = found.into_iter().find(|remote| remote.name == name).ok_or_else(|| {
            let others = if known.is_empty() { String::new() } else { format!(", only {}", known.join(", ")) };
            let dir = self.dir.display();
            anyhow!("there is no {kind} plugin {name} in {dir}{others}; add its image with `ark plugin add`")
        })?;
        let instance = Instance::new(name, wrap(remote.clone()), self.limit, file);
        instance.call(remote.init(config)).await?;
        Ok(instance)
    }
}

/// A bare name is one of Velero's own.
pub(crate) fn full_name(name: &str) -> String {
    if name.contains('/') { name.to_owned() } else { format!("velero.io/{name}") }
}

/// Only its owner can read the file.
fn write_credentials(credentials: &Credentials) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new().context("cannot write the plugin's credentials file")?;
    file.write_all(&credentials.file).context("cannot write the plugin's credentials file")?;
    Ok(file)
}

async fn list(program: Arc<Executable>) -> Result<Vec<Remote>> {
    let Launch { path, limit, .. } = &program.launch;
    let method = protocol::path(kind::LISTER, "ListPlugins");
    // The start has a limit of its own, and a better error.
    let listed = tokio::time::timeout(limit.saturating_mul(2), program.unary(&method, single(&()))).await;
    let timed_out = || format!("the plugin {} did not say what it holds", path.display());
    let listed: protocol::Listed = decode(listed.with_context(timed_out)??)?;
    ensure!(!listed.plugins.is_empty(), "{} holds no plugin; remove it from the folder", path.display());
    let remote = |protocol::Identifier { kind, name, .. }| Remote { program: program.clone(), kind, name };
    Ok(listed.plugins.into_iter().map(remote).collect())
}

/// Hidden names are skipped: a mounted ConfigMap shows each file a second time under one.
fn executables(dir: &Path, depth: u32) -> std::io::Result<Vec<PathBuf>> {
    let entries = match std::fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        match std::fs::metadata(entry.path())? {
            folder if folder.is_dir() && depth > 0 => found.extend(executables(&entry.path(), depth - 1)?),
            file if file.is_file() && file.permissions().mode() & 0o111 != 0 => found.push(entry.path()),
            _ => tracing::warn!("{} is not executable, so it is not loaded as a plugin", entry.path().display()),
        }
    }
    found.sort();
    Ok(found)
}
