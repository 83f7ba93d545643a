//! The global flags, and the cluster and store that they lead to.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use kube::ResourceExt;
use tokio::sync::OnceCell;

use super::doubt;
use super::objects::{Objects, Select, missing};
use super::output::{clean, note};
use super::program::hints;
use crate::api::{Backup, BackupStorageLocation, BackupStorageLocationSpec, DEFAULT_NAMESPACE};
use crate::cluster::{Cluster, Connection};
use crate::run::{Env, Settings};
use crate::store::{self, Store, StoredBackup};
use crate::volume;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Globals {
    /// The namespace that Ark is installed in [default: heptio-ark]
    #[arg(short, long, global = true, env = "ARK_NAMESPACE", hide_env_values = true, value_parser = super::flags::name)]
    namespace: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, alias = "context", value_name = "NAME")]
    kubecontext: Option<String>,
    /// Direct mode: work in this process on a folder or an `s3://`, `gs://` or `az://` URL, with no Ark in the cluster
    #[arg(long, global = true, value_name = "URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    store: Option<String>,
    /// An age public key to encrypt to. May be repeated
    #[arg(long, global = true, value_name = "KEY", value_delimiter = ',')]
    recipient: Vec<String>,
    /// Write backups, with their Secrets, unencrypted. A new bucket needs this or --recipient
    #[arg(long, global = true, conflicts_with = "recipient")]
    no_encryption: bool,
    /// A file of age private keys to decrypt with. May be repeated
    #[arg(long, global = true, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// With `=false`, use no colour, as `NO_COLOR` does
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    colorized: Option<bool>,
}

/// What every command is given. Nothing is connected to until a command asks for it.
pub(super) struct Context {
    globals: Globals,
    cluster: OnceCell<Cluster>,
    store: OnceCell<Store>,
    namespace_doubted: OnceCell<()>,
    helper_image: OnceCell<String>,
}

impl Context {
    pub(super) fn new(globals: Globals) -> Self {
        if globals.colorized == Some(false) {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        let (cluster, store, namespace_doubted, helper_image) = Default::default();
        Self { globals, cluster, store, namespace_doubted, helper_image }
    }

    pub(super) fn namespace(&self) -> &str {
        self.explicit_namespace().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub(super) fn explicit_namespace(&self) -> Option<&str> {
        self.globals.namespace.as_deref()
    }

    pub(super) fn direct(&self) -> bool {
        self.globals.store.is_some()
    }

    pub(super) fn recipients(&self) -> &[String] {
        &self.globals.recipient
    }

    pub(super) fn identity_files(&self) -> &[PathBuf] {
        &self.globals.identity
    }

    pub(super) fn no_encryption(&self) -> bool {
        self.globals.no_encryption
    }

    /// Puts `--recipient` or `--no-encryption` into a location, in place of its earlier choice.
    pub(super) fn choose_encryption(&self, spec: &mut BackupStorageLocationSpec) {
        if self.no_encryption() || !self.recipients().is_empty() {
            let encryption = spec.encryption.get_or_insert_default();
            (encryption.recipients, encryption.disabled) = (self.recipients().to_vec(), self.no_encryption());
        }
    }

    pub(super) fn use_helper_image(&self, image: &str) {
        self.helper_image.set(image.to_owned()).ok();
    }

    /// Refuses the key flags where a Job does the work, since it sees only its location's keys.
    pub(super) fn refuse_keys(&self) -> Result<()> {
        ensure!(
            self.recipients().is_empty(),
            "--recipient goes with --store; in a cluster, use `ark backup-location set NAME --recipient KEY`"
        );
        ensure!(
            !self.no_encryption(),
            "--no-encryption goes with --store; in a cluster, use `ark backup-location set NAME --no-encryption`"
        );
        ensure!(
            self.identity_files().is_empty(),
            "a Job cannot read --identity; use --store, or `ark backup-location set NAME --identity-secret SECRET=KEY`"
        );
        Ok(())
    }

    /// Where backups are looked for, for messages. A URL's query and user are left out, as they may hold a key.
    pub(super) fn place(&self) -> String {
        let Some(store) = &self.globals.store else { return format!("namespace {:?}", self.namespace()) };
        match url::Url::parse(store) {
            Ok(url) if url.has_host() => {
                format!("{}://{}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
            }
            _ => format!("{store:?}"),
        }
    }

    /// A command to suggest, aimed where this one was.
    pub(super) fn advice(&self, words: &str) -> String {
        let cluster = self.aimed_at(["--kubeconfig ", "--kubecontext "]);
        let advice = match self.explicit_namespace() {
            _ if self.direct() => format!("`ark {cluster}{words}` and the same --store"),
            Some(namespace) if namespace != DEFAULT_NAMESPACE => format!("`ark {cluster}-n {namespace} {words}`"),
            _ => format!("`ark {cluster}{words}`"),
        };
        hints(&advice).into_owned()
    }

    /// A kubectl command to suggest, aimed where this one was.
    pub(super) fn kubectl(&self, words: &str) -> String {
        format!("`kubectl {}-n {} {words}`", self.aimed_at(["--kubeconfig ", "--context "]), self.namespace())
    }

    /// The assignments that aim `ark-run` at this cluster.
    pub(super) fn cluster_variables(&self) -> String {
        self.aimed_at(["KUBECONFIG=", "ARK_KUBECONTEXT="])
    }

    /// The kubeconfig and context that were named, each after its spelling. Without them, advice that is pasted would
    /// act on another cluster.
    fn aimed_at(&self, spellings: [&str; 2]) -> String {
        let Globals { kubeconfig, kubecontext, .. } = &self.globals;
        let values = [kubeconfig.as_ref().map(|path| path.display().to_string()), kubecontext.clone()];
        let named = spellings.into_iter().zip(values);
        named.filter_map(|(spelling, value)| Some(format!("{spelling}{} ", shell_word(&value?)))).collect()
    }

    /// Warns, once, if Ark seems to be in another namespace.
    pub(super) async fn doubt_namespace(&self) {
        self.namespace_doubted.get_or_init(|| doubt::own_namespace(self)).await;
    }

    pub(super) fn connection(&self) -> Connection {
        let Globals { kubeconfig, kubecontext, .. } = &self.globals;
        Connection { kubeconfig: kubeconfig.clone(), context: kubecontext.clone(), program: "ark" }
    }

    pub(super) async fn cluster(&self) -> Result<Cluster> {
        let connection = self.connection();
        let cluster = self.cluster.get_or_try_init(|| Cluster::connect(&connection)).await;
        cluster.cloned().map_err(|error| doubt::unknown_context(&connection).unwrap_or(error))
    }

    /// The settings of work done in this process: the `ARK_*` variables, as for `ark-run`.
    pub(super) fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::from_env()?;
        settings.identity.extend_from_slice(self.identity_files());
        self.helper_image.get().into_iter().for_each(|image| settings.helper_image.clone_from(image));
        Ok(settings)
    }

    pub(super) async fn env(&self) -> Result<Env> {
        Ok(Env::new(self.cluster().await?, self.settings()?))
    }

    pub(super) fn store_options(&self) -> Result<store::Options> {
        Ok(store::Options {
            recipients: self.recipients().to_vec(),
            no_encryption: self.no_encryption(),
            ..self.settings()?.store_options()
        })
    }

    /// The store that `--store` names.
    pub(super) async fn store(&self) -> Result<Store> {
        let url = self.globals.store.as_deref().context("this needs --store")?;
        let options = self.store_options()?;
        self.store.get_or_try_init(|| Store::from_url(url, &options)).await.cloned()
    }

    /// Backup objects, or in direct mode the stored backups.
    pub(super) async fn backups(&self, select: &Select) -> Result<Vec<Backup>> {
        if !self.direct() {
            return Objects::new(self).await?.select(select).await;
        }
        let store = self.store().await?;
        let listing = store.list_backups().await?;
        let is_listed = |name: &String| listing.backups.iter().any(|stored| stored.backup.name_any() == *name);
        match select.names.as_slice() {
            // This tells why it cannot be read.
            [name] if !is_listed(name) => return Ok(vec![self.stored_backup(name).await?.1.backup]),
            [_] => {}
            _ => listing
                .unreadable
                .iter()
                .for_each(|it| note!("warning: cannot read backup {:?}: {}", it.name, clean(&it.cause))),
        }
        let damage = volume::damage::of_backups(&store, &listing).await?;
        let mut backups: Vec<_> = listing.backups.into_iter().map(|stored| stored.backup).collect();
        for backup in &mut backups {
            if let Some(damage) = damage.get(&backup.name_any()) {
                backup.status.get_or_insert_default().run.set_damaged(damage);
            }
        }
        select.pick(backups, &self.place())
    }

    /// The location that holds a Backup object's data.
    pub(super) async fn location_of(&self, name: &str) -> Result<BackupStorageLocation> {
        let backup = Objects::<Backup>::new(self).await?.get(name).await?;
        super::backup::ensure_stored(&backup)?;
        Objects::new(self).await?.get(&backup.spec.storage_location).await
    }

    /// A stored backup, read from this machine: from `--store`, or else with the keys of its location.
    pub(super) async fn stored_backup(&self, name: &str) -> Result<(Store, StoredBackup)> {
        let store = if self.direct() {
            self.store().await?
        } else {
            Store::connect(&self.cluster().await?, &self.location_of(name).await?, &self.store_options()?).await?
        };
        if super::flags::name(name).is_ok()
            && let Some(stored) = store.find_backup(name).await?
        {
            return Ok((store, stored));
        }
        if !self.direct() {
            bail!("backup {name:?} is no longer in backup-location {:?}", store.name());
        }
        let known = store.list_backups().await?.backups;
        Err(missing::<Backup>(name, &self.place(), known.iter().map(|stored| stored.backup.name_any())))
    }
}

/// Text as one word of a shell command.
fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", clean(text).replace('\'', r"'\''"))
}
