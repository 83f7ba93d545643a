//! `ark-run`: one subcommand on one object, to completion. It exits 0 only on full success.
//!
//! Every subcommand is a [`Work`]. It reads its object, refuses one that has been processed, does the work, and writes
//! the result to that object's status whether or not the work succeeded. What it returns only sets the exit code.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use futures::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Instrument;

use crate::{
    Error, ErrorKind, Settings,
    api::{Phase, RunObject},
    backup,
    cluster::{Cluster, Connection},
    maintenance, restore, restore_test,
    run::Env,
    volume,
};

/// Tells the controller that the object is another runner's, and needs no `finalize` on this one's account.
pub(crate) const EXIT_TAKEN: u8 = 3;

const AFTER_HELP: &str = "\
Settings come from ARK_* variables, such as ARK_LOG_LEVEL=debug, and the cluster from KUBECONFIG or the pod.
Exit codes: 0 full success, 1 anything less, 2 wrong usage, 3 another runner has the object.

Example:
  ark backup create shop --include-namespaces shop --manual
  ark-run backup heptio-ark/shop";

/// Does the work of one Ark object and writes its final status. It is what Ark's Jobs run.
#[derive(Parser)]
#[command(name = "ark-run", version, after_help = AFTER_HELP)]
pub(crate) enum Subcommand {
    /// Run a Backup
    #[command(
        after_help = "Example:\n  ark backup create shop --include-namespaces shop --manual\n  ark-run backup heptio-ark/shop"
    )]
    Backup(Object),
    /// Run a Restore
    #[command(
        after_help = "Example:\n  ark restore create again --from-backup shop --manual\n  ark-run restore heptio-ark/again"
    )]
    Restore(Object),
    /// Run a RestoreTest
    #[command(after_help = "Example:\n  kubectl -n heptio-ark get restoretests\n  ark-run test heptio-ark/NAME")]
    Test(Object),
    /// Clean up after a Backup, Restore or RestoreTest whose runner died, and give it a final phase
    #[command(after_help = "Example:\n  ARK_FAILURE_REASON='its node was lost' ark-run finalize heptio-ark/shop")]
    Finalize(Object),
    /// Carry out a DeleteBackupRequest
    #[command(
        after_help = "Example:\n  kubectl -n heptio-ark get deletebackuprequests\n  ark-run delete heptio-ark/NAME"
    )]
    Delete(Object),
    /// Check a BackupStorageLocation and mirror its backups as Backup objects
    #[command(after_help = "Example:\n  ARK_LOG_LEVEL=debug ark-run sync heptio-ark/default")]
    Sync(Object),
    /// Read and check everything that a Backup stored
    #[command(after_help = "Example:\n  ARK_IDENTITY=key.txt ark-run verify heptio-ark/shop")]
    Verify(Object),
    /// Process a DownloadRequest
    #[command(
        after_help = "Example:\n  kubectl -n heptio-ark get downloadrequests\n  ark-run download heptio-ark/NAME"
    )]
    Download(Object),
    /// Copy the files of a PodVolumeBackup
    #[command(
        after_help = "Example:\n  kubectl -n heptio-ark get podvolumebackups\n  ark-run volume-backup heptio-ark/NAME"
    )]
    VolumeBackup(Object),
    /// Write the files of a PodVolumeRestore
    #[command(
        after_help = "Example:\n  kubectl -n heptio-ark get podvolumerestores\n  ark-run volume-restore heptio-ark/NAME"
    )]
    VolumeRestore(Object),
    /// Prune and check a BackupRepository, or do the check or repair that was asked of it
    #[command(after_help = "Example:\n  ark repo get\n  ark-run maintain heptio-ark/NAME")]
    Maintain(Object),
    /// Keep a PVC mounted. Helper pods run this.
    #[command(hide = true)]
    Hold,
    /// Wait until a pod's emptyDir volumes are filled. An init container runs this.
    #[command(hide = true)]
    AwaitVolumes,
    /// Print a folder's device and inode. A restore runs this in that init container.
    #[command(hide = true)]
    FolderId { path: std::path::PathBuf },
}

#[derive(clap::Args)]
pub(crate) struct Object {
    /// The object to work on
    #[arg(value_name = "NAMESPACE/NAME", value_parser = parse_object)]
    object: (String, String),
}

fn parse_object(text: &str) -> Result<(String, String), String> {
    let (namespace, name) =
        text.split_once('/').ok_or("name the object with its namespace, as in heptio-ark/nightly")?;
    match crate::filter::validate_name(namespace).or(crate::filter::validate_name(name)) {
        Some(mistake) => Err(mistake),
        None => Ok((namespace.to_owned(), name.to_owned())),
    }
}

/// The whole of the `ark-run` program.
pub fn main() -> ExitCode {
    let subcommand = Subcommand::parse();
    let started = Settings::from_env().map_err(anyhow::Error::from).and_then(|settings| {
        let threads = crate::threads::cores();
        Ok((settings, tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?))
    });
    let (settings, runtime) = match started {
        Ok(started) => started,
        Err(error) => {
            eprintln!("ark-run: {error:#}");
            return ExitCode::from(2);
        }
    };
    settings.start_logging();
    if settings.supervised {
        // Movers and other Jobs run as different users, and share a filesystem location through their group.
        rustix::process::umask(rustix::fs::Mode::WOTH);
    }
    let code = runtime.block_on(run(subcommand, settings));
    // A copy that was cancelled may still be inside a blocking call, which is not worth waiting for.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    code
}

/// A subcommand, given the namespace and name of its object.
type Work = for<'a> fn(&'a Env, &'a str, &'a str) -> LocalBoxFuture<'a, Result<()>>;

struct Task(Object, Work);

async fn run(subcommand: Subcommand, settings: Settings) -> ExitCode {
    // The two pipelines name their object in the log themselves, for the sake of programs that embed them.
    let names_itself = matches!(subcommand, Subcommand::Backup(_) | Subcommand::Restore(_));
    let Task(Object { object: (namespace, name) }, work) = match subcommand {
        Subcommand::Backup(it) => Task(it, |env, ns, name| Box::pin(run_backup(env, ns, name))),
        Subcommand::Restore(it) => Task(it, |env, ns, name| Box::pin(run_restore(env, ns, name))),
        Subcommand::Test(it) => Task(it, |env, ns, name| Box::pin(run_test(env, ns, name))),
        Subcommand::Finalize(it) => Task(it, |env, ns, name| Box::pin(maintenance::finalize::execute(env, ns, name))),
        Subcommand::Delete(it) => Task(it, |env, ns, name| Box::pin(maintenance::delete::execute(env, ns, name))),
        Subcommand::Sync(it) => Task(it, |env, ns, name| Box::pin(maintenance::sync::execute(env, ns, name))),
        Subcommand::Verify(it) => Task(it, |env, ns, name| Box::pin(maintenance::verify::execute(env, ns, name))),
        Subcommand::Download(it) => Task(it, |env, ns, name| Box::pin(maintenance::download::execute(env, ns, name))),
        Subcommand::VolumeBackup(it) => Task(it, |env, ns, name| Box::pin(volume::run_backup_mover(env, ns, name))),
        Subcommand::VolumeRestore(it) => Task(it, |env, ns, name| Box::pin(volume::run_restore_mover(env, ns, name))),
        Subcommand::Maintain(it) => Task(it, |env, ns, name| Box::pin(maintenance::maintain::execute(env, ns, name))),
        Subcommand::Hold => return exit_code(volume::helper::hold().await),
        Subcommand::AwaitVolumes => return exit_code(volume::helper::await_volumes().await),
        Subcommand::FolderId { path } => return exit_code(volume::helper::print_folder_id(&path)),
    };
    let span = tracing::error_span!("run", object = %format!("{namespace}/{name}"));
    let result = match connect(settings).await {
        Ok(env) if names_itself => work(&env, &namespace, &name).await,
        Ok(env) => work(&env, &namespace, &name).instrument(span.clone()).await,
        Err(error) => Err(error),
    };
    span.in_scope(|| exit_code(result))
}

async fn run_backup(env: &Env, namespace: &str, name: &str) -> Result<()> {
    completed(backup::Pipeline::from_env(env.clone()).execute(namespace, name).await)
}

async fn run_restore(env: &Env, namespace: &str, name: &str) -> Result<()> {
    completed(restore::Pipeline::from_env(env.clone()).execute(namespace, name).await)
}

async fn run_test(env: &Env, namespace: &str, name: &str) -> Result<()> {
    completed(restore_test::execute(env, namespace, name).await.map_err(Error::from))
}

/// The first signal asks the work to stop and clean up. A second one ends the process at once.
async fn connect(settings: Settings) -> Result<Env> {
    let connection = Connection { context: settings.context.clone(), program: "ark-run", ..Connection::default() };
    let env = Env::new(Cluster::connect(&connection).await?, settings);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Env { cancel, terminated, .. } = env.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => terminated.cancel(),
            _ = interrupt.recv() => {}
        }
        cancel.cancel();
        interrupt.recv().await;
        std::process::exit(130);
    });
    Ok(env)
}

fn completed<K: RunObject>(ended: Result<K, Error>) -> Result<()> {
    let phase = ended?.phase();
    ensure!(phase == Phase::Completed, "the {} is {phase}", K::SUBCOMMAND);
    Ok(())
}

fn exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    tracing::error!("{error:#}");
    if Error::from(error).kind() == ErrorKind::AlreadyStarted { ExitCode::from(EXIT_TAKEN) } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_subcommands_help_ends_in_an_example_that_parses() {
        for subcommand in Subcommand::command().get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
            let example = subcommand.get_after_help().unwrap().to_string().replace("NAME", "name");
            let words: Vec<_> = example[example.rfind("ark-run").unwrap()..].split(' ').collect();
            assert!(words[1] == subcommand.get_name() && Subcommand::try_parse_from(words).is_ok(), "{example}");
        }
    }
}
