//! Collects the steps of a plan, and finds each copy a name. The files named after kinds say what is copied.

use anyhow::{Result, bail};
use kube::api::{DynamicObject, ObjectMeta};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::step::{Action, Step};
use super::survey::{Kind, Survey, parse};
use super::velero_server::VeleroServer;

/// Annotation on what a migration created: the `namespace/name` of its original.
const MIGRATED_FROM: &str = "ark.heptio.com/migrated-from";
/// With these labels and annotations, the tool that installed Velero would take a copy for its own, and prune it.
const TOOL_KEYS: [&str; 7] = [
    "app.kubernetes.io/",
    "helm.sh/",
    "argoproj.io/",
    "fluxcd.io/",
    "kubectl.kubernetes.io/",
    "kapp.k14s.io/",
    "ark.heptio.com/",
];

pub(super) struct Planner<'a> {
    pub velero: &'a Survey,
    pub ark: &'a Survey,
    pub recipients: &'a [String],
    pub server: VeleroServer,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
}

/// What Ark should have in place of one of Velero's objects.
pub(super) struct Draft<K> {
    /// With the name that it should have, and any labels of Ark's own.
    pub object: K,
    pub remarks: Vec<String>,
    /// Whether an object of Ark's with the same name serves as well.
    pub is_same: fn(&K, &K) -> bool,
    /// Whether it may take another name, because all that refers to it is rewritten.
    pub renameable: bool,
}

impl Planner<'_> {
    /// Plans a copy of each wanted object of a kind. One that cannot be copied is left out with the reason, and so is
    /// whatever was planned for its sake.
    pub(super) fn copy_each<K: Resource + DeserializeOwned>(
        &mut self,
        kind: Kind,
        wanted: fn(&K) -> bool,
        copy: fn(&mut Self, &K) -> Result<()>,
    ) {
        let velero = self.velero;
        for source in velero.parsed(kind).filter(wanted) {
            let before = self.steps.len();
            if let Err(error) = copy(self, &source) {
                self.steps.truncate(before);
                let (name, remarks) = (source.name_any(), vec![format!("{error:#}")]);
                self.steps.push(Step {
                    action: Action::LeaveOut,
                    kind,
                    source: name.clone(),
                    name,
                    remarks,
                    object: None,
                });
            }
        }
    }

    /// Adds the step for a draft, and returns the name that the copy gets.
    pub(super) fn add<K>(&mut self, kind: Kind, source: &impl Resource, mut draft: Draft<K>) -> Result<String>
    where
        K: Resource + Serialize + DeserializeOwned,
    {
        let (name, source_name) = (draft.object.name_any(), source.name_any());
        let origin = format!("{}/{source_name}", self.velero.namespace);
        let names = [Some(name.clone()), draft.renameable.then(|| format!("velero-{name}"))];
        for candidate in names.into_iter().flatten() {
            if let Some(step) = self.steps.iter().find(|step| step.kind == kind && step.name == candidate) {
                if step.source == source_name {
                    return Ok(candidate);
                }
                continue;
            }
            let (action, object) = match self.ark.find(kind, &candidate) {
                None => {
                    let mut copy: DynamicObject = serde_json::from_value(serde_json::to_value(&draft.object)?)?;
                    copy.metadata.name = Some(candidate.clone());
                    copy.annotations_mut().insert(MIGRATED_FROM.to_owned(), origin);
                    // A Secret's metadata is meant for whatever operator fills it, and can quote its data.
                    if kind != Kind::Secret {
                        copy_metadata(source.meta(), &mut copy.metadata);
                    }
                    (Action::Create, copy)
                }
                Some(existing) if parse(existing).is_some_and(|existing| (draft.is_same)(&existing, &draft.object)) => {
                    draft.remarks.clear();
                    (Action::Keep, existing.clone())
                }
                Some(existing) if existing.annotations().get(MIGRATED_FROM) == Some(&origin) => {
                    draft.remarks = vec!["it or its original has changed since; delete it to copy it anew".to_owned()];
                    (Action::Keep, existing.clone())
                }
                Some(_) => continue,
            };
            if candidate != name {
                draft.remarks.insert(0, format!("renamed, as Ark has another {name}"));
            }
            let (name, remarks) = (candidate.clone(), draft.remarks);
            self.steps.push(Step { action, kind, name, source: source_name, remarks, object: Some(object) });
            return Ok(candidate);
        }
        bail!("namespace {} has another {kind} named {name}; delete or rename that one", self.ark.namespace)
    }

    /// The step of an object that another refers to.
    pub(super) fn step_of(&self, kind: Kind, source: &str) -> Result<&Step> {
        match self.steps.iter().find(|step| step.kind == kind && step.source == source) {
            Some(step) if step.action != Action::LeaveOut => Ok(step),
            Some(_) => bail!("it needs {kind} {source}, which is left out"),
            None if self.velero.find(kind, source).is_some() => bail!("Ark cannot use {kind} {source} for it"),
            None => bail!("it needs {kind} {source}, which does not exist"),
        }
    }
}

fn copy_metadata(source: &ObjectMeta, copy: &mut ObjectMeta) {
    for (from, to) in [(&source.labels, &mut copy.labels), (&source.annotations, &mut copy.annotations)] {
        for (key, value) in from.iter().flatten() {
            if !TOOL_KEYS.iter().any(|tool| key.contains(tool)) && (key != "component" || value != "velero") {
                to.get_or_insert_default().insert(key.clone(), value.clone());
            }
        }
    }
}
