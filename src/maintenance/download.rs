//! `download`: gives a DownloadRequest an expiring URL. The store signs it, or else this process serves it.
//!
//! A tenant's is always served, and decrypted: a key or a signed URL would open more than is the tenant's.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::download_access;
use super::download_target::{LOCATION, Owner, TENANT_BACKUPS, Target};
use super::download_tenant::Holdings;
use super::installation::Installation;
use super::result::{describe, until_stopped};
use super::serve::Server;
use crate::api::{self, Backup, DownloadRequest, DownloadRequestSpec, DownloadRequestStatus, RequestPhase, Restore};
use crate::run::Env;
use crate::store::StoredFile;
use crate::tenant;

const LIFETIME: Duration = Duration::from_secs(600);
/// A relay ends sooner once it is idle.
const RELAY_LIFETIME: Duration = Duration::from_secs(4 * 3600);

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let installation = Installation { env, namespace };
    let request: DownloadRequest = installation.api().require(name).await?;
    let processed = request.status.as_ref().is_some_and(|status| status.phase == RequestPhase::Processed);
    ensure!(!processed, "request {name} has been processed; create a new one");
    let is_relay = [LOCATION, TENANT_BACKUPS].contains(&request.spec.target.kind.as_str());
    let lifetime = if is_relay { RELAY_LIFETIME } else { LIFETIME };
    let expiration = Time(api::Duration::from(lifetime).after(api::now().0));
    let mut status = DownloadRequestStatus { expiration: Some(expiration), ..Default::default() };
    let outcome = until_stopped(env, Box::pin(offer(installation, &request, &mut status))).await?;
    status.finish(outcome.as_ref().err().map(describe));
    installation
        .api()
        .update_status(name, |request: &mut DownloadRequest| request.status = Some(status.clone()))
        .await?;

    let Some(server) = outcome? else { return Ok(()) };
    tracing::info!("serving {} until the request is deleted or expires", request.spec.target.name);
    let deleted = installation
        .api::<DownloadRequest>()
        .watch(name)
        .any(|state| std::future::ready(state.is_ok_and(|live| live.is_none_or(|live| live.uid() != request.uid()))));
    tokio::select! {
        // Only a relay ends by itself, and its URL is of no use after that.
        served = server.run() => served.and(installation.remove(&request, false).await),
        _ = tokio::time::timeout(lifetime, deleted) => Ok(()),
        () = env.cancel.cancelled() => Ok(()),
    }
}

/// Fills in the URL, and returns the server behind it if the store cannot be asked directly.
async fn offer<'a>(
    installation: Installation<'a>,
    request: &DownloadRequest,
    status: &mut DownloadRequestStatus,
) -> Result<Option<Server<'a>>> {
    let server = match tenant::Owner::of(request) {
        Some(owner) => Some(for_tenant(Holdings::new(installation, owner), &request.spec, status).await?),
        None => for_admin(installation, &request.spec, status).await?,
    };
    let Some(server) = server else { return Ok(None) };
    let pod = own_pod();
    if !pod.is_empty() {
        if !request.spec.user.is_empty() {
            download_access::grant(installation, request, &pod).await?;
        }
        installation.namespace.clone_into(&mut status.namespace);
    }
    (status.download_url, status.served, status.pod) = (server.url()?, true, pod);
    Ok(Some(server))
}

async fn for_tenant<'a>(
    holdings: Holdings<'a>,
    spec: &DownloadRequestSpec,
    status: &mut DownloadRequestStatus,
) -> Result<Server<'a>> {
    ensure!(spec.target.kind != LOCATION, "a tenant cannot download a {LOCATION}; name a backup or a restore");
    if spec.target.kind == TENANT_BACKUPS {
        ensure!(spec.target.name.is_empty(), "target kind {TENANT_BACKUPS} takes no name");
        holdings.tenant().await?;
        return Server::of_tenant(holdings).await;
    }
    let file = holdings.file(Target::parse(&spec.target)?).await?;
    (status.file_name, status.sha256) = (file.name.clone(), file.sha256.clone());
    Server::of_plain_file(file).await
}

async fn for_admin<'a>(
    installation: Installation<'a>,
    spec: &DownloadRequestSpec,
    status: &mut DownloadRequestStatus,
) -> Result<Option<Server<'a>>> {
    ensure!(
        spec.target.kind != TENANT_BACKUPS,
        "target kind {TENANT_BACKUPS} is for a request in a tenant's namespace"
    );
    if spec.target.kind == LOCATION {
        let store = installation.open(&installation.api().require(&spec.target.name).await?).await?;
        return Server::of_location(&store).await.map(Some);
    }
    let file = locate(installation, Target::parse(&spec.target)?).await?;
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
    Server::of_file(file, size).await.map(Some)
}

async fn locate(installation: Installation<'_>, target: Target<'_>) -> Result<StoredFile> {
    let locations = match target.owner {
        Owner::Restore => Vec::from_iter(
            installation.location_of_restore(&installation.api::<Restore>().require(target.name).await?).await?,
        ),
        Owner::Backup => match installation.api::<Backup>().get(target.name).await? {
            Some(backup) => return target.of(&installation.stored(&backup).await?.1),
            // It has not been synced yet.
            None => installation.api().list_readable().await?,
        },
    };
    let mut failure = None;
    for location in locations {
        match async { target.find_in(&installation.open(&location).await?).await }.await {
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
