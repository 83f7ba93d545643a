//! Decides what becomes of each of Velero's objects.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::MIGRATED_FROM;
use super::server::Server;
use super::survey::{Kind, Survey};
use crate::api::{self, labels};
use crate::json::{self, annotation, text, without_nulls};

const PASSWORD_SECRETS: [&str; 2] = ["velero-repo-credentials", "velero-restic-credentials"];
const ARK_PASSWORD_SECRET: &str = "ark-restic-credentials";
const PASSWORD: &str = "repository-password";
const WELL_KNOWN_PASSWORD: &[u8] = b"static-passw0rd";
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

#[derive(Serialize)]
pub(crate) struct Plan {
    /// Velero's namespace.
    pub from: String,
    /// Ark's namespace.
    pub to: String,
    pub steps: Vec<Step>,
    /// What the operator has to know or do besides.
    pub notes: Vec<String>,
}

/// It has no `Debug`, and its object is not serialised: that may be a Secret, or a hook that quotes one.
#[derive(Serialize)]
pub(crate) struct Step {
    pub action: Action,
    pub kind: Kind,
    /// In Ark's namespace, unless it is left out.
    pub name: String,
    /// The name in Velero's namespace.
    pub source: String,
    /// How it differs from its original, or why it is left out.
    pub remarks: Vec<String>,
    #[serde(skip)]
    pub(super) object: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Action {
    Create,
    /// Ark has it already.
    Keep,
    LeaveOut,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

impl Plan {
    /// New backups are encrypted to the `recipients`, if there are any.
    pub(crate) fn new(velero: &Survey, ark: &Survey, recipients: &[String]) -> Self {
        let mut planner =
            Planner { velero, ark, recipients, server: Server::find(velero), steps: Vec::new(), notes: Vec::new() };
        planner.each(Kind::BackupStorageLocation, |_| true, Planner::storage_location);
        planner.each(Kind::VolumeSnapshotLocation, |_| true, Planner::snapshot_location);
        planner.each(Kind::Secret, |secret| PASSWORD_SECRETS.contains(&json::name(secret)), Planner::password);
        planner.each(Kind::ConfigMap, |map| Purpose::of(map).is_some(), Planner::config_map);
        planner.each(Kind::Schedule, |_| true, Planner::schedule);
        planner.note_repositories();
        let Planner { mut steps, mut notes, server, .. } = planner;
        notes.extend(server.notes(!velero.all(Kind::VolumeSnapshotLocation).is_empty()));
        steps.sort_by_key(|step| step.kind);
        Self { from: velero.namespace.clone(), to: ark.namespace.clone(), steps, notes }
    }

    pub(crate) fn count(&self, action: Action) -> usize {
        self.steps.iter().filter(|step| step.action == action).count()
    }
}

pub(super) struct Planner<'a> {
    pub velero: &'a Survey,
    pub ark: &'a Survey,
    pub recipients: &'a [String],
    pub server: Server<'a>,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
}

/// What Ark should hold in place of one of Velero's objects.
pub(super) struct Draft {
    /// `spec` or `data`, and any labels of Ark's own.
    pub content: Value,
    pub remarks: Vec<String>,
    /// Whether an object of Ark's with the same name serves as well.
    pub is_same: fn(&Value, &Value) -> bool,
    /// Whether it may take another name, because all that refers to it is rewritten.
    pub renameable: bool,
}

impl Draft {
    fn of_data(source: &Value, renameable: bool) -> Self {
        let content = json!({"data": source["data"]});
        Self { content, remarks: Vec::new(), is_same: |a, b| a["data"] == b["data"], renameable }
    }
}

impl Planner<'_> {
    /// An object that cannot be carried over takes with it whatever was planned for its sake.
    fn each(&mut self, kind: Kind, wanted: fn(&Value) -> bool, carry: fn(&mut Self, &Value) -> Result<()>) {
        let velero = self.velero;
        for source in velero.all(kind).iter().filter(|source| wanted(source)) {
            let before = self.steps.len();
            if let Err(error) = carry(self, source) {
                self.steps.truncate(before);
                let (name, remarks) = (json::name(source).to_owned(), vec![format!("{error:#}")]);
                let source = name.clone();
                self.steps.push(Step { action: Action::LeaveOut, kind, name, source, remarks, object: Value::Null });
            }
        }
    }

    /// Gives a draft its place, and returns its name there.
    pub(super) fn place(&mut self, kind: Kind, source: &Value, name: &str, mut draft: Draft) -> Result<String> {
        let origin = format!("{}/{}", self.velero.namespace, json::name(source));
        let names = [Some(name.to_owned()), draft.renameable.then(|| format!("velero-{name}"))];
        for candidate in names.into_iter().flatten() {
            if let Some(step) = self.steps.iter().find(|step| step.kind == kind && step.name == candidate) {
                if step.source == json::name(source) {
                    return Ok(candidate);
                }
                continue;
            }
            let (action, object) = match self.ark.find(kind, &candidate) {
                None => (Action::Create, object(kind, &candidate, &origin, source, draft.content)),
                Some(held) if (draft.is_same)(held, &draft.content) => {
                    draft.remarks.clear();
                    (Action::Keep, held.clone())
                }
                Some(held) if annotation(held, MIGRATED_FROM) == Some(&origin) => {
                    draft.remarks = vec!["it or its original has changed since; delete it to copy it anew".to_owned()];
                    (Action::Keep, held.clone())
                }
                Some(_) => continue,
            };
            if candidate != name {
                draft.remarks.insert(0, format!("renamed, as Ark has another {name}"));
            }
            let (source, remarks) = (json::name(source).to_owned(), draft.remarks);
            self.steps.push(Step { action, kind, name: candidate.clone(), source, remarks, object });
            return Ok(candidate);
        }
        bail!("namespace {} has another {kind:?} named {name}; delete or rename that one", self.ark.namespace)
    }

    /// The step of an object that another refers to.
    pub(super) fn carried(&self, kind: Kind, source: &str) -> Result<&Step> {
        match self.steps.iter().find(|step| step.kind == kind && step.source == source) {
            Some(step) if step.action != Action::LeaveOut => Ok(step),
            Some(_) => bail!("it needs {kind:?} {source}, which is left out"),
            None if self.velero.find(kind, source).is_some() => bail!("Ark cannot use {kind:?} {source} for it"),
            None => bail!("it needs {kind:?} {source}, which does not exist"),
        }
    }

    /// Plans a copy of a Secret that has `key`, and returns a reference to the copy.
    pub(super) fn secret(&mut self, name: &str, key: &str) -> Result<api::SecretKey> {
        let velero = self.velero;
        let source = velero.find(Kind::Secret, name).with_context(|| format!("its Secret {name} does not exist"))?;
        ensure!(source["data"][key].is_string(), "its Secret {name} has no key {key}");
        let name = self.place(Kind::Secret, source, name, key_secret(source, true))?;
        Ok(api::SecretKey { name, key: key.to_owned() })
    }

    /// Ark looks for the password of Velero's repositories under Velero's own names.
    fn password(&mut self, source: &Value) -> Result<()> {
        let password = BASE64_STANDARD.decode(text(&source["data"][PASSWORD], "")).unwrap_or_default();
        ensure!(!password.is_empty(), "it has no key {PASSWORD}");
        self.place(Kind::Secret, source, json::name(source), key_secret(source, false))?;
        // Whoever replaced the public password does not expect new repositories to have it.
        let planned = self.steps.iter().any(|step| step.name == ARK_PASSWORD_SECRET);
        if password != WELL_KNOWN_PASSWORD && !planned {
            let remarks = vec!["Velero's repository password, for the repositories that Ark starts".to_owned()];
            let draft = Draft { remarks, ..key_secret(source, false) };
            if self.place(Kind::Secret, source, ARK_PASSWORD_SECRET, draft).is_err() {
                self.notes.push(format!("Ark's own repositories keep the password in Secret {ARK_PASSWORD_SECRET}."));
            }
        }
        Ok(())
    }

    fn config_map(&mut self, source: &Value) -> Result<()> {
        let purpose = Purpose::of(source);
        let mut draft = Draft::of_data(source, purpose == Some(Purpose::Policies));
        match purpose {
            Some(Purpose::Policies) => crate::volume::check_policy(source)?,
            Some(Purpose::Changes) => crate::restore::check_changes(source)?,
            Some(Purpose::VelerosOwn) => bail!("it configures a part of Velero that Ark does not have"),
            Some(Purpose::Plugin) | None => draft.remarks.push("the settings of a plugin".to_owned()),
        }
        self.place(Kind::ConfigMap, source, json::name(source), draft).map(drop)
    }

    fn note_repositories(&mut self) {
        let repositories = self.velero.all(Kind::BackupRepository).iter();
        let kopia = repositories.filter(|repository| repository["spec"]["repositoryType"] == "kopia");
        let mut namespaces: Vec<_> = kopia.map(|repository| text(repository, "spec/volumeNamespace")).collect();
        namespaces.sort_unstable();
        namespaces.dedup();
        if !namespaces.is_empty() {
            self.notes.push(format!(
                "Ark cannot read the volume data that Velero saved with kopia, in namespaces {}. Keep Velero for as \
                 long as you may need it.",
                namespaces.join(", ")
            ));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Policies,
    /// Resource modifiers, or a mapping of storage classes or images.
    Changes,
    VelerosOwn,
    Plugin,
}

impl Purpose {
    /// Policies and modifiers have no label, and nothing refers to modifiers between restores: their content tells.
    fn of(config_map: &Value) -> Option<Self> {
        let labelled = |name: &str| config_map["metadata"]["labels"][format!("velero.io/{name}")].is_string();
        let values = || config_map["data"].as_object().into_iter().flat_map(Map::values).filter_map(Value::as_str);
        let mentions = |word: &str| values().any(|value| value.contains(word));
        if labelled("plugin-config") {
            Some(if labelled("change-storage-class") || labelled("change-image-name") {
                Self::Changes
            } else if ["pod-volume-restore", "restic", "change-pvc-node-selector"].into_iter().any(labelled) {
                Self::VelerosOwn
            } else {
                Self::Plugin
            })
        } else if mentions("resourceModifierRules") {
            Some(Self::Changes)
        } else if mentions("volumePolicies") || mentions("includeExcludePolicy") {
            Some(Self::Policies)
        } else {
            let own = ["loadConcurrency", "loadAffinity", "backupPVC", "podResources", "cacheLimitMB"];
            (own.into_iter().any(mentions) || json::name(config_map) == "enableapigroupversions")
                .then_some(Self::VelerosOwn)
        }
    }
}

/// The label keeps it out of backups.
fn key_secret(source: &Value, renameable: bool) -> Draft {
    let mut draft = Draft::of_data(source, renameable);
    draft.content["metadata"] = json!({"labels": {labels::COMPONENT: "credentials"}});
    draft
}

fn object(kind: Kind, name: &str, origin: &str, source: &Value, mut content: Value) -> Value {
    let of = kind.resource(api::GROUP);
    (content["apiVersion"], content["kind"]) = (of.api_version().into(), of.kind.into());
    let metadata = &mut content["metadata"];
    metadata["name"] = name.into();
    metadata["annotations"][MIGRATED_FROM] = origin.into();
    // A Secret's metadata speaks to whatever operator fills it, and can quote its data.
    for part in ["labels", "annotations"].into_iter().filter(|_| kind != Kind::Secret) {
        for (key, value) in source["metadata"][part].as_object().into_iter().flatten() {
            if !TOOL_KEYS.iter().any(|tool| key.contains(tool)) && (key != "component" || *value != "velero") {
                metadata[part][key] = value.clone();
            }
        }
    }
    content
}

/// Velero's spec as Ark's. A field that would be lost on the way is an error.
pub(super) fn convert<T: DeserializeOwned + Serialize>(spec: &Value) -> Result<T> {
    let spec = without_nulls(spec);
    // The parser's message would quote the value.
    let converted = T::deserialize(&spec).map_err(|_| match misfit::<T>(&spec) {
        Some(field) => anyhow!("spec.{field} has a value that Ark does not accept"),
        None => anyhow!("its spec is malformed"),
    })?;
    let mut lost = Vec::new();
    find_lost("spec", &spec, &serde_json::to_value(&converted)?, &mut lost);
    ensure!(lost.is_empty(), "Ark has no field {}", lost.join(", "));
    Ok(converted)
}

fn misfit<T: DeserializeOwned>(spec: &Value) -> Option<&String> {
    spec.as_object()?.iter().find(|(key, value)| T::deserialize(&json!({*key: value})).is_err()).map(|(key, _)| key)
}

fn find_lost(path: &str, given: &Value, kept: &Value, lost: &mut Vec<String>) {
    match given {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| find_lost(&format!("{path}.{key}"), value, &kept[key], lost));
        }
        Value::Array(items) if kept.is_array() => {
            items.iter().enumerate().for_each(|(at, item)| find_lost(&format!("{path}[{at}]"), item, &kept[at], lost));
        }
        // Ark leaves out what holds its default.
        _ if [json!(""), json!(false), json!(0), json!([]), json!("ReadWrite")].contains(given) => {}
        _ if kept.is_null() => lost.push(path.to_owned()),
        _ => {}
    }
}
