//! Namespaces are read first, to know where to look, and saved last, once it is known which hold something.

use anyhow::{Context, Result};

use super::collector::Collector;
use crate::{
    archive::ItemKey,
    backup::namespaces::few_names,
    cluster::{RawObject, ResourceType},
    filter::{NameFilter, is_glob},
    kinds::NAMESPACES,
    run::Outcome,
};

impl Collector<'_> {
    fn namespace_type(&self) -> Result<&ResourceType> {
        self.discovery.get(NAMESPACES).context("the API server does not serve namespaces")
    }

    pub(super) async fn read_namespaces(&self) -> Result<()> {
        let (of, filter, report) = (self.namespace_type()?, &self.scope.namespaces, &self.run.report);
        if let Some(names) = few_names(filter) {
            for name in names.iter().filter(|name| filter.allows(name)) {
                let found = self.get(of, "", name).await;
                let namespaces = &mut self.state.lock().await.namespaces;
                match found {
                    Ok(found) => found.into_iter().for_each(|found| namespaces.add(&self.scope, found, false)),
                    Err(error) => {
                        self.report_read_error(format!("the object of namespace {name}"), error)?;
                        namespaces.open.insert(name.clone(), None);
                    }
                }
            }
        } else {
            let take = |objects: Vec<RawObject>| async {
                let namespaces = &mut self.state.lock().await.namespaces;
                objects.into_iter().for_each(|object| namespaces.add(&self.scope, object, true));
                Ok(())
            };
            self.list(of, "", String::new(), take).await?.context("cannot list namespaces")?;
        }

        let namespaces = &self.state.lock().await.namespaces;
        for (name, why) in &namespaces.closed {
            let outcome = if filter.entries().contains(name) { Outcome::Failed } else { Outcome::Skipped };
            report.item(&ItemKey::new(NAMESPACES, "", name), outcome, format!("{why}, so nothing in it is saved"));
        }
        for entry in filter.entries().iter().filter(|entry| !filter.excludes(entry)) {
            let known = |name: &String| namespaces.open.contains_key(name) || namespaces.closed.contains_key(name);
            if is_glob(entry) {
                let pattern = NameFilter::new(std::slice::from_ref(entry), &[]);
                if !namespaces.open.keys().any(|name| pattern.allows(name)) {
                    report.warn(format!("the pattern {entry:?} matches no namespace that can be saved"));
                }
            } else if !known(entry) {
                let key = ItemKey::new(NAMESPACES, "", entry);
                report.item(&key, Outcome::Failed, "it does not exist; check the name with `kubectl get namespaces`");
            }
        }
        Ok(())
    }

    pub(super) async fn save_namespaces(&self) -> Result<()> {
        if !self.scope.saves_namespaces() {
            return Ok(());
        }
        let of = self.namespace_type()?;
        let (mut objects, late): (Vec<_>, Vec<_>) = {
            let namespaces = &mut self.state.lock().await.namespaces;
            let late = namespaces.holding.iter().filter(|name| !namespaces.open.contains_key(*name)).cloned().collect();
            let known = std::mem::take(&mut namespaces.open).into_values().flatten();
            (known.filter(|namespace| namespaces.is_saved(&self.scope, namespace)).collect(), late)
        };
        for name in late {
            self.run.report.info(format!("namespace {name} was not there at the start, and may be saved only in part"));
            match self.get(of, "", &name).await {
                Ok(object) => objects.extend(object),
                Err(error) => self.report_read_error(format!("the object of namespace {name}"), error)?,
            }
        }
        self.save(&mut *self.state.lock().await, of, objects).await
    }
}
