//! Backs up one namespace from inside another program.
//!
//! It needs Ark's CRDs and a storage location in the cluster, but no controller:
//!
//! ```text
//! cargo run --example embed -- heptio-ark shop
//! ```

use ark::api::{Backup, BackupSpec, Phase};
use kube::{Api, ResourceExt, api::PostParams};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [ark_namespace, namespace] = &arguments[..] else {
        return Err("usage: embed ARK_NAMESPACE NAMESPACE".into());
    };
    let client = kube::Client::try_default().await?;

    let mut spec = BackupSpec::default();
    spec.included_namespaces = vec![namespace.clone()];
    let mut backup = Backup::new(namespace, spec);
    // Should a controller be running, this keeps it from launching a Job for the same Backup.
    backup.annotations_mut().insert("ark.heptio.com/manual".into(), "true".into());
    Api::namespaced(client.clone(), ark_namespace).create(&PostParams::default(), &backup).await?;

    let pipeline = ark::backup::Pipeline::new(client, ark::Settings::from_env()?);
    let backup = pipeline.execute(ark_namespace, namespace).await?;

    let status = backup.status.unwrap_or_default().run;
    println!("{}: {} objects", status.phase(), status.progress.items_backed_up);
    if status.phase() != Phase::Completed {
        return Err(format!("{:?} {:?} {}", status.validation_errors, status.problems, status.failure_reason).into());
    }
    Ok(())
}
