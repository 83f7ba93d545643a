//! `download`: answers a DownloadRequest with an expiring URL. The store signs it, or else this process serves it.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::runtime::wait::{await_condition, conditions::is_deleted};

use super::places::Home;
use super::serve::Server;
use super::target::{Owner, Target};
use super::{describe, until_stopped};
use crate::api::{self, Backup, DownloadRequest, DownloadRequestSpec, DownloadRequestStatus, RequestPhase, Restore};
use crate::run::{Env, update_status};
use crate::store::StoredFile;

const LIFETIME: Duration = Duration::from_secs(600);

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let home = Home { env, namespace };
    let request: DownloadRequest = home.get(name).await?;
    let processed = request.status.as_ref().is_some_and(|status| status.phase == RequestPhase::Processed);
    ensure!(!processed, "request {name} has been processed; create a new one");
    let expiration = Time(api::Duration::from(LIFETIME).after(api::now().0));
    let mut status = DownloadRequestStatus { expiration: Some(expiration), ..Default::default() };
    let outcome = until_stopped(env, offer(home, &request.spec, &mut status)).await?;
    status.finish(outcome.as_ref().err().map(describe));
    update_status(&home.api(), name, |request: &mut DownloadRequest| request.status = Some(status.clone())).await?;

    let Some(server) = outcome? else { return Ok(()) };
    tracing::info!("serving {} until the request is deleted or expires", status.file_name);
    let uid = request.uid().unwrap_or_default();
    let deleted = async {
        while await_condition(home.api::<DownloadRequest>(), name, is_deleted(&uid)).await.is_err() {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::select! {
        served = server.run() => served,
        _ = tokio::time::timeout(LIFETIME, deleted) => Ok(()),
        () = env.cancel.cancelled() => Ok(()),
    }
}

/// Fills in the URL, and returns the server behind it if the store cannot be asked directly.
async fn offer(
    home: Home<'_>,
    spec: &DownloadRequestSpec,
    status: &mut DownloadRequestStatus,
) -> Result<Option<Server>> {
    let file = locate(home, Target::parse(&spec.target)?).await?;
    let size = file.size().await?;
    (status.file_name, status.sha256) = (file.name().to_owned(), file.sha256().unwrap_or_default().to_owned());
    if !spec.serve {
        match file.signed_url(LIFETIME).await {
            Ok(Some(url)) => {
                status.download_url = url;
                return Ok(None);
            }
            Ok(None) => {}
            Err(error) => tracing::warn!("serving the file instead: {error:#}"),
        }
    }
    let server = Server::bind(file, size).await?;
    (status.download_url, status.served, status.pod) = (server.url()?, true, own_pod());
    Ok(Some(server))
}

async fn locate(home: Home<'_>, target: Target<'_>) -> Result<StoredFile> {
    let locations = match target.owner {
        Owner::Restore => Vec::from_iter(home.location_of_restore(&home.get::<Restore>(target.name).await?).await?),
        Owner::Backup => match home.find::<Backup>(target.name).await? {
            Some(backup) => return target.of(&home.stored(&backup).await?.1),
            // It has not been synced yet.
            None => home.list().await?,
        },
    };
    let mut failure = None;
    for location in locations {
        match async { target.find_in(&home.open(&location).await?).await }.await {
            Ok(Some(file)) => return Ok(file),
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| anyhow!(target.absent("any location"))))
}

/// A Job's pod has its own name for a host name. Empty outside a cluster.
fn own_pod() -> String {
    std::env::var_os("KUBERNETES_SERVICE_HOST").and_then(|_| std::env::var("HOSTNAME").ok()).unwrap_or_default()
}
