//! `ark-run volume-restore`: fills one volume, and before it those that share its mover.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::mount_check::Mounted;
use super::process::{Mover, exit_result};
use crate::api::{PodVolumeRestore, VolumeCopyStatus};
use crate::run::Env;
use crate::store::Store;
use crate::volume::file_copy::request::restore_options;
use crate::volume::repository::{Mount, Repository};

pub(crate) async fn restore(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let (mover, mut source) = (Mover::<PodVolumeRestore>::start(env, namespace, name).await?, Source::default());
    for (volume, folder) in mover.shared().into_iter().take_while(|_| !mover.stop.is_cancelled()) {
        // The run waits for each in turn, so only the mover's end can tell it of one that gets no final status.
        let other = mover.start_shared(volume).await?;
        other.release(&source.fill(&other, folder).await).await?;
    }
    let status = source.fill(&mover, mover.folder()).await;
    exit_result(mover.release(&status).await?, &status)
}

/// The location that a mover reads from.
#[derive(Default)]
struct Source {
    store: OnceCell<Store>,
    /// The repository of the last copy, with its path.
    open: Option<(String, Arc<dyn Repository>)>,
}

impl Source {
    /// Makes a copy, and gives its final status.
    async fn fill(&mut self, mover: &Mover<'_, PodVolumeRestore>, folder: PathBuf) -> VolumeCopyStatus {
        let spec = &mover.request.spec;
        let loaded = mover.supervise(async {
            let mounted = Mounted::prove(&folder, &spec.copy)?;
            let access = mover.access(self.store.get_or_try_init(|| mover.connect()).await?, &spec.password_file);
            let opened = match self.open.take().filter(|(path, _)| path == access.path) {
                Some(same) => same,
                None => (access.path.to_owned(), access.open().await?),
            };
            let repository = self.open.insert(opened).1.until(access.stop);
            let (options, resumed) = (restore_options(spec, Mount::Local(folder)), mover.until_resumed(&mounted));
            repository.restore(options, mover.progress.clone(), Box::pin(resumed)).await?;
            mounted.confirm()
        });
        mover.final_status(&loaded.await)
    }
}
