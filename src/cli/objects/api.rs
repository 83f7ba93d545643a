//! Ark's objects of one kind in Ark's namespace, with errors that tell a person what to do next.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures::StreamExt;
use kube::ResourceExt;
use kube::core::DeserializeGuard;

use super::kind::{Kind, missing, title};
use super::select::Select;
use crate::api;
use crate::cli::context::{Context, cannot_reach};
use crate::cli::flags;
use crate::cli::output::{clean, note, out};
use crate::cluster::{Api, ApiError};

/// The client retries for minutes once the API server has responded, but here a person is waiting.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

/// The objects of kind `K` in Ark's namespace.
pub(crate) struct Objects<K> {
    api: Api<K>,
    /// For reads, so that a malformed object is reported by name and does not hide the others.
    guarded: Api<DeserializeGuard<K>>,
    namespace: String,
    is_tenant: bool,
}

pub(crate) async fn list_all<K: Kind>(cx: &Context) -> Result<Vec<K>> {
    Objects::new(cx).await?.list().await
}

impl<K: Kind> Objects<K> {
    pub(crate) async fn new(cx: &Context) -> Result<Self> {
        ensure!(!cx.direct(), "--store does not apply here: a {} exists only in a cluster with Ark installed", K::NOUN);
        // An installation's first location is looked for, and made, where there is none.
        if !K::NOUN.ends_with("-location") {
            cx.check_namespace().await?;
        }
        let (cluster, namespace, is_tenant) = (cx.cluster().await?, cx.namespace(), cx.is_tenant());
        Ok(Self {
            api: cluster.api(namespace),
            guarded: cluster.api(namespace),
            namespace: namespace.to_owned(),
            is_tenant,
        })
    }

    /// Where the objects are, for messages.
    pub(crate) fn scope(&self) -> String {
        format!("namespace {:?}", self.namespace)
    }

    /// All of them, by name, with a warning for each that cannot be read.
    pub(crate) async fn list(&self) -> Result<Vec<K>> {
        let objects = self.explained("list", self.guarded.list("")).await?.into_iter().map(unguard);
        Ok(objects.filter_map(|object| object.inspect_err(|error| note!("warning: {error}")).ok()).collect())
    }

    pub(crate) async fn select(&self, select: &Select) -> Result<Vec<K>> {
        if let [name] = select.names.as_slice() {
            return Ok(vec![self.get(name).await?]);
        }
        select.pick(self.list().await?, &self.scope())
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Option<K>> {
        // The API server refuses some invalid names, such as `..`, instead of finding nothing.
        if flags::name(name).is_err() {
            return Ok(None);
        }
        self.explained("get", self.guarded.get(name)).await?.map(unguard).transpose()
    }

    /// The object, or an error that suggests another name.
    pub(crate) async fn get(&self, name: &str) -> Result<K> {
        match self.find(name).await? {
            Some(object) => Ok(object),
            None => Err(missing::<K>(name, &self.scope(), self.list().await?.iter().map(K::name_any))),
        }
    }

    pub(crate) async fn create(&self, object: &K) -> Result<K> {
        let create = async {
            match self.api.create(object).await {
                Err(error) if error.is_already_exists() => Ok(Err(error)),
                created => created.map(Ok),
            }
        };
        self.explained("create", create).await?.map_err(|error| {
            let advice = match error.after_retry {
                true => "the request was sent twice, so this command may have created it",
                false => "choose another name",
            };
            anyhow!("{} exists already in {}; {advice}", title(object), self.scope())
        })
    }

    /// Writes what `edit` changes, and leaves alone what others have changed since the object was read.
    pub(crate) async fn patch(&self, object: &K, edit: impl FnOnce(&mut K)) -> Result<K> {
        self.explained("change", self.api.patch(object, edit)).await
    }

    /// What `set` does: writes the difference between two versions of an object, and says whether there was one.
    pub(crate) async fn update(&self, old: &K, new: K) -> Result<K> {
        let outcome = if *old == new { "Nothing to change in" } else { "Updated" };
        let updated = self.patch(old, |object| *object = new).await?;
        out!("{outcome} {}.", title(old));
        Ok(updated)
    }

    /// Asks the server for work by putting a new token in an annotation, and returns the token.
    pub(crate) async fn request(&self, object: &K, annotation: &str) -> Result<String> {
        let token = hex::encode(rand::random::<[u8; 8]>());
        self.patch(object, |object| drop(object.annotations_mut().insert(annotation.into(), token.clone()))).await?;
        Ok(token)
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        self.explained("delete", self.api.delete(name)).await
    }

    /// Shows `check` each state of an object, `None` once it is gone, until that returns something.
    /// It survives lost connections. `awaited` ends the sentence "waiting for ...".
    pub(crate) async fn until<T>(
        &self,
        name: &str,
        limit: Duration,
        awaited: &str,
        mut check: impl FnMut(Option<K>) -> Option<T>,
    ) -> Result<T> {
        let mut last_error = None;
        let watch = async {
            let mut states = self.api.watch(name);
            while let Some(state) = states.next().await {
                match state {
                    Ok(state) => {
                        last_error = None;
                        if let Some(result) = check(state) {
                            return Ok(result);
                        }
                    }
                    Err(error) if matches!(error.code, 401 | 403 | 404) => return Err(self.explain("watch", &error)),
                    Err(error) => last_error = Some(error),
                }
            }
            bail!("the watch ended while waiting for {awaited}")
        };
        if let Ok(result) = tokio::time::timeout(limit, watch).await {
            return result;
        }
        let check = if self.is_tenant { "the admin's `ark doctor`" } else { "`ark doctor`" };
        let advice = last_error.map_or(format!("{check} checks the server and its Jobs"), |e| e.to_string());
        bail!("gave up after {} of waiting for {awaited}; {advice}", api::Duration::from(limit))
    }

    async fn explained<T>(&self, verb: &str, request: impl Future<Output = Result<T, ApiError>>) -> Result<T> {
        let response = tokio::time::timeout(GIVE_UP_AFTER, request).await;
        let response =
            response.ok().with_context(|| format!("the API server did not respond within {GIVE_UP_AFTER:?}"))?;
        response.map_err(|error| self.explain(verb, &error))
    }

    /// Turns the API server's response into a cause and a next step.
    fn explain(&self, verb: &str, error: &ApiError) -> anyhow::Error {
        let scope = self.scope();
        match error.code {
            0 => cannot_reach(error),
            401 => anyhow!("the cluster did not accept your credentials; log in again, or check --kubeconfig"),
            404 if error.message.starts_with("namespaces \"") => {
                anyhow!("{scope} does not exist; run `ark install`, or name Ark's namespace with -n")
            }
            // A missing object is named in quotes. A missing CRD is not.
            404 if !error.message.contains('"') => {
                anyhow!("Ark is not installed in this cluster; run `ark install`, or use --store to work without it")
            }
            _ => anyhow!("cannot {verb} {}s in {scope}: {}", K::NOUN, error.message),
        }
    }
}

fn unguard<K: Kind>(object: DeserializeGuard<K>) -> Result<K> {
    object.0.map_err(|invalid| {
        anyhow!("cannot read {} {:?}: {}", K::NOUN, invalid.metadata.name.unwrap_or_default(), clean(&invalid.error))
    })
}
