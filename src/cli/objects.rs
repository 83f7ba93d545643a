//! Ark's objects of one kind in one namespace: finding, creating, changing and awaiting them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::DeserializeGuard;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::Context;
use super::output::{clean, note, out};
use super::{flags, suggest};
use crate::api;
use crate::json::merge_patch;

/// A kind that the CLI handles.
pub(super) trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + 'static
{
    /// The kind as users type it.
    const NOUN: &'static str;
}

macro_rules! kinds {
    ($($kind:ident = $noun:literal,)*) => { $(impl Kind for api::$kind { const NOUN: &'static str = $noun; })* };
}

kinds! {
    Backup = "backup",
    Restore = "restore",
    Schedule = "schedule",
    BackupStorageLocation = "backup-location",
    VolumeSnapshotLocation = "snapshot-location",
    BackupRepository = "repo",
    DeleteBackupRequest = "delete request",
}

/// An object's kind and name, for messages.
pub(super) fn title<K: Kind>(object: &K) -> String {
    format!("{} {:?}", K::NOUN, object.name_any())
}

/// Which objects a command is about.
#[derive(Default, clap::Args)]
pub(super) struct Select {
    /// The objects, by name
    #[arg(value_name = "NAME", conflicts_with = "selector")]
    pub(super) names: Vec<String>,
    /// Only objects with these labels, such as `a=b,c!=d`
    #[arg(short = 'l', long, value_parser = flags::selector)]
    pub(super) selector: Option<LabelSelector>,
}

impl Select {
    pub(super) fn named(name: &str) -> Self {
        Self { names: vec![name.to_owned()], selector: None }
    }

    /// Picks from a whole list. `place` says where the list is from.
    pub(super) fn pick<K: Kind>(&self, all: Vec<K>, place: &str) -> Result<Vec<K>> {
        use kube::core::SelectorExt;
        if self.names.is_empty() {
            let selector = kube::core::Selector::try_from(self.selector.clone().unwrap_or_default())?;
            return Ok(all.into_iter().filter(|object| selector.matches(object.labels())).collect());
        }
        let by_name: BTreeMap<String, K> = all.into_iter().map(|object| (object.name_any(), object)).collect();
        let find = |name: &String| by_name.get(name).cloned().ok_or_else(|| missing::<K>(name, place, by_name.keys()));
        self.names.iter().map(find).collect()
    }
}

/// The error for a name that is not among `known`.
pub(super) fn missing<K: Kind>(
    name: &str,
    place: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> anyhow::Error {
    anyhow!("there is no {} {name:?} in {place}{}", K::NOUN, suggest::hint(name, known))
}

/// Which objects a command changes. Unlike [`Select`], saying nothing does not mean all.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["names", "selector", "all"]))]
pub(super) struct Targets {
    #[command(flatten)]
    pub(super) select: Select,
    /// All of them
    #[arg(long)]
    all: bool,
}

/// The objects of kind `K` in Ark's namespace.
pub(super) struct Objects<K> {
    api: Api<K>,
    namespace: String,
}

impl<K: Kind> Objects<K> {
    pub(super) async fn new(cx: &Context) -> Result<Self> {
        ensure!(!cx.direct(), "--store does not apply here: a {} exists only in a cluster with Ark installed", K::NOUN);
        // An installation's first location is looked for, and made, where there is none.
        if !K::NOUN.ends_with("-location") {
            cx.doubt_namespace().await;
        }
        let namespace = cx.namespace().to_owned();
        Ok(Self { api: cx.cluster().await?.api(&namespace), namespace })
    }

    pub(super) fn place(&self) -> String {
        format!("namespace {:?}", self.namespace)
    }

    /// All of them, by name. One that cannot be read is reported, and does not hide the others.
    pub(super) async fn list(&self) -> Result<Vec<K>> {
        let api: Api<DeserializeGuard<K>> = Api::namespaced(self.api.clone().into_client(), &self.namespace);
        let params = ListParams::default();
        let list = limited(api.list(&params)).await?.map_err(|error| self.explain("list", error))?;
        let readable = list.items.into_iter().filter_map(|DeserializeGuard(object)| {
            let complain = |bad: &kube::core::error_boundary::InvalidObject| {
                let name = bad.metadata.name.as_deref().unwrap_or_default();
                note!("warning: cannot read {} {name:?}: {}", K::NOUN, clean(&bad.error));
            };
            object.inspect_err(complain).ok()
        });
        Ok(readable.collect())
    }

    pub(super) async fn select(&self, select: &Select) -> Result<Vec<K>> {
        if let [name] = select.names.as_slice() {
            return Ok(vec![self.get(name).await?]);
        }
        select.pick(self.list().await?, &self.place())
    }

    pub(super) async fn find(&self, name: &str) -> Result<Option<K>> {
        // What is not a name must not become part of a URL.
        if flags::name(name).is_err() {
            return Ok(None);
        }
        limited(self.api.get_opt(name)).await?.map_err(|error| self.explain("get", error))
    }

    /// The object, or an error that suggests another name.
    pub(super) async fn get(&self, name: &str) -> Result<K> {
        match self.find(name).await? {
            Some(object) => Ok(object),
            None => Err(missing::<K>(name, &self.place(), self.list().await?.iter().map(K::name_any))),
        }
    }

    pub(super) async fn create(&self, object: &K) -> Result<K> {
        limited(self.api.create(&PostParams::default(), object)).await?.map_err(|error| match &error {
            kube::Error::Api(status) if status.reason == "AlreadyExists" => {
                anyhow!("{} exists already in {}; choose another name", title(object), self.place())
            }
            _ => self.explain("create", error),
        })
    }

    /// Applies a JSON merge patch.
    pub(super) async fn patch(&self, name: &str, patch: Value) -> Result<K> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        limited(self.api.patch(name, &params, &patch)).await?.map_err(|error| self.explain("change", error))
    }

    /// Writes what differs between two versions of an object, leaving alone what others have changed meanwhile.
    pub(super) async fn update(&self, old: &K, new: &K) -> Result<()> {
        let (before, after) = (serde_json::to_value(old)?, serde_json::to_value(new)?);
        if before == after {
            out!("Nothing to change in {}.", title(old));
        } else {
            self.patch(&old.name_any(), merge_patch(&before, &after)).await?;
            out!("Updated {}.", title(old));
        }
        Ok(())
    }

    /// Asks for work by putting a new token in an annotation, and returns the token.
    pub(super) async fn request(&self, name: &str, annotation: &str) -> Result<String> {
        let token = hex::encode(rand::random::<[u8; 8]>());
        self.patch(name, serde_json::json!({"metadata": {"annotations": {annotation: token}}})).await?;
        Ok(token)
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        match limited(self.api.delete(name, &DeleteParams::background())).await? {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            result => result.map(drop).map_err(|error| self.explain("delete", error)),
        }
    }

    /// Shows `settled` each state of an object, `None` once it is gone, until that returns something.
    /// Lost connections are ridden out. `awaited` ends the sentence "waiting for ...".
    pub(super) async fn until<T>(
        &self,
        name: &str,
        limit: Duration,
        awaited: &str,
        mut settled: impl FnMut(Option<K>) -> Option<T>,
    ) -> Result<T> {
        let mut fault = None;
        let watch = async {
            let mut states = pin!(watcher::watch_object(self.api.clone(), name));
            while let Some(state) = states.next().await {
                match state {
                    Ok(state) => {
                        fault = None;
                        if let Some(result) = settled(state) {
                            return Ok(result);
                        }
                    }
                    Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) if matches!(&error, kube::Error::Api(status) if matches!(status.code, 401 | 403 | 404)) =>
                    {
                        return Err(self.explain("watch", error));
                    }
                    Err(error) => {
                        fault = Some(error);
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
            bail!("the watch ended while waiting for {awaited}")
        };
        if let Ok(result) = tokio::time::timeout(limit, watch).await {
            return result;
        }
        let advice = fault.map_or("`ark doctor` checks the server and its Jobs".to_owned(), |e| e.to_string());
        bail!("gave up after {} of waiting for {awaited}; {advice}", api::Duration::from(limit))
    }

    /// Turns the API server's answer into a cause and a next step.
    fn explain(&self, verb: &str, error: kube::Error) -> anyhow::Error {
        let (noun, place) = (K::NOUN, self.place());
        let kube::Error::Api(status) = &error else {
            return anyhow!(
                "cannot reach the cluster to {verb} {noun}s: {}; check --kubeconfig and --kubecontext",
                cause(error)
            );
        };
        match (status.code, status.details.as_ref().map_or("", |details| details.kind.as_str())) {
            (404, "namespaces") => {
                anyhow!("{place} does not exist; run `ark install`, or name Ark's namespace with -n")
            }
            (404, "") => {
                anyhow!("Ark is not installed in this cluster; run `ark install`, or use --store to work without it")
            }
            (401, _) => anyhow!("the cluster did not accept your credentials; log in again, or check --kubeconfig"),
            _ => anyhow!("cannot {verb} {noun}s in {place}: {}", status.message),
        }
    }
}

/// What went wrong, without the layers of the client that it passed through.
pub(super) fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        error => anyhow::Error::from(error).root_cause().to_string(),
    }
}

/// A person is waiting, so a silent API server is reported, not retried.
pub(super) async fn limited<T>(request: impl Future<Output = T>) -> Result<T> {
    let answer = tokio::time::timeout(Duration::from_secs(60), request).await;
    answer.ok().context("the API server gave no answer within 60s")
}
