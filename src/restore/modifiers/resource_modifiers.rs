//! Velero's resource modifiers: conditions that choose objects, and patches to apply to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use globset::{GlobBuilder, GlobMatcher};
use json_patch::PatchOperation;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::strategic_merge;
use crate::archive::ItemKey;
use crate::filter::{Selector, is_glob, labels_of, validate_selectors};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document {
    version: String,
    #[serde(default)]
    resource_modifier_rules: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct WrittenRule {
    conditions: Conditions,
    patches: Vec<Operation>,
    merge_patches: Vec<PatchData>,
    strategic_patches: Vec<PatchData>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Conditions {
    group_resource: String,
    resource_name_regex: String,
    namespaces: Vec<String>,
    label_selector: Option<LabelSelector>,
    matches: Vec<Operation>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Operation {
    operation: String,
    path: String,
    from: String,
    value: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PatchData {
    patch_data: Value,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// The `groupResource`, as it was written.
    pub(super) written: String,
    resource: GlobMatcher,
    name: Regex,
    namespaces: Vec<String>,
    selector: Selector,
    matches: Vec<Operation>,
    patches: Patches,
    was_applied: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
enum Patches {
    Json(Vec<Operation>),
    Merge(Vec<Value>),
    Strategic(Vec<Value>),
}

pub(super) fn parse(document: &Value) -> Result<Vec<Rule>> {
    let document = Document::deserialize(document)?;
    ensure!(document.version.eq_ignore_ascii_case("v1"), "version is {:?}; only v1 is known", document.version);
    let rules = document.resource_modifier_rules.iter().enumerate();
    rules.map(|(index, rule)| Rule::new(rule).with_context(|| format!("rule {}", index + 1))).collect()
}

/// Parses YAML documents. An unquoted `no` stays a string, and errors quote no line, as one may hold a password.
pub(super) fn yaml(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

impl Rule {
    fn new(written: &Value) -> Result<Self> {
        let WrittenRule { conditions, patches, merge_patches, strategic_patches } = WrittenRule::deserialize(written)?;
        ensure!(!conditions.group_resource.is_empty(), "conditions.groupResource is missing");
        let resource = glob(&conditions.group_resource)?;
        let name = Regex::new(&conditions.resource_name_regex).context("conditions.resourceNameRegex is not valid")?;
        let mistakes = validate_selectors(conditions.label_selector.as_ref(), &[]);
        ensure!(mistakes.is_empty(), "conditions.{}", mistakes.join("; "));
        let selector = Selector::new(conditions.label_selector.as_ref(), &[]);
        let patches = match (patches.is_empty(), merge_patches.is_empty(), strategic_patches.is_empty()) {
            (false, true, true) => Patches::Json(patches.into_iter().map(Operation::checked).collect::<Result<_>>()?),
            (true, false, true) => Patches::Merge(documents(merge_patches)?),
            (true, true, false) => Patches::Strategic(documents(strategic_patches)?),
            _ => bail!("it needs exactly one of patches, mergePatches and strategicPatches"),
        };
        let tests = conditions.matches.into_iter().map(|test| Operation { operation: "test".into(), ..test }.checked());
        let matches = tests.collect::<Result<_>>().context("conditions.matches")?;
        let (written, namespaces) = (conditions.group_resource.trim().to_owned(), conditions.namespaces);
        Ok(Self { written, resource, name, namespaces, selector, matches, patches, was_applied: Arc::default() })
    }

    /// Takes a `groupResource` that is no pattern as any name of a type, as the filters do.
    pub(super) fn resolve(&mut self, resolve: &impl Fn(&str) -> Option<String>) -> Result<()> {
        if !is_glob(&self.written) && !self.written.contains('{') {
            let unknown =
                || format!("groupResource {} is a type that neither the backup nor the cluster has", self.written);
            self.resource = glob(&resolve(&self.written).with_context(unknown)?)?;
        }
        Ok(())
    }

    pub(super) fn was_applied(&self) -> bool {
        self.was_applied.load(Ordering::Relaxed)
    }

    pub(super) fn matches(&self, key: &ItemKey, object: &Value) -> bool {
        self.resource.is_match(as_path(&key.resource))
            && self.name.is_match(&key.name)
            && (key.namespace.is_empty() || self.namespaces.is_empty() || self.namespaces.contains(&key.namespace))
            && self.selector.matches(&labels_of(object))
            && self.matches.iter().all(|test| test.holds(object))
    }

    pub(super) fn apply(&self, object: &mut Value) -> Result<()> {
        match &self.patches {
            Patches::Json(operations) => {
                let mut patched = object.clone();
                for operation in operations {
                    match operation.operation.as_str() {
                        "test" if operation.holds(&patched) => {}
                        "test" => return Ok(()),
                        _ => operation.apply(&mut patched)?,
                    }
                }
                *object = patched;
            }
            Patches::Merge(patches) => patches.iter().for_each(|patch| json_patch::merge(object, patch)),
            Patches::Strategic(patches) => {
                patches.iter().try_for_each(|patch| strategic_merge::merge(object, patch))?
            }
        }
        self.was_applied.store(true, Ordering::Relaxed);
        Ok(())
    }
}

/// A `*` stops at dots, as it stops at the slashes of a path.
fn glob(resource: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(&as_path(resource)).literal_separator(true).build();
    Ok(glob.context("conditions.groupResource is not a glob")?.compile_matcher())
}

fn as_path(resource: &str) -> String {
    resource.trim().to_ascii_lowercase().replace('.', "/")
}

/// `patchData` is a string of JSON or YAML, or the patch itself.
fn documents(patches: Vec<PatchData>) -> Result<Vec<Value>> {
    let parse = |patch: PatchData| {
        let document = match patch.patch_data {
            Value::String(text) => yaml(&text).context("patchData")?.pop().unwrap_or_default(),
            document => document,
        };
        ensure!(Value::is_object(&document), "patchData must hold a map of the fields to change");
        Ok(document)
    };
    patches.into_iter().map(parse).collect()
}

impl Operation {
    fn checked(self) -> Result<Self> {
        ensure!(self.path.starts_with('/'), "the path {:?} must start with /", self.path);
        self.standard(Value::Null)?;
        Ok(self)
    }

    fn standard(&self, value: Value) -> Result<PatchOperation> {
        let operation = json!({"op": self.operation, "path": self.path, "from": self.from, "value": value});
        PatchOperation::deserialize(operation).with_context(|| format!("the operation on {}", self.path))
    }

    fn holds(&self, object: &Value) -> bool {
        *object.pointer(&self.path).unwrap_or(&Value::Null) == self.value_for(object)
    }

    fn apply(&self, object: &mut Value) -> Result<()> {
        let operation = self.standard(self.value_for(object))?;
        json_patch::patch(object, &[operation])
            .map_err(|error| anyhow!("cannot {} {}: {}", self.operation, self.path, error.kind))
    }

    /// Velero's values are all strings, read as JSON where they look like it. That is kept, except where the field
    /// holds text: `"1.10"` must not reach a label as the number 1.1.
    fn value_for(&self, object: &Value) -> Value {
        match &self.value {
            Value::String(text) => match serde_json::from_str(text) {
                Ok(Value::String(quoted)) => quoted.into(),
                Ok(parsed) if !self.wants_text(object, &parsed) => parsed,
                _ => text.as_str().into(),
            },
            Value::Number(_) | Value::Bool(_) if self.is_in_text_map() => self.value.to_string().into(),
            typed => typed.clone(),
        }
    }

    fn wants_text(&self, object: &Value, parsed: &Value) -> bool {
        // A port is a name or a number, so there a number may replace text.
        let numeric_port = parsed.is_u64() && self.path.to_ascii_lowercase().ends_with("port");
        self.is_in_text_map()
            || (!numeric_port && !parsed.is_null() && object.pointer(&self.path).is_some_and(Value::is_string))
    }

    fn is_in_text_map(&self) -> bool {
        let steps: Vec<_> = self.path.split('/').collect();
        matches!(
            steps.as_slice(),
            [.., "labels" | "annotations" | "matchLabels" | "nodeSelector" | "args" | "command", _]
                | ["", "data" | "stringData", _]
                | [.., "env", _, "value"]
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(conditions: Value, patches: Value) -> Rule {
        Rule::new(&json!({"conditions": conditions, "patches": patches})).unwrap()
    }

    #[test]
    fn values_keep_their_types() {
        let add = |path, value| json!({"operation": "add", "path": path, "value": value});
        let patches = json!([
            add("/metadata/labels/version", json!("1.10")),
            add("/spec/tag", json!("true")),
            add("/spec/replicas", json!("3")),
            add("/spec/quoted", json!("\"3\"")),
            add("/spec/map", json!(r#"{"a": 9007199254740993}"#)),
            add("/spec/typed", json!([false])),
        ]);
        let mut object = json!({"metadata": {"labels": {}}, "spec": {"tag": "old"}});
        rule(json!({"groupResource": "pods"}), patches).apply(&mut object).unwrap();
        let spec =
            json!({"tag": "true", "replicas": 3, "quoted": "3", "map": {"a": 9007199254740993_u64}, "typed": [false]});
        assert_eq!(object, json!({"metadata": {"labels": {"version": "1.10"}}, "spec": spec}));
    }

    #[test]
    fn a_failed_test_undoes_its_rule_quietly() {
        let patches = json!([{"operation": "remove", "path": "/a"}, {"operation": "test", "path": "/b", "value": "2"}]);
        let rule = rule(json!({"groupResource": "pods"}), patches);
        for (b, expected) in [(1, json!({"a": 1, "b": 1})), (2, json!({"b": 2}))] {
            let mut object = json!({"a": 1, "b": b});
            rule.apply(&mut object).unwrap();
            assert_eq!(object, expected);
        }
    }

    #[test]
    fn a_star_stops_at_dots_and_cluster_objects_ignore_namespaces() {
        let conditions = json!({"groupResource": "*", "namespaces": ["shop"], "resourceNameRegex": "db"});
        let rule = rule(conditions, json!([{"operation": "remove", "path": "/a"}]));
        let matches = |resource, namespace, name| rule.matches(&ItemKey::new(resource, namespace, name), &json!({}));
        assert!(matches("pods", "shop", "my-db-0") && matches("persistentvolumes", "", "db"));
        assert!(
            !matches("deployments.apps", "shop", "db")
                && !matches("pods", "other", "db")
                && !matches("pods", "shop", "web")
        );
    }
}
