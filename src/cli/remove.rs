//! `delete`, for every kind.

use anyhow::{Context as _, Result, ensure};
use kube::ResourceExt;

use super::context::Context;
use super::objects::{Kind, Objects, Targets, title};
use super::output::{self, clean, count, note, out};
use crate::api::{DeleteBackupRequest, DeleteBackupRequestSpec, Duration, RequestPhase};

/// How many names a question spells out.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub(super) struct Delete {
    #[command(flatten)]
    pub(super) targets: Targets,
    /// Do not ask first
    #[arg(long)]
    confirm: bool,
}

impl Delete {
    /// Deletes objects that own no stored data. `consequence` says what else goes, or stays.
    pub(super) async fn objects<K: Kind>(&self, cx: &Context, consequence: &str) -> Result<()> {
        let objects = Objects::<K>::new(cx).await?;
        let doomed = objects.select(&self.targets.select).await?;
        self.each(&doomed, consequence, async |object| objects.delete(&object.name_any()).await).await
    }

    /// Asks, then deletes one by one. A failure does not spare the rest.
    pub(super) async fn each<K: Kind>(
        &self,
        doomed: &[K],
        consequence: &str,
        delete: impl AsyncFn(&K) -> Result<()>,
    ) -> Result<()> {
        if doomed.is_empty() {
            note!("No {}s match, so nothing was deleted.", K::NOUN);
            return Ok(());
        }
        if !self.confirm {
            let names: Vec<String> = doomed.iter().take(NAMED).map(K::name_any).collect();
            let more = if doomed.len() > NAMED { ", ..." } else { "" };
            let what = count(doomed.len(), K::NOUN);
            output::confirm(format_args!("Delete {what} ({}{more})? {consequence}", clean(&names.join(", "))))?;
        }
        let mut failures = Vec::new();
        for object in doomed {
            match delete(object).await {
                Ok(()) => out!("Deleted {}.", title(object)),
                Err(error) => failures.push(format!("cannot delete {}: {error:#}", title(object))),
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }
}

/// Deletes runs together with their stored data.
#[derive(clap::Args)]
pub(super) struct Purge {
    #[command(flatten)]
    pub(super) delete: Delete,
    /// How long to wait for each deletion. It goes on regardless [default: 30m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
}

impl Purge {
    pub(super) fn check(&self, cx: &Context) -> Result<()> {
        ensure!(
            self.timeout.is_none() || !cx.direct(),
            "--timeout is the wait for a delete Job, and --store uses none"
        );
        Ok(())
    }

    /// Has the server do a deletion, and waits for its answer.
    pub(super) async fn request<K: Kind>(&self, cx: &Context, doomed: &K, spec: DeleteBackupRequestSpec) -> Result<()> {
        let requests = Objects::new(cx).await?;
        let name = format!("delete-{}", hex::encode(rand::random::<[u8; 8]>()));
        requests.create(&DeleteBackupRequest::new(&name, spec)).await?;
        let awaited = format!("{} to be deleted", title(doomed));
        let limit = self.timeout.unwrap_or(Duration::from_secs(30 * 60));
        let answer = requests.until(&name, limit.get(), &awaited, |request| match request {
            Some(request) => request.status.filter(|s| s.phase == RequestPhase::Processed).map(|status| status.errors),
            // A damaged backup has no object whose absence could prove the deletion.
            None if doomed.uid().is_none() => Some(vec!["the request was deleted unanswered; try again".to_owned()]),
            None => Some(Vec::new()),
        });
        let errors = answer.await?;
        ensure!(errors.is_empty(), "{}", clean(&errors.join("; ")));
        // A request that succeeded may be gone before its answer is seen, so the object is the proof.
        let remains = Objects::<K>::new(cx).await?;
        let gone = |now: Option<K>| now.is_none_or(|now| now.uid() != doomed.uid()).then_some(());
        let (name, limit) = (doomed.name_any(), std::time::Duration::from_secs(30));
        remains.until(&name, limit, &awaited, gone).await.context("the request ended, but the object remains")
    }
}
