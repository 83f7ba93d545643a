//! The restore inside a restore test. It belongs to the test's run, and has no Restore in the cluster.

use anyhow::Result;
use kube::ResourceExt;

use super::inputs::{self, Problem, Source};
use super::modifiers::Changes;
use super::sandbox::Sandbox;
use super::{execute, signature};
use crate::api::Restore;
use crate::archive::Reader;
use crate::run::{Env, Locations, Run};
use crate::store::Store;

/// A restore that has found its backup and its modifiers.
pub(crate) struct Rehearsal {
    source: Source,
    changes: Changes,
}

impl Rehearsal {
    /// Looks in `store`, or without one in the locations.
    pub(crate) async fn find(env: &Env, restore: &Restore, store: Option<Store>) -> Result<Self, Problem> {
        let source = match store {
            Some(store) => inputs::in_store(env, store, restore).await?,
            None => {
                let locations = Locations::load(&env.ark, &restore.namespace().unwrap_or_default()).await?;
                inputs::in_locations(env, restore, &locations).await?
            }
        };
        Ok(Self { source, changes: inputs::changes(env, restore, &[]).await? })
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    /// From here on, the source yields nothing but what was signed.
    pub(crate) async fn check_signature(&mut self, run: &Run, restore: &Restore) -> Result<()> {
        let checked = Box::pin(signature::check(run, &restore.spec, &self.source.stored));
        self.source.stored = run.until_cancelled(checked).await?;
        Ok(())
    }

    /// `archive` is that of the backup, fetched after its signature was checked.
    pub(crate) async fn restore(self, run: &Run, restore: &Restore, archive: Reader, sandbox: Sandbox) -> Result<()> {
        Box::pin(execute::restore(run, restore, &self.source.stored, self.changes, Some((archive, sandbox)))).await
    }
}
