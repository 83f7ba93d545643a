//! Plugins that are values in the program that runs the pipelines.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ::ark::api::Phase;
use ::ark::plugin::{self, BackupOutput, Plugins, RestoreOutput, Scope, async_trait};

use super::*;

/// Does to each ConfigMap what its name says.
#[derive(Clone, Default)]
struct ByName(Arc<AtomicUsize>);

fn scope() -> plugin::Result<Scope> {
    let mut scope = Scope::resources(["cm"]);
    scope.label_selector = "acted".into();
    Ok(scope)
}

#[async_trait]
impl plugin::BackupItemAction for ByName {
    async fn applies_to(&self) -> plugin::Result<Scope> {
        scope()
    }

    async fn execute(&self, mut item: Value, _: &Value) -> plugin::Result<BackupOutput> {
        match item["metadata"]["name"].as_str().unwrap() {
            "unsaved" => item["metadata"]["annotations"] = json!({"velero.io/skip-from-backup": "true"}),
            "mangled" => item = json!([]),
            _ => {}
        }
        Ok(BackupOutput::new(item))
    }
}

#[async_trait]
impl plugin::RestoreItemAction for ByName {
    async fn applies_to(&self) -> plugin::Result<Scope> {
        scope()
    }

    async fn execute(&self, item: Value, archived: &Value, _: &Value) -> plugin::Result<RestoreOutput> {
        self.0.fetch_add(1, Ordering::Relaxed);
        let mut output = RestoreOutput::new(item);
        match archived["metadata"]["name"].as_str().unwrap() {
            "unrestored" => output.skip = true,
            _ => output.item["metadata"]["name"] = "new-name".into(),
        }
        Ok(output)
    }
}

#[test]
fn the_traits_work_without_an_executable() {
    let (fixture, action, copy) = (Fixture::new(), ByName::default(), unique("copy"));
    for name in ["unsaved", "mangled", "unrestored", "renamed"] {
        fixture.add("ConfigMap", name, json!({"acted": "on"}));
    }
    fixture.add("ConfigMap", "plain", json!({}));
    let mut settings = ::ark::Settings::default();
    settings.plugins = Plugins::default()
        .backup_action("example.com/a", action.clone())
        .restore_action("example.com/a", action.clone());

    fixture.ark.create("Backup", "b", json!({"includedNamespaces": [fixture.ns]}));
    let pipeline = ::ark::backup::Pipeline::new(fixture.lab.client(), settings.clone());
    let status = runtime().block_on(pipeline.execute(&fixture.ark.ns, "b")).unwrap().status.unwrap().run;
    assert_eq!((status.phase(), status.errors), (Phase::PartiallyFailed, 1), "{status:?}");
    assert!(status.problems[0].contains("mangled: plugin example.com/a returned an object without"), "{status:?}");

    fixture.ark.create("Restore", "r", json!({"backupName": "b", "namespaceMapping": {&fixture.ns: copy}}));
    let pipeline = ::ark::restore::Pipeline::new(fixture.lab.client(), settings);
    let restore = runtime().block_on(pipeline.execute(&fixture.ark.ns, "r")).unwrap();
    assert_eq!(restore.phase(), Phase::Completed, "{:?}", restore.status);
    let mut names: Vec<_> =
        fixture.lab.list("configmaps", &copy).iter().map(|map| map["metadata"]["name"].clone()).collect();
    names.retain(|name| name != "kube-root-ca.crt");
    assert_eq!((json!(names), action.0.load(Ordering::Relaxed)), (json!(["new-name", "plain"]), 2));
}
