//! `ark repo`: the repositories that hold volume files.

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use kube::ResourceExt;

use crate::api::{BackupRepository, Duration, RepositoryAction};
use crate::cli::commands::shared::{Get, TableRow};
use crate::cli::context::Context;
use crate::cli::objects::{Objects, missing};
use crate::cli::output::{self, clean_lines, count, note, out, with_program_name};
use crate::maintenance;
use crate::volume::{find_repositories, repository_namespace};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List volume repositories
    #[command(alias = "list", after_help = "Example:\n  ark repo get")]
    Get(Get),
    /// Check that the store holds all that the file copies need, and mark the backups for which it does not
    #[command(after_help = "Examples:\n  ark repo check\n  ark repo check shop --read-data")]
    Check {
        #[command(flatten)]
        targets: Targets,
        /// Also read every pack, which finds changed bytes
        #[arg(long)]
        read_data: bool,
    },
    /// Rebuild the index, and keep what is whole of damaged packs. It deletes no backup
    #[command(after_help = "Example:\n  ark repo repair shop")]
    Repair(Targets),
    /// Free the space that no backup needs. The server does it weekly. Data goes with a second prune, a day or more later
    #[command(after_help = "Example:\n  ark repo prune --store ./backups")]
    Prune(Targets),
}

#[derive(clap::Args)]
pub(crate) struct Targets {
    /// A repository, or the namespace whose volumes it holds [default: all]
    name: Option<String>,
    /// How long to wait for the result
    #[arg(long, value_name = "DURATION", default_value = "4h")]
    timeout: Duration,
}

/// A repository's name, and what was found: as an error if that is damage.
type RepoResult = (String, Result<String, String>);

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Get(get) => get.run::<BackupRepository>(cx).await,
            Self::Check { targets, read_data: false } => targets.run(cx, RepositoryAction::Check).await,
            Self::Check { targets, read_data: true } => targets.run(cx, RepositoryAction::CheckData).await,
            Self::Repair(targets) => targets.run(cx, RepositoryAction::Repair).await,
            Self::Prune(targets) => targets.run(cx, RepositoryAction::Prune).await,
        }
    }
}

impl Targets {
    async fn run(&self, cx: &Context, action: RepositoryAction) -> Result<()> {
        let results = if cx.direct() {
            let results = tokio::time::timeout(self.timeout.get(), self.direct(cx, action)).await;
            results.ok().with_context(|| format!("gave up after {}; raise --timeout", self.timeout))??
        } else {
            self.in_cluster(cx, action).await?
        };
        if results.is_empty() {
            note!("No repos found in {}.", cx.scope());
        }
        for (name, Ok(summary) | Err(summary)) in &results {
            out!("repo {name:?}: {}", clean_lines(&with_program_name(summary)).replace('\n', "\n  "));
        }
        let failed = results.iter().filter(|(_, result)| result.is_err()).count();
        ensure!(failed == 0, "{} did not pass", count(failed, "repo"));
        Ok(())
    }

    /// `names` gives a repository's name and its volumes' namespace.
    fn pick<T>(&self, cx: &Context, mut all: Vec<T>, names: impl Fn(&T) -> [String; 2]) -> Result<Vec<T>> {
        let Some(wanted) = &self.name else { return Ok(all) };
        let known: Vec<_> = all.iter().flat_map(&names).collect();
        ensure!(known.contains(wanted), missing::<BackupRepository>(wanted, &cx.scope(), &known));
        all.retain(|repository| names(repository).contains(wanted));
        Ok(all)
    }

    async fn direct(&self, cx: &Context, action: RepositoryAction) -> Result<Vec<RepoResult>> {
        let (store, mut results) = (cx.store().await?, Vec::new());
        for path in self
            .pick(cx, find_repositories(&store).await?, |path| [path.clone(), repository_namespace(path).to_owned()])?
        {
            let result = maintenance::maintain::direct(&cx.env().await?, cx.namespace(), &store, &path, action).await;
            results.push((path, result));
        }
        Ok(results)
    }

    async fn in_cluster(&self, cx: &Context, action: RepositoryAction) -> Result<Vec<RepoResult>> {
        cx.refuse_keys()?;
        let objects = Objects::<BackupRepository>::new(cx).await?;
        let chosen =
            self.pick(cx, objects.list().await?, |repo| [repo.name_any(), repo.spec.volume_namespace.clone()])?;
        let ask = async |repo: &BackupRepository| {
            let name = repo.name_any();
            objects.request(repo, &action.annotation()).await?;
            // If somebody asks again meanwhile, the result of that later request serves both.
            let is_done =
                |repo: &BackupRepository| repo.pending_requests().iter().all(|(pending, _)| *pending != action);
            let awaited = format!("the {action} of repo {name:?}");
            let done = objects
                .until(&name, self.timeout.get(), &awaited, |repo| repo.as_ref().is_none_or(is_done).then_some(repo));
            let results = done.await?.and_then(|repo| repo.status).unwrap_or_default().requests;
            let result = results
                .into_iter()
                .find(|result| result.action == action)
                .with_context(|| format!("repo {name:?} was deleted"))?;
            anyhow::Ok((name, if result.succeeded { Ok(result.message) } else { Err(result.message) }))
        };
        try_join_all(chosen.iter().map(ask)).await
    }
}

impl TableRow for BackupRepository {
    const COLUMNS: &'static [&'static str] = &["STATUS", "VOLUME NAMESPACE", "LOCATION", "LAST MAINTENANCE"];

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        vec![
            status.phase.to_string(),
            self.spec.volume_namespace.clone(),
            self.spec.backup_storage_location.clone(),
            output::relative_cell(status.last_maintenance_time.as_ref()),
        ]
    }

    fn problem(&self) -> Option<String> {
        self.status.as_ref().map(|status| status.message.clone())
    }
}
