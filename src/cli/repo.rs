//! `ark repo`: the repositories that hold volume files.

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use kube::ResourceExt;

use super::context::Context;
use super::objects::{Objects, missing};
use super::output::{clean_lines, count, note, out};
use super::program::hints;
use super::view::{self, Get, Listed};
use crate::api::{BackupRepository, Duration, RepositoryAction};
use crate::upkeep;
use crate::volume::repository::{find_all, namespace_of};

#[derive(clap::Subcommand)]
pub(super) enum Command {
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
    /// Free the room that no backup needs. The server does it weekly. Data goes with a second prune, a day or more later
    #[command(after_help = "Example:\n  ark repo prune --store ./backups")]
    Prune(Targets),
}

#[derive(clap::Args)]
pub(super) struct Targets {
    /// A repository, or the namespace whose volumes it holds [default: all]
    name: Option<String>,
    /// How long to wait for the result
    #[arg(long, value_name = "DURATION", default_value = "4h")]
    timeout: Duration,
}

/// A repository's name, and what was found: as an error if that is damage.
type Verdict = (String, Result<String, String>);

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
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
        let verdicts = if cx.direct() {
            let verdicts = tokio::time::timeout(self.timeout.get(), self.direct(cx, action)).await;
            verdicts.ok().with_context(|| format!("gave up after {}; raise --timeout", self.timeout))??
        } else {
            self.in_cluster(cx, action).await?
        };
        if verdicts.is_empty() {
            note!("No repos found in {}.", cx.place());
        }
        for (name, Ok(summary) | Err(summary)) in &verdicts {
            out!("repo {name:?}: {}", clean_lines(&hints(summary)).replace('\n', "\n  "));
        }
        let failed = verdicts.iter().filter(|(_, verdict)| verdict.is_err()).count();
        ensure!(failed == 0, "{} did not pass", count(failed, "repo"));
        Ok(())
    }

    /// `names` gives a repository's name and its volumes' namespace.
    fn pick<T>(&self, cx: &Context, mut all: Vec<T>, names: impl Fn(&T) -> [String; 2]) -> Result<Vec<T>> {
        let Some(wanted) = &self.name else { return Ok(all) };
        let known: Vec<_> = all.iter().flat_map(&names).collect();
        ensure!(known.contains(wanted), missing::<BackupRepository>(wanted, &cx.place(), &known));
        all.retain(|repository| names(repository).contains(wanted));
        Ok(all)
    }

    async fn direct(&self, cx: &Context, action: RepositoryAction) -> Result<Vec<Verdict>> {
        let (store, mut verdicts) = (cx.store().await?, Vec::new());
        for path in self.pick(cx, find_all(&store).await?, |path| [path.clone(), namespace_of(path).to_owned()])? {
            let verdict = upkeep::maintain::direct(&cx.env().await?, cx.namespace(), &store, &path, action).await;
            verdicts.push((path, verdict));
        }
        Ok(verdicts)
    }

    async fn in_cluster(&self, cx: &Context, action: RepositoryAction) -> Result<Vec<Verdict>> {
        cx.refuse_keys()?;
        let objects = Objects::<BackupRepository>::new(cx).await?;
        let chosen =
            self.pick(cx, objects.list().await?, |repo| [repo.name_any(), repo.spec.volume_namespace.clone()])?;
        let ask = async |name: String| {
            objects.request(&name, &action.annotation()).await?;
            // If somebody asks again meanwhile, the answer to that later request serves both.
            let is_answered =
                |repo: &BackupRepository| repo.pending_requests().iter().all(|(pending, _)| *pending != action);
            let awaited = format!("the {action} of repo {name:?}");
            let answered = objects.until(&name, self.timeout.get(), &awaited, |repo| {
                repo.as_ref().is_none_or(is_answered).then_some(repo)
            });
            let answers = answered.await?.and_then(|repo| repo.status).unwrap_or_default().requests;
            let answer = answers
                .into_iter()
                .find(|answer| answer.action == action)
                .with_context(|| format!("repo {name:?} was deleted"))?;
            anyhow::Ok((name, if answer.succeeded { Ok(answer.message) } else { Err(answer.message) }))
        };
        try_join_all(chosen.iter().map(|repo| ask(repo.name_any()))).await
    }
}

impl Listed for BackupRepository {
    const COLUMNS: &'static [&'static str] = &["STATUS", "VOLUME NAMESPACE", "LOCATION", "LAST MAINTENANCE"];

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        vec![
            status.phase.to_string(),
            self.spec.volume_namespace.clone(),
            self.spec.backup_storage_location.clone(),
            view::relative(status.last_maintenance_time.as_ref()),
        ]
    }

    fn trouble(&self) -> Option<String> {
        self.status.as_ref().map(|status| status.message.clone())
    }
}
