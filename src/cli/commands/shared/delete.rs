//! `delete`, for every kind.

use anyhow::{Context as _, Result, ensure};
use kube::ResourceExt;

use crate::api::{DeleteBackupRequest, DeleteBackupRequestSpec, Duration, RequestPhase, labels};
use crate::cli::context::Context;
use crate::cli::objects::{Kind, Objects, Targets, refuse_copy, title};
use crate::cli::output::{self, clean, count, note, out};

/// How many names a question spells out.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    pub(crate) targets: Targets,
    /// Do not ask first
    #[arg(long)]
    confirm: bool,
}

impl Delete {
    /// Deletes objects that own no stored data. `consequence` says what else goes, or stays.
    pub(crate) async fn objects<K: Kind>(&self, cx: &Context, consequence: &str) -> Result<()> {
        let objects = Objects::<K>::new(cx).await?;
        let selected = objects.select(&self.targets.select).await?;
        self.each(&selected, consequence, async |object| {
            refuse_copy(object)?;
            objects.delete(&object.name_any()).await
        })
        .await
    }

    /// Asks, then deletes one by one. A failure does not spare the rest.
    pub(crate) async fn each<K: Kind>(
        &self,
        selected: &[K],
        consequence: &str,
        delete: impl AsyncFn(&K) -> Result<()>,
    ) -> Result<()> {
        if selected.is_empty() {
            note!("No {}s match, so nothing was deleted.", K::NOUN);
            return Ok(());
        }
        if !self.confirm {
            let names: Vec<String> = selected.iter().take(NAMED).map(K::name_any).collect();
            let more = if selected.len() > NAMED { ", ..." } else { "" };
            let what = count(selected.len(), K::NOUN);
            output::confirm(format_args!("Delete {what} ({}{more})? {consequence}", clean(&names.join(", "))))?;
        }
        let mut failures = Vec::new();
        for object in selected {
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
pub(crate) struct DeleteRuns {
    #[command(flatten)]
    pub(crate) delete: Delete,
    /// How long to wait for each deletion. It goes on regardless [default: 30m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
}

impl DeleteRuns {
    pub(crate) fn check(&self, cx: &Context) -> Result<()> {
        ensure!(
            self.timeout.is_none() || !cx.direct(),
            "--timeout is the wait for a delete Job, and --store uses none"
        );
        Ok(())
    }

    /// Has the server do a deletion, and waits for the result.
    pub(crate) async fn request<K: Kind>(
        &self,
        cx: &Context,
        selected: &K,
        spec: DeleteBackupRequestSpec,
    ) -> Result<()> {
        // It was refused, so it has no copy. Its name may be that of a stored backup, which a request would delete.
        if cx.is_tenant() && selected.uid().is_some() && !selected.annotations().contains_key(labels::COPY) {
            return Objects::<K>::new(cx).await?.delete(&selected.name_any()).await;
        }
        let requests = Objects::new(cx).await?;
        let name = format!("delete-{}", hex::encode(rand::random::<[u8; 8]>()));
        requests.create(&DeleteBackupRequest::new(&name, spec)).await?;
        let awaited = format!("{} to be deleted", title(selected));
        let limit = self.timeout.unwrap_or(Duration::from_secs(30 * 60));
        let errors = requests.until(&name, limit.get(), &awaited, |request| match request {
            Some(request) => request.status.filter(|s| s.phase == RequestPhase::Processed).map(|status| status.errors),
            // A damaged backup has no object whose absence could prove the deletion.
            None if selected.uid().is_none() => {
                Some(vec!["the request was deleted before it was processed; try again".to_owned()])
            }
            None => Some(Vec::new()),
        });
        let errors = errors.await?;
        ensure!(errors.is_empty(), "{}", clean(&errors.join("; ")));
        // A request that succeeded may be gone before its result is seen, so the object is the proof.
        let remains = Objects::<K>::new(cx).await?;
        let gone = |now: Option<K>| now.is_none_or(|now| now.uid() != selected.uid()).then_some(());
        let (name, limit) = (selected.name_any(), std::time::Duration::from_secs(30));
        remains.until(&name, limit, &awaited, gone).await.context("the request ended, but the object remains")
    }
}
