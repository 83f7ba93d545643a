//! `ark backup verify`.

use anyhow::{Context as _, Result, bail};
use kube::ResourceExt;

use crate::api::{Backup, Duration, condition, labels};
use crate::cli::context::Context;
use crate::cli::objects::{Objects, backups, title};
use crate::cli::output::{clean, out};
use crate::maintenance;

#[derive(clap::Args)]
pub(crate) struct Verify {
    /// The backup
    name: String,
    /// How long to wait for the result
    #[arg(long, value_name = "DURATION", default_value = "4h")]
    timeout: Duration,
}

impl Verify {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let summary = if cx.direct() {
            let (store, stored) = backups::stored(cx, &self.name).await?;
            if store.verdict(&stored).await.is_ok_and(|verdict| !verdict.is_trusted()) {
                backups::share_keys(cx, &store).await;
            }
            let env = cx.env().await.ok();
            let result =
                tokio::time::timeout(self.timeout.get(), maintenance::verify::direct(&store, env.as_ref(), &self.name))
                    .await;
            result.ok().with_context(|| format!("gave up verifying after {}; raise --timeout", self.timeout))??
        } else {
            self.in_cluster(cx).await?
        };
        out!("Verified backup {:?}: {}", self.name, clean(&summary));
        Ok(())
    }

    async fn in_cluster(&self, cx: &Context) -> Result<String> {
        let backups = Objects::<Backup>::new(cx).await?;
        let backup = backups.get(&self.name).await?;
        let title = title(&backup);
        cx.refuse_keys()?;
        backups::ensure_stored(&backup)?;
        let token = backups.request(&backup, labels::VERIFY).await?;
        let awaited = format!("{title} to be verified");
        let processed = backups.until(&self.name, self.timeout.get(), &awaited, |backup| {
            let Some(backup) = backup else { return Some(None) };
            // If somebody asks again meanwhile, the result of that later request serves both.
            let asked = backup.annotations().get(labels::VERIFY).unwrap_or(&token).clone();
            let status = backup.status?;
            [&token, &asked].contains(&&status.verification?.request).then_some(Some(status.run.conditions))
        });
        let conditions = processed.await?.with_context(|| format!("{title} was deleted"))?;
        match conditions.into_iter().find(|c| c.type_ == condition::VERIFIED) {
            Some(verified) if verified.status == "True" => Ok(verified.message),
            verified => {
                bail!("{title} failed verification: {}", clean(&verified.map(|c| c.message).unwrap_or_default()))
            }
        }
    }
}
