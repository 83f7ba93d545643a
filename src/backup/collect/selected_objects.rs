//! Saves the objects that the backup's filters select: those in `orderedResources` one by one, and the rest from lists.

use anyhow::Result;

use super::collector::Collector;
use crate::{
    api::BackupSpec,
    archive::ItemKey,
    backup::{scope::is_snapshot_type, spec},
    cluster::{RawObject, ResourceType},
    run::Outcome,
    wait::{Wait, poll},
};

const DISCOVERY_LAG: std::time::Duration = std::time::Duration::from_secs(1);

impl Collector<'_> {
    pub(super) async fn save_listed(&self, of: &ResourceType, namespace: &str) -> Result<()> {
        let take = |objects| self.save_selected(of, objects);
        let Err(error) = self.list(of, namespace, self.scope.selector.for_server(), take).await? else {
            return Ok(());
        };
        let what = if namespace.is_empty() { of.id() } else { format!("{} in namespace {namespace}", of.id()) };
        if error.is_not_found() && self.is_withdrawn(of).await {
            self.run.report.info(format!("{what} is no longer served"));
            return Ok(());
        }
        if error.code == 403 && self.run.tenant.is_some() {
            self.report_forbidden(of, namespace).await;
            return Ok(());
        }
        self.report_read_error(what, error)
    }

    /// Every cluster serves types that a tenant's role does not cover, and most namespaces have none of their objects.
    async fn report_forbidden(&self, of: &ResourceType, namespace: &str) {
        let id = of.id();
        if !is_snapshot_type(&id) && !self.run.ark.probe(of, namespace).await.is_ok_and(|probe| probe.size == Some(0)) {
            self.run
                .report
                .warn(format!("{id} are not saved: the tenant's role may not list them; an admin can allow it"));
        }
    }

    /// Whether a type's CRD was deleted, and its objects with it. Discovery learns of that a moment after lists do.
    async fn is_withdrawn(&self, of: &ResourceType) -> bool {
        if let Some(known) = self.state.lock().await.withdrawn.get(&of.id()) {
            return *known;
        }
        let look = || async {
            let now = self.run.workloads.discover().await?;
            Ok(if now.down.is_empty() && now.get(&of.id()).is_none() { Wait::Done(()) } else { Wait::Not(of.id()) })
        };
        let is_withdrawn = poll("discovery", DISCOVERY_LAG, &self.run.cancel, look).await.is_ok();
        self.state.lock().await.withdrawn.insert(of.id(), is_withdrawn);
        is_withdrawn
    }

    async fn save_selected(&self, of: &ResourceType, mut objects: Vec<RawObject>) -> Result<()> {
        let mut state = self.state.lock().await;
        objects.retain(|object| {
            self.scope.selector.matches(&object.labels)
                && (!of.namespaced || state.namespaces.covers(&self.scope, &object.namespace))
        });
        self.save(&mut state, of, objects).await
    }

    pub(super) async fn save_ordered(&self, spec: &BackupSpec, types: &[ResourceType]) -> Result<()> {
        for (resource, list) in &spec.ordered_resources {
            let Some(of) =
                self.discovery.resolve(resource).and_then(|named| types.iter().find(|of| of.id() == named.id()))
            else {
                self.run.report.warn(format!("orderedResources names {resource}, which this backup does not list"));
                continue;
            };
            for (namespace, name) in spec::ordered_names(list) {
                let key = ItemKey::new(of.id(), namespace, name);
                let addressable = of.namespaced != namespace.is_empty();
                match if addressable { self.get(of, namespace, name).await } else { Ok(None) } {
                    Ok(Some(object)) => {
                        self.save_selected(of, vec![object]).await?;
                        self.state.lock().await.decided.entry(key).or_default();
                    }
                    Ok(None) => {
                        self.run.report.item(&key, Outcome::Warning, "it is in orderedResources, but does not exist")
                    }
                    Err(error) => self.report_read_error(key, error)?,
                }
            }
        }
        Ok(())
    }
}
