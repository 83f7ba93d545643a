//! `cancel`, for backups and restores.

use anyhow::{Result, ensure};

use super::launch::finished;
use crate::api::{Duration, Phase, RunObject};
use crate::cli::context::Context;
use crate::cli::objects::{Kind, Objects, Targets, title};
use crate::cli::output::{note, out};

#[derive(clap::Args)]
pub(crate) struct Cancel {
    #[command(flatten)]
    targets: Targets,
    /// How long to wait for each run to stop
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Duration,
}

impl Cancel {
    pub(crate) async fn run<K: Kind + RunObject>(self, cx: &Context) -> Result<()> {
        ensure!(!cx.direct(), "a run in direct mode is cancelled with Ctrl-C or SIGTERM");
        let objects = Objects::<K>::new(cx).await?;
        let select = self.targets.select;
        let (over, running): (Vec<K>, _) =
            objects.select(&select).await?.into_iter().partition(|run| run.phase().is_final());
        for run in &running {
            objects.patch(run, |run| run.set_cancel(true)).await?;
        }
        let mut ended = if select.names.is_empty() { Vec::new() } else { over };
        for run in &running {
            ended.push(finished(&objects, run, self.timeout).await?);
        }
        if ended.is_empty() {
            note!("No {} is running.", K::NOUN);
        }
        let (cancelled, late): (Vec<K>, _) = ended.into_iter().partition(|run| run.phase() == Phase::Cancelled);
        cancelled.iter().for_each(|run| out!("Cancelled {}.", title(run)));
        let late: Vec<_> = late.iter().map(|run| format!("{} had already ended {}", title(run), run.phase())).collect();
        ensure!(late.is_empty(), "too late to cancel: {}", late.join("; "));
        Ok(())
    }
}
