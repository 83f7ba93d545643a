//! `ark-run`: one verb on one object, to completion. It exits 0 only on full success.

mod finalize;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Instrument;

use crate::{
    Settings,
    api::{Phase, RunObject},
    backup,
    cluster::{Cluster, Connection},
    restore,
    run::{Env, Taken},
    upkeep, volume,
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
pub(crate) enum Verb {
    /// Run a Backup
    Backup(Object),
    /// Run a Restore
    Restore(Object),
    /// Clean up after a Backup or Restore whose runner died, and give it a final phase
    Finalize(Object),
    /// Carry out a DeleteBackupRequest
    Delete(Object),
    /// Check a BackupStorageLocation and mirror its backups as Backup objects
    Sync(Object),
    /// Read and check everything that a Backup stored
    Verify(Object),
    /// Answer a DownloadRequest
    Download(Object),
    /// Copy the files of a PodVolumeBackup
    VolumeBackup(Object),
    /// Write the files of a PodVolumeRestore
    VolumeRestore(Object),
    /// Prune and check a BackupRepository
    Maintain(Object),
    /// Keep a claim mounted. Holder pods run this.
    #[command(hide = true)]
    Hold,
    /// Wait until a pod's emptyDir volumes are filled. An init container runs this.
    #[command(hide = true)]
    AwaitVolumes,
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
    let verb = Verb::parse();
    let started = Settings::from_env().map_err(|error| error.0).and_then(|settings| {
        // A Job's CPU limit is invisible to some kernels' core count, and more threads only cost memory.
        let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(4));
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
    let code = runtime.block_on(run(verb, settings));
    // A copy that was cancelled may still be inside a blocking call, which is not worth waiting for.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    code
}

async fn run(verb: Verb, settings: Settings) -> ExitCode {
    use Verb::*;
    let (namespace, name) = match &verb {
        Hold => return exit_code(volume::helper::hold().await),
        AwaitVolumes => return exit_code(volume::helper::await_volumes().await),
        Backup(it) | Restore(it) | Finalize(it) | Delete(it) | Sync(it) | Verify(it) | Download(it)
        | VolumeBackup(it) | VolumeRestore(it) | Maintain(it) => &it.object,
    };
    let span = tracing::error_span!("run", object = %format!("{namespace}/{name}"));
    let env = match connect(settings).await {
        Ok(env) => env,
        Err(error) => return span.in_scope(|| exit_code(Err(error))),
    };
    // The two pipelines name their object themselves, for the sake of programs that embed them.
    let work = match verb {
        Backup(_) => completed(backup::Pipeline::from_env(env).execute(namespace, name).await),
        Restore(_) => completed(restore::Pipeline::from_env(env).execute(namespace, name).await),
        _ => Box::pin(upkeep_verb(&verb, &env, namespace, name)).instrument(span.clone()).await,
    };
    span.in_scope(|| exit_code(work))
}

async fn upkeep_verb(verb: &Verb, env: &Env, namespace: &str, name: &str) -> Result<()> {
    match verb {
        Verb::Finalize(_) => finalize::execute(env, namespace, name).await,
        Verb::Delete(_) => upkeep::delete::execute(env, namespace, name).await,
        Verb::Sync(_) => upkeep::sync::execute(env, namespace, name).await,
        Verb::Verify(_) => upkeep::verify::execute(env, namespace, name).await,
        Verb::Download(_) => upkeep::download::execute(env, namespace, name).await,
        Verb::VolumeBackup(_) => volume::mover::backup(env, namespace, name).await,
        Verb::VolumeRestore(_) => volume::mover::restore(env, namespace, name).await,
        Verb::Maintain(_) => volume::maintain::execute(env, namespace, name).await,
        Verb::Backup(_) | Verb::Restore(_) | Verb::Hold | Verb::AwaitVolumes => anyhow::bail!("not an upkeep verb"),
    }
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

fn completed<K: RunObject>(ended: Result<K, crate::Error>) -> Result<()> {
    let phase = ended.map_err(|error| error.0)?.phase();
    ensure!(phase == Phase::Completed, "the {} is {phase}", K::VERB);
    Ok(())
}

fn exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    tracing::error!("{error:#}");
    if error.is::<Taken>() { ExitCode::from(EXIT_TAKEN) } else { ExitCode::FAILURE }
}
