//! The global flags, and the cluster and store that they lead to.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::ResourceExt;
use kube::config::Kubeconfig;
use kube::core::{ObjectMeta, PartialObjectMeta};
use tokio::sync::OnceCell;

use super::flags;
use super::output::{clean, did_you_mean, note, with_program_name};
use crate::api::{BackupStorageLocation, BackupStorageLocationSpec, DEFAULT_NAMESPACE, Tenant, labels};
use crate::cluster::{ApiError, Cluster, Connection};
use crate::run::{Env, Settings};
use crate::store::{self, Store};

/// A warning is not worth a long wait.
const WARNING_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long the command goes on as an admin's, and its own requests say what is wrong.
const TENANT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// The namespace that Ark is installed in, or a tenant's own [default: heptio-ark]
    #[arg(short, long, global = true, env = "ARK_NAMESPACE", hide_env_values = true, value_parser = flags::name)]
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
    #[command(flatten)]
    protection: flags::Protection,
    /// A public signing key whose backups are restored, or an age public key for those that it has endorsed. May be repeated
    #[arg(long, global = true, value_name = "KEY", value_delimiter = ',')]
    trusted_key: Vec<String>,
    /// With `=false`, use no colour, as `NO_COLOR` does
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    colorized: Option<bool>,
}

/// What every command is given. Nothing is connected to until a command asks for it.
pub(crate) struct Context {
    globals: Globals,
    cluster: OnceCell<Cluster>,
    store: OnceCell<Store>,
    namespace_checked: OnceCell<()>,
    tenant: OnceCell<Option<Tenant>>,
    helper_image: OnceCell<String>,
    helper_pull_secrets: OnceCell<Vec<String>>,
}

impl Context {
    pub(crate) fn new(globals: Globals) -> Self {
        if globals.colorized == Some(false) {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        let (cluster, store, namespace_checked, tenant, helper_image, helper_pull_secrets) = Default::default();
        Self { globals, cluster, store, namespace_checked, tenant, helper_image, helper_pull_secrets }
    }

    pub(crate) fn namespace(&self) -> &str {
        self.explicit_namespace().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub(crate) fn explicit_namespace(&self) -> Option<&str> {
        self.globals.namespace.as_deref()
    }

    /// The Tenant, if `-n` names a tenant's namespace. Its users can see nothing outside that.
    pub(crate) async fn tenant(&self) -> Result<Option<&Tenant>> {
        let Some(namespace) = self.explicit_namespace().filter(|it| *it != DEFAULT_NAMESPACE && !self.direct()) else {
            return Ok(None);
        };
        let find = || async move {
            let tenants = self.cluster().await?.api::<Tenant>(namespace);
            match tokio::time::timeout(TENANT_TIMEOUT, tenants.get(namespace)).await {
                // Only the server's copy counts: a Tenant in Ark's namespace may have that one's name.
                Ok(Ok(found)) => Ok(found.filter(|tenant| tenant.annotations().contains_key(labels::COPY))),
                Ok(Err(error)) if error.code == 0 => Err(cannot_reach(&error)),
                _ => Ok(None),
            }
        };
        Ok(self.tenant.get_or_try_init(find).await?.as_ref())
    }

    /// What [`tenant`](Self::tenant) has found. Every use of Ark's objects asks that first.
    pub(crate) fn is_tenant(&self) -> bool {
        self.tenant.get().is_some_and(Option::is_some)
    }

    /// The user whom a download Job is to let in. Empty for an admin, who needs no such thing.
    pub(crate) async fn tenant_user(&self) -> Result<String> {
        if self.tenant().await?.is_none() {
            return Ok(String::new());
        }
        let reviews = self.cluster().await?.api_all::<SelfSubjectReview>();
        let review = reviews.create(&SelfSubjectReview::default()).await.context("cannot learn your user name")?;
        review.status.and_then(|status| status.user_info?.username).context("the cluster knows you by no user name")
    }

    pub(crate) fn direct(&self) -> bool {
        self.globals.store.is_some()
    }

    pub(crate) fn recipients(&self) -> &[String] {
        &self.globals.recipient
    }

    pub(crate) fn identity_files(&self) -> &[PathBuf] {
        &self.globals.identity
    }

    pub(crate) fn no_encryption(&self) -> bool {
        self.globals.no_encryption
    }

    /// Puts `--recipient` or `--no-encryption` into a location, in place of its earlier choice.
    pub(crate) fn choose_encryption(&self, spec: &mut BackupStorageLocationSpec) {
        if self.no_encryption() || !self.recipients().is_empty() {
            let encryption = spec.encryption.get_or_insert_default();
            (encryption.recipients, encryption.disabled) = (self.recipients().to_vec(), self.no_encryption());
        }
    }

    pub(crate) fn protection(&self) -> &flags::Protection {
        &self.globals.protection
    }

    /// `None` without the flag. An empty value stands for no key.
    pub(crate) fn trusted_keys(&self) -> Option<Vec<String>> {
        let given = &self.globals.trusted_key;
        let keys = given.iter().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        (!given.is_empty()).then(|| keys.collect())
    }

    /// Ark's folder among the user's settings.
    pub(crate) fn config_dir(&self) -> Option<PathBuf> {
        dirs::config_dir().map(|folder| folder.join("ark"))
    }

    pub(crate) fn use_helper_image(&self, image: &str) {
        self.helper_image.set(image.to_owned()).ok();
    }

    pub(crate) fn use_helper_pull_secrets(&self, names: &[String]) {
        self.helper_pull_secrets.set(names.to_vec()).ok();
    }

    /// Refuses the key flags where a Job does the work, since it sees only its location's keys.
    pub(crate) fn refuse_keys(&self) -> Result<()> {
        ensure!(
            self.recipients().is_empty(),
            "--recipient goes with --store; in a cluster, use `ark backup-location set NAME --recipient KEY`"
        );
        ensure!(
            !self.no_encryption(),
            "--no-encryption goes with --store; in a cluster, use `ark backup-location set NAME --no-encryption`"
        );
        self.refuse_trusted_keys()?;
        ensure!(
            self.identity_files().is_empty(),
            "a Job cannot read --identity; use --store, or `ark backup-location set NAME --identity-secret SECRET=KEY`"
        );
        Ok(())
    }

    pub(crate) fn refuse_trusted_keys(&self) -> Result<()> {
        ensure!(
            self.trusted_keys().is_none(),
            "--trusted-key goes with --store; in a cluster, use `ark backup-location set NAME --trusted-key KEY`"
        );
        Ok(())
    }

    /// Where backups are looked for, for messages. A URL's query and user are left out, as they may hold a key.
    pub(crate) fn scope(&self) -> String {
        let Some(store) = &self.globals.store else { return format!("namespace {:?}", self.namespace()) };
        match url::Url::parse(store) {
            Ok(url) if url.has_host() => {
                format!("{}://{}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
            }
            _ => format!("{store:?}"),
        }
    }

    /// A command to suggest, aimed where this one was.
    pub(crate) fn advice(&self, words: &str) -> String {
        let cluster = self.aimed_at(["--kubeconfig ", "--kubecontext "]);
        let advice = match self.explicit_namespace() {
            _ if self.direct() => format!("`ark {cluster}{words}` and the same --store"),
            Some(namespace) if namespace != DEFAULT_NAMESPACE => format!("`ark {cluster}-n {namespace} {words}`"),
            _ => format!("`ark {cluster}{words}`"),
        };
        with_program_name(&advice).into_owned()
    }

    /// A kubectl command to suggest, aimed where this one was.
    pub(crate) fn kubectl(&self, words: &str) -> String {
        format!("`kubectl {}-n {} {words}`", self.aimed_at(["--kubeconfig ", "--context "]), self.namespace())
    }

    /// The assignments that aim `ark-run` at this cluster.
    pub(crate) fn cluster_variables(&self) -> String {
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

    pub(crate) fn ensure_installable(&self) -> Result<()> {
        ensure!(!self.direct(), "--store is for working with nothing installed; leave it out");
        let namespace = self.namespace();
        ensure!(namespace.len() <= 63 && !namespace.contains('.'), "a namespace has at most 63 characters, and no dot");
        Ok(())
    }

    /// Warns, once, if Ark seems to be in another namespace.
    ///
    /// With kubectl, `-n` names the application's namespace. Here that would find nothing, or make what no server runs.
    pub(crate) async fn check_namespace(&self) -> Result<()> {
        if self.tenant().await?.is_some() {
            return Ok(());
        }
        let check = async || {
            let locations = self.try_list_metadata::<BackupStorageLocation>().await?.unwrap_or_default();
            let used: BTreeSet<String> = locations.into_iter().filter_map(|location| location.namespace).collect();
            if let Some(other) = used.first().filter(|_| !used.contains(self.namespace())) {
                let scope = self.scope();
                let enable = self.explicit_namespace().filter(|it| *it != DEFAULT_NAMESPACE);
                let enable =
                    enable.map(|it| format!(", or one that an admin has enabled with `ark tenant enable {it}`"));
                note!(
                    "warning: {scope} has no backup location, but {other:?} has; -n names Ark's own namespace{}",
                    enable.unwrap_or_default()
                );
            }
            Ok(())
        };
        self.namespace_checked.get_or_try_init(check).await.copied()
    }

    /// The metadata of a kind's objects in the whole cluster, or `None` if this user cannot have it soon.
    /// A cluster that cannot be reached is an error, since the command's next request would only wait to fail too.
    pub(crate) async fn try_list_metadata<K>(&self) -> Result<Option<Vec<ObjectMeta>>>
    where
        K: kube::Resource<DynamicType = ()>,
    {
        let api = self.cluster().await?.api_all::<PartialObjectMeta<K>>();
        match tokio::time::timeout(WARNING_TIMEOUT, api.list("")).await {
            Ok(Ok(objects)) => Ok(Some(objects.into_iter().map(|object| object.metadata).collect())),
            Ok(Err(error)) if error.code == 0 => Err(cannot_reach(&error)),
            _ => Ok(None),
        }
    }

    pub(crate) fn connection(&self) -> Connection {
        let Globals { kubeconfig, kubecontext, .. } = &self.globals;
        Connection { kubeconfig: kubeconfig.clone(), context: kubecontext.clone(), program: "ark" }
    }

    pub(crate) async fn cluster(&self) -> Result<Cluster> {
        let connection = self.connection();
        let cluster = self.cluster.get_or_try_init(|| Cluster::connect(&connection)).await;
        cluster.cloned().map_err(|error| unknown_context(&connection).unwrap_or(error))
    }

    /// The settings of work done in this process: the `ARK_*` variables, as for `ark-run`.
    pub(crate) fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::from_env()?;
        settings.identity.extend_from_slice(self.identity_files());
        self.helper_image.get().into_iter().for_each(|image| settings.helper_image.clone_from(image));
        self.helper_pull_secrets.get().into_iter().for_each(|names| settings.helper_pull_secrets.clone_from(names));
        Ok(settings)
    }

    pub(crate) async fn env(&self) -> Result<Env> {
        Ok(Env::new(self.cluster().await?, self.settings()?))
    }

    pub(crate) fn store_options(&self) -> Result<store::Options> {
        let mut location = BackupStorageLocationSpec::default();
        self.protection().apply(&mut location);
        Ok(store::Options {
            object_lock: location.object_lock,
            as_of: location.as_of.map(|time| time.0),
            recipients: self.recipients().to_vec(),
            no_encryption: self.no_encryption(),
            trusted_keys: self.trusted_keys().unwrap_or_default(),
            config_dir: self.config_dir(),
            ..self.settings()?.store_options()
        })
    }

    /// The store that `--store` names.
    pub(crate) async fn store(&self) -> Result<Store> {
        let url = self.globals.store.as_deref().context("this needs --store")?;
        let options = self.store_options()?;
        self.store.get_or_try_init(|| Store::from_url(url, &options)).await.cloned()
    }
}

/// The error for a request that got no response.
pub(crate) fn cannot_reach(error: &ApiError) -> anyhow::Error {
    anyhow!("cannot reach the cluster: {}; check --kubeconfig and --kubecontext", error.message)
}

/// Text as one word of a shell command.
pub(crate) fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", clean(text).replace('\'', r"'\''"))
}

/// The error for a `--kubecontext` that the kubeconfig lacks, if that is the case.
fn unknown_context(connection: &Connection) -> Option<anyhow::Error> {
    let name = connection.context.as_ref()?;
    let kubeconfig = connection.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok()?;
    let known: Vec<String> = kubeconfig.contexts.into_iter().map(|context| context.name).collect();
    (!known.contains(name))
        .then(|| anyhow!("there is no context {name:?} in the kubeconfig{}", did_you_mean(name, &known)))
}
